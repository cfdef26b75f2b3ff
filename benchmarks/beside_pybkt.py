"""`bkt` beside pyBKT, both on pooled data with their defaults.

    pip install --no-binary pyBKT pyBKT 'scikit-learn<1.8'
    python -m benchmarks.beside_pybkt DATA/assist2009/corrected.csv.gz DATA/assist2009/split.csv

pyBKT must be built with its C++ code, as its Python fallback is far slower. The clocks are of CPU
time, from a table in memory to fitted rates; ours includes validation and the test. pyBKT gets a
row for each skill of an answer, and its chance on the answer is their mean, as ours is.
"""

import sys
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from pyBKT.fit import E_step  # noqa: F401  Only the C++ build has it.
from pyBKT.models import Model

from fedtutor.comparison.arms import pool, unfederated
from fedtutor.simulation.training import in_process, train
from fedtutor_client.data.exports.partition import into_sites
from fedtutor_client.data.records import encode, site_catalogue
from fedtutor_client.data.split import Role
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.scoring.metrics import measure, tally
from fedtutor_common.settings.loading import load_settings


def theirs(attempts, split):
    records = encode(attempts, site_catalogue(attempts, "pooled"), "pooled")
    role = split.of_students(records.students)[records.student]
    row, skill = records.questions.each_skill()
    columns = {"user_id": records.student[row], "correct": records.correct[row].astype(int)}
    table = pd.DataFrame(columns | {"order_id": row, "skill_name": [f"<{s}>" for s in skill]})
    model, started = Model(seed=0, parallel=False), time.process_time()
    model.fit(data=table[role[row] == Role.TRAIN].copy())
    seconds = time.process_time() - started
    predicted = model.predict(data=table[role[row] == Role.TEST].copy())
    chances = predicted.groupby("order_id")["correct_predictions"].mean().fillna(0.5)
    chances = chances[~np.isin(chances.index, records.starts)]
    return seconds, measure(tally(chances.to_numpy(), records.correct[chances.index])).auc


def ours(attempts, split):
    settings, started = unfederated(load_settings(model="bkt")), time.process_time()
    test = train(in_process({"pooled": attempts}, split), settings).result.test
    return time.process_time() - started, test.auc


def main(data, split_file):
    torch.set_num_threads(1)
    attempts, split = pool(*into_sites([data], split_file=split_file), Catalogue())

    same = replace(attempts, frame=attempts.frame[["student", "correct", "skills"]])
    fits = {
        "pyBKT": lambda: theirs(attempts, split),
        "bkt, given the same columns": lambda: ours(same, split),
        "bkt, given the problems' ids too": lambda: ours(attempts, split),
    }
    turns = [[fit() for fit in fits.values()] for _ in range(4)]
    medians = np.median(turns[1:], axis=0)  # The first turn imports and compiles.
    for name, (seconds, auc) in zip(fits, medians, strict=True):
        print(f"{name}: test AUC {auc:.4f} in {seconds:.2f} s, {medians[0, 0] / seconds:.1f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
