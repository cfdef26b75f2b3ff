"""What a study shows: its progress, one self-contained page, and its numbers as CSV."""

import base64
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import pandas as pd
from matplotlib.figure import Figure
from rich import progress
from rich.table import Table

from fedtutor.reporting.plots import styled_figure
from fedtutor.reporting.progress import console
from fedtutor_common.runtime.files import write_atomically
from fedtutor_common.runtime.spreadsheet import to_csv

PAGE_INCHES = 10


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    """Each line is a paragraph."""
    table: pd.DataFrame | None = None
    plot: str | None = None
    """From `plotted`."""


@dataclass(frozen=True)
class Report:
    title: str
    summary: str
    sections: Sequence[Section]
    """The first one's table is the headline."""
    numbers: Mapping[str, pd.DataFrame]
    """Each becomes a CSV file of that name."""

    def save(self, folder: Path) -> Path:
        """Returns the page."""
        for name, frame in self.numbers.items():
            rows = (record.values() for record in records(frame))
            write_atomically(folder / f"{name}.csv", to_csv(frame.columns, rows), mode=0o644)
        source = resources.files(__package__).joinpath("report.html").read_text("utf-8")
        template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined)
        page = template.render(report=self, cells=_cells, is_number=_is_number)
        write_atomically(folder / "report.html", page.encode(), mode=0o644)
        return folder / "report.html"

    def print_headline(self) -> None:
        out, first = console(), self.sections[0]
        assert first.table is not None
        table = Table(box=None, pad_edge=False)
        for name, column in first.table.items():
            table.add_column(str(name), justify="right" if _is_number(column) else "left")
        for row in _cells(first.table):
            table.add_row(*row)
        out.print(f"\n{self.summary}\n", soft_wrap=False)
        out.print(table, soft_wrap=False)


def plotted(height: float, draw: Callable[[Figure], None]) -> str:
    """A plot as wide as the page, as the address of an image that needs no file."""
    image = io.BytesIO()
    # The browser draws the text, so names in any script are legible.
    with (
        styled_figure(PAGE_INCHES, height) as figure,
        matplotlib.rc_context({"svg.fonttype": "none"}),
    ):
        draw(figure)
        figure.savefig(image, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


def records(frame: pd.DataFrame) -> list[dict[Any, Any]]:
    """The rows as plain values, with None where there is no number."""
    rows = frame.to_dict("records")
    return [{key: None if pd.isna(value) else value for key, value in row.items()} for row in rows]


@contextmanager
def counting(runs: int) -> Iterator[Callable[[str], None]]:
    """Yields what to call after each run. Standard error gets a bar, or lines when piped."""
    out = console(stderr=True)
    columns = progress.SpinnerColumn(), progress.BarColumn(20), progress.MofNCompleteColumn()
    label = progress.TextColumn("{task.description}", markup=False)
    bar = progress.Progress(
        *columns, progress.TimeElapsedColumn(), label, console=out, transient=True
    )
    task = bar.add_task("", total=runs)

    def done(name: str) -> None:
        bar.update(task, advance=1, description=f"finished {name}")
        if not out.is_interactive:
            out.print(f"Run {bar.tasks[0].completed:.0f}/{runs}: {name}")

    with bar if out.is_interactive else nullcontext():
        yield done


def _is_number(column: "pd.Series[Any]") -> bool:
    return pd.api.types.is_numeric_dtype(column)


def _cells(frame: pd.DataFrame) -> list[list[str]]:
    def text(value: object) -> str:
        if isinstance(value, float):
            return f"{value:.0e}" if 0 < value < 5e-5 else f"{value:.4f}"
        return "-" if value is None else f"{value:,}" if isinstance(value, int) else str(value)

    return [[text(value) for value in row.values()] for row in records(frame)]
