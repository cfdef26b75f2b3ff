"""Exports with one row to a sitting and one column to a question: Moodle's and Canvas's."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from fedtutor_client.data.formats import plain
from fedtutor_client.data.formats.assembly import Draft
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.parsing import ids
from fedtutor_client.data.parsing.cells import Column, Rows, as_numbers, first_filled, joined
from fedtutor_client.data.parsing.sheets import Sheet
from fedtutor_client.data.parsing.sources import natural_order, require_count
from fedtutor_common.errors import InputError

MOODLE = {
    "student": "Email_address Email E-Mail-Adresse Adresse_de_courriel Dirección_de_correo",
    "username": "Username",
    "number": "ID_number Student_ID Student",
    "surname": "Surname Last_name Nachname Nom Nom_de_famille Apellido(s)",
    "first_name": "First_name Vorname Prénom Nombre",
    "state": "State Status",
    "time": "Completed Beendet Terminé Finalizado",
    "started": "Started_on Started Begonnen_am Begonnen Commencé_le Commencé Comenzado_el",
    "class": "Group Groups",
}
CANVAS = {
    "student": "id",
    "number": "sis_id",
    "surname": "name",
    "class": "section",
    "time": "submitted",
    "order": "attempt",
    "end": "n_correct",
}
_MOODLE_QUESTION = re.compile(r"[^\W\d]{1,2}\.? ?(\d+) ?/ ?(\d+(?:[.,]\d+)?)")
_MOODLE_GRADE = re.compile(r"[^\W\d]{3,} ?/ ?\d+([.,]\d+)?")
# Moodle names the file COURSE-QUIZ-grades. A browser or a file manager marks a second copy.
_MOODLE_FILE = re.compile(
    r"(.+)-(grades|bewertung(en)?|notes|calificaciones)( ?\(\d+\)|( -)? [ck]op\w+( \d+)?)*",
    re.IGNORECASE,
)
_CANVAS_QUESTION = re.compile(r"(\d+):")
# pandas saves a second `1.0` as `1.0.1`.
_POINTS = re.compile(r"\d+([.,]\d+)?")
_UNMARKED = ("not yet graded", "requires grading", "not answered")


@dataclass(frozen=True)
class Question:
    id: str
    position: int
    """Of the column of marks."""
    most: str


def is_moodle(sheet: Sheet) -> bool:
    responses = {"question1", "response1", "rightanswer1"} & set(sheet.keys)
    return any(map(_MOODLE_QUESTION.fullmatch, sheet.header)) or bool(
        responses and {"surname", "lastname"} & set(sheet.keys)
    )


def is_canvas(sheet: Sheet) -> bool:
    return {"ncorrect", "nincorrect"} <= set(sheet.keys)


def read_moodle(sheet: Sheet, options: ReadOptions, site_column: str | None) -> Draft:
    named = _MOODLE_FILE.fullmatch(PurePosixPath(sheet.title).name)
    quiz = named[1] if named else sheet.title
    questions = [
        Question(ids.local(quiz, f"Q. {found[1]}"), position, found[2])
        for position, name in enumerate(sheet.header)
        if (found := _MOODLE_QUESTION.fullmatch(name))
    ]
    questions.sort(key=lambda question: natural_order(question.id))
    if not questions:
        raise InputError(
            f"{sheet.name} is Moodle's Responses report, which has no mark for each question; "
            "download the Grades report instead."
        )
    grade = next(filter(_MOODLE_GRADE.fullmatch, sheet.header), "").replace(" ", "_")
    rows = _load(sheet, MOODLE | {"grade": grade}, questions, options, site_column)
    if "state" in rows:
        unfinished = rows["state"].among("in progress", "never submitted", "overdue")
        rows.drop(unfinished, "quiz not finished")
    if "grade" in rows:  # In any language.
        rows.drop(rows["grade"].among("-", "'-"), "quiz not finished")
    if "started" in rows and options.columns.get("time") != "":
        dates = [column.mapped(lambda cell: cell.strip("'-")) for column in rows.some("time")]
        rows.columns["time"] = joined([*dates, rows["started"]], first_filled)
    return _one_row_each(sheet, rows, questions, quiz, options, "moodle")


def read_canvas(sheet: Sheet, options: ReadOptions, site_column: str | None) -> Draft:
    questions = []
    for position, name in enumerate(sheet.header[:-1], start=1):
        if found := _CANVAS_QUESTION.match(name):
            if not (most := _POINTS.match(sheet.header[position])):
                raise InputError(
                    f"{sheet.name}, row {sheet.header_row}, column {position + 1}: expected the "
                    f"points for question {found[1]}; keep the columns in Canvas's order."
                )
            questions.append(Question(ids.local("canvas", found[1]), position, most[0]))
    if not questions:
        raise sheet.lacks("for a question", "download the quiz's Student Analysis")
    rows = _load(sheet, CANVAS, questions, options, site_column)
    if "class" in rows:  # Canvas lists a student's sections, but a name may hold a comma too.
        alone = set(rows["class"].texts)
        rows.columns["class"] = rows["class"].mapped(
            lambda cell: next((name for name in cell.split(", ") if name in alone), cell)
        )
    quiz = re.sub(r"( Quiz)? Student Analysis Report.*", "", sheet.title)
    return _one_row_each(sheet, rows, questions, quiz, options, "canvas")


def _load(
    sheet: Sheet,
    names: plain.Names,
    questions: list[Question],
    options: ReadOptions,
    site_column: str | None,
) -> Rows:
    at = plain.locate(sheet, names, options, site_column)
    if not {"student", "username", "number", "surname"} & set(at):
        raise sheet.lacks(
            "for the student", "name it by --column student=NAME (an anonymous quiz has none)"
        )
    rows = sheet.load(at | {question.id: question.position for question in questions})
    for meaning in ("surname", "first_name"):
        if meaning in rows:
            plain.drop_totals(rows, meaning)
    identities = rows.some("student", "username", "number")
    if "surname" in rows:
        identities.append(joined(rows.some("first_name", "surname"), _full_name))
        rows.columns.setdefault("name", identities[-1])
    rows.columns["student"] = joined(identities, first_filled)
    return rows


def _full_name(*names: str) -> str:
    return " ".join(names) if all(names) else ""


def _one_row_each(
    sheet: Sheet,
    rows: Rows,
    questions: list[Question],
    quiz: str,
    options: ReadOptions,
    format: str,
) -> Draft:
    """From here on, and in the counts of what is dropped, a row is one mark."""
    sittings, width = len(rows.numbers), len(questions)
    require_count(sheet.name, sittings * width, what="marks")
    shares = np.empty((sittings, width))
    for place, question in enumerate(questions):
        marks = rows[question.id].mapped(lambda cell: "" if cell.lower() in _UNMARKED else cell)
        shares[:, place] = plain.share_of(marks.numbers(), as_numbers(pd.Series([question.most])))

    numbers = np.repeat(rows.numbers, width)
    columns = {
        meaning: replace(rows[meaning], codes=np.repeat(rows[meaning].codes, width), rows=numbers)
        for meaning in ("student", "name", "time", "order", "class", "group", "site")
        if meaning in rows
    }

    def made(texts: object, codes: object) -> Column:
        cells = np.broadcast_to(np.asarray(codes), shares.shape).ravel()
        return Column(pd.Series(texts, dtype="str").fillna(""), cells, "", sheet.name, numbers)

    distinct, codes = np.unique(shares, return_inverse=True)
    columns["score"] = made(distinct, codes.reshape(shares.shape))
    columns["assignment"] = made([quiz], 0)
    problems = made([question.id for question in questions], np.arange(width))
    dropped = Counter({reason: count * width for reason, count in rows.dropped.items()})
    options = options.model_copy(update={"max_score": None})
    marked = Rows(columns, numbers, dropped, headers=rows.headers)
    draft = plain.draft(sheet, marked, options, format, problems)
    if not {"student", "username", "number"} & set(rows.headers):
        draft.notes.append("Students are known only by name, so two of one name count as one.")
    return draft
