"""Long runs of cells, made small as they arrive. On a large file, memory is most of the time."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedtutor_client.data.parsing.cells import code_type
from fedtutor_client.data.parsing.limits import MAX_CELL_BYTES
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.arrays import Array

RUN_CELLS = 1 << 19
"""Small blocks parse fastest, but the longer a run, the fewer texts are listed twice."""
SAMPLE_ROWS = 1000
SPACES = " \t\r\n\xa0\u200b\u202f\u3000\ufeff\x1a"
WAYS = {"answer": "distinct", "order": "distinct", "time": "distinct", "code": "untrimmed"}

Piece = tuple[Any, Array]
"""An Arrow array of texts, and each cell's place among them as [rows, columns]."""


def piece(way: str, columns: list[list[Any]]) -> Piece:
    """`columns` are lists of Arrow arrays. Texts that are mostly distinct are not encoded."""
    texts = pa.chunked_array([block for column in columns for block in column], pa.string())
    if way == "distinct" and 2 * len(texts[:SAMPLE_ROWS].unique()) > SAMPLE_ROWS:
        codes = np.arange(len(texts), dtype=np.int32)
    else:
        encoded = texts.dictionary_encode().combine_chunks()
        texts = pa.chunked_array([encoded.dictionary])
        codes = encoded.indices.to_numpy().astype(code_type(len(texts)))
    if way != "untrimmed" and not all(pc.utf8_trim(t, SPACES).equals(t) for t in texts.chunks):
        texts = pc.utf8_trim(texts, SPACES)
    if (pc.max(pc.binary_length(texts)).as_py() or 0) > MAX_CELL_BYTES:
        raise InputError(f"The export has a cell of over {MAX_CELL_BYTES >> 20} MiB; shorten it.")
    return texts.cast(pa.large_string()), codes.reshape(len(columns), -1).T


def gather(pieces: list[Piece]) -> tuple["pd.Series[str]", Array]:
    texts = pa.chunked_array([one for listed, _ in pieces for one in listed.chunks], "large_string")
    starts, kind = np.cumsum([0, *(len(listed) for listed, _ in pieces)]), code_type(len(texts))
    parts = [np.add(cells, starts[n], dtype=kind) for n, (_, cells) in enumerate(pieces)]
    return pd.Series(texts, dtype="str"), np.concatenate(parts)


def as_texts(cells: Iterable[object]) -> Any:
    """Typed cells, as a CSV file would have them."""
    return pa.array(list(map(_text, cells)), pa.string())


def _text(cell: object) -> str:
    if cell is None or cell != cell or cell == []:
        return ""
    if isinstance(cell, list):
        return json.dumps(cell, default=str)
    text = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
    return text.encode(errors="replace").decode()
