"""Stores what the school's sources send: answers, new marks, uses of resources, and erasures.

A source writes a batch of entries with `Journal.write`. A reader remembers its `Position`, and asks
for the entries that have come since, whichever process wrote them.
"""

import hashlib
import json
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from fedtutor_client.answers.links import StudentIdLinks
from fedtutor_client.answers.migrations import MIGRATIONS
from fedtutor_client.answers.rows import (
    ROW_COLUMNS,
    AttemptRow,
    Entries,
    FirstResourceUse,
    Label,
    RecordedAnswer,
    Revision,
    RosterEntry,
    Sitting,
    Statement,
)
from fedtutor_client.answers.types import Conflict, Erased
from fedtutor_client.folder import JOURNAL_FILE
from fedtutor_common.runtime.files import open_database, scrub

COLUMNS = {
    "answers": ", ".join([*ROW_COLUMNS, *RecordedAnswer._fields[1:]]),
    "revisions": ", ".join(Revision._fields),
    "uses": ", ".join(FirstResourceUse._fields),
    "labels": ", ".join(Label._fields),
    "rosters": ", ".join(RosterEntry._fields),
}
PLATFORM_COLUMNS = {
    "statements": ", ".join(Statement._fields),
    "voided": "answer",
    "sittings": ", ".join(Sitting._fields),
}
_IN_JSON_LIST = "IN (SELECT value FROM json_each(?))"
_POSITION = "SELECT name, seq FROM sqlite_sequence"


class Position(NamedTuple):
    """A point in the journal, given by the sequence number of the last entry of each kind."""

    answers: int = 0
    revisions: int = 0
    uses: int = 0
    labels: int = 0
    rosters: int = 0
    erased: int = 0


BeforeCommitCallback = Callable[[Position, Position], None]
"""A callback that gets the positions before and after a change, before readers can see it."""


class Journal:
    """The SQLite database of a school's live answers, rosters and erasures.

    Each change is on the disk when its method returns. Threads and processes may share it.

    Args:
        folder: The site's folder. Without one, the journal is kept in memory.

    Example:
        >>> journal = Journal(None)
        >>> seen = journal.position()
        >>> _ = journal.write(Entries(uses=[Use("4711", "video-3", after=12)]))
        >>> journal.between(seen, journal.position()).uses
        [Use(student='4711', resource='video-3', after=12)]
    """

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        path = folder / JOURNAL_FILE if folder else Path(":memory:")
        if folder and not path.exists():
            path.touch(mode=0o600)
        self._writer, self._writing = open_database(path, MIGRATIONS), threading.RLock()
        self._writer.execute("PRAGMA secure_delete = ON")
        # With a connection of their own, readers do not wait while a batch is synced to the disk.
        self._reader = open_database(path, MIGRATIONS) if folder else self._writer
        self._reading = threading.RLock() if folder else self._writing
        # Every request asks for the position, and must not wait for a long read either.
        self._poller = open_database(path, MIGRATIONS) if folder else self._writer
        self._polling = threading.RLock() if folder else self._writing
        self._salts: list[bytes] = [salt for (salt,) in self._read("SELECT salt FROM salt")]
        self._erased: tuple[int, set[bytes]] = 0, set()

    def close(self) -> None:
        with self._writing, self._reading, self._polling:
            self._poller.close()
            self._reader.close()
            self._writer.close()

    def write(self, entries: Entries, announce: BeforeCommitCallback | None = None) -> list[bool]:
        """Store all of the entries or none. Returns, for each answer, whether it is new.

        Answers without a time get the current time, a microsecond apart so that they keep their
        order. An answer that repeats a stored one changes nothing. Raises `Erased` for an erased
        student, or `Conflict` if an answer's id is taken.
        """
        answers, now = entries.answers, time.time()
        cells = [
            (*row[:5], row.time or now + index * 1e-6, *row[6:], until, then, follows)
            for index, (row, until, then, follows) in enumerate(answers)
        ]
        with self._transaction(announce):
            self._refuse_erased(entries)
            before = self.position()
            added = self._insert("INSERT", "answers", cells, "ON CONFLICT DO NOTHING")
            new = (
                [True] * added
                if added == len(answers)
                else self._which_are_new(answers, before.answers)
            )
            if answers and before.revisions:
                self._refuse_revised(answers, before.answers)
            self._insert("REPLACE", "revisions", entries.revisions)
            self._insert("INSERT", "uses", entries.uses, "ON CONFLICT DO NOTHING")
            self._insert("REPLACE", "labels", entries.labels)
            self._retract(entries.retracted)
            self._insert("INSERT", "rosters", entries.rosters, "ON CONFLICT DO NOTHING")
            self._insert("REPLACE", "statements", entries.statements)
            self._insert("INSERT OR IGNORE", "voided", [(each,) for each in entries.voided])
            self._insert("REPLACE", "sittings", entries.sittings)
            # The rest of a deleted answer stays, to recognise a retry or a copy in the export.
            self._writer.executemany(
                "UPDATE answers SET code = NULL, error = NULL, response = NULL "
                "WHERE student = ? AND answer = ?",
                [each[:2] for each in entries.revisions if each.correct is None],
            )
        return new

    def position(self) -> Position:
        with self._polling:
            return Position(**dict(self._poller.execute(_POSITION).fetchall()))

    def between(self, start: Position, end: Position) -> Entries:
        """Return the entries after `start`, up to and including `end`."""
        answers, revisions, uses, labels = (
            self._select(table, "number > ? AND number <= ?", first, last) if first < last else []
            for table, first, last in zip(Entries._fields[:4], start, end, strict=False)
        )
        return _entries(answers, revisions, uses)._replace(labels=list(map(Label._make, labels)))

    def labels(self, until: Position) -> Sequence[Label]:
        return self.between(Position(), Position(labels=until.labels)).labels

    def rosters(self) -> list[RosterEntry]:
        return list(map(RosterEntry._make, self._select("rosters", "TRUE")))

    def of(self, ids: Sequence[str], until: Position) -> Entries:
        """Return the answers under a student's `ids` up to `until`, and all revisions and uses."""
        listed = json.dumps(ids)
        return _entries(
            self._select(
                "answers", f"student {_IN_JSON_LIST} AND number <= ?", listed, until.answers
            ),
            *(
                self._select(table, f"student {_IN_JSON_LIST}", listed)
                for table in ("revisions", "uses")
            ),
        )

    def has(self, row: AttemptRow) -> bool:
        """Whether the row's student has recorded an answer under the row's id."""
        return bool(self._select("answers", "student = ? AND answer = ?", row.student, row.answer))

    def statements(self, ids: Iterable[str]) -> tuple[dict[str, Statement], set[str]]:
        """Look up xAPI statements. Returns the stored ones by id, and the ids of voided ones."""
        listed, columns = json.dumps([*ids]), PLATFORM_COLUMNS["statements"]
        stored = self._read(f"SELECT {columns} FROM statements WHERE id {_IN_JSON_LIST}", listed)
        voided = self._read(f"SELECT answer FROM voided WHERE answer {_IN_JSON_LIST}", listed)
        return {row[0]: Statement._make(row) for row in stored}, {id for (id,) in voided}

    def statements_like(self, row: AttemptRow) -> list[Statement]:
        """Return the unvoided statements with this row's student, problem, time, mark and
        response."""
        query = """
            SELECT id, statements.student, statements.answer, has_own_id
            FROM answers CROSS JOIN statements ON id = answers.answer
            WHERE answers.student = ? AND time = ? AND problem = ? AND correct = ? AND score IS ?
            AND (response IS NULL OR response IS ?) AND id NOT IN voided ORDER BY number"""
        cells = row.student, row.time, row.problem, row.correct, row.score, row.response
        return list(map(Statement._make, self._read(query, *cells)))

    def sittings(self, source: str, quiz: int, state: str | None = None) -> list[Sitting]:
        """Return a quiz's sittings that are in `state`, or all of them if `state` is None.

        Args:
            source: The address of the platform.
            quiz: The platform's id for the quiz.
            state: One of the values of `SittingState`.
        """
        query = f"SELECT {PLATFORM_COLUMNS['sittings']} FROM sittings WHERE source = ? AND quiz = ?"
        query += " AND state = ?" * bool(state)
        return list(map(Sitting._make, self._read(query, source, quiz, *filter(None, [state]))))

    def marks(self, student: str, answers: Iterable[str]) -> dict[str, Revision]:
        """Return the current mark and key for each of these answer ids that is recorded."""
        query = f"""SELECT student, answer,
            iif(revisions.number IS NULL, answers.correct, revisions.correct),
            iif(revisions.number IS NULL, answers.score, revisions.score),
            NULL, coalesce(revisions.key, answers.key)
            FROM answers LEFT JOIN revisions USING (student, answer)
            WHERE student = ? AND answer {_IN_JSON_LIST}"""
        found = _entries([], self._read(query, student, json.dumps([*answers])), []).revisions
        return {each.answer: each for each in found}

    def sitting_counts(self, source: str) -> dict[str, int]:
        """Return the number of the source's sittings in each state."""
        query = "SELECT state, count(*) FROM sittings WHERE source = ? GROUP BY state"
        return dict(self._read(query, source))

    def unmarked(self) -> dict[str, int]:
        """Return, for each student, the number of answers that arrived without a mark."""
        query = """SELECT student, sum(answers) FROM (
            SELECT student, 1 AS answers FROM statements WHERE answer IS NULL AND id NOT IN voided
            UNION ALL SELECT student, unmarked FROM sittings WHERE unmarked > 0) GROUP BY student"""
        return dict(self._read(query))

    def is_revised(self, row: AttemptRow) -> bool:
        """Whether the answer under the row's id was corrected or deleted."""
        where = "student = ? AND answer = ?"
        return bool(self._select("revisions", where, row.student, row.answer))

    def cursor(self, source: str) -> str | None:
        """Return the saved record of how far `source` has been read.

        It is kept in the journal so that, if the answers are lost, the source is read again.
        """
        found = self._read("SELECT cursor FROM cursors WHERE source = ?", source)
        return found[0][0] if found else None

    def save_cursor(self, source: str, cursor: str) -> None:
        with self._transaction() as database:
            database.execute("REPLACE INTO cursors VALUES (?, ?)", (source, cursor))

    def latest_answer_time(self, student: str, until: Position) -> float:
        """Return the greatest `RecordedAnswer.time` of a student's answers up to `until`, or 0."""
        query = (
            "SELECT max(max(time, iif(follows, exported_until, 0))) FROM answers "
            "WHERE student = ? AND number <= ?"
        )
        return self._read(query, student, until.answers)[0][0] or 0.0

    def students(self, *tables: str) -> set[str]:
        """Return the students who have entries in any of `tables`, which are `Entries` fields."""
        query = " UNION ".join(f"SELECT DISTINCT student FROM {table}" for table in tables)
        return {student for (student,) in self._read(query)}

    def questions(self, until: Position) -> list[tuple[str | None, str | None, int]]:
        """Return each problem and set of skills as it was sent, with its number of answers."""
        return self._read(
            "SELECT problem, skills, count(*) FROM answers WHERE number <= ? "
            "GROUP BY problem, skills ORDER BY min(number)",
            until.answers,
        )

    def erase(
        self, student: str, names: Iterable[str], announce: BeforeCommitCallback | None = None
    ) -> None:
        """Delete the entries under all of the student's ids.

        Only salted hashes of those ids and of `names` are kept. `erasure.finish` cleans the site's
        other files.

        Args:
            student: Any of the student's ids.
            names: The ids of the skills and problems that no other student has used.
            announce: Called before readers can see the change.
        """
        with self._transaction(announce) as database:
            ids = StudentIdLinks(self.rosters()).ids(student)
            for table in *COLUMNS, "statements":
                database.execute(
                    f"DELETE FROM {table} WHERE student {_IN_JSON_LIST}", (json.dumps(ids),)
                )
            database.execute(
                "UPDATE sittings SET state = 'left out', student = '', marks = '{}', unmarked = 0 "
                f"WHERE student {_IN_JSON_LIST}",
                (json.dumps(ids),),
            )
            database.execute(
                "DELETE FROM labels WHERE student = '' AND problem NOT IN "
                "(SELECT problem FROM answers WHERE problem NOT NULL)"
            )
            digests = [(self._digest(id),) for id in {*ids} - self.erased(ids)]
            database.executemany("INSERT INTO erased (digest) VALUES (?)", digests)
            self._erase_names(names)

    def is_erased(self, student: str) -> bool:
        return bool(self.erased([student]))

    def erased(self, students: Iterable[str]) -> set[str]:
        """Return the ids in `students` that were erased."""
        if (count := self.position().erased) != self._erased[0]:
            self._erased = count, {digest for (digest,) in self._read("SELECT digest FROM erased")}
        return self._with_digest_in(students, self._erased[1])

    def erased_names(self, names: Iterable[str]) -> set[str]:
        """Return the skill and problem ids in `names` that only erased students had."""
        digests = {digest for (digest,) in self._read("SELECT digest FROM erased_names")}
        return self._with_digest_in(names, digests, b"name")

    def update_erased_names(self, *, erased: Iterable[str], in_use: Iterable[str]) -> None:
        """Update the record of the skills and problems that only erased students had.

        Args:
            erased: Skill and problem ids to add to the record.
            in_use: Ids that other students now use, which are removed from the record.
        """
        back = self.erased_names(in_use)
        digests = [(self._digest(name, b"name", salt),) for name in back for salt in self._salts]
        with self._transaction() as database:
            self._erase_names(erased)
            database.executemany("DELETE FROM erased_names WHERE digest = ?", digests)

    def pseudonym(self, text: str, purpose: str) -> str:
        """Return a salted hash of `text`, which nobody can compute without the site's folder.

        Args:
            text: What the pseudonym replaces.
            purpose: A label of up to 16 bytes. Each purpose gives different pseudonyms.
        """
        return self._digest(text, purpose.encode()).hex()

    def is_clean(self, place: str) -> bool:
        """Whether `mark_clean` has been called for `place` since the last erasure."""
        done = self._read("SELECT erasures FROM cleaned WHERE place = ?", place)
        return self.position().erased <= (done[0][0] if done else 0)

    def mark_clean(self, place: str, erasures: int) -> None:
        """Record that a place no longer holds erased students' data.

        Args:
            place: The name of what was cleaned, such as "files" or "journal".
            erasures: The value of `Position.erased` when the cleaning began, or 0 if it failed.
        """
        with self._transaction() as database:
            database.execute("REPLACE INTO cleaned VALUES (?, ?)", (place, erasures))

    def scrub(self) -> bool:
        """Remove all traces of deleted entries from the disk. False if a reader prevents it."""
        with self._writing:
            return scrub(self._writer)

    def _refuse_erased(self, entries: Entries) -> None:
        students = [each.row.student for each in entries.answers]
        others = [each.student for each in entries.revisions] + [u.student for u in entries.uses]
        others += [label.student for label in entries.labels] + [
            s.student for s in entries.sittings
        ]
        others += [each.student for each in entries.rosters]
        if erased := self.erased({*students, *others}):
            raise Erased(next((i for i, who in enumerate(students) if who in erased), None))

    def _retract(self, entries: Sequence[RosterEntry]) -> None:
        if entries:
            self._writer.executemany(
                "DELETE FROM rosters WHERE student = ? AND source = ? AND field = ? AND value = ?",
                entries,
            )
            # Readers look at the position alone, which a deletion does not move.
            self._writer.execute("UPDATE sqlite_sequence SET seq = seq + 1 WHERE name = 'rosters'")

    def _refuse_revised(self, answers: Sequence[RecordedAnswer], after: int) -> None:
        """Raise `Conflict` if a newly inserted answer has an id that already has a revision.

        The revision would at once delete the answer, or give it another answer's mark.
        """
        query = (
            "SELECT student, answer FROM answers CROSS JOIN revisions USING (student, answer) "
            "WHERE answers.number > ?"
        )
        if taken := self._writer.execute(query, (after,)).fetchone():
            index = [(each.row.student, each.row.answer) for each in answers].index(taken)
            raise Conflict("An answer with this id was corrected or deleted; use a new id.", index)

    def _which_are_new(self, answers: Sequence[RecordedAnswer], after: int) -> list[bool]:
        """Return whether each answer was inserted after the sequence number `after`.

        Raises `Conflict` if an answer differs from the stored answer that has its id.
        """
        query = f"""
            SELECT answers.number, revisions.number NOT NULL AND revisions.correct IS NULL,
            {", ".join(f"answers.{column}" for column in ROW_COLUMNS)}
            FROM answers LEFT JOIN revisions USING (student, answer)
            WHERE student = ? AND answer = ?"""
        new, seen = [], set()
        for index, (row, *_) in enumerate(answers):
            number, deleted, *cells = self._writer.execute(
                query, (row.student, row.answer)
            ).fetchone()
            stored = AttemptRow._make(cells)
            row = row._replace(code=stored.code, error=stored.error) if deleted else row
            # A deleted answer has no stored response, and nor has one from an earlier release.
            if stored.response is None:
                row = row._replace(response=None)
            if stored != row._replace(time=row.time or stored.time):
                raise Conflict(
                    "The student has a different answer with this id; use a new id.", index
                )
            new.append(number > after and number not in seen)
            seen.add(number)
        return new

    def _erase_names(self, names: Iterable[str]) -> None:
        digests = [(self._digest(name, b"name"),) for name in names]
        self._writer.executemany("INSERT OR IGNORE INTO erased_names VALUES (?)", digests)

    def _with_digest_in(
        self, texts: Iterable[str], digests: set[bytes], purpose: bytes = b""
    ) -> set[str]:
        """Return the texts whose digest, with any of the journal's salts, is in `digests`.

        A journal has a second salt if a restore has merged it with a newly created journal.
        """
        pairs = ((text, salt) for text in texts for salt in self._salts) if digests else ()
        return {text for text, salt in pairs if self._digest(text, purpose, salt) in digests}

    def _digest(self, text: str, purpose: bytes = b"", salt: bytes | None = None) -> bytes:
        key, data = salt or self._salts[0], text.encode(errors="surrogatepass")
        return hashlib.blake2b(data, key=key, person=purpose, digest_size=16).digest()

    @contextmanager
    def _transaction(
        self, announce: BeforeCommitCallback | None = None
    ) -> Iterator[sqlite3.Connection]:
        with self._writing, self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            before = Position(**dict(self._writer.execute(_POSITION)))
            yield self._writer
            if announce:
                announce(before, Position(**dict(self._writer.execute(_POSITION))))

    def _insert(self, verb: str, table: str, rows: Sequence[Any], clause: str = "") -> int:
        if not rows:
            return 0
        marks, columns = ", ".join("?" * len(rows[0])), (COLUMNS | PLATFORM_COLUMNS)[table]
        statement = f"{verb} INTO {table} ({columns}) VALUES ({marks}) {clause}"
        return self._writer.executemany(statement, rows).rowcount

    def _select(self, table: str, condition: str, *values: object) -> list[Any]:
        query = f"SELECT {COLUMNS[table]} FROM {table} WHERE {condition} ORDER BY number"
        return self._read(query, *values)

    def _read(self, query: str, *values: object) -> list[Any]:
        with self._reading:
            return self._reader.execute(query, values).fetchall()


def _entries(answers: list[Any], revisions: list[Any], uses: list[Any]) -> Entries:
    """Convert database rows to `Entries`. SQLite returns booleans as 0 and 1."""
    truth = {None: None, 0: False, 1: True}
    return Entries(
        [
            RecordedAnswer(
                AttemptRow._make((c[0], truth[c[1]], *c[2:10], truth[c[10]], *c[11:14])), *c[14:]
            )
            for c in answers
        ],
        [Revision(who, answer, truth[correct], *rest) for who, answer, correct, *rest in revisions],
        list(map(FirstResourceUse._make, uses)),
    )
