"""Recognise each file of an export, and hand it to its format."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from fedtutor_client.data.drafts.assembly import Draft, concatenate, finish
from fedtutor_client.data.exports.summary import Summary, summarise
from fedtutor_client.data.exports.tagging import tag
from fedtutor_client.data.formats import markbook, plain, progsnap2, xapi
from fedtutor_client.data.formats.layouts import reader_of
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.parsing.choices import Choices
from fedtutor_client.data.parsing.limits import require_count
from fedtutor_client.data.parsing.sheets import SUFFIXES, SURELY, Sheet, by_names, sheets_in
from fedtutor_client.data.parsing.sources import File, files_in
from fedtutor_client.data.table import Attempts
from fedtutor_common.errors import InputError


def read(
    path: Path | str,
    options: ReadOptions | None = None,
    *,
    site_column: str | None = None,
    merge_repeats: bool = True,
) -> Attempts:
    """One site's attempts, from a file, or a folder or zip of them.

    `site_column` is a header whose cells go into the table's `site` column. Without
    `merge_repeats`, the rows of one answer stay separate answers, as some papers count.

        attempts = read("term.xlsx", ReadOptions(sheet="7B"))
    """
    options = options or ReadOptions()
    options = options if merge_repeats else options.model_copy(update={"repeats": "keep"})
    columns = options.columns | ({"site": site_column} if site_column else {})
    choices = Choices(options.fixed)
    whole = _whole(Path(path), options.model_copy(update={"columns": columns}), choices)
    attempts = finish(whole, options, choices)
    pa.default_memory_pool().release_unused()
    return replace(attempts, choices=options.model_copy(update={"fixed": choices.to_fix()}))


def check(path: Path | str, options: ReadOptions | None = None) -> Summary:
    """`summarise(read(path))`, without the sorting that no count needs."""
    options = options or ReadOptions()
    whole = _whole(Path(path), options, choices := Choices(options.fixed))
    return summarise(finish(whole, options, choices, only_to_count=True))


def _whole(path: Path, options: ReadOptions, choices: Choices) -> Draft:
    drafts: list[Draft] = []
    skipped: list[str] = []
    rows = 0
    for draft in _drafts(path, options, choices, skipped):
        require_count(str(path), rows := rows + len(draft.frame))
        drafts.append(draft)
    if not drafts:
        raise InputError(f"{path} holds no export: no CSV, TSV, xlsx, Parquet or xAPI file.")
    whole = concatenate(drafts, str(path))
    if skipped:
        more = f" and {len(skipped) - 5} more" * (len(skipped) > 5)
        whole.notes.append(f"Not read, as they hold no answers: {skipped[:5]}{more}.")
    if options.skills_file:
        tag(whole, options.skills_file, options)
    return whole


def _drafts(
    path: Path, options: ReadOptions, choices: Choices, skipped: list[str]
) -> Iterator[Draft]:
    files = files_in(path)
    alone = len(files) == 1 and files[0].on_disk == path
    if alone and progsnap2.is_main_table(files[0]):
        yield progsnap2.read_data_set(files[0], progsnap2.beside(path), options, choices)
        return
    mains = sorted(filter(progsnap2.is_main_table, files), key=lambda main: -len(main.path.parts))
    data_sets = {}
    for main in mains:
        root = main.path.parent
        data_sets[main] = [file for file in files if file.path.is_relative_to(root)]
        files = [file for file in files if not file.path.is_relative_to(root)]
    for main, members in data_sets.items():
        yield progsnap2.read_data_set(main, members, options, choices)
    skills_file = options.skills_file and options.skills_file.resolve()
    for file in files:
        if not alone and file.on_disk and file.on_disk.resolve() == skills_file:
            continue
        if file.suffix in xapi.SUFFIXES:
            yield xapi.read(file, options, choices)
        elif alone or file.suffix in SUFFIXES:
            extra = not alone and (file.suffix == ".txt" or bool(data_sets))
            yield from _tables(file, options, choices, skipped, may_skip=extra)
        elif file.suffix == ".zip":
            raise InputError(f"{file.name} is an archive within an export; unpack it there.")
        else:
            skipped.append(file.name)


def _tables(
    file: File, options: ReadOptions, choices: Choices, skipped: list[str], *, may_skip: bool
) -> Iterator[Draft]:
    """A text file, a workbook's further sheet or a table beside a ProgSnap2 data set may be notes.

    Any other table must have answers. Only where no sheet has a known header is one a mark book.
    """
    known = by_names(plain.NAMES.values())

    def fit(sheet: Sheet) -> int:
        worded = len(sheet.places) > 1 and sum(map(str.isdigit, sheet.keys)) < 0.8 * len(sheet.keys)
        named = known(sheet) + sum(map(sheet.has, options.columns.values()))
        return named + SURELY * bool(worded and reader_of(sheet, options))

    sheets = _picked(sheets_in(file, fit, options.encoding, choices), options.sheet, file.name)
    readers, refusals = [reader_of(sheet, options) for sheet in sheets], []
    for sheet, reader in zip(sheets, readers, strict=True):
        try:
            if reader:
                yield reader(sheet, options)
            elif options.questions or (not may_skip and not any(readers)):
                yield markbook.read(sheet, options)
            else:
                raise plain.unrecognised(sheet, options)
        except plain.Unrecognised as refusal:
            refusals.append(refusal)
            skipped.append(sheet.name)
    if len(refusals) == len(sheets) and not may_skip:
        raise refusals[0]


def _picked(sheets: list[Sheet], wanted: str | None, name: str) -> list[Sheet]:
    tabs = [sheet.tab for sheet in sheets]
    if not wanted or not any(tabs):
        return sheets
    if not (found := [sheet for sheet in sheets if sheet.tab.casefold() == wanted.casefold()]):
        raise InputError(f"{name} has no sheet {wanted!r}; give --sheet one of {tabs[:20]}.")
    return found
