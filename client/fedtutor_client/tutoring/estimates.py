"""Keeps the survey of the questions, and each student's belief, up with the school's answers."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from fedtutor_client.answers.rows import Question, Row
from fedtutor_client.tutoring.belief import Belief, Observation
from fedtutor_client.tutoring.course import Course
from fedtutor_client.tutoring.pupil import Pupil
from fedtutor_client.tutoring.survey import USUAL_EASE, Survey
from fedtutor_client.tutoring.work import Worklog

FEWEST_CHANGES = 50
GROWTH = 0.02
"""The survey is made again when the answers have grown by this share, and by `FEWEST_CHANGES`.
So its cost for each answer does not depend on the size of the school."""
LONG_HISTORY = 600
"""A student with more answers moves to a newer survey only when their class is looked at."""
QUICK_ANSWERS = 200_000
REST_SECONDS = 60
"""A class's page has a new survey after any change; with more answers, at most this often."""
INSTANT_ANSWERS = 10_000
"""With more answers, no reader makes a survey once `tend` has been called."""
TENDED_A_SECOND = 50_000
"""`tend` waits a second for every so many answers, so surveys take a small share of a core."""


class Estimates:
    """One thread at a time may use it. An erasure takes a new one, which holds nothing stale."""

    def __init__(self, course: Course, worklog: Worklog) -> None:
        self._course, self._worklog = course, worklog
        self._survey: Survey | None = None
        self._changes, self._made_at = 0, 0.0
        self._is_tended = False
        self._skills: list[tuple[str, ...]] = []
        self._expected = np.empty(0)
        self._observations: dict[tuple[object, ...], Observation] = {}

    @property
    def survey(self) -> Survey:
        can_wait = self._is_tended and self._size() > INSTANT_ANSWERS
        if not can_wait and self._is_outgrown():
            self.adopt(self._maker()(), self._worklog.changes)
        assert self._survey
        return self._survey

    def tend(self) -> tuple[Callable[[], Survey], int] | None:
        """Like `due`, for a thread that asks every second, so that no reader waits for a survey."""
        self._is_tended = True
        if self._size() <= INSTANT_ANSWERS or not self._is_outgrown():
            return None
        if time.monotonic() < self._made_at + self._size() / TENDED_A_SECOND:
            self._worklog.now()  # A little at a time, since readers wait for this part.
            return None
        return self._maker(), self._worklog.changes

    def due(self) -> tuple[Callable[[], Survey], int] | None:
        """How to make a newer survey, which needs no lock, and the number to `adopt` it with."""
        if self._survey:
            is_quick = len(self._survey.work.answers) <= QUICK_ANSWERS
            has_rested = time.monotonic() > self._made_at + REST_SECONDS
            if self._changes == self._worklog.changes or not (is_quick or has_rested):
                return None
        return self._maker(), self._worklog.changes

    def adopt(self, survey: Survey, changes: int) -> None:
        if self._survey is None or changes > self._changes:
            self._survey, self._changes, self._made_at = survey, changes, time.monotonic()

    def observation(self, row: Row) -> Observation:
        """Equal ones are one object, so that a student's list of them takes little memory."""
        if (found := self._observations.get(key := (row.problem, row.skills, row.correct))) is None:
            item, skills = self._worklog.item_of(row), self._course.practised(*key[:2])
            is_program = self._worklog.items[item].is_program
            found = Observation(item, skills, row.correct, bool(row.problem), is_program)
            self._observations[key] = found
        return found

    def catch_up(self, pupil: Pupil, *, afresh: bool = False) -> None:
        """Have the pupil's belief take in their new answers.

        It begins again from a newer survey when asked to, or once others have answered since the
        pupil did. While they work their scale holds still, so only their own answers move it.
        """
        survey, waited = self.survey, self._worklog.changes - pupil.answered_at
        is_idle = waited >= FEWEST_CHANGES and len(pupil.observations) <= LONG_HISTORY
        may_move = afresh or is_idle or pupil.usual is None
        if may_move and pupil.usual is not survey.usual:
            pupil.belief, pupil.believed, pupil.usual = Belief(), 0, survey.usual
        for seen in pupil.observations[pupil.believed :]:
            pupil.belief.add(seen, self._ease(survey, seen.item, seen.skills))
        pupil.believed = len(pupil.observations)

    def replay(self, pupil: Pupil) -> Iterator[Pupil]:
        """A stand-in whose belief is as before the pupil's first answer, and then after each."""
        survey = self.survey
        yield (past := Pupil(usual=survey.usual))
        for seen in pupil.observations:
            past.belief.add(seen, self._ease(survey, seen.item, seen.skills))
            yield past

    def chance(self, pupil: Pupil, question: Question) -> float:
        """On one problem, for a school that has no model."""
        skills = self._course.skills_of(*question)
        ease = self._ease(self.survey, self._worklog.item(question), skills)
        return pupil.belief.chance(skills, USUAL_EASE if ease is None else ease)

    def _size(self) -> int:
        return len(self._survey.work.answers) if self._survey else 0

    def _is_outgrown(self) -> bool:
        enough = max(FEWEST_CHANGES, GROWTH * self._size())
        return self._survey is None or self._worklog.changes - self._changes >= enough

    def _ease(self, survey: Survey, item: int | None, skills: Sequence[str]) -> float | None:
        if item is not None and item < len(survey.eases):
            return survey.eases[item]
        if item is not None:
            self._describe_items()
            if not np.isnan(self._expected[item]) and not self._worklog.items[item].is_program:
                return float(self._expected[item])
        eases = [survey.usual.get(skill) or self._course.expected_on(skill) for skill in skills]
        return sum(eases) / len(eases) if eases else USUAL_EASE

    def _maker(self) -> Callable[[], Survey]:
        work = self._worklog.now()
        self._describe_items()
        count = len(work.items)
        return partial(Survey, work, self._skills[:count], self._expected[:count])

    def _describe_items(self) -> None:
        if new := [(item.problem, item.tags) for item in self._worklog.items[len(self._skills) :]]:
            self._expected = np.r_[self._expected, self._course.expected(new)]
            self._skills += [tuple(self._course.skills_of(*question)) for question in new]
