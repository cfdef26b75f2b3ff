"""Reads the programs that a student submitted to a CodeRunner question from its review.

The answer box has the last program. The response history has a row for each earlier press of
"Check". Only the row's English text distinguishes it from a precheck or a save.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from bs4 import BeautifulSoup

from fedtutor_client.answers.types import MOST_CODE_CHARACTERS, MOST_ERROR_CHARACTERS

LANGUAGES = {"Python": "python", "Python3": "python", "Java": "java", "C": "c"}
_CHECKED = "Submit: "
_SCORES = {"Correct": 1.0, "Incorrect": 0.0, "Partially correct": None}
_TIME_FORMATS = ("%d/%m/%y, %H:%M:%S", "%d/%m/%y, %H:%M")


class CheckedSubmission(NamedTuple):
    """One press of "Check". `step` is its row in the response history, counting from 1."""

    step: int
    time: int | None
    code: str
    score: float


class SubmittedPrograms(NamedTuple):
    """`code` is the last program, and `error` what its compiler said."""

    language: str | None
    code: str | None
    error: str | None
    earlier: list[CheckedSubmission]


def programs_in(question: Mapping[str, Any]) -> SubmittedPrograms:
    page = BeautifulSoup(question["html"], "html.parser")
    box = page.select_one(".formulation textarea.coderunner-answer")
    if box is None or question.get("state") == "gaveup":
        return SubmittedPrograms(None, None, None, [])
    code, message = _code(box.get_text()), page.select_one(".outcome pre.pre_syntax_error")
    rows = (row.find_all("td", recursive=False) for row in page.select(".history tbody tr"))
    steps = [[cell.get_text() for cell in row] for row in rows if len(row) == 5]
    earlier = [
        CheckedSubmission(
            number, _time(when, steps[-1][1], question), _code(action[len(_CHECKED) :]), score
        )
        for number, (_, when, action, state, mark) in enumerate(steps, start=1)
        if action.startswith(_CHECKED) and (score := _score(state, mark, question)) is not None
    ]
    if earlier and earlier[-1].code == code:
        earlier.pop()
    error = message.get_text()[:MOST_ERROR_CHARACTERS] if message else None
    return SubmittedPrograms(LANGUAGES.get(str(box.get("data-lang"))), code or None, error, earlier)


def _code(answer: str) -> str:
    """Return the program in an answer. The Scratchpad editor wraps it in a JSON object."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        answer = str(json.loads(answer)["answer_code"][0]).encode(errors="replace").decode()
    return answer.replace("\r\n", "\n").strip("\n")[:MOST_CODE_CHARACTERS]


def _score(state: str, mark: str, question: Mapping[str, Any]) -> float | None:
    """Return the score, from 0 to 1, of a row of the response history, or None if it has none.

    A row's mark is the best so far, less penalties, so it is used only for a partial result.
    """
    if state not in _SCORES or not float(question["maxmark"]):
        return None
    if (score := _SCORES[state]) is None:
        score = min(max(float(mark) / float(question["maxmark"]), 0.01), 0.99)
    return score


def _time(shown: str, last_shown: str, question: Mapping[str, Any]) -> int | None:
    """Return the Unix time of a row of the response history, or None if it cannot be parsed.

    The rows show no time zone, so it is computed from the last row, whose Unix time is known.
    """
    for form in _TIME_FORMATS:
        with suppress(ValueError):
            before = datetime.strptime(last_shown, form) - datetime.strptime(shown, form)
            return int(question["lastactiontime"] - before.total_seconds())
    return None
