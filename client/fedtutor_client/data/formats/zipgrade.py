"""ZipGrade's export with responses. Question 1 is `Stu1`, `PriKey1`, `Points1` and `Mark1`."""

import re
from functools import partial

from fedtutor_client.data.drafts import marking
from fedtutor_client.data.drafts.assembly import Draft
from fedtutor_client.data.formats import plain
from fedtutor_client.data.formats.quizzes import NAME_AND_CLASS_HEADERS, QuestionColumn, WideLayout
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.parsing.cells import Rows
from fedtutor_client.data.parsing.sheets import Sheet

NAMES = NAME_AND_CLASS_HEADERS | {
    "student": "StudentID ZipGrade_ID",
    "number": "CustomID External_ID",
}
NAMES |= {"class": "QuizClass Class", "assignment": "QuizName", "version": "Key_Version"}
_VERDICTS = {"c": marking.RIGHT, "x": marking.WRONG}


def reader(sheet: Sheet) -> plain.Reader | None:
    numbers = [name[3:] for name in sheet.keys if re.fullmatch(r"stu\d{1,3}", name)]
    fits = numbers and all(sheet.has(f"PriKey{number}") for number in numbers)
    return partial(_read, numbers) if fits else None


def _read(numbers: list[str], sheet: Sheet, options: ReadOptions) -> Draft:
    more = {
        meaning: [sheet.require(name + number) for number in numbers]
        for meaning, name in {"response": "Stu", "key": "PriKey", "verdict": "Mark"}.items()
        if all(sheet.has(name + number) for number in numbers)
    }

    def prepare(rows: Rows) -> None:
        """Prefer ZipGrade's own verdict to the key, since ZipGrade knows alternative answers."""
        for student in rows.present_columns("student"):  # An id that was not bubbled in is 0.
            rows.columns["student"] = student.mapped(lambda cell: cell * bool(cell.strip("0")))
        marks = marking.mark_responses(rows["response"], rows["key"], options)
        for verdict in rows.present_columns("verdict"):
            known = verdict.mapped(lambda cell: _VERDICTS.get(cell.lower(), ""))
            marks = known.with_cells_from(known.blank, marks)
        rows.columns["marks"] = marks

    questions = [
        QuestionColumn(f"Q. {n}", at) for n, at in zip(numbers, more["response"], strict=True)
    ]
    return WideLayout("zipgrade", NAMES, questions, more, prepare, is_whole=True)(sheet, options)
