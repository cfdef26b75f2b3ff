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

from fedtutor_client.data.records import NONE, Records
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import UNSEEN

COLUMNS = 4
FIRST_ANSWERS = 5
FEWEST_STUDENTS = 20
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
    """The strongest first. `skills` name the table's rows from 1. They never form a loop."""
    strength, students = _strengths(table)
    needs: dict[str, list[str]] = defaultdict(list)
    found = []
    tested = np.triu(students >= FEWEST_STUDENTS, 1).sum()
    bar = NormalDist().inv_cdf(1 - FALSE_ALARMS / max(tested, 20))
    pairs = np.argwhere(strength >= bar).tolist()
    for a, b in sorted(pairs, key=lambda pair: -strength[*pair]):
        first, then = skills[a - 1], skills[b - 1]
        if len(needs[then]) < MOST_PER_SKILL and not _rests_on(first, then, needs):
            needs[then].append(first)
            found.append(Hypothesis(first, then, float(strength[a, b]), round(students[a, b])))
    return found


def count_pairs(records: Records, skill_rows: int) -> Array:
    """For each pair of skills, how the students fared who took one before the other.

    A student's form on a skill is their success on its first few answers, less their mean over all
    skills. The row of A and B has the number who took A before B, and their summed form on A, on B,
    and its product. The row of A with itself counts all who took A.

    Answers with several skills are left out: they would tie those skills to each other.
    """
    sets = records.questions.skill_sets
    skill = np.where((sets != NONE).sum(1) == 1, sets[:, 0], UNSEEN)[records.questions.skill_set]
    rows = np.flatnonzero(skill != UNSEEN)
    keys = records.student[rows].astype(np.int64) * skill_rows + skill[rows]
    order = np.argsort(keys, kind="stable")
    keys, starts, answers = np.unique(keys[order], return_index=True, return_counts=True)
    right = np.r_[0, np.cumsum(records.correct[rows[order]])]
    used = np.minimum(answers, FIRST_ANSWERS)
    success = (right[starts + used] - right[starts]) / used

    table = np.zeros((skill_rows, skill_rows, COLUMNS))
    in_time = np.argsort(order[starts])
    for own in np.split(in_time, np.flatnonzero(np.diff(keys[in_time] // skill_rows)) + 1):
        if len(own) > 1:
            skills, form = keys[own] % skill_rows, success[own] - success[own].mean()
            a, b = np.triu_indices(len(own))
            cells = np.ones(len(a)), form[a], form[b], form[a] * form[b]
            table[skills[a], skills[b]] += np.column_stack(cells)
    return table.reshape(-1, COLUMNS)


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
    can_compare = took - before >= np.maximum(FEWEST_WITHOUT, LEAST_SHARE_WITHOUT * took)
    agree = can_compare & (np.minimum(association, transfer) >= LEAST_SIGN)
    return strength * order * ((both >= FEWEST_STUDENTS) & agree), both


def _rests_on(skill: str, other: str, needs: dict[str, list[str]]) -> bool:
    seen, waiting = set(), [skill]
    while waiting:
        if (next_skill := waiting.pop()) not in seen:
            seen.add(next_skill)
            waiting += needs[next_skill]
    return other in seen
