"""Feeds a school's answers to a model's tracker, and remembers which it has read."""

import math
from collections.abc import Container, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fedtutor_client.data.records import Numbering, QuestionIds, Records
from fedtutor_client.tutoring.answer_table import AnswerTable
from fedtutor_client.tutoring.course.skills import Course
from fedtutor_client.tutoring.snapshot import Snapshot
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.syncs import QUESTIONS, SKILLS

if TYPE_CHECKING:
    from fedtutor_client.models.contract import Model


class TrackedSchool:
    """A model's tracker that has read a school's answers. It is not thread-safe."""

    def __init__(self, model: "Model", snapshot: Snapshot) -> None:
        self._tracker, self._numbering = model.tracker(), Numbering(model.catalogue)
        self._course, self._own_problems = snapshot.course, _own_problems(snapshot.course)
        asked = (snapshot.course.as_model_question(*kind[:2]) for kind in snapshot.course.kinds)
        self._numbering.questions(sorted(asked, key=lambda each: each[0] or ""), answered=True)
        self._read: dict[str, tuple[int, float, float]] = {}
        """By student: how many answers the model has read, and the last one's moment and time."""
        self._add(snapshot, dict.fromkeys(snapshot.tables, 0))
        self.refresh(snapshot)

    def refresh(self, snapshot: Snapshot) -> None:
        """Give the tracker the ledger's evidence, even on questions that the school has not set."""
        ledger, other_ids = snapshot.setting.ledger, snapshot.course.ledger_ids()
        self._numbering.reserve(ledger.ids(SKILLS), ledger.ids(QUESTIONS))
        skills, problems = self._numbering.skills, self._numbering.problems
        self._tracker.refresh(lambda base: ledger.laid_over(base, skills, problems, other_ids))

    def is_numbered_for(self, course: Course) -> bool:
        """Return whether the tracker's numbering of problems is still valid for `course`.

        The school's own problems are numbered in the order of their ids, as in training. So the
        numbering is invalid once that set of problems changes.
        """
        if course is not self._course and _own_problems(course) == self._own_problems:
            self._course = course
        return course is self._course

    def update(
        self, snapshot: Snapshot, students: Sequence[str], rewritten: Container[str]
    ) -> None:
        """Give the tracker the new answers of `students`, and all answers of the `rewritten`."""
        self._add(snapshot, {s: self._kept_answers(snapshot, s, s in rewritten) for s in students})

    def chances(self, student: str, questions: Sequence[QuestionIds], time: float) -> Array:
        """See `LiveModel.chances`."""
        time = self._read[student][2] if math.isnan(time) and student in self._read else time
        numbered = self._numbering.questions(questions)
        chances: Array = self._tracker.chances([student], numbered, np.array([time]))[0]
        return chances

    def _kept_answers(self, snapshot: Snapshot, student: str, is_rewritten: bool) -> int:
        """Return how many of the student's answers the tracker need not read again.

        If an answer that it has read was changed, or a new one is not later than those, the tracker
        forgets the student and the result is 0.
        """
        count, moment, _ = self._read.pop(student, (0, 0, 0))
        if count and (is_rewritten or snapshot.tables[student]["time"][count] <= moment):
            self._tracker.forget(student)
            return 0
        return count

    def _add(self, snapshot: Snapshot, skipped: dict[str, int]) -> None:
        """Give the tracker each student's answers, except the first `skipped[student]`."""
        table = snapshot.answers_of_students(sorted(skipped))
        if not len(table):
            return
        is_new = (
            table.earlier_answer_count
            >= np.array([skipped[student] for student in table.students])[table.student]
        )
        self._tracker.add(self._records(table, np.flatnonzero(is_new)))
        last = table.starts[1:] - 1
        columns = table.earlier_answer_count[last] + 1, table["moment"][last], table["time"][last]
        self._read.update(
            zip(table.students, zip(*(c.tolist() for c in columns), strict=True), strict=True)
        )

    def _records(self, table: AnswerTable, rows: Array) -> Records:
        course, student, time = table.course, table.student[rows], table["time"][rows]
        kind, kinds = table.kind[rows], course.kinds
        place, used = pd.factorize(kind)
        asked = [course.as_model_question(*kinds[number][:2]) for number in used.tolist()]
        questions = self._numbering.questions(asked, answered=True)
        program, programs = pd.factorize(table["code"][rows])
        return Records(
            students=table.students,
            starts=student.searchsorted(np.arange(len(table.students) + 1)),
            questions=questions.take(place),
            correct=table["correct"][rows] > 0,
            time=time,
            score=table["score"][rows].astype(np.float32),
            compiled=table["compiled"][rows].astype(np.float32),
            program=program.astype(np.int32),
            programs=programs.tolist(),
            language=course.language,
        )


def _own_problems(course: Course) -> list[str]:
    """Return the ids of the problems that have answers and are not in the model's catalogue."""
    asked = {course.as_model_question(kind.problem, None)[0] for kind in course.kinds}
    return sorted(each for each in asked if each and each not in course.sources.catalogue.problems)
