"""Recognise each file of an export, and hand it to its format."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import pyarrow as pa

from fedtutor_client.data.drafts.assembly import Draft, concatenate, finish
from fedtutor_client.data.exports.summary import ExportSummary, summarise
from fedtutor_client.data.exports.tagging import tag
from fedtutor_client.data.formats import (
    autograder,
    keys,
    markbook,
    plain,
    progsnap2,
    research,
    unknown,
    xapi,
)
from fedtutor_client.data.formats.layouts import reader_of
from fedtutor_client.data.options import ReadOptions, flags
from fedtutor_client.data.parsing.choices import Choices
from fedtutor_client.data.parsing.limits import require_count
from fedtutor_client.data.parsing.sheets import (
    SUFFIXES,
    SURELY,
    Sheet,
    by_names,
    only_sheet,
    sheets_in,
)
from fedtutor_client.data.parsing.sources import File, files_in
from fedtutor_client.data.parsing.workbooks import SUFFIXES as WORKBOOKS
from fedtutor_client.data.table import Attempts
from fedtutor_common.errors import InputError

_MUST_APPLY = ("columns", "sheet", "header_row", "questions", "key_file")
"""These say what to read. The others say how to read something if it ever occurs."""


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
    attempts = _with_unused(finish(whole, options, choices), path, options, choices)
    pa.default_memory_pool().release_unused()
    return replace(attempts, choices=options.model_copy(update={"fixed": choices.to_fix()}))


def check(path: Path | str, options: ReadOptions | None = None) -> ExportSummary:
    """`summarise(read(path))`, without the sorting that no count needs."""
    options = options or ReadOptions()
    whole = _whole(Path(path), options, choices := Choices(options.fixed))
    attempts = finish(whole, options, choices, only_to_count=True)
    return summarise(_with_unused(attempts, path, options, choices))


def _with_unused(
    attempts: Attempts, path: Path | str, options: ReadOptions, choices: Choices
) -> Attempts:
    """An option that nothing in the export called for is refused, or pointed out in a note."""
    given = options.model_dump(exclude_defaults=True, exclude={"fixed", "skills_file"})
    notes = []
    for name, value in given.items():
        items = value if isinstance(value, list | dict) else [value]
        for item, pair in zip(items, flags({name: value}), strict=True):
            if name in choices.applied or f"{name} {item}" in choices.applied:
                continue
            if name in _MUST_APPLY:
                raise InputError(
                    f"{shlex.join(pair)} fits nothing in {path}; correct or remove it."
                )
            notes.append(f"{shlex.join(pair)} has no effect: nothing in the export calls for it.")
    return replace(attempts, notes=(*attempts.notes, *notes))


def _whole(path: Path, options: ReadOptions, choices: Choices) -> Draft:
    export, drafts, rows = _Export(path, options, choices), list[Draft](), 0
    for draft in export.drafts():
        require_count(str(path), rows := rows + len(draft.frame))
        drafts.append(draft)
    if not drafts:
        nothing = InputError(f"{path} holds no export: no CSV, TSV, xlsx, Parquet or xAPI file.")
        raise export.companion or nothing
    used = set().union(*(draft.read_beside for draft in drafts))
    skipped = [name for name in export.skipped if name not in used]
    whole = concatenate(drafts, str(path))
    if skipped:
        more = f" and {len(skipped) - 5} more" * (len(skipped) > 5)
        whole.notes.append(f"Not read, as they hold no answers: {skipped[:5]}{more}.")
    if options.skills_file:
        tag(whole, options.skills_file, options)
    return whole


class _Export:
    def __init__(self, path: Path, options: ReadOptions, choices: Choices) -> None:
        self._path, self._options, self._choices = path, options, choices
        self._files = files_in(path)
        self._alone = len(self._files) == 1 and self._files[0].on_disk == path
        self._known = by_names(plain.NAMES.values())
        self.skipped: list[str] = []
        self.companion: plain.Companion | None = None

    def drafts(self) -> Iterator[Draft]:
        files, options, choices = self._files, self._options, self._choices
        if self._alone and progsnap2.is_main_table(files[0]):
            yield progsnap2.read_data_set(files[0], progsnap2.beside(self._path), options, choices)
            return
        found = (file for file in files if file.path.name == autograder.METADATA)
        for metadata in sorted(found, key=lambda file: len(file.path.parts)):
            if metadata in files:  # Else a student has submitted it.
                own = {file: None for file in files if autograder.belongs_to(metadata, file)}
                files = [file for file in files if file not in own]
                folder = self._path.resolve().parent if self._alone else self._path.resolve()
                title = metadata.path.parent.name or folder.name.removesuffix(".zip")
                yield autograder.read(metadata, [*own], title, options, choices)
        mains = sorted(filter(progsnap2.is_main_table, files), key=lambda one: -len(one.path.parts))
        data_sets = {}
        for main in mains:
            root = main.path.parent
            data_sets[main] = [file for file in files if file.path.is_relative_to(root)]
            files = [file for file in files if not file.path.is_relative_to(root)]
        for main, members in data_sets.items():
            yield progsnap2.read_data_set(main, members, options, choices)
        lists = [path.resolve() for path in (options.skills_file, options.key_file) if path]
        for file in files:
            if not self._alone and file.on_disk and file.on_disk.resolve() in lists:
                continue
            if research.is_py_irt(file):
                yield research.read_py_irt(file, options, choices)
            elif file.suffix in xapi.SUFFIXES:
                yield xapi.read(file, options, choices)
            elif self._alone or file.suffix in SUFFIXES:
                extra = not self._alone and (file.suffix == ".txt" or bool(data_sets))
                yield from self._tables(file, may_skip=extra)
            elif file.suffix == ".zip":
                raise InputError(f"{file.name} is an archive within an export; unpack it there.")
            else:
                self.skipped.append(file.name)

    def _tables(self, file: File, *, may_skip: bool) -> Iterator[Draft]:
        """A text file, a workbook's further sheet or a table beside ProgSnap2 data may be notes.

        Any other table must have answers or a key. Only where no sheet has a known header is one a
        mark book.
        """
        options = self._options
        sheets = sheets_in(file, self._fit, options.encoding, self._choices, options.header_row)
        if not sheets[0].tab and research.is_three_lines(sheets[0]):
            yield research.read_three_lines(file, sheets[0], options)
            return
        if not self._alone or len(sheets) > 1:
            sheets = [sheet for sheet in sheets if not keys.found_in(sheet)]
        sheets = _picked(sheets, options.sheet, file.name)
        siblings = partial(self._siblings, file)
        sheets = [replace(one, answer_key=self._key_for, siblings=siblings) for one in sheets]
        readers, refusals = [reader_of(sheet, options) for sheet in sheets], []
        for sheet, reader in zip(sheets, readers, strict=True):
            try:
                if reader:
                    yield reader(sheet, options)
                elif not any(readers) and (options.questions or not may_skip):
                    yield markbook.read(sheet, options)
                else:
                    raise unknown.refusal(sheet, options)
            except plain.Companion as refusal:
                self.companion = refusal
                self.skipped.append(sheet.name)
            except plain.Unrecognised as refusal:
                refusals.append(refusal)
                self.skipped.append(sheet.name)
        if refusals and len(refusals) == len(sheets) and not may_skip:
            raise refusals[0]

    def _fit(self, sheet: Sheet) -> int:
        worded = len(sheet.places) > 1 and sum(map(str.isdigit, sheet.keys)) < 0.8 * len(sheet.keys)
        named = self._known(sheet) + sum(map(sheet.has, self._options.columns.values()))
        return named + SURELY * bool(worded and reader_of(sheet, self._options))

    def _siblings(self, own: File, start: str) -> list[Sheet]:
        found: list[Sheet] = []
        for file in self._files:
            is_beside = file is not own and file.unpacked.parent == own.unpacked.parent
            if is_beside and file.suffix in SUFFIXES and str(file.unpacked).startswith(start):
                with suppress(InputError):  # It is reported when the file's turn comes.
                    found += sheets_in(file, self._fit, self._options.encoding, Choices())
        return found

    def _key_for(self, title: str) -> dict[str, str]:
        return keys.for_sheet(self._key, title)

    @cached_property
    def _key(self) -> keys.Key:
        """The file that the user gave, or else the keys among the export's own files and sheets."""
        encoding, found = self._options.encoding, keys.Key()
        if path := self._options.key_file:
            return keys.read(only_sheet(path, keys.NAMES.values(), encoding))
        for file in self._files:
            if file.suffix in SUFFIXES and (not self._alone or file.suffix in WORKBOOKS):
                with suppress(InputError):  # It is reported when the file's turn comes.
                    for sheet in sheets_in(file, self._known, encoding, Choices()):
                        found |= keys.found_in(sheet)
        return found


def _picked(sheets: list[Sheet], wanted: str | None, name: str) -> list[Sheet]:
    tabs = [sheet.tab for sheet in sheets]
    if not wanted or not any(tabs):
        return sheets
    sheets[0].choices.applied.add("sheet")
    if not (found := [sheet for sheet in sheets if sheet.tab.casefold() == wanted.casefold()]):
        raise InputError(f"{name} has no sheet {wanted!r}; give --sheet one of {tabs[:20]}.")
    return found
