"""A student's way so far, as the points of two lines."""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from fedtutor_client.tutoring.gradebook import Gradebook
from fedtutor_client.tutoring.types import Level, day

WINDOW = 10
MOST_POINTS = 200


@dataclass(frozen=True)
class Trajectory:
    """The lines are SVG points in a box of 100 by 100, with the first answer at the left."""

    answers: int
    outcomes: dict[str, bytes]
    """By skill."""
    window: int
    success: str
    """The share right of the latest `window` answers."""
    latest_success: float
    mastered: str
    """The share mastered of all the skills that the student has begun by the end."""
    start: str
    end: str

    @classmethod
    def of(cls, book: Gradebook, student: str) -> "Trajectory | None":
        pupil, rows = book.pupil(student), book.histories.of(student)
        if not (size := len(pupil.observations)):
            return None
        places = np.unique(np.linspace(0, size - 1, MOST_POINTS).round().astype(int))
        wanted, begun, counts = set(places.tolist()), set[str](), []
        steps = zip(pupil.observations, islice(book.estimates.replay(pupil), 1, None), strict=True)
        for place, (seen, past) in enumerate(steps):
            begun.update(seen.skills)
            if place in wanted:
                levels = (past.estimate(skill, book.course).level for skill in begun)
                counts.append(sum(level == Level.MASTERED for level in levels))
        window = max(WINDOW, size // 200 * 10)
        right = np.r_[0, np.cumsum([seen.correct for seen in pupil.observations])]
        ends = places[places >= min(window, size) // 2] + 1
        starts = np.maximum(ends - window, 0)
        success = (right[ends] - right[starts]) / (ends - starts)
        return cls(
            size,
            {skill: bytes(own.outcomes) for skill, own in pupil.progress.skills.items()},
            window,
            _points((ends - 1) / max(size - 1, 1), success),
            float(success[-1]),
            _points(places / max(size - 1, 1), np.array(counts) / max(len(begun), 1)),
            day(rows[0].time) if rows[0].time else "First answer",
            day(rows[-1].time) if rows[-1].time else f"Answer {size:,}",
        )


def _points(across: np.ndarray, shares: np.ndarray) -> str:
    return " ".join(
        f"{100 * x:.1f},{100 - 100 * y:.1f}" for x, y in zip(across, shares, strict=True)
    )
