"""PrairieLearn's downloads of an assessment's submissions or instance questions."""

from fedtutor_client.data.formats.quizzes import LongLayout
from fedtutor_client.data.parsing import ids
from fedtutor_client.data.parsing.cells import Rows
from fedtutor_client.data.parsing.sheets import Sheet

NAMES = {"student": "UID SubmitStudent", "name": "Name", "role": "Role", "problem": "Question"}
NAMES |= {"assignment": "Assessment", "answer": "submission_id", "time": "Submission_date Date"}
# "Max points" is not read: it is the maximum of the question's accumulated points, whereas a
# submission's score runs from 0 to 1.
NAMES |= {"score": "Score Highest_submission_score", "tries": "Number_attempts"}


def reader(sheet: Sheet) -> LongLayout | None:
    fits = sheet.has("Assessment instance", "Question", "Question instance")
    return LongLayout("prairielearn", NAMES, _prepare) if fits else None


def _prepare(rows: Rows) -> None:
    for role in rows.present_columns("role"):
        rows.drop(role.is_one_of("staff", "instructor", "ta"), "not a student")
    for tries in rows.present_columns("tries"):
        rows.drop(tries.numbers() == 0, "not attempted")
    rows.columns["made_problem"] = ids.checked_shareable_ids(rows["problem"])
