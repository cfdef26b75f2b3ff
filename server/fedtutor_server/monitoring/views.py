"""The JSON that the page draws."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from statistics import median
from typing import Any

from fedtutor_common.protocol.metrics import Metrics
from fedtutor_common.settings.run import RunSettings
from fedtutor_server.admin.membership import Member
from fedtutor_server.jobs.history import ENDED
from fedtutor_server.monitoring import diagnosis
from fedtutor_server.monitoring.watch import RECENT_ROUNDS, STAGES, RunLog, SiteLog, Snapshot

Json = dict[str, Any]


def overview(seen: Snapshot, shown: RunLog | None) -> Json:
    return {
        "now": seen.now,
        "current": seen.current.run.id if seen.current else None,
        "run": _summary(shown) | _detail(shown) if shown else None,
        "runs": [_summary(log) for log in reversed(seen.runs.values())],
        "sites": [_site(member, shown, seen.current) for member in seen.members],
        "notices": [each._asdict() for each in diagnosis.notices(seen)],
    }


def history(log: RunLog, timings: int, scores: int) -> Json:
    """Rows from the given positions on. Stored rows never change, so a page only appends."""
    return {
        "settings": _settings(log.run.settings) | {"start_from": log.run.start_from},
        "timings": [
            {"round": timing.round} | {stage: round(getattr(timing, stage), 4) for stage in STAGES}
            for timing in log.timings[timings:]
        ],
        "scores": [
            {"round": row.round, "model": _score(row.metrics), "constant": _score(row.constant)}
            for row in log.validations[scores:]
        ],
    }


def _summary(log: RunLog) -> Json:
    run = log.run
    return {
        "id": run.id,
        "number": log.number,
        "model": run.settings.model,
        "strategy": run.settings.strategy,
        "note": run.note,
        "phase": run.phase,
        "round": run.round,
        "planned": run.settings.last_round,
        "created_at": run.created_at,
        "best_auc": log.best_auc,
        "test": _score(run.result.test if run.result else None),
        "has_model": log.has_model,
        "kept_round": run.best_round if log.has_model else None,
        "timings": len(log.timings),
        "scores": len(log.validations),
    }


def _detail(log: RunLog) -> Json:
    run = log.run
    return {
        "verdict": diagnosis.verdict(log)._asdict(),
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
    # From end to end includes the checkpoint. Two gaps are too few to outvote a pause.
    gaps = [later.ended_at - earlier.ended_at for earlier, later in pairwise(recent)]
    pace = median(gaps) if len(gaps) > 2 else recent[-1].seconds
    return max(pace, 0) * (log.run.settings.last_round - log.run.round)


def _state(member: Member, current: RunLog | None) -> str:
    if member.state != "approved":
        return member.state
    if not member.online:
        return "offline"
    if current is None:
        return "online"
    if current.run.phase in ENDED:
        return "has_model" if member.name in current.run.delivered else "online"
    if current.fault_of(member.name):
        return "left_out"
    return "training" if current.run.phase == "running" else "online"


def _site(member: Member, log: RunLog | None, current: RunLog | None) -> Json:
    """Its state now, and its figures in the run of `log`."""
    site = log.sites.get(member.name, SiteLog()) if log else SiteLog()
    fault = log.fault_of(member.name) if log else None
    return {
        "name": member.name,
        "state": _state(member, current),
        "online": member.online,
        "admitted": member.state == "approved",
        "last_seen": member.last_seen,
        "fault": fault.explanation if fault else None,
        "missed": [[cause.explanation, count] for cause, count in site.missed.most_common()],
        "owed_model": log is not None and member.name in log.run.undelivered,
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
    values = {"auc": metrics.auc, "loss": metrics.log_loss, "f1": metrics.f1}
    return {name: None if value is None else round(value, 5) for name, value in values.items()}


def _settings(settings: RunSettings) -> Json:
    """Flat, and without the tables of other models."""
    own = settings.model if settings.model in RunSettings.model_fields else "tracing"
    values = settings.model_dump(mode="json").items()
    return dict(_flat({k: v for k, v in values if k == own or not isinstance(v, dict)}))


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
