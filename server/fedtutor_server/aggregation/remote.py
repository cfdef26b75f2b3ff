"""The round loop's backend for a real federation: sums over a `Link`, masked unless told not to."""

import math
import time
from collections.abc import Mapping, Sequence

from fedtutor_common.aggregation import fixedpoint
from fedtutor_common.aggregation.noise import NoiseSharing
from fedtutor_common.errors import Fault
from fedtutor_common.protocol.arrays import unflatten
from fedtutor_common.protocol.messages import (
    BuildInitialModel,
    DeclareIds,
    IdDeclaration,
    InitialModel,
    Setup,
    Task,
)
from fedtutor_common.protocol.wire import ReplyT, RequestBody
from fedtutor_common.settings.run import RunSettings
from fedtutor_server.aggregation.backend import NoQuorum, SumResult
from fedtutor_server.aggregation.common_ids import with_id_filters
from fedtutor_server.aggregation.exchanges import StepExchanges
from fedtutor_server.aggregation.link import Link
from fedtutor_server.aggregation.masked_sums import MaskedSumCoordinator


class Remote:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._setups: dict[str, str] = {}
        """The digest of the set-up that each site was sent last."""
        self._masked_sums = MaskedSumCoordinator(link)

    def members(self) -> Sequence[str]:
        return self._link.members()

    def online(self) -> Sequence[str]:
        return self._link.online()

    def declare(
        self, sites: Sequence[str], request: DeclareIds, *, quorum: int
    ) -> dict[str, IdDeclaration]:
        exchanges, request = (
            self._new_exchanges(request.settings),
            with_id_filters(request, self, sites, quorum),
        )
        declared = exchanges.ask(dict.fromkeys(sites, request), IdDeclaration)
        exchanges.require(declared, quorum)
        return declared

    def initial_model(self, sites: Sequence[str], request: BuildInitialModel) -> InitialModel:
        exchanges = self._new_exchanges(request.settings)
        for site in sites:
            if described := exchanges.ask({site: request}, InitialModel):
                return described[site]
        raise NoQuorum(1, exchanges.faults)

    def ask(
        self, requests: Mapping[str, RequestBody], kind: type[ReplyT], timeout_seconds: float
    ) -> tuple[dict[str, ReplyT], dict[str, Fault]]:
        """Outside any sum: the sites' answers, and why each of the other sites gave none."""
        exchanges = StepExchanges(self._link, self._setups, timeout_seconds)
        return exchanges.ask(requests, kind), exchanges.faults

    def add_up(self, sites: Sequence[str], setup: Setup, task: Task, *, quorum: int) -> SumResult:
        exchanges, started = self._new_exchanges(setup.settings), time.perf_counter()
        if setup.settings.secure_aggregation:
            total, reports, plan = self._masked_sums.add_up(exchanges, sites, setup, task, quorum)
            share = NoiseSharing(tuple(plan.participants), plan.fewest_members).share()
            masking_seconds = time.perf_counter() - started - exchanges.working_seconds
        else:
            total, reports = exchanges.collect(setup, task, dict.fromkeys(sites))
            exchanges.require(reports, quorum)
            masking_seconds, share = 0, 1
        return SumResult(
            unflatten(fixedpoint.decode(total), task.layout(setup)),
            reports=reports,
            faults={site: fault for site, fault in exchanges.faults.items() if site not in reports},
            bytes_down=dict(exchanges.bytes_down),
            bytes_up=dict(exchanges.bytes_up),
            masking_seconds=masking_seconds,
            noise=math.sqrt(share * len(reports)) if setup.settings.noised else 0,
        )

    def _new_exchanges(self, settings: RunSettings) -> StepExchanges:
        return StepExchanges(self._link, self._setups, settings.round_timeout_seconds)
