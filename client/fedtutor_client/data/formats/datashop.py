"""DataShop's student-step and transaction exports, and the KDD Cup's."""

import re

import pandas as pd

from fedtutor_client.data.drafts import column_conversion
from fedtutor_client.data.drafts.assembly import Draft
from fedtutor_client.data.formats import plain
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.parsing import ids
from fedtutor_client.data.parsing.cells import Rows, first_filled, join_columns
from fedtutor_client.data.parsing.sheets import Sheet, header_key

NAMES = {
    "student": "Anon_Student_Id",
    "problem": "Problem_Name Step_Name",
    "step": "Step_Name",
    "unit": "Problem_Hierarchy",
    "view": "Problem_View",
    "attempt": "Attempt_At_Step",
    "correct": "First_Attempt Correct_First_Attempt Outcome Correct",
    "response_type": "Student_Response_Type",
    "time": "First_Transaction_Time Time",
    "started": "Step_Start_Time",
    "class": "Class",
    "part": "Sample Sample_Name",
}
_SKILL_MODEL_HEADER = re.compile(r"KC ?[(\uff08].*", re.IGNORECASE)
_LEVEL = re.compile(r"Level ?\((.+)\)", re.IGNORECASE)
# DataShop generates these two skill models: one skill for everything, and one for each step.
_AUTOMATIC_SKILL_MODELS = ("kcsinglekc", "kcuniquestep")


def reader(sheet: Sheet) -> plain.Reader | None:
    fits = sheet.has("Anon Student Id") and (sheet.has("Problem Name") or sheet.has("Step Name"))
    return read if fits else None


def read(sheet: Sheet, options: ReadOptions) -> Draft:
    named = {meaning: name for meaning, name in options.columns.items() if meaning != "skills"}
    at = plain.locate_columns(sheet, NAMES, options.model_copy(update={"columns": named}))
    plain.require_answer_columns(sheet, at, options)
    models = list(dict.fromkeys(filter(_SKILL_MODEL_HEADER.fullmatch, sheet.header)))
    best = min(
        models,
        key=lambda m: (header_key(m) in _AUTOMATIC_SKILL_MODELS, header_key(m) != "kcdefault"),
        default="",
    )
    model = options.columns.get("skills", best)
    # A transaction export repeats the header for each further skill.
    skills = {
        f"skill {n}": n for n, name in enumerate(sheet.keys) if model and name == header_key(model)
    }
    if model and not skills:
        sheet.require(model)
    levels = {name: n for n, name in enumerate(sheet.header) if _LEVEL.fullmatch(name)}
    # DataShop does not escape the quotation marks that a student types, so they may be unbalanced.
    rows = plain.load(sheet, at | skills | levels, options, quoted=False)
    for meaning, column in rows.columns.items():
        if column.texts.str.startswith('"').any():
            rows.columns[meaning] = column.mapped(_unquoted)

    if levels:  # Join the levels in the way that a student-step export does.
        kinds = [_LEVEL.sub(r"\1", name) for name in levels]
        rows.columns["unit"] = join_columns(
            rows.present_columns(*levels),
            lambda *cells: ", ".join(f"{k} {c}" for k, c in zip(kinds, cells, strict=True) if c),
        )
    transactions = "correct" in at and sheet.keys[at["correct"]] == "outcome"
    for outcome in rows.present_columns("correct"):
        rows.drop(outcome.is_one_of("study"), "a study trial")
    if transactions:
        _keep_first_attempts(rows)
    if "correct" in rows:
        rows.columns["correct"] = join_columns(
            rows.present_columns("correct", "response_type"), _outcome
        )
    if "time" in rows and "started" in rows:
        rows.columns["time"] = first_filled(rows.present_columns("time", "started"))
    if skills:
        rows.headers["skills"] = model
        rows.columns["skills"] = join_columns(
            rows.present_columns(*skills), lambda *cells: "~~".join(cells)
        )
    parts = [
        ids.checked_shareable_ids(column)
        for column in rows.present_columns("unit", "problem", "step")
    ]
    options = options.model_copy(update={"skill_separator": options.skill_separator or "~~"})
    format = "datashop-transactions" if transactions else "datashop-steps"
    rows.columns["made_problem"] = join_columns(parts, _problem_id)
    draft = column_conversion.build_draft(sheet, rows, options, format)
    if len(models) > 1:
        draft.notes.append(f"The skill models are {models}; --column skills=NAME picks another.")
    return draft


def _unquoted(cell: str) -> str:
    """Undo the quoting that a spreadsheet adds."""
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', cell) else cell


def _keep_first_attempts(rows: Rows) -> None:
    for step in rows.present_columns("step"):
        rows.drop(step.blank, "not an attempt at a step")
    if "attempt" in rows:
        attempt = rows["attempt"].numbers()
        rows.drop(pd.isna(attempt), "not an attempt at a step")
        later = rows["attempt"].numbers() != 1
    else:
        later = (
            rows.count_earlier_duplicates("part", "student", "unit", "problem", "view", "step") > 0
        )
    rows.drop(later, "not the first attempt at its step")


def _outcome(outcome: str, response: str = "") -> str:
    """Translate DataShop's outcome to 1, 0 or blank. Asking for a hint is a wrong answer."""
    if "hint" in outcome.lower() or response.upper() == "HINT_REQUEST":
        return "0"
    known = {"ok": "1", "error": "0", "bug": "0", "unknown": "", "ungraded": ""}
    return known.get(outcome.lower(), outcome)


def _problem_id(*names: str) -> str:
    """Join the unit's, problem's and step's names into a problem id.

    A step's name is often the equation that it solves, so such text is replaced with a digest.
    """
    return "/".join(ids.hash_if_question_text(name, words=4) for name in names if name)
