"""AUC with bootstrap intervals. Students are resampled whole, as their answers go together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fedtutor.comparison.arms import Scored
from fedtutor_client.data.records import category_codes
from fedtutor_client.data.table import Attempts
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.scoring.auc import auc_of, histogram_cells
from fedtutor_common.scoring.metrics import BINS
from fedtutor_common.scoring.verdicts import FEWEST_STUDENTS_TO_COMPARE

RESAMPLES = 1000


@dataclass(frozen=True)
class Estimate:
    """An AUC, or a difference of two, as the mean over seeds."""

    auc: float | None
    interval: tuple[float, float] | None
    """95%."""
    seed_sd: float | None = None
    """The standard deviation over seeds, if there are several."""


@dataclass(frozen=True)
class Row:
    """One group of students, with an estimate for each arm and for the `gain` over `alone`."""

    students: int
    estimates: dict[str, Estimate]


@dataclass(frozen=True)
class Estimates:
    overall: Row
    smaller_sites: Row | None
    """All but the site with the most students, which may outweigh the others together."""
    sites: dict[str, Row]


class Bootstrap:
    """Resamples of each site's students. All predictions meet the same, so differences are paired.

    Args:
        data: Each site's answers.
        tested: Any one set of predictions. All others must be of the same rows, in the same order.
    """

    def __init__(self, data: Mapping[str, Attempts], tested: Scored) -> None:
        rng = np.random.default_rng(0)
        self._largest = max(reversed(list(data)), key=lambda site: len(data[site].ids("student")))
        self._student, self._draws = {}, {}
        for site, attempts in data.items():
            owners = category_codes(attempts.frame, "student")[tested[site].rows]
            students, self._student[site] = np.unique(owners, return_inverse=True)
            self._draws[site] = _draws(len(students), rng)

    def aucs(self, seeds: Sequence[Scored]) -> Array:
        """[groups, seeds, 1 + RESAMPLES] for all sites, the smaller sites, and then each site."""
        return np.stack([self._aucs_of_seed(scored) for scored in seeds], axis=1)

    def estimates(self, aucs: Mapping[str, Array]) -> Estimates:
        """`aucs` has results of the method of that name, or differences of them."""
        sizes = {site: draws.shape[1] for site, draws in self._draws.items()}
        total = sum(sizes.values())
        overall, smaller, *sites = (
            Row(size, {name: _estimate(each[group], size) for name, each in aucs.items()})
            for group, size in enumerate([total, total - sizes[self._largest], *sizes.values()])
        )
        return Estimates(
            overall, smaller if len(sites) > 2 else None, dict(zip(sizes, sites, strict=True))
        )

    def _aucs_of_seed(self, scored: Scored) -> Array:
        (everyone, smaller), sites = np.zeros((2, 1 + RESAMPLES, 2, BINS)), []
        for site, draws in self._draws.items():
            bins = histogram_cells(scored[site].chances, scored[site].labels, BINS)
            cells = np.ones(len(bins), np.float32), (self._student[site], bins)
            by_student = sparse.csr_array(cells, (draws.shape[1], 2 * BINS))
            histograms = (draws @ by_student).reshape(-1, 2, BINS)
            everyone += histograms
            if site != self._largest:
                smaller += histograms
            sites.append(auc_of(histograms))
        return np.array([auc_of(everyone), auc_of(smaller), *sites])


def _draws(count: int, rng: np.random.Generator) -> Array:
    """[1 + RESAMPLES, count] how often each is drawn. The first row is the data itself."""
    draws = np.ones((1 + RESAMPLES, count), np.float32)
    if count:
        draws[1:] = rng.multinomial(count, np.full(count, 1 / count), RESAMPLES)
    return draws


def _estimate(aucs: Array, students: int) -> Estimate:
    """Each resample also draws the seeds anew, so the interval allows for the luck of training."""
    means = (_draws(len(aucs), np.random.default_rng(1)).T * aucs).mean(0)
    if np.isnan(means[0]):
        return Estimate(None, None)
    low, high = np.nanquantile(means[1:], [0.025, 0.975]).tolist()
    return Estimate(
        float(means[0]),
        (low, high) if students >= FEWEST_STUDENTS_TO_COMPARE else None,
        float(aucs[:, 0].std(ddof=1)) if len(aucs) > 1 else None,
    )
