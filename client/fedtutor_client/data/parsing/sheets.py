"""CSV, TSV, workbooks and Parquet, each as a header over columns of text."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from fedtutor_client.data.parsing import delimited, limits, parquet, runs, workbooks
from fedtutor_client.data.parsing.cells import Column, Rows
from fedtutor_client.data.parsing.choices import Choices
from fedtutor_client.data.parsing.sources import File, files_in
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.arrays import Array

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".parquet", *workbooks.SUFFIXES)
THREADS = min(os.cpu_count() or 1, 8)

Blocks = Callable[[list[int], bool], Iterator[Sequence[Any]]]
"""Yields runs of rows: an Arrow array of text for each position that is asked for."""
Fit = Callable[["Sheet"], int]
"""How much a row looks like the header. From `SURELY` up, no later row is looked at."""
SURELY = 1000


@lru_cache(4 * limits.MAX_COLUMNS)
def key(header: str) -> str:
    """`Student ID`, `student_id` and `studentId` are one name."""
    return re.sub(r"[\W_]+", "", normalize("NFKC", header[:200]).casefold())


@dataclass(frozen=True)
class Sheet:
    name: str
    """For messages."""
    title: str
    """The file's name within its export, and the sheet's within a workbook of several."""
    header: list[str]
    header_row: int
    blocks: Blocks
    choices: Choices = field(default_factory=Choices)
    encoding: str = "utf-8"
    tab: str = ""
    """The sheet's name in its workbook."""

    @cached_property
    def keys(self) -> list[str]:
        return [key(name) for name in self.header]

    @cached_property
    def places(self) -> dict[str, list[int]]:
        """The columns that have each key."""
        places: dict[str, list[int]] = {}
        for at, name in enumerate(self.keys):
            places.setdefault(name, []).append(at)
        places.pop("", None)
        return places

    def has(self, *names: str) -> bool:
        return all(key(name) in self.places for name in names)

    def find(self, *names: str) -> int | None:
        """The column with the first of these names that the header has."""
        for name in names:
            found = self.places.get(key(name), [])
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
        names = ", ".join([repr(name[:30]) for name in self.header if name][:15])
        return InputError(f"{self.name} has no column {what}; {remedy}. Its header has {names}.")

    def require(self, name: str) -> int:
        if self.header.count(name) == 1:
            return self.header.index(name)
        if (position := self.find(name)) is None:
            raise self.lacks(repr(name), "check the name")
        return position

    def load(
        self, wanted: Mapping[str, int | list[int] | None], *, quoted: bool = True, most: int = 0
    ) -> Rows:
        """The columns at these positions. A list of them becomes one `Column` of several.

        Unless `quoted`, a tab ends a cell even within quotes. It may stop after `most` rows.
        """
        found = {k: tuple(np.ravel(at).tolist()) for k, at in wanted.items() if at is not None}
        ways = {meaning: (runs.WAYS.get(meaning, ""), places) for meaning, places in found.items()}
        run: dict[int, list[Any]] = {at: [] for places in found.values() for at in places}
        pieces: dict[Any, list[Future[runs.Piece]]] = {way: [] for way in ways.values()}
        count, started, width = 0, 0, max(map(len, found.values()), default=1)
        with ThreadPoolExecutor(THREADS) as pool:

            def end_run() -> None:
                for (how, places), made in pieces.items():
                    made.append(pool.submit(runs.piece, how, [run[at] for at in places]))

            for block in self.blocks(list(run), quoted) if run else ():
                count += len(block[0])
                limits.require_count(self.name, count * width, what="rows or marks")
                run = {at: [*run[at], cells] for at, cells in zip(run, block, strict=True)}
                if (count - started) * width >= runs.RUN_CELLS:
                    end_run()
                    run, started = {at: [] for at in run}, count
                if 0 < most <= count:
                    break
            end_run()
        pa.default_memory_pool().release_unused()
        rows = Rows({}, np.arange(self.header_row + 1, self.header_row + 1 + count, dtype=np.int32))
        whole = {way: runs.gather([one.result() for one in pieces.pop(way)]) for way in [*pieces]}
        for meaning, places in found.items():
            texts, codes = whole[ways[meaning]]
            names = tuple(self.header[at] for at in places)
            if not isinstance(wanted[meaning], list):
                rows.headers[meaning], codes = names[0], codes[:, 0]
            column = Column(texts, codes, names, self.name, rows.numbers, self.choices)
            rows.columns[meaning] = column
        rows.drop(_in_every(rows, lambda column: column.texts == ""), "blank row")
        rows.drop(_in_every(rows, lambda one: one.texts.isin(one.names)), "repeated header")
        return rows


def _in_every(rows: Rows, test: Callable[[Column], Any]) -> Array:
    every = np.ones(len(rows.numbers), bool)
    for column in sorted(rows.columns.values(), key=lambda column: len(column.texts)):
        if not (passes := test(column)).any():
            return np.zeros(0, bool)
        every &= column.cells(passes).reshape(len(every), -1).all(1)
    return every


def sheets_in(file: File, fit: Fit, encoding: str | None, choices: Choices) -> list[Sheet]:
    """The header of each is the first of the rows that `fit` best."""
    title = str(file.unpacked.with_suffix(""))
    if file.suffix in workbooks.SUFFIXES:
        tabs = workbooks.tabs(file)
        titles = {tab: f"{title}/{tab}" if len(tabs) > 1 else title for tab in tabs}
        return [_best(_tab(file.name, tab, titles[tab], tabs[tab]), fit, choices) for tab in tabs]
    if file.suffix == ".parquet":
        blocks = partial(parquet.blocks, file)
        return [Sheet(file.name, title, next(blocks([])), 0, blocks, choices.within(title))]
    encoding = file.encoding(encoding, choices)
    bodies = delimited.headers(file, encoding)
    rows = [Sheet(file.name, title, _trimmed(b.header), b.header_row, b.blocks) for b in bodies]
    sheet = _best(rows, fit, choices) if rows else None
    if not sheet or (not fit(sheet) and any("\0" in "".join(one.header) for one in rows)):
        raise InputError(
            f"{file.name} is not a text table; give it its true extension, or give --encoding."
        )
    return [replace(sheet, encoding=encoding)]


def _best(candidates: Iterable[Sheet], fit: Fit, choices: Choices) -> Sheet:
    def best(some: list[Sheet]) -> Sheet:
        sure = next((one for one in some if fit(one) >= SURELY), None)
        return sure or max(some, key=lambda s: (fit(s), len(s.places) > 1, -s.header_row))

    sheets = sorted(candidates, key=lambda sheet: (sheet.header_row, -len(sheet.header)))
    choices = choices.within(sheets[0].title)
    row = choices.choose("row of the header", lambda: best(sheets).header_row, 1)
    return replace(best([s for s in sheets if s.header_row == row] or sheets[:1]), choices=choices)


def _tab(name: str, tab: str, title: str, cells: list[list[Any]]) -> Iterator[Sheet]:
    name = f"{name}, sheet {tab!r}"
    limits.require_columns(name, len(cells[0]))
    for row, header in enumerate(cells[: limits.MAX_TITLE_ROWS], start=1):
        names = _trimmed(runs.as_texts(header).to_pylist())
        yield Sheet(name, title, names, row, partial(in_memory, cells, row), tab=tab)


def in_memory(cells: Sequence[Any], skip: int, positions: list[int], _: bool) -> Iterator[Any]:
    """`Blocks`, once `cells` and the rows to `skip` are bound."""
    body = cells[skip:]
    yield [runs.as_texts(row[at] for row in body) for at in positions]


def _trimmed(cells: list[str]) -> list[str]:
    return [cell.strip(runs.SPACES).encode(errors="replace").decode() for cell in cells]


def only_sheet(path: Path, names: Iterable[str], encoding: str | None) -> Sheet:
    """A small table that goes with an export. Each of `names` is headers between spaces."""
    if path.is_dir() or not (files := files_in(path)):
        raise InputError(f"{path} is not a table; give a CSV file or a workbook.")
    return sheets_in(files[0], by_names(names), encoding, Choices())[0]


def by_names(names: Iterable[str]) -> Fit:
    """Counts the headers that are among `names`, each of which is headers between spaces."""
    known = {key(name) for usual in names for name in usual.split()}
    return lambda sheet: len(known & sheet.places.keys())
