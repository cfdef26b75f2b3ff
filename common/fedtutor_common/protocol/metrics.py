"""Prediction quality from a tally: a vector that adds up across sites.

A tally holds a histogram of predicted chances for wrong answers, one for right answers, and the
summed log loss. AUC and calibration are read from the bins; every other metric is exact.
"""

import math

import numpy as np
from pydantic import Field

from fedtutor_common.protocol.arrays import Array
from fedtutor_common.schema import Schema

BINS = 2000
TALLY_SIZE = 2 * BINS + 1
CALIBRATION_BINS = 10
_CLIP = 1e-7


class Metrics(Schema):
    """A right answer is the positive class, predicted at a chance of 0.5 or more."""

    auc: float | None = Field(ge=0, le=1)
    """None where all answers had the same outcome."""
    log_loss: float = Field(ge=0)
    accuracy: float = Field(ge=0, le=1)
    precision: float = Field(ge=0, le=1)
    recall: float = Field(ge=0, le=1)
    f1: float = Field(ge=0, le=1)
    calibration_error: float = Field(ge=0, le=1)
    predictions: int = Field(ge=0)


def tally(chances: Array, correct: Array) -> Array:
    chances = np.clip(chances.astype(np.float64), _CLIP, 1 - _CLIP)
    correct = correct.astype(bool)
    counts = np.bincount((chances * BINS).astype(np.int64) + BINS * correct, minlength=2 * BINS)
    return np.append(counts, -np.log(np.where(correct, chances, 1 - chances)).sum())


def measure(total: Array) -> Metrics | None:
    """None for an empty tally."""
    wrong, right = _histograms(total)
    negatives, positives = wrong.sum(), right.sum()
    count = negatives + positives
    if count < 0.5:
        return None
    hits, false_alarms = right[BINS // 2 :].sum(), wrong[BINS // 2 :].sum()
    ordered_pairs = right @ (np.cumsum(wrong) - wrong / 2)
    overestimate = (wrong + right) * (np.arange(BINS) + 0.5) / BINS - right
    miscalibrated = np.abs(overestimate.reshape(CALIBRATION_BINS, -1).sum(1)).sum()
    both_outcomes = min(positives, negatives) > 0
    return Metrics(
        auc=_share(ordered_pairs, positives * negatives) if both_outcomes else None,
        log_loss=max(0, total[-1]) / count,
        accuracy=_share(hits + negatives - false_alarms, count),
        precision=_share(hits, hits + false_alarms),
        recall=_share(hits, positives),
        f1=_share(2 * hits, hits + false_alarms + positives),
        calibration_error=_share(miscalibrated, count),
        predictions=round(count),
    )


def constant_guess(total: Array) -> Metrics | None:
    """The best that one number can do on the same answers: their own success rate."""
    outcomes = _histograms(total).sum(1).clip(min=0)
    if not outcomes.any():
        return None
    rate = min(max(outcomes[1] / outcomes.sum(), _CLIP), 1 - _CLIP)
    guess = np.zeros(TALLY_SIZE)
    guess[[int(rate * BINS), BINS + int(rate * BINS)]] = outcomes
    guess[-1] = -outcomes[0] * math.log(1 - rate) - outcomes[1] * math.log(rate)
    return measure(guess)


def _histograms(total: Array) -> Array:
    """Noise can take a bin below zero. Raising it to zero would bias every score."""
    return total[:-1].reshape(2, BINS)


def _share(part: float, whole: float) -> float:
    return min(max(part / whole, 0), 1) if whole > 0 else 0
