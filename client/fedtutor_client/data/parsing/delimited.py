"""The body of a CSV or TSV file, parsed in blocks on several cores."""

import csv
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from fedtutor_client.data.parsing.sources import File
from fedtutor_common.errors import InputError

BLOCK_CHARACTERS = 1 << 20
BLOCKS_AHEAD = 8
MAX_ROW_CHARACTERS = 256 << 20
_END = "\0end"


@dataclass(frozen=True)
class Parsed:
    table: Any
    """The rows that are as wide as the header."""
    ragged: list[Any]
    closed: bool
    """False if the text ends inside a quoted cell."""

    def __len__(self) -> int:
        return len(self.table) + len(self.ragged)


@dataclass(frozen=True)
class Body:
    file: File
    encoding: str
    delimiter: str
    width: int
    header_row: int
    header_lines: int

    def blocks(self, positions: list[int], pool: Executor, quoted: bool) -> Iterator[list[Any]]:
        """Blocks are cut at line ends. One that ends inside a cell is joined to those after it."""
        quoted = quoted or self.delimiter != "\t"
        row, unclosed, size, tried = self.header_row, list[str](), 0, 0
        with self.file.text(self.encoding) as stream:
            for text, guess in self._ahead(stream, positions, pool, quoted):
                unclosed.append(text)
                size += len(text)
                if tried and text and size < 2 * tried:
                    continue
                parsed = (
                    self._parse("".join(unclosed), positions, quoted) if tried else guess.result()
                )
                if parsed.closed:
                    yield self._mended(parsed, positions, row)
                    row, unclosed, size, tried = row + len(parsed), [], 0, 0
                elif not text or (tried := size) > MAX_ROW_CHARACTERS:
                    raise InputError(
                        f"{self.file.name}, row {row + len(parsed)}: a quotation mark opens a cell "
                        "and nothing closes it; remove the mark or close the cell."
                    )

    def _ahead(
        self, stream: IO[str], positions: list[int], pool: Executor, quoted: bool
    ) -> Iterator[tuple[str, Future[Parsed]]]:
        """Each block, parsed as if it starts a row. The last block is empty."""
        for _ in range(self.header_lines):
            stream.readline(MAX_ROW_CHARACTERS)
        started: deque[tuple[str, Future[Parsed]]] = deque()
        while True:
            text = stream.read(BLOCK_CHARACTERS) + stream.readline(MAX_ROW_CHARACTERS)
            if len(text) > MAX_ROW_CHARACTERS:
                raise InputError(f"{self.file.name} has a line of over 256 MiB; export it again.")
            started.append((text, pool.submit(self._parse, text, positions, quoted)))
            if not text:
                yield from started
                return
            if len(started) >= BLOCKS_AHEAD or len(text) > 2 * BLOCK_CHARACTERS:
                yield started.popleft()

    def _parse(self, text: str, positions: list[int], quoted: bool) -> Parsed:
        """A line is added at the end. It comes out as a row of its own unless a cell is open."""
        text += "\n" + _END if text and not text.endswith("\n") else _END
        content, ragged = text.encode(errors="backslashreplace"), list[Any]()

        def set_aside(row: Any) -> str:
            ragged.append(row)
            return "skip"

        names, used = list(map(str, range(self.width))), list(map(str, positions))
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(content) + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter,
                quote_char='"' if quoted else False,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=used,
                column_types=dict.fromkeys(used, pa.string()),
                check_utf8=False,
            ),
        )
        closed = bool(ragged) and ragged[-1].text == _END
        return Parsed(table, ragged[:-1] if closed else ragged, closed)

    def _mended(self, parsed: Parsed, positions: list[int], before: int) -> list[Any]:
        """Short rows are padded. A long row may only have blanks to spare."""
        if not parsed.ragged:
            return list(parsed.table.columns)
        mended = []
        for row in parsed.ragged:
            cells = row.text.split(self.delimiter)
            if len(cells) != row.actual_columns or '"' in row.text:
                with suppress(csv.Error):
                    cells = next(csv.reader([row.text], delimiter=self.delimiter))
            if "".join(cells[self.width :]).strip():
                raise InputError(
                    f"{self.file.name}, row {before + row.number}: {len(cells)} cells under a "
                    f"header of {self.width}; quote each cell that holds {self.delimiter!r}."
                )
            mended.append(cells + [""] * self.width)
        is_ragged = np.zeros(len(parsed), bool)
        is_ragged[[row.number - 1 for row in parsed.ragged]] = True
        order = np.argsort(np.argsort(is_ragged, kind="stable"))
        return [
            pa.chunked_array([*column.chunks, pa.array([cells[at] for cells in mended])]).take(
                order
            )
            for at, column in zip(positions, parsed.table.columns, strict=True)
        ]
