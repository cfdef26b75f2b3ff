"""The study's results, the paper's Figures 4 and 5, and what becomes of its claims."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedtutor.reporting.plots import COLOURS, GREY
from fedtutor.reporting.summary import note_on_data
from fedtutor.studies.code_tracing import analysis
from fedtutor.studies.code_tracing.plan import MODELS, REGIMES
from fedtutor.studies.code_tracing.study import Search, Study
from fedtutor.studies.reporting import Report, Section, plotted, records
from fedtutor_common.errors import InputError

TOO_BRIEF = (
    "This preset only shows that the study runs, and gives no verdict on the paper's claims; "
    "--preset small does."
)

_COLOURS = {"alone": GREY, "fedavg": COLOURS[0], "fedala": COLOURS[1]}
_CLAIM_HEADINGS = {
    "claim": "Claim",
    "difference": "AUC difference",
    "cells_ahead": "Cells ahead",
    "cells_behind": "Cells behind",
    "wilcoxon_p": "Wilcoxon p",
    "paired_t_p": "Paired t p",
    "verdict": "Verdict",
}


class StudyResults:
    def __init__(self, study: Study, searches: Sequence[Search]) -> None:
        self.study, self.searches = study, searches
        self.scores = analysis.scores(searches)
        if self.scores["auc"].isna().all():
            raise InputError("No cohort's test students have both outcomes; give more data.")
        self.cells = analysis.cells(self.scores)
        self.claims = analysis.claims(self.cells) if study.plan.tests_claims else pd.DataFrame()
        self.differences = analysis.cohort_differences(study.cohorts)

    @cached_property
    def by_cohort(self) -> pd.DataFrame:
        """Each cohort's AUC over all its assignments, averaged over seeds."""
        whole = self.scores[self.scores["assignment"].isna()]
        return whole.pivot_table("auc", ["model", "regime"], "cohort", sort=False)

    @cached_property
    def results(self) -> pd.DataFrame:
        """The mean over cohorts, its spread over seeds, and the range over cohorts."""
        whole = self.scores[self.scores["assignment"].isna()]
        seeds = whole.groupby(["model", "regime", "seed"], sort=False)["auc"].mean()
        runs = seeds.groupby(["model", "regime"], sort=False)
        results = pd.DataFrame({"auc": runs.mean(), "seed_sd": runs.std()})
        gap = self.by_cohort.max(axis=1) - self.by_cohort.min(axis=1)
        return results.assign(cohort_gap=gap).reset_index()

    @cached_property
    def grid(self) -> pd.DataFrame:
        rows = [
            {"model": search.model, "regime": search.regime}
            | {"validation_loss": run.validation_loss, "chosen": choice == search.chosen}
            | choice
            for search in self.searches
            for choice, run in search.tried
        ]
        return pd.DataFrame(rows)

    def as_json(self) -> dict[str, Any]:
        results: dict[str, dict[str, Any]] = {}
        for row in records(self.results):
            model, regime = row.pop("model"), row.pop("regime")
            cohorts = records(self.by_cohort.loc[[(model, regime)]])[0]
            results.setdefault(model, {})[regime] = row | {"cohorts": cohorts}
        return {
            "cohorts": list(self.study.cohorts),
            "seeds": self.study.plan.seeds,
            "programs": self.study.programs[0],
            "unparsed_programs": self.study.programs[1],
            "results": results,
            "claims": records(self.claims),
            "cohort_differences": records(self.differences),
        }

    def report(self) -> Report:
        numbers = {
            "results": self.results,
            "auc": self.scores,
            "claims": self.claims,
            "cohort-differences": self.differences,
            "grid": self.grid,
        }
        sections = [
            self._headline(),
            *self._claims(),
            *self._figures(),
            self._cohorts(),
            self._differences(),
            self._search(),
        ]
        return Report(
            "Federated code-aware tracing, reproduced", self._summary(), sections, numbers
        )

    def _summary(self) -> str:
        cohorts, plan = self.study.cohorts, self.study.plan
        sizes = ", ".join(
            f"{name} ({len(table.ids('student')):,} students, {len(table.frame):,} submissions)"
            for name, table in cohorts.items()
        )
        parser = " srcML-DKT used tree-sitter." if self.study.parser == "tree-sitter" else ""
        brief = "" if plan.tests_claims else f" {TOO_BRIEF}"
        programs, unparsed = self.study.programs
        return (
            f"Cohorts: {sizes}. "
            f"{unparsed:,} of {programs:,} programs did not parse for Code-DKT and SANN-DKT. "
            f"Rounds: {plan.rounds}. Seeds: {plan.seeds}.{brief}{parser} {note_on_data(cohorts)}"
        ).strip()

    def _headline(self) -> Section:
        results = self.results.set_index(["regime", "model"])
        columns: dict[str, object] = {}
        for regime, name in REGIMES.items():
            columns |= {
                name: results.loc[regime, "auc"],
                f"{name} SD": results.loc[regime, "seed_sd"],
            }
        return Section(
            "Test AUC",
            "The mean over cohorts and seeds, with the standard deviation over seeds. Students are "
            "split 80:10:10, stratified by success rate. Each seed tests different students, so "
            "the spread is mostly theirs and is shared by all models.",
            pd.DataFrame(columns).rename(MODELS).rename_axis("Model").reset_index(),
        )

    def _claims(self) -> list[Section]:
        texts = {
            "paper": (
                "The paper's claims",
                f"Tested over {len(self.cells)} cells, one for each cohort and assignment, after "
                "averaging over seeds. As in the paper, models are compared by Wilcoxon's test and "
                "FedALA by the paired t-test, with no correction for the number of tests. A claim "
                f"holds, or is reversed, at a two-sided p below {analysis.LEVEL}. Cells of one "
                "cohort share students, so the p-values flatter.",
            ),
            "premise": (
                "What the paper takes for granted",
                "That federating beats training alone, and that reading the code beats not "
                "reading it. By Wilcoxon's test over the same cells.",
            ),
        }
        groups = self.claims.groupby("source", sort=False) if len(self.claims) else ()
        return [
            Section(
                *texts[str(source)], rows[list(_CLAIM_HEADINGS)].rename(columns=_CLAIM_HEADINGS)
            )
            for source, rows in groups
        ]

    def _figures(self) -> list[Section]:
        models, cohorts = self.study.models, len(self.cells.index.unique("cohort"))
        rivals = [m for m in ("code-dkt", "srcml-dkt") if m in models and "sann-dkt" in models]
        figures = [
            Section(
                "Figure 5: personalisation",
                "Test AUC for each assignment, cohort and model.",
                plot=plotted(0.8 + 1.6 * cohorts, lambda f: _draw_regimes(f, self.cells, models)),
            )
        ]
        if rivals:
            ranks = Section(
                "Figure 4: does federating keep the models' order?",
                "SANN-DKT's AUC less another model's, for each assignment. Above zero, SANN-DKT is "
                "ahead. The order is kept where both bars point the same way.",
                plot=plotted(0.8 + 1.9 * len(rivals), lambda f: _draw_ranks(f, self.cells, rivals)),
            )
            figures.insert(0, ranks)
        return figures

    def _cohorts(self) -> Section:
        table = self.by_cohort.rename(index=MODELS | REGIMES)
        table.insert(len(table.columns), "Gap", np.ptp(table, axis=1), allow_duplicates=True)
        return Section(
            "AUC by cohort",
            "Over all of a cohort's assignments. The gap is from the best cohort to the worst, "
            "which the paper finds FedALA to narrow.",
            table.reset_index(names=["Model", "Training"], allow_duplicates=True),
        )

    def _differences(self) -> Section:
        differing = (self.differences["bonferroni_p"] < analysis.LEVEL).sum()
        headings = ["Cohort", "Against", "For each student", "KS statistic", "p", "Bonferroni p"]
        return Section(
            "Do the cohorts differ?",
            "Kolmogorov-Smirnov tests, with each student as one observation. After Bonferroni's "
            f"correction, {differing} of {len(self.differences)} are significant.",
            self.differences.set_axis(headings, axis=1),
        )

    def _search(self) -> Section:
        plan = self.study.plan
        rows = [
            (MODELS[s.model], REGIMES[s.regime], _listed({k: [v] for k, v in s.chosen.items()}))
            for s in self.searches
        ]
        return Section(
            "The grid search",
            f"By validation log loss with the first seed, over {_listed(plan.training)}. FedALA "
            f"takes FedAvg's choice and searches {_listed(plan.fedala)}. The same loss picks each "
            "run's round.",
            pd.DataFrame(rows, columns=["Model", "Training", "Chosen"]),
        )


def _listed(grid: Mapping[str, Sequence[float]]) -> str:
    return ", ".join(f"{name} {' / '.join(map(str, values))}" for name, values in grid.items())


def _draw_ranks(figure: Figure, cells: pd.DataFrame, rivals: Sequence[str]) -> None:
    cohorts = cells.index.unique("cohort")
    panels = figure.subplots(len(rivals), len(cohorts), sharey=True, squeeze=False)
    for row, rival in zip(panels, rivals, strict=True):
        row[0].set_ylabel(f"SANN-DKT \u2212 {MODELS[rival]}")
        for axes, cohort in zip(row, cohorts, strict=True):
            own = cells.loc[cohort]
            for shift, regime in (-0.19, "alone"), (0.19, "fedavg"):
                ahead = own["sann-dkt", regime] - own[rival, regime]
                places = np.arange(len(own)) + shift
                axes.bar(places, ahead, 0.36, color=_COLOURS[regime], label=REGIMES[regime])
            axes.axhline(0, color=GREY, linewidth=0.8)
            _name_assignments(axes, own.index)
    for axes, cohort in zip(panels[0], cohorts, strict=True):
        axes.set_title(cohort)
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=2)


def _draw_regimes(figure: Figure, cells: pd.DataFrame, models: Sequence[str]) -> None:
    cohorts = cells.index.unique("cohort")
    panels = figure.subplots(len(cohorts), len(models), sharey="row", squeeze=False)
    for row, cohort in zip(panels, cohorts, strict=True):
        own = cells.loc[cohort]
        row[0].set_ylabel(cohort)
        for axes, model in zip(row, models, strict=True):
            for shift, marker, (regime, name) in zip(
                (-1, 0, 1), "sDo", REGIMES.items(), strict=True
            ):
                places = np.arange(len(own)) + 0.16 * shift
                axes.plot(places, own[model, regime], marker, ms=4, c=_COLOURS[regime], label=name)
            axes.margins(y=0.12)
            _name_assignments(axes, own.index)
    for axes, model in zip(panels[0], models, strict=True):
        axes.set_title(MODELS[model])
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)


def _name_assignments(axes: Axes, names: Sequence[str]) -> None:
    crowded = sum(map(len, names)) > 20
    axes.set_xticks(
        range(len(names)), names, rotation=60 * crowded, ha="right" if crowded else "center"
    )
    axes.set_xlim(-0.5, len(names) - 0.5)
