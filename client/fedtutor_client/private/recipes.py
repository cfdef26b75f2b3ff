"""For each model, how far one student may move a step or a statistic.

These choices decide only how useful the model is. The guarantee holds whatever they are.
"""

from dataclasses import dataclass, field

import numpy as np

from fedtutor_client.private import noise
from fedtutor_common.arrays import Array

USUAL_RATE = 0.65
"""Right answers are counted as a departure from this, which is smaller and so needs less noise."""


@dataclass(frozen=True)
class Table:
    """How a table of counts is released: a few measures of each row get noise, and rebuild it."""

    measure: Array
    """[measures, columns]. The first measure is the row's size."""
    rebuild: Array
    """[measures, columns]"""
    cap: float
    """A student's row is scaled down to this size."""
    norm: float
    """And all their rows together to this length."""
    damping: float = 0
    """Added to each row's size, in standard deviations of the noise, to steady the rare rows."""

    def bounded(self, own: Array) -> Array:
        """[rows, measures] from one student's table."""
        rows = own @ self.measure.T
        return noise.clipped(rows * self.cap / np.maximum(rows[:, :1], self.cap), self.norm)

    def rebuilt(self, noised: Array, spread: float) -> Array:
        table: Array = noised @ self.rebuild + self.damping * spread * self.rebuild[0]
        return table


@dataclass(frozen=True)
class Recipe:
    clip: float
    """The longest gradient of one student."""
    learning_rate: float
    """At the start. It falls to zero, which averages out the noise of the last rounds."""
    full_weight: int
    """A student with fewer predictions than this counts for less."""
    drift: float
    """The learning rate is held down so that noise moves no weight much further in a run."""
    tables: dict[str, Table] = field(default_factory=dict)
    """The statistics that are worth their noise. Any other is sent as zeros, or as a guess."""
    counts_share: float = 0.8
    """What the tables take of a run's budget, relative to what its training steps take."""
    guesses: dict[str, tuple[float, ...]] = field(default_factory=dict)


def difficulty(*, answers: int, norm: float, size: float = 0.2) -> Table:
    """For `tutor`: students, right at first, answers, right, and right as expected from form.

    A student counts for at most `answers` in a row, and for a length of `norm` in such units.
    """
    usual, each = USUAL_RATE, 1 / answers
    return Table(
        measure=np.array([[0, 0, size, 0, 0], [0, 0, -usual, 1, 0], [0, 0, -usual, 0, 1]]),
        rebuild=np.array(
            [
                np.array([each, each * usual, 1, usual, usual]) / size,
                [0, each, 0, 1, 0],
                np.eye(5)[4],
            ]
        ),
        cap=size * answers,
        norm=norm * answers,
        damping=3 * size,
    )


RECIPES = {
    "tutor": Recipe(
        clip=0.15,
        learning_rate=3.0,
        full_weight=600,
        drift=0.6,
        counts_share=3,
        tables={
            "skill": difficulty(answers=16, norm=0.5),
            "chapter": difficulty(answers=12, norm=0.4),
        },
    ),
    "dkt": Recipe(clip=0.1, learning_rate=6.0, full_weight=200, drift=0.6),
    "recommender": Recipe(
        clip=0.2,
        learning_rate=3.0,
        full_weight=30,
        drift=0.4,
        tables={
            # Students and answers. Only the answers matter, to tell which skills are common.
            "skill_answers": Table(np.array([[0, 1]]), np.array([[0.1, 1]]), cap=10, norm=30),
            # Students, and the sum of their success rates.
            "skill_rates": Table(
                measure=np.array([[0.2, 0], [-USUAL_RATE, 1]]),
                rebuild=np.array([[5, 5 * USUAL_RATE], [0, 1]]),
                cap=0.2,
                norm=1.5,
                damping=0.6,
            ),
        },
        # One typical pair. A variance from noisy moments could be near zero, and blow features up.
        guesses={"moments": (1, 0.65, 5, 0.65, 0.65**2 + 0.15**2, 5**2 + 1, 0.65**2 + 0.15**2)},
    ),
}
