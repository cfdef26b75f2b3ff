"""Gradescope's scores for one assignment, with headers such as `2.1: Proof (3.0 pts)`."""

import re

from fedtutor_client.data.formats.quizzes import (
    NAME_AND_CLASS_HEADERS,
    NUMBER,
    QuestionColumn,
    WideLayout,
)
from fedtutor_client.data.parsing.sheets import Sheet

NAMES = {"student": "Email", "number": "SID", "class": "Sections", "time": "Submission_Time"}
_QUESTION = rf"(?is)(\d[\d.]{{0,20}})(?:: ?(.*))? [(\uff08]({NUMBER}) pts?[)\uff09]"


def reader(sheet: Sheet) -> WideLayout | None:
    questions = [
        QuestionColumn(f"Q. {found[1]}", at, found[3], found[2] or "")
        for at, name in enumerate(sheet.header if sheet.has("Total Score", "Max Points") else ())
        if (found := re.fullmatch(_QUESTION, name))
    ]
    quiz = sheet.title.removesuffix("_scores")
    return (
        WideLayout("gradescope", NAME_AND_CLASS_HEADERS | NAMES, questions, quiz=quiz)
        if questions
        else None
    )
