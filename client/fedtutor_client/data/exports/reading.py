"""Recognises the format of each file of an export, and calls that format's reader."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import pyarrow as pa

from fedtutor_client.data.drafts.assembly import Draft, build_attempts, concatenate
from fedtutor_client.data.exports.summary import ExportSummary, summarise
from fedtutor_client.data.exports.tagging import apply_skills_file
from fedtutor_client.data.formats import (
    answer_keys,
    autograder,
    markbook,
    plain,
    progsnap2,
    research,
    unknown,
    xapi,
)
from fedtutor_client.data.formats.layouts import reader_of
from fedtutor_client.data.options import ReadOptions, command_line_flags
from fedtutor_client.data.parsing.choices import Choices
from fedtutor_client.data.parsing.limits import require_count
from fedtutor_client.data.parsing.sheets import (
    CERTAIN_HEADER_SCORE,
    SUFFIXES,
    Sheet,
    header_scorer_for,
    read_first_sheet,
    sheets_in,
)
from fedtutor_client.data.parsing.sources import File, files_in
from fedtutor_client.data.parsing.workbooks import SUFFIXES as WORKBOOKS
from fedtutor_client.data.table import Attempts
from fedtutor_common.errors import InputError

_MUST_APPLY = ("columns", "sheet", "header_row", "questions", "key_file")
"""The options that select what to read, so it is an error if they match nothing.

The other options say how to read something that need not occur.
"""


def read(
    path: Path | str,
    options: ReadOptions | None = None,
    *,
    site_column: str | None = None,
    merge_repeats: bool = True,
) -> Attempts:
    """Return one site's attempts from its export.

    Args:
        path: A file, or a folder or zip of files.
        options: How to read the export, where its files do not say.
        site_column: The header of a column whose cells go into the table's `site` column.
        merge_repeats: If false, the rows of one answer stay separate answers, which is how some
            papers count them.

    Example:
        attempts = read("term.xlsx", ReadOptions(sheet="7B"))
    """
    options = options or ReadOptions()
    options = options if merge_repeats else options.model_copy(update={"repeats": "keep"})
    columns = options.columns | ({"site": site_column} if site_column else {})
    choices = Choices(options.fixed)
    whole = _read_as_one_draft(Path(path), options.model_copy(update={"columns": columns}), choices)
    attempts = _report_unused_options(
        build_attempts(whole, options, choices), path, options, choices
    )
    pa.default_memory_pool().release_unused()
    return replace(
        attempts, choices=options.model_copy(update={"fixed": choices.as_fixed_options()})
    )


def check(path: Path | str, options: ReadOptions | None = None) -> ExportSummary:
    """Return `summarise(read(path))`, but faster, since counting needs no sorting."""
    options = options or ReadOptions()
    whole = _read_as_one_draft(Path(path), options, choices := Choices(options.fixed))
    attempts = build_attempts(whole, options, choices, only_to_count=True)
    return summarise(_report_unused_options(attempts, path, options, choices))


def _report_unused_options(
    attempts: Attempts, path: Path | str, options: ReadOptions, choices: Choices
) -> Attempts:
    """Return the attempts with a note on each given option that had no effect.

    An unused option that is among `_MUST_APPLY` raises an error instead.
    """
    given = options.model_dump(exclude_defaults=True, exclude={"fixed", "skills_file"})
    notes = []
    for name, value in given.items():
        items = value if isinstance(value, list | dict) else [value]
        for item, pair in zip(items, command_line_flags({name: value}), strict=True):
            if name in choices.applied or f"{name} {item}" in choices.applied:
                continue
            if name in _MUST_APPLY:
                raise InputError(
                    f"{shlex.join(pair)} fits nothing in {path}; correct or remove it."
                )
            notes.append(f"{shlex.join(pair)} has no effect: nothing in the export calls for it.")
    return replace(attempts, notes=(*attempts.notes, *notes))


def _read_as_one_draft(path: Path, options: ReadOptions, choices: Choices) -> Draft:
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
        apply_skills_file(whole, options.skills_file, options)
    return whole


class _Export:
    def __init__(self, path: Path, options: ReadOptions, choices: Choices) -> None:
        self._path, self._options, self._choices = path, options, choices
        self._files = files_in(path)
        self._is_single_file = len(self._files) == 1 and self._files[0].on_disk == path
        self._count_known_headers = header_scorer_for(plain.NAMES.values())
        self.skipped: list[str] = []
        self.companion: plain.ReportWithoutMarks | None = None

    def drafts(self) -> Iterator[Draft]:
        files, options, choices = self._files, self._options, self._choices
        if self._is_single_file and progsnap2.is_main_table(files[0]):
            yield progsnap2.read_data_set(
                files[0], progsnap2.data_set_files(self._path), options, choices
            )
            return
        found = (file for file in files if file.path.name == autograder.METADATA_FILE_NAME)
        for metadata in sorted(found, key=lambda file: len(file.path.parts)):
            if metadata in files:  # Otherwise it is part of a student's submission.
                own = {file: None for file in files if autograder.is_part_of_export(metadata, file)}
                files = [file for file in files if file not in own]
                folder = (
                    self._path.resolve().parent if self._is_single_file else self._path.resolve()
                )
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
        lists = [path.resolve() for path in options.side_files().values()]
        for file in files:
            if not self._is_single_file and file.on_disk and file.on_disk.resolve() in lists:
                continue
            if research.is_py_irt(file):
                yield research.read_py_irt(file, options, choices)
            elif file.suffix in xapi.SUFFIXES:
                yield xapi.read(file, options, choices)
            elif self._is_single_file or file.suffix in SUFFIXES:
                extra = not self._is_single_file and (file.suffix == ".txt" or bool(data_sets))
                yield from self._tables(file, may_skip=extra)
            elif file.suffix == ".zip":
                raise InputError(f"{file.name} is an archive within an export; unpack it there.")
            else:
                self.skipped.append(file.name)

    def _tables(self, file: File, *, may_skip: bool) -> Iterator[Draft]:
        """Yield a draft for each sheet of the file that has answers.

        A sheet with neither answers nor a key is an error, unless it may be just notes: a text file
        or a table next to ProgSnap2 data (`may_skip`), or a further sheet of a workbook. A sheet is
        read as a mark book only if no sheet of the file has a known header.
        """
        options = self._options
        sheets = sheets_in(
            file, self._header_score, options.encoding, self._choices, options.header_row
        )
        if not sheets[0].tab and research.is_three_lines(sheets[0]):
            yield research.read_three_lines(file, sheets[0], options)
            return
        if not self._is_single_file or len(sheets) > 1:
            sheets = [sheet for sheet in sheets if not answer_keys.find_answer_key(sheet)]
        sheets = _selected_sheets(sheets, options.sheet, file.name)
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
                    raise unknown.unrecognised_layout_error(sheet, options)
            except plain.ReportWithoutMarks as refusal:
                self.companion = refusal
                self.skipped.append(sheet.name)
            except plain.UnrecognisedLayout as refusal:
                refusals.append(refusal)
                self.skipped.append(sheet.name)
        if refusals and len(refusals) == len(sheets) and not may_skip:
            raise refusals[0]

    def _header_score(self, sheet: Sheet) -> int:
        worded = len(sheet.positions_by_key) > 1 and sum(map(str.isdigit, sheet.keys)) < 0.8 * len(
            sheet.keys
        )
        named = self._count_known_headers(sheet) + sum(
            map(sheet.has, self._options.columns.values())
        )
        return named + CERTAIN_HEADER_SCORE * bool(worded and reader_of(sheet, self._options))

    def _siblings(self, own: File, start: str) -> list[Sheet]:
        found: list[Sheet] = []
        for file in self._files:
            is_beside = (
                file is not own and file.path_without_gz.parent == own.path_without_gz.parent
            )
            if (
                is_beside
                and file.suffix in SUFFIXES
                and str(file.path_without_gz).startswith(start)
            ):
                with suppress(InputError):  # The error is raised when that file is read.
                    found += sheets_in(file, self._header_score, self._options.encoding, Choices())
        return found

    def _key_for(self, title: str) -> dict[str, str]:
        return answer_keys.answers_for_sheet(self._key, title)

    @cached_property
    def _key(self) -> answer_keys.AnswerKeyByQuiz:
        """The answer key from the user's key file, or else from the export's files and sheets."""
        encoding, found = self._options.encoding, answer_keys.AnswerKeyByQuiz()
        if path := self._options.key_file:
            return answer_keys.read(read_first_sheet(path, answer_keys.NAMES.values(), encoding))
        for file in self._files:
            if file.suffix in SUFFIXES and (not self._is_single_file or file.suffix in WORKBOOKS):
                with suppress(InputError):  # The error is raised when that file is read.
                    for sheet in sheets_in(file, self._count_known_headers, encoding, Choices()):
                        found |= answer_keys.find_answer_key(sheet)
        return found


def _selected_sheets(sheets: list[Sheet], wanted: str | None, name: str) -> list[Sheet]:
    tabs = [sheet.tab for sheet in sheets]
    if not wanted or not any(tabs):
        return sheets
    sheets[0].choices.applied.add("sheet")
    if not (found := [sheet for sheet in sheets if sheet.tab.casefold() == wanted.casefold()]):
        raise InputError(f"{name} has no sheet {wanted!r}; give --sheet one of {tabs[:20]}.")
    return found
