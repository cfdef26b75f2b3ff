"""The run store: one SQLite file, and a model file for each run that has ended with one.

It is also how the coordinator's processes talk: `fedtutor run` queues and stops runs here, the
ServerApp records its progress here, and the dashboard reads it.
"""

import time
from pathlib import Path
from typing import Any

from fedtutor_common.errors import InputError
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.messages import Setup, pack, unpack
from fedtutor_common.runtime.files import open_database
from fedtutor_common.settings.run import RunSettings
from fedtutor_server.jobs.history import ENDED, Run
from fedtutor_server.jobs.migrations import MIGRATIONS
from fedtutor_server.training.results import Round, Validation
from fedtutor_server.training.rounds import Progress, Step


class RunStore:
    """Use one instance from one thread at a time. Any number of processes may open the folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._database = open_database(folder / "runs.sqlite", MIGRATIONS)

    def close(self) -> None:
        self._database.close()

    def queue(
        self,
        settings: RunSettings,
        *,
        curriculum: Catalogue | None = None,
        start_from: str | None = None,
        note: str = "",
    ) -> Run:
        now = time.time()  # Sites take the last id for the newest model, so ids must sort by time.
        run = Run(
            id=f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(now))}-{int(now % 1 * 2**16):04x}",
            settings=settings,
            curriculum=curriculum,
            start_from=start_from,
            note=note,
            created_at=now,
        )
        with self._database:
            self._database.execute(
                "INSERT INTO runs VALUES (?, ?)", (run.id, run.model_dump_json())
            )
        return run

    def runs(self, *, skip: int = 0) -> list[Run]:
        """Oldest first."""
        query = "SELECT record FROM runs ORDER BY rowid LIMIT -1 OFFSET ?"
        rows = self._database.execute(query, (skip,))
        return [Run.model_validate_json(record) for (record,) in rows]

    def run(self, run_id: str) -> Run:
        row = self._database.execute("SELECT record FROM runs WHERE id = ?", (run_id,)).fetchone()
        if row is None:
            raise InputError(f"There is no run '{run_id}'; see `fedtutor run list`.")
        return Run.model_validate_json(row[0])

    def next_run(self) -> Run | None:
        """The oldest that has not ended. A run that was asked to stop goes first."""
        row = self._database.execute(
            "SELECT record FROM runs WHERE json_extract(record, '$.phase') NOT IN (?, ?, ?) "
            "ORDER BY json_extract(record, '$.stop_requested') DESC, rowid LIMIT 1",
            ENDED,
        ).fetchone()
        return Run.model_validate_json(row[0]) if row else None

    def update(self, run_id: str, **changes: Any) -> Run:
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            return self._update(run_id, changes)

    def rounds(self, run_id: str, *, after: int = 0, limit: int = -1) -> list[Round]:
        query = "SELECT record FROM rounds WHERE run = ? AND number > ? ORDER BY number LIMIT ?"
        rows = self._database.execute(query, (run_id, after, limit))
        return [Round.model_validate_json(record) for (record,) in rows]

    def validations(self, run_id: str, *, after: int = -1) -> list[Validation]:
        query = "SELECT record FROM validations WHERE run = ? AND round > ? ORDER BY round"
        rows = self._database.execute(query, (run_id, after))
        return [Validation.model_validate_json(record) for (record,) in rows]

    def save_setup(self, setup: Setup, progress: Progress) -> None:
        with self._database:
            self._put("setups", setup.run, pack(setup))
            self._put("checkpoints", setup.run, pack(progress))

    def save_step(self, run_id: str, step: Step) -> None:
        """The checkpoint and the history move on together, or not at all."""
        progress = step.progress
        with self._database:
            self._put("checkpoints", run_id, pack(progress))
            if step.round:
                self._put("rounds", run_id, step.round.number, step.round.model_dump_json())
            if scored := step.validation:
                self._put("validations", run_id, scored.round, scored.model_dump_json())
            self._update(run_id, {"round": progress.round, "best_round": progress.best_round})

    def checkpoint(self, run_id: str) -> tuple[Setup, Progress] | None:
        query = "SELECT setup, progress FROM setups JOIN checkpoints USING (run) WHERE run = ?"
        row = self._database.execute(query, (run_id,)).fetchone()
        if row is None:
            return None
        return Setup.model_validate(unpack(row[0])), Progress.model_validate(unpack(row[1]))

    def latest_prepared(self) -> str | None:
        """The id of the last run that has agreed on a catalogue."""
        row = self._database.execute(
            "SELECT run FROM setups ORDER BY rowid DESC LIMIT 1"
        ).fetchone()
        return str(row[0]) if row else None

    def catalogue(self, run_id: str) -> Catalogue:
        checkpoint = self.checkpoint(run_id)
        return checkpoint[0].catalogue if checkpoint else Catalogue()

    def model_path(self, run_id: str) -> Path:
        return self.folder / "models" / f"{run_id}.safetensors"

    def _update(self, run_id: str, changes: dict[str, Any]) -> Run:
        run = self.run(run_id).model_copy(update=changes)
        query = "UPDATE runs SET record = ? WHERE id = ?"
        self._database.execute(query, (run.model_dump_json(), run_id))
        return run

    def _put(self, table: str, *row: object) -> None:
        self._database.execute(f"REPLACE INTO {table} VALUES ({', '.join('?' * len(row))})", row)
