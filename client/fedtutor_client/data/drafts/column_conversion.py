"""Converts each column of a sheet according to its meaning, such as student, time or score."""

import re
from dataclasses import replace
from typing import Any, get_args

import numpy as np
import pandas as pd

from fedtutor_client.data.clarification import Alternative
from fedtutor_client.data.drafts import marking
from fedtutor_client.data.drafts.assembly import Draft
from fedtutor_client.data.options import ColumnMeaning, ReadOptions
from fedtutor_client.data.parsing import cells, ids, times
from fedtutor_client.data.parsing.cells import Column, Rows, as_numbers, join_columns
from fedtutor_client.data.parsing.sheets import Sheet, header_key
from fedtutor_client.data.table import LOCAL_PREFIX
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.arrays import Array

TOTAL_ROW_REASON = "a total or an average"
"""The reason that is reported for a dropped row of totals."""
_TOTAL = r"(?i)((grand|overall|group|class) )?(totals?|average|mean):?"
_TOTAL += r"|(gesamt)?durchschnitt|summe|moyenne( globale)?|promedio"


def build_draft(sheet: Sheet, rows: Rows, options: ReadOptions, format: str) -> Draft:
    """Return a sheet's answers as a `Draft`.

    Args:
        sheet: The sheet that the rows come from.
        rows: One row for each answer. A format that makes its own problem ids gives them as the
            column `made_problem`.
        options: The user's options for reading.
        format: The name of the export's format.
    """
    drop_rows_without_student(rows)
    named = [meaning for meaning in get_args(ColumnMeaning) if meaning in rows.headers]
    used = ", ".join(f"{meaning}={rows.headers[meaning]!r}" for meaning in named)
    result = Draft(sheet.name, format, pd.DataFrame(), rows.dropped)
    result.notes += [f"Columns: {used}."] * bool(used)
    if not sheet.encoding.startswith("utf-8"):
        result.notes.append(f"Text was read as {sheet.encoding}.")
    columns: dict[str, Any] = {
        "row": rows.numbers,
        "student": ids.normalise_student_ids(rows["student"]).ids(),
    }
    result.student_names = _student_names(rows, columns["student"])
    columns |= _outcomes(rows, options, result.notes) | _time_and_order_columns(
        rows, options, result.notes
    )
    columns |= _problems(rows, sheet.title, result.wording)
    if "skills" in rows:
        columns["skills"], result.skill_names = read_skills_column(rows, options)
    for meaning in ("assignment", "class", "group", "site"):
        if meaning in rows:
            columns[meaning] = rows[meaning].as_optional_ids().ids()
    if "code" in rows:
        columns["code"] = rows["code"].categories()
    for meaning in filter(rows.__contains__, ("response", "key")):
        columns[meaning] = responses_as_written(rows[meaning])
    for meaning in filter(rows.__contains__, ("error", "failed")):
        columns[meaning] = rows[meaning].without_spreadsheet_artefacts().categories()
    if "answer" in rows:
        columns["answer"] = ids.parse_answer_ids(rows["answer"])
    if "compiled" in rows:
        columns["compiled"] = pd.array(np.ceil(rows["compiled"].outcomes()), "boolean")
    if "part" in rows:
        columns["part"] = rows["part"].categories().codes + 1
    result.language = options.language or _language_in(rows.present_columns("language"))
    result.generated = "generated" in rows and bool(rows["generated"].is_one_of("yes").all())
    result.trust_order = header_key(rows.headers.get("order", "")) == "fixedorder"
    result.frame = pd.DataFrame(columns, copy=False)
    return result


def responses_as_written(column: Column) -> "pd.Categorical[str]":
    """Return responses or keys as written, without the apostrophes that escape formulas.

    A dash means that there is no response.
    """
    texts = column.texts.mask(column.texts.isin(["-", "'-"]), "")
    return replace(
        column, texts=texts.str.replace(f"^'({cells.FORMULA_START_PATTERN})", r"\1", regex=True)
    ).categories()


def drop_rows_without_student(rows: Rows) -> None:
    """Drop the rows whose student is blank, or is a label such as "Total"."""
    rows.drop(rows["student"].blank, "no student")
    drop_totals(rows, "student")


def drop_totals(rows: Rows, *meanings: str) -> None:
    """Drop the rows that have a label such as "Total" or "Class average" in these columns."""
    for meaning in filter(rows.__contains__, meanings):
        if (found := rows[meaning].texts.str.fullmatch(_TOTAL)).any():
            rows.drop(rows[meaning].per_cell(found), TOTAL_ROW_REASON)


def full_names(rows: Rows) -> Column | None:
    """Return each row's student name, from one column or two, or None if there are no names."""
    parts = rows.present_columns("name") or rows.present_columns("first_name", "surname")
    return cells.join_with_spaces(parts) if parts else None


def _student_names(rows: Rows, students: "pd.Categorical[str]") -> dict[str, str]:
    """Return the students' names by id.

    A student whose rows have different names gets none, since the column then more likely names
    something else.
    """
    if (column := full_names(rows)) is None:
        return {}
    column = column.without_spreadsheet_artefacts().distinct()
    named = (students.codes >= 0) & ~column.blank
    student, name = students.codes[named], column.codes[named]
    one = np.full(len(students.categories), -1)
    one[student] = name
    one[student[one[student] != name]] = -1
    keys, names = students.categories[one >= 0], column.texts.array[one[one >= 0]]
    differs = keys != names
    return dict(zip(keys[differs].tolist(), names[differs].tolist(), strict=True))


def read_skills_column(
    rows: Rows, options: ReadOptions
) -> tuple["pd.Categorical[str]", dict[str, str]]:
    """Return the table's `skills` column, and the name of each skill that has one."""
    rows["skills"].choices.applied.add("skill_separator")
    own = rows.headers.get("skill_names") not in (None, rows.headers.get("skills"))
    names = rows["skill_names"] if own else None
    return ids.parse_skills_column(rows["skills"], names, options.skill_separator)


def _language_in(columns: list[Column]) -> str | None:
    """Return the one language that the cells name, as in `Java 8; CodeWorkout`, or else None.

    A compiler's name also counts, as in `C90; gcc`.
    """
    said = " ".join(text for column in columns for text in column.distinct().texts.tolist())
    patterns = {
        "java": r"\b(javac?|(open)?jdk|bluej)(?![a-z])",
        "python": r"\b(c?python|blockpy|thonny)",
        "c": r"\b(c(\d\d)?|gcc|clang)(?![\w+#])",
    }
    found = [name for name, pattern in patterns.items() if re.search(pattern, said, re.IGNORECASE)]
    other = re.search(r"\b[cg]\+\+|\bc#", said, re.IGNORECASE)
    return found[0] if len(found) == 1 and not other else None


def _time_and_order_columns(rows: Rows, options: ReadOptions, notes: list[str]) -> dict[str, Array]:
    moments = {"order": rows["order"].order_numbers()} if "order" in rows else {}
    if "time" not in rows:
        return moments
    column = rows["time"]
    for clock in rows.present_columns("clock"):
        fits = clock.texts.str.match(r"\d\d?:\d\d|([01]?\d|2[0-3])\.[0-5]\d$|$")
        if clock.choose("is no time of day", (~fits).any):
            notes.append(f"{clock.name!r} does not hold times of day, so only the dates are used.")
        else:
            clock = replace(clock, texts=clock.texts.where(fits, ""))
            column = join_columns([column, clock], _day_and_clock)
    if times.are_dates(column):
        return moments | {"time": times.parse_timestamps(column, options.date_order)}
    if header_key(column.name) == "time":
        orders = Alternative(
            condition="it orders the answers", options={"columns": {"order": column.name}}
        )
        column.refuse(
            ~np.isnan(as_numbers(column.texts)),
            "is no date, and may be a duration",
            lambda _: [times.IGNORE_TIMES_ALTERNATIVE, orders],
        )
    notes.append(f"{column.name!r} holds numbers, not dates, so it gives only the order.")
    return {"order": column.numbers()} | moments


def _day_and_clock(day: str, clock: str) -> str:
    clock = clock if ":" in clock else clock.replace(".", ":")
    return day and f"{day.removesuffix(' 00:00:00')} {clock}".strip()


def _problems(rows: Rows, title: str, wording: dict[str, str]) -> dict[str, Any]:
    found = rows.present_columns("made_problem")
    if "problem" in rows and not found:
        column = ids.checked_shareable_ids(rows["problem"])
        name, texts = header_key(column.name), column.texts.tolist()
        if not name.endswith("id"):
            words = 1 if name in ("question", "questiontext") else 4
            column = column.mapped(lambda cell: ids.hash_if_question_text(cell, words=words))
            wording |= {a: b for a, b in zip(column.texts, texts, strict=True) if a != b}
        if column.choose(
            "counts within quizzes", lambda: _is_numbered_within_quizzes(column, rows)
        ):
            rows.columns.setdefault("assignment", column.filled_with(title))
            column = join_columns(
                [column, rows["assignment"].as_optional_ids()],
                lambda q, quiz: (
                    q
                    and ids.make_local_problem_id(
                        quiz or title, ids.normalise_question_number(q, bare=True) or q
                    )
                ),
            )
        found = [column]
    if "local_problem" in rows:
        found.append(rows["local_problem"].cleaned().mapped(lambda cell: LOCAL_PREFIX + cell))
    found = [cells.first_filled(found)] if len(found) > 1 else found
    if found and "wording" in rows:
        join_columns(
            [found[0], rows["wording"]], lambda id, text: text and wording.setdefault(id, text)
        )
    return {"problem": found[0].ids()} if found else {}


def _is_numbered_within_quizzes(problem: Column, rows: Rows) -> bool:
    """Return whether the questions are only numbered within each quiz.

    Such a question's id must include its quiz, and is local to this site.
    """
    header, names = header_key(problem.name), [*filter(None, problem.texts.tolist())]
    quizzes, is_id = (
        [quiz.as_optional_ids() for quiz in rows.present_columns("assignment")],
        header.endswith("id"),
    )
    if header == "questionnumber":
        return True
    if not all(ids.normalise_question_number(name, bare=not is_id) for name in names):
        return False
    if header == "question" or (
        quizzes and not is_id and all(map(ids.normalise_question_number, names))
    ):
        return True
    pairs = join_columns([problem, *quizzes], lambda question, quiz="": quiz and question).texts
    return bool(pairs[pairs != ""].duplicated().any())


def _outcomes(rows: Rows, options: ReadOptions, notes: list[str]) -> dict[str, Array]:
    """Return the `correct` and `score` columns.

    Only full marks count as right. A blank is a missing outcome, never a zero.
    """

    def scores() -> Array:
        most = rows["max_score"].numbers() if "max_score" in rows else np.full(1, np.nan)
        if np.isnan(most).any() and options.max_score != "highest":
            rows["score"].choices.applied.add("max_score")
            most = np.where(np.isnan(most), options.max_score or np.nan, most)
        return marking.shares_of_full_marks(rows["score"], most, wide=False)

    def unreadable() -> bool:
        try:
            scores()
        except InputError as error:
            notes.append(f"Scores are left out. {error}")
            return True
        return False

    if "correct" not in rows:
        return dict.fromkeys(("correct", "score"), scores()) if "score" in rows else {}
    correct = rows["correct"].outcomes()
    needed = "score" in options.columns
    if "score" in rows and (needed or not rows["score"].choose("is no score", unreadable)):
        score = scores()
        return {"correct": np.where(np.isnan(correct), score, correct), "score": score}
    return {"correct": correct, "score": np.where((correct > 0) & (correct < 1), correct, np.nan)}
