"""The school's own record of its syncs: which answers have arrived, and which have been sent."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedtutor_client.folder import SYNC_LOG_FILE
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.ledger import SETTLED, LedgerRows
from fedtutor_common.protocol.messages import pack, unpack
from fedtutor_common.runtime.files import open_database

_MIGRATIONS = [
    [
        "CREATE TABLE batches "
        "(tab TEXT, sync TEXT, answers BLOB, share REAL, rows BLOB, PRIMARY KEY (tab, sync))",
        "CREATE TABLE arrivals (number INTEGER PRIMARY KEY, time REAL, state TEXT, answers BLOB, "
        "gain BLOB, noised_gain BLOB)",
    ]
]


class SentBatch(NamedTuple):
    """The school's part of one table in one sync."""

    sync: str
    table: str
    answers: Array
    """The `AnswerHashes` of the answers in it. For the gain, the numbers of its arrivals."""
    rows: LedgerRows
    """The rows as they are sent, with their noise."""
    share: float
    """The part of the noise's variance that they have."""


class AnswerArrival(NamedTuple):
    """The answers that the school first saw at one time."""

    number: int
    time: float
    state: str
    """`waiting` for more students, `doubted`, or `admitted` to runs and syncs."""
    answers: Array
    """Their `AnswerKeys`."""
    gain: Array
    """Their `gain_sums`. It is empty if they were not scored."""
    noised_gain: Array


class SyncLog:
    """Each write is on the disk when it returns, before the message is sent."""

    def __init__(self, folder: Path | None) -> None:
        """Without a folder, as in a simulation, it is kept in memory."""
        path = folder / SYNC_LOG_FILE if folder else Path(":memory:")
        self._database = open_database(path, _MIGRATIONS)

    def close(self) -> None:
        self._database.close()

    def add_batch(self, batch: SentBatch) -> None:
        """Store `batch`, in place of any earlier one for the same sync and table."""
        values = batch.table, batch.sync, _packed(batch.answers), batch.share, pack(batch.rows)
        with self._database:
            self._database.execute("REPLACE INTO batches VALUES (?, ?, ?, ?, ?)", values)

    def batch(self, table: str, sync: str) -> SentBatch | None:
        query = "SELECT answers, rows, share FROM batches WHERE tab = ? AND sync = ?"
        for answers, rows, share in self._database.execute(query, (table, sync)):
            return SentBatch(sync, table, np.frombuffer(answers, "<u8"), _rows(rows), share)
        return None

    def sent_answers(self, table: str) -> dict[str, Array]:
        """By sync, the `answers` of its batch."""
        rows = self._database.execute("SELECT sync, answers FROM batches WHERE tab = ?", (table,))
        return {sync: np.frombuffer(answers, "<u8") for sync, answers in rows}

    def sent_rows(self, table: str, syncs: Collection[str]) -> list[LedgerRows]:
        """The rows that were sent for `table` in `syncs`, and in all settled syncs."""
        query = "SELECT sync, rows FROM batches WHERE tab = ? AND rows NOT NULL ORDER BY rowid"
        found = self._database.execute(query, (table,))
        return [_rows(rows) for sync, rows in found if sync in syncs or sync == SETTLED]

    def syncs(self) -> set[str]:
        """The names of the syncs that have a batch."""
        return {sync for (sync,) in self._database.execute("SELECT sync FROM batches")}

    def settle(self, syncs: Collection[str]) -> None:
        """Add together the rows of these syncs, which can no longer be withdrawn."""
        apart = self._database.execute("SELECT tab, sync FROM batches WHERE rows NOT NULL")
        for table, sync in [each for each in apart if each[1] in syncs]:
            total = pack(LedgerRows.summed(self.sent_rows(table, [sync])))
            with self._database:
                self._database.execute("BEGIN IMMEDIATE")
                self._database.execute(
                    "REPLACE INTO batches VALUES (?, ?, x'', 0, ?)", (table, SETTLED, total)
                )
                self._database.execute(
                    "UPDATE batches SET rows = NULL WHERE tab = ? AND sync = ?", (table, sync)
                )

    def add_arrival(self, time: float, answers: Array, gain: Array, noised_gain: Array) -> None:
        values = time, _packed(answers), *(g.astype("<f8").tobytes() for g in (gain, noised_gain))
        with self._database:
            self._database.execute(
                "INSERT INTO arrivals VALUES (NULL, ?, 'waiting', ?, ?, ?)", values
            )

    def arrivals(self) -> list[AnswerArrival]:
        """Oldest first."""
        rows = self._database.execute("SELECT * FROM arrivals ORDER BY number")
        kinds = "<u8", "<f8", "<f8"
        return [AnswerArrival(*row[:3], *map(np.frombuffer, row[3:], kinds)) for row in rows]

    def set_state(self, arrivals: Collection[int], state: str) -> None:
        """The scores of a doubted arrival are dropped, since its outcomes may yet be mended."""
        dropped = ", gain = x'', noised_gain = x''" * (state == "doubted")
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            self._database.executemany(
                f"UPDATE arrivals SET state = ?{dropped} WHERE number = ?",
                [(state, number) for number in arrivals],
            )


def _packed(answers: Array) -> bytes:
    return answers.astype("<u8").tobytes()


def _rows(packed: bytes | None) -> LedgerRows:
    return LedgerRows.model_validate(unpack(packed)) if packed else LedgerRows()
