"""The nightly syncs of a simulated term. Sites protect what they send as real schools do."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import cast

import numpy as np

from fedtutor.simulation.in_process import sum_contributions
from fedtutor.simulation.midterm import Cutoff
from fedtutor_client.data.split import Split
from fedtutor_client.data.table import Attempts
from fedtutor_client.estimation.ledger_evidence import LedgerEvidence
from fedtutor_client.privacy.arrivals import AnswerArrivals
from fedtutor_client.privacy.school_sync import SchoolSync
from fedtutor_client.training.local_trainer import Contribution
from fedtutor_common.aggregation.noise import NoiseSharing
from fedtutor_common.errors import Fault
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.messages import Setup, SiteReport, Task
from fedtutor_common.protocol.run_names import SYNC_PREFIX
from fedtutor_common.protocol.syncs import DeclareCommonIds, OpenSync, Publish
from fedtutor_common.protocol.wire import ReplyBody, ReplyT, RequestBody
from fedtutor_server.aggregation.backend import NoQuorum, SumResult
from fedtutor_server.training import syncing
from fedtutor_server.training.ledger import Ledger

Received = list[tuple[int, LedgerEvidence]]
"""For each sync, the answers that a site had by then, and the rows that changed."""


class NightlySyncs:
    """A federation whose sites have, at each midnight UTC, their answers up to then.

    Args:
        data: Each site's answers over the whole term.
        split: The students' roles.
        arrivals: Each site's, which has what it sent during training.
    """

    def __init__(
        self, data: Mapping[str, Attempts], split: Split, arrivals: Mapping[str, AnswerArrivals]
    ) -> None:
        self._data, self._arrivals, self._so_far = data, arrivals, dict[str, Attempts]()

        def school(site: str) -> SchoolSync:
            return SchoolSync(
                arrivals[site], lambda: (self._so_far[site], None), lambda: split, lambda _: False
            )

        self._schools = {site: school(site) for site in sorted(data)}

    def sync_each_night(
        self, start: Cutoff, ledger: Ledger, curriculum: Catalogue | None
    ) -> dict[str, Received]:
        """Sync at `start`, and after each later day with answers except the last.

        Returns what each site received.
        """
        times = np.concatenate([each.frame["time"].dropna() for each in self._data.values()])
        days = np.unique(times[times >= start.time] // start.sync_seconds)[:-1]
        received: dict[str, Received] = {site: [] for site in self._data}
        for number, night in enumerate([start.time, *(days + 1) * start.sync_seconds]):
            for site, attempts in self._data.items():
                is_past = ~Cutoff(night).later(attempts)
                if site not in self._so_far or is_past.sum() > len(self._so_far[site].frame):
                    self._so_far[site] = attempts.where(is_past)
            held = {site: each.evidence for site, each in self._arrivals.items()}
            with suppress(NoQuorum):
                syncing.sync(f"{SYNC_PREFIX}{number}", self, ledger, curriculum)
            syncing.publish(self, ledger, self.online())
            for site, each in self._arrivals.items():
                changes = each.evidence.changes_since(held[site])
                received[site].append((len(self._so_far[site].frame), changes))
        return received

    def sync_everything(self, ledger: Ledger, curriculum: Catalogue | None) -> None:
        """One sync, at which the sites have all their answers."""
        self._so_far = dict(self._data)
        with suppress(NoQuorum):
            syncing.sync(f"{SYNC_PREFIX}0", self, ledger, curriculum)

    def online(self) -> Sequence[str]:
        return list(self._schools)

    def ask(
        self, requests: Mapping[str, RequestBody], kind: type[ReplyT], timeout_seconds: float
    ) -> tuple[dict[str, ReplyT], dict[str, Fault]]:
        return {s: cast(ReplyT, self._answer(self._schools[s], r)) for s, r in requests.items()}, {}

    def add_up(self, sites: Sequence[str], setup: Setup, task: Task, *, quorum: int) -> SumResult:
        share = NoiseSharing(tuple(sites), len(sites)).share()

        def part(site: str) -> Contribution:
            return Contribution(self._schools[site].contribute(setup, task, share), SiteReport())

        return sum_contributions(sites, task.layout(setup), part)

    @staticmethod
    def _answer(school: SchoolSync, request: RequestBody) -> ReplyBody:
        match request:
            case OpenSync():
                return school.open(request, sends=True)
            case DeclareCommonIds():
                return school.declare_common_ids(request)
        assert isinstance(request, Publish)
        return school.receive(request)


def cumulative_evidence(received: Received) -> Iterator[tuple[int, LedgerEvidence]]:
    """For each sync, the site's number of answers, and all the evidence that it then held."""
    held = LedgerEvidence()
    for answers, changes in received:
        yield answers, (held := held.with_changes(changes))
