"""How a new model compares with an older one on the same students, and what schools did with it."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Literal

import numpy as np
from pydantic import StringConstraints

from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.metrics import Metrics
from fedtutor_common.schema import Schema

GAP_SIZE = 6
FULL_WEIGHT_ANSWERS = 100
"""A student with fewer scored answers than this counts for less."""
FEWEST_STUDENTS = 5
NEGLIGIBLE_LOSS = 0.001
"""A gap in log loss that is about 0.001 of AUC. A smaller one never counts."""
STANDARD_ERRORS = 2.0

Outcome = Literal["better", "same", "worse", "untested"]


def gap_sums(student: Array, extra_loss: Array) -> Array:
    """[GAP_SIZE] sums over students, to each of which one student adds at most 1.

    Args:
        student: [P] whose each scored answer is.
        extra_loss: [P] the new model's log loss on it, less that of what it is compared with.
    """
    _, index, answers = np.unique(student, return_inverse=True, return_counts=True)
    weight = np.minimum(answers / FULL_WEIGHT_ANSWERS, 1)
    part = weight * (np.bincount(index, extra_loss) / answers).clip(-1, 1)
    return np.array(
        [len(answers), weight.sum(), part.sum(), part @ part, part @ weight, weight @ weight]
    )


@dataclass(frozen=True)
class Gap:
    """How much more log loss a new model has for each answer. Below zero, it is the better one."""

    students: int
    loss: float
    noise: float
    """How far from the true gap chance alone may have put `loss`."""

    @classmethod
    def of(cls, sums: Array) -> "Gap | None":
        """From the `gap_sums` of one site, or their total. None for too few students to tell."""
        students, weight, total, squares, products, weight_squares = map(float, sums)
        if round(students) < FEWEST_STUDENTS or weight <= 0:
            return None
        # The variance of a weighted mean, from each student's departure from it.
        mean = total / weight
        departures = squares - 2 * mean * products + mean**2 * weight_squares
        variance = max(departures, 0) * students / (students - 1)
        widening = 1 + 1.5 / (students - 1)  # Close to Student's t.
        noise = STANDARD_ERRORS * widening * math.sqrt(variance) / weight
        return cls(round(students), mean, max(noise, NEGLIGIBLE_LOSS))

    def outcome(self, *, strict: bool = False) -> Outcome:
        """If `strict`, there is reason to expect a worse model, so noise does not excuse it."""
        if self.loss > (NEGLIGIBLE_LOSS if strict else self.noise):
            return "worse"
        return "better" if self.loss < -self.noise else "same"

    def in_words(self, *, strict: bool = False) -> str:
        words = {"better": "is better than", "same": "is as good as", "worse": "is worse than"}
        return words[self.outcome(strict=strict)]


def scores_in_words(new: Metrics | None, earlier: Metrics | None) -> str:
    """To end a sentence that compares two models."""
    if new is None or earlier is None or new.auc is None or earlier.auc is None:
        return ""
    return (
        f": AUC {new.auc:.3f} against {earlier.auc:.3f}, "
        f"and log loss {new.log_loss:.3f} against {earlier.log_loss:.3f}"
    )


class Verdict(Schema):
    """The federation's finding on a run's model."""

    outcome: Outcome
    adopted: bool
    """The model takes the place of the federation's current one."""
    reason: Annotated[str, StringConstraints(max_length=1000, pattern=r"^\P{C}*$")]
    """Whole sentences, which schools are shown too."""
    beats_constant: bool = False
    """It is clearly better than a constant guess, so schools can check their data against it."""
    new: Metrics | None = None
    earlier: Metrics | None = None
    """The model that was current, on the same answers as `new`."""


class Decision(StrEnum):
    """What a school did with a model. It is all that the coordinator is told."""

    IN_USE = "in_use"
    HELD_BACK = "held_back"
    AWAITING_PROMOTION = "awaiting_promotion"
    ROLLED_BACK = "rolled_back"
    WITHHELD = "withheld"
    """The school has a privacy budget, and its decision depends on its students' answers."""
