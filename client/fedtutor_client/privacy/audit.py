"""The school's own record: what was sent, each sum unmasked, and the privacy spent."""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from fedtutor_client.folder import AUDIT_FILE
from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.protocol.arrays import Layout
from fedtutor_common.protocol.messages import SiteReport
from fedtutor_common.runtime.files import open_database
from fedtutor_common.schema import Schema

_MIGRATIONS = [
    [
        "CREATE TABLE messages (entry TEXT NOT NULL)",
        "CREATE TABLE sums (run TEXT, name TEXT, members TEXT NOT NULL, PRIMARY KEY (run, name))",
        "CREATE TABLE releases (run TEXT, rate REAL, noise REAL, times INTEGER)",
    ],
]


class AuditEntry(Schema):
    """One message that left the school."""

    time: float
    to: str
    kind: str
    bytes: int
    run: str | None = None
    subject: str = ""
    """Such as the name of the sum, or the reason for a refusal."""
    protection: str = "no student data"
    tensors: Layout = {}
    figures: SiteReport | None = None
    peers: dict[str, str] = {}
    """The other sites in the sum, and their fingerprints."""


class DpRelease(NamedTuple):
    """A noisy sum over a share `rate` of the students, taken `times` times."""

    rate: float
    noise: float
    """Its standard deviation, as a multiple of the most that one student can add."""
    times: int


class AuditLog:
    """Every write is on the disk when it returns, which is before the message leaves."""

    def __init__(self, folder: Path | None) -> None:
        """Without a folder, as in a simulation, it is kept in memory."""
        path = folder / AUDIT_FILE if folder else Path(":memory:")
        self._database = open_database(path, _MIGRATIONS)

    def close(self) -> None:
        self._database.close()

    def record(self, entry: AuditEntry) -> None:
        with self._database:
            self._database.execute("INSERT INTO messages VALUES (?)", (entry.model_dump_json(),))

    def entries(self) -> Iterator[AuditEntry]:
        """Oldest first."""
        for (entry,) in self._database.execute("SELECT entry FROM messages ORDER BY rowid"):
            yield AuditEntry.model_validate_json(entry)

    def bound_to(self, run: str, sums: Sequence[str]) -> tuple[tuple[str, ...], ...]:
        """The members with whom any of these sums has been unmasked."""
        query = "SELECT members FROM sums WHERE run = ? AND name = ?"
        found = {row[0] for name in sums for row in self._database.execute(query, (run, name))}
        return tuple(tuple(json.loads(members)) for members in sorted(found))

    def bind(self, run: str, sums: Sequence[str], members: Collection[str]) -> None:
        """Two totals of one sum with different members would give away those who differ."""
        ordered = tuple(sorted(set(members)))
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            if any(earlier != ordered for earlier in self.bound_to(run, sums)):
                raise SiteError(Fault.ROUND_REPLAYED)
            rows = [(run, name, json.dumps(ordered)) for name in sums]
            self._database.executemany("REPLACE INTO sums VALUES (?, ?, ?)", rows)

    def was_unmasked(self, name: str) -> bool:
        """Whether the school has helped to unmask the sum that is named "RUN/SUM"."""
        run, _, own_name = name.partition("/")
        return bool(self.bound_to(run, [own_name]))

    def releases(self, *, of: str | None = None, but: str | None = None) -> list[DpRelease]:
        """All that was ever released under differential privacy, or that `of` one run."""
        query = (
            "SELECT rate, noise, SUM(times) FROM releases "
            "WHERE run = COALESCE(?, run) AND run IS NOT ? GROUP BY rate, noise"
        )
        return [DpRelease(*row) for row in self._database.execute(query, (of, but))]

    def paid_runs(self, *, but: str) -> int:
        query = "SELECT COUNT(DISTINCT run) FROM releases WHERE run != ?"
        return int(self._database.execute(query, (but,)).fetchone()[0])

    @contextmanager
    def spending(self, run: str, release: DpRelease) -> Iterator[None]:
        """`releases` includes this one inside the block, and for good unless the block raises."""
        with self._database:
            self._database.execute("INSERT INTO releases VALUES (?, ?, ?, ?)", (run, *release))
            yield
