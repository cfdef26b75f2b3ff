"""The sheet of raw data in a Kahoot report."""

from fedtutor_client.data.formats.quizzes import LongLayout
from fedtutor_client.data.parsing.cells import Rows
from fedtutor_client.data.parsing.sheets import Sheet

NAMES = {"name": "Player Players", "problem": "Question_Number", "wording": "Question"}
NAMES |= {"correct": "Correct_/_Incorrect", "key": "Correct_Answers", "response": "Answer"}


def reader(sheet: Sheet) -> LongLayout | None:
    found = LongLayout("kahoot", NAMES, _prepare, sheet.title.removesuffix(f"/{sheet.tab}"))
    return found if sheet.has("Question Number", "Correct Answers", "Correct / Incorrect") else None


def _prepare(rows: Rows) -> None:
    for key in rows.present_columns("key"):
        rows.drop(key.is_one_of("", "-"), "a poll")
