"""What a comparison found of one model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from fedtutor.comparison.intervals import Estimate, Estimates, Row
from fedtutor.reporting.progress import MOST_SITES_SHOWN
from fedtutor.reporting.summary import MidTerm, Summary
from fedtutor_server.training.results import Validation


@dataclass(frozen=True)
class ModelResult:
    """One model, trained in each way.

    Attributes:
        arms: `alone`, `federated` and, where all the data is at hand, `pooled`.
        estimates: Each arm's AUC, and the `gain` of federated over alone.
        curves: For each arm, the validation scores of each of its trainings, round by round.
        mid_term: With `after`, Elo beside the first seed's federated model.
        on_pairs: It was tested on held-out (student, skill) pairs, and not on answers.
    """

    arms: dict[str, Summary]
    estimates: Estimates
    curves: dict[str, Sequence[Sequence[Validation]]]
    mid_term: MidTerm | None = None
    on_pairs: bool = False

    def as_json(self) -> dict[str, Any]:
        """Each arm as for `simulate`, with intervals; and the `gain`."""
        report = estimates_as_json(self.estimates, (*self.arms, "gain"))
        for name, summary in self.arms.items():
            whole, own = summary.as_json(), report[name]
            sites = {
                site: whole["sites"].get(site, {}) | own["sites"][site] for site in own["sites"]
            }
            report[name] = whole | own | {"test": whole["test"] | own["test"], "sites": sites}
        if self.mid_term:
            later = self.mid_term.as_json()
            # An arm and the estimator are both called `alone`, so their keys share one object.
            report |= later | {"alone": later["alone"] | report["alone"]}
        return report | {"epsilon": self.arms["federated"].epsilon}

    def rows(self) -> list[tuple[str, Row]]:
        """The groups of students that a table or a plot has room for. Larger sites come first."""
        each = self.estimates
        sites = sorted(each.sites.items(), key=lambda site: -site[1].students)
        if len(sites) == 1:
            return sites
        smaller = [("Smaller sites", each.smaller_sites)] if each.smaller_sites else []
        return [("All sites", each.overall), *smaller, *sites[:MOST_SITES_SHOWN]]


def estimates_as_json(estimates: Estimates, names: Iterable[str]) -> dict[str, Any]:
    smaller = estimates.smaller_sites
    return {
        name: {
            "test": _as_json(estimates.overall.estimates[name]),
            "smaller_sites": smaller and _as_json(smaller.estimates[name]),
            "sites": {site: _as_json(row.estimates[name]) for site, row in estimates.sites.items()},
        }
        for name in names
    }


def _as_json(estimate: Estimate) -> dict[str, Any]:
    spread = {} if estimate.seed_sd is None else {"auc_seed_sd": estimate.seed_sd}
    return {"auc": estimate.auc, "auc_interval": estimate.interval} | spread
