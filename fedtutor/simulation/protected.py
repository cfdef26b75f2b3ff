"""A simulation whose sites protect what they share as real schools do. Only masks are left out."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fedtutor.simulation.batched import Batched
from fedtutor.simulation.in_process import tested
from fedtutor.simulation.training import MANY_SITES, best_device
from fedtutor_client.data.records import declare
from fedtutor_client.data.split import Split
from fedtutor_client.data.table import Attempts
from fedtutor_client.models.building import build
from fedtutor_client.privacy.audit import AuditLog
from fedtutor_client.privacy.blurring import Blur
from fedtutor_client.privacy.policy import Policy, Privacy
from fedtutor_client.privacy.protection import Protection
from fedtutor_client.statistics.contract import tables_of
from fedtutor_client.training.learner import Contribution
from fedtutor_common.aggregation.noise import Sharing
from fedtutor_common.aggregation.session import fewest_members
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.messages import (
    Census,
    Count,
    Declaration,
    Declare,
    Finish,
    Setup,
    Sift,
    Task,
)
from fedtutor_server.aggregation.backend import Total
from fedtutor_server.aggregation.common_ids import sifted


class Protected(Batched):
    """The model is the one that schools would get. Its test score is exact, since it stays here.

    Args:
        data: Each site's answers.
        split: The students' roles.
        secrets: What each site draws its noise from.
        epsilon: Gives every site this privacy budget, with shared noise.
    """

    def __init__(
        self,
        data: Mapping[str, Attempts],
        split: Split,
        secrets: Mapping[str, bytes],
        *,
        epsilon: float | None = None,
    ) -> None:
        super().__init__(data, split, best_device())
        self._protections = {n: Protection(site, secrets[n]) for n, site in self.sites.items()}
        self._secret, self._is_private = min(secrets.values()), epsilon is not None
        if epsilon is not None:
            from fedtutor_client.privacy.budget import Budget

            limits = Privacy(epsilon=epsilon, shared_noise=True)
            for protection in self._protections.values():
                protection.spend_from(Budget(AuditLog(None), limits))

    def declare(
        self, sites: Sequence[str], request: Declare, *, quorum: int
    ) -> dict[str, Declaration]:
        request = sifted(request, self, sites, quorum)
        return {name: self._protections[name].declare(request) for name in sites}

    def add_up(self, sites: Sequence[str], setup: Setup, task: Task, *, quorum: int) -> Total:
        if isinstance(task, Finish):
            total = super().add_up(sites, setup, task, quorum=quorum)
            return self._tested_here() if self._is_private else total
        sharing = _sharing(sites, task, quorum)
        variance = len(sites) * sharing.share() if setup.settings.noised else 0
        if not self.stacks(setup, task):

            def part(name: str) -> Contribution:
                return self._protections[name].contribute(setup, task, sharing)

            return replace(self.summed(sites, task.layout(setup), part), noise=math.sqrt(variance))
        # Stacked sites have only a total, which gets all of their noise at once.
        exact = Count() if isinstance(task, Census) else task
        total = super().add_up(sites, setup, exact, quorum=quorum)
        if not variance:
            return total
        tables = tables_of(build(setup.settings, setup.catalogue).needed_statistics())
        arrays = Blur(self._secret, setup, sharing, variance).part(task, total.arrays, tables)
        return replace(total, arrays=arrays, noise=math.sqrt(variance))

    def stacks(self, setup: Setup, task: Task) -> bool:
        many = len(self.sites) >= MANY_SITES and not self._is_private
        return many and not isinstance(task, Sift) and super().stacks(setup, task)

    def _tested_here(self) -> Total:
        """Private sites send no score, so their own models are scored in their place."""
        total, reports = tested(self._data, self.test_predictions()), {}
        for site, report in total.reports.items():
            budget = self._protections[site].budget
            spent = {"epsilon_spent": budget and budget.spent(), "personalised": None}
            reports[site] = report.model_copy(update=spent)
        return replace(total, reports=reports)


def all_ids(data: Mapping[str, Attempts]) -> Catalogue:
    return Catalogue.union(declare(attempts, site) for site, attempts in sorted(data.items()))


def _sharing(sites: Sequence[str], task: Task, quorum: int) -> Sharing:
    """As a coordinator plans a sum among schools with the default policy, or a consenting pair."""
    if isinstance(task, Census | Count):
        return Sharing(tuple(sites), len(sites))
    fewest = fewest_members(len(sites), min(Policy().min_sites, len(sites)))
    return Sharing(tuple(sites), min(max(fewest, quorum), len(sites)))
