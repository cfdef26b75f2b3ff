"""Moodle's Grades report for a quiz, in any language.

Its columns are the surname, the first name, any that the site adds to identify people, the state,
the start, the end, the duration, the grade, and the questions.
"""

import re
from dataclasses import replace
from functools import partial
from typing import NoReturn

from fedtutor_client.data.drafts.assembly import Draft
from fedtutor_client.data.drafts.column_conversion import TOTAL_ROW_REASON
from fedtutor_client.data.formats import moodle_responses, plain
from fedtutor_client.data.formats.quizzes import (
    DATE,
    EMAIL_PATTERN,
    NUMBER,
    QuestionColumn,
    WideLayout,
    without_copy_mark,
)
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.parsing.cells import Rows, join_with_spaces
from fedtutor_client.data.parsing.sheets import Sheet

STUDENT_HEADERS = {
    "student": "Email_address Email",
    "username": "Username",
    "number": "ID_number Student_ID",
}
STUDENT_HEADERS |= {
    "surname": "Surname Last_name",
    "first_name": "First_name",
    "class": "Group Groups",
}
NAMES = STUDENT_HEADERS | {"time": "Completed", "state": "State Status"}
_GRADE = re.compile(rf"[^/\d]{{0,60}}[^/\d ]/ ?{NUMBER}")
# In other languages, "Q. 2a /1.00" is "F 2a /1,00" or "Pyt. 2a /1,00". A teacher may choose the
# question's number.
_QUESTION = rf"(?:[^\W\d]+(?:[.:] ?| |(?=\d)))?([^/]{{1,30}}?)(?:(?<=\d)| )/ ?({NUMBER})"
_ABOUT_THE_SITTING = "state", "status", "started", "completed", "timetaken", "duration", "grade"
_ID = re.compile(r"\bID\b|[Ii]dentif")
# Moodle names the file COURSE-QUIZ-grades.
_FILE = re.compile(r"(?i)(.+)-(grades|bewertung(en)?|notes|calificaciones)")
# R replaces each space and symbol with a dot, as in "Grade.15.00" and "Q..1..5.00".
_SAVED_BY_R = re.compile(r"(Grade|Q\.*\d+\w?)\.\.?(\d+\.\d+)")


def reader(sheet: Sheet) -> plain.Reader | None:
    english = sheet.has("First name") or (
        sheet.has("Completed") and any(map(sheet.has, NAMES["state"].split()))
    )
    header = list(enumerate(map(_original_header, sheet.header)))
    grade = _place_of_grade(sheet)
    found = ((at, re.fullmatch(_QUESTION, name[:99])) for at, name in header)
    questions = [QuestionColumn(f"Q. {one[1]}", at, one[2]) for at, one in found if one]
    if not questions and (report := _report_without_marks(sheet, grade)):
        return partial(_refuse, report)
    if not questions or not (grade >= 6 or (english and sheet.keys[grade].startswith("grade"))):
        return None
    added = {f"added {at}": at for at in range(2, grade - 4) if not english}
    more = {"student": EMAIL_PATTERN, "time": DATE, **added}
    more |= {"grade": grade, "lead": [*range(1, grade)]}
    if sheet.has("First name") or not english:
        more |= {"surname": 0, "first_name": 1}
    elif grade < questions[0].position and not sheet.keys[0].startswith(_ABOUT_THE_SITTING):
        more["known_as"] = 0  # Someone has put a code in place of the names.
    more["number"] = next((n for n in added.values() if _ID.search(sheet.header[n])), [])

    def prepare(rows: Rows) -> None:
        for lead in rows.present_columns(
            "lead"
        ):  # A row of averages is blank from column 2 to the grade.
            rows.drop(lead.blank.all(1), TOTAL_ROW_REASON)
        for state in rows.present_columns("state"):
            rows.drop(
                state.is_one_of("in progress", "never submitted", "overdue"), "quiz not finished"
            )
        rows.drop(rows["grade"].is_one_of("-", "'-"), "quiz not finished")
        # An added column may hold a username or only a department, so it is not used as an id.
        # It only separates students who have the same name.
        if added:
            rows.columns["known_as"] = join_with_spaces(
                rows.present_columns("first_name", "surname", *added)
            )
        # A dash is a skipped question, which Moodle grades 0. Words mean "not yet graded".
        marks = rows["marks"].mapped(lambda cell: "0" if cell in ("-", "'-") else cell)
        rows.columns["marks"] = marks.mapped(lambda cell: cell * any(map(str.isdigit, cell)))

    named = _FILE.fullmatch(without_copy_mark(sheet.title.rpartition("/")[2]))
    unread = sorted({*range(grade + 1, len(header))} - {one.position for one in questions})
    wide = WideLayout(
        "moodle", NAMES, questions, more, prepare, named[1] if named else "", unread=unread
    )
    return partial(_with_responses, wide)


def _with_responses(wide: WideLayout, sheet: Sheet, options: ReadOptions) -> Draft:
    """Read the Grades report, with the responses from its Responses report if there is one.

    The two reports' file names are the same up to the last hyphen. If the Responses report was
    downloaded several times, the copy with the most sittings is read.
    """
    start = sheet.title[: without_copy_mark(sheet.title).rfind("-") + 1]
    reports = [
        (report, other.name)
        for other in sheet.siblings(start)
        if "-" not in without_copy_mark(other.title)[len(start) :]
        and moodle_responses.is_report(other, grade := _place_of_grade(other))
        and (report := moodle_responses.ResponsesReport.read(other, grade, len(wide.questions)))
    ]
    if not reports:
        return wide(sheet, options)
    report, name = max(reports, key=lambda pair: len(pair[0].sittings))
    notes: list[str] = []

    def prepare(rows: Rows) -> None:
        wide.prepare(rows)
        if lacking := report.add_responses_to(rows):
            notes.append(f"{name} lacks {lacking:,} of the sittings; download both reports again.")

    questions = [one._replace(wording=report.wording(n)) for n, one in enumerate(wide.questions)]
    draft = replace(wide, questions=questions, prepare=prepare)(sheet, options)
    return replace(draft, notes=draft.notes + notes, read_beside={name})


def _place_of_grade(sheet: Sheet) -> int:
    return next(
        (at for at, name in enumerate(sheet.header) if _GRADE.fullmatch(_original_header(name))), 0
    )


def _original_header(header: str) -> str:
    """Return the header as Moodle wrote it, undoing the dots that R puts in when it saves one."""
    found = _SAVED_BY_R.fullmatch(header)
    return f"{re.sub(r'^Q[.]*', 'Q. ', found[1])}/{found[2]}" if found else header


def _report_without_marks(sheet: Sheet, grade: int) -> str | None:
    if sheet.has("Quiz name", "Course name", "Average grade of first attempts"):
        return "Statistics"
    return "Responses" if moodle_responses.is_report(sheet, grade) else None


def _refuse(report: str, sheet: Sheet, _options: ReadOptions) -> NoReturn:
    problem = f"this is Moodle's {report} report, which has no mark for each student and question"
    remedy = "too, and put both in one folder" if report == "Responses" else "instead"
    raise plain.ReportWithoutMarks(sheet.name, f"{problem}; download the Grades report {remedy}")
