"""Works through the queue of runs, one step and one checkpoint at a time.

All that a resume needs is in the store, so the process may be killed between any two lines.
"""

import logging
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from fedtutor_common.errors import Fault, FedtutorError
from fedtutor_common.protocol.between_runs import CheckData
from fedtutor_common.protocol.messages import Setup
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_server.aggregation.backend import NoQuorum, SumLost
from fedtutor_server.aggregation.link import Link, LinkError
from fedtutor_server.aggregation.remote import Remote
from fedtutor_server.jobs import upgrading
from fedtutor_server.jobs.attendance import Attendance
from fedtutor_server.jobs.backoff import Backoff
from fedtutor_server.jobs.history import Phase, Run
from fedtutor_server.jobs.model_delivery import ModelDelivery
from fedtutor_server.jobs.scheduler import Scheduler
from fedtutor_server.jobs.store import RunStore
from fedtutor_server.jobs.sync_runner import SyncRunner
from fedtutor_server.jobs.writing import RetryingWriter
from fedtutor_server.training import rounds
from fedtutor_server.training.results import RunResult
from fedtutor_server.training.rounds import RoundStep, TrainingState
from fedtutor_server.training.verdict import verdict_on

IDLE_SECONDS = 0.1
WAIT_FOR_ABSENT_SECONDS = 60
"""How long a run waits for every member, at its start and when it resumes."""

log = logging.getLogger(__name__)


@dataclass
class _Job:
    """What is held in memory of the run in training."""

    id: str
    checkpoint: tuple[Setup, TrainingState] | None
    sites: Attendance
    grace_until: float
    cut_short: str = ""
    """Why training ends before its last round, if nobody asked it to."""
    backoff: Backoff = field(default_factory=lambda: Backoff(60))
    moved_at: float = field(default_factory=time.monotonic)
    online: list[str] = field(default_factory=list)


class Runner:
    def __init__(self, folder: Path, link: Link) -> None:
        self._store, self._sites = RunStore(folder), Remote(link)
        self._writer = RetryingWriter(self._store)
        self._ledger = self._store.ledger(self._writer.write)
        upgrading.begin_ledger(self._store, self._ledger)
        self._delivery = ModelDelivery(self._store, self._sites, self._writer)
        self._scheduler = Scheduler(self._store, self._sites, self._writer)
        self._syncs = SyncRunner(self._store, self._sites, self._writer)
        self._job: _Job | None = None

    def serve(self) -> NoReturn:
        while True:
            if not self.work():
                time.sleep(IDLE_SECONDS)

    def work(self) -> bool:
        """Take the next step, if one can be taken now."""
        self._delivery.poll()
        if self._syncs.poll(WAIT_FOR_ABSENT_SECONDS):
            return True
        run = self._store.next_run()
        if run is None:
            return self._scheduler.poll(WAIT_FOR_ABSENT_SECONDS)
        if run.stop_requested and run.round == 0:
            self._end(run, "stopped", "Stopped before its first round ended, so it has no model.")
            return True
        job = self._job_for(run)
        try:
            if upgrading.is_outdated(run):
                self._writer.write(lambda: upgrading.upgrade_run(self._store, run))
                return True
            if not run.stop_requested and self._must_wait(run, job):
                return False
            try:
                self._step(run, job)
                job.backoff, job.moved_at = Backoff(60), time.monotonic()
            except NoQuorum as shortfall:
                job.sites.record_faults(shortfall.faults)
                self._handle_no_quorum(self._note_absences(job), job, shortfall)
            self._note_absences(job)
        except LinkError:
            raise
        except FedtutorError as error:
            self._fail(run, job, str(error))
        except Exception as error:  # The run fails, since a restart would raise the same error.
            log.exception("Run %s met an unexpected error.", run.name)
            self._fail(run, job, f"{type(error).__name__}; the coordinator's log has the detail.")
        return True

    def _job_for(self, run: Run) -> _Job:
        if self._job is None or self._job.id != run.id:
            grace = min(WAIT_FOR_ABSENT_SECONDS, run.settings.round_timeout_seconds)
            if run.scheduled and not run.started_at:
                grace = 0  # The scheduler has already waited for absent sites.
            sites, checkpoint = Attendance(self._sites, run.sat_out), self._store.checkpoint(run.id)
            self._job = _Job(run.id, checkpoint, sites, time.monotonic() + grace)
            log.info("Run %s %s.", run.name, "resumes" if run.started_at else "starts")
            self._writer.update(run, started_at=run.started_at or time.time())
        return self._job

    def _must_wait(self, run: Run, job: _Job) -> bool:
        """Whether to wait, for absent sites or for the pause after a failed step."""
        online = list(self._sites.online())
        absent = [site for site in self._sites.members() if site not in online]
        if absent and time.monotonic() < job.grace_until:
            status = f"Waiting for {', '.join(absent)} to connect, for a minute at most."
            self._set_status(run, "waiting", status, dict.fromkeys(absent, Fault.NO_REPLY))
            return True
        job.grace_until = 0
        changed, job.online = online != job.online, online
        return not (changed or job.backoff.has_elapsed)

    def _step(self, run: Run, job: _Job) -> None:
        if job.checkpoint is None:
            self._begin(run, job, "Agreeing on skills and problems.")
            return self._prepare(run, job)
        setup, progress = job.checkpoint
        if rounds.needs_counts(setup):
            self._begin(run, job, "Summing statistics.")
            return self._save_setup(job, rounds.count(setup, job.sites, self._ledger), progress)
        if not progress.closed:
            self._begin(run, job, "Training.")
            last = run.stop_requested or bool(job.cut_short)
            step = rounds.advance(setup, progress, job.sites, last=last)
            return self._save_step(job, step)
        self._begin(run, job, "Scoring the selected model.")
        if run.verdict is None:
            self._judge(run, job, ask=True)
            return None
        return self._conclude(run, job, rounds.finish(setup, progress, job.sites))

    def _begin(self, run: Run, job: _Job, status: str) -> None:
        """Show `status`, and have the sites that are new to the run check their data."""
        quorum = rounds.quorum_of(run.settings, len(job.sites.members()))
        # A run that is waiting goes on saying so, if this try will most likely fail too.
        if len(self._sites.online()) >= quorum and (
            job.backoff.until == 0 or not _has_refusal(run)
        ):
            self._set_status(run, "running", status, {})

        def request() -> CheckData:
            current = self._store.current()
            # Data is checked only against a model that beat a constant guess.
            trusted = current and current.verdict and current.verdict.beats_constant
            model = self._store.shared_model(current) if current and trusted else None
            return CheckData(run=run.id, settings=run.settings, current=model)

        job.sites.check_data(request)

    def _prepare(self, run: Run, job: _Job) -> None:
        earlier = ModelFile.load(self._store.model_path(run.start_from)) if run.start_from else None
        setup, progress = rounds.prepare(
            run.id,
            run.settings,
            job.sites,
            curriculum=self._store.curriculum_of(run),
            start_from=earlier,
            trained_at=time.time(),
        )
        if earlier:
            self._writer.update(run, carried=rounds.warm_start_of(earlier, setup, progress))
        self._save_setup(job, setup, progress)

    def _judge(self, run: Run, job: _Job, *, ask: bool) -> Run:
        """Give the run its verdict. Without `ask`, the sites cannot be asked for their scores."""
        assert job.checkpoint
        (setup, progress), current = job.checkpoint, self._store.current()
        model = self._store.shared_model(current) if current and ask else None
        sums = rounds.compare(setup, progress, job.sites, model) if ask else None
        trainers = self._store.trainers(setup)
        expected = set(current.trainers if current else ()) & set(self._sites.members())
        verdict = verdict_on(
            progress,
            sums,
            current=current.name if current else None,
            cut_short=progress.cut_short,
            missing=sorted(
                site for site in expected if site not in trainers or site in run.sat_out
            ),
        )
        return self._writer.update(run, verdict=verdict, trainers=trainers)

    def _handle_no_quorum(self, run: Run, job: _Job, shortfall: NoQuorum) -> None:
        """Too few sites answered. End the run with what it has, fail it, or wait and try again."""
        if job.sites.sat_out and not isinstance(shortfall, SumLost):
            shortfall = NoQuorum(shortfall.needed, shortfall.faults | job.sites.sat_out)
        hopeless = self._hopeless(job, shortfall)
        hurried = run.stop_requested or bool(job.cut_short)
        if job.checkpoint and job.checkpoint[1].round > 0:
            progress = job.checkpoint[1]
            if progress.closed and (hurried or hopeless):
                return self._conclude(run, job, None, str(shortfall))
            if hurried or (hopeless and progress.round >= run.settings.last_round):
                return self._save_step(
                    job, RoundStep(rounds.stop_training(run.settings, progress), None, None)
                )
            if hopeless and Fault.BUDGET_SPENT in shortfall.faults.values():
                job.cut_short = f"Ended after round {progress.round}: privacy budgets are spent."
                return None
        lost_for = time.monotonic() - job.moved_at if isinstance(shortfall, SumLost) else 0
        if hopeless or lost_for > run.settings.round_timeout_seconds:
            return self._fail(run, job, str(shortfall), faults=shortfall.faults)
        job.backoff.extend()
        return self._set_status(run, "waiting", str(shortfall), shortfall.faults)

    def _hopeless(self, job: _Job, shortfall: NoQuorum) -> bool:
        """Whether the quorum cannot be reached until a person changes something."""
        members = set(job.sites.members())
        lasting = {site for site, fault in shortfall.faults.items() if not fault.temporary}
        all_heard = lasting == shortfall.faults.keys() and members <= set(self._sites.online())
        return bool(lasting) and (len(members - lasting) < shortfall.needed or all_heard)

    def _conclude(self, run: Run, job: _Job, result: RunResult | None, remark: str = "") -> None:
        assert job.checkpoint
        run = run if run.verdict else self._judge(run, job, ask=False)
        self._save_model(job)
        # Before the run ends, so that whoever waits for it finds what the schools have decided.
        adopted, tested = run.verdict and run.verdict.adopted, result.sites if result else {}
        self._delivery.deliver(run, [s for s in self._sites.online() if adopted or s in tested])
        kept = f"Kept the model of round {job.checkpoint[1].best_round}"
        kept += "." if result and result.test else ", with no test score."
        status = " ".join(filter(None, [job.cut_short, kept, remark]))
        self._end(run, "stopped" if run.stop_requested else "finished", status, result=result)

    def _fail(self, run: Run, job: _Job, cause: str, **changes: Any) -> None:
        """The best model so far can still be exported and started from, but is sent to nobody."""
        if job.checkpoint and job.checkpoint[1].best_round > 0:
            self._save_model(job)
        self._end(run, "failed", cause, **changes)

    def _end(self, run: Run, phase: Phase, status: str, **changes: Any) -> None:
        self._writer.write(lambda: self._store.end(run.id, phase, status, **changes))
        log.info("Run %s %s. %s", run.name, phase, status)
        if run.verdict:
            log.info("%s", run.verdict.reason)
        if self._job and self._job.id == run.id:
            self._job = None

    def _note_absences(self, job: _Job) -> Run:
        run = self._store.run(job.id)
        for site in sorted(job.sites.sat_out.keys() - run.sat_out.keys()):
            log.warning(
                "%s sits out run %s: it %s.", site, run.name, job.sites.sat_out[site].explanation
            )
            run = self._writer.update(run, sat_out=dict(job.sites.sat_out))
        return run

    def _save_setup(self, job: _Job, setup: Setup, progress: TrainingState) -> None:
        self._writer.write(lambda: self._store.save_setup(setup, progress))
        job.checkpoint = setup, progress

    def _save_step(self, job: _Job, step: RoundStep) -> None:
        assert job.checkpoint
        self._writer.write(lambda: self._store.save_step(job.id, step))
        job.checkpoint = job.checkpoint[0], step.progress

    def _save_model(self, job: _Job) -> None:
        assert job.checkpoint
        model = rounds.selected_model(*job.checkpoint)
        self._writer.write(lambda: model.save(self._store.model_path(job.id)))

    def _set_status(self, run: Run, phase: Phase, status: str, faults: dict[str, Fault]) -> None:
        if (run.phase, run.status, run.faults) != (phase, status, faults):
            if phase == "waiting":
                log.info("Run %s waits. %s", run.name, status)
            self._writer.update(run, phase=phase, status=status, faults=faults)


def _has_refusal(run: Run) -> bool:
    """Whether a site has refused, and not merely failed to reply."""
    return any(fault is not Fault.NO_REPLY for fault in run.faults.values())
