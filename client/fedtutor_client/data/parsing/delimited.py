"""Reads CSV and TSV files with Arrow, a whole file at a time."""

import csv
import io
from collections import Counter, defaultdict
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from fedtutor_client.data.parsing import limits
from fedtutor_common.errors import InputError

DELIMITERS = ";\t|,"


def first_rows(name: str, content: bytes, delimiter: str) -> list[list[str]]:
    """Return the first rows of the file, which include the header.

    Args:
        name: The file's name, for messages.
        content: The file's bytes, in UTF-8.
        delimiter: The character between cells.
    """
    start = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read(limits.MAX_HEADER_CHARACTERS)
    reader = csv.reader(io.StringIO(start), delimiter=delimiter, skipinitialspace=True)
    rows: list[list[str]] = []
    with suppress(csv.Error):  # A huge cell below the header must not stop us from finding it.
        for cells in islice(reader, limits.MAX_TITLE_ROWS):
            limits.require_columns(f"{name}, row {len(rows) + 1}", len(cells))
            rows.append(cells)
    return rows


def usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """Return the most common row width above one cell, and how many rows have that width."""
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    return max(widths.items(), key=lambda pair: pair[::-1], default=(2, 0))


def read_columns(name: str, content: bytes, delimiter: str, width: int, quoted: bool) -> list[Any]:
    """Return every row of the file, as one Arrow array for each column.

    Args:
        name: The file's name, for messages.
        content: The file's bytes, in UTF-8.
        delimiter: The character between cells.
        width: The number of cells in most rows.
        quoted: If false, a tab delimiter ends a cell even within quotation marks.
    """
    require_cells = partial(
        limits.require_safe_expansion, name, packed=len(content), remedy="export again"
    )
    if width > limits.MAX_EXPANSION // 4:  # Even an empty line takes four bytes in each column.
        require_cells(4 * width * (content.count(b"\n") or content.count(b"\r")))
    quoted = (quoted or delimiter != "\t") and b'"' in content
    # An empty line is added. It stays a row of its own unless a quotation mark is left open.
    content += (b"\n" if content.endswith(b"\n") else b"\n\n") * quoted
    parse = partial(_parse, delimiter=delimiter, quoted=quoted)
    uneven: list[Any] = []
    try:
        table = parse(content, width)
    except pa.ArrowInvalid:
        try:
            table = parse(content, width, uneven)
        except pa.ArrowInvalid:
            raise InputError(
                f"{name} has a row of over {limits.MAX_CELL_BYTES >> 20} MiB; look for a "
                "quotation mark that opens a cell and is never closed."
            ) from None
    limits.require_count(name, count := len(table) + len(uneven))
    if uneven:
        limits.require_columns(name, widest := max(row.actual_columns for row in uneven))
        require_cells(4 * widest * count)
        by_width = defaultdict(list)
        for row in uneven:
            by_width[row.actual_columns].append(row)
        places = [row.number - 1 for rows in by_width.values() for row in rows]
        parts = [
            parse("".join(f"{row.text}\n" for row in rows).encode(), cells, [])
            for cells, rows in by_width.items()
        ]
        order = np.argsort(np.append(np.delete(np.arange(count), places), places), kind="stable")
        table = pa.concat_tables([table, *parts], promote_options="default").take(order)
    if quoted and any(column[-1].as_py() for column in table.columns):
        raise InputError(
            f"{name}, row {count}: a quotation mark opens a cell and nothing closes it; "
            "remove the mark or close the cell."
        )
    return list(table[: count - quoted].columns)


def _parse(
    content: bytes, width: int, uneven: list[Any] | None = None, *, delimiter: str, quoted: bool
) -> Any:
    """Return the rows that have `width` cells, as an Arrow table.

    A row of another width is appended to `uneven`, or raises an error if `uneven` is None. Arrow
    gives such a row's number only when it reads on a single thread.
    """
    names = [*map(str, range(width))]
    reading = pyarrow.csv.ReadOptions(column_names=names, use_threads=uneven is None)
    parsing = pyarrow.csv.ParseOptions(delimiter=delimiter, quote_char=quoted and '"')
    parsing.newlines_in_values, parsing.ignore_empty_lines = quoted, False
    if uneven is not None:
        reading.block_size = limits.MAX_CELL_BYTES
        parsing.invalid_row_handler = lambda row: uneven.append(row) or "skip"  # type: ignore[func-returns-value]
    texts = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
    texts.check_utf8 = False  # The file was checked when it was decoded.
    return pyarrow.csv.read_csv(pa.BufferReader(content), reading, parsing, texts)
