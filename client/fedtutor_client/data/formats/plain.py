"""A table with one answer to a row. ASSISTments is one, and other layouts reduce to one."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, get_args

import numpy as np
import pandas as pd

from fedtutor_client.data.formats.assembly import Draft
from fedtutor_client.data.options import Meaning, ReadOptions
from fedtutor_client.data.parsing import ids, times
from fedtutor_client.data.parsing.cells import (
    Column,
    Rows,
    as_numbers,
    first_filled,
    joined,
    whole_numbers,
)
from fedtutor_client.data.parsing.sheets import Sheet, key
from fedtutor_client.data.table import LOCAL_PREFIX
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.arrays import Array

Names = Mapping[str, str]
"""For each meaning, the headers that have it, best first and between spaces."""

NAMES: Names = {
    "student": "student_id user_id anon_student_id learner_id pupil_id subject_id student_number "
    "student user learner pupil uid username email email_address student_name",
    "name": "student_name full_name learner_name pupil_name name",
    "first_name": "first_name given_name forename",
    "surname": "last_name surname family_name",
    "correct": "correct is_correct answered_correctly correctness correct_first_attempt outcome "
    "success result",
    "problem": "problem_id question_id item_id exercise_id task_id content_id problem question "
    "item exercise task problem_name question_number question_text",
    "local_problem": "local_problem_id",
    "skills": "skill_id skill_ids kc_id concept_id topic_id skills skill kcs kc "
    "knowledge_component concepts concept skill_name skill_names topics topic tags standard",
    "skill_names": "skill_name skill_names kc_name concept_name topic_name skill",
    "answer": "order_id event_id log_id problem_log_id interaction_id answer_id",
    "order": "fixed_order order order_id log_id problem_log_id sequence_number",
    "time": "timestamp date_time answered_at submitted_at time_stamp start_time created_at "
    "completed_at submitted date_answered date time attempted_at event_time time_done",
    "score": "score points points_earned mark marks grade",
    "max_score": "max_score points_possible max_points max_mark max_marks out_of",
    "assignment": "assignment_id assignment quiz_id quiz quiz_name",
    "class": "class_id student_class_id class section_id section class_name",
    "group": "fedtutor_group",  # As `write` heads it. No other header is taken for a group.
    "code": "source_code code",
    "compiled": "compiled",
    "error": "compiler_error",
    "language": "code_language",
    "generated": "generated",
}
# There, answer_id is the option that was chosen. The 2015 set has only sequences for skills.
_ASSISTMENTS: Names = {
    **NAMES,
    "answer": "order_id log_id problem_log_id",
    "skills": "skill_id skill sequence_id",
}
_TOTAL = re.compile(
    r"((grand|overall|group|class) )?(totals?|average):?|gesamtdurchschnitt|moyenne globale",
    re.IGNORECASE,
)
_FOOTER_ROWS = 5
MOST_EXTRA_CREDIT = 2
"""Times full marks."""


def read(sheet: Sheet, options: ReadOptions, site_column: str | None) -> Draft:
    keys = set(sheet.keys)
    assistments = {"userid", "correct"} <= keys and (
        {"skillid", "orderid"} <= keys
        or {"skillid", "skillname"} <= keys
        or {"logid", "sequenceid"} <= keys
    )
    at = locate(sheet, _ASSISTMENTS if assistments else NAMES, options, site_column)
    require_answers(sheet, at)
    if "time" in at and sheet.keys[at["time"]] == "date" and "time" not in options.columns:
        at |= locate(sheet, {"clock": "time"})
    programs = options.language or "language" in at or "code" in options.columns
    if "code" in at and sheet.keys[at["code"]] == "code" and not programs:
        del at["code"]  # More likely a course's code than a program.
    graded = "score" in at and sheet.keys[at["score"]] == "grade"
    if graded and "correct" in at and "score" not in options.columns:
        del at["score"]  # More likely the school year than a mark.
    stamps = [place for place, name in enumerate(sheet.keys) if name.startswith("timestamp")]
    if stamps and "time" not in {*at, *options.columns}:
        at["time"] = stamps[0]  # Such as "Timestamp (UTC)".
    convert = {"answer": whole_numbers, "order": whole_numbers}
    rows = sheet.load(at, convert=convert | ({} if "clock" in at else {"time": times.tidy_seconds}))
    _settle_minus_one(rows, options.minus_one)
    if assistments and "skills" in rows:
        rows.columns["skills"] = ids.shareable(rows["skills"]).mapped(_uncollapsed)
    return draft(sheet, rows, options, "assistments" if assistments else "table")


def _settle_minus_one(rows: Rows, meaning: str | None) -> None:
    """Some platforms mark a wrong answer so, and others a lecture or an ungraded run."""
    name = "correct" if "correct" in rows else "score"
    outcomes, found = rows[name], as_numbers(rows[name].texts) == -1
    if meaning == "wrong":
        rows.columns[name] = replace(outcomes, texts=outcomes.texts.mask(found, "0"))
    elif meaning == "blank":
        rows.drop(outcomes.cells(found), "no outcome")
    else:
        outcomes.refuse(found, "may be a wrong answer or none; give --minus-one wrong or blank")


def _uncollapsed(cell: str) -> str:
    return re.sub("[_,]", "~~", cell) if re.fullmatch(r"\d+([_,]\d+)+", cell) else cell


def locate(
    sheet: Sheet, names: Names, options: ReadOptions | None = None, site_column: str | None = None
) -> dict[str, int]:
    """The column for each meaning: the one that the user named, or else one with a usual name."""
    given = dict[str, str](options.columns.items() if options else ())
    at = {meaning: sheet.require(header) for meaning, header in given.items() if header}
    taken = {sheet.keys[position] for position in at.values()}
    for meaning, usual in names.items():
        found = sheet.find(*(name for name in usual.split() if key(name) not in taken))
        if meaning not in given and found is not None:
            at[meaning] = found
    return at | ({"site": sheet.require(site_column)} if site_column else {})


class Unrecognised(InputError):
    """A sheet has no answers in any known layout."""


def require_answers(sheet: Sheet, at: Mapping[str, int]) -> None:
    needed = {
        "for the student, such as student_id": ["student"],
        "for the outcome, such as correct or score": ["correct", "score"],
        "for the problem or the skill, such as problem_id": ["problem", "local_problem", "skills"],
    }
    missing = [what for what, meanings in needed.items() if not at.keys() & meanings]
    if missing:
        error = sheet.lacks(missing[0], f"name it by --column {needed[missing[0]][0]}=NAME")
        has_answers = len(missing) == 1 and "student" not in at
        raise error if has_answers else Unrecognised(*error.args)


def draft(
    sheet: Sheet, rows: Rows, options: ReadOptions, format: str, problem: Column | None = None
) -> Draft:
    """Read each column for its meaning. `problem` is for a layout that makes its own ids."""
    if problem is not None:
        rows.columns["made_problem"] = problem
    rows.drop(rows["student"].blank, "no student")
    drop_totals(rows, "student")
    named = [meaning for meaning in get_args(Meaning) if meaning in rows.headers]
    used = ", ".join(f"{meaning}={rows.headers[meaning]!r}" for meaning in named)
    result = Draft(sheet.name, format, pd.DataFrame(), rows.dropped, notes=[f"Columns: {used}."])
    if sheet.encoding != "utf-8":
        result.notes.append(f"Text was read as {sheet.encoding}; --encoding gives another.")
    columns: dict[str, Any] = {"row": rows.numbers, "student": ids.students(rows["student"]).ids()}
    result.student_names = _names(rows, columns["student"])
    columns |= _outcomes(rows, options, result.notes) | _moments(rows, options, result.notes)
    columns |= _problems(rows, sheet.title, result.wording)
    if "skills" in rows:
        columns["skills"], result.skill_names = skills(rows, options)
    for meaning in ("assignment", "class", "group", "site"):
        if meaning in rows:
            columns[meaning] = rows[meaning].labels().ids()
    if "code" in rows:
        columns["code"] = rows["code"].categories()
    if "error" in rows:
        columns["error"] = rows["error"].restored().categories()
    if "answer" in rows:
        columns["answer"] = rows["answer"].restored().strings()
    if "compiled" in rows:
        columns["compiled"] = pd.array(np.ceil(rows["compiled"].outcomes()), "boolean")
    if "part" in rows:
        columns["part"] = rows["part"].distinct().codes
    result.language = options.language or language_in(rows.some("language"))
    result.generated = "generated" in rows and bool(rows["generated"].among("yes").all())
    result.trust_order = key(rows.headers.get("order", "")) == "fixedorder"
    result.frame = pd.DataFrame(columns | rows.converted, copy=False)
    return result


def _names(rows: Rows, students: "pd.Categorical[str]") -> dict[str, str]:
    """Each student's last listed name. A column that varies within most students holds no names."""
    if not (parts := rows.some("name") or rows.some("first_name", "surname")):
        return {}
    names = joined(parts, lambda *cells: " ".join(" ".join(cells).split())).restored().categories()
    pairs = pd.DataFrame({"id": students, "name": names}).dropna().drop_duplicates(keep="last")
    if len(pairs) >= 2 * pairs["id"].nunique():
        return {}
    return {id: name for id, name in zip(pairs["id"], pairs["name"], strict=True) if id != name}


def drop_totals(rows: Rows, meaning: str) -> None:
    """Spreadsheets end in rows such as "Total" and "Overall average"."""
    column = rows[meaning]
    for code in set(column.codes[-_FOOTER_ROWS:].tolist()):
        if _TOTAL.fullmatch(text := column.texts[code]):
            rows.drop(rows[meaning].among(text.lower()), "a total or an average")


def skills(rows: Rows, options: ReadOptions) -> tuple["pd.Categorical[str]", dict[str, str]]:
    own = rows.headers.get("skill_names") not in (None, rows.headers.get("skills"))
    names = rows["skill_names"] if own else None
    return ids.skill_sets(rows["skills"], names, options.skill_separator)


def language_in(columns: list[Column]) -> str | None:
    """The one language that these cells name, as in `Java 8; CodeWorkout` or `C90; gcc`."""
    said = " ".join(text for column in columns for text in column.distinct().texts.tolist())
    patterns = {
        "java": r"\b(javac?|(open)?jdk|bluej)(?![a-z])",
        "python": r"\b(c?python|blockpy|thonny)",
        "c": r"\b(c(\d\d)?|gcc|clang)(?![\w+#])",
    }
    found = [name for name, pattern in patterns.items() if re.search(pattern, said, re.IGNORECASE)]
    other = re.search(r"\b[cg]\+\+|\bc#", said, re.IGNORECASE)
    return found[0] if len(found) == 1 and not other else None


def _outcomes(rows: Rows, options: ReadOptions, notes: list[str]) -> dict[str, Array]:
    """Only full marks are right. A blank is no outcome, never a zero."""
    score = None
    if "score" in rows:
        try:
            score = _scores(rows, options)
        except InputError as error:
            if "correct" not in rows or "score" in options.columns:
                raise
            notes.append(f"Scores are left out. {error}")
    if "correct" not in rows:
        assert score is not None
        return {"correct": score, "score": score}
    correct = rows["correct"].outcomes()
    if score is not None:
        return {"correct": np.where(np.isnan(correct), score, correct), "score": score}
    partial = ((correct > 0) & (correct < 1)).any()
    return {"correct": correct} | ({"score": correct} if partial else {})


def _scores(rows: Rows, options: ReadOptions) -> Array:
    column = rows["score"].distinct().mapped(_as_share)
    shares = column.cells(column.texts.str.endswith("%"))
    marks = column.numbers()
    most = rows["max_score"].numbers() if "max_score" in rows else options.max_score
    if most is None:
        column.refuse_cells(
            (marks > 1) & ~shares, "is above 1; give --max-score, or add a max_score column"
        )
    else:
        column.refuse_cells(
            (marks > MOST_EXTRA_CREDIT * most) & (most > 0) & ~shares,
            "is far above full marks; check the maximum, or end a percentage with %",
        )
        marks = np.where(shares, marks, share_of(marks, most))
    return np.clip(marks, 0, 1).astype(np.float32)


def _as_share(cell: str) -> str:
    """`3/4` is 75%."""
    found = re.fullmatch(r"(\d+(?:[.,]\d+)?) ?/ ?(\d+(?:[.,]\d+)?)", cell)
    if not found:
        return cell
    marks, most = (float(number.replace(",", ".")) for number in found.groups())
    return f"{100 * (marks / most)}%" if most else ""


def share_of(marks: Array, most: Any) -> Array:
    """From 0 to 1, despite penalties and extra credit. NaN if the question carries no marks."""
    shares: Array = np.clip(marks / np.where(most > 0, most, np.nan), 0, 1)
    return shares


def _moments(rows: Rows, options: ReadOptions, notes: list[str]) -> dict[str, Array]:
    moments = {"order": rows["order"].ranks()} if "order" in rows else {}
    if "time" not in rows:
        return moments
    column = rows["time"]
    for clock in rows.some("clock"):
        if clock.texts.str.match(r"\d\d?:\d\d|([01]?\d|2[0-3])\.[0-5]\d$|$").all():
            column = joined([column, clock], _day_and_clock)
        else:
            notes.append(f"{clock.name!r} does not hold times of day, so only the dates are used.")
    if (seconds := times.seconds(column, options.date_order)) is not None:
        return moments | {"time": seconds}
    if key(column.name) == "time":
        column.refuse(
            ~np.isnan(as_numbers(column.texts)),
            f"is no date, and may be a duration; give --column order={column.name} if it orders "
            "the answers, or --column time= if not",
        )
    notes.append(f"{column.name!r} holds numbers, not dates, so it gives only the order.")
    return {"order": column.numbers()} | moments


def _day_and_clock(day: str, clock: str) -> str:
    clock = clock if ":" in clock else clock.replace(".", ":")
    return day and f"{day.removesuffix(' 00:00:00')} {clock}".strip()


def _problems(rows: Rows, title: str, wording: dict[str, str]) -> dict[str, Any]:
    found = rows.some("made_problem")
    if "problem" in rows and not found:
        column = ids.shareable(rows["problem"])
        name = key(column.name)
        if not name.endswith("id"):
            words = 1 if name in ("question", "questiontext") else 4
            texts = column.texts.tolist()
            column = column.mapped(lambda cell: ids.without_text(cell, words=words))
            wording |= {
                id: text for id, text in zip(column.texts, texts, strict=True) if id != text
            }
        found = [_scoped(column, rows, title)]
        if found[0] is not column and "assignment" not in rows:
            rows.columns["assignment"] = joined([column], lambda _: title)
    if "local_problem" in rows:
        found.append(rows["local_problem"].cleaned().mapped(lambda cell: LOCAL_PREFIX + cell))
    if len(found) > 1:
        found = [joined(found, first_filled)]
    return {"problem": found[0].ids()} if found else {}


def _scoped(problem: Column, rows: Rows, title: str) -> Column:
    """Questions that are only numbered within quizzes belong to their quiz, at this site."""
    header, names = key(problem.name), [*filter(None, problem.texts.tolist())]
    quizzes, is_id = [quiz.labels() for quiz in rows.some("assignment")], header.endswith("id")
    if header != "questionnumber":
        if not all(ids.numbered(name, bare=not is_id) for name in names):
            return problem
        plainly = header == "question" or (quizzes and not is_id and all(map(ids.numbered, names)))
        if not plainly and not _recurs(problem, quizzes):
            return problem

    def scope(question: str, quiz: str = "") -> str:
        return question and ids.local(quiz or title, ids.numbered(question, bare=True) or question)

    return joined([problem, *quizzes], scope)


def _recurs(problem: Column, quizzes: list[Column]) -> bool:
    pairs = joined([problem, *quizzes], lambda question, quiz="": quiz and question).texts
    return bool(pairs[pairs != ""].duplicated().any())
