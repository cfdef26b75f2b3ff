"""Every student's state under one model and one export, in memory."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from fedtutor_client.answers.journal import Use
from fedtutor_client.answers.merging import SAME_MOMENT_SECONDS, Export, Recorded, Row
from fedtutor_client.tutoring.advice import Standing
from fedtutor_client.tutoring.course import Course
from fedtutor_client.tutoring.lists import Lists
from fedtutor_client.tutoring.progress import Progress
from fedtutor_client.tutoring.resources import Library, Trial
from fedtutor_client.tutoring.types import NoModelYet, Resource
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.modelfile import ModelInfo


@dataclass(slots=True)
class Pupil:
    progress: Progress = field(default_factory=Progress)
    state: Any = None
    """The model's."""
    time: float = math.nan
    """Of the latest answer, which is the moment that `chances` are for."""
    chances: Array | None = None
    """On the skills that the course offers."""
    other_chances: dict[str, float] = field(default_factory=dict)
    """On the others that they have begun."""
    trials: dict[str, list[Trial]] = field(default_factory=dict)
    """By resource."""
    unsettled: list[Trial] = field(default_factory=list)
    # An answer is certainly new, and last, if it is this late and its id is not among these.
    open_from: float = -math.inf
    exported_ids: Array = field(default_factory=lambda: np.empty(0, np.int64))


class Gradebook:
    """A student is loaded once, in time that grows with their history, and then kept up."""

    def __init__(
        self, export: Export, course: Course | None, lists: Lists, model: ModelInfo | None
    ) -> None:
        self.export, self._course, self.model = export, course, model
        self.names, self.library = lists.names, Library(_by_skill_id(lists.resources, course))
        self.pupils: dict[str, Pupil] = {}
        self.classes: dict[str, set[str]] = defaultdict(set)
        """By student. Its keys are all the students there are."""
        self.enrol(export.distinct("student", "class"))

    @property
    def course(self) -> Course:
        if self._course is None:
            raise NoModelYet("This school has no model yet; it gets one when a run finishes.")
        return self._course

    def enrol(self, members: Iterable[tuple[str, str | None]]) -> None:
        for student, group in members:
            self.classes[student].update([group] if group else [])

    def load(self, noted: Mapping[str, tuple[Sequence[Recorded], Sequence[Use]]]) -> None:
        """These students, each with their entries in the journal. The model takes all at once."""
        histories = [rows for who, own in noted.items() if (rows := self._enter(who, *own))]
        if self._course and histories:
            pupils = [self.pupils[rows[0].student] for rows in histories]
            states = self._course.observe_each(histories)
            for pupil, rows, state in zip(pupils, histories, states, strict=True):
                pupil.state, pupil.time = state, rows[-1].time or math.nan
            self._predict(pupils)

    def unload(self, student: str) -> None:
        if pupil := self.pupils.pop(student, None):
            for trial in chain.from_iterable(pupil.trials.values()):
                self.library.settle(trial, pupil.progress, weight=-1)

    def append(self, row: Row) -> bool:
        """Add a recorded answer in constant time. False if the student must be loaded instead."""
        pupil = self.pupils.get(row.student)
        if pupil is None or row.time is None or row.time < pupil.open_from:
            return False
        place = np.searchsorted(pupil.exported_ids, hash(row.answer))
        if hash(row.answer) in pupil.exported_ids[place : place + 1]:
            return False
        pupil.open_from, row = row.time, self.export.conform(row)
        self._count(pupil, [row])
        if self._course:
            pupil.state, pupil.chances = self._course.observe(pupil.state, [row]), None
            pupil.time = row.time or math.nan
        return True

    def use(self, pupil: Pupil, resource: str) -> None:
        if resource not in pupil.trials:
            pupil.trials[resource] = self.library.begin(resource, pupil.progress)
            pupil.unsettled += pupil.trials[resource]

    def standing(self, pupil: Pupil, *, every_skill: bool = False) -> Standing:
        course = self.course
        if pupil.chances is None or len(pupil.chances) != len(course.offered):
            self._predict([pupil])
        assert pupil.chances is not None
        chances = dict(zip(course.offered, pupil.chances.tolist(), strict=True))
        chances |= self._others(pupil, course.skills) if every_skill else pupil.other_chances
        return Standing(course, pupil.progress, chances)

    def _enter(self, student: str, recorded: Sequence[Recorded], uses: Sequence[Use]) -> list[Row]:
        """All that needs no model. Returns the student's history."""
        self.unload(student)
        self.enrol([(student, r.row.class_) for r in recorded] + [(student, None) for _ in uses])
        pupil, exported = Pupil(), self.export.rows(student)
        rows = self.export.merge(exported, recorded)
        start = 0
        for use in sorted(uses, key=lambda use: use.after):
            self._count(pupil, rows[start : use.after])
            self.use(pupil, use.resource)
            start = use.after
        self._count(pupil, rows[start:])
        times = [row.time + SAME_MOMENT_SECONDS for row in exported if row.time]
        pupil.open_from = max([-math.inf, *times, *(each.time for each in recorded)])
        pupil.exported_ids = np.sort([hash(row.answer) for row in exported if row.answer])
        if rows or uses:
            self.pupils[student] = pupil
        return rows

    def _predict(self, pupils: Sequence[Pupil]) -> None:
        course = self.course
        chances = course.chances(
            [p.state for p in pupils], [p.time for p in pupils], course.offered
        )
        for pupil, own in zip(pupils, chances, strict=True):
            pupil.chances, pupil.other_chances = own, self._others(pupil, pupil.progress.skills)

    def _others(self, pupil: Pupil, skills: Iterable[str]) -> dict[str, float]:
        others = [skill for skill in skills if skill not in self.course.offered]
        chances = self.course.chances([pupil.state], [pupil.time], others)[0]
        return dict(zip(others, chances.tolist(), strict=True))

    def _count(self, pupil: Pupil, rows: Sequence[Row]) -> None:
        for row in rows:
            goals = self._course.goals(row.problem, row.skills) if self._course else ()
            pupil.progress.add(row, goals)
        pupil.unsettled = [t for t in pupil.unsettled if not self.library.settle(t, pupil.progress)]


def _by_skill_id(resources: Iterable[Resource], course: Course | None) -> Iterator[Resource]:
    """A teacher may list a resource under the skill's name."""
    ids = {course.name(skill).casefold(): skill for skill in course.skills} if course else {}
    for resource in resources:
        if course is None or resource.skill in course.skills:
            yield resource
        elif skill := ids.get(resource.skill.casefold()):
            yield replace(resource, skill=skill)
        else:
            logging.getLogger(__name__).warning(
                "The resource %r is listed under %r, which is not the id or name of a skill.",
                resource.title,
                resource.skill,
            )
            yield resource
