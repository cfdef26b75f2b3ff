"""What a study shows: its progress, one self-contained page, and its numbers as CSV."""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure
from rich import progress

from fedtutor.reporting.plots import styled_figure
from fedtutor.reporting.terminal import console, text_table
from fedtutor_common.documents.document import (
    Block,
    Document,
    FileLinksBlock,
    ImageBlock,
    TableBlock,
)
from fedtutor_common.runtime.files import write_atomically
from fedtutor_common.runtime.spreadsheet import to_csv

PAGE_INCHES = 10


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    """Each line is a paragraph."""
    table: pd.DataFrame | None = None
    plot: bytes | None = None
    """From `plotted`."""

    def blocks(self) -> list[Block]:
        plot = [ImageBlock(self.plot, self.title)] if self.plot else []
        table = [] if self.table is None else [_table(self.table)]
        return [*self.text.splitlines(), *plot, *table]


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
        sections: dict[str, Sequence[Block]] = {each.title: each.blocks() for each in self.sections}
        files = FileLinksBlock([f"{name}.csv" for name in self.numbers])
        sections["The numbers"] = ["In the same folder as this page:", files]
        page = Document(self.title, "", self.summary, sections).html()
        write_atomically(folder / "report.html", page.encode(), mode=0o644)
        return folder / "report.html"

    def print_headline(self) -> None:
        out, first = console(), self.sections[0]
        assert first.table is not None
        block = _table(first.table)
        titles = [title for title, _ in block.headings]
        table = text_table(titles, block.rows, number_columns=block.number_columns)
        out.print(f"\n{self.summary}\n", soft_wrap=False)
        out.print(table, soft_wrap=False)


def plotted(height: float, draw: Callable[[Figure], None]) -> bytes:
    """A plot as wide as the page, as SVG."""
    image = io.BytesIO()
    # The browser draws the text, so names in any script are legible.
    with (
        styled_figure(PAGE_INCHES, height) as figure,
        matplotlib.rc_context({"svg.fonttype": "none"}),
    ):
        draw(figure)
        figure.savefig(image, format="svg", metadata={"Date": None})
    return image.getvalue()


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


def _table(frame: pd.DataFrame) -> TableBlock:
    def text(value: object) -> str:
        if isinstance(value, float):
            return f"{value:.0e}" if 0 < value < 5e-5 else f"{value:.4f}"
        return "-" if value is None else f"{value:,}" if isinstance(value, int) else str(value)

    return TableBlock(
        [(str(name), "") for name in frame.columns],
        [[text(value) for value in row.values()] for row in records(frame)],
        [index for index, kind in enumerate(frame.dtypes) if pd.api.types.is_numeric_dtype(kind)],
    )
