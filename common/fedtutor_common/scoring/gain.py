"""What the federation gains a school: its answers as they were predicted, with it and without."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np

from fedtutor_common.durations import DAY_SECONDS
from fedtutor_common.protocol.arrays import Array, Arrays, Layout, flatten, size_of, unflatten
from fedtutor_common.scoring.metrics import COMPACT_SIZE, Metrics, compact, expanded, measure
from fedtutor_common.scoring.verdicts import DIFFERENCE_SIZE, LossDifference, VerdictOutcome

_LAYOUT: Layout = {
    "federated": (COMPACT_SIZE,),
    "alone": (COMPACT_SIZE,),
    "gap": (DIFFERENCE_SIZE,),
    "dated answers": (),
    "years": (),
}
GAIN_SIZE = size_of(_LAYOUT)
NOT_MEASURED = (
    "The gain is measured on the answers that schools get after their first sync or model, once "
    "enough students have given some."
)
_YEAR_SECONDS = 365.25 * DAY_SECONDS


def gain_sums(scores: Arrays, times: Array) -> Array:
    """[GAIN_SIZE] a vector that adds up over days and over schools.

    Args:
        scores: The `tally` with the federation, the `earlier_tally` without it, and their `gap`.
        times: Of the scored answers, with NaN where there is none. Only their mean is kept.
    """
    dated = times[~np.isnan(times)]
    parts = {
        "federated": compact(scores["tally"]),
        "alone": compact(scores["earlier_tally"]),
        "gap": scores["gap"],
        "dated answers": np.array(len(dated)),
        "years": np.array(dated.sum() / _YEAR_SECONDS),
    }
    return flatten(parts, _LAYOUT)


def answers_in_gain(sums: Array) -> int:
    """The number of answers behind these `gain_sums`."""
    found = measure(expanded(unflatten(sums, _LAYOUT)["alone"]))
    return found.predictions if found else 0


@dataclass(frozen=True)
class Gain:
    """On the same answers, each predicted before it was seen.

    Attributes:
        federated: With the school's model and the other schools' evidence.
        alone: By the estimator, from the school's own answers only.
        gap: The log loss of the first, less that of the second.
    """

    federated: Metrics
    alone: Metrics
    gap: LossDifference

    @classmethod
    def of(cls, sums: Array) -> "Gain | None":
        """From `gain_sums` or their total. None if too few students were scored to tell."""
        parts = unflatten(sums, _LAYOUT)
        federated, alone = (measure(expanded(parts[name])) for name in ("federated", "alone"))
        gap = LossDifference.of(parts["gap"])
        return cls(federated, alone, gap) if federated and alone and gap else None

    @property
    def share(self) -> float:
        """The share of the school's own log loss that the federation saves."""
        return -self.gap.loss / self.alone.log_loss

    @property
    def margin(self) -> float:
        """Half the width of the 95% interval of `share`."""
        return self.gap.margin / self.alone.log_loss

    @property
    def outcome(self) -> VerdictOutcome:
        return self.gap.outcome()

    def in_words(self) -> str:
        size = f"{abs(self.share):.1%} ± {self.margin:.1%}"
        found = {
            "better": f"Predictions have {size} less error with the federation than without",
            "worse": f"Predictions have {size} more error with the federation than without",
            "same": "Predictions are no different so far with the federation and without",
        }[self.outcome]
        return (
            f"{found}: log loss {self.federated.log_loss:.3f} against {self.alone.log_loss:.3f}, "
            f"on {self.federated.predictions:,} answers."
        )

    def as_json(self) -> dict[str, Any]:
        both = {"federated": self.federated.model_dump(), "alone": self.alone.model_dump()}
        return {"share": self.share, "margin": self.margin, "outcome": self.outcome} | both


@dataclass(frozen=True)
class GainHistory:
    """The gain on all scored answers, and on those of each week, by its Monday."""

    total: Gain | None
    weeks: dict[date, Gain]

    @classmethod
    def of(cls, scored: Iterable[tuple[float, Array]]) -> "GainHistory":
        """From pairs of a time and `gain_sums`.

        Each pair counts in the week of its answers' mean time. If they have no times, the pair's
        own time is used.
        """
        by_week = defaultdict[date, Array](lambda: np.zeros(GAIN_SIZE))
        for time, sums in scored:
            *_, dated, years = sums.tolist()
            day = datetime.fromtimestamp(years / dated * _YEAR_SECONDS if dated else time, UTC)
            by_week[day.date() - timedelta(days=day.weekday())] += sums
        weeks = {monday: Gain.of(by_week[monday]) for monday in sorted(by_week)}
        total = Gain.of(sum(by_week.values(), np.zeros(GAIN_SIZE)))
        return cls(total, {monday: gain for monday, gain in weeks.items() if gain})

    def as_json(self) -> dict[str, Any] | None:
        weeks = [{"week": str(day)} | gain.as_json() for day, gain in self.weeks.items()]
        return self.total.as_json() | {"weeks": weeks} if self.total else None
