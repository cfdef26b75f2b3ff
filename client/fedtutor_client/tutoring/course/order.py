"""The order in which a school takes its skills, and which of them belong to one course."""

from collections.abc import Sequence

import numpy as np

from fedtutor_client.data.parsing.sources import natural_order
from fedtutor_common.protocol.arrays import Array

RARE = 0.1
"""A unit that a smaller share of the students have begun is not part of the course's order."""
FEWEST_STUDENTS_FOR_ORDER = 10
SAME_COURSE = 0.2
"""One skill goes with another if this share of its students have begun the other too."""


def beginnings(student: Array, unit: Array, place: Array) -> tuple[Array, Array, Array]:
    """The same columns at each student's first answer on each unit, such as a skill.

    `place` counts the student's earlier answers. The rows are by student, and then by place.
    """
    first = np.sort(np.unique((student.astype(np.int64) << 32) + unit, return_index=True)[1])
    return student[first], unit[first], place[first]


def rank_sums(student: Array, unit: Array, place: Array, units: int) -> Array:
    """[units, 3] from `beginnings`: the students who began each unit, their weights, and their
    weighted ranks of it. These add up over students.

    Students who have met more units weigh more, since one who skipped the start puts everything
    too early.
    """
    key = (student.astype(np.int64) << 32) + place
    start, end = (student.searchsorted(student, side) for side in ("left", "right"))
    below, up_to = (key.searchsorted(key, side) for side in ("left", "right"))
    weight, rank = (end - start) ** 2, (below + 1 + up_to) / 2 - start  # Ties share a rank.
    return np.column_stack(
        [np.bincount(unit, each, units) for each in (None, weight, rank * weight)]
    )


def course_order(sums: Array, students: int, names: Sequence[str]) -> list[int]:
    """From `rank_sums`, the units in the order that students come to them, the rare ones last."""
    met = np.flatnonzero(sums[:, 0])
    begun, weights, ranks = sums[met].T
    keys = zip((begun < RARE * students).tolist(), (ranks / weights).round(1).tolist(), strict=True)
    place = dict(zip(met.tolist(), keys, strict=True))
    return sorted(place, key=lambda unit: (*place[unit], natural_order(names[unit])))


def units_in_order(student: Array, unit: Array, place: Array, names: Sequence[str]) -> list[int]:
    """`course_order` of some answers, whose `unit` indexes `names`."""
    sums = rank_sums(*beginnings(student, unit, place), len(names))
    return course_order(sums, len(np.unique(student)), names)


def of_other_courses(before: Array, is_begun: Array) -> Array:
    """[skills] those whose students have hardly ever begun any skill at which `is_begun` is true.

    `before[a, b]` counts the students who began a before b, and `before[a, a]` all who began a.
    """
    students = before.diagonal()
    is_common = students >= FEWEST_STUDENTS_FOR_ORDER
    own = np.flatnonzero(is_begun & is_common)
    both = before[:, own] + before[own].T
    is_other: Array = is_common & ~(both >= SAME_COURSE * students[:, None]).any(1) & (len(own) > 0)
    return is_other
