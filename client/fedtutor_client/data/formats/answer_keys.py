"""Reads an answer key: a file, or a workbook's sheet, that lists the right answers."""

import re
from collections.abc import Iterable
from contextlib import suppress

from fedtutor_client.data.drafts.marking import normalise_question_label
from fedtutor_client.data.formats import plain
from fedtutor_client.data.formats.markbook import words
from fedtutor_client.data.parsing.sheets import Sheet
from fedtutor_common.errors import InputError

NAMES = {
    "problem": plain.NAMES["problem"] + " q no number",
    "key": plain.NAMES["key"] + " answer solution correct",
    "assignment": plain.NAMES["assignment"],
}
_TITLE = re.compile(r"(?is)(.*?)[\W_]*(?<![a-z])(answers?[ _-]?)?keys?")
AnswerKeyByQuiz = dict[tuple[str, str], str]
"""Maps (quiz, question) to the right answer. The quiz is the start of the title of the sheets that
the answer applies to, and may be blank."""


def find_answer_key(sheet: Sheet) -> AnswerKeyByQuiz:
    """Return the answer key that the sheet holds, or an empty one if it is not a key.

    A sheet is a key if it is named like `Angles key`, or has questions and keys but no students.
    """
    has = {one: any(map(sheet.has, names.split())) for one, names in plain.NAMES.items()}
    if named := _TITLE.fullmatch(sheet.title):
        with suppress(InputError):
            return read(sheet, named[1])
    elif has["problem"] and has["key"] and not (has["student"] or has["name"] or has["response"]):
        return read(sheet)
    return {}


def read(sheet: Sheet, quiz: str = "") -> AnswerKeyByQuiz:
    """Read the sheet as an answer key. `quiz` is used unless a column names the quiz."""
    at, key = plain.locate_columns(sheet, NAMES), AnswerKeyByQuiz()
    if "problem" in at and "key" in at:
        rows = sheet.load(at)
        quizzes = rows.columns.get("assignment") or rows["key"].filled_with(quiz)
        entries = [
            *zip(quizzes.to_list(), rows["problem"].to_list(), rows["key"].to_list(), strict=True)
        ]
    else:
        entries = [(quiz, question, answer) for question, answer in _without_usual_headers(sheet)]
    for title, question, answer in entries:
        if answer and key.setdefault((title, normalise_question_label(question)), answer) != answer:
            raise InputError(f"{sheet.name} gives {question!r} two keys; keep one, or write A|B.")
    return key


def _without_usual_headers(sheet: Sheet) -> Iterable[tuple[str, str]]:
    """Return (question, answer) pairs from a sheet whose headers are not recognised.

    The sheet has questions and answers in two rows or two columns, or only answers in one.
    """
    bare = sheet.headed_by(0) if sheet.top else sheet
    cells = bare.load({"cells": [*range(len(bare.header))]})["cells"]
    table = cells.per_cell(cells.texts)[:, ~cells.blank.all(0)]
    if 1 in table.shape:
        answers = [cell for cell in table.ravel() if not re.fullmatch(words.KEY, cell)]
        answers = [*answers[0]] if len(answers) == 1 else answers  # As in "BDA".
        return [(str(number), answer) for number, answer in enumerate(answers, 1)]
    if table.shape[1] == 2 and (len(table) > 2 or re.fullmatch(words.OPTION, table[0, 1])):
        return table.tolist()  # type: ignore[no-any-return]
    if len(table := table[(table != "").sum(1) > 1]) == 2:  # A title is left out.
        return [pair for pair in table.T.tolist() if not re.fullmatch(words.KEY, pair[1])]
    raise sheet.missing_column_error("for the question or its key", "name them question and key")


def answers_for_sheet(key: AnswerKeyByQuiz, title: str) -> dict[str, str]:
    """Return the right answers, by question, for the sheet with this title.

    They are those of the longest quiz name that the title starts with. The name must not end within
    a word, so `Quiz 1` does not match `Quiz 10`.
    """
    names = title.casefold(), title.casefold().rpartition("/")[2]
    quizzes = {quiz: re.escape(quiz.casefold()) + r"(?![^\W_])" * bool(quiz) for quiz, _ in key}
    fitting = [
        quiz for quiz, start in quizzes.items() if any(re.match(start, one) for one in names)
    ]
    best = max(fitting, key=len, default=None)
    return {question: answer for (quiz, question), answer in key.items() if quiz == best}
