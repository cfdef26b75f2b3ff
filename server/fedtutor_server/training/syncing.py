"""A sync that is part of no run, and the publishing of the ledger's totals to the schools."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from fedtutor_common.aggregation.ledger_rows import published_tables
from fedtutor_common.errors import Fault
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.ledger import LedgerRows, SyncRecord, sum_by_id
from fedtutor_common.protocol.messages import IdDeclaration
from fedtutor_common.protocol.run_names import SYNC_PREFIX
from fedtutor_common.protocol.syncs import (
    DeclareCommonIds,
    OpenSync,
    Publish,
    Published,
    SyncOpened,
    sync_setup,
)
from fedtutor_common.protocol.wire import ReplyT, RequestBody
from fedtutor_server.aggregation.backend import NoQuorum, SumBackend
from fedtutor_server.aggregation.common_ids import build_id_filters
from fedtutor_server.training import summed_statistics
from fedtutor_server.training.ledger import CommonIds, Ledger, revision_of

FEWEST_SENDERS = 2
"""The schools' own policies ask for more, unless they have agreed to sum as a pair."""
SYNC_TIMEOUT_SECONDS = 600


class SyncBackend(SumBackend, Protocol):
    """All that a sync needs of a federation."""

    def ask(
        self, requests: Mapping[str, RequestBody], kind: type[ReplyT], timeout_seconds: float
    ) -> tuple[dict[str, ReplyT], dict[str, Fault]]: ...


@dataclass(frozen=True)
class SyncOutcome:
    members: Sequence[str]
    """The schools in its sums. There are none if no school had new answers."""
    faults: dict[str, Fault]
    """Why a school's answers, or some of them, stayed out."""


def sync(
    sync_id: str, schools: SyncBackend, ledger: Ledger, curriculum: Catalogue | None = None
) -> SyncOutcome:
    """Add to the ledger what the connected schools have not sent before.

    It raises `NoQuorum` if too few take part.

    Args:
        sync_id: An id that no other sync has had.
        schools: Reaches the schools.
        ledger: The federation's.
        curriculum: Skills and problems to count, in addition to those that two schools have.
    """
    opened, faults = _open(sync_id, schools, ledger, schools.online())
    senders = [site for site, reply in opened.items() if reply.sends]
    if len(senders) < FEWEST_SENDERS:
        raise NoQuorum(FEWEST_SENDERS, faults)
    if not any(opened[site].has_new_answers for site in senders):
        return SyncOutcome((), faults)
    known = ledger.common_ids()
    catalogue = Catalogue.union([curriculum, known.catalogue]) if curriculum else known.catalogue
    digests = {site: opened[site].ids_digest for site in senders}
    if not digests.items() <= known.sifted.items():
        filters = build_id_filters(sync_setup(sync_id, catalogue), schools, senders, FEWEST_SENDERS)
        request = DeclareCommonIds(sync=sync_id, filters=filters)
        named, _ = schools.ask(dict.fromkeys(senders, request), IdDeclaration, SYNC_TIMEOUT_SECONDS)
        found = [each.catalogue for each in named.values()]
        common, catalogue = (Catalogue.union([c, *found]) for c in (known.catalogue, catalogue))
        ledger.set_common_ids(CommonIds(catalogue=common, sifted={s: digests[s] for s in named}))
    setup = sync_setup(sync_id, catalogue)
    members = summed_statistics.sync(setup, schools, ledger, senders, FEWEST_SENDERS)
    return SyncOutcome(members, dict.fromkeys({*senders} - {*members}, Fault.NO_REPLY) | faults)


def finish_interrupted(schools: SyncBackend, ledger: Ledger) -> None:
    """Repeat each sync that was cut off. One that needs a school which is away goes on waiting."""
    members = {record.name: record.members for record in ledger.records()}
    for name, request in ledger.unfinished().items():
        if name.startswith(SYNC_PREFIX):
            sync_id, online = name.partition("/")[0], schools.online()
            sites = [*_open(sync_id, schools, ledger, [s for s in members[name] if s in online])[0]]
            try:
                setup = sync_setup(sync_id, request.catalogue)
                summed_statistics.sync(setup, schools, ledger, sites, FEWEST_SENDERS)
            except NoQuorum:
                continue


def publish(schools: SyncBackend, ledger: Ledger, sites: Sequence[str]) -> dict[str, Fault]:
    """Send `sites` the totals. Returns why any of them did not take them.

    A school that had the totals before the last sync is sent only the rows which that changed.
    """
    counted, records = ledger.counted(), ledger.records()
    own, synced_at = _by_site(records), max((r.time for r in records if r.counted), default=0)
    parts = {name: ledger.parts(table.key) for name, table in published_tables().items()}

    def send(to: Sequence[str], since: str | None) -> tuple[list[str], dict[str, Fault]]:
        tables = {}
        for name, table in published_tables().items():
            changed = ledger.parts(table.key, counted[-1]) if since else parts[name]
            ids = {row for part in changed for row in part.ids}
            # A row that is empty again must still take the place of a model's copy of it.
            listed = sorted(ids if since else ids | ledger.withdrawn_ids(table.key))
            values = sum_by_id(listed, parts[name], table.width).ravel()
            tables[name] = LedgerRows(ids=tuple(listed), values=values)
        totals = Publish(
            revision=revision_of(counted),
            since=since,
            synced_at=synced_at,
            tables=tables,
            own_syncs=(),
        )
        requests = {s: totals.model_copy(update={"own_syncs": tuple(own[s])}) for s in to}
        replies, faults = schools.ask(requests, Published, SYNC_TIMEOUT_SECONDS)
        return [site for site, reply in replies.items() if not reply.is_current], faults

    behind, faults = send(sites, revision_of(counted[:-1]) if len(counted) > 1 else None)
    return faults | send(behind, None)[1] if behind else faults


def _open(
    sync_id: str, schools: SyncBackend, ledger: Ledger, sites: Sequence[str]
) -> tuple[dict[str, SyncOpened], dict[str, Fault]]:
    own = _by_site(ledger.records())
    requests = {site: OpenSync(sync=sync_id, own_syncs=tuple(own[site])) for site in sites}
    opened, faults = schools.ask(requests, SyncOpened, SYNC_TIMEOUT_SECONDS)
    return opened, faults | {site: reply.fault for site, reply in opened.items() if reply.fault}


def _by_site(records: Sequence[SyncRecord]) -> dict[str, list[SyncRecord]]:
    """The entries that each school has a part in, without the list of their members."""
    own = defaultdict(list)
    for record in records:
        bare = record.model_copy(update={"members": ()})
        for site in record.members:
            own[site].append(bare)
    return own
