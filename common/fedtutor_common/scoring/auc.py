"""AUC from histograms of predicted chances, which add up over students and sites.

`histograms` has the shape [..., 2, bins]: first the wrong answers, and then the right ones. Two
answers in one bin count as a tie.
"""

import numpy as np

from fedtutor_common.protocol.arrays import Array


def histogram_cells(chances: Array, correct: Array, bins: int) -> Array:
    """[P] each prediction's index in the two histograms, when they are laid end to end."""
    own_bin = np.minimum((chances.astype(np.float64) * bins).astype(np.int64), bins - 1)
    cells: Array = own_bin + bins * correct.astype(np.int64)
    return cells


def auc_of(histograms: Array) -> Array:
    """[...] the share of (right, wrong) pairs in which the right answer had the higher chance.

    It is NaN where all answers had the same outcome.
    """
    wrong, right = np.moveaxis(histograms.astype(np.float64), -2, 0)
    pairs = wrong.sum(-1) * right.sum(-1)
    aucs: Array = (right * _count_below(wrong)).sum(-1) / np.where(pairs > 0, pairs, np.nan)
    return aucs


def auc_influence(histograms: Array) -> Array:
    """[2, bins] what one more answer in each bin would add to the AUC (DeLong et al., 1988)."""
    counts = histograms.sum(1, keepdims=True)
    wrong_below, right_below = _count_below(histograms) / counts
    influence: Array = (np.stack([1 - right_below, wrong_below]) - auc_of(histograms)) / counts
    return influence


def _count_below(histogram: Array) -> Array:
    """For each bin, the answers in lower bins and half of its own."""
    below: Array = histogram.cumsum(-1) - histogram / 2
    return below
