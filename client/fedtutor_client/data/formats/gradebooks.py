"""Reads a whole course's gradebook, in which each piece of work is one question.

The gradebooks of Canvas, Blackboard, Gradescope, Moodle, nbgrader and GitHub Classroom are
recognised. Work that was never handed in is left out.
"""

import re
from dataclasses import replace
from functools import partial

import numpy as np

from fedtutor_client.data.drafts import marking
from fedtutor_client.data.drafts.assembly import Draft
from fedtutor_client.data.formats import moodle, plain
from fedtutor_client.data.formats.markbook import totals, words
from fedtutor_client.data.formats.quizzes import (
    EMAIL_PATTERN,
    NAME_AND_CLASS_HEADERS,
    LongLayout,
    QuestionColumn,
    WideLayout,
    question_from_text,
    without_copy_mark,
)
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.parsing.cells import Rows, as_numbers
from fedtutor_client.data.parsing.sheets import Sheet
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.arrays import Array

NOT_HANDED_IN = "not handed in"
_BLACKBOARD = re.compile(
    r"(?s)(.+) \[[^\[\]]+: ?([^\d\[\]]*)(\d[\d.,]*) ?([^\[\]]*)\] ?(?:\|(\d+))?"
)
_MOODLE = re.compile(r"(?s)(.+) \(([^\d()]+)\)")


def reader(sheet: Sheet) -> plain.Reader | None:
    title = without_copy_mark(sheet.title.removesuffix(f"/{sheet.tab}"))
    layouts = _canvas, _blackboard, _gradescope, _moodle, _nbgrader, _github_classroom
    return next(filter(None, (layout(sheet, title) for layout in layouts)), None)


def _canvas(sheet: Sheet, title: str) -> WideLayout | None:
    """An assignment's header is `Name (ID)`. A row without a student's ID states full marks."""
    if not (sheet.has("ID") and (sheet.has("SIS Login ID") or sheet.has("Student", "Section"))):
        return None
    found = (
        (at, re.fullmatch(r"(?s)(.+) \((\d{1,20})\)", name)) for at, name in enumerate(sheet.header)
    )
    questions = [
        QuestionColumn(f"assignment {one[2]}", at, wording=one[1]) for at, one in found if one
    ]
    unread = [one.position for one in questions if one.wording == "Roll Call Attendance"]
    questions = [one for one in questions if one.position not in unread]
    is_canvas = sheet.has("SIS Login ID") or any(
        len(one.id) > len("assignment 999") for one in questions
    )

    def prepare(rows: Rows) -> Array | None:
        has_no_id, marks = rows["id"].blank, rows["marks"]
        points = as_numbers(marks.texts)[marks.codes[has_no_id]]
        rows.drop(has_no_id, "full marks")
        for login in rows.present_columns(
            "login"
        ):  # Canvas makes up the login of its test student.
            rows.drop(login.per_cell(login.texts.str.fullmatch("[0-9a-f]{40}")), "not a student")
        rows.columns["marks"] = rows["marks"].mapped(lambda cell: cell * (cell != "EX"))
        return next((row for row in points if (row >= 0).any()), None)

    names = NAME_AND_CLASS_HEADERS | {"student": "ID", "name": "Student", "login": "SIS_Login_ID"}
    course = re.sub(r"[\dT_:-]{10,}Grades-", "", title)
    more = {"id": sheet.find("ID")}
    book = WideLayout("canvas-gradebook", names, questions, more, prepare, course, "canvas")
    return replace(book, unread=unread, is_whole=True) if questions and is_canvas else None


def _blackboard(sheet: Sheet, title: str) -> WideLayout | None:
    """A header is `Name [Total Pts: 10 Score] |ID`. A calculated column has `up to 10`."""
    questions, unread = [], []
    for at, header in enumerate(sheet.header):
        if not (found := _BLACKBOARD.fullmatch(header)) or not (found[5] or "Total Pts" in header):
            continue
        name, calculated, points, display, id = found.groups()
        if calculated or display in ("Letter", "Text") or words.is_non_question_header(name):
            unread.append(at)
        else:
            points = "100" if display == "Percentage" else re.sub(r",(?=\d{3}\b)", "", points)
            questions.append(
                QuestionColumn(id or question_from_text(name, at).id, at, points, name)
            )

    def mark(cell: str) -> str:
        """Return the mark. Words such as "Needs Grading" give none, even with a provisional mark in
        brackets."""
        known = {"complete": marking.RIGHT, "incomplete": marking.WRONG}
        return known.get(cell.lower(), cell * (not cell[0].isalpha()))

    def prepare(rows: Rows) -> None:
        for user in rows.present_columns("student"):
            rows.drop(user.per_cell(user.texts.str.endswith("_previewuser")), "not a student")
        rows.columns["marks"] = rows["marks"].mapped(mark)

    names = NAME_AND_CLASS_HEADERS | {"student": "Username", "number": "Student_ID"}
    more = {} if sheet.has("Username") else {"surname": 0, "first_name": 1, "student": 2}
    course = re.sub(r"gc_(.+)_(fullgc|column)_[\d-]+", r"\1", title)
    book = WideLayout("blackboard-gradebook", names, questions, more, prepare, course, "blackboard")
    return replace(book, unread=unread, is_whole=True) if questions else None


def _gradescope(sheet: Sheet, title: str) -> WideLayout | None:
    """Each assignment has a score column, then `Name - Max Points` and `Name - Submission Time`."""
    places = {name.lower(): at for at, name in enumerate(sheet.header)}
    names = [name for name in places if f"{name} - max points" in places]
    more = {"most": [places[f"{name} - max points"] for name in names]}
    if all(f"{name} - submission time" in places for name in names):
        more["times"] = [places[f"{name} - submission time"] for name in names]

    def prepare(rows: Rows) -> None:
        for times in rows.present_columns("times"):
            zero = rows["marks"].per_cell(as_numbers(rows["marks"].texts) == 0)
            rows.columns["marks"] = rows["marks"].with_cells_blanked(zero & times.blank)

    people = NAME_AND_CLASS_HEADERS | {
        "student": "Email",
        "number": "SID",
        "class": "Sections section_name",
    }
    questions = [question_from_text(sheet.header[places[name]], places[name]) for name in names]
    course = title.removesuffix("_grades")
    book = WideLayout(
        "gradescope-gradebook", people, questions, more, prepare, course, is_whole=True
    )
    return book if names else None


def _moodle(sheet: Sheet, title: str) -> plain.Reader | None:
    """A header is `Quiz: Name (Real)`, in any language. The last column is the download time."""
    found = {at: one for at, name in enumerate(sheet.header) if (one := _MOODLE.fullmatch(name))}
    if not found or min(found) < 3:
        return None
    english = sheet.has("First name") and any(
        one[2] in ("Real", "Percentage") for one in found.values()
    )
    in_order = [*found] == [*range(min(found), len(sheet.header) - 1)]
    foreign = min(found) >= 6 and in_order and any(": " in one[1] for one in found.values())
    return partial(_read_moodle, found, title) if english or foreign else None


def _read_moodle(
    found: dict[int, re.Match[str]], title: str, sheet: Sheet, options: ReadOptions
) -> Draft:
    """Read one of the display types that the export has for each grade.

    The percentage is preferred, since it is the only one that needs no full marks.
    """
    displays = [one[2] for one in found.values()]
    display = next(
        (one for one in displays if re.match(r"(?i)p[eo]u?rc|pro[cz]", one)), displays[0]
    )
    names = {at: one[1] for at, one in found.items() if one[2] == display}
    # An activity's header starts with its kind and a colon. A category total's header does not.
    names = {
        at: name
        for at, name in names.items()
        if ": " in name or not words.is_non_question_header(name)
    }

    def without_marks() -> list[str]:
        cells = sheet.load({"cells": [*names]})["cells"]
        values, is_word = map(cells.per_cell, words.parse_marks_and_words(cells.texts))
        derived = totals.find_total_columns(values, [*names.values()])
        is_scale = is_word.sum(0) > np.isfinite(values).sum(0)
        listed = enumerate(names.values())
        return [name for at, name in listed if is_scale[at] or (at in derived and ": " not in name)]

    other = sheet.choices.choose("columns without marks", without_marks, []) if names else []
    questions = [question_from_text(name, at) for at, name in names.items() if name not in other]
    if not questions:
        raise InputError(f"{sheet.name} has only totals or words; export the activities' grades.")
    unread = [
        at
        for at, one in found.items()
        if one[2] == display and (at not in names or one[1] in other)
    ]
    more = {"first_name": 0, "surname": 1, "student": EMAIL_PATTERN, "lead": [*range(min(found))]}
    course = re.sub(r" Grades(-\d+_\d+-\w+)?$", "", title)
    book = WideLayout(
        "moodle-gradebook", moodle.STUDENT_HEADERS, questions, more, quiz=course, unread=unread
    )
    hint = "export the grades again with Percentage as their display type"
    return replace(book, is_whole=True, hint=hint)(sheet, options)


def _nbgrader(sheet: Sheet, title: str) -> LongLayout | None:
    """`raw_score` is the mark before any penalty for lateness."""
    names = NAME_AND_CLASS_HEADERS | {
        "student": "student_id",
        "problem": "assignment",
        "wording": "assignment",
    }
    names |= {"time": "timestamp", "score": "raw_score", "max_score": "max_score"}
    fits = sheet.has("assignment", "student_id", "raw_score", "late_submission_penalty")
    return (
        LongLayout("nbgrader", names, _drop_not_handed_in, title, is_whole=True) if fits else None
    )


def _github_classroom(sheet: Sheet, _title: str) -> LongLayout | None:
    """Each assignment is downloaded by itself, so the file's name is no part of a question's id."""
    names = {"student": "roster_identifier", "username": "github_username"}
    names |= {"problem": "assignment_name", "wording": "assignment_name"}
    names |= {"time": "submission_timestamp", "score": "points_awarded"}
    names |= {"max_score": "points_available"}
    book = LongLayout(
        "github-classroom", names, _drop_not_handed_in, "GitHub Classroom", is_whole=True
    )
    return book if sheet.has("assignment_name", "github_username", "points_awarded") else None


def _drop_not_handed_in(rows: Rows) -> None:
    """Drop work with a mark of 0 and no time, which nbgrader and GitHub Classroom use for work that
    was not handed in."""
    for time in rows.present_columns("time"):
        no_mark = rows["score"].per_cell(~(as_numbers(rows["score"].texts) > 0))
        rows.drop(no_mark & time.is_one_of("", "none", "na"), NOT_HANDED_IN)
