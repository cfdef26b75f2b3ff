"""Prediction quality from a tally: a vector that adds up across sites.

A tally holds a histogram of predicted chances for wrong answers, one for right answers, the summed
log loss, and what the intervals need. AUC and calibration are read from the bins; the other
metrics are not. A tally that leaves a school has `compact` bins, or with `loss_only` none at all.

One student's answers are alike, so the intervals go by students and not by answers. Each student
has a few totals, and the tally sums their products. That gives the cluster-robust variance of any
figure that is nearly linear in those totals.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from pydantic import Field

from fedtutor_common.protocol.arrays import Array
from fedtutor_common.schema import Schema
from fedtutor_common.scoring.auc import auc_influence, auc_of, histogram_cells

BINS = 2000
CALIBRATION_BINS = 10
ERROR_RATE = 0.05
FEWEST_STUDENTS_FOR_MARGIN = 3
"""With fewer, there is no interval."""
WIDEST_MARGIN = 0.15
"""A figure that may be further off than this tells nothing, and is not shown."""
MORE_STUDENTS = "A score needs about ten held-out students, so about 100 students in all."
"""What users are told when there is no score."""
_CLIP = 1e-7
_MIDDLES = (np.arange(BINS) + 0.5) / BINS


class StudentTotals(NamedTuple):
    """Sums over one student's answers, or the coefficients of a figure that is linear in them."""

    wrong: float = 0
    right: float = 0
    chances_of_wrong: float = 0
    chances_of_right: float = 0
    false_positives: float = 0
    true_positives: float = 0
    loss: float = 0


_TOTALS = len(StudentTotals._fields)
_PRODUCTS = slice(2 * BINS, 2 * BINS + _TOTALS**2)
_STUDENTS, _LOSS, TALLY_SIZE = range(_PRODUCTS.stop, _PRODUCTS.stop + 3)
_COARSE_EDGES = np.rint(BINS * np.sin(np.linspace(0, np.pi / 2, 41)) ** 2).astype(np.int64)
"""Coarse bins are narrower towards 0 and 1."""
COMPACT_SIZE = TALLY_SIZE - 2 * BINS + 2 * (len(_COARSE_EDGES) - 1)
PRODUCT_UNIT = 100.0
"""Totals are divided by this before they are multiplied, so that products fit in fixed point."""


class Metrics(Schema):
    """A right answer is the positive class, predicted at a chance of 0.5 or more.

    Stored runs hold these, so a new metric needs a default. It also needs a field for its margin.
    """

    auc: float | None = Field(ge=0, le=1)
    """None where all answers had the same outcome."""
    log_loss: float = Field(ge=0)
    accuracy: float = Field(ge=0, le=1)
    precision: float = Field(ge=0, le=1)
    recall: float = Field(ge=0, le=1)
    f1: float = Field(ge=0, le=1)
    calibration_error: float = Field(ge=0, le=1)
    predictions: int = Field(ge=0)
    auc_margin: float | None = None
    """For students like these, a figure lies within its margin 95 times in 100."""
    log_loss_margin: float | None = None
    accuracy_margin: float | None = None
    precision_margin: float | None = None
    recall_margin: float | None = None
    f1_margin: float | None = None
    calibration_error_margin: float | None = None

    def margin(self, figure: str) -> float | None:
        margin: float | None = getattr(self, f"{figure}_margin")
        return margin

    def shown(self, figure: str) -> float | None:
        """The metric that is named `figure`, or None if its margin is too wide to be useful."""
        return getattr(self, figure) if (self.margin(figure) or 0) <= WIDEST_MARGIN else None

    def in_words(self, figure: str, style: str = ".3f", absent: str = "-") -> str:
        """A metric with its margin, such as "0.781 ± 0.019".

        Args:
            figure: The metric's name, such as "auc".
            style: The format of both numbers.
            absent: What to write if there is no value, or its margin is too wide.
        """
        value, margin = self.shown(figure), self.margin(figure)
        if value is None:
            return absent
        return f"{value:{style}} ± {margin:{style}}" if margin else f"{value:{style}}"


def log_losses(chances: Array, correct: Array) -> Array:
    """[P] the log loss of each prediction."""
    chances = np.clip(chances.astype(np.float64), _CLIP, 1 - _CLIP)
    losses: Array = -np.log(np.where(correct, chances, 1 - chances))
    return losses


def tally(
    chances: Array, correct: Array, student: Array | None = None, weights: Array | None = None
) -> Array:
    """[TALLY_SIZE]

    Args:
        chances: [P] the predictions.
        correct: [P] the outcomes.
        student: [P] whose each answer is. Without it, there are no intervals.
        weights: [P] what each answer counts for. By default, 1.
    """
    chances, right = np.clip(chances.astype(np.float64), _CLIP, 1 - _CLIP), correct.astype(bool)
    weights = np.ones(len(chances)) if weights is None else weights
    losses, total = log_losses(chances, right), np.zeros(TALLY_SIZE)
    bins = histogram_cells(chances, right, BINS)
    total[: 2 * BINS], total[_LOSS] = np.bincount(bins, weights, 2 * BINS), weights @ losses
    if student is not None:
        students, index = np.unique(student, return_inverse=True)
        columns = [each * kind for each in (1, chances, chances >= 0.5) for kind in (~right, right)]
        totals = np.array([np.bincount(index, weights * each) for each in (*columns, losses)])
        total[_PRODUCTS] = (totals @ totals.T).ravel() / PRODUCT_UNIT**2
        total[_STUDENTS] = len(students)
    return total


def compact(total: Array) -> Array:
    """[COMPACT_SIZE] a tally with its histograms in coarse bins."""
    counts = np.add.reduceat(_histograms(total), _COARSE_EDGES[:-1], axis=1)
    return np.concatenate([counts.ravel(), total[2 * BINS :]])


def expanded(short: Array) -> Array:
    """[TALLY_SIZE] from a `compact` tally. Its histograms are even within each coarse bin."""
    widths = np.diff(_COARSE_EDGES)
    counts, rest = np.split(short, [2 * len(widths)])
    return np.concatenate([np.repeat(counts.reshape(2, -1) / widths, widths, axis=1).ravel(), rest])


def loss_only(total: Array) -> Array:
    """A tally that keeps only the loss and the numbers of right and wrong answers."""
    bare = np.zeros(TALLY_SIZE)
    bare[: 2 * BINS], bare[_LOSS] = np.repeat(_histograms(total).mean(1), BINS), total[_LOSS]
    return bare


def measure(total: Array) -> Metrics | None:
    """The metrics of one site's tally, or of a sum of tallies. None if it is empty."""
    wrong, right = _histograms(total)
    negatives, positives = wrong.sum(), right.sum()
    count = negatives + positives
    if count < 0.5:
        return None
    hits, false_alarms = right[BINS // 2 :].sum(), wrong[BINS // 2 :].sum()
    overestimate = (wrong + right) * _MIDDLES - right
    miscalibrated = np.abs(overestimate.reshape(CALIBRATION_BINS, -1).sum(1)).sum()
    both_outcomes = min(positives, negatives) > 0
    metrics = Metrics(
        auc=float(auc_of(_histograms(total)).clip(0, 1)) if both_outcomes else None,
        log_loss=max(0, total[_LOSS]) / count,
        accuracy=_share(hits + negatives - false_alarms, count),
        precision=_share(hits, hits + false_alarms),
        recall=_share(hits, positives),
        f1=_share(2 * hits, hits + false_alarms + positives),
        calibration_error=_share(miscalibrated, count),
        predictions=round(count),
    )
    if students_in(total) < FEWEST_STUDENTS_FOR_MARGIN:
        return metrics
    return metrics.model_copy(update=_margins(metrics, total))


def constant_guess(total: Array) -> Metrics | None:
    """The metrics of predicting the overall success rate for each answer in this tally."""
    outcomes = _histograms(total).sum(1)
    if not outcomes.any():
        return None
    rate = min(max(outcomes[1] / outcomes.sum(), _CLIP), 1 - _CLIP)
    guess = tally(np.full(2, rate), np.arange(2), weights=outcomes)
    # Each of a student's totals now follows from their numbers of wrong and of right answers.
    says_right, losses = rate >= 0.5, log_losses(np.full(2, rate), np.arange(2))
    from_counts = np.vstack([*(each * np.eye(2) for each in (1, rate, says_right)), losses])
    guess[_PRODUCTS] = (from_counts @ _products(total)[:2, :2] @ from_counts.T).ravel()
    guess[_STUDENTS] = total[_STUDENTS]
    return measure(guess)


def students_in(total: Array) -> int:
    """The number of students in a tally, or zero if it was made without their ids."""
    return round(float(total[_STUDENTS]))


def loss_sums(total: Array) -> Array:
    """The `verdicts.difference_sums` of the tally's predictions beside the constant guess."""
    wrong, right = _histograms(total).sum(1)
    rate = min(max(_share(right, wrong + right), _CLIP), 1 - _CLIP)
    extra = StudentTotals(wrong=math.log(1 - rate), right=math.log(rate), loss=1)
    pair = np.array([StudentTotals(wrong=1, right=1), extra])
    gap = total[_LOSS] + extra.wrong * wrong + extra.right * right
    sums: Array = np.r_[
        total[_STUDENTS], wrong + right, gap, (pair @ _products(total) @ pair.T).flat
    ]
    return sums


def clustered_quantile(answers: float, squared_answers: float) -> float:
    """What turns a cluster-robust standard error into the margin of a 95% interval.

    Args:
        answers: Of all students.
        squared_answers: The sum of the square of each student's number of answers.
    """
    students = max(answers**2 / squared_answers, 2)  # Unequal students count as fewer equal ones.
    return t_quantile(ERROR_RATE, students - 1) * math.sqrt(students / (students - 1))


def t_quantile(error_rate: float, freedom: float) -> float:
    """Student's t, two-sided, by Fisher's expansion. The coordinator has no scipy."""
    z = NormalDist().inv_cdf(1 - error_rate / 2)
    return z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)


def _margins(metrics: Metrics, total: Array) -> dict[str, float]:
    histograms, products = _histograms(total), _products(total) * PRODUCT_UNIT**2
    negatives, positives = histograms.sum(1)
    count, said_right = negatives + positives, histograms[:, BINS // 2 :].sum()

    def variance(coefficients: StudentTotals, denominator: float) -> float:
        """Of a ratio, from its numerator less the ratio times its denominator."""
        vector = np.array(coefficients)
        return float(vector @ products @ vector) / max(denominator, 1) ** 2

    loss, accuracy, precision = metrics.log_loss, metrics.accuracy, metrics.precision
    recall, f1 = metrics.recall, metrics.f1
    variances = {
        "log_loss": variance(StudentTotals(wrong=-loss, right=-loss, loss=1), count),
        "accuracy": variance(
            StudentTotals(
                wrong=1 - accuracy, right=-accuracy, false_positives=-1, true_positives=1
            ),
            count,
        ),
        "precision": variance(
            StudentTotals(false_positives=-precision, true_positives=1 - precision), said_right
        ),
        "recall": variance(StudentTotals(right=-recall, true_positives=1), positives),
        "f1": variance(
            StudentTotals(right=-f1, false_positives=-f1, true_positives=2 - f1),
            said_right + positives,
        ),
    }
    if metrics.auc is not None:
        line, remainder = _linear_auc_influence(histograms)
        variances["auc"] = variance(line, 1) + remainder
    # The error is a sum of distances, so it is off by no more than the sum of what each is off by.
    coin_flips = histograms.sum(0) * _MIDDLES * (1 - _MIDDLES)
    by_bin = np.sqrt(coin_flips.reshape(CALIBRATION_BINS, -1).sum(1).clip(min=0))
    variances["calibration_error"] = (by_bin.sum() / count) ** 2

    quantile = clustered_quantile(float(count), float(max(products[:2, :2].sum(), count)))
    return {f"{name}_margin": quantile * math.sqrt(max(v, 0)) for name, v in variances.items()}


def _linear_auc_influence(histograms: Array) -> tuple[StudentTotals, float]:
    """A straight line, in an answer's chance, fitted to its influence on the AUC. Also returns the
    variance that the line leaves unexplained."""
    shares, influence = histograms / histograms.sum(1, keepdims=True), auc_influence(histograms)
    mean_chance = shares @ _MIDDLES
    departure = _MIDDLES - mean_chance[:, None]
    spread = (histograms * departure**2).sum(1)
    slope = (histograms * departure * influence).sum(1) / np.maximum(spread, 1e-12)
    remainder = (histograms * (influence - slope[:, None] * departure) ** 2).sum()
    return StudentTotals(*(-slope * mean_chance), *slope), float(remainder)


def _histograms(total: Array) -> Array:
    return total[: 2 * BINS].reshape(2, BINS)


def _products(total: Array) -> Array:
    return total[_PRODUCTS].reshape(_TOTALS, _TOTALS)


def _share(part: float, whole: float) -> float:
    return min(max(part / whole, 0), 1) if whole > 0 else 0
