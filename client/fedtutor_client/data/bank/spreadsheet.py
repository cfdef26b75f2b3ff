"""A question bank in a spreadsheet: a row for each question, and perhaps a table of options."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fedtutor_client.data.bank.markup import looks_like_html
from fedtutor_client.data.bank.options import chosen_options, letter
from fedtutor_client.data.formats import plain
from fedtutor_client.data.parsing import ids
from fedtutor_client.data.parsing.cells import as_marks
from fedtutor_client.data.parsing.choices import Choices
from fedtutor_client.data.parsing.sheets import Sheet, header_scorer_for, sheets_in
from fedtutor_client.data.parsing.sources import files_in, natural_order
from fedtutor_client.data.table import LOCAL_PREFIX
from fedtutor_common.errors import InputError

_QUESTIONS = {
    "id": "problem_id question_id item_id id problem item no number",
    "wording": "wording question_rich_text question_text text stem question title",
    "quiz": plain.NAMES["assignment"],
    "options": "options choices",
    "key": plain.NAMES["key"] + " answer correct",
    "skills": "skills skill skill_id skill_name topic topics tags",
    "explanation": "explanation solution general_feedback",
}
_OPTIONS = {
    "id": "question_id problem_id item_id question problem",
    "option": "choice_text option_text option choice",
    "right": "is_correct is_right correct right",
    "feedback": "feedback",
}
_NUMBERED = re.compile(r"(?:option|choice|answer)([a-l]|\d\d?)|([a-h])")
_Row = dict[str, str]


def read(paths: Sequence[Path], encoding: str | None) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each question's id, and its fields for a `BankQuestion`."""
    fit = header_scorer_for([*_QUESTIONS.values(), *_OPTIONS.values()])
    files = (file for path in paths for file in files_in(path))
    sheets = [sheet for file in files for sheet in sheets_in(file, fit, encoding, Choices())]
    options, tables = defaultdict[str, list[_Row]](list), []
    for sheet in sheets:
        if (at := plain.locate_columns(sheet, _OPTIONS)).keys() >= {"id", "option", "right"}:
            rows = sheet.load(at)
            rows.columns["id"] = rows["id"].cleaned()
            is_right = rows["right"].per_cell(as_marks(rows["right"].texts) > 0).tolist()
            cells = zip(*(column.to_list() for column in rows.columns.values()), strict=True)
            for own, right in zip(cells, is_right, strict=True):
                row = dict(zip(rows.columns, own, strict=True))
                options[row["id"]].append(row | {"right": "yes" * right})
        elif "wording" in plain.locate_columns(sheet, _QUESTIONS):
            tables.append(sheet)
    if sheets and not tables:
        raise sheets[0].missing_column_error("for the questions' wording", "name it wording")
    for sheet in tables:
        for number, row, listed in _rows(sheet):
            listed = options.get(row["id"]) or listed
            if listed or row["wording"] or row["key"]:
                yield _id(row), _fields(row, listed, f"{sheet.name}, row {number}")


def _rows(sheet: Sheet) -> Iterator[tuple[int, _Row, list[_Row]]]:
    """Yield each row's number, its cells by meaning, and the options that the row lists."""
    at = plain.locate_columns(sheet, _QUESTIONS)
    if "id" not in at and (place := sheet.find("question")) not in (None, at["wording"]):
        at["id"] = place or 0
    found = ((place, _NUMBERED.fullmatch(name)) for place, name in enumerate(sheet.keys))
    labels = {each[1] or each[2]: place for place, each in found if each}
    labels = {label: labels[label] for label in sorted(labels, key=natural_order)}
    for label, place in labels.items():
        at[f"option {label}"] = place
        at |= plain.locate_columns(sheet, {f"feedback {label}": f"feedback_{label}"})
    rows = sheet.load(at)
    columns = {
        name: (column.cleaned() if name == "id" else column).to_list()
        for name, column in rows.columns.items()
    }
    for place, number in enumerate(rows.numbers.tolist()):
        row = defaultdict(str, {name: cells[place] for name, cells in columns.items()})
        listed = [{"option": row[f"option {n}"], "feedback": row[f"feedback {n}"]} for n in labels]
        while listed and not listed[-1]["option"]:
            listed.pop()
        if not listed and len(parts := re.split(r"\s*[|\n]\s*", row["options"])) > 1:
            listed = [{"option": each} for each in parts]
        yield number, row, listed


def _id(row: _Row) -> str:
    """Return the id that an export would give the question.

    A number such as `Q. 3` or `3` identifies a question only together with its quiz.
    """
    if row["quiz"] and (number := ids.normalise_question_number(row["id"], bare=True)):
        return ids.make_local_problem_id(row["quiz"], number).removeprefix(LOCAL_PREFIX)
    return row["id"] or (row["wording"] and ids.hashed_text_id(row["wording"]))


def _fields(row: _Row, listed: list[_Row], where: str) -> dict[str, Any]:
    """Return a question's fields for a `BankQuestion`.

    A key may be `B`, an option's text or number, `A|B` for either, or `BD` for both.
    """
    options, feedback = ([each.get(name, "") for each in listed] for name in ("option", "feedback"))
    key = [each["option"] for each in listed if each.get("right")]
    multiple = len(key) > 1
    if row["key"] and not key:
        whole = options and chosen_options(row["key"], options)
        for part in [row["key"]] if whole else map(str.strip, row["key"].split("|")):
            labelled = (at for at in range(len(options)) if part in (str(at + 1), letter(at)))
            places = chosen_options(part, options) or tuple(labelled)
            if options and not places:
                raise InputError(
                    f"{where}: the key {part[:60]!r} is none of the question's options."
                )
            key += [options[at] for at in places] if options else [part]
            multiple |= len(places) > 1
    return {
        "wording": row["wording"],
        "options": options,
        "key": key,
        "multiple": multiple,
        "feedback": feedback if any(feedback) else [],
        "explanation": row["explanation"],
        "html": any(map(looks_like_html, (row["wording"], row["explanation"], *options))),
        "skills": [*filter(None, ids.skills_in(row["skills"], None))],
    }
