"""What a model makes of the school's answers. Nothing else calls the model or holds its state."""

import math
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fedtutor_client.answers.rows import Question, Row
from fedtutor_client.data.records import (
    NONE,
    Asked,
    Numbering,
    Records,
    encode,
    shared_id,
    turns,
)
from fedtutor_client.data.table import SKILL_SEPARATOR, Attempts
from fedtutor_client.models.tracking import Tracker
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import Catalogue

if TYPE_CHECKING:
    from fedtutor_client.models.contract import Model

MOST_WAITING = 256
"""A model reads answers far faster in bulk, so up to this many wait until a chance is needed."""


def asked(question: Question, site: str, catalogue: Catalogue) -> Asked:
    problem, tags = question
    skills = tags.split(SKILL_SEPARATOR) if tags else ()
    return problem and shared_id(problem, site, catalogue), skills


class LiveModel:
    """A trained model, kept up with one school. One thread at a time may use it.

    Args:
        model: The trained model.
        site: The school's name, which the catalogue puts before the ids of its own quizzes.
        attempts: All of the school's answers so far. They are read at the first need.

    Example:
        >>> live = LiveModel(model, "Alder", attempts)
        >>> live.add([Row("4711", correct=True, problem="area-03")])
        >>> live.chances(["4711"], [("area-04", ())])
    """

    def __init__(self, model: "Model", site: str, attempts: Attempts) -> None:
        self.model, self._site, self._attempts = model, site, attempts
        self._language, self._numbering = attempts.language, Numbering(model.catalogue)
        self._waiting: list[Row] = []
        self._latest: dict[str, float] = {}
        """The time of each student's latest answer."""

    def add(self, rows: Iterable[Row]) -> None:
        """Take a batch of new answers, of any students and in any order.

        A student whose answers came out of order is given to `replace` before `chances`.
        """
        self._waiting += rows
        if len(self._waiting) > MOST_WAITING:
            self._caught_up()

    def replace(self, student: str, history: Sequence[Row]) -> None:
        """Redo one student from all their answers, in time order."""
        self.forget(student)
        self.add(history)

    def forget(self, student: str) -> None:
        self._waiting = [row for row in self._waiting if row.student != student]
        self._tracker.forget(student)
        self._latest.pop(student, None)

    def chances(
        self, students: Sequence[str], questions: Sequence[Asked], time: float | None = None
    ) -> Array:
        """[students, questions] the chance of a right answer to each, were it the student's next.

        `time` is by default that of the student's latest answer.
        """
        if not questions:
            return np.empty((len(students), 0))
        tracker, numbered = self._caught_up(), self._numbering.questions(questions)
        times = [self._latest.get(s, math.nan) if time is None else time for s in students]
        with self._threads():
            return tracker.chances(students, numbered, np.array(times))

    @cached_property
    def _tracker(self) -> Tracker:
        tracker = self.model.tracker()
        if not self._attempts.frame.empty:
            self._feed(
                tracker, encode(self._attempts, self.model.catalogue, self._site, self._numbering)
            )
        del self._attempts
        return tracker

    def _threads(self) -> AbstractContextManager[None]:
        from fedtutor_client.models.isolation import using_threads  # Only a model needs torch.

        return using_threads(self.model.settings.threads)

    def _caught_up(self) -> Tracker:
        tracker = self._tracker
        if self._waiting:
            self._feed(tracker, self._records(self._waiting))
            self._waiting = []
        return tracker

    def _feed(self, tracker: Tracker, records: Records) -> None:
        with self._threads():
            tracker.add(records)
        latest = records.time[records.starts[1:] - 1].tolist()
        self._latest.update(zip(records.students, latest, strict=True))

    def _records(self, waiting: Sequence[Row]) -> Records:
        histories: dict[str, list[Row]] = {}
        for row in waiting:
            histories.setdefault(row.student, []).append(row)
        rows = [row for history in histories.values() for row in history]
        lengths = [len(history) for history in histories.values()]
        numbers = np.array([(row.time, row.score, row.compiled) for row in rows], np.float64)
        turn = turns(np.repeat(np.arange(len(lengths)), lengths), numbers[:, 0])
        kinds: dict[Question, int] = {}
        for row in map(rows.__getitem__, turn.argsort().tolist()):
            kinds.setdefault((row.problem, row.skills), len(kinds))
        questions = self._numbering.questions(
            [asked(each, self._site, self.model.catalogue) for each in kinds], answered=True
        )
        programs: dict[str, int] = {}
        program = [
            NONE if row.code is None else programs.setdefault(row.code, len(programs))
            for row in rows
        ]
        return Records(
            students=list(histories),
            starts=np.cumsum([0, *lengths]),
            questions=questions.take(np.array([kinds[row.problem, row.skills] for row in rows])),
            correct=np.array([row.correct for row in rows]),
            time=numbers[:, 0],
            score=numbers[:, 1].astype(np.float32),
            compiled=numbers[:, 2].astype(np.float32),
            program=np.array(program, np.int32),
            programs=list(programs),
            language=self._language,
        )
