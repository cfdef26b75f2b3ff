"""`bkt` beside pyBKT, both on pooled data with their defaults.

    pip install --no-binary pyBKT pyBKT
    python -m benchmarks.beside_pybkt DATA/assist2009/corrected.csv.gz DATA/assist2009/split.csv

pyBKT must be built with its C++ code, as its Python fallback is far slower. The clocks are of CPU
time, from a table in memory to fitted rates; ours includes validation and the test. pyBKT gets a
row for each skill of an answer, and its chance on the answer is their mean, as ours is.
"""

import sys
import time

import numpy as np
import pandas as pd
import torch
from pyBKT.fit import E_step  # noqa: F401  Only the C++ build has it.
from pyBKT.models import Model

from benchmarks.timing import cpu_seconds
from fedtutor.comparison.arms import pool, unfederated
from fedtutor.simulation.training import in_process, train
from fedtutor_client.data.exports.partition import into_sites
from fedtutor_client.data.records import declare, encode
from fedtutor_client.data.split import Role
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.scoring.metrics import measure, tally
from fedtutor_common.settings.loading import load_settings


def theirs(attempts, split, fits):
    records = encode(attempts, declare(attempts, "pooled"), "pooled")
    role = split.of_students(records.students)[records.student]
    row, skill = records.questions.each_skill()
    columns = {"user_id": records.student[row], "correct": records.correct[row].astype(int)}
    table = pd.DataFrame(columns | {"order_id": row, "skill_name": [f"<{s}>" for s in skill]})
    model, started = Model(seed=0, num_fits=fits, parallel=False), time.process_time()
    model.fit(data=table[role[row] == Role.TRAIN].copy())
    seconds = time.process_time() - started
    predicted = model.predict(data=table[role[row] == Role.TEST].copy())
    chances = predicted.groupby("order_id")["correct_predictions"].mean().fillna(0.5)
    chances = chances[~np.isin(chances.index, records.starts)]
    return seconds, measure(tally(chances.to_numpy(), records.correct[chances.index])).auc


def main(data, split_file):
    torch.set_num_threads(1)
    attempts, split = pool(*into_sites([data], split_file=split_file), Catalogue())

    def ours():
        settings = unfederated(load_settings(model="bkt"))
        return train(in_process({"pooled": attempts}, split), settings).result.test.auc

    first = cpu_seconds(ours)
    needed = cpu_seconds(ours, 3)
    print(f"bkt: test AUC {ours():.4f} in {needed:.2f} s, and {first:.2f} s with its first imports")
    for fits in 5, 1:
        seconds, auc = theirs(attempts, split, fits)
        ratio = f"{seconds / needed:.1f} times as long"
        print(f"pyBKT, best of {fits} fits: test AUC {auc:.4f} in {seconds:.1f} s, {ratio}")


if __name__ == "__main__":
    main(*sys.argv[1:])
