"""Quizzes from Google Forms and Microsoft Forms, in any language.

A question's column is followed by `Text [Score]` and `Text [Feedback]` in Google Forms, and by
`Points - Text` and `Feedback - Text` in Microsoft Forms. A form that collects no e-mail addresses
may ask for a name or an id.
"""

import re

from fedtutor_client.data.formats.quizzes import (
    EMAIL_PATTERN,
    NAME_AND_CLASS_HEADERS,
    WideLayout,
    question_from_text,
)
from fedtutor_client.data.parsing.sheets import Sheet, header_key

NAMES = NAME_AND_CLASS_HEADERS | {
    "number": "Student_ID Student_number",
    "time": "Timestamp Completion_time",
}
_GOOGLE = r"(?s)(?P<text>.+)\s\[(?P<word>[^\[\]]+)\]"
_MICROSOFT = r"(?s)(?P<word>\w[\w ]{0,30}?)(\s[-\u2013]\s|_+-_+)(?P<text>.+)"


def reader(sheet: Sheet) -> WideLayout | None:
    # Google's rows start with the time. Microsoft's start with a number, two times, the e-mail
    # address and the name.
    google = _form(sheet, "google-forms", _GOOGLE, "score", {"time": 0})
    return google or _form(sheet, "microsoft-forms", _MICROSOFT, "points", {"time": 2, "name": 4})


def _form(
    sheet: Sheet, format: str, pattern: str, word: str, usual: dict[str, int]
) -> WideLayout | None:
    """Return the reader for one platform's form, or None if the header does not match.

    Args:
        sheet: The sheet whose header is examined.
        format: The format's name.
        pattern: Splits the header of a score or feedback column into `word` and `text`.
        word: The English word in the header of a score column.
        usual: The usual position of some meanings' columns.
    """
    found = ((at, re.fullmatch(pattern, name)) for at, name in enumerate(sheet.header))
    parts = {
        at: (header_key(m["word"]), m["text"]) for at, m in found if m and sheet.has(m["text"])
    }
    words = [word for word, _ in parts.values()]
    if word not in words and (len(words) < 3 or len(set(words)) > 2):
        return None
    word = word if word in words else words[0]
    questions = [
        question_from_text(text, at) for at, (label, text) in parts.items() if label == word
    ]
    asked = {header_key(text) for _, text in parts.values()}
    lead = [at for at, name in enumerate(sheet.keys) if at not in parts and name not in asked]
    more: dict[str, int | list[int]] = {meaning: at for meaning, at in usual.items() if at in lead}
    more["lead"] = lead
    more["response"] = [
        _response_at(sheet, parts[one.position][1], one.position) for one in questions
    ]
    return WideLayout(
        format,
        NAMES,
        questions,
        {**more, "student": EMAIL_PATTERN},
        takes_highest=pattern == _MICROSOFT,
    )


def _response_at(sheet: Sheet, text: str, marks_at: int) -> int:
    """Return the position of the column whose header is only the question's text.

    A form may ask the same text twice, so the nearest column before `marks_at` is preferred.
    """
    return min(
        sheet.positions_by_key[header_key(text)], key=lambda at: (at > marks_at, abs(marks_at - at))
    )
