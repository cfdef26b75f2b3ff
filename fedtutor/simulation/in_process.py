"""The round loop's backend for a simulation: the same sites and the same sums, in one process."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from fedtutor_client.data.split import Role, Split
from fedtutor_client.data.table import Attempts
from fedtutor_client.scoring.predictions import Predictions
from fedtutor_client.scoring.scorer import Scorer
from fedtutor_client.training.local_trainer import Contribution
from fedtutor_client.training.site import Site
from fedtutor_common.aggregation import fixedpoint
from fedtutor_common.errors import SiteError
from fedtutor_common.protocol.arrays import Layout, flatten, size_of, unflatten
from fedtutor_common.protocol.messages import (
    BuildInitialModel,
    DeclareIds,
    IdDeclaration,
    InitialModel,
    Setup,
    SiteReport,
    Task,
)
from fedtutor_common.scoring.metrics import TALLY_SIZE
from fedtutor_server.aggregation.backend import SumResult


class InProcess:
    """It holds all the data already, so it applies no policy and masks nothing."""

    def __init__(self, sites: Iterable[Site]) -> None:
        self.sites = {site.name: site for site in sorted(sites, key=lambda site: site.name)}

    def members(self) -> Sequence[str]:
        return list(self.sites)

    def online(self) -> Sequence[str]:
        return list(self.sites)

    def declare(
        self, sites: Sequence[str], request: DeclareIds, *, quorum: int
    ) -> dict[str, IdDeclaration]:
        return {name: self.sites[name].declare(request) for name in sites}

    def initial_model(self, sites: Sequence[str], request: BuildInitialModel) -> InitialModel:
        return self.sites[sites[0]].initial_model(request)

    def add_up(self, sites: Sequence[str], setup: Setup, task: Task, *, quorum: int) -> SumResult:
        return sum_contributions(
            sites, task.layout(setup), lambda name: self.sites[name].contribute(setup, task)
        )

    def test_predictions(self) -> dict[str, Predictions]:
        """Each site's, from the model that the run has just finished with."""
        trainers = {name: site.trainer for name, site in self.sites.items()}
        return {name: trainer.predict(Role.TEST) for name, trainer in trainers.items() if trainer}


def sum_contributions(
    sites: Sequence[str], layout: Layout, part_of: Callable[[str], Contribution]
) -> SumResult:
    total, reports = np.zeros(size_of(layout), np.uint64), {}
    for name in sites:
        try:
            part = part_of(name)
            total += fixedpoint.encode(flatten(part.arrays, layout))
        except SiteError as error:
            raise SiteError(error.fault, f"{name}: {error}") from None
        reports[name] = part.report
    return SumResult(unflatten(fixedpoint.decode(total), layout), reports)


def sites_of(data: Mapping[str, Attempts], split: Split, device: str) -> list[Site]:
    def site(name: str) -> Site:
        return Site(name, lambda: data[name], split=lambda: split, device=device)

    return [site(name) for name in data]


def totals_on_test_data(
    data: Mapping[str, Attempts], predictions: Mapping[str, Predictions]
) -> SumResult:
    """What `Finish` would add up to, for sites that made these predictions."""
    everything, first_attempts, reports = np.zeros(TALLY_SIZE), np.zeros(TALLY_SIZE), {}
    for site, scored in predictions.items():
        scorer = Scorer(data[site].frame)
        first = scorer.is_first[scored.rows]
        everything += scorer.tally(scored)
        first_attempts += scorer.tally(scored.take(first))
        reports[site] = SiteReport(
            quality=scorer.breakdown(scored, np.arange(len(first))),
            assignments=scorer.by_assignment(scored),
            personalised=False,
        )
    arrays = {"tally": everything, "first_attempts": first_attempts, "programs": np.zeros(2)}
    return SumResult(arrays, reports)
