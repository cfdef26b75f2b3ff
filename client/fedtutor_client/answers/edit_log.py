"""What teachers have added or changed through the pages, and a record of who did what.

An uploaded file is stored only as the table that was read from it, so that an erased student's rows
can be removed. The original file is never kept.
"""

import secrets
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import Field

from fedtutor_client.answers.merging import without_students
from fedtutor_client.data.table import Attempts
from fedtutor_client.folder import EDITS_FILE
from fedtutor_client.folder.copies import StoredAttempts, pack, unpack
from fedtutor_common.runtime.files import Migration, open_database, scrub
from fedtutor_common.schema import Schema

MIGRATIONS: list[Migration] = [
    [
        "CREATE TABLE edits (id TEXT PRIMARY KEY, content TEXT NOT NULL)",
        "CREATE TABLE uploads (id TEXT PRIMARY KEY, answers BLOB NOT NULL)",
        """CREATE TABLE acts (id TEXT PRIMARY KEY, time REAL NOT NULL, author TEXT NOT NULL,
            classroom TEXT, text TEXT NOT NULL)""",
        """CREATE TABLE remembered (author TEXT NOT NULL, digest TEXT NOT NULL,
            value TEXT NOT NULL, time REAL NOT NULL, PRIMARY KEY (author, digest))""",
    ]
]
TABLES = ("edits", "uploads", "acts", "remembered")

EditKind = Literal[
    "upload", "tags", "wording", "key", "dismissal", "omission", "merge", "enrolment", "removal",
    "note",
]  # fmt: skip
_FEWEST_STUDENTS = {"upload": 1, "merge": 2, "enrolment": 1, "removal": 1, "note": 1}
"""An edit of one of these kinds is deleted when erasures leave it with fewer students than this."""


def _new_id() -> str:
    """Return a random id, so that ids do not collide when a restore merges two edit logs."""
    return secrets.token_hex(12)


class Edit(Schema):
    """One thing that a teacher added or changed.

    Args:
        author: The name of the token that made the edit.
        classroom: The class that the edit was made in. Blank for a file that names its own classes.
        by_school: Whether that token was for the whole school.
        students: The students' names, by id. For a teacher's key or omission, these are the
            students to whom the edit applies.
        joined: The ids in `students` that the edit adds to the class.
        problems: Problem ids, spelt as in the table of attempts.
        text: A file's name, a question's wording, an answer key or a note.
        title: An upload's file name, without its extension or any suffix that marks a second copy.
        tries: For a note, how often the student had tried each question by then.
    """

    id: str = Field(default_factory=_new_id)
    time: float = Field(default_factory=time.time)
    kind: EditKind
    author: str
    classroom: str
    by_school: bool
    is_undone: bool = False
    students: dict[str, str] = {}
    joined: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()
    skills: tuple[str, ...] = ()
    text: str = ""
    title: str = ""
    tries: dict[str, int] = {}


class EditLogEntry(NamedTuple):
    """One entry in the record of who did what.

    `text` names no student and no file, so the entry can be kept after an erasure.
    """

    time: float
    author: str
    classroom: str | None
    text: str


class EditLog:
    """The SQLite database of teachers' edits and uploads.

    Each change is on the disk when its method returns. Threads may share one instance.

    Args:
        folder: The site's folder. Without one, the log is kept in memory.
    """

    def __init__(self, folder: Path | None) -> None:
        self._path = folder / EDITS_FILE if folder else Path(":memory:")
        if folder and not self._path.exists():
            self._path.touch(mode=0o600)
        self._database, self._lock = open_database(self._path, MIGRATIONS), threading.RLock()
        self._database.execute("PRAGMA secure_delete = ON")
        self._edits: dict[str, Edit] = {}
        self._tables: dict[str, Attempts] = {}
        self._version = -1

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def version(self) -> int:
        """Return a number that changes whenever another connection has written to the file.

        If it has changed, the cached edits are reloaded.
        """
        with self._lock:
            (version,) = self._database.execute("PRAGMA data_version").fetchone()
            if version != self._version:
                rows = self._database.execute("SELECT content FROM edits")
                found = (Edit.model_validate_json(content) for (content,) in rows)
                self._edits = {each.id: each for each in sorted(found, key=lambda e: e.time)}
                self._tables, self._version = {}, version
            return self._version

    def edits(self, *kinds: EditKind) -> list[Edit]:
        """Return the edits of these kinds, or of all kinds, oldest first, including undone ones."""
        with self._lock:
            self.version()
            return [each for each in self._edits.values() if not kinds or each.kind in kinds]

    def in_force(self, *kinds: EditKind) -> list[Edit]:
        """Return the edits of these kinds, or of all kinds, that are not undone, oldest first."""
        return [each for each in self.edits(*kinds) if not each.is_undone]

    def uploads(self) -> list[tuple[Edit, Attempts]]:
        """Return the uploads that are not undone, oldest first, each with its answers."""
        with self._lock, self._database:
            self._database.execute("BEGIN")  # Another connection may be erasing a student.
            return [(each, self._table(each.id)) for each in self.in_force("upload")]

    def answers(self, upload: Edit) -> Attempts:
        """Return the answers of one upload, even if it was undone."""
        with self._lock:
            return self._table(upload.id)

    def save(self, edit: Edit, act: str, answers: Attempts | None = None) -> None:
        """Store a new edit.

        Args:
            edit: The edit to store.
            act: A description for the record of who did what. It must name no student and no file.
            answers: For an upload, the table that was read from the file.
        """
        with self._lock:
            with self._database:
                self._write(edit, answers)
                self._record(edit.author, edit.classroom, act)
            self._edits[edit.id] = edit

    def set_undone(self, edit: Edit, is_undone: bool, author: str, act: str) -> None:
        """Undo or redo an edit, and record that `author` did so, with `act` as the description."""
        edit = edit.model_copy(update={"is_undone": is_undone})
        with self._lock:
            with self._database:
                self._write(edit)
                self._record(author, edit.classroom, act)
            self._edits[edit.id] = edit

    def delete(self, edit: Edit, author: str, act: str) -> None:
        """Delete an edit for good, and record that `author` did so, with `act` as the
        description."""
        with self._lock:
            with self._database:
                self._delete(edit.id)
                self._record(author, edit.classroom, act)
            self._edits.pop(edit.id, None)
            with suppress(sqlite3.OperationalError):
                self._database.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def record(self, author: str, act: str) -> None:
        """Record an action that is not an edit, such as making a link. `act` describes it."""
        with self._lock, self._database:
            self._record(author, None, act)

    def recent_entries(self, most: int) -> list[EditLogEntry]:
        """Return up to `most` entries of the record of who did what, latest first."""
        query = "SELECT time, author, classroom, text FROM acts ORDER BY time DESC LIMIT ?"
        with self._lock:
            return list(map(EditLogEntry._make, self._database.execute(query, (most,))))

    def saved_replies(self, author: str) -> dict[str, str]:
        """Return `author`'s saved replies to questions about how to read a file.

        They are keyed by digest, latest first.
        """
        query = "SELECT digest, value FROM remembered WHERE author = ? ORDER BY time DESC"
        with self._lock:
            return dict(self._database.execute(query, (author,)))

    def save_replies(self, author: str, answers: dict[str, str]) -> None:
        """Save `author`'s replies to questions about how to read a file, keyed by digest."""
        rows = [(author, digest, value, time.time()) for digest, value in answers.items()]
        with self._lock, self._database:
            self._database.executemany("REPLACE INTO remembered VALUES (?, ?, ?, ?)", rows)

    def remove_erased_students(self, erased: Callable[[Iterable[str]], set[str]]) -> bool:
        """Remove erased students from all edits and uploads. Returns whether there were any.

        Args:
            erased: A function that takes student ids and returns the ids that were erased.
        """
        with self._lock, self._database:
            self._database.execute("BEGIN IMMEDIATE")
            edits = self.edits()
            gone = erased({student for each in edits for student in each.students})
            for edit in (each for each in edits if not gone.isdisjoint(each.students)):
                left = {id: name for id, name in edit.students.items() if id not in gone}
                if len(left) < _FEWEST_STUDENTS.get(edit.kind, 0):
                    self._delete(edit.id)
                    continue
                answers = (
                    without_students(self._table(edit.id), gone) if edit.kind == "upload" else None
                )
                joined = tuple(id for id in edit.joined if id in left)
                self._write(edit.model_copy(update={"students": left, "joined": joined}), answers)
            self._version = -1 if gone else self._version
        return bool(gone)

    def scrub(self) -> bool:
        """Remove all traces of deleted rows from disk. False if another connection prevents it."""
        with self._lock:
            return scrub(self._database)

    def _table(self, id: str) -> Attempts:
        if id not in self._tables:
            query = "SELECT answers FROM uploads WHERE id = ?"
            (content,) = self._database.execute(query, (id,)).fetchone()
            self._tables[id] = unpack(content, self._path).attempts
        return self._tables[id]

    def _write(self, edit: Edit, answers: Attempts | None = None) -> None:
        content = edit.model_dump_json()
        self._database.execute("REPLACE INTO edits VALUES (?, ?)", (edit.id, content))
        if answers:
            table = pack(StoredAttempts("upload", answers))
            self._database.execute("REPLACE INTO uploads VALUES (?, ?)", (edit.id, table))

    def _delete(self, id: str) -> None:
        for table in "edits", "uploads":
            self._database.execute(f"DELETE FROM {table} WHERE id = ?", (id,))
        self._tables.pop(id, None)

    def _record(self, author: str, classroom: str | None, text: str) -> None:
        row = _new_id(), time.time(), author, classroom, text
        self._database.execute("INSERT INTO acts VALUES (?, ?, ?, ?, ?)", row)
