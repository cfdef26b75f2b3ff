"""Guess which skills come before which, from the school's own answers.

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

from fedtutor_client.estimation.compiling import compiled
from fedtutor_client.estimation.filter import EXACT_STEPS
from fedtutor_common.protocol.arrays import Array

COLUMNS = 4
FIRST_ANSWERS = 5
FEWEST_STUDENTS_FOR_PREREQUISITE = 20
FEWEST_WITHOUT, LEAST_SHARE_WITHOUT = 5, 0.05
"""Transfer shows only beside students who came to a skill without the other. A smaller share of
them is just the absentees of a course that everyone takes in one order."""
TRANSFER_WEIGHT = 2.0
FALSE_ALARMS = 0.1
"""The bar is set so that this share of schools would see a link between any unrelated skills."""
LEAST_SIGN = 1.0
"""Transfer and association must each reach this many standard errors."""
MOST_PER_SKILL = 3


@dataclass(frozen=True)
class Hypothesis:
    prerequisite: str
    skill: str
    strength: float
    """In standard errors, marked down where students take the two in either order."""
    students: int


def infer(table: Array, skills: list[str]) -> list[Hypothesis]:
    """The strongest first, and never a loop. `skills` name the rows of `add_pairs`' `table`."""
    if table[:, :, 0].max(initial=0) < FEWEST_STUDENTS_FOR_PREREQUISITE:
        return []
    strength, students = _strengths(table)
    needs: dict[str, list[str]] = defaultdict(list)
    found = []
    tested = np.triu(students >= FEWEST_STUDENTS_FOR_PREREQUISITE, 1).sum()
    bar = NormalDist().inv_cdf(1 - FALSE_ALARMS / max(tested, 20))
    pairs = np.argwhere(strength >= bar).tolist()
    for a, b in sorted(pairs, key=lambda pair: -round(strength[*pair], 9)):
        first, then = skills[a], skills[b]
        if len(needs[then]) < MOST_PER_SKILL and not _rests_on(first, then, needs):
            needs[then].append(first)
            found.append(Hypothesis(first, then, float(strength[a, b]), round(students[a, b])))
    return found


def early_results(student: Array, skill: Array, mark: Array) -> tuple[Array, Array, Array]:
    """For each student and skill, in the order that they began: those two, and their result.

    That is their mean mark on the skill's first few answers, less its mean over their skills.
    """
    keys = (student.astype(np.int64) << 32) + skill
    order = np.argsort(keys, kind="stable")
    _, starts, pair, answers = np.unique(keys[order], True, True, True)
    is_early = np.arange(len(order)) - starts[pair] < FIRST_ANSWERS
    success = np.bincount(pair, mark[order] * is_early) / np.minimum(answers, FIRST_ANSWERS)
    in_time = np.argsort(order[starts])
    first, success = order[starts][in_time], success[in_time]
    student = student[first]
    skills = np.bincount(student)[student]
    result = success - np.bincount(student, success)[student] / skills
    # Rounded so that sums of their products are exact in any order.
    result = np.rint(result * EXACT_STEPS**0.5) / EXACT_STEPS**0.5
    return student[skills > 1], skill[first][skills > 1], result[skills > 1]


@compiled
def add_pairs(table: Array, student: Array, skill: Array, result: Array, sign: float) -> None:
    """Add some students to a table of [skills, skills, up to `COLUMNS`], or take them out.

    The cell of A and B has the number who began A before B, and their summed result on A, on B,
    and its product. The cell of A with itself counts all who began A.
    """
    for a in range(len(student)):
        for b in range(a, len(student)):
            if student[b] != student[a]:
                break
            cells = 1.0, result[a], result[b], result[a] * result[b]
            for column in range(table.shape[2]):
                table[skill[a], skill[b], column] += sign * cells[column]


def _strengths(table: Array) -> tuple[Array, Array]:
    """[A, B] the evidence that B needs A, and the students who took both."""
    rows = len(table)
    before, on_a, on_b, product = table.transpose(2, 0, 1)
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
    can_compare = took - before >= np.maximum(FEWEST_WITHOUT, LEAST_SHARE_WITHOUT * took)
    agree = can_compare & (np.minimum(association, transfer) >= LEAST_SIGN)
    return strength * order * ((both >= FEWEST_STUDENTS_FOR_PREREQUISITE) & agree), both


def _rests_on(skill: str, other: str, needs: dict[str, list[str]]) -> bool:
    seen, waiting = set(), [skill]
    while waiting:
        if (next_skill := waiting.pop()) not in seen:
            seen.add(next_skill)
            waiting += needs[next_skill]
    return other in seen
