"""What a learning platform has told the school: answers, resources used, and students erased."""

import hashlib
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from fedtutor_client.answers.merging import ROW_COLUMNS, Export, Recorded, Row, replace_students
from fedtutor_client.data.table import Attempts
from fedtutor_client.folder import JOURNAL_FILE, SiteHome
from fedtutor_common.runtime.files import open_database

_MIGRATIONS = [
    [
        """CREATE TABLE answers (
            student TEXT NOT NULL, correct INTEGER NOT NULL, problem TEXT, skills TEXT,
            answer TEXT NOT NULL, time REAL NOT NULL, score REAL, assignment TEXT, class TEXT,
            code TEXT, compiled INTEGER, error TEXT, exported_until REAL NOT NULL,
            exported_then INTEGER NOT NULL, follows INTEGER NOT NULL,
            UNIQUE (student, answer))""",
        """CREATE TABLE uses (
            student TEXT NOT NULL, resource TEXT NOT NULL, after INTEGER NOT NULL,
            UNIQUE (student, resource))""",
        "CREATE TABLE erased (digest BLOB PRIMARY KEY)",
        "CREATE TABLE salt AS SELECT randomblob(32) AS salt",
    ]
]
_ANSWERS = f"SELECT {', '.join(ROW_COLUMNS)}, exported_until, exported_then, follows FROM answers"


class Use(NamedTuple):
    resource: str
    after: int
    """The answers that the student had given by then."""


class Journal:
    """Each change is on the disk when its method returns. One thread at a time may use it."""

    def __init__(self, folder: Path | None) -> None:
        """Without a folder, it is kept in memory."""
        path = folder / JOURNAL_FILE if folder else Path(":memory:")
        if folder and not path.exists():
            path.touch(mode=0o600)
        self._database = open_database(path, _MIGRATIONS)
        self._database.execute("PRAGMA secure_delete = ON")
        self._salt: bytes = self._database.execute("SELECT salt FROM salt").fetchone()[0]

    def close(self) -> None:
        self._database.close()

    def add(self, recorded: Recorded) -> Row | None:
        """Store an answer. If the student has one of that id, return that one instead."""
        row, cells = recorded.row, (*recorded.row, *recorded[1:])
        marks = ", ".join("?" * len(cells))
        with self._database:
            added = self._database.execute(
                f"INSERT INTO answers VALUES ({marks}) ON CONFLICT DO NOTHING", cells
            )
        if added.rowcount:
            return None
        return self._read("WHERE student = ? AND answer = ?", row.student, row.answer)[0].row

    def answers(self, student: str) -> list[Recorded]:
        return self._read("WHERE student = ?", student)

    def by_student(self) -> dict[str, list[Recorded]]:
        answers = defaultdict(list)
        for recorded in self._read(""):
            answers[recorded.row.student].append(recorded)
        return dict(answers)

    def members(self) -> list[tuple[str, str | None]]:
        """Each student who has answers, with each class that those name."""
        return self._database.execute("SELECT DISTINCT student, class FROM answers").fetchall()

    def users(self) -> list[str]:
        return [row[0] for row in self._database.execute("SELECT DISTINCT student FROM uses")]

    def version(self) -> int:
        """It changes when another connection writes."""
        return int(self._database.execute("PRAGMA data_version").fetchone()[0])

    def add_use(self, student: str, use: Use) -> None:
        """Only a student's first use of a resource is kept."""
        with self._database:
            statement = "INSERT INTO uses VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
            self._database.execute(statement, (student, *use))

    def uses(self, student: str) -> list[Use]:
        query = "SELECT resource, after FROM uses WHERE student = ? ORDER BY rowid"
        return list(map(Use._make, self._database.execute(query, (student,))))

    def erase(self, student: str) -> None:
        """All that stays is a salted hash of the id, which keeps them out of later exports."""
        with self._database:
            self._database.execute("DELETE FROM answers WHERE student = ?", (student,))
            self._database.execute("DELETE FROM uses WHERE student = ?", (student,))
            statement = "INSERT INTO erased VALUES (?) ON CONFLICT DO NOTHING"
            self._database.execute(statement, (self._digest(student),))
        self._database.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # The log holds their rows too.

    def is_erased(self, student: str) -> bool:
        query = "SELECT 1 FROM erased WHERE digest = ?"
        return self._database.execute(query, (self._digest(student),)).fetchone() is not None

    def _digest(self, student: str) -> bytes:
        return hashlib.blake2b(student.encode(), key=self._salt, digest_size=16).digest()

    def _read(self, condition: str, *values: str | None) -> list[Recorded]:
        found = []
        for *cells, until, then, follows in self._database.execute(
            f"{_ANSWERS} {condition} ORDER BY rowid", values
        ):
            row = Row._make(cells)
            compiled = None if row.compiled is None else bool(row.compiled)
            row = row._replace(correct=bool(row.correct), compiled=compiled)
            found.append(Recorded(row, until, then, bool(follows)))
        return found


def with_recorded(attempts: Attempts, folder: Path) -> Attempts:
    """A site's export, with the answers recorded in `folder` and without its erased students."""
    if not (folder / JOURNAL_FILE).exists():
        return attempts
    with closing(Journal(folder)) as journal:
        recorded = journal.by_student()
        erased = list(filter(journal.is_erased, attempts.frame["student"].cat.categories))
    if not recorded and not erased:
        return attempts
    export = Export(attempts)
    rows = [row for who, own in recorded.items() for row in export.merge(export.rows(who), own)]
    return replace_students(attempts, [*recorded, *erased], rows)


def load_attempts(home: SiteHome) -> Attempts:
    """What the site trains on: its export as it is now, brought up to date by its journal."""
    return with_recorded(home.read_export(), home.folder)
