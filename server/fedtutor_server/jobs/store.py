"""The run store: one SQLite file, and a model file for each run that has ended with one.

It is also how the coordinator's processes talk: `fedtutor run` queues and stops runs here, the
ServerApp records its progress here, and the dashboard reads it.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedtutor_common.errors import InputError
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.messages import Setup, pack, unpack
from fedtutor_common.protocol.modelfile import ModelFile, SharedModel
from fedtutor_common.protocol.run_names import new_run_id
from fedtutor_common.runtime.files import open_database
from fedtutor_common.settings.run import RunSettings
from fedtutor_server.jobs.history import Phase, Run, TrainingBasis
from fedtutor_server.jobs.migrations import MIGRATIONS
from fedtutor_server.jobs.rounds_summary import RoundsSummary
from fedtutor_server.jobs.sync_queue import SyncQueue
from fedtutor_server.jobs.timetable import RetrainingSchedule
from fedtutor_server.training.ledger import Ledger, Write
from fedtutor_server.training.results import Round, Validation
from fedtutor_server.training.rounds import RoundStep, TrainingState

RUN_STORE_FILE = "runs.sqlite"
SCHEDULED_MODELS_KEPT = 5
"""Of the timetable's runs, this many of the latest keep their models, as do the latest adopted."""
ROUNDS_AT_ONCE = 20
"""A whole run's records could take hundreds of megabytes."""
_IS_OPEN = "json_extract(record, '$.phase') IN ('queued', 'running', 'waiting')"

log = logging.getLogger(__name__)


class RunStore:
    """Use one instance from one thread at a time. Any number of processes may open the folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._database = open_database(folder / RUN_STORE_FILE, MIGRATIONS)
        self.sync_queue = SyncQueue(self._database, self.transaction)

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All changes in the block are made together, or not at all. Blocks may be nested."""
        if self._database.in_transaction:
            yield
            return
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            yield

    def queue(
        self,
        settings: RunSettings,
        *,
        curriculum: Catalogue | None = None,
        start_from: str | None = None,
        note: str = "",
        scheduled: bool = False,
    ) -> Run:
        """Add a run to the queue.

        Args:
            settings: The run's settings.
            curriculum: Its catalogue. By default, that of `start_from`, or else the sites' common
                ids.
            start_from: The id of the run whose model it continues.
            note: Shown with the run, such as that its data is generated.
            scheduled: Whether the timetable queued it. Such a run's model may be deleted later.
        """
        with self.transaction():
            number, now = self._value("SELECT COUNT(*) + 1 FROM runs"), time.time()
            run = Run(
                id=new_run_id(number, now),
                settings=settings,
                curriculum=curriculum,
                start_from=start_from,
                note=note,
                scheduled=scheduled,
                created_at=now,
            )
            row = run.id, run.model_dump_json(), self.revision() + 1
            self._database.execute("INSERT INTO runs VALUES (?, ?, ?)", row)
        return run

    def revision(self) -> int:
        """It rises with every change to a run."""
        return int(self._value("SELECT MAX(revision) FROM runs") or 0)

    def runs(self, *, changed_after: int = 0) -> list[Run]:
        """Oldest first. `changed_after` is an earlier `revision`."""
        return self._select("revision > ? ORDER BY rowid", changed_after)

    def run(self, run_id: str) -> Run:
        for run in self._select("id = ?", run_id):
            return run
        raise InputError(f"There is no run '{run_id}'; see `fedtutor run list`.")

    def find(self, run: str) -> Run:
        """By its number or its id."""
        ids = [run_id for (run_id,) in self._database.execute("SELECT id FROM runs ORDER BY rowid")]
        return self.run({str(number): i for number, i in enumerate(ids, start=1)}.get(run, run))

    def open_runs(self) -> list[Run]:
        """Those that have not ended, oldest first."""
        return self._select(f"{_IS_OPEN} ORDER BY rowid")

    def next_run(self) -> Run | None:
        """The oldest that has not ended. A run that was asked to stop goes first."""
        order = f"ORDER BY {_field('stop_requested')} DESC, rowid LIMIT 1"
        return next(iter(self._select(f"{_IS_OPEN} {order}")), None)

    def current(self) -> Run | None:
        """The run of the current model, which is the last that was adopted and not withdrawn."""
        return next(iter(self._adopted(1)), None)

    def last(self) -> Run | None:
        return next(iter(self._select("TRUE ORDER BY rowid DESC LIMIT 1")), None)

    def last_finished(self) -> Run | None:
        found = self._select(f"{_field('phase')} = 'finished' ORDER BY rowid DESC LIMIT 1")
        return next(iter(found), None)

    def withdrawn(self) -> tuple[str, ...]:
        query = f"SELECT id FROM runs WHERE {_field('withdrawn')} ORDER BY rowid"
        return tuple(run_id for (run_id,) in self._database.execute(query))

    def curriculum_of(self, run: Run) -> Catalogue | None:
        while run.curriculum is None and run.start_from:
            run = self.run(run.start_from)
        return run.curriculum

    def update(self, run_id: str, **changes: Any) -> Run:
        with self.transaction():
            run = self.run(run_id).model_copy(update=changes)
            query = "UPDATE runs SET record = ?, revision = ? WHERE id = ?"
            self._database.execute(query, (run.model_dump_json(), self.revision() + 1, run_id))
        return run

    def end(self, run_id: str, phase: Phase, status: str, **changes: Any) -> None:
        ended = {"phase": phase, "status": status, "ended_at": time.time(), "faults": {}}
        summary = self.rounds_summary(run_id).to_json()
        with self.transaction():
            self._put("digests", run_id, summary)
            self.update(run_id, **ended | changes)
            self._prune()

    def ledger(self, write: Write = lambda change: change()) -> Ledger:
        return Ledger(self._database, write)

    def schedule(self) -> RetrainingSchedule | None:
        record = self._value("SELECT record FROM schedule")
        return RetrainingSchedule.model_validate_json(record) if record else None

    def next_turn(self) -> float | None:
        """When the next scheduled run is due. It does not read the curriculum, which may be
        large."""
        turn: float | None = self._value("SELECT next_turn FROM schedule")
        return turn

    def set_schedule(self, schedule: RetrainingSchedule | None) -> None:
        with self.transaction():
            self._database.execute("DELETE FROM schedule")
            if schedule:
                self._put("schedule", schedule.next_turn, schedule.model_dump_json())

    def update_schedule(self, read: RetrainingSchedule, **changes: Any) -> None:
        """Apply `changes`, unless the stored schedule is no longer the one that was `read`."""
        with self.transaction():
            if self.schedule() == read:
                self.set_schedule(read.model_copy(update=changes))

    def rounds(self, run_id: str, *, after: int = 0, limit: int = -1) -> list[Round]:
        query = "SELECT record FROM rounds WHERE run = ? AND number > ? ORDER BY number LIMIT ?"
        rows = self._database.execute(query, (run_id, after, limit))
        return [Round.model_validate_json(record) for (record,) in rows]

    def rounds_summary(self, run_id: str, so_far: RoundsSummary | None = None) -> RoundsSummary:
        """The summary of all the run's rounds. Given one `so_far`, only later rounds are added
        to it."""
        if so_far is None or not so_far.timings:
            row = self._database.execute("SELECT record FROM digests WHERE run = ?", (run_id,))
            so_far = next((RoundsSummary.from_json(record) for (record,) in row), RoundsSummary())
        while records := self.rounds(run_id, after=so_far.last_round, limit=ROUNDS_AT_ONCE):
            for record in records:
                so_far.add(record)
        return so_far

    def validations(self, run_id: str, *, after: int = -1) -> list[Validation]:
        query = "SELECT record FROM validations WHERE run = ? AND round > ? ORDER BY round"
        rows = self._database.execute(query, (run_id, after))
        return [Validation.model_validate_json(record) for (record,) in rows]

    def save_setup(self, setup: Setup, progress: TrainingState) -> None:
        known = setup.catalogue
        basis = TrainingBasis(
            skills=len(known.skills),
            problems=len(known.problems),
            noised=setup.settings.noised,
            synced_until=max((sync.time for sync in setup.syncs), default=0),
        )
        with self.transaction():
            self.update(setup.run, basis=basis)
            self._put("setups", setup.run, pack(setup))
            self._put("checkpoints", setup.run, pack(progress))

    def save_step(self, run_id: str, step: RoundStep) -> None:
        """The checkpoint and the history move on together, or not at all."""
        progress = step.progress
        with self.transaction():
            self._put("checkpoints", run_id, pack(progress))
            if step.round:
                self._put("rounds", run_id, step.round.number, step.round.model_dump_json())
            if scored := step.validation:
                self._put("validations", run_id, scored.round, scored.model_dump_json())
            examples = max(self.run(run_id).examples, step.round.examples if step.round else 0)
            self.update(
                run_id, round=progress.round, best_round=progress.best_round, examples=examples
            )

    def checkpoint(self, run_id: str) -> tuple[Setup, TrainingState] | None:
        query = "SELECT setup, progress FROM setups JOIN checkpoints USING (run) WHERE run = ?"
        row = self._database.execute(query, (run_id,)).fetchone()
        if row is None:
            return None
        return Setup.model_validate(unpack(row[0])), TrainingState.model_validate(unpack(row[1]))

    def latest_prepared(self) -> str | None:
        """The id of the last run that has agreed on a catalogue."""
        run_id: str | None = self._value("SELECT run FROM setups ORDER BY rowid DESC LIMIT 1")
        return run_id

    def catalogue(self, run_id: str) -> Catalogue:
        checkpoint = self.checkpoint(run_id)
        return checkpoint[0].catalogue if checkpoint else Catalogue()

    def model_path(self, run_id: str) -> Path:
        return self.folder / "models" / f"{run_id}.safetensors"

    def shared_model(self, run: Run) -> SharedModel | None:
        """The run's model as a message. None, with a line in the log, if its file is lost or
        damaged."""
        try:
            return SharedModel.of(ModelFile.load(self.model_path(run.id)))
        except InputError as error:
            log.error("The model of run %s cannot be sent. %s", run.name, error)
            return None

    def trainers(self, setup: Setup) -> tuple[str, ...]:
        """The schools in a run's statistics or, if its model has none, in any of its rounds."""
        if setup.counted:
            return setup.counted[0]
        return tuple(
            sorted(
                name for name, site in self.rounds_summary(setup.run).sites.items() if site.rounds
            )
        )

    def _adopted(self, count: int) -> list[Run]:
        """The latest first."""
        return self._select(
            f"{_field('phase')} IN ('finished', 'stopped') AND {_field('verdict.adopted')} "
            f"AND {_field('withdrawn')} IS NOT 1 AND {_field('pruned')} IS NOT 1 "
            "ORDER BY rowid DESC LIMIT ?",
            count,
        )

    def _prune(self) -> None:
        """Drop ended runs' checkpoints, and old models of the timetable. All history stays."""
        open_runs = self.open_runs()
        needed = {run.id for run in open_runs} | {self.latest_prepared()}
        for (run_id,) in self._database.execute("SELECT run FROM setups").fetchall():
            for table in ("setups", "checkpoints") if run_id not in needed else ():
                self._database.execute(f"DELETE FROM {table} WHERE run = ?", (run_id,))
        needed |= {run.start_from for run in open_runs}
        needed |= {run.id for run in self._adopted(SCHEDULED_MODELS_KEPT)}
        scheduled = f"{_field('scheduled')} AND {_field('pruned')} IS NOT 1 ORDER BY rowid DESC"
        for run in self._select(scheduled)[SCHEDULED_MODELS_KEPT:]:
            if run.id not in needed:
                self.update(run.id, pruned=True)
                self.model_path(run.id).unlink(missing_ok=True)

    def _select(self, condition: str, *values: object) -> list[Run]:
        rows = self._database.execute(f"SELECT record FROM runs WHERE {condition}", values)
        return [Run.model_validate_json(record) for (record,) in rows]

    def _value(self, query: str) -> Any:
        row = self._database.execute(query).fetchone()
        return row[0] if row else None

    def _put(self, table: str, *row: object) -> None:
        self._database.execute(f"REPLACE INTO {table} VALUES ({', '.join('?' * len(row))})", row)


def _field(path: str) -> str:
    return f"json_extract(record, '$.{path}')"
