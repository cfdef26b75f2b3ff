"""What a finished run comes to, as `demo`, `simulate` and `run status` report it."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedtutor_common.messages import Breakdown, Figure
from fedtutor_common.metrics import Metrics
from fedtutor_common.settings import RunSettings
from fedtutor_server.history import Result, Round, Run
from fedtutor_server.store import RunStore

if TYPE_CHECKING:
    from fedtutor_client.data import Attempts

GENERATED = "The data is generated: no school or student in it is real."


@dataclass(frozen=True)
class Summary:
    settings: RunSettings
    result: Result
    seconds_per_round: float | None
    """The median."""
    secure_aggregation: bool
    model_path: Path | None
    note: str = ""

    def as_json(self) -> dict[str, Any]:
        result = self.result
        return {
            "model": self.settings.model,
            "strategy": self.settings.strategy,
            "personalize": self.settings.personalize,
            "test": _metrics(result.test),
            "constant": _metrics(result.constant),
            "first_attempts": _metrics(result.first_attempts),
            "sites": {
                site: _breakdown(report.quality)
                | {
                    "assignments": {n: _breakdown(part) for n, part in report.assignments.items()},
                    "personalised": report.personalised,
                    "epsilon_spent": report.epsilon_spent,
                }
                for site, report in result.sites.items()
            },
            "rounds": result.rounds,
            "best_round": result.best_round,
            "programs": result.programs,
            "unparsed_programs": result.unparsed_programs,
            "seconds_per_round": self.seconds_per_round,
            "secure_aggregation": self.secure_aggregation,
            "model_path": str(self.model_path.resolve()) if self.model_path else None,
            "note": self.note,
        }


def summarise(store: RunStore, run: Run) -> Summary | None:
    """None until the run has a result."""
    if run.result is None:
        return None
    return Summary(
        settings=run.settings,
        result=run.result,
        seconds_per_round=median_seconds(store.rounds(run.id)),
        secure_aggregation=run.settings.secure_aggregation,
        model_path=store.model_path(run.id),
        note=run.note,
    )


def note_on(data: Mapping[str, "Attempts"]) -> str:
    """What a reader of the figures must know about the data behind them."""
    made = [site for site, attempts in data.items() if attempts.generated]
    origin = GENERATED if len(made) == len(data) else f"Generated sites: {', '.join(made)}."
    dropped = sum(attempts.students_dropped for attempts in data.values())
    left_out = f"{dropped:,} students are in no site; `fedtutor data split` shows why."
    return " ".join([origin] * bool(made) + [left_out] * bool(dropped))


def median_seconds(rounds: Sequence[Round]) -> float | None:
    return statistics.median(record.seconds for record in rounds) if rounds else None


def _metrics(metrics: Metrics | None) -> dict[str, Any]:
    """The keys are the same where there is no figure, so that scripts need no special case."""
    return metrics.model_dump() if metrics else dict.fromkeys(Metrics.model_fields)


def _figure(figure: Figure | None) -> dict[str, Any]:
    students = figure.students if figure else None
    return _metrics(figure.metrics if figure else None) | {"students": students}


def _breakdown(breakdown: Breakdown) -> dict[str, Any]:
    return _figure(breakdown.all_attempts) | {"first_attempts": _figure(breakdown.first_attempts)}
