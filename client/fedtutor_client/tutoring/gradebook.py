"""Every student's state under one model and one export, in memory."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from fedtutor_client.tutoring.advice import Standing
from fedtutor_client.tutoring.answers import SAME_MOMENT_SECONDS, Export, Recorded, Row
from fedtutor_client.tutoring.course import Course
from fedtutor_client.tutoring.journal import Use
from fedtutor_client.tutoring.lists import Lists
from fedtutor_client.tutoring.progress import Progress
from fedtutor_client.tutoring.resources import Library, Trial
from fedtutor_client.tutoring.types import NoModelYet, Resource
from fedtutor_common.arrays import Array
from fedtutor_common.modelfile import ModelInfo


@dataclass(slots=True)
class Pupil:
    progress: Progress = field(default_factory=Progress)
    state: Any = None
    """The model's."""
    time: float = math.nan
    """Of the latest answer, which is the moment that `chances` are for."""
    chances: Array | None = None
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

    def load(self, student: str, recorded: Sequence[Recorded], uses: Sequence[Use]) -> Pupil:
        self.unload(student)
        pupil, exported = Pupil(), self.export.rows(student)
        rows = self.export.merge(exported, recorded)
        start = 0
        for use in sorted(uses, key=lambda use: use.after):
            self._count(pupil, rows[start : use.after])
            self.use(pupil, use.resource)
            start = use.after
        self._count(pupil, rows[start:])
        self._observe(pupil, rows)
        times = [row.time + SAME_MOMENT_SECONDS for row in exported if row.time]
        pupil.open_from = max([-math.inf, *times, *(row.time or 0 for row, _ in recorded)])
        pupil.exported_ids = np.sort([hash(row.answer) for row in exported if row.answer])
        if rows or uses:
            self.pupils[student] = pupil
        return pupil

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
        pupil.open_from, rows = row.time, [self.export.conform(row)]
        self._count(pupil, rows)
        self._observe(pupil, rows)
        return True

    def use(self, pupil: Pupil, resource: str) -> None:
        if resource not in pupil.trials:
            pupil.trials[resource] = self.library.begin(resource, pupil.progress)
            pupil.unsettled += pupil.trials[resource]

    def standing(self, pupil: Pupil) -> Standing:
        course = self.course
        if pupil.chances is None or len(pupil.chances) != len(course.skills):
            pupil.chances = course.chances(pupil.state, pupil.time)
        chances = dict(zip(course.skills, pupil.chances.tolist(), strict=True))
        return Standing(course, pupil.progress, chances)

    def _count(self, pupil: Pupil, rows: Sequence[Row]) -> None:
        for row in rows:
            goals = self._course.goals(row.problem, row.skills) if self._course else ()
            pupil.progress.add(row, goals)
        pupil.unsettled = [t for t in pupil.unsettled if not self.library.settle(t, pupil.progress)]

    def _observe(self, pupil: Pupil, rows: Sequence[Row]) -> None:
        if rows and self._course:
            pupil.state, pupil.chances = self._course.observe(pupil.state, rows), None
            pupil.time = rows[-1].time or math.nan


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
