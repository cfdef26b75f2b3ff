"""Canvas's Student Analysis, of a Classic quiz in any language or of a New Quiz."""

import re
from functools import partial

import numpy as np

from fedtutor_client.data.formats.quizzes import (
    DATE,
    NUMBER,
    QuestionColumn,
    WideLayout,
    question_from_text,
)
from fedtutor_client.data.parsing.cells import Rows, join_columns
from fedtutor_client.data.parsing.sheets import Sheet

NAMES = {"student": "id", "number": "sis_id", "name": "name", "wrong": "n_incorrect"}
NAMES |= {"class": "section SectionNames", "sections": "section_id SectionIDs", "order": "attempt"}
NAMES["time"] = "submitted"
# Maps the number of columns before the questions to the position of the section's column. The
# number varies because some of those columns are optional.
_SECTION_POSITION = {5: 2, 6: 2, 7: 3, 8: 3, 9: 4}


def reader(sheet: Sheet) -> WideLayout | None:
    quiz = re.sub(r"( Quiz)? Student Analysis Report.*", "", sheet.title)
    return _classic_quiz(sheet, quiz) or _new_quiz(sheet, quiz)


def _classic_quiz(sheet: Sheet, quiz: str) -> WideLayout | None:
    """Each question has two headers: `ID: text`, and then its full marks.

    After the questions come `n correct`, `n incorrect` and the score.
    """
    asked = (re.match(r"(?s)(\d{1,30}):(.*)", name) for name in sheet.header[2:-3])
    questions = [
        QuestionColumn(
            found[1], at, re.sub(r"(?<=\.\d)\.\d+$", "", sheet.header[at]), found[2].strip()
        )
        for at, found in enumerate(asked, start=3)  # pandas saves a second 1.0 as 1.0.1.
        if found
    ]
    if not any(re.fullmatch(NUMBER, question.most) for question in questions):
        return None
    lead = questions[0].position - 1
    more = {"lead": [*range(lead)], "time": DATE, "wrong": questions[-1].position + 2}
    more["response"] = [one.position - 1 for one in questions]
    # An anonymous quiz has at most five columns before the questions, and its second column is the
    # section's id, not a student's.
    if not sheet.has("section") and lead in _SECTION_POSITION and (lead > 5 or sheet.has("id")):
        more |= {
            "name": 0,
            "student": 1,
            "class": _SECTION_POSITION[lead],
            "sections": _SECTION_POSITION[lead] + 1,
        }
    full_marks = {at for at, name in enumerate(sheet.header) if re.fullmatch(NUMBER, name)}
    unread = [at - 1 for at in sorted(full_marks - {one.position for one in questions})]
    prepare = partial(_prepare, questions)
    return WideLayout("canvas", NAMES, questions, more, prepare, quiz, "canvas", unread)


def _prepare(questions: list[QuestionColumn], rows: Rows) -> None:
    """Blank the marks of essays that await grading.

    Canvas gives such an essay 0, like a wrong answer, but does not count it in `n incorrect`.
    """
    _keep_first_section(rows)
    marks, labels = rows["marks"], np.array([question.id for question in questions])
    zero = (marks.numbers() == 0) & [bool(question.most.strip("0.,")) for question in questions]
    ungraded_count = np.nan_to_num(zero.sum(1) - rows["wrong"].numbers()).clip(0)
    surely_ungraded = zero & (ungraded_count == zero.sum(1))[:, None]

    def guess() -> list[str]:
        """Return the ids of the questions that are most likely graded by hand.

        Questions with a zero that is certainly ungraded come first. Next come those with the fewest
        zeros in rows where every zero is counted as incorrect.
        """
        likely = np.lexsort(
            (
                -zero[ungraded_count > 0].sum(0),
                zero[ungraded_count == 0].sum(0),
                ~surely_ungraded.any(0),
            )
        )
        most = max(int(ungraded_count.max(initial=0)), surely_ungraded.any(0).sum())
        return [questions[at].id for at in sorted(likely[:most])]

    by_hand = np.isin(labels, marks.choices.choose("graded by hand", guess, []))
    rows.columns["marks"] = marks.with_cells_blanked(
        surely_ungraded | (zero & by_hand & (ungraded_count > 0)[:, None])
    )


def _new_quiz(sheet: Sheet, quiz: str) -> WideLayout | None:
    """Each question has the columns `ItemID`, `ItemType`, its text, `EarnedPoints` and `Status`."""
    keys = [key.rstrip("0123456789") for key in sheet.keys]  # pandas numbers repeated headers.
    marks = [at for at in range(1, len(keys)) if keys[at : at + 2] == ["earnedpoints", "status"]]

    def prepare(rows: Rows) -> None:
        _keep_first_section(rows)
        waiting = rows["status"].texts.str.match(r"(?i)(not|un).?graded|waiting|pending|needs")
        rows.columns["marks"] = rows["marks"].with_cells_blanked(rows["status"].per_cell(waiting))

    questions = [question_from_text(sheet.header[at - 1], at) for at in marks]
    more = {"status": [at + 1 for at in marks], "response": [at - 1 for at in marks]}
    found = WideLayout(
        "canvas-new-quizzes", NAMES, questions, more, prepare, quiz, takes_highest=True
    )
    return found if marks else None


def _keep_first_section(rows: Rows) -> None:
    """Keep only each student's first section.

    Canvas separates sections, and their ids, with commas. A section's name may contain a comma too,
    so the names are split only if they have as many commas as the ids.
    """
    if "class" in rows and "sections" in rows:
        rows.columns["class"] = join_columns(
            rows.present_columns("class", "sections"),
            lambda names, ids: names.split(",")[0] if names.count(",") == ids.count(",") else names,
        )
