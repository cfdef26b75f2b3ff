"""The order in which a school takes its skills, and which of them belong to one course."""

from collections.abc import Sequence

import numpy as np

from fedtutor_client.data.parsing.sources import natural_order
from fedtutor_common.protocol.arrays import Array

RARE_UNIT_SHARE = 0.1
"""A unit is rare if a smaller share of the students have begun it. Rare units are ordered last."""
FEWEST_STUDENTS_FOR_ORDER = 10
SAME_COURSE_SHARE = 0.2
"""Skill A is in the same course as B if this share of A's students have begun B too."""


def first_answers_on_units(student: Array, unit: Array, place: Array) -> tuple[Array, Array, Array]:
    """Return the three columns, keeping only each student's first answer on each unit.

    The rows must be sorted by student, and then by `place`.

    Args:
        student: [answers] the student's number.
        unit: [answers] the number of the skill or assignment.
        place: [answers] how many answers the student gave before this one.
    """
    first = np.sort(np.unique((student.astype(np.int64) << 32) + unit, return_index=True)[1])
    return student[first], unit[first], place[first]


def rank_sums(student: Array, unit: Array, place: Array, units: int) -> Array:
    """Return [units, 3] sums over students, from the columns that `beginnings` returns.

    For each unit they are: how many students began it, the sum of their weights, and the weighted
    sum of its rank in the order that each student began their units.

    Students who have begun more units weigh more, since a student who skipped the start of the
    course gives every unit too early a rank.
    """
    key = (student.astype(np.int64) << 32) + place
    start, end = (student.searchsorted(student, side) for side in ("left", "right"))
    below, up_to = (key.searchsorted(key, side) for side in ("left", "right"))
    weight, rank = (end - start) ** 2, (below + 1 + up_to) / 2 - start  # Ties share a rank.
    return np.column_stack(
        [np.bincount(unit, each, units) for each in (None, weight, rank * weight)]
    )


def course_order(sums: Array, students: int, names: Sequence[str]) -> list[int]:
    """Return the units' numbers in the order that students begin them, with the rare ones last.

    Args:
        sums: The result of `rank_sums`.
        students: The number of students.
        names: The units' names, which break ties.
    """
    met = np.flatnonzero(sums[:, 0])
    begun, weights, ranks = sums[met].T
    keys = zip(
        (begun < RARE_UNIT_SHARE * students).tolist(),
        (ranks / weights).round(1).tolist(),
        strict=True,
    )
    place = dict(zip(met.tolist(), keys, strict=True))
    return sorted(place, key=lambda unit: (*place[unit], natural_order(names[unit])))


def units_in_order(student: Array, unit: Array, place: Array, names: Sequence[str]) -> list[int]:
    """Return `course_order` for the columns that `beginnings` takes. `unit` indexes `names`."""
    sums = rank_sums(*first_answers_on_units(student, unit, place), len(names))
    return course_order(sums, len(np.unique(student)), names)


def skills_of_other_courses(before: Array, is_begun: Array) -> Array:
    """Return a [skills] mask of the skills that seem to belong to other courses.

    The students of such a skill have hardly ever begun any of the skills in `is_begun`.

    Args:
        before: [skills, skills]. `before[a, b]` counts the students who began a before b, and
            `before[a, a]` counts all who began a.
        is_begun: [skills] whether the skill has been begun, and so is in the course in question.
    """
    students = before.diagonal()
    is_common = students >= FEWEST_STUDENTS_FOR_ORDER
    own = np.flatnonzero(is_begun & is_common)
    both = before[:, own] + before[own].T
    is_other: Array = (
        is_common & ~(both >= SAME_COURSE_SHARE * students[:, None]).any(1) & (len(own) > 0)
    )
    return is_other
