"""Whether a run is learning, and what is wrong, in words."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from fedtutor_common.aggregation.noise import BUDGET_NEARLY_SPENT
from fedtutor_common.documents.phrases import join_names
from fedtutor_common.durations import DAY_SECONDS
from fedtutor_common.errors import Fault
from fedtutor_common.scoring.metrics import MORE_STUDENTS, Metrics
from fedtutor_common.scoring.verdicts import Decision
from fedtutor_server.admin.certificates import RENEW_BEFORE
from fedtutor_server.jobs.history import ENDED
from fedtutor_server.monitoring.state import FederationState, RunLog

# The alert rules in deploy/prometheus use this limit and `BUDGET_NEARLY_SPENT`.
FALLEN_AUC = 0.02

_TREND_ROUNDS = 5
_NAMES_SHOWN = 3

Tone = Literal["good", "neutral", "warning", "bad"]


class Diagnosis(NamedTuple):
    tone: Tone
    title: str
    detail: str


def headline(log: RunLog) -> Diagnosis:
    """The one line at the top of the page."""
    run = log.run
    if run.phase == "failed":
        return Diagnosis("bad", "The run failed", run.status)
    if run.withdrawn:
        return Diagnosis("warning", "The model was withdrawn", "Schools go back to the one before.")
    if run.phase in ENDED and run.verdict and not run.verdict.adopted:
        detail = f"{run.verdict.reason} Schools keep the model that they have."
        return Diagnosis("warning", "The model was not adopted", detail)
    if run.phase == "stopped":
        return Diagnosis("neutral", "The run was stopped", run.status)
    if run.phase == "queued":
        return Diagnosis(
            "neutral", "Queued", run.status or "It starts when the coordinator is free."
        )
    if run.phase == "waiting":
        missing = sorted(run.faults)
        title = f"Waiting for {_names(missing)}" if missing else "Waiting"
        if len(missing) > _NAMES_SHOWN:  # The status names them all, and so does the table.
            return Diagnosis(
                "warning", title, "The run goes on by itself once enough sites answer."
            )
        return Diagnosis("warning", title, run.status)
    return _outcome(log) if run.phase == "finished" else _trend(log)


def notices(state: FederationState) -> list[Diagnosis]:
    """What someone should act on, worst first."""
    found = [
        *_certificate(state),
        *_pace(state),
        *_membership(state),
        *_faults(state),
        *_schools(state),
    ]
    found += _syncs(state)
    return sorted(found, key=lambda each: ("bad", "warning", "neutral").index(each.tone))


def _outcome(log: RunLog) -> Diagnosis:
    result = log.run.result
    if not result or not result.test or not result.constant:
        return Diagnosis(
            "neutral", "The model is ready, but untested", f"{log.run.status} {MORE_STUDENTS}"
        )
    detail = f"{log.run.status} On test data, it {_against(result.test, result.constant)}."
    if result.test.log_loss >= result.constant.log_loss:
        return Diagnosis("warning", "The model is no better than a constant guess", detail)
    return Diagnosis("good", "The model is ready", detail)


def _trend(log: RunLog) -> Diagnosis:
    pretraining = log.run.settings.pretrain_rounds
    if log.run.round < pretraining:
        return Diagnosis("neutral", "Pretraining", f"Scores count after round {pretraining:,}.")
    scores = [scored for scored in log.validations if scored.round >= pretraining]
    if len(scores) < 2:
        if log.run.round > pretraining + 1:
            return Diagnosis(
                "neutral", "Training", f"There is no validation score. {MORE_STUDENTS}"
            )
        return Diagnosis("neutral", "Starting", log.run.status or "Waiting for the first scores.")
    latest, losses = scores[-1], [scored.metrics.log_loss for scored in scores]
    detail = f"On validation data, the model {_against(latest.metrics, latest.constant)}."
    auc, best = latest.metrics.shown("auc"), log.best_auc
    if auc is not None and best is not None and best - auc > FALLEN_AUC:
        kept = f"The model of round {log.run.best_round:,} is kept."
        return Diagnosis(
            "warning", "Getting worse", f"AUC fell from {best:.3f} to {auc:.3f}. {kept}"
        )
    earlier = min(losses[:-_TREND_ROUNDS] or losses[:1])
    if min(losses[-_TREND_ROUNDS:]) < earlier * 0.999:
        return Diagnosis("good", "Learning", detail)
    if len(scores) <= _TREND_ROUNDS:
        return Diagnosis("neutral", "Training", detail)
    if latest.metrics.log_loss >= latest.constant.log_loss:
        return Diagnosis("warning", "No better than a constant guess", detail)
    return Diagnosis("good", "Levelling off", detail)


def _against(model: Metrics, constant: Metrics) -> str:
    if model.log_loss >= constant.log_loss:
        return f"has a loss of {model.log_loss:.3f}; a constant guess has {constant.log_loss:.3f}"
    return f"has {1 - model.log_loss / constant.log_loss:.1%} less loss than a constant guess"


def _certificate(state: FederationState) -> Iterator[Diagnosis]:
    days = (state.certificate_expires_at - state.now) / DAY_SECONDS
    remedy = "Renew it with `fedtutor server renew`."
    if days <= 0:
        yield Diagnosis("bad", "The TLS certificate has expired", f"No site can connect. {remedy}")
    elif days < RENEW_BEFORE.days:
        left = f"{math.ceil(days)} days" if days > 1 else "a day"
        yield Diagnosis("warning", f"The TLS certificate expires within {left}", remedy)


def _pace(state: FederationState) -> Iterator[Diagnosis]:
    log = state.active_run
    if log is None or log.run.phase != "running" or log.seconds_per_round is None:
        return
    minutes = int((state.now - log.advanced_at) // 60)
    if minutes * 60 > 3 * log.seconds_per_round:
        deadline = log.run.settings.round_timeout_seconds
        yield Diagnosis(
            "warning",
            f"No round has finished for {minutes:,} min",
            f"One usually takes {log.seconds_per_round:.1f} s. "
            f"A site that does not answer within {deadline:,.0f} s is left out.",
        )


def _membership(state: FederationState) -> Iterator[Diagnosis]:
    if offline := [m.name for m in state.members if m.state == "approved" and not m.online]:
        title = f"{_names(offline)} {'is' if len(offline) == 1 else 'are'} offline"
        remedy = "A site rejoins by itself. Its school can run `fedtutor site check`."
        yield Diagnosis("warning", title, remedy)
    if pending := [member.name for member in state.members if member.state == "pending"]:
        title = f"{_names(pending)} {'awaits' if len(pending) == 1 else 'await'} approval"
        yield Diagnosis("neutral", title, "Ask each school for its fingerprint, and approve it.")


def _faults(state: FederationState) -> Iterator[Diagnosis]:
    log = state.active_run
    if log is None or log.run.phase in ENDED:
        return
    by_fault: dict[Fault, list[str]] = defaultdict(list)
    nearly_spent = []
    for member in state.members:
        if member.state != "approved" or not member.online or member.name in state.sitting_out:
            continue
        if fault := log.fault_of(member.name):
            by_fault[fault].append(member.name)
        elif (site := log.sites.get(member.name)) and site.epsilon_limit:
            share = (site.epsilon_spent or 0) / site.epsilon_limit
            nearly_spent += [member.name] if share >= BUDGET_NEARLY_SPENT else []
    for fault, names in by_fault.items():
        title = f"{_names(names)} {'is' if len(names) == 1 else 'are'} left out"
        cause = f"{'It' if len(names) == 1 else 'Each'} {fault.explanation}."
        yield Diagnosis("warning" if fault.temporary else "bad", title, cause)
    if nearly_spent:
        title = f"{_names(nearly_spent)} will soon stop training"
        yield Diagnosis(
            "warning", title, f"{BUDGET_NEARLY_SPENT:.0%} of the privacy budget is spent."
        )


def _schools(state: FederationState) -> Iterator[Diagnosis]:
    """Those that sit out, and those that have turned the current model down."""
    by_fault: dict[Fault, list[str]] = defaultdict(list)
    for site, fault in state.sitting_out.items():
        by_fault[fault].append(site)
    for fault, names in by_fault.items():
        if fault != Fault.NO_ANSWERS:
            title = f"{_names(names)} {'sits' if len(names) == 1 else 'sit'} out"
            yield Diagnosis(
                "bad", title, f"{'It' if len(names) == 1 else 'Each'} {fault.explanation}."
            )
    if run := state.current:
        against = (Decision.HELD_BACK, Decision.ROLLED_BACK)
        if names := [site for site in state.approved if run.receipts.get(site) in against]:
            yield Diagnosis(
                "warning",
                f"{_names(names)} turned down run {run.name}",
                "`fedtutor site models` at the school says why. Withdrawing the model takes it "
                "back from all.",
            )


def _syncs(state: FederationState) -> Iterator[Diagnosis]:
    if (last := state.syncs.last) and last.failed:
        yield Diagnosis("warning", f"Sync {last.number} failed", last.status)
    elif last:
        by_fault: dict[Fault, list[str]] = defaultdict(list)
        for site, fault in sorted(state.syncs.faults.items()):
            by_fault[fault].append(site)
        for fault, names in by_fault.items():
            cause = f"{'It' if len(names) == 1 else 'Each'} {fault.explanation}."
            yield Diagnosis("warning", f"{_names(names)} kept answers out of the last sync", cause)


def _names(names: Sequence[str]) -> str:
    return join_names(names, most=_NAMES_SHOWN, more="more sites")
