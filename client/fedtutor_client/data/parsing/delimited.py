"""CSV and TSV: the rows in which a header may be, and the body below it."""

import csv
import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, islice
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from fedtutor_client.data.parsing import limits
from fedtutor_client.data.parsing.csv_batches import csv_batches
from fedtutor_client.data.parsing.sources import File
from fedtutor_common.errors import InputError

BLOCK_BYTES = 1 << 20
"""Small blocks parse fastest, but a row has to fit in one."""
_END = "\0end"


@dataclass(frozen=True)
class Body:
    file: File
    encoding: str
    delimiter: str
    header: list[str]
    header_row: int
    header_lines: int

    def blocks(self, positions: list[int], quoted: bool) -> Iterator[list[Any]]:
        """Unless `quoted`, a tab ends a cell even within quotation marks."""
        marks = len(positions) if len(positions) > 32 else 1
        if marks > 1 or not BLOCK_BYTES < self.file.size < 280e6:  # Others are soon parsed.
            with self.file.open() as stream:
                blocks = iter(partial(stream.read, 1 << 20), b"")
                for lines in accumulate(one.count(b"\n") or one.count(b"\r") for one in blocks):
                    limits.require_count(self.file.name, lines * marks, what="lines or marks")
        done = 1  # The first row is `_Framed`'s.
        for size in (BLOCK_BYTES, limits.MAX_CELL_BYTES):
            with suppress(pa.ArrowInvalid):  # A row is longer than a block.
                seen = 0
                for block in self._parsed(positions, quoted or self.delimiter != "\t", size):
                    fresh = [column[max(done - seen, 0) :] for column in block]
                    seen += len(block[0])
                    done = max(done, seen)
                    yield fresh
                return
        raise self._unclosed(done + 1, f", or the row is over {limits.MAX_CELL_BYTES >> 20} MiB")

    def _parsed(self, positions: list[int], quoted: bool, size: int) -> Iterator[list[Any]]:
        used, ragged, count = list(map(str, positions)), list[Any](), 0
        names = list(map(str, range(max(len(self.header), 2))))

        def set_aside(row: Any) -> str:
            ragged.append(row)
            return "skip"

        # With threads, Arrow does not number the rows.
        reading = pyarrow.csv.ReadOptions(use_threads=False, block_size=size, column_names=names)
        parsing = pyarrow.csv.ParseOptions(delimiter=self.delimiter, quote_char=quoted and '"')
        parsing.newlines_in_values, parsing.ignore_empty_lines = True, False
        parsing.invalid_row_handler = set_aside
        types = dict.fromkeys(used, pa.string())
        texts = pyarrow.csv.ConvertOptions(include_columns=used, column_types=types)
        with self.file.text(self.encoding) as text:
            for _ in range(self.header_lines):
                text.readline()
            framed = _Framed(text, self.delimiter * (len(names) - 1))
            for batch in csv_batches(framed.read, reading, parsing, texts):
                yield (block := self._mended(batch.columns, ragged, positions, count))
                count += len(block[0])
        if not ragged or ragged[-1].text != _END:
            raise self._unclosed(count + len(ragged), "")
        yield self._mended([pa.array([], pa.string())] * len(used), ragged, positions, count)

    def _mended(self, columns: list[Any], ragged: list[Any], at: list[int], done: int) -> list[Any]:
        """Put the rows that were set aside back in their places. Short ones are padded."""
        mended, width = list[list[str]](), len(self.header)
        for row in ragged:
            is_last = row is ragged[-1] and (row.text == _END or row.text.endswith(f"\n{_END}"))
            if is_last or row.number > done + len(columns[0]) + len(mended) + 1:
                break
            where = f"{self.file.name}, row {self.header_row + row.number - 1}"
            limits.require_columns(where, row.actual_columns)
            cells = row.text.split(self.delimiter)
            if len(cells) != row.actual_columns or '"' in row.text:
                with suppress(csv.Error):
                    cells = next(csv.reader([row.text], delimiter=self.delimiter))
            if "".join(cells[width:]).strip():
                raise InputError(
                    f"{where}: {len(cells)} cells under a header of {width}; "
                    f"quote each cell that holds {self.delimiter!r}."
                )
            mended.append(cells)
        if not mended:
            return columns
        is_ragged = np.zeros(len(columns[0]) + len(mended), bool)
        is_ragged[[row.number - done - 1 for row in ragged[: len(mended)]]] = True
        del ragged[: len(mended)]
        order = np.argsort(np.argsort(is_ragged, kind="stable"))
        added = (pa.array([cells[n] if n < len(cells) else "" for cells in mended]) for n in at)
        return [pa.concat_arrays(both).take(order) for both in zip(columns, added, strict=True)]

    def _unclosed(self, row: int, alternative: str) -> InputError:
        return InputError(
            f"{self.file.name}, row {self.header_row + row - 1}: a quotation mark opens a cell and "
            f"nothing closes it{alternative}; remove the mark or close the cell."
        )


class _Framed:
    """Text as Arrow takes it, between two more lines.

    Arrow yields nothing until it has met a row as wide as the header, so `first` is one. The last
    line comes out as a row of its own, unless a quotation mark was left open.
    """

    def __init__(self, text: IO[str], first: str) -> None:
        self._text, self._spare, self._end = text, f"{first}\n".encode(), _END

    def read(self, size: int) -> bytes:
        if len(self._spare) < size and self._end:
            if more := self._text.read(size):
                self._end = _END if more.endswith("\n") else f"\n{_END}"
            if len(more) < size:
                more, self._end = more + self._end, ""
            self._spare += more.encode(errors="backslashreplace")
        block, self._spare = self._spare[:size], self._spare[size:]
        return block


def headers(file: File, encoding: str) -> Iterator[Body]:
    """Each of the first rows as the header, cut at each delimiter."""
    with file.text(encoding) as text:
        start = text.read(limits.MAX_HEADER_CHARACTERS).removeprefix("\ufeff")
    if not start.strip():
        raise InputError(f"{file.name} is empty; export it again.")
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(start), delimiter=delimiter, skipinitialspace=True)
        with suppress(csv.Error):  # A huge cell further down is no concern of the header's.
            for row, cells in enumerate(islice(reader, limits.MAX_TITLE_ROWS), start=1):
                limits.require_columns(f"{file.name}, row {row}", len(cells))
                yield Body(file, encoding, delimiter, cells, row, reader.line_num)
