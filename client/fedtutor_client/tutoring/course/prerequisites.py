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

SUMS_PER_SKILL_PAIR = 4
"""The number of sums for each pair of skills. See `add_pairs`."""
FIRST_ANSWERS = 5
FEWEST_STUDENTS_FOR_PREREQUISITE = 20
FEWEST_WITHOUT, LEAST_SHARE_WITHOUT = 5, 0.05
"""Measuring transfer needs this many students, and this share, who began B without having begun A.
A smaller share is just the absentees of a course that everyone takes in one order."""
TRANSFER_WEIGHT = 2.0
FALSE_LINK_RATE = 0.1
"""The threshold is set so that this share of schools would see a link between unrelated skills."""
MIN_STANDARD_ERRORS = 1.0
"""Transfer and association must each reach this many standard errors."""
MOST_PER_SKILL = 3


@dataclass(frozen=True)
class Hypothesis:
    prerequisite: str
    skill: str
    strength: float
    """The evidence in standard errors, reduced if students take the two skills in either order."""
    students: int


def infer_prerequisites(table: Array, skills: list[str]) -> list[Hypothesis]:
    """Return the likely prerequisites, the strongest first. They never form a cycle.

    Args:
        table: [skills, skills, `SUMS_PER_SKILL_PAIR`] the sums from `add_pairs`.
        skills: The id of the skill in each row of `table`.
    """
    if table[:, :, 0].max(initial=0) < FEWEST_STUDENTS_FOR_PREREQUISITE:
        return []
    strength, students = _strengths(table)
    needs: dict[str, list[str]] = defaultdict(list)
    found = []
    tested = np.triu(students >= FEWEST_STUDENTS_FOR_PREREQUISITE, 1).sum()
    bar = NormalDist().inv_cdf(1 - FALSE_LINK_RATE / max(tested, 20))
    pairs = np.argwhere(strength >= bar).tolist()
    for a, b in sorted(pairs, key=lambda pair: -round(strength[*pair], 9)):
        first, then = skills[a], skills[b]
        if len(needs[then]) < MOST_PER_SKILL and not _depends_on(first, then, needs):
            needs[then].append(first)
            found.append(Hypothesis(first, then, float(strength[a, b]), round(students[a, b])))
    return found


def early_results(student: Array, skill: Array, mark: Array) -> tuple[Array, Array, Array]:
    """Return the columns (student, skill, result), in the order that each student began skills.

    A result is the student's mean mark on their first few answers on the skill, minus the mean of
    that figure over all their skills. Students with only one skill are left out. The arguments have
    one value for each answer.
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
    """Add some students to `table`, or subtract them.

    Cell [A, B] has four sums over the students who began A before B: their number, their result on
    A, their result on B, and the product of the two results. Cell [A, A] has all who began A.

    Args:
        table: [skills, skills, up to `SUMS_PER_SKILL_PAIR`]. It is changed in place.
        student, skill, result: The columns that `early_results` returns.
        sign: 1.0 to add, or -1.0 to subtract.
    """
    for a in range(len(student)):
        for b in range(a, len(student)):
            if student[b] != student[a]:
                break
            cells = 1.0, result[a], result[b], result[a] * result[b]
            for column in range(table.shape[2]):
                table[skill[a], skill[b], column] += sign * cells[column]


def _strengths(table: Array) -> tuple[Array, Array]:
    """Return two [A, B] arrays: the evidence that B needs A, and how many students took both."""
    rows = len(table)
    before, on_a, on_b, product = table.transpose(2, 0, 1)
    took = np.maximum(before.diagonal(), 1)
    mean = on_a.diagonal() / took
    variance = max((product.diagonal() - took * mean**2).sum() / took.sum(), 1e-3)

    both = np.maximum(before + before.T, 0)
    centred = product - on_a * mean - on_b * mean[:, None] + before * np.outer(mean, mean)
    centred = (centred + centred.T) / variance
    others = ~np.eye(rows, dtype=bool)
    # Subtracting a student's mean gives every pair of their skills a slight negative correlation.
    centred -= both * centred[others].sum() / max(both[others].sum(), 1)
    association = centred / np.sqrt(np.maximum(both, 1))

    balance = np.maximum(before * (took - before) / took, 1)
    transfer = (on_b - before * mean) / np.sqrt(variance * balance)
    strength = (association + TRANSFER_WEIGHT * transfer) / math.hypot(1, TRANSFER_WEIGHT)
    order = np.sqrt(((before - before.T) / np.maximum(both, 1)).clip(0, 1))
    can_compare = took - before >= np.maximum(FEWEST_WITHOUT, LEAST_SHARE_WITHOUT * took)
    agree = can_compare & (np.minimum(association, transfer) >= MIN_STANDARD_ERRORS)
    return strength * order * ((both >= FEWEST_STUDENTS_FOR_PREREQUISITE) & agree), both


def _depends_on(skill: str, other: str, needs: dict[str, list[str]]) -> bool:
    """Return whether `other` is `skill` itself, or a direct or indirect prerequisite of it."""
    seen, waiting = set(), [skill]
    while waiting:
        if (next_skill := waiting.pop()) not in seen:
            seen.add(next_skill)
            waiting += needs[next_skill]
    return other in seen
