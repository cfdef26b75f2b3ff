"""What a model makes of the school's answers. Nothing else calls the model or holds its state."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fedtutor_client.data.records import Asked, Numbering, Records, look_up, turns
from fedtutor_client.estimation.evidence import Evidence, as_matrix
from fedtutor_client.estimation.federation import QUESTIONS, federation_evidence
from fedtutor_client.models.tracking import Tracker
from fedtutor_client.tutoring.answer_table import AnswerTable
from fedtutor_client.tutoring.course.skills import Course
from fedtutor_client.tutoring.snapshot import Snapshot
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import UNSEEN
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.settings.plugins import spec_for

if TYPE_CHECKING:
    from fedtutor_client.models.contract import Model

STUDENTS_TOGETHER = 25
"""A reader may have to wait while so many are brought up to date."""
MODELS_WORTH = 10
"""What the chance of a model without evidence of its own counts for, in answers."""


class LiveModel:
    """A stored model, kept up with one school. Threads may share it.

    torch is imported, and the school's answers are read, only when a chance is first needed.
    """

    def __init__(self, stored: ModelFile) -> None:
        self._stored, self._numbering = stored, Numbering(stored.info.catalogue)
        self._lock = threading.RLock()
        self._tracker: Tracker
        self._read: dict[str, tuple[int, float, float]] = {}
        """By student: how many answers the model has read, and the last one's moment and time."""
        self.has_begun = False
        """Whether it has read the school's answers. From then on, it must `follow` every change."""

    def evidence_for(self, course: Course) -> Evidence:
        """What the other schools know of the course's skills and problems."""
        evidence, known = Evidence.empty(len(course.skills), len(course.problems)), self._evidence
        catalogue = self._stored.info.catalogue
        asked = [course.asked(problem.cell or None, problem.tags) for problem in course.problems]
        problems = np.array([catalogue.problem_index.get(name or "", UNSEEN) for name, _ in asked])
        if known is not None:
            skills = [catalogue.skill_index.get(skill, UNSEEN) for skill in course.skills]
            places = np.zeros(1, np.int64), np.array(skills), problems
            for new, old, rows in zip(evidence, known, places, strict=True):
                as_matrix(new)[:] = as_matrix(old)[rows]
        elif problems.any() and not self._model.spec.predicts_mastery:
            rows = np.flatnonzero(problems)
            with self._using():
                questions = look_up([asked[row] for row in rows.tolist()], catalogue)
                chances = self._model.tracker().chances([""], questions, np.full(1, np.nan))[0]
            evidence.questions["first_tries"][rows] = MODELS_WORTH
            evidence.questions["marks"][rows] = MODELS_WORTH * chances
        return evidence

    def load(self) -> None:
        """Import torch and make the model. Raises `InputError` if it cannot be used."""
        with self._lock:
            _ = self._model

    def begin(self, snapshot: Snapshot) -> None:
        """Read the whole school, unless that is done."""
        if not self.has_begun:
            with self._using():
                self._tracker = self._model.tracker()
                self._add(snapshot, dict.fromkeys(snapshot.tables, 0))
            self.has_begun = True

    def follow(self, snapshot: Snapshot, added: set[str], rewritten: set[str]) -> None:
        """In `snapshot`, some students have had answers `added`, and some changed or taken away."""
        changed = sorted(added | rewritten)
        for start in range(0, len(changed), STUDENTS_TOGETHER):
            with self._using():
                kept = {
                    student: self._kept_answers(snapshot, student, student in rewritten)
                    for student in changed[start : start + STUDENTS_TOGETHER]
                }
                self._add(snapshot, kept)

    def chances(self, student: str, questions: Sequence[Asked], time: float) -> Array:
        """Of a right answer to each, were it the student's next at `time`, or else straight after
        their latest answer."""
        with self._using():
            time = self._read[student][2] if math.isnan(time) and student in self._read else time
            numbered = self._numbering.questions(questions)
            chances: Array = self._tracker.chances([student], numbered, np.array([time]))[0]
        return chances

    @cached_property
    def _evidence(self) -> Evidence | None:
        settings, statistics = self._stored.info.settings, self._stored.statistics
        if QUESTIONS in statistics and settings.model_version == spec_for(settings).version:
            return federation_evidence(statistics, noised=settings.noised)
        return None

    @cached_property
    def _model(self) -> "Model":
        from fedtutor_client.models.building import restore

        return restore(self._stored)

    @contextmanager
    def _using(self) -> Iterator[None]:
        from fedtutor_client.models.isolation import using_threads

        with self._lock, using_threads(self._stored.info.settings.threads):
            yield

    def _kept_answers(self, snapshot: Snapshot, student: str, is_rewritten: bool) -> int:
        """How many of the student's answers still stand as the model read them. Unless that is all
        of them, the model forgets the student."""
        count, moment, _ = self._read.pop(student, (0, 0, 0))
        if count and (is_rewritten or snapshot.tables[student]["time"][count] <= moment):
            self._tracker.forget(student)
            return 0
        return count

    def _add(self, snapshot: Snapshot, skipped: dict[str, int]) -> None:
        """Give the tracker each student's answers but for so many first ones."""
        table = snapshot.table_of(sorted(skipped))
        if not len(table):
            return
        is_new = (
            table.place >= np.array([skipped[student] for student in table.students])[table.student]
        )
        self._tracker.add(self._records(table, np.flatnonzero(is_new)))
        last = table.starts[1:] - 1
        columns = table.place[last] + 1, table["moment"][last], table["time"][last]
        self._read.update(
            zip(table.students, zip(*(c.tolist() for c in columns), strict=True), strict=True)
        )

    def _records(self, table: AnswerTable, rows: Array) -> Records:
        course, student, time = table.course, table.student[rows], table["time"][rows]
        kind, kinds = table.kind[rows], course.kinds
        # The school's own ids are numbered in the order that `encode` gives them.
        order = pd.unique(kind[turns(student, time).argsort()]).tolist()
        asked = {number: course.asked(*kinds[number][:2]) for number in order}
        if np.isnan(time).all():
            order.sort(key=lambda number: asked[number][0] or "")
        questions = self._numbering.questions([asked[number] for number in order], answered=True)
        place = np.zeros(len(kinds), np.int64)
        place[order] = np.arange(len(order))
        program, programs = pd.factorize(table["code"][rows])
        return Records(
            students=table.students,
            starts=student.searchsorted(np.arange(len(table.students) + 1)),
            questions=questions.take(place[kind]),
            correct=table["correct"][rows] > 0,
            time=time,
            score=table["score"][rows].astype(np.float32),
            compiled=table["compiled"][rows].astype(np.float32),
            program=program.astype(np.int32),
            programs=programs.tolist(),
            language=course.language,
        )
