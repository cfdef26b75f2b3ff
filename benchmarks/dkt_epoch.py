"""An epoch of `dkt` against pyKT's DKT of the same size, with its padding to 200 steps.

    python -m benchmarks.dkt_epoch [DATA]

Without DATA the students are generated. Both sides take equally many optimiser steps, which on
ASSISTments is about pyKT's own 64 windows a batch. pyKT's tensors are made beforehand, whereas
`dkt` makes its batches in the timed epoch. Times are CPU seconds on one thread.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

from benchmarks.pykt import model_file
from benchmarks.timing import cpu_seconds
from fedtutor_client.data import generate
from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.exports.reading import read
from fedtutor_client.data.records import encode, site_catalogue
from fedtutor_client.data.split import Role, Split
from fedtutor_client.models.building import build
from fedtutor_client.training.loop import fit
from fedtutor_common.settings.loading import load_settings
from fedtutor_common.settings.plugins import MODELS

WINDOW, PYKT_SIZE = 200, 200


def windows(records, students):
    """Skills, outcomes and the mask. An answer to several skills stands under its first."""
    skill = records.questions.skill_sets[records.questions.skill_set, 0]
    steps = torch.tensor(np.c_[skill, records.correct, np.ones(len(skill))]).long()
    pieces = [
        piece
        for student in students
        for piece in steps[records.starts[student] : records.starts[student + 1]].split(WINDOW)
        if len(piece) > 1
    ]
    padded = [nn.functional.pad(piece, (0, 0, 0, WINDOW - len(piece))) for piece in pieces]
    return torch.stack(padded).unbind(2)


def compare(attempts, size):
    catalogue = site_catalogue(attempts, "site")
    cohort = Cohort(encode(attempts, catalogue, "site"), Split())
    settings = load_settings(model="dkt", tracing={"hidden_size": size})
    model = build(settings, catalogue)
    examples, rng = model.examples(cohort), np.random.default_rng(0)
    skills, outcomes, mask = windows(cohort.records, examples.students(Role.TRAIN))
    batches = sum(1 for _ in examples.batches(Role.TRAIN, rng=rng))
    theirs = model_file("dkt").DKT(catalogue.skill_rows, size)
    optimizer = torch.optim.Adam(theirs.parameters())

    def pykt_epoch():
        for batch in torch.randperm(len(skills)).tensor_split(min(batches, len(skills))):
            asked, right, real = skills[batch], outcomes[batch], mask[batch, 1:].bool()
            chances = theirs(asked[:, :-1], right[:, :-1]).gather(2, asked[:, 1:, None])[..., 0]
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy(chances[real], right[:, 1:][real].float()).backward()
            optimizer.step()

    ours, other = (
        cpu_seconds(lambda: fit(model, examples, rng, epochs=1), 3),
        cpu_seconds(pykt_epoch, 3),
    )
    print(
        f"{size} units, {batches} steps of {len(skills) / batches:.0f} windows: "
        f"dkt {ours:.2f} s, pyKT {other:.2f} s, "
        f"{other / ours:.1f} times faster"
    )


def main(path=None):
    torch.set_num_threads(1)
    attempts = read(Path(path)) if path else generate.schools(1, students=1000).sites.popitem()[1]
    compare(attempts, PYKT_SIZE)
    compare(attempts, MODELS["dkt"].options().hidden_size)


if __name__ == "__main__":
    main(*sys.argv[1:])
