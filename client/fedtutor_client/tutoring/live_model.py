"""What a model makes of the school's answers. Nothing else calls the model or holds its state."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedtutor_client.answers.rows import ByStudent, Question, Row
from fedtutor_client.data.records import NONE, Questions, Records, look_up, shared_id
from fedtutor_client.data.table import SKILL_SEPARATOR, Attempts
from fedtutor_client.models.contract import Model
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import Catalogue

Asked = tuple[str | None, Sequence[str]]
"""A problem's id in the catalogue, and skill ids."""
Inquiry = Questions


def asked(question: Question, site: str, catalogue: Catalogue) -> Asked:
    problem, tags = question
    skills = tags.split(SKILL_SEPARATOR) if tags else ()
    return problem and shared_id(problem, site, catalogue), skills


@dataclass(slots=True)
class _Student:
    state: Any = None
    time: float = math.nan
    """Of the latest answer in `state`."""
    waiting: list[Row] = field(default_factory=list)
    """The answers that come after `state`."""
    remembered: tuple[Questions, Array] | None = None


class LiveModel:
    """A trained model, kept up with one school. One thread at a time may use it.

    A model reads answers far faster in bulk, so each student's wait until `chances` needs them.

    Args:
        model: The trained model.
        site: The school's name, which the catalogue puts before the ids of its own quizzes.
        attempts: All of the school's answers so far.

    Example:
        >>> live = LiveModel(model, "Alder", attempts)
        >>> live.add([Row("4711", correct=True, problem="area-03")])
        >>> live.chances(["4711"], live.questions([("area-04", ())]))
    """

    def __init__(self, model: Model, site: str, attempts: Attempts) -> None:
        self.model, self._site, self._language = model, site, attempts.language
        self._unread = ByStudent(attempts)
        self._students: dict[str, _Student] = {}

    def add(self, rows: Iterable[Row]) -> None:
        """Take a batch of new answers, of any students and in any order.

        A student whose answers came out of order is given to `replace` before `chances`.
        """
        for row in rows:
            if (own := self._students.get(row.student)) is None:
                own = self._students[row.student] = _Student()
            own.waiting.append(row)

    def replace(self, student: str, history: Sequence[Row]) -> None:
        """Redo one student from all their answers, in time order."""
        self.forget(student)
        self.add(history)

    def forget(self, student: str) -> None:
        self._unread.spans.pop(student, None)
        self._students.pop(student, None)

    def questions(self, asked: Sequence[Asked]) -> Inquiry:
        """What `chances` takes. It may be kept, and used again after further answers."""
        return look_up(asked, self.model.catalogue)

    def chances(
        self, students: Sequence[str], questions: Questions, time: float | None = None
    ) -> Array:
        """[students, questions] the chance of a right answer to each, were it the student's next.

        `time` is by default that of the student's latest answer. The result for several students
        is remembered, so that asking about them one by one afterwards costs nothing.
        """
        group = self._caught_up(students)
        if time is not None and len(questions):
            states = [own.state for own in group]
            return self.model.chances_each(states, questions, np.full(len(group), time))
        chances, missing = np.empty((len(group), len(questions))), []
        for place, own in enumerate(group):
            if own.remembered and own.remembered[0] is questions:
                chances[place] = own.remembered[1]
            else:
                missing.append(place)
        if missing and len(questions):
            states, times = zip(*((group[p].state, group[p].time) for p in missing), strict=True)
            chances[missing] = self.model.chances_each(states, questions, np.array(times))
            for place in missing if len(group) > 1 else ():
                group[place].remembered = questions, chances[place].copy()
        return chances

    def _caught_up(self, students: Sequence[str]) -> list[_Student]:
        for student in self._unread.spans.keys() & students:
            own = self._students.setdefault(student, _Student())
            own.waiting[:0] = self._unread.rows_in(self._unread.spans.pop(student))
        group = [self._students.get(student) or _Student() for student in students]
        behind = list({id(own): own for own in group if own.waiting}.values())
        fresh = [own for own in behind if own.state is None]
        for own in behind:
            if own.state is not None:
                own.state = self.model.observe(own.state, self._records([own.waiting]))
        if fresh:
            states = self.model.observe_each(self._records([own.waiting for own in fresh]))
            for own, state in zip(fresh, states, strict=True):
                own.state = state
        for own in behind:
            own.time, own.waiting, own.remembered = own.waiting[-1].time or math.nan, [], None
        return group

    def _records(self, histories: Sequence[Sequence[Row]]) -> Records:
        rows, catalogue = [row for history in histories for row in history], self.model.catalogue
        programs: dict[str, int] = {}
        kinds: dict[Question, int] = {}
        program = [
            NONE if row.code is None else programs.setdefault(row.code, len(programs))
            for row in rows
        ]
        kind = [kinds.setdefault((row.problem, row.skills), len(kinds)) for row in rows]
        questions = look_up([asked(each, self._site, catalogue) for each in kinds], catalogue)
        numbers = np.array([(row.time, row.score, row.compiled) for row in rows], np.float64)
        return Records(
            students=[history[0].student for history in histories],
            starts=np.cumsum([0, *map(len, histories)]),
            questions=questions.take(np.array(kind)),
            correct=np.array([row.correct for row in rows]),
            time=numbers[:, 0],
            score=numbers[:, 1].astype(np.float32),
            compiled=numbers[:, 2].astype(np.float32),
            program=np.array(program, np.int32),
            programs=list(programs),
            language=self._language,
        )
