"""The order in which a school takes its skills, and which of them belong to one course."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from fedtutor_client.data.parsing.sources import natural_order
from fedtutor_common.protocol.arrays import Array

RARE = 0.1
"""A skill that a smaller share of the students have begun is not part of the course's order."""
MOST_COMPARED = 500
FEWEST_STUDENTS = 10
SAME_COURSE = 0.2
"""One skill goes with another if this share of its students have begun the other too."""


class Syllabus:
    """What the school's own answers show of how it teaches.

    Args:
        efforts: See `Work.efforts`.
        links: One row for each `item` and each `skill` of it.
    """

    def __init__(self, efforts: pd.DataFrame, links: pd.DataFrame) -> None:
        names = links["skill"].cat.categories.tolist()
        units = links[["item"]].assign(unit=links["skill"].cat.codes)
        met = efforts[["student", "item", "place"]].merge(units, on="item")
        student, unit, place = (met[name].to_numpy() for name in ("student", "unit", "place"))
        in_order = course_order(student, unit, place, names)
        self.order = {names[n]: at for at, n in enumerate(in_order)}
        """The place in the course of each skill that has been answered, from 0."""
        self._companions = _companions(student, unit, names) if in_order else {}

    def of_other_courses(self, begun: Collection[str]) -> set[str]:
        """The skills whose students have hardly ever begun any of these."""
        known = self._companions.keys() & begun
        return {s for s, others in self._companions.items() if known and others.isdisjoint(known)}


def course_order(student: Array, unit: Array, place: Array, names: Sequence[str]) -> list[int]:
    """Units in the order that students come to them, with the rare ones last.

    For each answer, `unit` indexes `names`, and `place` counts the student's earlier answers.
    Students who have met more units weigh more, since one who skipped the start puts everything
    too early.
    """
    if not len(student):
        return []
    pairs, pair = np.unique(student * np.int64(len(names)) + unit, return_inverse=True)
    first = np.full(len(pairs), place.max())
    np.minimum.at(first, pair, place)
    student, unit = np.divmod(pairs, len(names))
    start, end = (np.searchsorted(student, student, side) for side in ("left", "right"))
    key = start * (first.max() + 1) + first
    below, up_to = (np.searchsorted(np.sort(key), key, side) for side in ("left", "right"))
    weight, rank = (end - start) ** 2, (below + 1 + up_to) / 2 - start  # Ties share a rank.
    begun, weights, ranks = (np.bincount(unit, each) for each in (None, weight, rank * weight))
    rare, mean = begun < RARE * len(np.unique(start)), (ranks / weights.clip(1)).round(1)
    met: list[int] = np.flatnonzero(begun).tolist()
    return sorted(met, key=lambda n: (rare[n], mean[n], natural_order(names[n])))


def _companions(student: Array, unit: Array, names: Sequence[str]) -> dict[str, frozenset[str]]:
    """For each of the commonest units, those that go with it."""
    begun = sparse.csc_array((np.ones(len(unit), bool), (student, unit))).astype(np.int32)
    students = begun.sum(axis=0)
    common = np.argsort(-students, kind="stable")[:MOST_COMPARED]
    common = common[students[common] >= FEWEST_STUDENTS]
    both = (begun[:, common].T @ begun[:, common]).toarray()
    titles = np.array(names, object)[common]
    return {
        title: frozenset(titles[row >= SAME_COURSE * size])
        for title, row, size in zip(titles, both, students[common], strict=True)
    }
