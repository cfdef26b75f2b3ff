"""A run in the terminal: a live bar, or plain lines when piped, and the closing summary."""

import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Self

from rich import progress
from rich.table import Table
from rich.text import Text

from fedtutor.reporting.groups import group_lines
from fedtutor.reporting.summary import MidTerm, MidTermScores, Summary
from fedtutor.reporting.terminal import console, number_table, print_table
from fedtutor_common.scoring.metrics import MORE_STUDENTS, Metrics
from fedtutor_server.jobs.history import ENDED, Run
from fedtutor_server.jobs.store import RunStore
from fedtutor_server.training.results import Round, Validation
from fedtutor_server.training.rounds import RoundStep

STORE_POLL_SECONDS = 0.1
MOST_SITES_SHOWN = 50


class RoundDisplay(AbstractContextManager["RoundDisplay"]):
    """Writes to standard error."""

    def __init__(self, title: str, rounds: int, *, quiet: bool = False) -> None:
        self._console, self._title, self._rounds = console(stderr=True), title, rounds
        self._console.quiet = quiet
        self._status = ""
        self._bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(bar_width=20),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.fields[quality]}", markup=False),
            console=self._console,
            transient=True,
            disable=quiet or not self._console.is_interactive,
        )
        self._task = self._bar.add_task(title, total=rounds, quality="")

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def step(self, step: RoundStep) -> None:
        if step.validation:
            self.validation(step.validation)
        if step.round:
            self.round(step.round)

    def round(self, record: Round) -> None:
        self._bar.update(self._task, completed=record.number)
        missing = [
            f"{n} {site.fault.explanation}" for n, site in record.sites.items() if site.fault
        ]
        if missing or self._bar.disable:
            took_part = len(record.sites) - len(missing)
            line = f"{self._title}: round {record.number}/{self._rounds}, {record.seconds:.2f} s"
            self._console.print(
                "; ".join([f"{line}, {took_part} of {len(record.sites)} sites", *missing])
            )

    def validation(self, scored: Validation) -> None:
        quality = "AUC {}, log loss {}".format(*map(scored.metrics.in_words, ("auc", "log_loss")))
        self._bar.update(self._task, quality=quality)
        if scored.undone:
            self._console.print(f"{self._title}: round {scored.round} is undone, at {quality}")
        elif self._bar.disable and scored.round:
            self._console.print(f"{self._title}: round {scored.round} validates at {quality}")

    def status(self, line: str) -> None:
        if line and line != self._status:
            self._console.print(line)
        self._status = line


def follow(store: RunStore, run_id: str, check: Callable[[], object] = lambda: None) -> Run:
    """Show a stored run until it ends. `check` is called between polls, and may raise to give
    up."""
    settings, round_number, validated = store.run(run_id).settings, 0, -1
    with RoundDisplay(settings.model, settings.last_round) as display:
        while True:
            run = store.run(run_id)
            for scored in store.validations(run_id, after=validated):
                display.validation(scored)
                validated = scored.round
            for record in store.rounds(run_id, after=round_number):
                display.round(record)
                round_number = record.number
            if run.phase in ENDED:
                return run
            display.status(run.status if run.phase == "waiting" else "")
            check()
            time.sleep(STORE_POLL_SECONDS)


def print_summary(summary: Summary, *next_steps: str) -> None:
    out, result, settings = console(), summary.result, summary.settings
    out.print()
    pace = f", {summary.seconds_per_round:.2f} s a round" if summary.seconds_per_round else ""
    out.print(
        f"{settings.model} with {settings.strategy}: kept round {result.best_round} of "
        f"{result.rounds}{pace}"
        + (", secure aggregation on." if summary.secure_aggregation else "."),
        style="bold",
    )
    if summary.note:
        out.print(summary.note)
    if summary.epsilon:
        out.print(privacy_note(summary.epsilon))
    table = scores_table({"All sites": result.test, "Constant guess": result.constant})
    sites = result.sites if len(result.sites) <= MOST_SITES_SHOWN else {}
    figures = {site: report.quality.all_attempts for site, report in sites.items()}
    for site, figure in figures.items():
        table.add_row(Text(site), *_cells(figure.metrics if figure else None))
    print_table(table)
    if summary.mid_term:
        print_mid_term(summary.mid_term, result.test)
    if summary.caution:
        out.print(summary.caution)
    aucs = [test.auc for test in summary.seeds.values() if test and test.auc is not None]
    if len(aucs) > 1:
        out.print(
            f"Over {len(aucs)} seeds the AUC is {statistics.mean(aucs):.3f} on average, from "
            f"{min(aucs):.3f} to {max(aucs):.3f}. The table and the model are of the first seed."
        )
    if result.test and result.test.log_loss_margin:
        out.print("± is the margin of a 95% interval. A figure that is too uncertain is left out.")
    if not all(figures.values()):
        out.print("A site shows no figure where it has too few test students, or withholds it.")
    if result.programs:
        out.print(f"{result.unparsed_programs:,} of {result.programs:,} programs did not parse.")
    if 0 < result.programs == result.unparsed_programs:
        out.print("Give --language java, python or c if the data does not name the right one.")
    if result.test is None and settings.noised:
        out.print(f"{MORE_STUDENTS} Schools that have a privacy budget send no score.")
    if result.best_round == 0:
        out.print("No round beat the starting weights on validation data, so those were kept.")
    for line in group_lines(result.groups):
        out.print(Text(line))
    if summary.model_path:
        out.print(f"\nModel: {summary.model_path}")
    for step in next_steps:
        out.print(step)


def privacy_note(epsilon: float) -> str:
    return (
        f"Every site is private at epsilon {epsilon:g}, with shared noise, and is scored with its "
        "own model."
    )


def print_mid_term(mid_term: MidTerm, test: Metrics | None, *, name: str = "Model") -> None:
    parts = {"all": MidTermScores(test, mid_term.elo, mid_term.alone)} | dict(mid_term.parts)
    rows = []
    for title, part in parts.items():
        if part.test and part.alone and part.elo:
            aucs = [each.in_words("auc") for each in (part.test, part.alone, part.elo)]
            error = part.test.in_words("calibration_error")
            rows.append([title.capitalize(), *aucs, error, f"{part.test.predictions:,}"])
    start = f"Answers from {mid_term.start:%Y-%m-%d}"
    headings = start, f"{name} AUC", "Alone", "Elo", "Calibration error", "Predictions"
    console().print()
    print_table(number_table(headings, rows))


def scores_table(rows: Mapping[str, Metrics | None]) -> Table:
    """The first row is the headline."""
    headings = "Test data", "AUC", "Log loss", "Accuracy", "F1", "Predictions"
    table = number_table(headings, ([name, *_cells(metrics)] for name, metrics in rows.items()))
    table.rows[0].style = "bold"
    return table


def _cells(metrics: Metrics | None) -> list[str]:
    if metrics is None:
        return ["-"] * 5
    scores = map(metrics.in_words, ("auc", "log_loss", "accuracy", "f1"))
    return [*scores, f"{metrics.predictions:,}"]
