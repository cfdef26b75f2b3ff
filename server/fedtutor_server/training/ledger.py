"""The federation's ledger: each sync's sum, kept apart so that a bad one can be taken out."""

import json
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence

from fedtutor_common.aggregation.ledger_rows import LedgerTable, Rows
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.messages import SyncRecord, pack, unpack

TABLES = [
    "CREATE TABLE syncs (name TEXT PRIMARY KEY, time REAL, members TEXT, state TEXT)",
    "CREATE TABLE sync_rows (tab TEXT, sync TEXT, rows BLOB, PRIMARY KEY (tab, sync))",
]
"""A sync's state is `begun`, `counted` or `withdrawn`."""

Write = Callable[[Callable[[], object]], object]


class Ledger:
    """Without a `database` that has `TABLES`, it is kept in memory. Changes go through `write`."""

    def __init__(
        self, database: sqlite3.Connection | None = None, write: Write = lambda change: change()
    ) -> None:
        self._database, self._write = database or sqlite3.connect(":memory:"), write
        for statement in () if database else TABLES:
            self._database.execute(statement)

    def records(self) -> tuple[SyncRecord, ...]:
        """Oldest first."""
        rows = self._database.execute("SELECT * FROM syncs ORDER BY rowid")
        return tuple(
            SyncRecord(name=name, time=when, members=json.loads(sites), counted=state == "counted")
            for name, when, sites, state in rows
        )

    def state_of(self, name: str) -> str | None:
        row = self._database.execute("SELECT state FROM syncs WHERE name = ?", (name,)).fetchone()
        return row[0] if row else None

    def total(self, table: LedgerTable) -> Array:
        query = (
            "SELECT rows FROM sync_rows JOIN syncs ON sync = name "
            "WHERE tab = ? AND state = 'counted' ORDER BY syncs.rowid"
        )
        found = self._database.execute(query, (table.key,))
        return table.total(Rows.model_validate(unpack(rows)) for (rows,) in found)

    def begin(self, name: str, sites: Sequence[str]) -> None:
        """From now on, `sites` take their answers as sent, even if the coordinator then crashes."""
        row = name, time.time(), json.dumps(list(sites))
        self._change(("INSERT INTO syncs VALUES (?, ?, ?, 'begun')", row))

    def abandon(self, name: str) -> None:
        """Nothing of it was ever unmasked, so its answers can go into a later sync."""
        self._change(("DELETE FROM syncs WHERE name = ?", (name,)))

    def complete(self, name: str, members: Sequence[str], sums: Mapping[str, Rows]) -> None:
        """`sums` are by the keys of their tables."""
        update = "UPDATE syncs SET members = ?, state = 'counted' WHERE name = ?"
        self._change(
            (update, (json.dumps(list(members)), name)),
            *(("REPLACE INTO sync_rows VALUES (?, ?, ?)", (k, name, pack(sums[k]))) for k in sums),
        )

    def withdraw(self, run: str) -> None:
        """Take a run's syncs out of the totals."""
        update = "UPDATE syncs SET state = 'withdrawn' WHERE name GLOB ? AND state = 'counted'"
        self._change((update, (f"{run}/*",)))

    def _change(self, *statements: tuple[str, tuple[object, ...]]) -> None:
        def all_or_none() -> None:
            with self._database:
                self._database.execute("BEGIN IMMEDIATE")
                for statement in statements:
                    self._database.execute(*statement)

        self._write(all_or_none)
