"""For each model, how far one student may move a step or a statistic.

These bounds decide only how useful the model is. The guarantee holds whatever they are.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Table:
    """A student's rows are scaled down to fit `caps`, and then all together to fit `norm`."""

    caps: tuple[float, ...]
    """For each column."""
    norm: float
    """With each column in units of its cap."""


@dataclass(frozen=True)
class Recipe:
    clip: float
    """The longest gradient of one student."""
    learning_rate: float
    full_weight: int
    """A student with fewer predictions than this counts for less."""
    drift: float
    """The learning rate is held down so that noise moves no weight much further in a run."""
    tables: dict[str, Table] = field(default_factory=dict)
    """The statistics that are worth their noise. Any other is sent as zeros, or as its `guess`."""
    guesses: dict[str, tuple[float, ...]] = field(default_factory=dict)


RECIPES = {
    "tutor": Recipe(
        clip=0.5,
        learning_rate=0.3,
        full_weight=40,
        drift=0.15,
        tables={"skill": Table(caps=(1, 1, 8, 8, 8), norm=4)},
    ),
    "dkt": Recipe(clip=0.2, learning_rate=3.0, full_weight=40, drift=0.15),
    "recommender": Recipe(
        clip=0.5,
        learning_rate=0.5,
        full_weight=10,
        drift=0.15,
        tables={
            "skill_answers": Table(caps=(1, 20), norm=5),
            "skill_rates": Table(caps=(1, 1), norm=5),
        },
        # One typical pair. A variance from noisy moments could be near zero, and blow features up.
        guesses={"moments": (1, 0.65, 5, 0.65, 0.65**2 + 0.15**2, 5**2 + 1, 0.65**2 + 0.15**2)},
    ),
}
