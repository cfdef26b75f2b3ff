"""The syncs that were asked for, by a person or by the clock, and when the next is due."""

import sqlite3
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from fedtutor_common.errors import Fault, InputError
from fedtutor_common.schema import Schema
from fedtutor_server.jobs.timetable import Timetable

USUAL_TIME = "01:00"
TABLES = [
    "CREATE TABLE sync_turns (number INTEGER PRIMARY KEY, record TEXT NOT NULL)",
    "CREATE TABLE sync_timetable (record TEXT NOT NULL)",
]


class SyncJob(Schema):
    number: int
    asked_at: float
    started: bool = False
    """The coordinator has taken it up, so answers that come later may miss it."""
    ended_at: float | None = None
    status: str = "Queued."
    """One line on whom it waits for, or on what came of it."""
    failed: bool = False
    schools: int = 0
    """The number of schools in its sums."""
    faults: dict[str, Fault] = {}
    """Why a school's answers, or some of them, stayed out."""
    withdrawn: bool = False


class SyncSchedule(Schema):
    timetable: Timetable | None = None
    """None if syncs happen only when a person asks."""
    next_turn: float | None = None

    @classmethod
    def of(cls, every: str | None = None, at: str | None = None) -> "SyncSchedule":
        """`every` and `at` are as for `Timetable.parse`. Without either, it is daily at
        `USUAL_TIME`."""
        timetable = Timetable.parse(every or "day", at if every else at or USUAL_TIME, time.time())
        return cls(timetable=timetable, next_turn=timetable.first)


class SyncQueue:
    """Its tables are in the run store, whose `transaction` it is given."""

    def __init__(
        self, database: sqlite3.Connection, transaction: Callable[[], AbstractContextManager[None]]
    ) -> None:
        self._database, self._transaction = database, transaction

    def ask(self) -> SyncJob:
        """Queue a sync, unless one is waiting to begin."""
        with self._transaction():
            last = self.latest(1)
            if last and not (last[0].started or last[0].ended_at):
                return last[0]
            return self._put(
                SyncJob(number=last[0].number + 1 if last else 1, asked_at=time.time())
            )

    def latest(self, count: int = -1) -> list[SyncJob]:
        """Newest first."""
        return self._select("TRUE ORDER BY number DESC LIMIT ?", count)

    def open(self) -> list[SyncJob]:
        """Those that have not ended, oldest first."""
        return self._select("json_extract(record, '$.ended_at') IS NULL ORDER BY number")

    def find(self, number: int) -> SyncJob:
        for job in self._select("number = ?", number):
            return job
        raise InputError(f"There is no sync {number}; see `fedtutor run sync --list`.")

    def update(self, number: int, **changes: Any) -> SyncJob:
        with self._transaction():
            return self._put(self.find(number).model_copy(update=changes))

    def schedule(self) -> SyncSchedule | None:
        """None until a coordinator has run in this folder, or a person has set it."""
        row = self._database.execute("SELECT record FROM sync_timetable").fetchone()
        return SyncSchedule.model_validate_json(row[0]) if row else None

    def set_schedule(self, schedule: SyncSchedule) -> None:
        with self._transaction():
            query = "REPLACE INTO sync_timetable (rowid, record) VALUES (1, ?)"
            self._database.execute(query, (schedule.model_dump_json(),))

    def _put(self, job: SyncJob) -> SyncJob:
        row = job.number, job.model_dump_json()
        self._database.execute("REPLACE INTO sync_turns VALUES (?, ?)", row)
        return job

    def _select(self, condition: str, *values: object) -> list[SyncJob]:
        rows = self._database.execute(f"SELECT record FROM sync_turns WHERE {condition}", values)
        return [SyncJob.model_validate_json(record) for (record,) in rows]
