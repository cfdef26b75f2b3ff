"""Converts a file's cells, of any type, to dictionary-encoded text."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedtutor_client.data.parsing.cells import smallest_code_dtype
from fedtutor_client.data.parsing.limits import MAX_CELL_BYTES
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.arrays import Array

SPACES = " \t\r\n\xa0\u200b\u202f\u3000\ufeff\x1a"
_SAMPLE_ROWS = 1000
OFTEN_DISTINCT = ("answer", "order", "time")
"""The meanings of columns whose cells may all differ, so that finding repeats would waste time."""


def dictionary_encode_columns(
    source: str, columns: list[Any], *, often_distinct: bool, trim: bool
) -> tuple["pd.Series[str]", Array]:
    """Return the texts in the columns, and each cell's index into them as [rows, columns].

    Args:
        source: The file's name, for messages.
        columns: Chunked Arrow arrays of the same length.
        often_distinct: Whether to skip the search for repeats if a sample has few.
        trim: Whether to strip white space from each text.
    """
    try:
        chunks = [_as_strings(chunk) for one in columns for chunk in one.chunks]
    except (pa.ArrowException, ValueError, OverflowError):
        raise InputError(f"{source} has a column that cannot be read as text.") from None
    texts = pa.chunked_array(chunks, pa.string())
    if often_distinct and 2 * len(texts[:_SAMPLE_ROWS].unique()) > _SAMPLE_ROWS:
        codes = np.arange(len(texts), dtype=np.int32)
    else:
        whole = texts.dictionary_encode().combine_chunks()
        texts = pa.chunked_array([whole.dictionary])
        codes = whole.indices.to_numpy().astype(smallest_code_dtype(len(texts)))
        if pc.any(pc.match_substring(texts, "\r")).as_py():
            texts = pc.replace_substring_regex(texts, "\r\n?", "\n")
    if trim and not all(pc.utf8_trim(one, SPACES).equals(one) for one in texts.chunks):
        texts = pc.utf8_trim(texts, SPACES)  # Trimming copies, so it is done only if needed.
    if (pc.max(pc.binary_length(texts)).as_py() or 0) > MAX_CELL_BYTES:
        raise InputError(f"{source} has a cell of over {MAX_CELL_BYTES >> 20} MiB; shorten it.")
    return pd.Series(texts, dtype="str"), codes.reshape(len(columns), -1).T


def _as_strings(cells: Any) -> Any:
    if pa.types.is_nested(cells.type) or pa.types.is_floating(cells.type):
        return pa.array(as_texts(cells.to_pylist()), pa.string())
    cells = cells if cells.type == pa.string() else cells.cast(pa.string())
    return cells.fill_null("") if cells.null_count else cells


def as_texts(cells: Iterable[object]) -> list[str]:
    """Return cells of any type as the texts that a CSV file would have."""
    return list(map(_text, cells))


def _text(cell: object) -> str:
    if cell is None or cell != cell or cell == []:
        return ""
    if isinstance(cell, list):
        return json.dumps(cell, default=str)
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
