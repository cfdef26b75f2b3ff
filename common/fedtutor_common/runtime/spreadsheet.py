"""CSV for a spreadsheet to open, in which no cell becomes a formula."""

import csv
import io
from collections.abc import Iterable
from functools import cache

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def to_csv(header: Iterable[str], rows: Iterable[Iterable[object]]) -> bytes:
    """UTF-8 with the mark that Excel needs. Numbers stay numbers, and None is a blank.

    All text is quoted, so that it stays in one cell where the list separator is a semicolon.
    """
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    as_text = cache(_as_text)
    writer.writerows(
        [as_text(cell) if isinstance(cell, str) else cell for cell in row]
        for row in (header, *rows)
    )
    return text.getvalue().encode("utf-8-sig")


def _as_text(cell: str) -> str:
    return f"'{cell}" if cell.lstrip().startswith(_STARTS_A_FORMULA) else cell
