"""The estimator's inputs: students' answers, and the evidence that they give on questions."""

from typing import NamedTuple

import numpy as np

from fedtutor_client.data.records import NONE, Records
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import UNSEEN

ANSWER = np.dtype(
    [("question", "i4"), ("skill_set", "i4"), ("mark", "f8"), ("time", "f8"), ("retry", "i4")],
    align=True,
)
"""`question` is `UNSEEN` if the answer names only skills. `mark` is from 0 to 1, or NaN for a
question that is only asked about. `retry` is `NONE` at a first try. Otherwise it counts the answers
in a row that the student has just given to the question, up to `RETRY_KINDS` - 1."""
RETRY_KINDS = 5


def float_record(*names: str) -> np.dtype[np.void]:
    """A record type whose fields, with these names, are float64."""
    return np.dtype([(name, "f8") for name in names], align=True)


EVIDENCE = np.dtype(
    [
        *(
            (name, "f8")
            for name in ("first_tries", "marks", "rest", "rest_squared", "rest_by_mark")
        ),
        *((name, "f8", (RETRY_KINDS,)) for name in ("retries", "retry_marks")),
        *((name, "f8") for name in ("partial_marks", "mark_spread")),
    ],
    align=True,
)
"""Sums over the first tries at a question or a skill. `retries` and `retry_marks` are over the
later tries, by their kind.

The *rest score* of a first try is the student's mean mark on their other first tries.
`USUAL_RATE` is subtracted from it, and from the mark in `rest_by_mark`. `partial_marks` sums the
marks that are not full, and `mark_spread` sums mark * (1 - mark). Both are zero if every answer
is right or wrong.
"""


class Answers(NamedTuple):
    """Student s has `rows[starts[s] : starts[s + 1]]`, in time order."""

    rows: Array
    """[N] of `ANSWER`."""
    starts: Array
    skill_sets: Array
    """[sets, most skills in one] padded with `NONE`, as in `Questions`."""


class Evidence(NamedTuple):
    """Three tables of `EVIDENCE`. The rows for `UNSEEN` stay zero."""

    overall: Array
    """[1]"""
    skills: Array
    questions: Array

    @classmethod
    def empty(cls, skills: int = 1, questions: int = 1) -> "Evidence":
        return cls(*(np.zeros(rows, EVIDENCE) for rows in (1, skills, questions)))

    def copy(self) -> "Evidence":
        return Evidence(*(as_matrix(table).copy().view(EVIDENCE)[:, 0] for table in self))

    def with_room_for(self, answers: Answers) -> "Evidence":
        """A copy that has a row for every skill and question of `answers`. New rows are zero."""
        skills = max(len(self.skills), answers.skill_sets.max(initial=UNSEEN) + 1)
        questions = max(len(self.questions), answers.rows["question"].max(initial=UNSEEN) + 1)
        larger = Evidence.empty(skills, questions)
        for new, old in zip(larger, self, strict=True):
            as_matrix(new)[: len(old)] = as_matrix(old)
        return larger


def as_matrix(table: Array) -> Array:
    """[rows, fields] a view of a table of `float_record`, for arithmetic on whole rows."""
    return table.view(np.float64).reshape(len(table), table.itemsize // 8)


def clip_to_feasible(sums: Array) -> Array:
    """Clip a noised table of `EVIDENCE`, in place, to sums that real answers could give."""
    for count, marks in ("first_tries", "marks"), ("retries", "retry_marks"):
        sums[count] = sums[count].clip(min=0)
        sums[marks] = sums[marks].clip(0, sums[count])
    sums["rest"] = sums["rest"].clip(-sums["first_tries"], sums["first_tries"])
    least = sums["rest"] ** 2 / sums["first_tries"].clip(min=1e-9)
    sums["rest_squared"] = sums["rest_squared"].clip(min=least)
    return sums


def answers_in(records: Records) -> Answers:
    """The records as the filter's input, numbered so that each of the school's ids has a row."""
    questions = records.as_numbered_at_school().questions
    is_program = (records.program != NONE) | ~np.isnan(records.compiled)
    mark = marks_of(records.correct, records.score, is_program)
    rows = answer_rows(records.student, questions.problem, questions.skill_set, mark, records.time)
    return Answers(rows, records.starts.astype(np.int64), questions.skill_sets)


def marks_of(correct: Array, score: Array, is_program: Array) -> Array:
    """[N] the score where there is one, and otherwise 1 or 0. A program is solved or not."""
    # An export holds scores in single precision, and the journal in double.
    rounded = score.astype(np.float32).astype(np.float64).round(6)
    return np.where(np.isnan(score) | is_program, correct, rounded)


def answer_rows(
    student: Array, question: Array, skill_set: Array, mark: Array, time: Array
) -> Array:
    """[N] of `ANSWER`, from columns in which each student's answers are in time order."""
    rows = np.zeros(len(student), ANSWER)
    rows["question"], rows["skill_set"] = question, skill_set
    rows["mark"], rows["time"] = mark, time
    rows["retry"] = retries_of(student, question, ~np.isnan(mark))
    return rows


def retries_of(student: Array, question: Array, is_answer: Array) -> Array:
    """[N] the `retry` of `ANSWER`."""
    place = np.arange(len(student))
    earlier = np.where(question == UNSEEN, NONE, previous_in_group(student, question, is_answer))
    answers_before = is_answer.cumsum() - is_answer
    goes_on = (earlier != NONE) & (answers_before[earlier] == answers_before - 1)
    run_start = np.maximum.accumulate(np.where(is_answer & ~goes_on, place, 0))
    in_a_row = np.where(goes_on, answers_before - answers_before[run_start[earlier]], 0)
    return np.where(earlier == NONE, NONE, in_a_row.clip(max=RETRY_KINDS - 1))


def previous_in_group(student: Array, group: Array, is_answer: Array) -> Array:
    """[N] the row of the student's latest earlier answer in the same group, or `NONE`."""
    key = (student.astype(np.int64) << 32) + group
    order = key.argsort(kind="stable")
    latest = np.maximum.accumulate(np.where(is_answer[order], np.arange(len(key)), NONE))
    candidate, previous = order[latest[:-1]], np.full(len(key), NONE)
    is_found = (latest[:-1] != NONE) & (key[candidate] == key[order[1:]])
    previous[order[1:]] = np.where(is_found, candidate, NONE)
    return previous
