"""A simulation whose sites protect what they share as real schools do. Only masks are left out."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from fedtutor.simulation.batched import Batched
from fedtutor.simulation.in_process import sum_contributions, totals_on_test_data
from fedtutor.simulation.training import MANY_SITES, best_device
from fedtutor_client.data.records import site_catalogue
from fedtutor_client.data.split import Split
from fedtutor_client.data.table import Attempts
from fedtutor_client.estimation.ledger_evidence import LedgerEvidence
from fedtutor_client.privacy.arrivals import AnswerArrivals
from fedtutor_client.privacy.audit import AuditLog
from fedtutor_client.privacy.policy import Policy, Privacy
from fedtutor_client.privacy.protection import ProtectionChooser
from fedtutor_client.privacy.sync_log import SyncLog
from fedtutor_client.training.local_trainer import Contribution
from fedtutor_common.aggregation.noise import NoiseSharing
from fedtutor_common.aggregation.session import fewest_members
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.messages import (
    CountNewStudents,
    CountStatistics,
    DeclareIds,
    Finish,
    IdDeclaration,
    Setup,
    Sync,
    Task,
)
from fedtutor_server.aggregation.backend import SumResult
from fedtutor_server.aggregation.common_ids import with_id_filters


class Protected(Batched):
    """The model is the one that schools would get. Its test score is exact, since it stays here.

    Args:
        data: Each site's answers.
        split: The students' roles.
        arrivals: Each site's, from `arrivals_of`. The sites train in the same order as in an
            exact run, so that the two differ only by what the protection costs.
        epsilon: Gives every site this privacy budget, with shared noise.
    """

    def __init__(
        self,
        data: Mapping[str, Attempts],
        split: Split,
        arrivals: Mapping[str, AnswerArrivals],
        *,
        epsilon: float | None = None,
    ) -> None:
        super().__init__(data, split, best_device())
        self._protections = {
            name: ProtectionChooser(site, arrivals[name], lambda _: False)
            for name, site in self.sites.items()
        }
        self._is_private = epsilon is not None
        if epsilon is not None:
            from fedtutor_client.privacy.budget import Budget

            limits = Privacy(epsilon=epsilon, shared_noise=True)
            for protection in self._protections.values():
                protection.spend_from(Budget(AuditLog(None), limits))

    def declare(
        self, sites: Sequence[str], request: DeclareIds, *, quorum: int
    ) -> dict[str, IdDeclaration]:
        request = with_id_filters(request, self, sites, quorum)
        return {
            name: self._protections[name].of(request.settings).declare(request) for name in sites
        }

    def add_up(self, sites: Sequence[str], setup: Setup, task: Task, *, quorum: int) -> SumResult:
        if isinstance(task, Finish) or self.stacks(setup, task):
            total = super().add_up(sites, setup, task, quorum=quorum)
            return self._tested_here() if self._is_private else total
        sharing = _sharing(sites, task, quorum)

        def part(name: str) -> Contribution:
            return self._protections[name].of(setup.settings).contribute(setup, task, sharing)

        return sum_contributions(sites, task.layout(setup), part)

    def stacks(self, setup: Setup, task: Task) -> bool:
        """Only exact runs are stacked, since a stack has no separate part for each site to
        protect."""
        is_exact = not (self._is_private or setup.settings.noised)
        return is_exact and len(self.sites) >= MANY_SITES and super().stacks(setup, task)

    def _tested_here(self) -> SumResult:
        """Private sites send no score, so their own models are scored in their place."""
        total, reports = totals_on_test_data(self._data, self.test_predictions()), {}
        for site, report in total.reports.items():
            budget = self._protections[site].budget
            spent = {"epsilon_spent": budget and budget.spent(), "personalised": None}
            reports[site] = report.model_copy(update=spent)
        return replace(total, reports=reports)


def arrivals_of(sites: Iterable[str], seed: int) -> dict[str, AnswerArrivals]:
    """For sites that have sent nothing yet, and draw their noise from the `seed`."""
    return {
        site: AnswerArrivals(site, None, SyncLog(None), f"{seed} {site}".encode(), LedgerEvidence())
        for site in sites
    }


def all_ids(data: Mapping[str, Attempts]) -> Catalogue:
    return Catalogue.union(
        site_catalogue(attempts, site) for site, attempts in sorted(data.items())
    )


def _sharing(sites: Sequence[str], task: Task, quorum: int) -> NoiseSharing:
    """As a coordinator plans a sum among schools with the default policy, or a consenting pair."""
    if isinstance(task, CountNewStudents | Sync | CountStatistics):
        return NoiseSharing(tuple(sites), len(sites))
    fewest = fewest_members(len(sites), min(Policy().min_sites, len(sites)))
    return NoiseSharing(tuple(sites), min(max(fewest, quorum), len(sites)))
