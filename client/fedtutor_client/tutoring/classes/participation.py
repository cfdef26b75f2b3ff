"""Who has stopped working, or has missed work that most of their class has done."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fedtutor_client.tutoring.answer_table import AnswerTable
from fedtutor_client.tutoring.course.order import units_in_order
from fedtutor_client.tutoring.phrases import format_date, prefix_if_number
from fedtutor_common.documents.phrases import join_names
from fedtutor_common.durations import DAY_SECONDS
from fedtutor_common.protocol.arrays import Array

FEWEST_CLASSMATES = 4
STOPPED_DAYS = 7
DAYS_WORKED_SINCE = 2
"""A student has stopped only if most of the class has worked on this many days since their last
answer. So a single absence is not reported."""
AWAY_DAYS = 21
"""A student without an answer for this many days is away, and is no longer reported as stuck."""
BEHIND_SHARE = 0.7
FINISHED_SHARE = 0.9
"""A student who has done this share of the set work, and missed at most one unit, has finished and
is not reported as having stopped."""


class StudentActivity:
    """When the students of `table` worked, and on what. All their classes can share one
    instance."""

    def __init__(self, table: AnswerTable) -> None:
        course, efforts, time = table.course, table.student_problem_rows, table["time"]
        self.last = np.full(len(table.students), np.nan)
        np.fmax.at(self.last, table.student, time)
        days, self.busy_since = time // DAY_SECONDS * DAY_SECONDS, np.full(len(self.last), np.inf)
        """For each student, the latest day from which they worked on `DAYS_WORKED_SINCE` days."""
        for _ in range(DAYS_WORKED_SINCE):
            earlier = np.where(days < self.busy_since[table.student], days, np.nan)
            self.busy_since = np.full(len(self.last), np.nan)
            np.fmax.at(self.busy_since, table.student, earlier)
        self.counts = np.bincount(efforts["student"], minlength=len(table.students))
        self._ends, self._place = self.counts.cumsum(), efforts["place"].to_numpy()
        self._kind = table.kind[efforts.index]
        assignments, skills = np.full((2, len(course.kinds)), None)
        for kind in np.unique(self._kind).tolist():
            assignments[kind] = _title(course.problems[course.question_of_kind[kind]].assignment)
            first_skill = course.skills[course.skill_sets[course.skill_set_of_kind[kind], 0]]
            skills[kind] = course.skill_name(first_skill) if first_skill else None
        self._units = {"assignment": pd.factorize(assignments), "skill": pd.factorize(skills)}

    def set_work_completion(self, students: Array, size: int) -> tuple[Array, Array, str]:
        """Return how much each student has done of the units that most of the class has begun.

        A unit is an assignment or, if the answers name none, a skill. Half of the usual number of
        questions counts as the whole unit, since strong students often need fewer.

        Args:
            students: The numbers of the class's students who have answered.
            size: The number of students in the class, with or without answers.

        Returns:
            The [students, units] shares from 0 to 1, the units' names, and "assignment" or "skill".
        """
        counts, ends = self.counts[students], self._ends[students]
        who = np.repeat(np.arange(len(students)), counts)
        rows = np.arange(len(who)) + (ends - counts.cumsum())[who]
        kind, place = self._kind[rows], self._place[rows]
        noun = "assignment" if (self._units["assignment"][0][kind] >= 0).any() else "skill"
        unit, names = self._units[noun][0][kind], self._units[noun][1]
        begun = np.unique((who * len(names) + unit)[unit >= 0]) % max(1, len(names))
        is_set = np.isin(unit, np.flatnonzero(2 * np.bincount(begun) > size))
        who, unit, place = who[is_set], unit[is_set], place[is_set]
        order = units_in_order(who, unit, place, names.tolist())
        column = np.zeros(len(names), int)
        column[order] = range(len(order))
        tried = np.zeros((len(students), len(order)))
        np.add.at(tried, (who, column[unit]), 1)
        usual = np.array([np.median(each[each > 0]) for each in tried.T])
        return (tried / (usual / 2)).clip(max=1), names[order], noun


class Participation:
    """The students of one class who have stopped working, are behind, or are away.

    Work counts as set once over half of the class has begun it, so a holiday or a self-paced course
    is not reported. `stopped`, `behind` and `away` map a student's number to a sentence.

    Args:
        activity: The activity of the class's students. It may include other students.
        students: The numbers of the class's students who have answered.
        size: The number of students in the class, with or without answers.
    """

    def __init__(self, activity: StudentActivity, students: Sequence[int], size: int) -> None:
        self.stopped: dict[int, str] = {}
        self.behind: dict[int, str] = {}
        self.missed: dict[int, float] = {}
        """By student number, the share of the set work that they have not done."""
        numbers, last, counts = np.array(students, int), activity.last, activity.counts
        now = np.fmax.reduce(last[numbers], initial=-np.inf)
        self.away = {
            student: f"Has not answered since {format_date(last[student])}."
            for student in numbers[last[numbers] <= now - AWAY_DAYS * DAY_SECONDS].tolist()
        }
        self.has_begun = size >= FEWEST_CLASSMATES and 2 * len(students) > size
        if not self.has_begun:
            return
        done, units, noun = activity.set_work_completion(numbers, size)
        usual_count = np.median(counts[numbers])
        idle_before = _idle_before(activity.busy_since[numbers], last[numbers], size)
        for student, shares in zip(students, done, strict=True):
            missed = units[shares == 0].tolist()
            share = shares.mean() if len(shares) else 1.0
            self.missed[student] = 1 - share
            gaps = (
                f"missed {len(missed)} of the {len(shares)} {noun}s that most of the class "
                f"has begun ({join_names(missed)})"
            )
            is_behind = share < BEHIND_SHARE and counts[student] < usual_count
            has_gaps = len(missed) > 1 or share < FINISHED_SHARE
            has_less = has_gaps or counts[student] < BEHIND_SHARE * usual_count
            if last[student] < idle_before and has_less:
                since = f"Has not answered since {format_date(last[student])}"
                self.stopped[student] = (
                    f"{since}, and has {gaps}."
                    if missed
                    else f"{since}, while most of the class has gone on."
                )
            elif np.isnan(last[student]) and noun == "assignment" and _missed_last_units(shares):
                self.stopped[student] = f"Has {gaps}."
            elif is_behind and missed:
                self.behind[student] = f"Has {gaps}."
            elif is_behind:
                self.behind[student] = (
                    f"Has tried {counts[student]} questions, "
                    f"where half of the class has tried {usual_count:.0f} or more."
                )


def _title(assignment: str | None) -> str | None:
    return prefix_if_number("Assignment", assignment) if assignment else None


def _idle_before(busy_since: Array, last: Array, size: int) -> float:
    """Return a time since which most of the class has gone on working, or NaN if there is none.

    A student whose last answer is earlier may have stopped.
    """
    busy, latest = (np.sort(times[~np.isnan(times)]) for times in (busy_since, last))
    if len(busy) <= size // 2:
        return np.nan
    return float(min(busy[-1 - size // 2], latest[-1 - size // 2] - STOPPED_DAYS * DAY_SECONDS))


def _missed_last_units(shares: np.ndarray) -> bool:
    """Return whether the student has not begun the last few units."""
    return len(shares) > DAYS_WORKED_SINCE and not shares[-DAYS_WORKED_SINCE:].any()
