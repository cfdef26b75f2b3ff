"""A comparison as JSON, as tables and as plots."""

import json
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from fedtutor.comparison import tables
from fedtutor.comparison.intervals import Estimates, Row
from fedtutor.comparison.results import ModelResult, estimates_as_json
from fedtutor.reporting.progress import print_mid_term, privacy_note
from fedtutor.reporting.summary import Summary
from fedtutor.reporting.terminal import console, number_table, print_table
from fedtutor_common.runtime.files import write_atomically

FEW_STUDENTS = 30


@dataclass(frozen=True)
class Comparison:
    """What `compare` returns. `as_json` is what --json prints.

    Attributes:
        models: Each model's results, by name.
        differences: Each later model's AUC less the first's, in each arm.
        students_dropped: The students who are in no site.
        folder: Where the tables and plots were saved, if anywhere.
        plot_path: The plot of AUCs, if it was drawn.
    """

    models: dict[str, ModelResult]
    differences: dict[str, Estimates]
    students_dropped: int
    folder: Path | None = None
    plot_path: Path | None = None

    @property
    def arms(self) -> dict[str, Summary]:
        """Of the first model."""
        return self._first.arms

    @property
    def estimates(self) -> Estimates:
        """Of the first model."""
        return self._first.estimates

    def as_json(self) -> dict[str, Any]:
        """The first model's keys, then each model's under `models`, and the `differences`."""
        plot = str(self.plot_path.resolve()) if self.plot_path else None
        shared = {"students_dropped": self.students_dropped, "plot_path": plot}
        models = {name: result.as_json() | shared for name, result in self.models.items()}
        differences = {
            name: estimates_as_json(each, self.arms) for name, each in self.differences.items()
        }
        return next(iter(models.values())) | {"models": models, "differences": differences}

    def save(self, folder: Path) -> Self:
        """Write the tables into `folder` and, where matplotlib is installed, the plots."""
        folder.mkdir(parents=True, exist_ok=True)
        saved = replace(self, folder=folder)
        if find_spec("matplotlib"):
            from fedtutor.comparison.plot import draw_aucs, draw_curves

            title = f"{self._title}\n{self.arms['federated'].note}".strip()
            draw_aucs(self._rows(), self._heading, title, folder / "comparison")
            draw_curves(self.models, folder / "curves")
            saved = replace(saved, plot_path=folder / "comparison.png")
        caption = " ".join([f"{self._title}.", self.arms["federated"].note, *self._notes()])
        for name, content in {
            "comparison.json": json.dumps(saved.as_json(), indent=1).encode(),
            "comparison.csv": tables.as_csv(self.models, self.differences),
            "comparison.tex": tables.as_latex(self._tables(), caption).encode(),
            "curves.csv": tables.curves_as_csv(self.models),
        }.items():
            write_atomically(folder / name, content)
        return saved

    def print(self) -> None:
        out, federated = console(), self.arms["federated"]
        out.print(f"\n{self._title}\n{federated.note}".rstrip(), style="bold")
        for place, (headings, *rows) in enumerate(self._tables()):
            if place:
                out.print()
            print_table(number_table(headings, rows))
        for note in self._notes():
            out.print(note)
        if mid_term := self._first.mid_term:
            test = next(iter(federated.seeds.values()), federated.result.test)
            name = "Federated" if len(self.models) == 1 else federated.settings.model
            print_mid_term(mid_term, test, name=name)
        elif self.estimates.overall.students < FEW_STUDENTS and "pooled" in self.arms:
            out.print("Few students were tested. --folds 5, in place of any --split, tests all.")
        if self.folder:
            out.print(f"\nTables{' and plots' * bool(self.plot_path)}: {self.folder}")

    @property
    def _first(self) -> ModelResult:
        return next(iter(self.models.values()))

    @property
    def _title(self) -> str:
        tested = "later answers" if self._first.mid_term else "held-out students"
        model = f" of {self.arms['federated'].settings.model}" * (len(self.models) == 1)
        return f"AUC{model} on {tested}"

    @property
    def _heading(self) -> str:
        return "Site" if len(self.models) == 1 else "Model"

    def _rows(self) -> list[tuple[str, Row]]:
        """One model has a row for each site. Several have a row each."""
        if len(self.models) == 1:
            return self._first.rows()
        return [
            (name + tables.ON_PAIRS * result.on_pairs, result.estimates.overall)
            for name, result in self.models.items()
        ]

    def _tables(self) -> list[tables.Cells]:
        found = [tables.auc_cells(self._heading, self._rows(), self.arms)]
        if self.differences:
            found.append(tables.difference_cells(next(iter(self.models)), self.differences))
        return found

    def _notes(self) -> list[str]:
        federated, several = self.arms["federated"], len(self.models) > 1
        notes = {
            "Gain is federated less alone. Where an interval spans zero, it may be chance.": True,
            "Differences are on the same students, with 95% intervals.": self.differences,
            f"Each AUC is the mean of {len(federated.seeds)} seeds ± their standard deviation.": (
                federated.seeds
            ),
            "The smaller sites are all but the one with the most students.": (
                self.estimates.smaller_sites and not several
            ),
            "A dash marks too few students to train or test on, or only one outcome.": not all(
                row.estimates["gain"].interval for _, row in self._rows()
            ),
            f"{tables.ON_PAIRS} Tested on (student, skill) pairs, so not comparable.": (
                several and any(result.on_pairs for result in self.models.values())
            ),
        }
        budget = [privacy_note(federated.epsilon)] if federated.epsilon else []
        return [note for note, applies in notes.items() if applies] + budget
