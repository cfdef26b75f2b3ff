"""Recognise each file of an export, and hand it to its format."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from fedtutor_client.data.exports.summary import Summary, summarise
from fedtutor_client.data.exports.tagging import tag
from fedtutor_client.data.formats import datashop, plain, progsnap2, quizzes, xapi
from fedtutor_client.data.formats.assembly import Draft, concatenate, finish
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.parsing.sheets import SUFFIXES, Sheet, key, keys_of, sheets_in
from fedtutor_client.data.parsing.sources import File, files_in, require_count
from fedtutor_client.data.table import Attempts
from fedtutor_common.errors import InputError

_LAYOUTS = (plain.NAMES, datashop.NAMES, quizzes.MOODLE, quizzes.CANVAS)
_KNOWN = keys_of(names for layout in _LAYOUTS for names in layout.values())


def read(
    path: Path | str,
    options: ReadOptions | None = None,
    *,
    site_column: str | None = None,
    merge_repeats: bool = True,
) -> Attempts:
    """One site's attempts, from a file, or a folder or zip of them.

    Without `merge_repeats`, rows with one answer id stay separate answers, as some papers count.
    """
    whole = _whole(Path(path), options or ReadOptions(), site_column)
    attempts = finish(whole, merge_repeats=merge_repeats)
    pa.default_memory_pool().release_unused()
    return attempts


def check(path: Path | str, options: ReadOptions | None = None) -> Summary:
    """`summarise(read(path))`, without the sorting that no count needs."""
    whole = _whole(Path(path), options or ReadOptions(), None)
    return summarise(finish(whole, merge_repeats=True, only_to_count=True))


def _whole(path: Path, options: ReadOptions, site_column: str | None) -> Draft:
    drafts: list[Draft] = []
    skipped: list[str] = []
    rows = 0
    for draft in _drafts(path, options, site_column, skipped):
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
    path: Path, options: ReadOptions, site_column: str | None, skipped: list[str]
) -> Iterator[Draft]:
    files = files_in(path)
    alone = len(files) == 1 and files[0].on_disk == path
    if alone and progsnap2.is_main_table(files[0]):
        yield progsnap2.read(files[0], progsnap2.beside(path), options, site_column)
        return
    mains = sorted(filter(progsnap2.is_main_table, files), key=lambda main: -len(main.path.parts))
    data_sets = {}
    for main in mains:
        root = main.path.parent
        data_sets[main] = [file for file in files if file.path.is_relative_to(root)]
        files = [file for file in files if not file.path.is_relative_to(root)]
    for main, members in data_sets.items():
        yield progsnap2.read(main, members, options, site_column)
    skills_file = options.skills_file and options.skills_file.resolve()
    for file in files:
        if not alone and file.on_disk and file.on_disk.resolve() == skills_file:
            continue
        if file.suffix in xapi.SUFFIXES:
            yield xapi.read(file, options)
        elif alone or file.suffix in SUFFIXES:
            extra = not alone and (file.suffix == ".txt" or bool(data_sets))
            yield from _tables(file, options, site_column, skipped, may_skip=extra)
        elif file.suffix == ".zip":
            raise InputError(f"{file.name} is an archive within an export; unpack it there.")
        else:
            skipped.append(file.name)


def _tables(
    file: File, options: ReadOptions, site_column: str | None, skipped: list[str], *, may_skip: bool
) -> Iterator[Draft]:
    """A text file, a workbook's further sheet or a table beside a ProgSnap2 data set may be notes.

    Any other table must have answers.
    """
    known = _KNOWN | set(map(key, options.columns.values()))
    sheets, refusals = sheets_in(file, known, options.encoding), []
    for sheet in sheets:
        try:
            yield _table(sheet, options, site_column)
        except plain.Unrecognised as refusal:
            refusals.append(refusal)
            skipped.append(sheet.name)
    if len(refusals) == len(sheets) and not may_skip:
        raise refusals[0]


def _table(sheet: Sheet, options: ReadOptions, site_column: str | None) -> Draft:
    if {"subjectid", "eventtype"} <= set(sheet.keys):
        return progsnap2.read_events(sheet, [], options, site_column)
    if datashop.recognises(sheet):
        return datashop.read(sheet, options, site_column)
    if quizzes.is_canvas(sheet):
        return quizzes.read_canvas(sheet, options, site_column)
    if quizzes.is_moodle(sheet):
        return quizzes.read_moodle(sheet, options, site_column)
    return plain.read(sheet, options, site_column)
