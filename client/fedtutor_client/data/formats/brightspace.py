"""Brightspace's Attempt Details, which have a row for each option of each question."""

from fedtutor_client.data.drafts.assembly import MERGED_ROW_REASON
from fedtutor_client.data.formats.quizzes import NAME_AND_CLASS_HEADERS, LongLayout
from fedtutor_client.data.parsing.cells import Rows
from fedtutor_client.data.parsing.sheets import Sheet

NAMES = NAME_AND_CLASS_HEADERS | {
    "student": "Username",
    "number": "Org_Defined_ID",
    "class": "Class",
}
NAMES |= {"order": "Attempt_#", "time": "Attempt_End", "problem": "Q_#", "wording": "Q_Text"}
NAMES |= {"score": "Score", "max_score": "Out_Of"}


def reader(sheet: Sheet) -> LongLayout | None:
    found = LongLayout("brightspace", NAMES, _prepare, sheet.title.split(" - Attempt Details")[0])
    return found if sheet.has("Attempt #", "Q #", "Q Type", "Score", "Out Of") else None


def _prepare(rows: Rows) -> None:
    """Keep one row for each question of a sitting: the one with the highest mark."""
    rows.drop(rows["problem"].blank, "not a question")
    best_first = (-rows["score"].numbers()).argsort(kind="stable")
    rows.drop(
        rows.count_earlier_duplicates("student", "order", "problem", by=best_first) > 0,
        MERGED_ROW_REASON,
    )
