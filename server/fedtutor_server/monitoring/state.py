"""Reads the coordinator's state from its folder. Each stored round is read only once."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import median

from fedtutor_common.errors import Fault
from fedtutor_common.scoring.metrics import Metrics
from fedtutor_server.admin import certificates
from fedtutor_server.admin.act_log import ActLog, ActRecord
from fedtutor_server.admin.membership import MemberSite, MemberStore
from fedtutor_server.jobs.history import ENDED, Run
from fedtutor_server.jobs.rounds_summary import RECENT_ROUNDS, RoundsSummary, SiteSummary, Timing
from fedtutor_server.jobs.store import RunStore
from fedtutor_server.jobs.sync_state import SyncState
from fedtutor_server.jobs.timetable import RetrainingSchedule
from fedtutor_server.jobs.uptake import sitting_out
from fedtutor_server.training.results import Validation

RECENT_ACTS = 50
STAGES = ("training", "masking", "transport")
DURATION_BUCKETS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, float("inf"))


@dataclass
class RoundTimeTotals:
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
class RunLog:
    run: Run
    timings: list[Timing] = field(default_factory=list)
    validations: list[Validation] = field(default_factory=list)
    sites: dict[str, SiteSummary] = field(default_factory=dict)
    best: Metrics | None = None
    """The validation with the highest AUC, pretraining aside."""
    has_model: bool = False

    def catch_up(self, run: Run, store: RunStore, totals: RoundTimeTotals) -> None:
        """Read what is new."""
        known = len(self.timings)
        summary = store.rounds_summary(run.id, RoundsSummary(self.timings, self.sites))
        self.timings, self.sites = summary.timings, summary.sites
        for timing in self.timings[known:]:
            totals.add(timing)
        latest = self.validations[-1].round if self.validations else -1
        for scored in store.validations(run.id, after=latest):
            self.validations.append(scored)
            is_higher = (scored.metrics.shown("auc") or 0) > (self.best_auc or 0)
            if scored.round > run.settings.pretrain_rounds and is_higher:
                self.best = scored.metrics
        self.has_model = store.model_path(run.id).is_file()
        for name, report in run.result.sites.items() if run.result else ():
            self.sites.setdefault(name, SiteSummary()).finish(report)
        self.run = run

    def fault_of(self, site: str) -> Fault | None:
        """Why `site` is missing from the current step, or missed its last round."""
        log = self.sites.get(site)
        return (
            self.run.sat_out.get(site) or self.run.faults.get(site) or (log.fault if log else None)
        )

    @property
    def best_auc(self) -> float | None:
        return self.best.auc if self.best else None

    @property
    def seconds_per_round(self) -> float | None:
        recent = self.timings[-RECENT_ROUNDS:]
        return median(timing.seconds for timing in recent) if recent else None

    @property
    def advanced_at(self) -> float:
        run = self.run
        last_round = self.timings[-1].ended_at if self.timings else 0
        return max(run.created_at, run.started_at or 0, last_round)


@dataclass(frozen=True)
class FederationState:
    now: float
    runs: dict[str, RunLog]
    """Oldest first."""
    totals: RoundTimeTotals
    members: list[MemberSite]
    certificate_expires_at: float
    current: Run | None
    """The run whose model is the current one."""
    schedule: RetrainingSchedule | None
    syncs: SyncState
    acts: list[ActRecord]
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
    def active_run(self) -> RunLog | None:
        """The run that is under way, or else the next in the queue, or else the last."""
        logs = list(self.runs.values())
        open_ = [log for log in logs if log.run.phase not in ENDED]
        under_way = [log for log in open_ if log.run.phase != "queued"]
        return next(iter(under_way or open_ or reversed(logs)), None)


class StateReader:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._store, self._membership = RunStore(folder), MemberStore(folder)
        self._acts = ActLog(folder)
        self._runs: dict[str, RunLog] = {}
        self._totals, self._revision = RoundTimeTotals(), 0
        self._current: Run | None = None
        self._syncs: SyncState | None = None
        self._lock = threading.Lock()

    def close(self) -> None:
        with self._lock:
            self._store.close()
            self._membership.close()
            self._acts.close()

    def model_path(self, run_id: str) -> Path:
        return self._store.model_path(run_id)

    @contextmanager
    def read(self) -> Iterator[FederationState]:
        """Yield the state, which does not change until the block ends."""
        with self._lock:
            if (revision := self._store.revision()) != self._revision:
                self._current = self._store.current()
                for run in self._store.runs(changed_after=self._revision):
                    self._runs.setdefault(run.id, RunLog(run)).catch_up(
                        run, self._store, self._totals
                    )
                self._revision = revision
            self._syncs = SyncState.of(self._store, self._syncs)
            yield FederationState(
                now=time.time(),
                runs=self._runs,
                totals=self._totals,
                members=self._membership.sites(),
                certificate_expires_at=certificates.expires_at(self._folder),
                current=self._current,
                schedule=self._store.schedule(),
                syncs=self._syncs,
                acts=self._acts.latest(RECENT_ACTS),
            )
