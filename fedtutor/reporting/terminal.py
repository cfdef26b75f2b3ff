"""Printing text and tables in a terminal."""

import time
from collections.abc import Container, Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text


def console(*, stderr: bool = False) -> Console:
    """Site names and paths are printed as they are: no markup, and no line breaks put in."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def format_time(seconds: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds)) if seconds else "-"


def text_table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], *, number_columns: Container[int] = ()
) -> Table:
    """A table without borders. The columns whose indices are `number_columns` align right."""
    table = Table(box=None, pad_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(Text(heading), justify="right" if index in number_columns else "left")
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def number_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """A table whose first column names the rows, and whose other columns are numbers."""
    return text_table(headings, rows, number_columns=range(1, len(headings)))


def print_table(table: Table) -> None:
    """At its full width where the output is piped, so that no cell is cut short."""
    out = console()
    if not out.is_terminal:
        out.width = 1000
    out.print(table)
