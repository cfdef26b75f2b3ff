"""A student's progress over their answers, as the points of two lines on a chart."""

import math
from dataclasses import dataclass

import numpy as np

from fedtutor_client.data.records import NONE
from fedtutor_client.estimation.evidence import previous_in_group
from fedtutor_client.tutoring.phrases import format_date
from fedtutor_client.tutoring.students.levels import LEVELS
from fedtutor_client.tutoring.students.student import StudentEstimates
from fedtutor_client.tutoring.types import Level
from fedtutor_common.protocol.arrays import Array

MEAN_MARK_WINDOW = 10
"""The fewest answers that the moving mean mark is taken over. A long history uses more."""
MOST_POINTS = 100
MOST_OUTCOMES_SHOWN = 20
"""The most outcomes that are shown for one skill."""
LEAST_RANGE_TO_DRAW = 0.2
"""The line of mean marks is drawn only if its range is at least this. A flatter line would say no
more than a sentence does."""
FEWEST_MASTERED = 3
"""Likewise, the line of mastered skills is drawn only if it reaches this many skills."""
OUTCOME_SYMBOLS = np.array(["<i>&times;</i>", "<u>◐</u>", "<b>●</b>"], object)
"""The HTML for an answer that is wrong, partly right, or right."""


@dataclass(frozen=True)
class Trajectory:
    """A student's progress, for the charts on their page.

    A line is a string of SVG points in a box of 1,000 by 100, with the first answer at the left.
    """

    answers: int
    outcomes: dict[str, str]
    """By skill, HTML with a sign for each of the latest answers."""
    window: int
    success: str
    """The line of the mean mark over the latest `window` answers. It is blank if flat or short."""
    latest_success: float
    mastered: str
    """The line of skills mastered, as a share of all that the student has begun by the end. It is
    blank if the student never has `FEWEST_MASTERED` skills mastered."""
    start: str
    end: str

    @classmethod
    def of(cls, student: StudentEstimates) -> "Trajectory | None":
        own = student.answers
        if not (size := len(own)):
            return None
        row, skill = own.skill_links
        is_mastered = (student.progress.level == LEVELS.index(Level.MASTERED)).astype(np.int64)
        earlier = previous_in_group(np.zeros_like(row), skill, np.ones(len(row), bool))
        gained = is_mastered - is_mastered[earlier] * (earlier != NONE)
        places = (
            np.arange(min(size, MOST_POINTS)) * (size - 1) // max(min(size, MOST_POINTS) - 1, 1)
        )
        mastered, across = (
            np.bincount(row, gained, size).cumsum()[places],
            places / max(size - 1, 1),
        )

        window, marks = max(MEAN_MARK_WINDOW, size // 200 * 10), np.append(0, own.mark.cumsum())
        is_drawn = places >= min(window, size) // 2
        ends = places[is_drawn] + 1
        starts = np.maximum(ends - window, 0)
        success = (marks[ends] - marks[starts]) / (ends - starts)
        times = np.fmin.reduce(own["time"]), np.fmax.reduce(own["time"])
        days = [format_date(time) for time in times if not math.isnan(time)]
        start, end = days if len({*days}) == 2 else ("First answer", f"Answer {size:,}")
        return cls(
            size,
            _outcomes(student),
            window,
            _points(across[is_drawn], success)
            if size >= 2 * window and np.ptp(success) >= LEAST_RANGE_TO_DRAW
            else "",
            float(success[-1]),
            _points(across, mastered / len(student.practised))
            if mastered.max() >= FEWEST_MASTERED
            else "",
            start,
            end,
        )


def _outcomes(student: StudentEstimates) -> dict[str, str]:
    row, skill = student.answers.skill_links
    marks = student.answers.mark[row[skill.argsort(kind="stable")]]
    signs = OUTCOME_SYMBOLS[np.add(marks > 0, marks == 1, dtype=np.int64)].tolist()
    ends = np.bincount(skill).cumsum().tolist()
    outcomes = {}
    for name, mastery in student.practised.items():
        end, shown = (
            ends[student.course.skill_numbers[name]],
            min(mastery.answers, MOST_OUTCOMES_SHOWN),
        )
        outcomes[name] = "…" * (shown < mastery.answers) + "".join(signs[end - shown : end])
    return outcomes


def _points(across: Array, shares: Array) -> str:
    coordinates = np.rint(np.column_stack([1000 * across, 100 - 100 * shares])).astype(np.int64)
    return "%d,%d " * len(across) % tuple(coordinates.ravel().tolist())
