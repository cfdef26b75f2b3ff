"""CSV, TSV, workbooks and Parquet, each as a header over columns of text."""

import csv
import io
import json
import os
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any
from unicodedata import normalize
from zipfile import BadZipFile, ZipFile

import numpy as np
import pyarrow as pa

from fedtutor_client.data.parsing.cells import Column, Rows
from fedtutor_client.data.parsing.delimited import Body
from fedtutor_client.data.parsing.runs import SPACES, Converter, Piece, Way, gather, in_long_runs
from fedtutor_client.data.parsing.sources import File, files_in, open_archive, require_count
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.arrays import Array

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".parquet", *WORKBOOKS)
MAX_TITLE_ROWS = 50
MAX_WORKBOOK_CELLS = 50_000_000
THREADS = min(os.cpu_count() or 1, 8)

_MOSTLY_DISTINCT = ("answer", "order", "time")
Blocks = Callable[[list[int], Executor, bool], Iterator[Sequence[Any]]]
"""Yields runs of rows: a chunked Arrow array of text for each position that is asked for."""


def key(header: str) -> str:
    """`Student ID`, `student_id` and `studentId` are one name."""
    return re.sub(r"[\W_]+", "", normalize("NFKC", header).casefold())


@dataclass(frozen=True)
class Sheet:
    name: str
    """For messages."""
    title: str
    """The file's name within its export, and the sheet's within a workbook of several."""
    header: list[str]
    header_row: int
    blocks: Blocks
    encoding: str = "utf-8"

    @cached_property
    def keys(self) -> list[str]:
        return [key(name) for name in self.header]

    def find(self, *names: str) -> int | None:
        """The column with the first of these names that the header has."""
        for name in names:
            found = [at for at, other in enumerate(self.keys) if other == key(name) != ""]
            found = [at for at in found if self.header[at].lower() == name.lower()] or found
            if len(found) > 1:
                first, second = (f"{at + 1} ({self.header[at]!r})" for at in found[:2])
                raise InputError(
                    f"{self.name}, row {self.header_row}: columns {first} and {second} "
                    "have the same name; rename one."
                )
            if found:
                return found[0]
        return None

    def lacks(self, what: str, remedy: str) -> InputError:
        names = ", ".join(repr(name[:30]) for name in self.header[:15] if name)
        return InputError(f"{self.name} has no column {what}; {remedy}. Its header has {names}.")

    def require(self, name: str) -> int:
        if self.header.count(name) == 1:
            return self.header.index(name)
        if (position := self.find(name)) is None:
            raise self.lacks(repr(name), "check the name")
        return position

    def load(
        self,
        wanted: Mapping[str, int | None],
        *,
        quoted: bool = True,
        convert: Mapping[str, Converter] | None = None,
    ) -> Rows:
        """Cells are trimmed, except code. Unless `quoted`, a tab ends a cell even within quotes.

        Where `convert` can turn a whole column into numbers, its text is never kept.
        """
        found = {meaning: at for meaning, at in wanted.items() if at is not None}
        positions = sorted(set(found.values()))
        ways = {
            meaning: Way(
                positions.index(at),
                encode=meaning not in _MOSTLY_DISTINCT,
                trim=meaning != "code",
                convert=(convert or {}).get(meaning),
            )
            for meaning, at in found.items()
        }
        pieces: dict[Way, list[Future[Piece]]] = {way: [] for way in ways.values()}
        count = 0
        with ThreadPoolExecutor(THREADS) as pool:
            for run in in_long_runs(self.blocks(positions, pool, quoted)):
                require_count(self.name, count := count + len(run[0]))
                for way, started in pieces.items():
                    started.append(pool.submit(way.piece, run))
        if any(len({one.result().texts is None for one in run}) > 1 for run in pieces.values()):
            del pieces
            return self.load(wanted, quoted=quoted)

        counting = np.arange(self.header_row + 1 + count, dtype=np.int32)
        headers = {meaning: self.header[at] for meaning, at in found.items()}
        rows = Rows({}, counting[self.header_row + 1 :], headers=headers)
        whole = {way: gather(pieces.pop(way), counting[:count]) for way in list(pieces)}
        for meaning, way in ways.items():
            texts, cells = whole[way]
            if texts is None:
                rows.converted[meaning] = cells
            else:
                rows.columns[meaning] = Column(
                    texts, cells, headers[meaning], self.name, rows.numbers
                )
        del whole
        blank = _in_every(rows, lambda column: column.texts == "")
        for cells in rows.converted.values() if blank.any() else ():
            blank &= np.isnan(cells)
        rows.drop(blank, "blank row")
        rows.drop(_in_every(rows, _is_header), "repeated header")
        return rows


def _is_header(column: Column) -> Any:
    return column.texts == column.name


def _in_every(rows: Rows, test: Callable[[Column], Any]) -> Array:
    every = np.ones(len(rows.numbers), bool)
    for column in sorted(rows.columns.values(), key=lambda column: len(column.texts)):
        if not (passes := test(column)).any():
            return np.zeros(0, bool)
        every &= column.cells(passes)
    return every


def sheets_in(file: File, known: Collection[str], encoding: str | None) -> list[Sheet]:
    """The header is the first of the rows that have the most `known` keys."""
    if file.suffix in WORKBOOKS:
        return _workbook(file, known)
    return [_parquet(file) if file.suffix == ".parquet" else _delimited(file, known, encoding)]


def only_sheet(path: Path, names: Iterable[str], encoding: str | None) -> Sheet:
    """A small table that goes with an export. Each of `names` is headers between spaces."""
    if path.is_dir() or not (files := files_in(path)):
        raise InputError(f"{path} is not a table; give a CSV file or a workbook.")
    return sheets_in(files[0], keys_of(names), encoding)[0]


def keys_of(names: Iterable[str]) -> set[str]:
    return {key(name) for usual in names for name in usual.split()}


def in_memory(name: str, title: str, header: list[str], row: int, body: list[Any]) -> Sheet:
    def blocks(positions: list[int], *_: object) -> Iterator[list[Any]]:
        yield [_as_texts(cells[at] for cells in body) for at in positions]

    return Sheet(name, title, header, row, blocks)


def _fit(cells: Iterable[str], known: Collection[str]) -> tuple[int, bool]:
    keys = {key(cell[:200]) for cell in cells} - {""}
    return sum(name in known for name in keys), len(keys) > 1


def _delimited(file: File, known: Collection[str], encoding: str | None) -> Sheet:
    sample, encoding = file.sample(encoding)
    candidates, lines = [], io.StringIO(sample[: 1 << 19], newline=None)
    for delimiter in ",;\t|":
        lines.seek(0)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        with suppress(csv.Error):  # A huge cell further down is no concern of the header's.
            for row, cells in enumerate(islice(reader, MAX_TITLE_ROWS), start=1):
                rank = (_fit(cells, known), -row, len(cells))
                candidates.append((rank, row, reader.line_num, delimiter, cells))
    if not sample or sample.isspace():
        raise InputError(f"{file.name} is empty; export it again.")
    fit, row, skip, delimiter, cells = max(candidates, default=(((0,),), 0, 0, "", []))
    if not fit[0][0] and "\0" in sample:
        raise InputError(
            f"{file.name} is not a text table; give it its true extension, or give --encoding."
        )
    header = [cell.strip(SPACES) for cell in cells]
    body = Body(file, encoding, delimiter, len(header), row, skip)
    return Sheet(file.name, _title(file), header, row, body.blocks, encoding)


def _workbook(file: File, known: Collection[str]) -> list[Sheet]:
    from python_calamine import CalamineError, CalamineWorkbook

    with file.open() as stream:
        content = stream.read()
    if file.suffix != ".xls":
        _require_fits(open_archive(io.BytesIO(content), file.name), file.name)
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        tabs = {
            tab: cells
            for tab in book.sheet_names
            if (
                cells := book.get_sheet_by_name(tab, load_merged_cells=False).to_python(
                    skip_empty_area=False
                )
            )
        }
    except CalamineError as error:
        raise InputError(f"Cannot read {file.name} ({error}); save it again as xlsx.") from None
    if not tabs:
        raise InputError(f"{file.name} is empty; export it again.")
    sheets = []
    for tab, cells in tabs.items():
        top = [[_text(cell).strip(SPACES) for cell in row] for row in cells[:MAX_TITLE_ROWS]]
        at = max(range(len(top)), key=lambda row: _fit(top[row], known))
        title = _title(file) if len(tabs) == 1 else f"{_title(file)}/{tab}"
        sheets.append(
            in_memory(f"{file.name}, sheet {tab!r}", title, top[at], at + 1, cells[at + 1 :])
        )
    return sheets


def _require_fits(book: ZipFile, name: str) -> None:
    """A sheet is loaded as a full grid, however few of its cells are filled."""
    for member in book.namelist():
        with suppress(BadZipFile, zlib.error), book.open(member) as stream:
            if size := re.search(rb'dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"', stream.read(4096)):
                width = sum(26**at * (letter - 64) for at, letter in enumerate(size[1][::-1]))
                if width * int(size[2]) > MAX_WORKBOOK_CELLS:
                    raise InputError(
                        f"{name} has a sheet of over {MAX_WORKBOOK_CELLS:,} cells, empty ones "
                        "included; delete stray cells, or save it as CSV."
                    )


def _parquet(file: File) -> Sheet:
    import pyarrow.parquet

    def blocks(positions: list[int], *_: object) -> Iterator[list[Any]]:
        with file.open() as stream:
            try:
                source = pyarrow.parquet.ParquetFile(stream)
                require_count(file.name, source.metadata.num_rows)
                names = source.schema_arrow.names
                if not positions:
                    yield names
                wanted = [names[at] for at in positions]
                for batch in source.iter_batches(1 << 18, columns=wanted, use_threads=False):
                    yield [_from_arrow(batch[name]) for name in wanted]
            except pa.ArrowException:
                raise InputError(f"{file.name} is not a Parquet table; export again.") from None

    return Sheet(file.name, _title(file), list(next(blocks([]))), 0, blocks)


def _from_arrow(cells: Any) -> Any:
    if pa.types.is_nested(cells.type) or pa.types.is_floating(cells.type):
        return _as_texts(cells.to_pylist())
    return pa.chunked_array([cells.cast(pa.string()).fill_null("")])


def _as_texts(cells: Iterable[object]) -> Any:
    return pa.chunked_array([list(map(_text, cells))], pa.string())


def _text(cell: object) -> str:
    if cell is None or cell != cell or cell == []:
        return ""
    if isinstance(cell, list):
        return json.dumps(cell, default=str)
    text = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
    return text.encode(errors="replace").decode()


def _title(file: File) -> str:
    return str(file.unpacked.with_suffix(""))
