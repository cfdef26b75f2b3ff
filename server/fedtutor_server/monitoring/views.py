"""The JSON that the page draws."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from statistics import median
from typing import Any

from fedtutor_common.errors import Fault
from fedtutor_common.protocol.run_names import run_name
from fedtutor_common.scoring.gain import NOT_MEASURED, Gain
from fedtutor_common.scoring.metrics import Metrics
from fedtutor_common.scoring.verdicts import Decision
from fedtutor_common.settings.run import RunSettings
from fedtutor_server.admin.membership import MemberSite
from fedtutor_server.jobs.history import ENDED, Run
from fedtutor_server.jobs.rounds_summary import RECENT_ROUNDS, SiteSummary
from fedtutor_server.jobs.sync_state import SyncState
from fedtutor_server.jobs.timetable import RetrainingSchedule
from fedtutor_server.jobs.uptake import taken_by, uptake, uptake_in_words
from fedtutor_server.monitoring import diagnosis
from fedtutor_server.monitoring.state import STAGES, FederationState, RunLog

Json = dict[str, Any]


def overview(state: FederationState, shown: RunLog | None) -> Json:
    latest = state.schedule or (state.active_run and state.active_run.run)
    return {
        "now": state.now,
        "at_hand": state.active_run.run.id if state.active_run else None,
        "run": _summary(shown) | _detail(shown) if shown else None,
        "runs": [_summary(log) for log in reversed(state.runs.values())],
        "sites": [_site(member, shown, state) for member in state.members],
        "model": _model(state.current, state) if state.current else None,
        "schedule": _schedule(state.schedule) if state.schedule else None,
        "syncs": _syncs(state.syncs),
        "notices": [each._asdict() for each in diagnosis.notices(state)],
        "acts": [act._asdict() for act in state.acts],
        "groups": latest.settings.groups if latest else (),
    }


def history(log: RunLog, timings: int, scores: int) -> Json:
    """The run's curves, without the first `timings` and `scores` rows, which the page has."""
    return {
        "settings": _settings(log.run.settings)
        | {"start_from": log.run.start_from and run_name(log.run.start_from)},
        "timings": [
            {"round": timing.round} | {stage: round(getattr(timing, stage), 4) for stage in STAGES}
            for timing in log.timings[timings:]
        ],
        "scores": [
            {"round": row.round, "model": _score(row.metrics), "constant": _score(row.constant)}
            for row in log.validations[scores:]
        ],
    }


def _model(run: Run, state: FederationState) -> Json:
    assert run.verdict
    return {
        "id": run.id,
        "name": run.name,
        "trained_at": run.started_at or run.created_at,
        "outcome": run.verdict.outcome,
        "reason": run.verdict.reason,
        "taken_by": taken_by(run, state.approved),
    }


def _syncs(state: SyncState) -> Json:
    def shown(gain: Gain) -> Json:
        scores = {"federated": _score(gain.federated), "alone": _score(gain.alone)}
        return gain.as_json() | scores | {"answers": gain.federated.predictions}

    total, weeks = state.gain.total, state.gain.weeks
    by_week = [shown(gain) | {"week": str(monday)} for monday, gain in weeks.items()]
    return state.as_json() | {
        "gain": total and shown(total) | {"weeks": by_week},
        "in_words": total.in_words() if total else NOT_MEASURED,
    }


def _schedule(schedule: RetrainingSchedule) -> Json:
    turns = schedule.model_dump(include={"next_turn", "status"})
    return turns | {"timetable": str(schedule.timetable)}


def _summary(log: RunLog) -> Json:
    run = log.run
    return {
        "id": run.id,
        "name": run.name,
        "model": run.settings.model,
        "strategy": run.settings.strategy,
        "note": run.note,
        "phase": run.phase,
        "round": run.round,
        "planned": run.settings.last_round,
        "created_at": run.created_at,
        "best_auc": log.best_auc,
        "best": _score(log.best),
        "test": _score(run.result.test if run.result else None),
        "outcome": run.verdict.outcome if run.verdict and run.phase in ENDED else None,
        "withdrawn": run.withdrawn,
        "stopping": run.stop_requested,
        "taken_by": len(run.taken_by),
        "delivered": len(run.delivered),
        "has_model": log.has_model,
        "kept_round": run.best_round if log.has_model else None,
        "timings": len(log.timings),
        "scores": len(log.validations),
    }


def _detail(log: RunLog) -> Json:
    run = log.run
    return {
        "headline": diagnosis.headline(log)._asdict(),
        "started_at": run.started_at,
        "ended_at": run.ended_at,
        "times_withheld": any(site.rounds and not site.seconds for site in log.sites.values()),
        "masked": run.settings.secure_aggregation,
        "may_stop_early": run.settings.patience > 0,
        "seconds_per_round": log.seconds_per_round,
        "seconds_left": _seconds_left(log),
        "constant": _score(run.result.constant if run.result else None),
    }


def _seconds_left(log: RunLog) -> float | None:
    """By the median of recent rounds, which a pause or one slow round does not move."""
    recent = log.timings[-RECENT_ROUNDS:]
    if log.run.phase != "running" or not recent:
        return None
    # The time between rounds' ends includes the checkpoint. A median needs three.
    gaps = [later.ended_at - earlier.ended_at for earlier, later in pairwise(recent)]
    pace = median(gaps) if len(gaps) > 2 else recent[-1].seconds
    return max(pace, 0) * (log.run.settings.last_round - log.run.round)


def _state(member: MemberSite, state: FederationState) -> str:
    if member.state != "approved":
        return member.state
    if not member.online:
        return "offline"
    if fault := state.sitting_out.get(member.name):
        return "no_answers" if fault == Fault.NO_ANSWERS else "sits_out"
    log = state.active_run
    if log is None or log.run.phase in ENDED:
        in_use = state.current and uptake(state.current, member.name) == Decision.IN_USE
        return "has_model" if in_use else "online"
    if log.fault_of(member.name):
        return "left_out"
    return "training" if log.run.phase == "running" else "online"


def _site(member: MemberSite, log: RunLog | None, state: FederationState) -> Json:
    """Its state now, and its figures in the run of `log`."""
    site = log.sites.get(member.name, SiteSummary()) if log else SiteSummary()
    fault = log.fault_of(member.name) if log else None
    current = state.current if member.state == "approved" else None
    remark = None
    if current and uptake(current, member.name) != Decision.IN_USE:
        remark = f"Run {current.name}: it {uptake_in_words(current, member.name)}."
    return {
        "name": member.name,
        "state": _state(member, state),
        "online": member.online,
        "admitted": member.state == "approved",
        "last_seen": member.last_seen,
        "fault": fault.explanation if fault else None,
        "missed": [[cause.explanation, count] for cause, count in site.missed.most_common()],
        "uptake": remark,
        "rounds": site.rounds,
        "seconds": median(site.seconds) if site.seconds else None,
        "bytes_up": site.bytes_up,
        "bytes_down": site.bytes_down,
        "validation": _score(site.validation.metrics if site.validation else None),
        "tested": site.tested,
        "test": _score(site.test.metrics if site.test else None),
        "epsilon_spent": site.epsilon_spent,
        "epsilon_limit": site.epsilon_limit,
    }


def _score(metrics: Metrics | None) -> Json | None:
    if metrics is None:
        return None
    names = {"auc": "auc", "loss": "log_loss", "f1": "f1"}
    values = {key: metrics.shown(name) for key, name in names.items()}
    values |= {f"{key}_margin": metrics.margin(name) for key, name in names.items()}
    return {key: None if value is None else round(value, 5) for key, value in values.items()}


def _settings(settings: RunSettings) -> Json:
    return dict(_flat(settings.model_dump(mode="json")))


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
