"""A comparison as JSON, as a table and as a plot."""

import json
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from rich.table import Table
from rich.text import Text

from fedtutor.comparison.intervals import Estimate, Estimates, Row
from fedtutor.reporting.progress import MOST_SITES_SHOWN, console, print_mid_term, private_at
from fedtutor.reporting.summary import MidTerm, Summary
from fedtutor_common.runtime.files import write_atomically

FEW_STUDENTS = 30


@dataclass(frozen=True)
class Comparison:
    arms: dict[str, Summary]
    """`alone`, `federated` and, where all the data is at hand, `pooled`."""
    estimates: Estimates
    students_dropped: int
    plot_path: Path | None = None
    mid_term: MidTerm | None = None
    """With `after`, Elo beside the federated model."""

    def as_json(self) -> dict[str, Any]:
        """Each arm as for `simulate`, with intervals; and the `gain` of federated over alone."""
        each, report = self.estimates, dict[str, Any]()
        for name in (*self.arms, "gain"):
            part = self.arms[name].as_json() if name in self.arms else {"test": {}, "sites": {}}
            part["test"] |= _as_json(each.overall.estimates[name])
            part["smaller_sites"] = each.smaller_sites and _as_json(
                each.smaller_sites.estimates[name]
            )
            for site, row in each.sites.items():
                part["sites"].setdefault(site, {}).update(_as_json(row.estimates[name]))
            report[name] = part
        plot = str(self.plot_path.resolve()) if self.plot_path else None
        report |= self.mid_term.as_json() if self.mid_term else {}
        report["epsilon"] = self.arms["federated"].epsilon
        return report | {"students_dropped": self.students_dropped, "plot_path": plot}

    def rows(self) -> list[tuple[str, Row]]:
        """What a table or a plot has room for, with the largest site first."""
        each = self.estimates
        sites = sorted(each.sites.items(), key=lambda site: -site[1].students)
        if len(sites) == 1:
            return sites
        smaller = [("Smaller sites", each.smaller_sites)] if each.smaller_sites else []
        return [("All sites", each.overall), *smaller, *sites[:MOST_SITES_SHOWN]]

    def save(self, folder: Path) -> Self:
        """`comparison.json` and, where matplotlib is installed, `comparison.png`."""
        folder.mkdir(parents=True, exist_ok=True)
        saved = self
        if find_spec("matplotlib"):
            from fedtutor.comparison.plot import draw

            draw(self.rows(), self._title, folder / "comparison.png")
            saved = replace(self, plot_path=folder / "comparison.png")
        write_atomically(folder / "comparison.json", json.dumps(saved.as_json(), indent=1).encode())
        return saved

    def print(self) -> None:
        out, table = console(), Table("", box=None, pad_edge=False)
        for heading in ("Students", *map(str.capitalize, self.arms), "Gain", "95% interval"):
            table.add_column(heading, justify="right", no_wrap=True)
        for name, row in self.rows():
            aucs = (row.estimates[arm].auc for arm in self.arms)
            gain = row.estimates["gain"]
            table.add_row(
                Text(name),
                f"{row.students:,}",
                *("-" if auc is None else f"{auc:.3f}" for auc in aucs),
                "-" if gain.auc is None else f"{gain.auc:+.3f}",
                "{:+.3f} to {:+.3f}".format(*gain.interval) if gain.interval else "-",
            )
        out.print(f"\n{self._title}", style="bold")
        out.print(table)
        out.print("Gain is federated less alone. Where its interval spans zero, it may be chance.")
        if epsilon := self.arms["federated"].epsilon:
            out.print(private_at(epsilon))
        if self.estimates.smaller_sites:
            out.print("The smaller sites are all but the one with the most students.")
        if not all(row.estimates["gain"].interval for _, row in self.rows()):
            out.print("A dash marks too few students to train or test on, or only one outcome.")
        if (
            self.estimates.overall.students < FEW_STUDENTS
            and "pooled" in self.arms
            and not self.mid_term
        ):
            out.print("Few students were tested. --folds 5, in place of any --split, tests all.")
        if self.mid_term:
            print_mid_term(self.mid_term, self.arms["federated"].result.test, name="Federated")
        if self.plot_path:
            out.print(f"\nPlot: {self.plot_path}")

    @property
    def _title(self) -> str:
        federated = self.arms["federated"]
        tested = "later answers" if self.mid_term else "held-out students"
        return f"AUC of {federated.settings.model} on {tested}\n{federated.note}".strip()


def _as_json(estimate: Estimate) -> dict[str, Any]:
    return {"auc": estimate.auc, "auc_interval": estimate.interval}
