"""A trained model in use at a school: its evidence from other schools, and its predictions."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fedtutor_client.data.records import QuestionIds, look_up
from fedtutor_client.estimation.evidence import Evidence, as_matrix
from fedtutor_client.estimation.federation import federation_evidence
from fedtutor_client.tutoring.course.skills import Course
from fedtutor_client.tutoring.snapshot import Snapshot
from fedtutor_client.tutoring.tracked_school import TrackedSchool
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import UNSEEN
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.protocol.syncs import QUESTIONS
from fedtutor_common.settings.plugins import spec_for

if TYPE_CHECKING:
    from fedtutor_client.models.contract import Model

STUDENTS_PER_UPDATE_BATCH = 25
"""How many students are updated each time that the lock is held. A reader may wait that long."""
MODEL_PRIOR_ANSWERS = 10
"""If a model stores no evidence, its prediction for a question counts as this many answers."""


class LiveModel:
    """A stored model that is kept up to date with one school's answers. It is thread-safe.

    torch is imported, and the school's answers are read, only when a chance is first needed.
    """

    def __init__(self, stored: ModelFile) -> None:
        self._stored, self._lock = stored, threading.RLock()
        self._tracked: TrackedSchool | None = None

    @property
    def has_read_answers(self) -> bool:
        """Whether the school's answers have been read. If so, call `follow` after every change."""
        return self._tracked is not None

    def evidence_for(self, course: Course) -> Evidence:
        """Return the model's evidence from other schools on the course's skills and problems."""
        evidence, known = Evidence.empty(len(course.skills), len(course.problems)), self._evidence
        catalogue = self._stored.info.catalogue
        asked = [
            course.as_model_question(problem.cell or None, problem.tags)
            for problem in course.problems
        ]
        problems = np.array([catalogue.problem_index.get(name or "", UNSEEN) for name, _ in asked])
        if known is not None:
            skills = [catalogue.skill_index.get(skill, UNSEEN) for skill in course.skills]
            places = np.zeros(1, np.int64), np.array(skills), problems
            for new, old, rows in zip(evidence, known, places, strict=True):
                as_matrix(new)[:] = as_matrix(old)[rows]
        elif problems.any() and not self._model.spec.predicts_mastery:
            rows = np.flatnonzero(problems)
            with self._lock_and_limit_threads():
                questions = look_up([asked[row] for row in rows.tolist()], catalogue)
                chances = self._model.tracker().chances([""], questions, np.full(1, np.nan))[0]
            evidence.questions["first_tries"][rows] = MODEL_PRIOR_ANSWERS
            evidence.questions["marks"][rows] = MODEL_PRIOR_ANSWERS * chances
        return evidence

    def load(self) -> None:
        """Import torch and make the model. Raises `InputError` if it cannot be used."""
        with self._lock:
            _ = self._model

    def read_all_answers(self, snapshot: Snapshot) -> None:
        """Give the model all of the school's answers, unless it already has them."""
        if not self.has_read_answers:
            with self._lock_and_limit_threads():
                self._tracked = TrackedSchool(self._model, snapshot)

    def apply_changed_answers(
        self, snapshot: Snapshot, added: set[str], rewritten: set[str]
    ) -> None:
        """Update the model with the answers that have changed.

        Args:
            snapshot: The school's state after the changes.
            added: The students who have new answers.
            rewritten: The students whose earlier answers were changed or removed.
        """
        assert self._tracked
        if self._model.spec.counts_own_ids and not self._tracked.is_numbered_for(snapshot.course):
            # Readers use the old tracker until the new one is built.
            self._tracked = TrackedSchool(self._model, snapshot)
            return
        changed = sorted(added | rewritten)
        for start in range(0, len(changed), STUDENTS_PER_UPDATE_BATCH):
            with self._lock_and_limit_threads():
                self._tracked.update(
                    snapshot, changed[start : start + STUDENTS_PER_UPDATE_BATCH], rewritten
                )

    def refresh(self, snapshot: Snapshot) -> None:
        """Give the model the new evidence from the ledger that `snapshot` has."""
        if self._tracked:
            with self._lock_and_limit_threads():
                self._tracked.refresh(snapshot)

    def chances(self, student: str, questions: Sequence[QuestionIds], time: float) -> Array:
        """Return the student's chance of a right answer to each question, if it came next.

        `time` is when they would answer, in Unix seconds. NaN means straight after their latest
        answer.
        """
        assert self._tracked
        with self._lock_and_limit_threads():
            return self._tracked.chances(student, questions, time)

    @cached_property
    def _evidence(self) -> Evidence | None:
        settings, statistics = self._stored.info.settings, self._stored.statistics
        if QUESTIONS in statistics and settings.model_version <= spec_for(settings).version:
            return federation_evidence(statistics, noised=settings.noised)
        return None

    @cached_property
    def _model(self) -> "Model":
        from fedtutor_client.models.building import restore

        return restore(self._stored)

    @contextmanager
    def _lock_and_limit_threads(self) -> Iterator[None]:
        from fedtutor_client.models.torch_state import using_threads

        with self._lock, using_threads(self._stored.info.settings.threads):
            yield
