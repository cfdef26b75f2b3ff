"""Canvas's Student Analysis, of a Classic quiz in any language or of a New Quiz."""

import re
from functools import partial

import numpy as np

from fedtutor_client.data.formats.quizzes import DATE, NUMBER, Question, Wide, by_text
from fedtutor_client.data.parsing.cells import Rows, joined
from fedtutor_client.data.parsing.sheets import Sheet

NAMES = {"student": "id", "number": "sis_id", "name": "name", "wrong": "n_incorrect"}
NAMES |= {"class": "section SectionNames", "sections": "section_id SectionIDs", "order": "attempt"}
NAMES["time"] = "submitted"
# The place of the section, by how many columns come before the questions. Some are optional.
_SECTION = {5: 2, 6: 2, 7: 3, 8: 3, 9: 4}


def reader(sheet: Sheet) -> Wide | None:
    quiz = re.sub(r"( Quiz)? Student Analysis Report.*", "", sheet.title)
    return _classic(sheet, quiz) or _new(sheet, quiz)


def _classic(sheet: Sheet, quiz: str) -> Wide | None:
    """A question is `ID: text` and its full marks. Last come `n correct`, `n incorrect`, ..."""
    asked = (re.match(r"(?s)(\d{1,30}):(.*)", name) for name in sheet.header[2:-3])
    questions = [
        Question(found[1], at, re.sub(r"(?<=\.\d)\.\d+$", "", sheet.header[at]), found[2].strip())
        for at, found in enumerate(asked, start=3)  # pandas saves a second 1.0 as 1.0.1.
        if found
    ]
    if not any(re.fullmatch(NUMBER, question.most) for question in questions):
        return None
    lead = questions[0].position - 1
    more = {"lead": [*range(lead)], "time": DATE, "wrong": questions[-1].position + 2}
    more["response"] = [one.position - 1 for one in questions]
    # An anonymous quiz has at most five columns there, and the second is the section's id.
    if not sheet.has("section") and lead in _SECTION and (lead > 5 or sheet.has("id")):
        more |= {"name": 0, "student": 1, "class": _SECTION[lead], "sections": _SECTION[lead] + 1}
    full_marks = {at for at, name in enumerate(sheet.header) if re.fullmatch(NUMBER, name)}
    unread = [at - 1 for at in sorted(full_marks - {one.position for one in questions})]
    prepare = partial(_prepare, questions)
    return Wide("canvas", NAMES, questions, more, prepare, quiz, "canvas", unread)


def _prepare(questions: list[Question], rows: Rows) -> None:
    """An essay that awaits grading has 0, like a wrong answer, but is not counted among those."""
    _first_section(rows)
    marks, labels = rows["marks"], np.array([question.id for question in questions])
    zero = (marks.numbers() == 0) & [bool(question.most.strip("0.,")) for question in questions]
    spare = np.nan_to_num(zero.sum(1) - rows["wrong"].numbers()).clip(0)
    certain = zero & (spare == zero.sum(1))[:, None]

    def guess() -> list[str]:
        """Then come those whose zeros are least often all counted as wrong."""
        likely = np.lexsort((-zero[spare > 0].sum(0), zero[spare == 0].sum(0), ~certain.any(0)))
        most = max(int(spare.max(initial=0)), certain.any(0).sum())
        return [questions[at].id for at in sorted(likely[:most])]

    by_hand = np.isin(labels, marks.choices.choose("graded by hand", guess, []))
    rows.columns["marks"] = marks.without(certain | (zero & by_hand & (spare > 0)[:, None]))


def _new(sheet: Sheet, quiz: str) -> Wide | None:
    """A question is `ItemID`, `ItemType`, its text, `EarnedPoints` and `Status`."""
    keys = [key.rstrip("0123456789") for key in sheet.keys]  # pandas numbers those that recur.
    marks = [at for at in range(1, len(keys)) if keys[at : at + 2] == ["earnedpoints", "status"]]

    def prepare(rows: Rows) -> None:
        _first_section(rows)
        waiting = rows["status"].texts.str.match(r"(?i)(not|un).?graded|waiting|pending|needs")
        rows.columns["marks"] = rows["marks"].without(rows["status"].cells(waiting))

    questions = [by_text(sheet.header[at - 1], at) for at in marks]
    more = {"status": [at + 1 for at in marks], "response": [at - 1 for at in marks]}
    found = Wide("canvas-new-quizzes", NAMES, questions, more, prepare, quiz, takes_highest=True)
    return found if marks else None


def _first_section(rows: Rows) -> None:
    """Canvas lists a student's sections and their ids between commas. A name may hold one too."""
    if "class" in rows and "sections" in rows:
        rows.columns["class"] = joined(
            rows.some("class", "sections"),
            lambda names, ids: names.split(",")[0] if names.count(",") == ids.count(",") else names,
        )
