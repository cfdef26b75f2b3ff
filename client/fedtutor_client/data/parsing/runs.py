"""Long runs of cells, made small as they arrive. On a large file, memory is most of the time."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedtutor_client.data.parsing.cells import code_type
from fedtutor_common.protocol.arrays import Array

RUN_ROWS = 1 << 19
SAMPLE_ROWS = 1000
SPACES = " \t\r\n\xa0\u200b\u202f\u3000\ufeff\x1a"

Converter = Callable[[Any], Array | None]
"""From an Arrow array of text to numbers, or to None if it cannot."""


class Piece(NamedTuple):
    """Texts and each cell's place among them, or a text for each cell, or a number for each."""

    texts: Any
    cells: Array | None


class Way(NamedTuple):
    """How to keep one column of each run."""

    column: int
    encode: bool
    """Otherwise only if the run starts with many repeats."""
    trim: bool
    convert: Converter | None

    def piece(self, run: Sequence[Any]) -> Piece:
        texts, codes = run[self.column], None
        if self.convert and (numbers := self.convert(texts)) is not None:
            return Piece(None, numbers)
        if self.encode or len(texts[:SAMPLE_ROWS].unique()) < SAMPLE_ROWS / 2 < len(texts):
            encoded = texts.dictionary_encode().chunks
            texts = pa.chunked_array([encoded[-1].dictionary])
            indices = [chunk.indices.to_numpy() for chunk in encoded]
            codes = np.concatenate(indices, dtype=code_type(len(texts)), casting="unsafe")
        if self.trim and not all(pc.utf8_trim(part, SPACES).equals(part) for part in texts.chunks):
            texts = pc.utf8_trim(texts, SPACES)
        return Piece(texts.cast(pa.large_string()), codes)


def in_long_runs(blocks: Iterator[Sequence[Any]]) -> Iterator[list[Any]]:
    """Small blocks parse fastest, but the longer a run, the fewer texts are listed twice."""
    while True:
        run, rows = [], 0
        for block in blocks:
            run.append(block)
            if (rows := rows + len(block[0])) >= RUN_ROWS:
                break
        if not rows:
            return
        columns = zip(*run, strict=True)
        yield [pa.chunked_array([c for part in column for c in part.chunks]) for column in columns]


def gather(futures: list[Future[Piece]], own: Array) -> tuple["pd.Series[str] | None", Array]:
    """A column's texts and codes, or its numbers. `own` counts the rows from 0."""
    pieces = [future.result() for future in futures]
    if pieces and pieces[0].texts is None:
        return None, np.concatenate([cells for _, cells in pieces if cells is not None])
    texts = pa.chunked_array([c for piece in pieces for c in piece.texts.chunks], "large_string")
    codes, start, row = own, 0, 0
    if any(cells is not None for _, cells in pieces):
        codes = np.empty(len(own), code_type(len(texts)))
        for listed, cells in pieces:
            places = own[: len(listed)] if cells is None else cells
            np.add(places, start, out=codes[row : row + len(places)], dtype=codes.dtype)
            start, row = start + len(listed), row + len(places)
    return pd.Series(texts, dtype="str"), codes
