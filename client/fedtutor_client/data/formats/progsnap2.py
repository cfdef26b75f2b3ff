"""Reads ProgSnap2: a main table of events, the code at each event, and some metadata."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import pandas as pd

from fedtutor_client.data.drafts import column_conversion
from fedtutor_client.data.drafts.assembly import Draft
from fedtutor_client.data.formats import plain
from fedtutor_client.data.formats.progsnap2_events import submissions
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.parsing.cells import join_columns
from fedtutor_client.data.parsing.choices import Choices
from fedtutor_client.data.parsing.sheets import (
    SUFFIXES,
    Sheet,
    header_key,
    header_scorer_for,
    sheets_in,
)
from fedtutor_client.data.parsing.sources import File, files_in
from fedtutor_common.errors import InputError

MAX_PROGRAM_BYTES = 4 << 20
NAMES = {
    "student": "SubjectID",
    "name": "X-StudentName",
    "group": "X-FedtutorGroup",
    "type": "EventType",
    "problem": "ProblemID AssignmentID",
    "assignment": "AssignmentID",
    "class": "CourseSectionID",
    "answer": "EventID",
    "parent": "ParentEventID",
    "execution": "ExecutionID",
    "team": "TeamID",
    "order": "Order",
    "time": "ServerTimestamp ClientTimestamp ServerTime",
    "score": "Score",
    "verdict": "ExecutionResult",
    "test": "TestID",
    "failed": "X-FailedTests",
    "verdicts": "X-Verdicts",
    "fail_mask": "X-TestFailMask",
    "state": "CodeStateID",
    "code": "Code",
    "result": "CompileResult",
    "message": "CompileMessageData",
    "language": "X-Language Language ToolInstances",
    "skills": "X-Skills",
    "skill_names": "X-SkillNames",
}
LANGUAGE_BY_SUFFIX = {".java": "java", ".py": "python", ".c": "c", ".h": "c"}


def is_main_table(file: File) -> bool:
    return header_key(file.path_without_gz.stem) == "maintable" and file.suffix in SUFFIXES


def data_set_files(main: Path) -> list[File]:
    """Return the data set's other files, given the path of its main table."""
    parts = ("codestate", "datasetmetadata", "linktables")
    near = [path for path in main.parent.iterdir() if header_key(path.name).startswith(parts)]
    return [
        replace(file, path=path.name / file.path) if path.is_dir() else file
        for path in near
        for file in files_in(path)
    ]


def reader(sheet: Sheet) -> plain.Reader | None:
    return read if sheet.has("SubjectID", "EventType") else None


def read_data_set(main: File, files: list[File], options: ReadOptions, choices: Choices) -> Draft:
    """Read a whole data set.

    Args:
        main: The main table's file.
        files: The files of the data set that `main` is in.
        options: The options that the user gave.
        choices: The choices made for the whole export.
    """
    files = [replace(file, path=file.path.relative_to(main.path.parent)) for file in files]
    return read(_sheet(main, options, choices), options, files)


def read(sheet: Sheet, options: ReadOptions, files: Sequence[File] = ()) -> Draft:
    """Read the main table. `files` are the data set's files, with paths relative to its folder."""
    at = plain.locate_columns(sheet, NAMES, options)
    if not {"score", "correct"} & {*at, *options.columns}:
        at |= plain.locate_columns(sheet, {"correct": "Correct X-Correct"})
    for meaning in ("student", "type", "problem", "score"):
        if meaning not in at and not (meaning == "score" and {"correct", "verdict"} & set(at)):
            header = NAMES[meaning].split()[0]
            raise sheet.missing_column_error(
                repr(header), "a ProgSnap2 main table needs it for tracing"
            )
    if "time" in at:
        zone = sheet.header[at["time"]].lower().replace("timestamp", "timezone")
        at |= plain.locate_columns(sheet, {"zone": zone} if zone.endswith("zone") else {})
    metadata = _metadata(files, options, sheet.choices)
    if metadata.get("codestaterepresentation", "").lower() == "git":
        raise InputError(f"{sheet.name}: code in Git is not read; export a table or directories.")
    rows = submissions(plain.load(sheet, at, options))
    rows.drop(rows["student"].per_cell(rows["student"].texts == "UNKNOWN"), "no student")
    if "team" in rows:
        teams = join_columns(
            rows.present_columns("student", "team"), lambda one, team: "team" * (one == team)
        )
        rows.drop(~teams.blank, "a team's work")
    if "zone" in rows and rows["zone"].texts.str.match(r"[+-]\d").any():
        rows.columns["time"] = join_columns(rows.present_columns("time", "zone"), _with_time_zone)

    language, notes = None, []
    if "state" in rows and "code" not in rows:
        programs, language = _programs(files, set(rows["state"].texts), options, sheet.choices)
        rows.columns["code"] = rows["state"].distinct().mapped(lambda id: programs.get(id, ""))
        if absent := int(rows["code"].blank.sum()):
            notes.append(f"{absent} submissions have no code; they are kept without it.")
    draft = column_conversion.build_draft(sheet, rows, options, "progsnap2")
    draft.language = draft.language or language
    draft.generated = metadata.get("xgenerated", "").lower() == "true"
    scope = metadata.get("eventorderscope", "").lower()
    within = {header_key(name) for name in metadata.get("eventorderscopecolumns", "").split(";")}
    draft.trust_order = scope == "global" or (scope == "restricted" and within == {"subjectid"})
    if not draft.trust_order and "time" not in rows and "order" in rows:
        _order_across_scopes(draft.frame)
        notes.append("Order is not declared to hold across a student's work, and there is no time.")
    draft.notes += notes
    return draft


def _sheet(file: File, options: ReadOptions, choices: Choices) -> Sheet:
    fit = header_scorer_for(
        [*NAMES.values(), "Property Value", *map(header_key, options.columns.values())]
    )
    return sheets_in(file, fit, options.encoding, choices)[0]


def _table_named(files: Sequence[File], stem: str) -> File | None:
    found = (
        file
        for file in files
        if header_key(file.path_without_gz.stem) == stem and file.suffix in SUFFIXES
    )
    return min(found, key=lambda file: len(file.path.parts), default=None)


def _metadata(files: Sequence[File], options: ReadOptions, choices: Choices) -> dict[str, str]:
    if not (file := _table_named(files, "datasetmetadata")):
        return {}
    sheet = _sheet(file, options, choices)
    rows = sheet.load({"property": sheet.require("Property"), "value": sheet.require("Value")})
    pairs = zip(rows["property"].to_list(), rows["value"].to_list(), strict=True)
    return {header_key(name): value for name, value in pairs}


def _with_time_zone(time: str, zone: str) -> str:
    local = time and zone.startswith(("+", "-")) and not set(time[10:]) & set("+-Z")
    return time + zone if local else time


def _order_across_scopes(frame: pd.DataFrame) -> None:
    """Rewrite `order` so that it runs across all of a student's work.

    If a student's order restarts for each assignment or problem, those are taken in file order.
    """
    start = pd.Series(0, frame.index)
    for scope in frame.columns.intersection(["assignment", "problem"]).sort_values():
        repeats = frame.assign(start=start).duplicated(["student", "start", "order"])
        first = frame.groupby(["student", scope], dropna=False)["row"].transform("min")
        start = start.mask(repeats.groupby(frame["student"]).transform("any"), first)
    frame["order"] = start * (len(frame) + 1.0) + frame["order"].rank(method="first")


def _programs(
    files: Sequence[File], wanted: set[str], options: ReadOptions, choices: Choices
) -> tuple[dict[str, str], str | None]:
    """Return the code of each `wanted` code state, and the language that the file names suggest.

    A state's files are joined in order of name.
    """
    sections: dict[str, dict[str, str | File]] = defaultdict(dict)
    if table := _table_named(files, "codestates") or _table_named(files, "codestate"):
        sheet = _sheet(table, options, choices)
        state = sheet.find("CodeStateID", "ID") or 0
        at = {"state": state, "code": sheet.require("Code")}
        rows = sheet.load({**at, "section": sheet.find("CodeStateSection")})
        names = rows["section"].to_list() if "section" in rows else [""] * len(rows.numbers)
        for id, section, code in zip(
            rows["state"].to_list(), names, rows["code"].to_list(), strict=True
        ):
            if id in wanted:
                sections[id][section] = code
    else:
        for file in files:
            if (found := _state_of(file, wanted)) and file.size <= MAX_PROGRAM_BYTES:
                sections[found][str(file.path)] = file

    def text(part: str | File) -> str:
        if isinstance(part, str):
            return part
        return part.text(part.encoding(options.encoding, choices)).read()

    programs, languages = {}, set()
    for id, parts in sections.items():
        source = {
            name: LANGUAGE_BY_SUFFIX.get(PurePosixPath(name).suffix.lower())
            for name in sorted(parts)
        }
        chosen = [*filter(source.get, source)] or source
        programs[id] = "\n".join(text(parts[name]) for name in chosen)
        languages |= set(source.values()) - {None}
    return programs, languages.pop() if len(languages) == 1 else None


def _state_of(file: File, wanted: set[str]) -> str | None:
    """Return the id of the `wanted` code state that the file belongs to, if any.

    Ids are compared with existing files and never used as paths, so that an id cannot name a file
    outside the data set.
    """
    top, *below = file.path.parts
    if header_key(top) != "codestates" or (file.on_disk and file.on_disk.is_symlink()):
        return None
    paths = ["/".join(below[:depth]) for depth in range(len(below) - 1, 0, -1)]
    names = [*paths[:-1], *below[1:2], *below[:1], file.path.stem]
    return next((name for name in names if name in wanted), None)
