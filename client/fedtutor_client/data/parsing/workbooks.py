"""Reads xlsx, xls and ods workbooks.

A few bytes can expand to gigabytes of cells, so the cells are counted before they are loaded.
"""

import codecs
import io
import re
import zlib
from collections.abc import Callable
from typing import Any
from xml.parsers import expat
from zipfile import BadZipFile, ZipFile

from fedtutor_client.data.parsing import limits
from fedtutor_client.data.parsing.sources import File, open_archive
from fedtutor_common.errors import InputError

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_CELL_BYTES = 32
_FILLED = re.compile(rb""" r=["']([A-Za-z]{1,4})(\d{1,12})["'][^<>]*+(?<!/)>""")
_SHARED = re.compile(rb""" t=["']s["'][^<>]*+>\s*<[\w:]+>(\d{1,12})<""")
SizeCheck = Callable[[int, int], None]
"""A function that raises an error if a workbook is too large.

It takes the number of cells so far, empty ones included, and the bytes of their text.
"""


def is_workbook(file: File) -> bool:
    """Return whether the file is a workbook.

    The extension is not enough: Blackboard gives the extension xls to tab-separated text in UTF-16.
    """
    with file.open() as stream:
        return file.suffix in SUFFIXES and stream.read(2) != codecs.BOM_UTF16_LE


def read_worksheets(file: File) -> dict[str, list[list[Any]]]:
    """Return the rows of cells of each sheet that is not empty, by the sheet's name."""
    from python_calamine import CalamineError, CalamineWorkbook

    with file.open() as stream:
        content = stream.read()

    def require(cells: int, text: int) -> None:
        remedy = "delete stray cells far out in its sheets, or save it as CSV"
        limits.require_safe_expansion(file.name, cells * _CELL_BYTES + text, len(content), remedy)
        limits.require_count(file.name, cells, what="cells")

    try:
        if not content.startswith(b"\xd0\xcf"):  # Every format but the old xls is a zip archive.
            parts = open_archive(io.BytesIO(content), file.name)
            (_measure_ods if "content.xml" in parts.namelist() else _measure_xlsx)(parts, require)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = (book.get_sheet_by_name(tab, load_merged_cells=False) for tab in book.sheet_names)
        found = {one.name: one.to_python(skip_empty_area=False) for one in sheets if one.height}
    except (CalamineError, expat.ExpatError, BadZipFile, zlib.error, ValueError) as error:
        raise InputError(f"Cannot read {file.name} ({error}); save it again as xlsx.") from None
    if not found:
        raise InputError(f"{file.name} is empty; export it again.")
    return found


def _measure_xlsx(book: ZipFile, require: SizeCheck) -> None:
    """Check the size that an xlsx workbook would have in memory.

    A sheet is loaded as a full grid, with a copy of a shared text in each cell that uses it.
    """
    tables = (book.read(name) for name in book.namelist() if "sharedstrings" in name.lower())
    texts = [len(item) for table in tables for item in re.split(rb"<(?:\w+:)?si\b", table)[1:]]
    long = {b"%d" % at: length for at, length in enumerate(texts) if length > _CELL_BYTES * 8}
    cells = text = 0
    for name in book.namelist():
        width, height, piece = 0, 0, b""
        with book.open(name) as stream:
            while more := stream.read(1 << 22):
                piece = piece[-200:] + more  # A tag may span two pieces.
                if found := _FILLED.findall(piece):
                    letters = max({(len(column), column.upper()) for column, _ in found})[1]
                    width = max(width, sum(26**n * (c - 64) for n, c in enumerate(letters[::-1])))
                    height = max(height, max(int(row) for _, row in found))
                text += sum(long.get(at, 0) for at in _SHARED.findall(piece)) if long else 0
                require(cells + width * height, text)
        cells += width * height


def _measure_ods(book: ZipFile, require: SizeCheck) -> None:
    """Check the size that an ods workbook would have in memory.

    In this format a row, a cell or a space may have a repeat count.
    """
    cells = text = width = height = row = column = rows = copies = 0

    def start(tag: str, given: dict[str, str]) -> None:
        nonlocal cells, width, height, row, column, rows, copies
        if tag == "table:table":
            cells, width, height, row = cells + width * height, 0, 0, 0
        elif tag == "table:table-row":
            rows = abs(int(given.get("table:number-rows-repeated", 1)))
            row, column = row + rows, 0
        elif tag.endswith("table-cell"):
            columns = abs(int(given.get("table:number-columns-repeated", 1)))
            column, copies = column + columns, rows * columns
            if any(name.endswith(("value", "value-type", "formula")) for name in given):
                width, height = max(width, column), row
                add(sum(map(len, given.values())))
        elif tag == "text:s":
            add(abs(int(given.get("text:c", 1))))

    def add(length: int) -> None:
        nonlocal text
        text += length * copies * (length > _CELL_BYTES)
        require(cells + width * height, text)

    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.buffer_text = start, True
    parser.CharacterDataHandler = lambda data: add(len(data))
    with book.open("content.xml") as stream:
        parser.ParseFile(stream)
