"""CSV, TSV, workbooks and Parquet, each as a header over columns of text."""

import csv
import io
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fedtutor_client.data.cells import Column, Rows
from fedtutor_client.data.sources import File, files_in, open_archive, require_count
from fedtutor_common.errors import InputError

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".parquet", *WORKBOOKS)
MAX_TITLE_ROWS = 50
BLOCK_CHARACTERS = 4 << 20
MAX_BLOCK_CHARACTERS = 256 << 20

_ENCODED = pa.dictionary(pa.int32(), pa.string())
_END = "\0end"
Blocks = Iterator[Sequence[Any]]
"""Runs of rows. Each has one Arrow array of text for each column that was asked for."""


def key(header: str) -> str:
    """`Student ID`, `student_id` and `studentId` are one name."""
    return re.sub(r"[\W_]+", "", header.casefold())


@dataclass(frozen=True)
class Sheet:
    name: str
    """For messages."""
    title: str
    """The file's name within its export, and the sheet's within a workbook of several."""
    header: list[str]
    header_row: int
    blocks: Callable[..., Blocks]
    encoding: str = "utf-8"

    @cached_property
    def keys(self) -> list[str]:
        return [key(name) for name in self.header]

    def find(self, *names: str) -> int | None:
        """The column with the first of these names that the header has."""
        for name in names:
            found = [at for at, other in enumerate(self.keys) if other == key(name) != ""]
            found = [at for at in found if self.header[at] == name] or found
            if len(found) > 1:
                raise InputError(
                    f"{self.name}, row {self.header_row}: columns {found[0] + 1} and "
                    f"{found[1] + 1} are both named {self.header[found[0]]!r}; rename one."
                )
            if found:
                return found[0]
        return None

    def lacks(self, what: str, remedy: str) -> InputError:
        names = ", ".join(repr(name[:30]) for name in self.header[:15] if name)
        return InputError(f"{self.name} has no column {what}; {remedy}. Its header has {names}.")

    def require(self, name: str) -> int:
        if (position := self.find(name)) is None:
            raise self.lacks(repr(name), "check the name")
        return position

    def load(self, wanted: Mapping[str, int | None], *, quoted: bool = True) -> Rows:
        """Cells are trimmed, except code. Unless `quoted`, a tab ends a cell even within quotes."""
        found = {meaning: at for meaning, at in wanted.items() if at is not None}
        positions = sorted(set(found.values()))
        parts: dict[int, list[Any]] = {at: [] for at in positions}
        count = 0
        for block in self.blocks(positions, quoted=quoted):
            count += len(block[0])
            require_count(self.name, count)
            for at, cells in zip(positions, block, strict=True):
                parts[at].append(cells)
        numbers = np.arange(count, dtype=np.int32) + np.int32(self.header_row + 1)
        columns = {
            at: Column(
                *_gather(parts.pop(at), trim=at != found.get("code")),
                self.header[at],
                self.name,
                numbers,
            )
            for at in positions
        }
        rows = Rows({meaning: columns[at] for meaning, at in found.items()}, numbers)
        del columns
        rows.drop(_in_every(rows, lambda column: column.texts == ""), "blank row")
        rows.drop(_in_every(rows, _is_header), "repeated header")
        return rows


def _is_header(column: Column) -> Any:
    return column.texts == column.name


def _in_every(rows: Rows, test: Callable[[Column], Any]) -> Any:
    every = np.ones(len(rows.numbers), bool)
    for column in rows.columns.values():
        if every.any():
            every &= column.cells(test(column))
    return every


def _gather(parts: list[Any], *, trim: bool) -> tuple["pd.Series[str]", Any]:
    """The blocks' dictionaries end to end: merging them is wasted on a column of times."""
    texts, codes, start = [], [np.zeros(0, np.int32)], 0
    for part in parts:
        part = part if part.type == _ENCODED else pc.dictionary_encode(part)
        texts.append(pc.utf8_trim(part.dictionary, _SPACES) if trim else part.dictionary)
        codes.append(part.indices.to_numpy() + np.int32(start))
        start += len(part.dictionary)
    whole = pa.chunked_array(texts, pa.string()).cast(pa.large_string()).combine_chunks()
    return pd.Series(whole, dtype="str"), np.concatenate(codes)


_SPACES = " \t\r\n\xa0\u200b\u202f\u3000\ufeff\x1a"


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
    def blocks(positions: list[int], **_: bool) -> Blocks:
        yield [pa.array([_text(cells[at]) for cells in body], pa.string()) for at in positions]

    return Sheet(name, title, header, row, blocks)


def _fit(cells: Iterable[str], known: Collection[str]) -> tuple[int, bool]:
    keys = {key(cell[:200]) for cell in cells} - {""}
    return sum(name in known for name in keys), len(keys) > 1


def _delimited(file: File, known: Collection[str], encoding: str | None) -> Sheet:
    sample, encoding = file.sample(encoding)
    candidates = []
    for delimiter in ",;\t|":
        lines = io.StringIO(sample[: 1 << 19], newline=None)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        with suppress(csv.Error):  # A huge cell further down is no concern of the header's.
            for row, cells in enumerate(islice(reader, MAX_TITLE_ROWS), start=1):
                rank = (_fit(cells, known), -row, len(cells))
                candidates.append((rank, row, reader.line_num, delimiter, cells))
    if not sample.strip():
        raise InputError(f"{file.name} is empty; export it again.")
    _, row, skip, delimiter, cells = max(candidates, default=((), 0, 0, "", ["\0"]))
    if "\0" in "".join(cells) or sample.startswith(("PK\3\4", "PAR1", "%PDF")):
        raise InputError(
            f"{file.name} is not a text table; give it its true extension, or give --encoding."
        )
    header = [cell.strip(_SPACES) for cell in cells]
    blocks = partial(_delimited_blocks, file, encoding, delimiter, len(header), row, skip)
    return Sheet(file.name, _title(file), header, row, blocks, encoding)


def _delimited_blocks(
    file: File,
    encoding: str,
    delimiter: str,
    width: int,
    row: int,
    skip: int,
    positions: list[int],
    *,
    quoted: bool,
) -> Blocks:
    with file.text(encoding) as text:
        for _ in range(skip):
            text.readline()
        block = ""
        while True:
            more = text.read(max(BLOCK_CHARACTERS, len(block))) + text.readline(
                MAX_BLOCK_CHARACTERS
            )
            if not (block := block + more):
                return
            table, ragged = _parse(block, delimiter, width, positions, quoted or delimiter != "\t")
            if ragged and ragged[-1].text == _END:
                yield _with_ragged(table, ragged[:-1], positions, delimiter, file.name, row)
                block, row = "", row + len(table) + len(ragged) - 1
            elif not more or len(block) > MAX_BLOCK_CHARACTERS:
                raise InputError(
                    f"{file.name}, row {row + len(table) + len(ragged)}: a quotation mark opens "
                    "a cell and nothing closes it; remove the mark or close the cell."
                )


def _parse(
    block: str, delimiter: str, width: int, positions: list[int], quoted: bool
) -> tuple[Any, list[Any]]:
    """The rows of `width` cells, and the others. The last is `_END` unless a cell is still open."""
    content = block.encode(errors="backslashreplace")
    content += (_END if block.endswith("\n") else "\n" + _END).encode()
    ragged: list[Any] = []

    def set_aside(row: Any) -> str:
        ragged.append(row)
        return "skip"

    names, used = list(map(str, range(width))), list(map(str, positions))
    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            quote_char='"' if quoted else False,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(
            include_columns=used, column_types=dict.fromkeys(used, _ENCODED), check_utf8=False
        ),
    )
    return table, ragged


def _with_ragged(
    table: Any, ragged: list[Any], positions: list[int], delimiter: str, name: str, before: int
) -> list[Any]:
    """Short rows are padded. A long row may only have blanks to spare."""
    if not ragged:
        return [column.combine_chunks() for column in table.columns]
    mended = []
    for row in ragged:
        cells = row.text.split(delimiter)
        if len(cells) != row.actual_columns or '"' in row.text:
            with suppress(csv.Error):
                cells = next(csv.reader([row.text], delimiter=delimiter))
        if "".join(cells[row.expected_columns :]).strip():
            raise InputError(
                f"{name}, row {before + row.number}: {len(cells)} cells under a header of "
                f"{row.expected_columns}; quote each cell that holds {delimiter!r}."
            )
        mended.append(cells + [""] * row.expected_columns)
    is_ragged = np.zeros(len(table) + len(ragged), bool)
    is_ragged[[row.number - 1 for row in ragged]] = True
    order = np.argsort(np.argsort(is_ragged, kind="stable"))
    return [
        pa.concat_arrays(
            [*column.cast(pa.string()).chunks, pa.array([cells[at] for cells in mended])]
        ).take(order)
        for at, column in zip(positions, table.columns, strict=True)
    ]


def _workbook(file: File, known: Collection[str]) -> list[Sheet]:
    from python_calamine import CalamineError, CalamineWorkbook

    with file.open() as stream:
        content = stream.read()
    if file.suffix != ".xls":
        open_archive(io.BytesIO(content), file.name)
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        tabs = {
            tab: cells
            for tab in book.sheet_names
            if (cells := book.get_sheet_by_name(tab).to_python(skip_empty_area=False))
        }
    except CalamineError as error:
        raise InputError(f"Cannot read {file.name} ({error}); save it again as xlsx.") from None
    if not tabs:
        raise InputError(f"{file.name} is empty; export it again.")
    sheets = []
    for tab, cells in tabs.items():
        top = [[_text(cell).strip(_SPACES) for cell in row] for row in cells[:MAX_TITLE_ROWS]]
        at = max(range(len(top)), key=lambda row: _fit(top[row], known))
        title = _title(file) if len(tabs) == 1 else f"{_title(file)}/{tab}"
        sheets.append(
            in_memory(f"{file.name}, sheet {tab!r}", title, top[at], at + 1, cells[at + 1 :])
        )
    return sheets


def _parquet(file: File) -> Sheet:
    import pyarrow.parquet

    def blocks(positions: list[int], **_: bool) -> Blocks:
        with file.open() as stream:
            try:
                source = pyarrow.parquet.ParquetFile(stream)
                require_count(file.name, source.metadata.num_rows)
                names = source.schema_arrow.names
                if not positions:
                    yield names
                wanted = [names[at] for at in positions]
                for batch in source.iter_batches(1 << 18, columns=wanted, use_threads=False):
                    yield [_as_text(batch[name]) for name in wanted]
            except pa.ArrowException:
                raise InputError(f"{file.name} is not a Parquet table; export again.") from None

    return Sheet(file.name, _title(file), list(next(blocks([]))), 0, blocks)


def _as_text(cells: Any) -> Any:
    if pa.types.is_nested(cells.type) or pa.types.is_floating(cells.type):
        return pa.array(map(_text, cells.to_pylist()), pa.string(), size=len(cells))
    return cells.cast(pa.string()).fill_null("")


def _text(cell: object) -> str:
    if cell is None or cell != cell or cell == []:
        return ""
    if isinstance(cell, list):
        return json.dumps(cell, default=str)
    text = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
    return text.encode(errors="replace").decode()


def _title(file: File) -> str:
    return str(file.unpacked.with_suffix(""))
