"""Guess which skills come before which, from the statistic of skill pairs.

A is a likely prerequisite of B when three things agree:

- order: most students who practise both take A first;
- transfer: those who have taken A first do better at B than those who have not;
- association: those who do well at A do well at B.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from fedtutor_client.statistics.skill_pairs import COLUMNS
from fedtutor_common.protocol.arrays import Array

FEWEST_STUDENTS = 20
TRANSFER_WEIGHT = 2.0
CHANCE_FINDINGS = 2
"""The bar is set so that about this many unrelated pairs would pass it."""
MOST_PER_SKILL = 3


@dataclass(frozen=True)
class Hypothesis:
    prerequisite: str
    skill: str
    strength: float
    """In standard errors, marked down where students take the two in either order."""
    students: int


def infer(table: Array, skills: list[str]) -> list[Hypothesis]:
    """The strongest first. `skills` name the table's rows from 1. They never form a loop."""
    strength, students = _strengths(table)
    needs: dict[str, list[str]] = defaultdict(list)
    found = []
    tested = np.triu(students >= FEWEST_STUDENTS, 1).sum()
    bar = NormalDist().inv_cdf(1 - CHANCE_FINDINGS / max(tested, 40 * CHANCE_FINDINGS))
    pairs = np.argwhere(strength >= bar).tolist()
    for a, b in sorted(pairs, key=lambda pair: -strength[*pair]):
        first, then = skills[a - 1], skills[b - 1]
        if len(needs[then]) < MOST_PER_SKILL and not _rests_on(first, then, needs):
            needs[then].append(first)
            found.append(Hypothesis(first, then, float(strength[a, b]), round(students[a, b])))
    return found


def students_in(table: Array) -> float:
    """A measure of the evidence in a table: the students behind each skill, summed."""
    return float(table[:: math.isqrt(len(table)) + 1, 0].sum())


def _strengths(table: Array) -> tuple[Array, Array]:
    """[A, B] the evidence that B needs A, and the students who took both."""
    rows = math.isqrt(len(table))
    before, on_a, on_b, product = table.T.reshape(COLUMNS, rows, rows)
    took = np.maximum(before.diagonal(), 1)
    mean = on_a.diagonal() / took
    variance = max((product.diagonal() - took * mean**2).sum() / took.sum(), 1e-3)

    both = np.maximum(before + before.T, 0)
    centred = product - on_a * mean - on_b * mean[:, None] + before * np.outer(mean, mean)
    centred = (centred + centred.T) / variance
    others = ~np.eye(rows, dtype=bool)
    # Taking away a student's mean leaves every pair of their skills slightly opposed.
    centred -= both * centred[others].sum() / max(both[others].sum(), 1)
    association = centred / np.sqrt(np.maximum(both, 1))

    balance = np.maximum(before * (took - before) / took, 1)
    transfer = (on_b - before * mean) / np.sqrt(variance * balance)
    strength = (association + TRANSFER_WEIGHT * transfer) / math.hypot(1, TRANSFER_WEIGHT)
    order = np.sqrt(((before - before.T) / np.maximum(both, 1)).clip(0, 1))
    return strength * order * ((both >= FEWEST_STUDENTS) & (association > 0)), both


def _rests_on(skill: str, other: str, needs: dict[str, list[str]]) -> bool:
    seen, waiting = set(), [skill]
    while waiting:
        if (next_skill := waiting.pop()) not in seen:
            seen.add(next_skill)
            waiting += needs[next_skill]
    return other in seen
