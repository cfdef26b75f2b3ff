"""ProgSnap2: a main table of events, the code at each, and some metadata."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd
from bs4.dammit import UnicodeDammit

from fedtutor_client.data.assembly import Draft
from fedtutor_client.data.cells import Column, Rows, as_numbers, first_filled, joined
from fedtutor_client.data.formats import plain
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.sheets import SUFFIXES, Sheet, key, keys_of, sheets_in
from fedtutor_client.data.sources import USUAL_ENCODINGS, File, files_in
from fedtutor_common.arrays import Array
from fedtutor_common.errors import InputError

MAX_PROGRAM_BYTES = 4 << 20
NAMES = {
    "student": "SubjectID",
    "type": "EventType",
    "problem": "ProblemID AssignmentID",
    "assignment": "AssignmentID",
    "class": "CourseSectionID",
    "answer": "EventID",
    "parent": "ParentEventID",
    "execution": "ExecutionID",
    "team": "TeamID",
    "order": "Order",
    "time": "ServerTimestamp ClientTimestamp",
    "score": "Score",
    "verdict": "ExecutionResult",
    "state": "CodeStateID",
    "code": "Code",
    "result": "CompileResult",
    "message": "CompileMessageData",
    "language": "X-Language Language ToolInstances",
    "skills": "X-Skills",
    "skill_names": "X-SkillNames",
}
_SOURCES = {".java": "java", ".py": "python", ".c": "c", ".h": "c"}


def is_main_table(file: File) -> bool:
    return key(file.unpacked.stem) == "maintable" and file.suffix in SUFFIXES


def beside(main: Path) -> list[File]:
    """The rest of the data set, given the path of its main table."""
    parts = ("codestate", "datasetmetadata", "linktables")
    near = [path for path in main.parent.iterdir() if key(path.name).startswith(parts)]
    return [
        replace(file, path=path.name / file.path) if path.is_dir() else file
        for path in near
        for file in files_in(path)
    ]


def read(main: File, files: list[File], options: ReadOptions, site_column: str | None) -> Draft:
    """`files` are those of the data set that `main` is in."""
    files = [replace(file, path=file.path.relative_to(main.path.parent)) for file in files]
    return read_events(_sheet(main, options), files, options, site_column)


def read_events(
    sheet: Sheet, files: list[File], options: ReadOptions, site_column: str | None
) -> Draft:
    at = plain.locate(sheet, NAMES, options, site_column)
    for meaning in ("student", "type", "problem", "score"):
        if meaning not in at and not (meaning == "score" and {"correct", "verdict"} & set(at)):
            header = NAMES[meaning].split()[0]
            raise sheet.lacks(repr(header), "a ProgSnap2 main table needs it for tracing")
    if "time" in at:
        zone = sheet.header[at["time"]].lower().replace("timestamp", "timezone")
        at |= plain.locate(sheet, {"zone": zone} if zone.endswith("zone") else {})
    metadata = _metadata(files, options)
    if metadata.get("codestaterepresentation", "").lower() == "git":
        raise InputError(f"{sheet.name}: code in Git is not read; export a table or directories.")
    events = sheet.load(at)
    rows = _submissions(events)
    rows.drop(rows["student"].cells(rows["student"].texts == "UNKNOWN"), "no student")
    if "team" in rows:
        teams = joined(rows.some("student", "team"), lambda one, team: "team" * (one == team))
        rows.drop(~teams.blank, "a team's work")
    if "zone" in rows and rows["zone"].texts.str.match(r"[+-]\d").any():
        rows.columns["time"] = joined(rows.some("time", "zone"), _zoned)

    language, notes = None, []
    if "state" in rows and "code" not in rows:
        programs, language = _programs(files, set(rows["state"].texts), options)
        rows.columns["code"] = rows["state"].distinct().mapped(lambda id: programs.get(id, ""))
        if absent := int(rows["code"].blank.sum()):
            notes.append(f"{absent} submissions have no code; they are kept without it.")
    draft = plain.draft(sheet, rows, options, "progsnap2")
    draft.language = draft.language or language
    draft.generated = metadata.get("xgenerated", "").lower() == "true"
    scope = metadata.get("eventorderscope", "").lower()
    within = {key(name) for name in metadata.get("eventorderscopecolumns", "").split(";")}
    draft.trust_order = scope == "global" or (scope == "restricted" and within == {"subjectid"})
    if not draft.trust_order and "time" not in rows and "order" in rows:
        _order_of_limited_scope(draft.frame)
        notes.append("Order is not declared to hold across a student's work, and there is no time.")
    draft.notes += notes
    return draft


def _sheet(file: File, options: ReadOptions) -> Sheet:
    known = keys_of([*NAMES.values(), "Property Value"]) | set(map(key, options.columns.values()))
    return sheets_in(file, known, options.encoding)[0]


def _named(files: list[File], stem: str) -> File | None:
    found = (file for file in files if key(file.unpacked.stem) == stem and file.suffix in SUFFIXES)
    return min(found, key=lambda file: len(file.path.parts), default=None)


def _metadata(files: list[File], options: ReadOptions) -> dict[str, str]:
    if not (file := _named(files, "datasetmetadata")):
        return {}
    sheet = _sheet(file, options)
    rows = sheet.load({"property": sheet.require("Property"), "value": sheet.require("Value")})
    pairs = zip(_texts(rows["property"]), _texts(rows["value"]), strict=True)
    return {key(name): value for name, value in pairs}


def _texts(column: Column) -> Array:
    return column.cells(column.texts.to_numpy(object))


def _submissions(events: Rows) -> Rows:
    """`Submit` events if they lead to scores, or else `Run.Program`, with what other events add."""
    kind, blank = events["type"], np.full(len(events.numbers), "", object)
    cells = {
        meaning: _texts(events[meaning]) if meaning in events else blank
        for meaning in ("student", "answer", "parent", "execution", "state", "message")
    }
    links = pd.DataFrame(cells, dtype="str").replace("", None)
    score = np.full(len(links), np.nan)
    if "score" in events:
        score = events["score"].cells(as_numbers(events["score"].texts))
    run, submit, test = (kind.among(name) for name in ("run.program", "submit", "run.test"))
    tested = score
    if "verdict" in events:
        verdict = np.where(events["verdict"].blank, np.nan, events["verdict"].among("success"))
        tested = np.where(np.isnan(score), verdict, score)
    from_tests = _from_children(links, test, tested, "mean")
    from_runs = _from_children(links, run, score, "last")
    derived = np.where(np.isnan(from_runs) | run, from_tests, from_runs).astype(float)
    scored = ~np.isnan(score) | ~np.isnan(derived)
    chosen = submit if (submit & scored).any() or not run.any() else run

    made = _compilation(events, links)
    if not np.isnan(derived[chosen]).all() or "score" not in events:
        given = _texts(events["score"]) if "score" in events else blank
        made["score"] = np.where(given == "", derived.astype(str), given)
    for meaning, values in made.items():
        codes, texts = pd.factorize(pd.Series(values, dtype="str").fillna(""))
        name = NAMES.get(meaning, "")
        column = replace(kind, texts=pd.Series(texts, dtype="str"), codes=codes, name=name)
        events.columns.setdefault(meaning, column)
        events.columns |= {meaning: column} if meaning == "score" else {}
    events.drop(~chosen, "another kind of event")
    return events


def _from_children(links: pd.DataFrame, children: Array, values: Array, how: str) -> Array:
    """For each event, a summary of the `children` that name it as parent or share its execution."""
    found = links[["student", "parent", "execution"]].assign(value=values)[children]
    result = pd.Series(np.nan, links.index, dtype=found["value"].dtype)
    for theirs, ours in (("parent", "answer"), ("execution", "execution")):
        result = result.fillna(_look_up(found, theirs, links, ours, how))
    return result.to_numpy()


def _look_up(
    found: pd.DataFrame, theirs: str, links: pd.DataFrame, ours: str, how: str = "first"
) -> "pd.Series[object]":
    summary = found.groupby(["student", theirs])["value"].agg(how)
    wanted = links[["student", ours]]
    return wanted.join(summary, on=["student", ours])["value"]


def _compilation(events: Rows, links: pd.DataFrame) -> dict[str, Array]:
    """Whether each event's code compiled, and the first error: the same code gives the same.

    Events without code are linked through their parents: error, compilation, submission.
    """
    failed = events["type"].among("compile.error")
    said = np.where(failed, "0", None)
    if "result" in events:
        said = np.where(events["result"].among("error"), "0", said)
        said = np.where(events["result"].among("success", "warning"), "1", said)
    facts = {"compiled": said, "error": np.where(said == "0", links["message"], None)}
    for meaning, values in facts.items():
        known = links.assign(value=pd.Series(values, dtype="str"))
        for theirs, ours in (("parent", "answer"), ("parent", "answer"), ("state", "state")):
            known["value"] = known["value"].fillna(_look_up(known, theirs, links, ours))
        facts[meaning] = known["value"].to_numpy(object)
    facts["error"] = np.where(facts["compiled"] == "1", None, facts["error"])
    return facts


def _zoned(time: str, zone: str) -> str:
    local = time and zone.startswith(("+", "-")) and not set(time[10:]) & set("+-Z")
    return time + zone if local else time


def _order_of_limited_scope(frame: pd.DataFrame) -> None:
    """If the count starts afresh for each problem or assignment, those follow file order."""
    for scope in ([], ["assignment"], ["problem"]):
        group = ["student", *(name for name in scope if name in frame)]
        if not frame.duplicated([*group, "order"]).any():
            break
    if scope:
        block = frame.groupby(group, observed=True, dropna=False, sort=False).ngroup()
        frame["order"] = block * (len(frame) + 1.0) + frame["order"].rank(method="first")


def _programs(
    files: list[File],
    wanted: set[str],
    options: ReadOptions,
) -> tuple[dict[str, str], str | None]:
    """The code of each state, its files in order of name, and the language that they suggest."""
    sections: dict[str, dict[str, str]] = defaultdict(dict)
    if table := _named(files, "codestates") or _named(files, "codestate"):
        sheet = _sheet(table, options)
        state = sheet.find("CodeStateID", "ID") or 0
        at = {"state": state, "code": sheet.require("Code")}
        rows = sheet.load({**at, "section": sheet.find("CodeStateSection")})
        name = joined(rows.some("section") or [rows["state"].mapped(lambda _: "")], first_filled)
        for id, section, code in zip(
            *map(_texts, (rows["state"], name, rows["code"])), strict=True
        ):
            if id in wanted:
                sections[id][section] = code
    else:
        for file in files:
            if found := _state_of(file, wanted):
                with file.open() as stream:
                    content = stream.read(MAX_PROGRAM_BYTES)
                given = [options.encoding] if options.encoding else []
                text = UnicodeDammit(content, given, user_encodings=USUAL_ENCODINGS).unicode_markup
                sections[found][str(file.path)] = (text or "").replace("\r\n", "\n")
    programs, languages = {}, set()
    for id, parts in sections.items():
        source = {name: _SOURCES.get(PurePosixPath(name).suffix.lower()) for name in sorted(parts)}
        programs[id] = "\n".join(parts[name] for name in [*filter(source.get, source)] or source)
        languages |= set(source.values()) - {None}
    return programs, languages.pop() if len(languages) == 1 else None


def _state_of(file: File, wanted: set[str]) -> str | None:
    """Ids are matched against the files that are there, so none can lead out of the data set."""
    top, *below = file.path.parts
    if key(top) != "codestates" or (file.on_disk and file.on_disk.is_symlink()):
        return None
    paths = ["/".join(below[:depth]) for depth in range(len(below) - 1, 0, -1)]
    names = [*paths[:-1], *below[1:2], *below[:1], file.path.stem]
    return next((name for name in names if name in wanted), None)
