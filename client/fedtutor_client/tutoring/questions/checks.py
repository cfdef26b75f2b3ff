"""The questions that would tell most about one student, or about a class.

Each next question is on one of the skills about which least is known. Of those, it is one whose
answer is hardest to foresee and depends most on the student's level.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from fedtutor_client.data.split import stable_hash
from fedtutor_client.tutoring.course.skills import Course
from fedtutor_client.tutoring.students.chances import estimated
from fedtutor_client.tutoring.students.levels import levels
from fedtutor_client.tutoring.students.student import Student
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import UNSEEN

NEARLY_LEAST_KNOWN = 0.9
"""A skill takes its turn once its level's variance is this share of the largest."""
USUAL_INFORMATION = 0.25
"""What each chosen question is taken to tell of its skill, so that the skills take equal turns."""
DRAWN_FROM, NEARLY_BEST = 4, 0.6
"""A student's question is drawn from so many of the best, so that neighbours get different ones.
Each must give this share of the best one's information."""
ENOUGH_RANGE = 0.4
"""Enough is known of a skill once it has a level, and the chance's likely range is this narrow."""
ENOUGH_VARIANCE = 0.3
"""The same for the ability, in log-odds, where problems have no skills."""
MOST_STUDENTS = 40
"""So many stand for a larger class."""


class Pick(NamedTuple):
    place: int
    """Among the candidates."""
    skill: int
    """What it was chosen for. `UNSEEN` is the student's ability."""


class Outlook(NamedTuple):
    """What one student's answer to each candidate would show."""

    chance: Array
    information: Array
    """What it would add to the precision of their level."""
    variance: Array
    """[skills] of their level on each skill that is checked."""
    is_known: Array
    """[skills] whether enough is known."""


class Candidates:
    """Some problems, and the skills that they would check.

    Args:
        course: It numbers both.
        problems: `UNSEEN` is one that the school does not know.
        wanted: The skills to check. By default, all that the problems are on.
    """

    def __init__(self, course: Course, problems: Array, wanted: Sequence[int] = ()) -> None:
        self.problems, self._skill_sets = problems, course.skill_set_of_problem[problems]
        skills = course.skill_sets[self._skill_sets]
        self._place, slot = np.nonzero(np.isin(skills, wanted) if wanted else skills >= UNSEEN)
        skill = skills[self._place, slot]
        skill = np.where(course.is_stand_in[skill], UNSEEN, skill)
        self.skills, self._skill = np.unique(skill, return_inverse=True)

    def outlook(self, student: Student) -> Outlook:
        asked = np.append(self.problems, np.full(len(self.skills), UNSEEN))
        found = estimated(student, asked, np.append(self._skill_sets, self.skills))
        known, asked_on = found[: len(self.problems)], found[len(self.problems) :]
        spread = known["mark"] * (1 - known["mark"])
        # A question whose ease is in doubt says less about the student.
        information = known["discrimination"] ** 2 * spread / (1 + spread * known["ease_variance"])
        is_skill = self.skills != UNSEEN
        variance = asked_on["level_variance"] - ~is_skill * asked_on["skill_variance"]
        own = student.answers
        shown = levels(student.snapshot, own, self.skills, np.full(len(self.skills), len(own)))
        is_clear = (shown.level > 0) & (shown.high - shown.low <= ENOUGH_RANGE)
        is_known = np.where(is_skill, is_clear, variance <= ENOUGH_VARIANCE)
        return Outlook(known["mark"], information, variance, is_known)

    def in_turn(
        self, outlook: Outlook, is_open: Array, draw: Callable[[int], int] = lambda _: 0
    ) -> Iterator[Pick]:
        """Those that are open, the best first. `draw` gives a random number for each turn."""
        is_open, variance = is_open.copy(), outlook.variance.copy()
        for turn in range(len(is_open)):
            if not len(links := np.flatnonzero(is_open[self._place])):
                return
            if len(unknown := links[~outlook.is_known[self._skill[links]]]):
                links = unknown
            doubt = variance[self._skill[links]]
            links = links[doubt >= NEARLY_LEAST_KNOWN * doubt.max()]
            worth = outlook.information[self._place[links]].round(9)
            least = max(np.sort(worth)[-DRAWN_FROM:][0], NEARLY_BEST * worth.max())
            best = links[(-worth).argsort(kind="stable")][: np.count_nonzero(worth >= least)]
            link = best[draw(turn) % len(best)]
            place = int(self._place[link])
            is_open[place], own = False, self._skill[self._place == place]
            variance[own] = 1 / (1 / variance[own] + USUAL_INFORMATION / len(own))
            yield Pick(place, int(self.skills[self._skill[link]]))


def for_student(student: Student, candidates: Candidates, count: int) -> tuple[list[Pick], Outlook]:
    """Questions that the student has not met. The same answers give the same ones."""
    outlook, problems = candidates.outlook(student), candidates.problems
    is_new = ~np.isin(problems, student.answers.question) | (problems == UNSEEN)

    def draw(turn: int) -> int:
        return stable_hash(f"check {student.id} {len(student.answers) + turn}")

    return list(islice(candidates.in_turn(outlook, is_new, draw), count)), outlook


def for_class(
    students: Sequence[Student], candidates: Candidates, count: int, weights: Array
) -> tuple[list[Pick], Outlook]:
    """The same questions for all. The skills take equal turns, and a question counts for less the
    more of the class have met it. Its information is also multiplied by its `weights`."""
    students = students[:: 1 + (len(students) - 1) // MOST_STUDENTS]
    outlooks = [candidates.outlook(each) for each in students]
    met = np.mean([np.isin(candidates.problems, each.answers.question) for each in students], 0)
    chance, information, *_ = (np.mean(column, 0) for column in zip(*outlooks, strict=True))
    skills = len(candidates.skills)
    mean = Outlook(
        chance, weights * information * (1 - 0.8 * met), np.ones(skills), np.zeros(skills, bool)
    )
    return list(islice(candidates.in_turn(mean, np.ones(len(met), bool)), count)), mean
