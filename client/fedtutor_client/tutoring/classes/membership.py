"""Works out who is in which class now. That decides which students a teacher may see."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fedtutor_client.data.records import NONE
from fedtutor_client.tutoring.answer_table import AnswerTable
from fedtutor_client.tutoring.classes.class_lists import ClassListEdits
from fedtutor_common.durations import DAY_SECONDS

ABSENT_SECONDS = 30 * DAY_SECONDS
FEWEST_NEWCOMERS = 5


class LatestClass(NamedTuple):
    """The class that a student's answers named last. A time of zero means that it is unknown."""

    name: str
    since: float
    """The time of the student's first answer since they moved to the class."""
    last: float
    """The time of the student's latest answer that names the class."""


def latest_classes_in(table: AnswerTable) -> dict[str, LatestClass]:
    """Return the latest class of each student whose answers name a class."""
    names, cells = dict[str | None, int]({None: NONE}), table["class"]
    # One call of pandas for all the rows would keep every other thread waiting.
    number = np.fromiter((names.setdefault(name, len(names) - 1) for name in cells), np.int64)
    named, time = np.flatnonzero(number != NONE), np.nan_to_num(table["time"])
    moves = named[np.diff((table.student[named] << 32) + number[named], prepend=NONE) != 0]
    student = table.student[moves]
    last = named[named.searchsorted(table.starts[student + 1]) - 1]
    columns = student, cells[moves], time[moves], time[last]
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return {table.students[who]: LatestClass(*seat) for who, *seat in rows}  # The last move wins.


class Membership:
    """The current classes of each student.

    If the roster gives classes, platforms and answers are ignored. Otherwise a student is in their
    courses at the platforms that the school follows, and in the latest class that their answers
    name.

    A student has left that last class once its name is reused for other students. To test that,
    take the students who answered in the class over 30 days after this student last did. The name
    has been reused if at least five of them, and more than half, joined after those 30 days.

    Args:
        active: The students who have answered, or used a resource.
        seats: The latest class of each student whose answers name a class.
        roster: Each student's classes, if the school's roster gives any.
        courses: Each student's courses at the platforms that the school follows.
        lists: Teachers' changes, which override all of the above.
    """

    def __init__(
        self,
        active: Iterable[str],
        seats: Mapping[str, LatestClass],
        roster: Mapping[str, frozenset[str]] | None,
        courses: Mapping[str, frozenset[str]],
        lists: ClassListEdits,
    ) -> None:
        self._lists = lists
        self._active, self._seats, self._roster, self._courses = active, seats, roster, courses

    def classes_of(self, student: str) -> frozenset[str]:
        return self._lists.apply_to_classes(student, self.stated_classes_of(student))

    def stated_classes_of(self, student: str) -> frozenset[str]:
        """Return the student's classes without teachers' changes."""
        if self._roster is not None:
            return self._roster.get(student, frozenset())
        seat, courses = self._seats.get(student), self._courses.get(student, frozenset())
        return courses | {seat.name} if seat and not self._has_left(seat) else courses

    @cached_property
    def classes(self) -> dict[str, frozenset[str]]:
        """Every student's classes, in the order of the students' ids."""
        students = {*self._active, *(self._roster or self._courses), *self._lists.added}
        return {student: self.classes_of(student) for student in sorted(students)}

    @cached_property
    def _times(self) -> dict[str, tuple[list[float], list[float]]]:
        """By class, two sorted lists: when its students joined it, and when they last answered."""
        times = defaultdict[str, tuple[list[float], list[float]]](lambda: ([], []))
        for name, since, last in self._seats.values():
            times[name][0].append(since)
            times[name][1].append(last)
        return {name: (sorted(began), sorted(ended)) for name, (began, ended) in times.items()}

    def _has_left(self, seat: LatestClass) -> bool:
        """Return whether the class's name has since been reused for other students."""
        then = seat.last + ABSENT_SECONDS
        newcomers, active = (
            len(each) - bisect_right(each, then) for each in self._times[seat.name]
        )
        return bool(seat.last) and newcomers >= FEWEST_NEWCOMERS and 2 * newcomers > active
