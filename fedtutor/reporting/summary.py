"""The summary of a finished run, as `demo`, `simulate` and `run status` report it."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedtutor_common.protocol.messages import ScoreBreakdown, SiteScore
from fedtutor_common.scoring.fairness import groups_as_json
from fedtutor_common.scoring.metrics import Metrics
from fedtutor_common.settings.run import RunSettings
from fedtutor_server.jobs.history import Run
from fedtutor_server.jobs.rounds_summary import Timing
from fedtutor_server.jobs.store import RunStore
from fedtutor_server.training.results import Round, RunResult

if TYPE_CHECKING:
    from fedtutor_client.data.table import Attempts

GENERATED = "The data is generated: no school or student in it is real."
STUDENTS_TO_TRUST_A_SCORE, PREDICTIONS_TO_TRUST_A_SCORE = 10, 200
"""A figure that rests on fewer of either is given with a caution."""


@dataclass(frozen=True)
class MidTermScores:
    """The model, Elo and the estimator alone, on the same answers."""

    test: Metrics | None
    elo: Metrics | None
    alone: Metrics | None


@dataclass(frozen=True)
class MidTerm:
    """What `after` adds to a result.

    Attributes:
        start: Answers from then on were predicted, each before it was seen.
        elo: The quality of Elo ratings on the same answers.
        alone: That of the estimator at each site by itself, with no federation.
        parts: New questions, new students and the weeks since training, each apart.
    """

    start: datetime
    elo: Metrics | None
    alone: Metrics | None
    parts: Mapping[str, MidTermScores]

    def as_json(self) -> dict[str, Any]:
        parts = {
            name: {key: metrics_as_json(metrics) for key, metrics in vars(part).items()}
            for name, part in self.parts.items()
        }
        rivals = {"elo": metrics_as_json(self.elo), "alone": metrics_as_json(self.alone)}
        return rivals | {"after": self.start.isoformat(), "parts": parts}


@dataclass(frozen=True)
class Summary:
    """What `simulate` returns. `result.test` is the headline, and `as_json` is what --json prints.

    Attributes:
        settings: The run's settings, with every default filled in.
        result: The selected model on test data, over all sites and for each.
        seconds_per_round: The median.
        secure_aggregation: Whether the sums were masked.
        model_path: Where the shared model was saved, if anywhere.
        note: What a reader must know of the data, such as that it is generated.
        seeds: With several seeds, each one's test figures. All else is of the first seed.
        mid_term: With `after`, Elo beside the model. The test data is then every later answer.
        epsilon: The privacy budget that a simulation gave every site, if any.
    """

    settings: RunSettings
    result: RunResult
    seconds_per_round: float | None
    secure_aggregation: bool
    model_path: Path | None
    note: str = ""
    seeds: Mapping[int, Metrics | None] = field(default_factory=dict)
    mid_term: MidTerm | None = None
    epsilon: float | None = None

    @property
    def caution(self) -> str:
        """A sentence if there is too little test data to trust the figures."""
        figures = [report.quality.all_attempts for report in self.result.sites.values()]
        students = sum(figure.students for figure in figures if figure)
        return small_sample_caution(
            self.result.test, students if figures and all(figures) else None
        )

    def as_json(self) -> dict[str, Any]:
        result = self.result
        seeds = [{"seed": seed} | metrics_as_json(test) for seed, test in self.seeds.items()]
        return (
            {
                "model": self.settings.model,
                "strategy": self.settings.strategy,
                "personalize": self.settings.personalize,
                "test": metrics_as_json(result.test),
                "constant": metrics_as_json(result.constant),
                "first_attempts": metrics_as_json(result.first_attempts),
                "sites": {
                    site: _breakdown(report.quality)
                    | {
                        "assignments": {
                            n: _breakdown(part) for n, part in report.assignments.items()
                        },
                        "personalised": report.personalised,
                        "epsilon_spent": report.epsilon_spent,
                    }
                    for site, report in result.sites.items()
                },
                "groups": groups_as_json(result.groups),
                "rounds": result.rounds,
                "best_round": result.best_round,
                "programs": result.programs,
                "unparsed_programs": result.unparsed_programs,
                "seconds_per_round": self.seconds_per_round,
                "secure_aggregation": self.secure_aggregation,
                "epsilon": self.epsilon,
                "model_path": str(self.model_path.resolve()) if self.model_path else None,
                "note": self.note,
                "caution": self.caution,
            }
            | (self.mid_term.as_json() if self.mid_term else {})
            | ({"seeds": seeds} if seeds else {})
        )


def summarise(store: RunStore, run: Run) -> Summary | None:
    """None until the run has a result."""
    if run.result is None:
        return None
    return Summary(
        settings=run.settings,
        result=run.result,
        seconds_per_round=median_seconds(store.rounds_summary(run.id).timings),
        secure_aggregation=run.settings.secure_aggregation,
        model_path=None if run.pruned else store.model_path(run.id),
        note=run.note,
    )


def note_on_data(data: Mapping[str, "Attempts"]) -> str:
    """What a reader of the figures must know about the data behind them."""
    made = [site for site, attempts in data.items() if attempts.generated]
    origin = GENERATED if len(made) == len(data) else f"Generated sites: {', '.join(made)}."
    dropped = sum(attempts.students_dropped for attempts in data.values())
    left_out = f"{dropped:,} students are in no site; `fedtutor data split` shows why."
    return " ".join([origin] * bool(made) + [left_out] * bool(dropped))


def small_sample_caution(test: Metrics | None, students: int | None) -> str:
    """A warning if `test` rests on too little data. `students` is None if the number is unknown."""
    if test is None:
        return ""
    if students is not None and students < STUDENTS_TO_TRUST_A_SCORE:
        few = "one student" if students == 1 else f"{students} students"
    elif test.predictions < PREDICTIONS_TO_TRUST_A_SCORE:
        few = f"{test.predictions} answers"
    else:
        return ""
    return f"Do not trust these figures: they rest on only {few}, and may be far off."


def median_seconds(rounds: Sequence[Round | Timing]) -> float | None:
    return statistics.median(record.seconds for record in rounds) if rounds else None


def metrics_as_json(metrics: Metrics | None) -> dict[str, Any]:
    """The keys are the same where there is no figure, so that scripts need no special case."""
    return metrics.model_dump() if metrics else dict.fromkeys(Metrics.model_fields)


def _figure(figure: SiteScore | None) -> dict[str, Any]:
    students = figure.students if figure else None
    return metrics_as_json(figure.metrics if figure else None) | {"students": students}


def _breakdown(breakdown: ScoreBreakdown) -> dict[str, Any]:
    return _figure(breakdown.all_attempts) | {"first_attempts": _figure(breakdown.first_attempts)}
