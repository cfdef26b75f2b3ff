"""The noise on scores: what a site adds to a tally, and when a noised total says anything.

Noise on each of a tally's 4,000 bins would swamp it. So each histogram is cut down to its first few
cosine terms, which still give its AUC, and the noise goes on those.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.metrics import BINS, Metrics, measure

TERMS = 10
DRAWS = 2 * TERMS + 1
ANSWERS_PER_NOISE = 50
"""With fewer answers than this for each unit of noise, an AUC may be off by over 0.1."""
ANSWERS_PER_LOSS_NOISE = 25
"""With fewer for each unit of the noise on the log loss, it cannot tell rounds apart."""
LEVEL_NOISE = 10.0
"""On the summed log loss, and the same in all rounds of a run, so that it spoils no comparison."""
CALIBRATION_NOISE = 0.005
"""Calibration is read from the terms whose noise is below this share of the answers."""

GAP_NOISE = {
    "gap": np.array([0, 0, 0.03, 0.0005, 0.03, 0]),
    "gap_to_constant": np.array([0, 0, 0.08, 0.015, 0.08, 0]),
}
"""On each of the `gap_sums`. Those that depend on no outcome get none."""
GROUP_NOISE = 8.0
"""On each number of the table of fairness."""
PROGRAM_NOISE = 3.0
"""On the number of programs, and of those that do not parse."""

_MIDDLES = (np.arange(BINS) + 0.5) / BINS


@dataclass(frozen=True)
class TallyNoise:
    spread: float
    """Its standard deviation, in answers."""
    loss_spread: float
    """That on the summed log loss."""

    @classmethod
    def at_the_end(cls, scale: float = 1) -> "TallyNoise":
        return cls(10 * scale, 15 * scale)

    @classmethod
    def in_each_of(cls, rounds: int, scale: float = 1) -> "TallyNoise":
        """Every round scores the same answers, so more rounds need more noise."""
        scale *= math.sqrt(max(rounds / 30, 1))
        return cls(25 * scale, 9 * scale)

    def added_to(self, tally: Array, draws: Array) -> Array:
        """`draws` are `DRAWS` standard normal numbers. The number of answers stays exact."""
        noise = draws[:-1].reshape(2, TERMS) * self._by_term
        noise[1, 0] = -noise[0, 0]
        terms = tally[:-1].reshape(2, BINS) @ _cosines().T + noise
        loss = tally[-1] + self.loss_spread * draws[-1]
        return np.append(terms @ _cosines() / BINS, loss)

    def readable(self, tally: Array) -> Array:
        """`tally`, or an empty one if it is mostly noise."""
        enough = tally[:-1].sum() >= ANSWERS_PER_NOISE * self.spread
        return tally if enough else np.zeros_like(tally)

    def measure(self, tally: Array) -> Metrics | None:
        """The scores of a noised tally. Noise in the finer terms would pass for bad calibration."""
        metrics = measure(self.readable(tally))
        if metrics is None or not self.spread:
            return metrics
        wrong, right = tally[:-1].reshape(2, BINS)
        clear = max(np.count_nonzero(self._by_term < CALIBRATION_NOISE * metrics.predictions), 2)
        terms = _cosines()[:clear] @ ((wrong + right) * _MIDDLES - right)
        error = np.abs(terms @ _cosines()[:clear]).mean() / metrics.predictions
        return metrics.model_copy(update={"calibration_error": min(float(error), 1)})

    def tells_rounds_apart(self, tally: Array) -> bool:
        """By its log loss, which needs far fewer answers than its other scores."""
        return bool(tally[:-1].sum() >= ANSWERS_PER_LOSS_NOISE * self.loss_spread)

    @property
    def _by_term(self) -> Array:
        """One outcome moves its student's later predictions, which the finer terms would show."""
        spreads: Array = self.spread * np.arange(TERMS).clip(min=1) ** 1.5
        return spreads


def widened(name: str, gap_sums: Array, scale: float) -> Array:
    """A noised total of `gap_sums`, with the noise counted into the spread between students."""
    _, _, on_total, on_squares, _, _ = scale * GAP_NOISE[name]
    wider: Array = gap_sums + np.array([0, 0, 0, on_total**2 + on_squares, 0, 0])
    return wider


@cache
def _cosines() -> Array:
    """[TERMS, BINS], each with a mean square of 1."""
    terms = np.arange(TERMS)[:, None]
    return np.where(terms, math.sqrt(2) * np.cos(math.pi * terms * _MIDDLES), 1)
