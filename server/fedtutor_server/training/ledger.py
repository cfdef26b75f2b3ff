"""The federation's ledger: each sync's sum, kept apart for a time so that it can be taken out."""

import hashlib
import json
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence

from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.ledger import SETTLED, LedgerRows, SyncRecord
from fedtutor_common.protocol.messages import Sync, pack, unpack
from fedtutor_common.schema import Schema

TABLES = [
    "CREATE TABLE syncs "
    "(name TEXT PRIMARY KEY, time REAL, members TEXT, state TEXT, request BLOB, gain BLOB)",
    "CREATE TABLE sync_rows (tab TEXT, sync TEXT, rows BLOB, PRIMARY KEY (tab, sync))",
    "CREATE TABLE common_ids (record BLOB NOT NULL)",
]
"""A sync's state is `begun`, then `counted`, and then `settled` or `withdrawn`."""
WITHDRAWABLE = 60
"""The latest syncs that can still be withdrawn. Older ones are added together, to save space."""
_IN_THE_TOTALS = "state IN ('counted', 'settled')"

Write = Callable[[Callable[[], object]], object]
_Statement = tuple[str, tuple[object, ...]]


class SyncRequest(Schema):
    """What a sync asked for. It is kept until the sync is complete, so that it can be repeated."""

    catalogue: Catalogue
    task: Sync


class CommonIds(Schema):
    """The skills and problems that the nightly syncs count."""

    catalogue: Catalogue = Catalogue()
    sifted: dict[str, str] = {}
    """The `ids_digest` of each school, from the last time that common ids were looked for."""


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
        rows = self._database.execute("SELECT name, time, members, state FROM syncs ORDER BY rowid")
        return tuple(
            SyncRecord.model_construct(
                name=name,
                time=when,
                members=tuple(json.loads(sites)),
                counted=state in ("counted", "settled"),
                settled=state == "settled",
            )
            for name, when, sites, state in rows
        )

    def has_entries(self) -> bool:
        """Whether any sync was completed, even one that has been withdrawn."""
        query = "SELECT 1 FROM syncs WHERE state != 'begun' LIMIT 1"
        return self._database.execute(query).fetchone() is not None

    def counted(self) -> list[str]:
        """The names of the syncs in the totals, oldest first."""
        query = f"SELECT name FROM syncs WHERE {_IN_THE_TOTALS} ORDER BY rowid"
        return [name for (name,) in self._database.execute(query)]

    def unfinished(self) -> dict[str, SyncRequest]:
        """By name, the syncs that were begun."""
        rows = self._database.execute("SELECT name, request FROM syncs WHERE state = 'begun'")
        return {name: SyncRequest.model_validate(unpack(request)) for name, request in rows}

    def parts(self, table: str, sync: str | None = None) -> list[LedgerRows]:
        """The rows that each counted sync, or only `sync`, added to the table with this key."""
        query = (
            "SELECT rows FROM sync_rows LEFT JOIN syncs ON sync = name "
            "WHERE tab = ? AND sync = COALESCE(?, sync) AND (state = 'counted' OR sync = ?) "
            "ORDER BY syncs.rowid"
        )
        found = self._database.execute(query, (table, sync, SETTLED))
        return [LedgerRows.model_validate(unpack(rows)) for (rows,) in found]

    def withdrawn_ids(self, table: str) -> set[str]:
        """The ids of the rows to which a withdrawn sync had added."""
        query = "SELECT rows FROM sync_rows JOIN syncs ON sync = name WHERE tab = ? AND state = ?"
        found = self._database.execute(query, (table, "withdrawn"))
        return {name for (rows,) in found for name in LedgerRows.model_validate(unpack(rows)).ids}

    def gains(self) -> list[tuple[float, Array]]:
        """The time and the `gain_sums` of each sync in the totals that has them."""
        query = f"SELECT time, gain FROM syncs WHERE gain NOT NULL AND {_IN_THE_TOTALS}"
        rows = self._database.execute(query)
        return [(when, LedgerRows.model_validate(unpack(gain)).values) for when, gain in rows]

    def common_ids(self) -> CommonIds:
        row = self._database.execute("SELECT record FROM common_ids").fetchone()
        return CommonIds.model_validate(unpack(row[0])) if row else CommonIds()

    def set_common_ids(self, ids: CommonIds) -> None:
        self._change(("REPLACE INTO common_ids (rowid, record) VALUES (1, ?)", (pack(ids),)))

    def enter(
        self, name: str, when: float, members: Sequence[str], key: str, rows: LedgerRows
    ) -> None:
        """Add a sum that was taken without a sync.

        Args:
            name: The entry's name.
            when: Its time, in seconds since 1970.
            members: The schools whose answers are in it.
            key: The key of its table.
            rows: The sum.
        """
        record = name, when, json.dumps(list(members))
        self._change(
            ("INSERT INTO syncs VALUES (?, ?, ?, 'counted', NULL, NULL)", record),
            ("INSERT INTO sync_rows VALUES (?, ?, ?)", (key, name, pack(rows))),
        )

    def begin(self, name: str, sites: Sequence[str], request: SyncRequest) -> None:
        """From now on, `sites` take their answers as sent, even if the coordinator then crashes."""
        row = name, time.time(), json.dumps(list(sites)), pack(request)
        self._change(("INSERT INTO syncs VALUES (?, ?, ?, 'begun', ?, NULL)", row))

    def abandon(self, name: str) -> None:
        """Forget a sync that has no sum. Its sites send their answers again, unless they helped
        to unmask them."""
        self._change(("DELETE FROM syncs WHERE name = ?", (name,)))

    def complete(
        self,
        name: str,
        members: Sequence[str],
        sums: Mapping[str, LedgerRows],
        gain: LedgerRows | None,
    ) -> None:
        """Store the sum of a sync that was begun.

        Args:
            name: The sync's name.
            members: The schools in the sum.
            sums: The summed rows, by the keys of their tables.
            gain: The summed `gain_sums`, if the sync had them.
        """
        update = (
            "UPDATE syncs SET members = ?, state = 'counted', request = NULL, gain = ? "
            "WHERE name = ?"
        )
        self._change(
            (update, (json.dumps(list(members)), gain and pack(gain), name)),
            *(("REPLACE INTO sync_rows VALUES (?, ?, ?)", (k, name, pack(sums[k]))) for k in sums),
        )
        self._change(*self._settling())

    def withdraw(self, pattern: str) -> int:
        """Take out the syncs whose names fit this GLOB. Returns how many could be taken out."""
        update = "UPDATE syncs SET state = 'withdrawn' WHERE name GLOB ? AND state = 'counted'"
        before = len(self.counted())
        self._change((update, (pattern,)))
        return before - len(self.counted())

    def _settling(self) -> list[_Statement]:
        query = "SELECT name FROM syncs WHERE state = 'counted' ORDER BY rowid DESC LIMIT ?, 1"
        if (old := self._database.execute(query, (WITHDRAWABLE,)).fetchone()) is None:
            return []
        tables = self._database.execute("SELECT tab FROM sync_rows WHERE sync = ?", old).fetchall()
        sums = {
            t: LedgerRows.summed([*self.parts(t, SETTLED), *self.parts(t, *old)]) for (t,) in tables
        }
        return [
            ("UPDATE syncs SET state = 'settled' WHERE name = ?", old),
            ("DELETE FROM sync_rows WHERE sync = ?", old),
            *(
                ("REPLACE INTO sync_rows VALUES (?, ?, ?)", (t, SETTLED, pack(sums[t])))
                for t in sums
            ),
        ]

    def _change(self, *statements: _Statement) -> None:
        def all_or_none() -> None:
            with self._database:
                self._database.execute("BEGIN IMMEDIATE")
                for statement in statements:
                    self._database.execute(*statement)

        if statements:
            self._write(all_or_none)


def revision_of(counted: Sequence[str]) -> str:
    """A hash that identifies the totals of these syncs."""
    return hashlib.sha256("\n".join(counted).encode()).hexdigest()[:32]
