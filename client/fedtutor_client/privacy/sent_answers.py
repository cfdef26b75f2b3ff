"""What a school has added to the federation's ledger, so that no answer goes into a table twice.

A batch is written to the audit log, with its noise, before it leaves. If its sync is repeated, that
very batch is sent again. Its answers become unsent again only if the sum was never unmasked.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from fedtutor_client.data.records import NONE, codes
from fedtutor_client.data.split import stable_hash
from fedtutor_client.data.table import Attempts
from fedtutor_client.privacy.audit import AuditLog, Batch
from fedtutor_common.aggregation.ledger_rows import LedgerTable, Rows
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.messages import SyncRecord

EVERY_TABLE = "*"
NO_ROWS = Rows(ids=(), values=np.empty(0))


class AnswerKeys(NamedTuple):
    """Two digests of each answer, neither of which depends on its outcome. An answer has been sent
    if either is known, so it is recognised after a shift of the clock or a backdated try."""

    by_try: Array
    """[N] of the student, the question and the number of the try."""
    by_time: Array
    """[N] of the student, the question and the time. Without a time, it is `by_try`."""
    time: Array

    @classmethod
    def of(cls, attempts: Attempts) -> "AnswerKeys":
        frame = attempts.frame

        def hashes(column: str) -> Array:
            names = np.array([*map(stable_hash, attempts.ids(column)), 0], np.uint64)
            found: Array = names[codes(frame, column)]
            return found

        asked = np.where(codes(frame, "problem") == NONE, hashes("skills"), hashes("problem"))
        pair = _mixed(hashes("student"), asked)
        by_try = _mixed(pair, pd.Series(pair).groupby(pair).cumcount().to_numpy(np.uint64))
        time = frame["time"].to_numpy(float) if "time" in frame else np.full(len(frame), np.nan)
        return cls(by_try, np.where(np.isnan(time), by_try, _mixed(pair, time.view("u8"))), time)

    def at(self, rows: Array) -> Array:
        return np.union1d(self.by_try[rows], self.by_time[rows])


class SentAnswers:
    """One school's batches, read beside the ledger's `syncs`."""

    def __init__(self, audit_log: AuditLog, site: str, syncs: Sequence[SyncRecord]) -> None:
        self._audit_log = audit_log
        self._own_syncs = {sync.name: sync for sync in syncs if site in sync.members}

    def unsent(self, table: LedgerTable, keys: AnswerKeys, *, but: str) -> Array:
        """[N] whether each answer is in no sync of `table`, `but` for the one that is under way."""
        self._cover_lost_batches(keys)
        batches = *self._audit_log.batches(table.key), *self._audit_log.batches(EVERY_TABLE)
        sent = [each.answers for each in batches if each.sync != but and self._left(each.sync)]
        known = np.concatenate([*sent, np.empty(0, np.uint64)])
        found: Array = ~(pd.Index(keys.by_try).isin(known) | pd.Index(keys.by_time).isin(known))
        return found

    def batch(self, table: LedgerTable, sync: str) -> Batch | None:
        return next(
            (each for each in self._audit_log.batches(table.key) if each.sync == sync), None
        )

    def own_part(self, table: LedgerTable) -> Array:
        """What the school has added to the ledger's total, noise and all."""
        counted = {name for name, sync in self._own_syncs.items() if sync.counted}
        return table.total(b.rows for b in self._audit_log.batches(table.key) if b.sync in counted)

    def _left(self, sync: str) -> bool:
        """The school's own log counts too, since a restored coordinator has forgotten syncs."""
        run, _, name = sync.partition("/")
        return sync in self._own_syncs or bool(self._audit_log.bound_to(run, [name]))

    def _cover_lost_batches(self, keys: AnswerKeys) -> None:
        """A school that was restored from a backup does not know what it has sent since. So all
        answers up to the time of such a sync count as sent."""
        logged = self._audit_log.syncs()
        for name, sync in self._own_syncs.items():
            if sync.counted and name not in logged:
                answers = keys.at(np.flatnonzero(~(keys.time > sync.time)))
                self._audit_log.add_batch(Batch(name, EVERY_TABLE, answers, NO_ROWS, 0))


def _mixed(one: Array, other: Array) -> Array:
    """64 bits for each pair, the same in every release (the finaliser of SplitMix64)."""
    mixed: Array = one * np.uint64(0x9E3779B97F4A7C15) + other
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return mixed
