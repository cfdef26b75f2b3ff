"""A school's model: the other schools' evidence in it, and its own chances."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fedtutor_client.data.records import Asked, look_up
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

STUDENTS_TOGETHER = 25
"""A reader may have to wait while so many are brought up to date."""
MODELS_WORTH = 10
"""What the chance of a model without evidence of its own counts for, in answers."""


class LiveModel:
    """A stored model, kept up with one school. Threads may share it.

    torch is imported, and the school's answers are read, only when a chance is first needed.
    """

    def __init__(self, stored: ModelFile) -> None:
        self._stored, self._lock = stored, threading.RLock()
        self._tracked: TrackedSchool | None = None

    @property
    def has_begun(self) -> bool:
        """Whether it has read the school's answers. From then on, it must `follow` every change."""
        return self._tracked is not None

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
                self._tracked = TrackedSchool(self._model, snapshot)

    def follow(self, snapshot: Snapshot, added: set[str], rewritten: set[str]) -> None:
        """In `snapshot`, some students have had answers `added`, and some changed or taken away."""
        assert self._tracked
        if self._model.spec.counts_own_ids and not self._tracked.is_numbered_for(snapshot.course):
            self._tracked = TrackedSchool(self._model, snapshot)  # The old one answers meanwhile.
            return
        changed = sorted(added | rewritten)
        for start in range(0, len(changed), STUDENTS_TOGETHER):
            with self._using():
                self._tracked.update(
                    snapshot, changed[start : start + STUDENTS_TOGETHER], rewritten
                )

    def refresh(self, snapshot: Snapshot) -> None:
        """`snapshot` has new evidence from the ledger."""
        if self._tracked:
            with self._using():
                self._tracked.refresh(snapshot)

    def chances(self, student: str, questions: Sequence[Asked], time: float) -> Array:
        """Of a right answer to each, were it the student's next at `time`, or else straight after
        their latest answer."""
        assert self._tracked
        with self._using():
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
    def _using(self) -> Iterator[None]:
        from fedtutor_client.models.isolation import using_threads

        with self._lock, using_threads(self._stored.info.settings.threads):
            yield
