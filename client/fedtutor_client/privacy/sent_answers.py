"""What a school has added to the federation's ledger, so that no answer goes into a table twice.

A batch is written to the sync log, with its noise, before it leaves. If its sync is repeated, that
very batch is sent again. Its answers become unsent again only if the sum was never unmasked.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from fedtutor_client.data.records import NONE, category_codes
from fedtutor_client.data.split import stable_hash
from fedtutor_client.data.table import Attempts
from fedtutor_client.data.wording import wording_ids
from fedtutor_client.privacy.sync_log import SentBatch, SyncLog
from fedtutor_common.aggregation.ledger_rows import LedgerTable
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.bloom_filters import splitmix64
from fedtutor_common.protocol.ledger import LedgerRows, SyncRecord

EVERY_TABLE = "*"


class AnswerHashes(NamedTuple):
    """Three hashes that identify each answer, none of which depends on its outcome.

    An answer counts as sent if any hash is known. So it is still recognised if the export's times
    shift, if an earlier try is added, or if its question gets another id and keeps its wording.
    """

    by_try: Array
    """[N] the hash of the student, the question and the number of the try."""
    by_time: Array
    """[N] the hash of the student, the question and the time. Without a time, it is `by_try`."""
    by_wording: Array
    """[N] like `by_try`, with the question's wording in place of its id if that tells it apart."""
    time: Array

    @classmethod
    def of(cls, attempts: Attempts) -> "AnswerHashes":
        frame = attempts.frame

        def hashes(column: str, other_ids: Mapping[str, str]) -> Array:
            ids = (other_ids.get(id, id) for id in attempts.ids(column))
            names = np.array([*map(stable_hash, ids), 0], np.uint64)
            found: Array = names[category_codes(frame, column)]
            return found

        def pairs(problem_ids: Mapping[str, str]) -> Array:
            """The hash of each answer's student and question."""
            has_problem = category_codes(frame, "problem") != NONE
            asked = np.where(has_problem, hashes("problem", problem_ids), hashes("skills", {}))
            return _mixed(hashes("student", {}), asked)

        def with_try(pair: Array) -> Array:
            return _mixed(pair, pd.Series(pair).groupby(pair).cumcount().to_numpy(np.uint64))

        by_try, worded = with_try(pair := pairs({})), wording_ids(attempts.wording)
        time = frame["time"].to_numpy(float) if "time" in frame else np.full(len(frame), np.nan)
        by_time = np.where(np.isnan(time), by_try, _mixed(pair, time.view("u8")))
        return cls(by_try, by_time, with_try(pairs(worded)) if worded else by_try, time)

    def at(self, rows: Array) -> Array:
        """The hashes of the answers in these rows, as one sorted set."""
        return np.unique(np.r_[self.by_try[rows], self.by_time[rows], self.by_wording[rows]])

    def among(self, known: Sequence[Array]) -> Array:
        """[N] whether each answer is in any of these results of `at`."""
        keys = np.concatenate([*known, np.empty(0, np.uint64)])
        own = pd.Index(np.r_[self.by_try, self.by_time, self.by_wording])
        return np.asarray(own.isin(keys).reshape(3, -1).any(0))


class SentAnswers:
    """One school's batches, read beside the ledger's record of them.

    Args:
        log: The school's.
        own_syncs: The ledger's entries that the school has a part in.
        was_unmasked: Says whether the school has helped to unmask the sync of this name. That
            counts too, since a restored coordinator has forgotten syncs.
    """

    def __init__(
        self, log: SyncLog, own_syncs: Sequence[SyncRecord], was_unmasked: Callable[[str], bool]
    ) -> None:
        self.log, self._was_unmasked = log, was_unmasked
        self._own_syncs = {sync.name: sync for sync in own_syncs}

    def unsent(self, table: LedgerTable, keys: AnswerHashes, *, but: str) -> Array:
        """[N] whether each answer has yet to be sent for `table`. The sync named `but` is
        ignored."""
        self.cover_lost_batches(lambda: keys)
        return ~keys.among([*self.batches(table.key, but=but), *self.batches(EVERY_TABLE, but=but)])

    def batches(self, table: str, *, but: str) -> list[Array]:
        """The `answers` of each batch of `table` that was sent. The sync named `but` is ignored."""
        return [
            answers
            for sync, answers in self.log.sent_answers(table).items()
            if sync != but and (sync in self._own_syncs or self._was_unmasked(sync))
        ]

    def own_rows(self, table: LedgerTable) -> list[LedgerRows]:
        """What the school has added to the ledger's total, noise and all."""
        counted = {name for name, sync in self._own_syncs.items() if sync.counted}
        return self.log.sent_rows(table.key, counted)

    def cover_lost_batches(self, keys: Callable[[], AnswerHashes]) -> None:
        """Mark as sent all answers up to the time of any sync that the school's log lacks.

        That happens when a school is restored from a backup, and no longer knows what it has
        sent.
        """
        logged = self.log.syncs()
        lost = [
            sync for name, sync in self._own_syncs.items() if sync.counted and name not in logged
        ]
        if not lost or not len((known := keys()).time):
            return
        latest = max(lost, key=lambda sync: sync.time)
        earlier = np.flatnonzero(~(known.time > latest.time))
        for sync in lost:
            answers = known.at(earlier if sync is latest else earlier[:0])
            self.log.add_batch(SentBatch(sync.name, EVERY_TABLE, answers, LedgerRows(), 0))


def _mixed(one: Array, other: Array) -> Array:
    """A 64-bit hash of each pair. It is stored, so it must be the same in every release."""
    return splitmix64(one * np.uint64(0x9E3779B97F4A7C15) + other)
