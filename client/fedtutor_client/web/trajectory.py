"""A student's way so far, as the points of two lines."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from fedtutor_client.tutoring.gradebook import Gradebook
from fedtutor_client.tutoring.types import Level, day

WINDOW = 10
MOST_POINTS = 100
MOST_COUNTS = 16
"""Of the skills mastered. Each takes an estimate of every skill begun."""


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
    """The share mastered of all the skills that the student has begun by the end. Blank if it is
    never above 0."""
    start: str
    end: str

    @classmethod
    def of(cls, book: Gradebook, student: str, span: Sequence[float]) -> "Trajectory | None":
        """`span` has the times of the first and last answers, where those are known."""
        pupil = book.pupil(student)
        if not (size := len(pupil.observations)):
            return None
        places, counted = (_spread(size, most) for most in (MOST_POINTS, MOST_COUNTS))
        wanted, begun, counts = set(counted.tolist()), set[str](), []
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
        days = [day(time) for time in span if not math.isnan(time)]
        start, end = days if len({*days}) == 2 else ("First answer", f"Answer {size:,}")
        return cls(
            size,
            {skill: bytes(own.outcomes) for skill, own in pupil.progress.skills.items()},
            window,
            _points((ends - 1) / max(size - 1, 1), success),
            float(success[-1]),
            _points(counted / max(size - 1, 1), np.array(counts) / len(begun))
            if any(counts)
            else "",
            start,
            end,
        )


def _spread(size: int, most: int) -> np.ndarray:
    """Places among `size` answers, evenly from the first to the last."""
    return np.linspace(0, size - 1, min(size, most)).round().astype(int)


def _points(across: np.ndarray, shares: np.ndarray) -> str:
    pairs = zip((100 * across).tolist(), (100 - 100 * shares).tolist(), strict=True)
    return " ".join(f"{x:.1f},{y:.0f}" for x, y in pairs)
