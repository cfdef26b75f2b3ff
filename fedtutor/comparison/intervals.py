"""AUC with bootstrap intervals. Students are resampled whole, as their answers go together."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fedtutor.comparison.arms import Scored
from fedtutor_client.data.records import codes
from fedtutor_client.data.table import Attempts
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.metrics import BINS

RESAMPLES = 1000
FEWEST_STUDENTS = 5
"""An interval from fewer would look far surer than it is."""


@dataclass(frozen=True)
class Estimate:
    auc: float | None
    interval: tuple[float, float] | None
    """95%."""


@dataclass(frozen=True)
class Row:
    """One group of students, under each arm and as the `gain` of federated over alone."""

    students: int
    estimates: dict[str, Estimate]


@dataclass(frozen=True)
class Estimates:
    overall: Row
    smaller_sites: Row | None
    """All but the site with the most students, which may outweigh the others together."""
    sites: dict[str, Row]


def estimates(data: Mapping[str, Attempts], arms: Mapping[str, Scored]) -> Estimates:
    """Every arm has the same answers and meets the same resamples, so gains are paired."""
    rng, sites = np.random.default_rng(0), {}
    smaller = {arm: np.zeros((1 + RESAMPLES, 2 * BINS)) for arm in arms}
    *others, largest = sorted(data, key=lambda site: len(data[site].ids("student")))
    for site in *others, largest:
        rows = next(iter(arms.values()))[site].rows
        students, student = np.unique(codes(data[site].frame, "student")[rows], return_inverse=True)
        draws = np.ones((1 + RESAMPLES, len(students)), np.float32)  # The first is the data itself.
        for draw in draws[1:] if len(students) else ():
            draw[:] = np.bincount(rng.integers(len(draw), size=len(draw)), minlength=len(draw))
        histograms = {}
        for arm, scored in arms.items():
            chances, labels = scored[site].chances.astype(np.float64), scored[site].labels
            bins = ((chances * BINS).clip(max=BINS - 1) + BINS * labels).astype(np.int64)
            cells = np.ones(len(bins), np.float32), (student, bins)
            histograms[arm] = draws @ sparse.csr_array(cells, (len(students), 2 * BINS))
            if site != largest:
                smaller[arm] += histograms[arm]
        sites[site] = _row(len(students), histograms)
    at_smaller = sum(sites[site].students for site in others)
    everyone = {arm: smaller[arm] + histograms[arm] for arm in arms}
    return Estimates(
        overall=_row(at_smaller + sites[largest].students, everyone),
        smaller_sites=_row(at_smaller, smaller) if len(others) > 1 else None,
        sites={site: sites[site] for site in data},
    )


def _row(students: int, histograms: Mapping[str, Array]) -> Row:
    aucs = {arm: _aucs(each) for arm, each in histograms.items()}
    aucs["gain"] = aucs["federated"] - aucs["alone"]
    return Row(students, {name: _estimate(each, students) for name, each in aucs.items()})


def _aucs(histograms: Array) -> Array:
    """NaN for a resample in which all answers have the same outcome."""
    wrong, right = np.split(histograms.astype(np.float64), 2, axis=1)
    ordered = (right * (wrong.cumsum(1) - wrong / 2)).sum(1)
    pairs = wrong.sum(1) * right.sum(1)
    aucs: Array = ordered / np.where(pairs > 0, pairs, np.nan)
    return aucs


def _estimate(aucs: Array, students: int) -> Estimate:
    if np.isnan(aucs[0]):
        return Estimate(None, None)
    low, high = np.nanquantile(aucs[1:], [0.025, 0.975]).tolist()
    return Estimate(float(aucs[0]), (low, high) if students >= FEWEST_STUDENTS else None)
