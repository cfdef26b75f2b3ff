"""An epoch of `code-dkt` against a dense, padded implementation of the same network.

    python -m benchmarks.code_dkt_epoch [DATA [ASSIGNMENT]]

Without DATA the course is generated. Both sides train on each student's last 50 attempts, as the
published code does, with equally many optimiser steps and with the paths already extracted. The
dense side is the tests' reference. Times are CPU seconds on one thread.
"""

import sys
from pathlib import Path

import numpy as np
import torch

from benchmarks.timing import cpu_seconds
from fedtutor_client.data import generate
from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.exports.reading import read
from fedtutor_client.data.records import encode, site_catalogue
from fedtutor_client.data.split import Role, Split
from fedtutor_client.models.building import build
from fedtutor_client.training.loop import Optimizer, fit
from fedtutor_common.settings.loading import load_settings
from tests.support import dense_code_dkt

STEPS = 50
SIZES = {"default sizes": {}, "published sizes": {"code_size": 100, "hidden_size": 128}}


def compare(attempts, name, sizes):
    model = build(load_settings(model="code-dkt", tracing=sizes), site_catalogue(attempts, "site"))
    records = encode(attempts, model.catalogue, "site")
    everyone = Split(fixed=dict.fromkeys(records.students, Role.TRAIN))
    examples, rng = model.examples(Cohort(records, everyone)), np.random.default_rng(0)
    students = examples.students(Role.TRAIN)
    tensors = dense_code_dkt.padded(model, examples.features, students, steps=STEPS)
    batches = sum(1 for _ in examples.batches(Role.TRAIN, rng=rng))

    def dense_epoch():
        optimizer = Optimizer(model.train().parameters(), model.settings)
        for batch in torch.randperm(len(students)).tensor_split(batches):
            optimizer.zero_grad()
            dense_code_dkt.loss(model, *(tensor[batch] for tensor in tensors)).backward()
            optimizer.step()

    ours = cpu_seconds(lambda: fit(model, examples, rng, epochs=1), 9)
    dense = cpu_seconds(dense_epoch, 1 if sizes else 3)
    print(f"{name}: code-dkt {ours:.3f} s, dense {dense:.2f} s, {dense / ours:.1f} times faster")


def main(path=None, assignment=None):
    torch.set_num_threads(1)
    attempts = read(Path(path)) if path else generate.course(1).sites["semester-1"]
    assignment = assignment or attempts.frame["assignment"][0]
    attempts = attempts.where((attempts.frame["assignment"] == assignment).to_numpy())
    from_the_end = attempts.frame.groupby("student").cumcount(ascending=False).to_numpy()
    attempts = attempts.where(from_the_end < STEPS)
    print(
        f"Assignment {assignment}: {len(attempts.ids('student'))} students, "
        f"{len(attempts.frame)} submissions"
    )
    for name, sizes in SIZES.items():
        compare(attempts, name, sizes)


if __name__ == "__main__":
    main(*sys.argv[1:])
