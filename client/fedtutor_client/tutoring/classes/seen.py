"""Stores which students a teacher has marked as seen, as salted hashes with no id or name."""

import threading
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from fedtutor_client.answers.journal import Journal
from fedtutor_client.folder import SEEN_STUDENTS_FILE
from fedtutor_common.durations import WEEK_SECONDS
from fedtutor_common.runtime.files import Migration, open_database

SEEN_SECONDS = WEEK_SECONDS
"""How long a student stays marked as seen. If still at risk, they then need to be seen again."""
MIGRATIONS: list[Migration] = [
    [
        """CREATE TABLE seen (student TEXT NOT NULL, class TEXT NOT NULL, time REAL NOT NULL,
        PRIMARY KEY (student, class))"""
    ]
]


class SeenStudents:
    """When each student was marked as seen in each class. It is thread-safe.

    The times are kept in the journal's folder, or in memory if the journal has no folder.
    """

    def __init__(self, journal: Journal) -> None:
        self._journal, self._lock = journal, threading.Lock()
        path = journal.folder / SEEN_STUDENTS_FILE if journal.folder else Path(":memory:")
        if journal.folder and not path.exists():
            path.touch(mode=0o600)
        self._database = open_database(path, MIGRATIONS)
        self._database.execute("PRAGMA secure_delete = ON")

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def mark(self, student: str, classroom: str, *, seen: bool = True) -> None:
        row = self._key(student), classroom, time.time() if seen else 0.0
        with self._lock, self._database:
            self._database.execute("REPLACE INTO seen VALUES (?, ?, ?)", row)
            self._database.execute("DELETE FROM seen WHERE time < ?", (_earliest(),))

    def forget(self, student: str) -> None:
        with self._lock, self._database:
            self._database.execute("DELETE FROM seen WHERE student = ?", (self._key(student),))

    def of(self, student: str) -> dict[str, datetime]:
        """Return when the student was marked as seen, by class."""
        return self._read("SELECT class, time FROM seen WHERE student = ?", self._key(student))

    def among(self, students: Iterable[str], classroom: str) -> dict[str, datetime]:
        """Return when each of `students` was marked as seen in one class. Others are left out."""
        marks = self._read("SELECT student, time FROM seen WHERE class = ?", classroom)
        keys = {student: self._key(student) for student in students} if marks else {}
        return {student: marks[key] for student, key in keys.items() if key in marks}

    def _read(self, query: str, value: str) -> dict[str, datetime]:
        with self._lock:
            rows = self._database.execute(f"{query} AND time >= ?", (value, _earliest())).fetchall()
        return {key: datetime.fromtimestamp(moment, UTC) for key, moment in rows}

    def _key(self, student: str) -> str:
        return self._journal.pseudonym(student, "seen")


def _earliest() -> float:
    return time.time() - SEEN_SECONDS
