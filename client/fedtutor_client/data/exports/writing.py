"""Writes `Attempts` to a file from which `read` gives the same table."""

import gzip
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import tomli_w

from fedtutor_client.data.parsing.cells import FORMULA_START_PATTERN
from fedtutor_client.data.parsing.ids import join_list
from fedtutor_client.data.split import stable_hash
from fedtutor_client.data.table import LOCAL_PREFIX, SKILL_SEPARATOR, Attempts
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.runtime.files import write_atomically

_HEADERS = {
    "student": "student_id",
    "name": "student_name",
    "group": "fedtutor_group",
    "problem": "problem_id",
    "local_problem": "local_problem_id",
    "answer": "event_id",
    "time": "timestamp",
    "code": "source_code",
    "error": "compiler_error",
    "failed": "failed_tests",
}
_PROGSNAP2 = {
    "student": "SubjectID",
    "name": "X-StudentName",
    "group": "X-FedtutorGroup",
    "assignment": "AssignmentID",
    "problem": "ProblemID",
    "class": "CourseSectionID",
    "time": "ServerTimestamp",
    "failed": "X-FailedTests",
    "skills": "X-Skills",
    "skill_names": "X-SkillNames",
}


def write(attempts: Attempts, path: Path | str) -> None:
    """Write the attempts as a CSV file or as a ProgSnap2 folder.

    A path that ends in `.csv` or `.csv.gz` gets a plain table, which can hold any attempts. Any
    other path becomes a ProgSnap2 folder, which can hold only attempts that were read from
    ProgSnap2.
    """
    path = Path(path)
    if not path.name.lower().endswith((".csv", ".csv.gz")):
        if attempts.format != "progsnap2":
            raise InputError(f"{path}: this data is written as CSV; end the name in .csv.")
        return _write_progsnap2(attempts, path)
    cells = _cells(attempts)
    if "time" in cells and attempts.ordered_by == "order":
        cells["fixed_order"] = np.arange(1, len(cells) + 1)
    if attempts.language:
        cells["code_language"] = attempts.language
    if attempts.generated:
        cells["generated"] = "yes"
    return _write_table(cells.rename(columns=_HEADERS), path, attempts.generated)


def write_sites(sites: Mapping[str, Attempts], folder: Path) -> dict[str, Path]:
    """Write one export for each site into `folder`, and return the paths by site name.

    Attempts that were read from ProgSnap2 are written as ProgSnap2, and others as CSV.
    """
    paths = {}
    for name, attempts in sites.items():
        paths[name] = folder / (name if attempts.format == "progsnap2" else f"{name}.csv")
        write(attempts, paths[name])
    return paths


def write_curriculum(curriculum: Catalogue, path: Path, *, comment: str) -> None:
    """Write the curriculum as TOML, with `comment` as its first line."""
    text = tomli_w.dumps(curriculum.model_dump(exclude_defaults=True))
    write_atomically(path, f"# {comment}\n\n{text}".encode(), mode=0o644)


def _cells(attempts: Attempts) -> pd.DataFrame:
    frame = attempts.frame
    cells: dict[str, Any] = {}

    def put(name: str, source: str, convert: Callable[[str], str] = str) -> None:
        texts = escape_formulas(pd.Series([*map(convert, attempts.ids(source)), ""], dtype="str"))
        if (texts != "").any():
            cells[name] = texts.array.take(frame[source].cat.codes.to_numpy())

    def names(joined: str) -> str:
        found = [attempts.skill_names.get(skill, "") for skill in joined.split(SKILL_SEPARATOR)]
        return found[0] if len(found) == 1 else join_list(found) if any(found) else ""

    put("student", "student")
    put("name", "student", lambda student: attempts.student_names.get(student, ""))
    put("problem", "problem", lambda name: "" if name.startswith(LOCAL_PREFIX) else name)
    put("local_problem", "problem", lambda name: name.partition(LOCAL_PREFIX)[2])
    put("wording", "problem", lambda name: attempts.wording.get(name, ""))
    if "wording" in cells:  # It is written once for each problem.
        cells["wording"][frame["problem"].duplicated().to_numpy()] = ""
    put("skills", "skills", lambda joined: join_list(joined.split(SKILL_SEPARATOR)))
    put("skill_names", "skills", names)
    cells["correct"] = frame["correct"].astype("int8")
    if "time" in frame:
        cells["time"] = _iso_timestamps(frame["time"])
    for name in ("assignment", "class", "group", "error", "failed", "response", "key"):
        put(name, name)
    cells |= {name: frame[name] for name in ("score", "compiled") if name in frame}
    if "answer" in frame:
        cells["answer"] = escape_formulas(frame["answer"])
    if "code" in frame:
        cells["code"] = frame["code"].astype("str")
    return pd.DataFrame(cells)


def escape_formulas(texts: "pd.Series[str]") -> "pd.Series[str]":
    """Return the texts with an apostrophe before each that a spreadsheet would run as a formula."""
    return texts.str.replace(f"^({FORMULA_START_PATTERN})", r"'\1", regex=True)


def _iso_timestamps(seconds: "pd.Series[float]") -> "pd.Series[str]":
    unit, scale = ("s", 1) if (seconds.dropna() % 1 == 0).all() else ("us", 1e6)
    stamps = pa.array((seconds * scale).round()).cast(pa.int64()).cast(pa.timestamp(unit))
    return pd.Series(pc.replace_substring(stamps.cast(pa.string()), " ", "T"), dtype="str")


def _write_progsnap2(attempts: Attempts, folder: Path) -> None:
    cells, frame = _cells(attempts), attempts.frame
    order = pd.Series(np.arange(1, len(frame) + 1))
    states = [f"{stable_hash(code):016x}" for code in attempts.ids("code")]
    runs = cells.filter(list(_PROGSNAP2)).rename(columns=_PROGSNAP2)
    runs.insert(0, "EventID", cells.get("answer", order).fillna("run-" + order.astype("str")))
    runs.insert(1, "EventType", "Run.Program")
    runs["ToolInstances"] = (attempts.language or "unknown").title()
    runs["CodeStateID"] = frame["code"].cat.rename_categories(states) if states else ""
    runs["Score"] = cells.get("score", cells["correct"]).fillna(cells["correct"])
    if "compiled" in frame:
        runs["CompileResult"] = frame["compiled"].map({True: "Success", False: "Error"})
    if "error" in frame:
        runs["CompileMessageData"] = cells["error"]
    runs.insert(0, "Order", order)
    metadata = {"Version": "1.0", "CodeStateRepresentation": "Table", "EventOrderScope": "Global"}
    metadata |= {"X-Generated": "true"} if attempts.generated else {}
    tables = {
        "CodeStates/CodeStates.csv": {"CodeStateID": states, "Code": attempts.ids("code")},
        "DatasetMetadata.csv": {"Property": list(metadata), "Value": list(metadata.values())},
    }
    for name, columns in tables.items():
        _write_table(pd.DataFrame(columns, dtype="str"), folder / name, attempts.generated)
    _write_table(runs, folder / "MainTable.csv", attempts.generated)


def _write_table(cells: pd.DataFrame, path: Path, public: bool) -> None:
    """Write a CSV file that only its owner may read, unless it is `public`.

    Generated data is public, so that it can be mounted in any container.
    """
    table, sink = pa.Table.from_pandas(cells, preserve_index=False), pa.BufferOutputStream()
    options = partial(pyarrow.csv.WriteOptions, quoting_header="none")
    try:
        pyarrow.csv.write_csv(table, sink, options(quoting_style="none"))
    except pa.ArrowInvalid:  # Some cell needs quotation marks.
        pyarrow.csv.write_csv(table, sink := pa.BufferOutputStream(), options())
    content = sink.getvalue().to_pybytes()
    content = gzip.compress(content, 6, mtime=0) if path.suffix.lower() == ".gz" else content
    write_atomically(path, content, mode=0o644 if public else 0o600)
