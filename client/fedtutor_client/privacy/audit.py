"""The school's own record: what was sent, each sum unmasked, and the privacy spent."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import model_validator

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
    [],  # From here on, entries may have `task` and `ids`.
]


class Noise(StrEnum):
    """The noise that a message has."""

    NONE = "none"
    DEFAULT = "default"
    """Slight noise on counts and scores, to which each school in the sum adds a part."""
    BUDGET = "budget"
    """Differential privacy, under the school's privacy budget."""


class ProtectionLabel(StrEnum):
    """How a message was protected. The values are stored, and must not change."""

    NO_STUDENT_DATA = "no student data"
    FIXED_CODE = "a fixed code"
    MASKED = "masked"
    MASKED_DEFAULT_NOISE = "masked, shared noise"
    MASKED_BUDGET_NOISE = "masked, noised"
    UNMASKED = "unmasked"
    UNMASKED_DEFAULT_NOISE = "unmasked, shared noise"
    UNMASKED_BUDGET_NOISE = "unmasked, noised"

    @staticmethod
    def of(*, masked: bool, noise: Noise = Noise.NONE) -> "ProtectionLabel":
        return _LABELS[masked, noise]

    @property
    def is_masked(self) -> bool:
        return any(masked for (masked, _), label in _LABELS.items() if label is self)

    @property
    def noise(self) -> Noise:
        return next((noise for (_, noise), label in _LABELS.items() if label is self), Noise.NONE)


_LABELS = {
    (True, Noise.NONE): ProtectionLabel.MASKED,
    (True, Noise.DEFAULT): ProtectionLabel.MASKED_DEFAULT_NOISE,
    (True, Noise.BUDGET): ProtectionLabel.MASKED_BUDGET_NOISE,
    (False, Noise.NONE): ProtectionLabel.UNMASKED,
    (False, Noise.DEFAULT): ProtectionLabel.UNMASKED_DEFAULT_NOISE,
    (False, Noise.BUDGET): ProtectionLabel.UNMASKED_BUDGET_NOISE,
}

AuditFields = dict[str, Any]
"""Some fields of an `AuditEntry`. The gate adds the time, the recipient, the kind and the size."""


class AuditEntry(Schema):
    """One message that left the school."""

    time: float
    to: str
    kind: str
    bytes: int
    run: str | None = None
    subject: str = ""
    """For people to read, such as the name of the sum or the reason for a refusal."""
    task: str | None = None
    """For a part of a sum, the `kind` of its task."""
    ids: int | None = None
    """For a declaration, the number of skill and problem ids in it."""
    protection: ProtectionLabel = ProtectionLabel.NO_STUDENT_DATA
    tensors: Layout = {}
    figures: SiteReport | None = None
    peers: dict[str, str] = {}
    """The other sites in the sum, and their fingerprints."""

    @model_validator(mode="before")
    @classmethod
    def _upgrade_format_1(cls, stored: Any) -> Any:
        """Format 1 had `task` and `ids` only in `subject`. Stored entries are never rewritten."""
        if stored["kind"] == "part" and "task" not in stored:
            name = stored["subject"].partition("-")[0]
            return stored | {"task": "sift" if name == "ids" else name}
        if stored["kind"] == "declaration" and "ids" not in stored:
            return stored | {"ids": sum(map(int, re.findall(r"\d+", stored["subject"])))}
        return stored


class DpRelease(NamedTuple):
    """A sum with Gaussian noise, over a sampled share `rate` of the students, taken `times`
    times."""

    rate: float
    noise: float
    """Its standard deviation, as a multiple of the most that one student can add."""
    times: int


class AuditLog:
    """The school's log. Each write is on the disk when it returns, before the message is sent."""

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
            yield AuditEntry.model_validate(json.loads(entry))

    def bound_to(self, run: str, sums: Sequence[str]) -> tuple[tuple[str, ...], ...]:
        """The members with whom the school has helped to unmask any of these sums."""
        query = "SELECT members FROM sums WHERE run = ? AND name = ?"
        found = {row[0] for name in sums for row in self._database.execute(query, (run, name))}
        return tuple(tuple(json.loads(members)) for members in sorted(found))

    def bind(self, run: str, sums: Sequence[str], members: Collection[str]) -> None:
        """Record the members of these sums, or refuse if they had other members before.

        Two totals of one sum with different members would give away those who differ.
        """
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
        """The releases under differential privacy: all, only those `of` one run, or all `but`
        one run's."""
        query = (
            "SELECT rate, noise, SUM(times) FROM releases "
            "WHERE run = COALESCE(?, run) AND run IS NOT ? GROUP BY rate, noise"
        )
        return [DpRelease(*row) for row in self._database.execute(query, (of, but))]

    def paid_runs(self, *, but: str) -> int:
        """The number of runs, other than `but`, that have spent some of the budget."""
        query = "SELECT COUNT(DISTINCT run) FROM releases WHERE run != ?"
        return int(self._database.execute(query, (but,)).fetchone()[0])

    @contextmanager
    def spending(self, run: str, release: DpRelease) -> Iterator[None]:
        """Record `release`, and roll that back if the block raises. Inside it, `releases`
        includes it."""
        with self._database:
            self._database.execute("INSERT INTO releases VALUES (?, ?, ?, ?)", (run, *release))
            yield
