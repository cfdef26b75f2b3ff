"""The distance to a working program."""

import math
import random

from fedtutor_client.code import distance
from fedtutor_client.code.distance import WorkingPrograms


def holding(programs):
    working = WorkingPrograms()
    for program in programs:
        working.add(program)
    return working


def test_the_authors_own_program_counts_only_if_somebody_else_wrote_it_too():
    working = holding(["abc", "abc", "abxy"])
    assert working.distance("abd", {"abc": 1}) == 1
    assert working.distance("abc", {"abc": 2}) == 2
    assert math.isnan(working.distance("abc", {"abc": 2, "abxy": 1}))


def test_the_programs_compared_are_few_and_the_same_however_they_came(monkeypatch):
    monkeypatch.setattr(distance, "MAX_COMPARED_PROGRAMS", 3)
    rng = random.Random(0)
    programs = ["".join(rng.choices("abc\ud800", k=9)) for _ in range(40)]
    one, other = holding(programs[:20]), holding(programs[::-1])
    for program in programs[20:]:
        other.add(program, -1)
    found = [one.distance(program + "d", {}) for program in programs]
    assert found == [other.distance(program + "d", {}) for program in programs]
    assert found.count(1) == 3
