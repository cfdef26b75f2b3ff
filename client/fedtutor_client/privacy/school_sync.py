"""A school's side of the syncs between runs. A gate and a simulation both run this."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.records import encode
from fedtutor_client.data.split import Role, Split
from fedtutor_client.data.table import LOCAL_PREFIX, Attempts
from fedtutor_client.estimation.federation import SharedEvidence, without_own_part
from fedtutor_client.estimation.ledger_evidence import LedgerEvidence
from fedtutor_client.estimation.option_counts import OptionCounts
from fedtutor_client.folder.changes import DataWarning
from fedtutor_client.privacy.arrivals import AnswerArrivals
from fedtutor_client.privacy.ledger_contribution import LedgerContribution
from fedtutor_client.privacy.sent_answers import AnswerHashes, SentAnswers
from fedtutor_client.privacy.sync_log import AnswerArrival, SentBatch
from fedtutor_client.training import common_ids
from fedtutor_common.aggregation import noise
from fedtutor_common.aggregation.ledger_rows import LedgerTable, published_tables
from fedtutor_common.errors import Fault, FedtutorError, SiteError
from fedtutor_common.protocol import earlier_release
from fedtutor_common.protocol.arrays import Array, Arrays
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.ledger import LedgerRows, SyncRecord, sum_by_id
from fedtutor_common.protocol.messages import (
    CountNewStudents,
    FindCommonIds,
    IdDeclaration,
    Setup,
    Sync,
    Task,
)
from fedtutor_common.protocol.syncs import (
    GAIN,
    QUESTIONS,
    DeclareCommonIds,
    OpenSync,
    Publish,
    Published,
    SyncOpened,
    sync_setup,
)
from fedtutor_common.scoring.gain import GAIN_SIZE, answers_in_gain

FEWEST_ANSWERS_IN_GAIN = 100
"""A school sends its gain only once it covers this many answers, so that none stands out."""
_OFFERED = "offered"
"""The name of a pseudo-table in the sync log. It records which arrivals each sync could use."""


@dataclass
class _Opened:
    """What is held in memory of the sync that is under way."""

    id: str
    attempts: Attempts
    sent: SentAnswers
    counted: dict[str, tuple[Cohort, AnswerHashes, OptionCounts]] = field(default_factory=dict)
    """The attempts, encoded with a set-up's catalogue, by that set-up's digest."""


class SchoolSync:
    """It holds one sync open at a time.

    Args:
        arrivals: It has the school's name, folder, log, secret and evidence.
        read: Gives the school's answers now, and what is wrong with its newest export.
        split: Gives the students' roles. Test students' answers stay out of the evidence.
        was_unmasked: As for `SentAnswers`.
    """

    def __init__(
        self,
        arrivals: AnswerArrivals,
        read: Callable[[], tuple[Attempts, DataWarning | None]],
        split: Callable[[], Split],
        was_unmasked: Callable[[str], bool],
    ) -> None:
        self._arrivals, self._read, self._split = arrivals, read, split
        self._log, self._was_unmasked = arrivals.sync_log, was_unmasked
        self._opened: _Opened | None = None

    def open(self, request: OpenSync, *, sends: bool) -> SyncOpened:
        """If the school `sends` nothing, its reply does not depend on its answers."""
        self._opened, sent = None, self._sent(request.own_syncs)
        if not sends:
            self._note_new_answers()
            return SyncOpened(sends=False)
        attempts, unusable = self._read()
        sent.cover_lost_batches(lambda: AnswerHashes.of(attempts))
        attempts, doubted = self._arrivals.admitted(attempts)
        fault = doubt.fault if (doubt := unusable or doubted) else None
        if attempts.frame.empty:
            return SyncOpened(sends=False, fault=fault or Fault.NO_ANSWERS)
        self._opened = _Opened(request.sync, attempts, sent)
        ids = noise.seed_for(self._arrivals.secret, "ids", common_ids.shareable_ids(attempts))
        has_news = bool(self._arrivals_not_in(_OFFERED, sync_setup(request.sync, Catalogue())))
        return SyncOpened(sends=True, has_new_answers=has_news, ids_digest=ids.hex(), fault=fault)

    def declare_common_ids(self, request: DeclareCommonIds) -> IdDeclaration:
        found = common_ids.common_ids_of(self._under_way(request.sync).attempts, request.filters)
        return IdDeclaration(catalogue=found, protection="default")

    def contribute(self, setup: Setup, task: Task, share: float) -> Arrays:
        """The school's part of a sum, with this `share` of the noise's variance."""
        opened = self._under_way(setup.run)
        if isinstance(task, FindCommonIds):
            return common_ids.bloom_filter_part(opened.attempts, task, known=setup.catalogue)
        if not isinstance(task, CountNewStudents | Sync):
            raise SiteError(Fault.BAD_MESSAGE)
        if setup.blueprint != sync_setup(setup.run, setup.catalogue).blueprint or setup.counts:
            raise SiteError(Fault.TENSOR_NOT_SHARED)
        if setup.digest not in opened.counted:
            records = encode(opened.attempts, setup.catalogue, self._arrivals.site)
            cohort = Cohort(records, self._split())
            options = OptionCounts(setup.catalogue, opened.attempts, records)
            opened.counted = {setup.digest: (cohort, AnswerHashes.of(opened.attempts), options)}
        cohort, keys, options = opened.counted[setup.digest]
        contribution = LedgerContribution(
            setup,
            [SharedEvidence(setup.catalogue, (Role.TRAIN, Role.VALIDATION)), options],
            {},
            lambda: (cohort, keys),
            opened.sent,
            self._arrivals.secret,
            share,
        )
        if isinstance(task, CountNewStudents) or GAIN not in task.rows:
            return contribution.part(task)
        evidence = Sync(rows={name: rows for name, rows in task.rows.items() if name != GAIN})
        return contribution.part(evidence) | {GAIN: self._gain(setup)[None]}

    def receive(self, request: Publish) -> Published:
        """Subtract the school's own part from the totals, and store the rest for the teacher's
        pages."""
        held, opened, self._opened = self._arrivals.evidence, self._opened, None
        if request.revision == held.revision:
            return Published(is_current=True)
        if request.since not in (None, held.revision):
            return Published(is_current=False)
        if opened is None:  # Answers that came meanwhile are scored by what was known then.
            self._note_new_answers()
        sent, tables = self._sent(request.own_syncs), {}
        self._log_earlier_release(request.own_syncs, sent)
        for name, table in published_tables().items():
            new = request.tables.get(name, LedgerRows())
            own = sum_by_id(new.ids, sent.own_rows(table), table.width)
            others = without_own_part({name: sum_by_id(new.ids, [new], table.width)}, {name: own})
            tables[name] = LedgerRows(ids=new.ids, values=others[name].ravel())
        sent_now = LedgerEvidence(
            revision=request.revision, synced_at=request.synced_at, tables=tables
        )
        held = held.with_changes(sent_now) if request.since else sent_now
        if self._arrivals.folder:
            held.save(self._arrivals.folder)
        self._arrivals.evidence = held
        self._log.settle({each.name for each in request.own_syncs if each.settled})
        return Published(is_current=True)

    def _log_earlier_release(self, own_syncs: Sequence[SyncRecord], sent: SentAnswers) -> None:
        """Work out the school's part of the counts of release 0.2.0, which kept no record of it."""
        key = published_tables()[QUESTIONS].key
        for entry in own_syncs:
            run, _, name = entry.name.partition("/")
            if name != earlier_release.ENTRY or self._log.batch(key, entry.name):
                continue
            attempts = self._read()[0]
            sent.cover_lost_batches(partial(AnswerHashes.of, attempts))
            frame = attempts.frame.reindex(columns=["student", "problem", "correct", "time"])
            is_trainer = self._split().of_students(frame["student"]) == Role.TRAIN
            took_part = self._was_unmasked(f"{run}/count-0")
            counted = frame[is_trainer & ~(frame["time"] > entry.time) & took_part]
            by_problem = counted.groupby("problem", observed=True)
            rows = earlier_release.as_evidence(
                [problem.removeprefix(LOCAL_PREFIX) for problem in by_problem.size().index],
                by_problem["student"].nunique().to_numpy(),
                by_problem.size().to_numpy(),
                by_problem["correct"].sum().to_numpy(),
            )
            self._log.add_batch(SentBatch(entry.name, key, np.empty(0), rows, 0))

    def _note_new_answers(self) -> None:
        with suppress(FedtutorError):  # A sync in which the school sends will report it.
            self._arrivals.note(self._read()[0])

    def _sent(self, own_syncs: Sequence[SyncRecord]) -> SentAnswers:
        return SentAnswers(self._log, own_syncs, self._was_unmasked)

    def _under_way(self, sync: str) -> _Opened:
        if self._opened is None or self._opened.id != sync:
            raise SiteError(Fault.OUT_OF_STEP)
        return self._opened

    def _arrivals_not_in(self, table: str, setup: Setup) -> list[AnswerArrival]:
        """The admitted arrivals that are in no earlier batch of the table with this key."""
        batches = self._under_way(setup.run).sent.batches(table, but=setup.sync_name)
        numbers = set(np.concatenate([*batches, []]).tolist())
        return [
            a for a in self._log.arrivals() if a.state == "admitted" and a.number not in numbers
        ]

    def _gain(self, setup: Setup) -> Array:
        """The noised `gain_sums` of the arrivals not yet reported. It records them as sent."""

        def add(table: str, arrivals: Sequence[AnswerArrival], rows: LedgerRows) -> None:
            numbers = np.array([each.number for each in arrivals])
            self._log.add_batch(SentBatch(setup.sync_name, table, numbers, rows, 0))

        table = LedgerTable.of(setup, GAIN)
        if batch := self._log.batch(table.key, setup.sync_name):
            return batch.rows.values
        scored = [each for each in self._arrivals_not_in(table.key, setup) if len(each.gain)]
        if sum(answers_in_gain(each.gain) for each in scored) < FEWEST_ANSWERS_IN_GAIN:
            scored = []
        total = sum((each.noised_gain for each in scored), np.zeros(GAIN_SIZE))
        add(_OFFERED, self._arrivals_not_in(_OFFERED, setup), LedgerRows())
        add(table.key, scored, table.named([0], total))
        return total
