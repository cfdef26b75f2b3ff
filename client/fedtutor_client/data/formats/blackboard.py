"""Blackboard's results of a test. The download "by user" numbers each question's columns."""

from fedtutor_client.data.formats.quizzes import NAME_AND_CLASS_HEADERS, LongLayout
from fedtutor_client.data.parsing.cells import Rows, first_filled
from fedtutor_client.data.parsing.sheets import Sheet

NAMES = NAME_AND_CLASS_HEADERS | {
    "student": "Username",
    "order": "Attempt",
    "time": "Date Attempt_Date",
}
_HEADERS_PER_QUESTION = {
    "problem": "Question ID",
    "wording": "Question",
    "max_score": "Possible Points",
}
_HEADERS_PER_QUESTION |= {"score": "Auto Score", "manual": "Manual Score"}


def reader(sheet: Sheet) -> LongLayout | None:
    suffixes = [key.removeprefix("autoscore") for key in sheet.keys if key.startswith("autoscore")]
    suffixes.sort(key=lambda suffix: (len(suffix), suffix))
    if not suffixes or not all(
        sheet.has(name + suffix) for name in _HEADERS_PER_QUESTION.values() for suffix in suffixes
    ):
        return None
    across = {
        to: [sheet.require(f"{name} {n}") for n in suffixes]
        for to, name in _HEADERS_PER_QUESTION.items()
    }
    if all(sheet.has(f"Answer {suffix}") for suffix in suffixes):
        across["response"] = [sheet.require(f"Answer {suffix}") for suffix in suffixes]
    return LongLayout("blackboard", NAMES, _prepare, across=across)


def _prepare(rows: Rows) -> None:
    """Prefer a teacher's mark to the automatic one. Words, such as "Needs Grading", are no mark."""
    score = first_filled(rows.present_columns("manual", "score"))
    rows.columns["score"] = score.mapped(lambda cell: cell * any(map(str.isdigit, cell)))
