"""Which round an annealing run keeps."""

import numpy as np
import pytest

from fedtutor_common.scoring.metrics import measure, tally
from fedtutor_server.training.results import Validation
from fedtutor_server.training.selection import RoundSelection


@pytest.mark.parametrize(
    ("students", "later_chance", "is_kept"), [(2, 0.6, True), (2, 0.3, False), (600, 0.6, False)]
)
def test_a_round_that_seems_worse_is_kept_unless_enough_students_show_it(
    students, later_chance, is_kept
):
    correct, student = np.tile([1, 1, 1, 0], 600), np.arange(students).repeat(2400 // students)
    standing = RoundSelection()
    for number, chance in enumerate([0.75, later_chance]):
        metrics = measure(tally(np.full(2400, chance), correct, student))
        scored = Validation(round=number, metrics=metrics, constant=metrics)
        standing = standing.after(scored, ["a"], anneals=True)
    assert standing.is_best == is_kept
