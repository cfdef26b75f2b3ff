"""How a new model compares with an older one on the same students, and what schools did with it."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Literal

import numpy as np
from pydantic import StringConstraints

from fedtutor_common.protocol.arrays import Array
from fedtutor_common.schema import Schema
from fedtutor_common.scoring.metrics import PRODUCT_UNIT, Metrics, clustered_quantile, loss_sums

DIFFERENCE_SIZE = 7
FEWEST_STUDENTS_TO_COMPARE = 5
"""With fewer, an interval on the difference between two models would look far too narrow."""
NEGLIGIBLE_LOSS = 0.001
"""A gap in log loss that is about 0.001 of AUC. A smaller one never counts."""

VerdictOutcome = Literal["better", "same", "worse", "untested"]


def difference_sums(student: Array, extra_loss: Array, weights: Array | None = None) -> Array:
    """[GAP_SIZE] the students, their answers and extra loss, and the products of those two.

    Args:
        student: [P] whose each scored answer is.
        extra_loss: [P] the new model's log loss on it, less that of what it is compared with.
        weights: [P] what each answer counts for. By default, 1.
    """
    students, index = np.unique(student, return_inverse=True)
    weights = np.ones(len(student)) if weights is None else weights
    totals = np.array([np.bincount(index, weights * each) for each in (1, extra_loss)])
    sums: Array = np.r_[len(students), totals.sum(1), (totals @ totals.T / PRODUCT_UNIT**2).flat]
    return sums


@dataclass(frozen=True)
class LossDifference:
    """A new model's mean log loss, less another's on the same answers. Below zero is better."""

    students: int
    loss: float
    margin: float
    """Half the width of the 95% interval of `loss`."""

    @classmethod
    def of(cls, sums: Array) -> "LossDifference | None":
        """From one site's `difference_sums`, or their total. None if there are too few students."""
        (students, answers, extra), products = sums[:3], sums[3:].reshape(2, 2) * PRODUCT_UNIT**2
        if round(students) < FEWEST_STUDENTS_TO_COMPARE or min(answers, products[0, 0]) <= 0:
            return None
        departure = np.array([-extra / answers, 1])
        error = math.sqrt(max(departure @ products @ departure, 0)) / answers
        margin = clustered_quantile(answers, products[0, 0]) * error
        return cls(round(students), float(extra / answers), max(float(margin), NEGLIGIBLE_LOSS))

    @classmethod
    def to_constant(cls, tally: Array) -> "LossDifference | None":
        """The difference between the tally's model and the constant guess."""
        return cls.of(loss_sums(tally))

    def outcome(self, *, strict: bool = False) -> VerdictOutcome:
        """Better, the same or worse. If `strict`, any loss above `NEGLIGIBLE_LOSS` is worse,
        even within the margin."""
        if self.loss > (NEGLIGIBLE_LOSS if strict else self.margin):
            return "worse"
        return "better" if self.loss < -self.margin else "same"

    def in_words(self, rival: str, new: Metrics | None, *, strict: bool = False) -> str:
        """The end of a sentence, such as "is better than run 3: log loss 0.512 against 0.530, ...".

        Args:
            rival: What the new model is compared with.
            new: The new model's metrics. Without them, no figures are given.
            strict: As for `outcome`.
        """
        words = {"better": "is better than", "same": "is as good as", "worse": "is worse than"}
        said = f"{words[self.outcome(strict=strict)]} {rival}"
        if new is None:
            return said
        low, high = self.loss - self.margin, self.loss + self.margin
        return (
            f"{said}: log loss {new.log_loss:.3f} against {new.log_loss - self.loss:.3f}, a "
            f"difference of {self.loss:+.3f} (95% interval {low:+.3f} to {high:+.3f})"
        )


class Verdict(Schema):
    """The federation's finding on a run's model."""

    outcome: VerdictOutcome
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
