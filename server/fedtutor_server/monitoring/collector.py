"""Prometheus metrics. Every label takes its values from a fixed list or from the approved sites."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import get_args

from prometheus_client.core import HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from fedtutor_common.errors import Fault
from fedtutor_common.protocol.transport import MemberState
from fedtutor_common.scoring.gain import GainHistory
from fedtutor_common.scoring.metrics import Metrics
from fedtutor_common.scoring.verdicts import VerdictOutcome
from fedtutor_server.jobs.history import ENDED, Phase, Run
from fedtutor_server.jobs.rounds_summary import SiteSummary
from fedtutor_server.jobs.sync_state import SyncState
from fedtutor_server.jobs.uptake import UPTAKES, uptake
from fedtutor_server.monitoring.state import FederationState, RoundTimeTotals, RunLog, StateReader

_QUALITY = {"auc": "AUC", "log_loss": "Log loss", "f1": "F1", "accuracy": "Accuracy"}

_Samples = Mapping[str, float | None] | Mapping[tuple[str, str], float]


class FederationCollector(Collector):
    """Counters are sums over the run store, so a restart does not reset them."""

    def __init__(self, reader: StateReader) -> None:
        self._reader = reader

    def collect(self) -> Iterable[Metric]:
        with self._reader.read() as state:
            active_run = state.active_run
            return [
                *_gain(state.syncs.gain),
                *_syncs(state.syncs),
                *_federation(state),
                *_rounds(state.totals),
                *_sites(state),
                *_models(state),
                *(_run(active_run) if active_run else ()),
                *(_quality(active_run) if active_run else ()),
            ]


def _gain(history: GainHistory) -> Iterator[Metric]:
    found = {"all": history.total, "latest_week": next(reversed(history.weeks.values()), None)}
    periods = {period: gain for period, gain in found.items() if gain}
    shares = {period: gain.share for period, gain in periods.items()}
    margins = {period: gain.margin for period, gain in periods.items()}
    answers = {period: gain.federated.predictions for period, gain in periods.items()}
    yield _family("gain_ratio", "Of the log loss alone, the share saved.", "period", shares)
    yield _family("gain_margin_ratio", "The margin of its 95% interval.", "period", margins)
    yield _family("gain_answers", "The answers on which it was measured.", "period", answers)
    for name in "auc", "log_loss":
        values = {
            (period, predictor): value
            for period, gain in periods.items()
            for predictor in ("federated", "alone")
            if (value := getattr(gain, predictor).shown(name)) is not None
        }
        meaning = f"{_QUALITY[name]} on those answers."
        yield _family(f"gain_{name}", meaning, "period predictor", values)


def _syncs(state: SyncState) -> Iterator[Metric]:
    last, schedule = state.last, state.schedule
    yield _gauge("ledger_questions", "Questions on which the ledger has evidence.", state.questions)
    yield _gauge(
        "last_sync_timestamp_seconds", "When the last sync ended.", last.ended_at if last else None
    )
    yield _gauge("last_sync_failed", "1 if it failed.", bool(last and last.failed))
    yield _gauge("last_sync_sites", "The sites in its sums.", last.schools if last else None)
    yield _gauge(
        "next_sync_timestamp_seconds",
        "When the next sync is due.",
        schedule.next_turn if schedule else None,
    )
    out: dict[tuple[str, str], float] = {(s, f.value): 1 for s, f in state.faults.items()}
    yield _family("site_kept_out_of_sync", "1 if it kept answers out of it.", "site fault", out)


def _federation(state: FederationState) -> Iterator[Metric]:
    phases = Counter(log.run.phase for log in state.runs.values())
    states = Counter(member.state for member in state.members)
    yield _family("runs", "Stored runs.", "phase", {p: phases[p] for p in get_args(Phase)})
    yield _family("sites", "Known sites.", "state", {s: states[s] for s in get_args(MemberState)})
    yield _gauge(
        "certificate_expiry_timestamp_seconds",
        "When the coordinator's TLS certificate expires.",
        state.certificate_expires_at,
    )


def _models(state: FederationState) -> Iterator[Metric]:
    current, last = state.current, state.last_judged
    yield _gauge(
        "current_model_run",
        "The number of the run whose model is the current one.",
        list(state.runs).index(current.id) + 1 if current else None,
    )
    yield _gauge(
        "current_model_trained_timestamp_seconds",
        "When it was trained.",
        current.started_at if current else None,
    )
    yield _family("current_model_verdict", "1 for its verdict.", "verdict", _verdict(current))
    uptakes = Counter(uptake(current, site) for site in state.approved) if current else {}
    yield _family(
        "current_model_sites",
        "Approved sites, by what they did with it.",
        "decision",
        {name: uptakes.get(name, 0) for name in UPTAKES} if current else {},
    )
    yield _family(
        "last_verdict", "1 for the verdict on the last run that has one.", "verdict", _verdict(last)
    )
    out: dict[tuple[str, str], float] = {(s, f.value): 1 for s, f in state.sitting_out.items()}
    yield _family("site_sitting_out", "1 while the site's data keeps it out.", "site fault", out)
    yield _gauge(
        "schedule_next_turn_timestamp_seconds",
        "When the timetable's next turn is due.",
        state.schedule.next_turn if state.schedule else None,
    )


def _verdict(run: Run | None) -> dict[str, float]:
    found = run.verdict.outcome if run and run.verdict else None
    return {outcome: outcome == found for outcome in get_args(VerdictOutcome)} if found else {}


def _rounds(totals: RoundTimeTotals) -> Iterator[Metric]:
    finished = totals.rounds_within[float("inf")]
    yield _family("rounds_total", "Finished rounds of all runs.", "", {"": finished})
    yield HistogramMetricFamily(
        "fedtutor_round_duration_seconds",
        "How long finished rounds took.",
        buckets=[(floatToGoString(bound), n) for bound, n in totals.rounds_within.items()],
        sum_value=sum(totals.stage_seconds.values()),
    )
    yield _family(
        "round_stage_seconds_total", "Where the rounds' time went.", "stage", totals.stage_seconds
    )


def _run(log: RunLog) -> Iterator[Metric]:
    run, settings = log.run, log.run.settings
    described: dict[tuple[str, str], float] = {(settings.model, settings.strategy): 1}
    phases = {phase: phase == run.phase for phase in get_args(Phase)}
    yield _family("run_info", "What the run at hand trains.", "model strategy", described)
    yield _family("run_phase", "1 for the phase of the run at hand.", "phase", phases)
    yield _gauge("run_round", "The last finished round of the run at hand.", run.round)
    yield _gauge("run_planned_rounds", "The most rounds that it will take.", settings.last_round)
    yield _gauge(
        "run_round_timeout_seconds", "Its deadline for a round.", settings.round_timeout_seconds
    )
    yield _gauge(
        "run_progress_timestamp_seconds",
        "When it was queued, started or last finished a round.",
        log.advanced_at,
    )


def _quality(log: RunLog) -> Iterator[Metric]:
    latest, result = log.validations[-1] if log.validations else None, log.run.result
    scores: dict[str, dict[str, Metrics | None]] = {
        "model": {
            "validation": latest.metrics if latest else None,
            "test": result.test if result else None,
        },
        "constant": {
            "validation": latest.constant if latest else None,
            "test": result.constant if result else None,
        },
    }
    for predictor, subject in (("model", "run's model"), ("constant", "constant guess")):
        for name, title in _QUALITY.items():
            values = {split: getattr(m, name) for split, m in scores[predictor].items() if m}
            yield _family(f"{predictor}_{name}", f"{title} of the {subject}.", "split", values)
    yield _gauge("model_best_auc", "The run's best validation AUC.", log.best_auc)


def _sites(state: FederationState) -> Iterator[Metric]:
    members = {member.name: member for member in state.members if member.state == "approved"}
    rounds: dict[str, float] = dict.fromkeys(members, 0)
    moved = {(name, direction): 0 for name in members for direction in ("up", "down")}
    # A series that starts at zero lets `increase` see a site's first timeout.
    missed = Counter({(name, Fault.NO_REPLY.value): 0 for name in members})
    latest: dict[str, SiteSummary] = {}
    for log in state.runs.values():
        for name in members.keys() & log.sites.keys():
            site = log.sites[name]
            rounds[name] += site.rounds
            moved[name, "up"] += site.bytes_up
            moved[name, "down"] += site.bytes_down
            missed.update({(name, fault.value): count for fault, count in site.missed.items()})
            if site.rounds or site.tested:
                latest[name] = site

    blocked, auc = {}, {}
    if active_run := state.active_run:
        for name in members:
            if active_run.run.phase not in ENDED and (fault := active_run.fault_of(name)):
                blocked[name, fault.value] = 1
            if name in active_run.sites and (figure := active_run.sites[name].validation):
                auc[name] = figure.metrics.auc

    def per_site(name: str, meaning: str, values: _Samples, more: str = "") -> Metric:
        return _family(f"site_{name}", meaning, f"site {more}", values)

    yield per_site("up", "1 if the site is connected.", {n: m.online for n, m in members.items()})
    yield per_site(
        "last_seen_timestamp_seconds",
        "When the site was last heard from.",
        {name: member.last_seen for name, member in members.items()},
    )
    yield per_site("rounds_total", "Rounds that the site took part in.", rounds)
    yield per_site("bytes_total", "Bytes of rounds; up is from the site.", moved, "direction")
    yield per_site("faults_total", "Rounds that closed without the site's answer.", missed, "fault")
    yield per_site("blocked", "1 while a fault keeps the site out of the run.", blocked, "fault")
    yield per_site("validation_auc", "The site's own AUC, in an exact run.", auc)
    yield per_site(
        "test_auc",
        "The site's own test AUC in its last run, if it has enough test students.",
        {name: site.test.metrics.shown("auc") for name, site in latest.items() if site.test},
    )
    yield per_site(
        "training_seconds",
        "The site's own work in its last round.",
        {name: site.seconds[-1] for name, site in latest.items() if site.seconds},
    )
    yield per_site(
        "privacy_spent_epsilon",
        "The site's spent privacy budget, over all runs.",
        {name: site.epsilon_spent for name, site in latest.items()},
    )
    yield per_site(
        "privacy_limit_epsilon",
        "The privacy budget at which the site stops.",
        {name: site.epsilon_limit for name, site in latest.items()},
    )


def _gauge(name: str, meaning: str, value: float | None) -> Metric:
    return _family(name, meaning, "", {"": value})


def _family(name: str, meaning: str, labels: str, samples: _Samples) -> Metric:
    """A counter if `name` ends in `_total`, else a gauge. An unknown value has no sample."""
    name = f"fedtutor_{name}"
    kind = "counter" if name.endswith("_total") else "gauge"
    family = Metric(name.removesuffix("_total"), meaning, kind)
    for key, value in samples.items():
        if value is not None:
            values = (key,) if isinstance(key, str) else key
            family.add_sample(name, dict(zip(labels.split(), values, strict=False)), float(value))
    return family
