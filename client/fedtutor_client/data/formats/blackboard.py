"""Blackboard's results of a test. The download "by user" numbers each question's columns."""

from fedtutor_client.data.formats.quizzes import PEOPLE, Long
from fedtutor_client.data.parsing.cells import Rows, first_filled
from fedtutor_client.data.parsing.sheets import Sheet

NAMES = PEOPLE | {"student": "Username", "order": "Attempt", "time": "Date Attempt_Date"}
_ACROSS = {"problem": "Question ID", "wording": "Question", "max_score": "Possible Points"}
_ACROSS |= {"score": "Auto Score", "manual": "Manual Score"}


def reader(sheet: Sheet) -> Long | None:
    ends = [key.removeprefix("autoscore") for key in sheet.keys if key.startswith("autoscore")]
    ends.sort(key=lambda end: (len(end), end))
    if not ends or not all(sheet.has(name + end) for name in _ACROSS.values() for end in ends):
        return None
    across = {to: [sheet.require(f"{name} {n}") for n in ends] for to, name in _ACROSS.items()}
    if all(sheet.has(f"Answer {end}") for end in ends):
        across["response"] = [sheet.require(f"Answer {end}") for end in ends]
    return Long("blackboard", NAMES, _prepare, across=across)


def _prepare(rows: Rows) -> None:
    """A teacher's mark wins. Words, such as "Needs Grading", are no mark."""
    score = first_filled(rows.some("manual", "score"))
    rows.columns["score"] = score.mapped(lambda cell: cell * any(map(str.isdigit, cell)))
