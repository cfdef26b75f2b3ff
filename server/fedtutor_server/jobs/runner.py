"""Works through the queue of runs, one step and one checkpoint at a time.

All that a resume needs is in the store, so the process may be killed between any two lines.
"""

import logging
import secrets
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from fedtutor_common.errors import Fault, FedtutorError
from fedtutor_common.protocol.messages import Deliver, Setup
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_server.aggregation.backend import NoQuorum, SumLost
from fedtutor_server.aggregation.link import Link, LinkError
from fedtutor_server.aggregation.remote import Remote
from fedtutor_server.jobs.history import Phase, Run
from fedtutor_server.jobs.store import RunStore
from fedtutor_server.training import rounds
from fedtutor_server.training.results import Result
from fedtutor_server.training.rounds import Progress, Step

IDLE_SECONDS = 0.1
GRACE_SECONDS = 60
"""How long a run waits for every member, at its start and when it resumes."""
RESERVE_BYTES = 2**20

log = logging.getLogger(__name__)


@dataclass
class Backoff:
    """Asking again costs the sites work, and perhaps privacy budget, so the pauses grow."""

    most_seconds: float
    seconds: float = 0.1
    until: float = 0

    def extend(self) -> None:
        self.seconds = min(2 * self.seconds, self.most_seconds)
        self.until = time.monotonic() + self.seconds

    @property
    def over(self) -> bool:
        return time.monotonic() >= self.until


@dataclass
class _Job:
    """What is held in memory of the run in training."""

    id: str
    checkpoint: tuple[Setup, Progress] | None
    grace_until: float
    cut_short: str = ""
    """Why training ends before its last round, if nobody asked it to."""
    backoff: Backoff = field(default_factory=lambda: Backoff(60))
    moved_at: float = field(default_factory=time.monotonic)
    online: list[str] = field(default_factory=list)


class Runner:
    def __init__(self, folder: Path, link: Link) -> None:
        self._store, self._sites = RunStore(folder), Remote(link)
        self._reserve = folder / "reserve"
        self._job: _Job | None = None
        self._owed = {run.id: run.undelivered for run in self._store.runs() if run.undelivered}
        self._refusals: dict[tuple[str, str], Backoff] = {}
        self._keep_a_reserve()

    def serve(self) -> NoReturn:
        while True:
            if not self.work():
                time.sleep(IDLE_SECONDS)

    def work(self) -> bool:
        """Take the next step, if one can be taken now."""
        self._deliver()
        run = self._store.next_run()
        if run is None:
            return False
        if run.stop_requested and run.round == 0:
            self._end(run, "stopped", "Stopped before its first round ended, so it has no model.")
            return True
        if self._job is None or self._job.id != run.id:
            grace = min(GRACE_SECONDS, run.settings.round_timeout_seconds)
            self._job = _Job(run.id, self._store.checkpoint(run.id), time.monotonic() + grace)
            log.info("Run %s %s.", run.id, "resumes" if run.started_at else "starts")
            run = self._update(run, started_at=run.started_at or time.time())
        job = self._job
        try:
            if not run.stop_requested and self._holds_back(run, job):
                return False
            try:
                self._step(run, job)
                job.backoff, job.moved_at = Backoff(60), time.monotonic()
            except NoQuorum as shortfall:
                self._fall_short(self._store.run(run.id), job, shortfall)
        except LinkError:
            raise
        except FedtutorError as error:
            self._fail(run, job, str(error))
        except Exception as error:  # The run fails, since a restart would raise the same error.
            log.exception("Run %s met an unexpected error.", run.id)
            self._fail(run, job, f"{type(error).__name__}; the coordinator's log has the detail.")
        return True

    def _holds_back(self, run: Run, job: _Job) -> bool:
        online = list(self._sites.online())
        absent = [site for site in self._sites.members() if site not in online]
        if absent and time.monotonic() < job.grace_until:
            status = f"Waiting for {', '.join(absent)} to connect, for a minute at most."
            self._say(run, "waiting", status, dict.fromkeys(absent, Fault.NO_REPLY))
            return True
        job.grace_until = 0
        changed, job.online = online != job.online, online
        return not (changed or job.backoff.over)

    def _step(self, run: Run, job: _Job) -> None:
        if job.checkpoint is None:
            self._announce(run, job, "Agreeing on skills and problems.")
            earlier = run.start_from and ModelFile.load(self._store.model_path(run.start_from))
            prepared = rounds.prepare(
                run.id,
                run.settings,
                self._sites,
                curriculum=run.curriculum,
                start_from=earlier or None,
            )
            self._save_setup(job, *prepared)
            return
        setup, progress = job.checkpoint
        if rounds.needs_counts(setup):
            self._announce(run, job, "Summing statistics.")
            self._save_setup(job, rounds.count(setup, self._sites), progress)
        elif not progress.closed:
            self._announce(run, job, "Training.")
            last = run.stop_requested or bool(job.cut_short)
            self._save_step(job, rounds.advance(setup, progress, self._sites, last=last))
        else:
            self._announce(run, job, "Scoring the selected model.")
            self._conclude(run, job, rounds.finish(setup, progress, self._sites))

    def _announce(self, run: Run, job: _Job, status: str) -> None:
        """Show `status`, unless the run is waiting and this try will most likely fail too."""
        quorum = rounds.quorum_of(run.settings, len(self._sites.members()))
        if len(self._sites.online()) >= quorum and (job.backoff.until == 0 or not _heard(run)):
            self._say(run, "running", status, {})

    def _fall_short(self, run: Run, job: _Job, shortfall: NoQuorum) -> None:
        hopeless, hurried = self._hopeless(shortfall), run.stop_requested or bool(job.cut_short)
        if job.checkpoint and job.checkpoint[1].round > 0:
            progress = job.checkpoint[1]
            if progress.closed and (hurried or hopeless):
                return self._conclude(run, job, None, str(shortfall))
            if hurried or (hopeless and progress.round >= run.settings.last_round):
                return self._save_step(job, Step(_closed(run, progress), None, None))
            if hopeless and Fault.BUDGET_SPENT in shortfall.faults.values():
                job.cut_short = f"Ended after round {progress.round}: privacy budgets are spent."
                return None
        lost_for = time.monotonic() - job.moved_at if isinstance(shortfall, SumLost) else 0
        if hopeless or lost_for > run.settings.round_timeout_seconds:
            return self._fail(run, job, str(shortfall), faults=shortfall.faults)
        job.backoff.extend()
        return self._say(run, "waiting", str(shortfall), shortfall.faults)

    def _hopeless(self, shortfall: NoQuorum) -> bool:
        """Whether only a person could bring the quorum about."""
        members = self._sites.members()
        lasting = sum(not fault.temporary for fault in shortfall.faults.values())
        all_heard = lasting == len(shortfall.faults) and len(self._sites.online()) == len(members)
        return lasting > 0 and (len(members) - lasting < shortfall.needed or all_heard)

    def _conclude(self, run: Run, job: _Job, result: Result | None, remark: str = "") -> None:
        assert job.checkpoint
        self._save_model(job)
        delivered = tuple(sorted(result.sites)) if result else ()
        owed = tuple(site for site in self._sites.members() if site not in delivered)
        kept = f"Kept the model of round {job.checkpoint[1].best_round}"
        kept += "." if result and result.test else ", with no test score."
        self._end(
            run,
            "stopped" if run.stop_requested else "finished",
            " ".join(filter(None, [job.cut_short, kept, remark])),
            result=result,
            delivered=delivered,
            undelivered=owed,
        )
        if owed:
            self._owed[run.id] = owed

    def _fail(self, run: Run, job: _Job, cause: str, **changes: Any) -> None:
        """The best model so far can still be exported and started from, but is sent to nobody."""
        if job.checkpoint and job.checkpoint[1].best_round > 0:
            self._save_model(job)
        self._end(run, "failed", cause, **changes)

    def _end(self, run: Run, phase: Phase, status: str, **changes: Any) -> None:
        ended = {"phase": phase, "status": status, "ended_at": time.time(), "faults": {}}
        self._update(run, **ended | changes)
        log.info("Run %s %s. %s", run.id, phase, status)
        if self._job and self._job.id == run.id:
            self._job = None

    def _deliver(self) -> None:
        """Send each ended run's model to the sites that missed it and are back."""
        online = self._sites.online() if self._owed else ()
        self._refusals = {key: wait for key, wait in self._refusals.items() if key[1] in online}
        for run_id, owed in list(self._owed.items()):
            waits = {
                site: self._refusals.setdefault((run_id, site), Backoff(3600))
                for site in owed
                if site in online
            }
            due = [site for site, wait in waits.items() if wait.over]
            if not due or not (checkpoint := self._store.checkpoint(run_id)):
                continue
            setup, progress = checkpoint
            request = Deliver(round=progress.best_round, weights=progress.best_weights)
            confirmed = self._sites.deliver(due, setup, request)
            for site in due:
                waits[site].extend()
            if confirmed:
                run = self._store.run(run_id)
                left = tuple(site for site in owed if site not in confirmed)
                delivered = tuple(sorted({*run.delivered, *confirmed}))
                self._update(run, delivered=delivered, undelivered=left)
                self._owed[run_id] = left
        self._owed = {run_id: owed for run_id, owed in self._owed.items() if owed}

    def _save_setup(self, job: _Job, setup: Setup, progress: Progress) -> None:
        self._write(job.id, lambda: self._store.save_setup(setup, progress))
        job.checkpoint = setup, progress

    def _save_step(self, job: _Job, step: Step) -> None:
        assert job.checkpoint
        self._write(job.id, lambda: self._store.save_step(job.id, step))
        job.checkpoint = job.checkpoint[0], step.progress

    def _save_model(self, job: _Job) -> None:
        assert job.checkpoint
        model = rounds.selected_model(*job.checkpoint)
        self._write(job.id, lambda: model.save(self._store.model_path(job.id)))

    def _say(self, run: Run, phase: Phase, status: str, faults: dict[str, Fault]) -> None:
        if (run.phase, run.status, run.faults) != (phase, status, faults):
            if phase == "waiting":
                log.info("Run %s waits. %s", run.id, status)
            self._update(run, phase=phase, status=status, faults=faults)

    def _update(self, run: Run, **changes: Any) -> Run:
        self._write(run.id, lambda: self._store.update(run.id, **changes))
        return run.model_copy(update=changes)

    def _write(self, run_id: str, write: Callable[[], object]) -> None:
        """On a full disk, hold on to the work, say so, and try until there is room."""
        shown = False
        while True:
            try:
                write()
                break
            except (OSError, sqlite3.OperationalError) as error:
                cause = error.strerror if isinstance(error, OSError) else error
                status = f"The coordinator cannot write to its folder ({cause}); free some space."
                if not shown:
                    log.error("%s", status)
                    with suppress(OSError, sqlite3.OperationalError):
                        self._reserve.unlink(missing_ok=True)
                        if self._store.run(run_id).ended_at is None:
                            self._store.update(run_id, phase="waiting", status=status)
                    shown = True
                time.sleep(1)
        if shown:
            self._keep_a_reserve()

    def _keep_a_reserve(self) -> None:
        """Room that is given up when the disk is full, so that the store can say that it is."""
        with suppress(OSError):
            self._reserve.write_bytes(secrets.token_bytes(RESERVE_BYTES))


def _heard(run: Run) -> bool:
    """Whether a site has given a reason that the next try may meet again."""
    return any(fault is not Fault.NO_REPLY for fault in run.faults.values())


def _closed(run: Run, progress: Progress) -> Progress:
    """Close without validating the last weights. They still beat an untrained model."""
    untrained = progress.best_round == 0 and not run.start_from
    latest = {"best_round": progress.round, "best_weights": progress.weights}
    chosen = latest if untrained or progress.best_loss is None else {}
    return progress.model_copy(update={"closed": True, **chosen})
