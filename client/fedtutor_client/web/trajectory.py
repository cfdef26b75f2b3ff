"""A student's way so far, as the points of two lines."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from fedtutor_client.answers.rows import Row
from fedtutor_client.tutoring.course import Course
from fedtutor_client.tutoring.progress import Progress

WINDOW = 10
MOST_POINTS = 200


@dataclass(frozen=True)
class Trajectory:
    """The lines are SVG points in a box of 100 by 100, with the first answer at the left."""

    progress: Progress
    window: int
    success: str
    """The share right of the latest `window` answers."""
    latest_success: float
    mastered: str
    """The share mastered of all the skills that the student has begun by the end."""
    start: str
    end: str

    @classmethod
    def of(cls, rows: Sequence[Row], course: Course) -> "Trajectory":
        progress, mastered, counts = Progress(), set[str](), []
        for row in rows:
            goals = course.goals(row.problem, row.skills)
            progress.add(row, goals)
            for skill, _ in goals:
                (mastered.add if progress.skills[skill].mastered else mastered.discard)(skill)
            counts.append(len(mastered))
        window = max(WINDOW, len(rows) // 200 * 10)
        right = np.r_[0, np.cumsum([row.correct for row in rows])]
        ends = np.arange(1, len(rows) + 1)
        starts = np.maximum(ends - window, 0)
        success = (right[ends] - right[starts]) / (ends - starts)
        begun = max(len(progress.skills), 1)
        return cls(
            progress,
            window,
            _points(success.tolist(), skip=min(window, len(rows)) // 2),
            float(success[-1]),
            _points([count / begun for count in counts], skip=0),
            _day(rows[0]) or "First answer",
            _day(rows[-1]) or f"Answer {len(rows):,}",
        )


def _points(shares: list[float], *, skip: int) -> str:
    last = len(shares) - 1
    places = np.unique(np.linspace(min(skip, last), last, MOST_POINTS).round().astype(int))
    return " ".join(f"{100 * at / max(last, 1):.1f},{100 - 100 * shares[at]:.1f}" for at in places)


def _day(row: Row) -> str | None:
    return f"{datetime.fromtimestamp(row.time, UTC):%d %b %Y}".lstrip("0") if row.time else None
