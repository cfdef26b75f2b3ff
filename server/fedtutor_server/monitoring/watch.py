"""The coordinator's folder as it is now. Each stored round is read once, however often we look."""

import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import NamedTuple

from fedtutor_common.errors import Fault
from fedtutor_common.protocol.messages import Figure, SiteReport
from fedtutor_server.admin import certificates
from fedtutor_server.admin.act_log import Act, ActLog
from fedtutor_server.admin.membership import Member, Membership
from fedtutor_server.jobs.history import ENDED, Run
from fedtutor_server.jobs.store import RunStore
from fedtutor_server.jobs.timetable import Schedule
from fedtutor_server.jobs.uptake import sitting_out
from fedtutor_server.training.results import Round, SiteRound, Validation

RECENT_ROUNDS = 10
ROUNDS_AT_ONCE = 50
RECENT_ACTS = 50
STAGES = ("training", "masking", "transport")
DURATION_BUCKETS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, float("inf"))


class Timing(NamedTuple):
    """Where a round's seconds went. The three stages add up to the round."""

    round: int
    ended_at: float
    training: float
    """The slowest site's own work."""
    masking: float
    transport: float

    @classmethod
    def of(cls, record: Round) -> "Timing":
        masking = min(record.masking_seconds, record.seconds)
        reported = [part.report.seconds for part in record.sites.values() if part.report]
        training = min(max(reported, default=0), record.seconds - masking)
        transport = record.seconds - masking - training
        return cls(record.number, record.ended_at, training, masking, transport)

    @property
    def seconds(self) -> float:
        return self.training + self.masking + self.transport


@dataclass
class Totals:
    """Over every round of every run."""

    rounds_within: dict[float, int] = field(
        default_factory=lambda: dict.fromkeys(DURATION_BUCKETS, 0)
    )
    stage_seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(STAGES, 0.0))

    def add(self, timing: Timing) -> None:
        for bound in DURATION_BUCKETS:
            self.rounds_within[bound] += timing.seconds <= bound
        for stage in STAGES:
            self.stage_seconds[stage] += getattr(timing, stage)


@dataclass
class SiteLog:
    """One site in one run."""

    rounds: int = 0
    missed: Counter[Fault] = field(default_factory=Counter)
    fault: Fault | None = None
    """Why it missed the last round that it was asked for."""
    bytes_down: int = 0
    bytes_up: int = 0
    seconds: deque[float] = field(default_factory=lambda: deque(maxlen=RECENT_ROUNDS))
    validation: Figure | None = None
    tested: bool = False
    test: Figure | None = None
    epsilon_spent: float | None = None
    epsilon_limit: float | None = None

    def add(self, part: SiteRound) -> None:
        self.bytes_down += part.bytes_down
        self.bytes_up += part.bytes_up
        self.fault = part.fault
        if part.fault:
            self.missed[part.fault] += 1
        if report := part.report:
            self.rounds += 1
            if report.seconds:  # Under differential privacy, a site keeps its time to itself.
                self.seconds.append(report.seconds)
            self.validation = report.quality.all_attempts or self.validation
            self._spend(report)

    def finish(self, report: SiteReport) -> None:
        self.fault, self.tested, self.test = None, True, report.quality.all_attempts
        self._spend(report)

    def _spend(self, report: SiteReport) -> None:
        self.epsilon_spent, self.epsilon_limit = report.epsilon_spent, report.epsilon_limit


@dataclass
class RunLog:
    run: Run
    timings: list[Timing] = field(default_factory=list)
    validations: list[Validation] = field(default_factory=list)
    sites: dict[str, SiteLog] = field(default_factory=dict)
    best_auc: float | None = None
    """The highest on validation data, pretraining aside."""
    has_model: bool = False

    def catch_up(self, run: Run, store: RunStore, totals: Totals) -> None:
        """Read what is new."""
        for record in _rounds_after(self.timings[-1].round if self.timings else 0, run, store):
            self.timings.append(Timing.of(record))
            totals.add(self.timings[-1])
            for name, part in record.sites.items():
                self.sites.setdefault(name, SiteLog()).add(part)
        latest = self.validations[-1].round if self.validations else -1
        for scored in store.validations(run.id, after=latest):
            self.validations.append(scored)
            if scored.round > run.settings.pretrain_rounds and scored.metrics.auc is not None:
                self.best_auc = max(self.best_auc or 0, scored.metrics.auc)
        self.has_model = store.model_path(run.id).is_file()
        for name, report in run.result.sites.items() if run.result else ():
            self.sites.setdefault(name, SiteLog()).finish(report)
        self.run = run

    def fault_of(self, site: str) -> Fault | None:
        """Why `site` is missing from the step at hand, or missed its last round."""
        log = self.sites.get(site)
        return (
            self.run.sat_out.get(site) or self.run.faults.get(site) or (log.fault if log else None)
        )

    @property
    def seconds_per_round(self) -> float | None:
        recent = self.timings[-RECENT_ROUNDS:]
        return median(timing.seconds for timing in recent) if recent else None

    @property
    def advanced_at(self) -> float:
        run = self.run
        last_round = self.timings[-1].ended_at if self.timings else 0
        return max(run.created_at, run.started_at or 0, last_round)


def _rounds_after(number: int, run: Run, store: RunStore) -> Iterator[Round]:
    """A few at a time, as a whole run's records would take hundreds of megabytes."""
    while records := store.rounds(run.id, after=number, limit=ROUNDS_AT_ONCE):
        yield from records
        number = records[-1].number


@dataclass(frozen=True)
class Snapshot:
    now: float
    runs: dict[str, RunLog]
    """Oldest first."""
    totals: Totals
    members: list[Member]
    certificate_expires_at: float
    current: Run | None
    """The run whose model is the current one."""
    schedule: Schedule | None
    acts: list[Act]
    """The latest, newest first."""

    @property
    def approved(self) -> list[str]:
        return [member.name for member in self.members if member.state == "approved"]

    @cached_property
    def sitting_out(self) -> dict[str, Fault]:
        found = sitting_out((log.run for log in self.runs.values()), self.schedule)
        return {site: found[site] for site in self.approved if site in found}

    @property
    def last_judged(self) -> Run | None:
        runs = (log.run for log in reversed(self.runs.values()))
        return next((run for run in runs if run.verdict and run.phase in ENDED), None)

    @property
    def at_hand(self) -> RunLog | None:
        """The run at hand: the one under way, else the next in the queue, else the last."""
        logs = list(self.runs.values())
        open_ = [log for log in logs if log.run.phase not in ENDED]
        under_way = [log for log in open_ if log.run.phase != "queued"]
        return next(iter(under_way or open_ or reversed(logs)), None)


class Watch:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._store, self._membership = RunStore(folder), Membership(folder)
        self._acts = ActLog(folder)
        self._runs: dict[str, RunLog] = {}
        self._totals, self._revision = Totals(), 0
        self._current: Run | None = None
        self._lock = threading.Lock()

    def close(self) -> None:
        with self._lock:
            self._store.close()
            self._membership.close()
            self._acts.close()

    def model_path(self, run_id: str) -> Path:
        return self._store.model_path(run_id)

    @contextmanager
    def look(self) -> Iterator[Snapshot]:
        """The snapshot holds still until the block ends."""
        with self._lock:
            if (revision := self._store.revision()) != self._revision:
                self._current = self._store.current()
                for run in self._store.runs(changed_after=self._revision):
                    self._runs.setdefault(run.id, RunLog(run)).catch_up(
                        run, self._store, self._totals
                    )
                self._revision = revision
            yield Snapshot(
                now=time.time(),
                runs=self._runs,
                totals=self._totals,
                members=self._membership.sites(),
                certificate_expires_at=certificates.expires_at(self._folder),
                current=self._current,
                schedule=self._store.schedule(),
                acts=self._acts.latest(RECENT_ACTS),
            )
