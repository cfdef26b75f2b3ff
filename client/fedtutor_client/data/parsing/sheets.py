"""Reads CSV, TSV, workbooks and Parquet into a `Sheet`: a header over columns of text."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, Self
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedtutor_client.data.clarification import Refusal
from fedtutor_client.data.parsing import delimited, limits, parquet, texts, workbooks
from fedtutor_client.data.parsing.cells import Column, Rows
from fedtutor_client.data.parsing.choices import Choices
from fedtutor_client.data.parsing.sources import File, files_in
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.arrays import Array

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".parquet", *workbooks.SUFFIXES)

ColumnLoader = Callable[[bool], Sequence[Any]]
"""A function that returns every column of a sheet, from the first row on, as chunked Arrow arrays.

Its argument is `quoted`, as in `Sheet.load`.
"""
HeaderScorer = Callable[["Sheet"], int]
"""A function that scores how much a sheet's header row looks like a real header."""
CERTAIN_HEADER_SCORE = 1000
"""A header score at which the row is taken as the header, and no later row is tried."""


@lru_cache(4 * limits.MAX_COLUMNS)
def header_key(header: str) -> str:
    """Return a header in normal form, so that `Student ID` and `student_id` are equal."""
    return re.sub(r"[\W_]+", "", normalize("NFKC", header[:200]).casefold())


@dataclass(frozen=True)
class Sheet:
    name: str
    """The name that messages use for the sheet."""
    title: str
    """The file's name within its export, followed by the sheet's if the workbook has several."""
    header: list[str]
    header_row: int
    """The header's row number, counted from 1. It is 0 if the header is not among the rows."""
    grid: ColumnLoader
    choices: Choices = field(default_factory=Choices)
    encoding: str = "utf-8"
    tab: str = ""
    """The sheet's name in its workbook."""
    top: Sequence[list[str]] = ()
    """The first rows, which include the header. It is empty for Parquet."""
    answer_key: Callable[[str], Mapping[str, str]] = lambda _: {}
    """Takes a sheet's title, and returns the right answers that other files give, by question."""
    siblings: Callable[[str], Sequence["Sheet"]] = lambda _: ()
    """Takes a prefix, and returns the sheets of the export's other files whose titles have it."""

    def headed_by(self, row: int) -> Self:
        """Return the sheet with `row` as its header. With 0, the columns are named A, B, C..."""
        if row:
            return replace(self, header=self.top[row - 1], header_row=row)
        return replace(
            self, header=[*map(column_letters, range(len(self.grid(True))))], header_row=0
        )

    @cached_property
    def keys(self) -> list[str]:
        """The headers in normal form."""
        return [header_key(name) for name in self.header]

    @cached_property
    def positions_by_key(self) -> dict[str, list[int]]:
        """For each header in normal form, the positions of the columns that have it."""
        places: dict[str, list[int]] = {}
        for at, name in enumerate(self.keys):
            places.setdefault(name, []).append(at)
        places.pop("", None)
        return places

    def has(self, *names: str) -> bool:
        return all(header_key(name) in self.positions_by_key for name in names)

    def find(self, *names: str) -> int | None:
        """Return the position of the first of these names that the header has, or None."""
        for name in names:
            found = self.positions_by_key.get(header_key(name), [])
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

    def missing_column_message(self, what: str, remedy: str) -> str:
        """Return the message for a missing column.

        Args:
            what: The words that follow "it has no column", such as "for the student".
            remedy: What the user should do.
        """
        names = ", ".join([repr(name[:30]) for name in self.header if name][:15])
        return f"it has no column {what} (its header has {names}); {remedy}"

    def missing_column_error(self, what: str, remedy: str) -> Refusal:
        """Return the error for a missing column. The arguments are those of `lacking`."""
        return Refusal(self.name, self.missing_column_message(what, remedy))

    def require(self, name: str) -> int:
        """Return the position of the column with this header, or raise an error if it is absent."""
        if self.header.count(name) == 1:
            return self.header.index(name)
        if (position := self.find(name)) is None:
            raise self.missing_column_error(repr(name), "check the name")
        return position

    def load(self, wanted: Mapping[str, int | list[int] | None], *, quoted: bool = True) -> Rows:
        """Return the wanted columns, without blank rows and repeats of the header.

        Args:
            wanted: For each meaning, its column's position, or None if it has no column. A list of
                positions gives one two-dimensional `Column`.
            quoted: If false, a tab ends a cell even within quotation marks.
        """
        body = [column[self.header_row :] for column in self.grid(quoted)]
        count = len(body[0]) if body else 0
        self._require_no_cells_beyond_header(body)
        body += [pa.chunked_array([pa.nulls(count)])] * (len(self.header) - len(body))
        rows = Rows({}, np.arange(self.header_row + 1, self.header_row + 1 + count, dtype=np.int32))

        @cache
        def encoded(*places: int, **how: bool) -> tuple[Any, Array]:
            return texts.dictionary_encode_columns(self.name, [body[at] for at in places], **how)

        for meaning, at in wanted.items():
            if at is None:
                continue
            places = at if isinstance(at, list) else [at]
            limits.require_count(self.name, count * len(places), what="rows or marks")
            distinct, codes = encoded(
                *places, often_distinct=meaning in texts.OFTEN_DISTINCT, trim=meaning != "code"
            )
            names = tuple(self.header[one] for one in places)
            if not isinstance(at, list):
                rows.headers[meaning], codes = names[0], codes[:, 0]
            column = Column(distinct, codes, names, self.name, rows.numbers, self.choices)
            rows.columns[meaning] = column
        rows.drop(_rows_where_all_cells(rows, lambda column: column.texts == ""), "blank row")
        rows.drop(
            _rows_where_all_cells(rows, lambda one: one.texts.isin(one.names)), "repeated header"
        )
        return rows

    def _require_no_cells_beyond_header(self, body: list[Any]) -> None:
        for at in range(len(body) - 1, len(self.header) - 1, -1):
            filled = pc.not_equal(pc.utf8_trim(body[at], texts.SPACES), "")
            if (row := pc.index(filled, True).as_py()) >= 0:
                raise InputError(
                    f"{self.name}, row {self.header_row + row + 1}: {at + 1} cells under a header "
                    f"of {len(self.header)}; put a cell in quotation marks if it holds the sign "
                    "that stands between cells, or complete the header."
                )


def column_letters(position: int) -> str:
    """Return a column's name in a spreadsheet: A for position 0, and AA for 26."""
    return (column_letters(position // 26 - 1) if position >= 26 else "") + chr(
        ord("A") + position % 26
    )


def _rows_where_all_cells(rows: Rows, test: Callable[[Column], Any]) -> Array:
    """Return for each row whether all its cells pass `test`. It may be empty if no row does."""
    every = np.ones(len(rows.numbers), bool)
    for column in sorted(rows.columns.values(), key=lambda column: len(column.texts)):
        if not (passes := test(column)).any():
            return np.zeros(0, bool)
        every &= column.per_cell(passes).reshape(len(every), -1).all(1)
    return every


def sheets_in(
    file: File,
    fit: HeaderScorer,
    encoding: str | None,
    choices: Choices,
    header_row: int | None = None,
) -> list[Sheet]:
    """Return the sheets of a file, each with its header found.

    Args:
        file: A CSV, TSV, workbook or Parquet file.
        fit: Scores a candidate header. The first row with the best score is taken.
        encoding: The text encoding that the user gave, if any.
        choices: Makes or looks up the decisions about this export.
        header_row: The header's row if the user gave it, counted from 1. With 0 there is none.
    """
    title = str(file.path_without_gz.with_suffix(""))
    if file.suffix == ".parquet":
        table = parquet.read_parquet_table(file)
        within = choices.within(title)
        return [Sheet(file.name, title, table.column_names, 0, lambda _: table.columns, within)]
    if workbooks.is_workbook(file):
        tabs, sheets = workbooks.read_worksheets(file), []
        for tab, cells in tabs.items():
            limits.require_columns(name := f"{file.name}, sheet {tab!r}", len(cells[0]))
            top = _trimmed(map(texts.as_texts, cells[: limits.MAX_TITLE_ROWS]))
            within = choices.within(f"{title}/{tab}" if len(tabs) > 1 else title)
            grid = cache(partial(rows_to_columns, cells, 0))
            sheets.append(Sheet(name, within.place, [], 0, grid, within, tab=tab, top=top))
        return [_with_best_header([sheet], fit, header_row) for sheet in sheets]
    content = file.utf8(encoding := file.encoding(encoding, choices))
    readings = []
    for delimiter in delimited.DELIMITERS:
        top = _trimmed(delimited.first_rows(file.name, content, delimiter))
        width, _ = delimited.usual_width(top)
        grid = cache(partial(delimited.read_columns, file.name, content, delimiter, width))
        within = choices.within(title)
        readings.append(Sheet(file.name, title, [], 0, grid, within, encoding, top=top))
    if not any(map(any, top)):
        raise InputError(f"{file.name} is empty; export it again.")
    sheet = _with_best_header(readings, fit, header_row)
    if not fit(sheet) and any("\0" in "".join(row) for row in top):
        raise InputError(f"{file.name} is not a text table; give it its true extension.")
    return [sheet]


def _with_best_header(readings: list[Sheet], fit: HeaderScorer, row: int | None) -> Sheet:
    """Return the best of `readings`, with its header set.

    `readings` are the same table, split once with each delimiter that it may have.
    """

    def at(row: int) -> list[Sheet]:
        return [sheet.headed_by(row) for sheet in readings if row <= len(sheet.top)]

    def evenness(sheet: Sheet) -> int:
        return delimited.usual_width([*sheet.top])[1]

    def guess() -> int:
        ranks = []
        for sheet in (one for row in range(1, limits.MAX_TITLE_ROWS + 1) for one in at(row)):
            if (score := fit(sheet)) >= CERTAIN_HEADER_SCORE:
                return sheet.header_row
            ranks.append(
                (score, evenness(sheet), sum(map(bool, sheet.header)) > 1, -sheet.header_row)
            )
        return -max(ranks)[-1]

    choices = readings[0].choices
    choices.applied.add("header_row")
    if row == 0:
        return max(readings, key=evenness).headed_by(0)
    if row and not at(row):
        raise InputError(f"{readings[0].name} has no row {row} that could be its header.")
    row = row or choices.choose("row of the header", guess, 1)
    return max(at(row) or at(1), key=lambda sheet: (fit(sheet), evenness(sheet)))


def rows_to_columns(rows: Sequence[Sequence[object]], skip: int, _quoted: bool) -> list[Any]:
    """Return `rows` as Arrow columns, without the first `skip` rows.

    With `rows` and `skip` bound by `partial`, this function is a `ColumnLoader`.
    """
    columns = zip(*rows[skip:], strict=True)
    return [pa.chunked_array([texts.as_texts(column)], pa.string()) for column in columns]


def _trimmed(rows: Iterable[list[str]]) -> list[list[str]]:
    return [[cell.strip(texts.SPACES) for cell in row] for row in rows]


def read_first_sheet(path: Path, names: Iterable[str], encoding: str | None) -> Sheet:
    """Return the first sheet of a small file that goes with an export, such as an answer key.

    Args:
        path: The file.
        names: The expected headers, as for `header_scorer_for`.
        encoding: The text encoding that the user gave, if any.
    """
    if path.is_dir() or not (files := files_in(path)):
        raise InputError(f"{path} is not a table; give a CSV file or a workbook.")
    return sheets_in(files[0], header_scorer_for(names), encoding, Choices())[0]


def header_scorer_for(names: Iterable[str]) -> HeaderScorer:
    """Return a function that scores a header row by how many expected headers it has.

    Args:
        names: The expected headers. Each string lists several, separated by spaces.
    """
    known = {header_key(name) for usual in names for name in usual.split()}
    return lambda sheet: len(known & sheet.positions_by_key.keys())
