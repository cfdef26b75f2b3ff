"""Moodle's Grades report for a quiz, in any language.

Its columns are the surname, the first name, any that the site adds to identify people, the state,
the start, the end, the duration, the grade, and the questions.
"""

import re

from fedtutor_client.data.drafts.meanings import TOTAL
from fedtutor_client.data.formats.quizzes import ADDRESS, DATE, NUMBER, Question, Wide
from fedtutor_client.data.parsing.cells import Rows, spaced
from fedtutor_client.data.parsing.sheets import Sheet
from fedtutor_common.errors import InputError

NAMES = {"student": "Email_address Email", "username": "Username", "number": "ID_number Student_ID"}
NAMES |= {"surname": "Surname Last_name", "first_name": "First_name", "class": "Group Groups"}
NAMES |= {"time": "Completed", "state": "State Status"}
_GRADE = re.compile(rf"[^/\d]{{0,60}}[^/\d ]/ ?{NUMBER}")
# "Q. 2a /1.00" is "F 2a /1,00" or "Pyt. 2a /1,00" elsewhere. A teacher may choose the number.
_QUESTION = rf"(?:[^\W\d]+(?:[.:] ?| |(?=\d)))?([^/]{{1,30}}?)(?:(?<=\d)| )/ ?({NUMBER})"
_ID = re.compile(r"\bID\b|[Ii]dentif")
# Moodle names the file COURSE-QUIZ-grades. A browser or a file manager marks a second copy.
_COPY = r"( ?\(\d+\)|( -)? [ck]op\w+( \d+)?)*"
_FILE = re.compile(rf"(?i)(.+)-(grades|bewertung(en)?|notes|calificaciones){_COPY}")


def reader(sheet: Sheet) -> Wide | None:
    english, header = sheet.has("First name"), list(enumerate(sheet.header))
    grade = next((at for at, name in header if _GRADE.fullmatch(name)), 0)
    found = ((at, re.fullmatch(_QUESTION, name[:99])) for at, name in header)
    questions = [Question(f"Q. {one[1]}", at, one[2]) for at, one in found if one]
    if english and not questions and (sheet.has("Response 1") or sheet.has("Right answer 1")):
        raise InputError(
            f"{sheet.name} is Moodle's Responses report, which has no mark for each question; "
            "download the Grades report instead."
        )
    if not questions or not (grade >= 6 or (english and sheet.keys[grade].startswith("grade"))):
        return None
    added = {f"added {at}": at for at in range(2, grade - 4) if not english}
    more = {"student": ADDRESS, "time": DATE, **added}
    more |= {"surname": 0, "first_name": 1, "grade": grade, "lead": [*range(1, grade)]}
    more["number"] = next((n for n in added.values() if _ID.search(sheet.header[n])), [])

    def prepare(rows: Rows) -> None:
        for lead in rows.some("lead"):  # An average has a label in the first column, and no more.
            rows.drop(lead.blank.all(1), TOTAL)
        for state in rows.some("state"):
            rows.drop(state.among("in progress", "never submitted", "overdue"), "quiz not finished")
        rows.drop(rows["grade"].among("-", "'-"), "quiz not finished")
        if added:  # One may be a username or a department, so they only tell namesakes apart.
            rows.columns["known_as"] = spaced(rows.some("first_name", "surname", *added))
        # A dash is a skipped question, which Moodle grades 0. Words say that it awaits grading.
        marks = rows["marks"].mapped(lambda cell: "0" if cell in ("-", "'-") else cell)
        rows.columns["marks"] = marks.mapped(lambda cell: cell * any(map(str.isdigit, cell)))

    named = _FILE.fullmatch(sheet.title.rpartition("/")[2])
    unread = sorted({*range(grade + 1, len(header))} - {one.position for one in questions})
    return Wide("moodle", NAMES, questions, more, prepare, named[1] if named else "", unread=unread)
