"""Adaptive question selection: the questions that would tell most about one student or a class.

Each next question is on one of the skills whose level is least certain. Among the questions on
those skills, the choice is one whose answer is hardest to predict and depends most on the student's
level.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from fedtutor_client.data.split import stable_hash
from fedtutor_client.tutoring.course.skills import Course
from fedtutor_client.tutoring.students.chances import predict_next_answers
from fedtutor_client.tutoring.students.levels import estimate_levels
from fedtutor_client.tutoring.students.student import StudentEstimates
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import UNSEEN

MIN_SHARE_OF_LARGEST_VARIANCE = 0.9
"""A skill can be chosen next if the variance of its level is at least this share of the largest."""
USUAL_INFORMATION = 0.25
"""The Fisher information that each chosen question is assumed to add about its skill. One value is
used for all questions, so that the skills are chosen equally often."""
RANDOM_DRAW_POOL_SIZE, MIN_SHARE_OF_BEST_INFORMATION = 4, 0.6
"""A student's question is drawn at random from the `RANDOM_DRAW_POOL_SIZE` best, so that students
who sit together get different questions. Each must give at least the share
`MIN_SHARE_OF_BEST_INFORMATION` of the best question's information."""
MAX_KNOWN_INTERVAL_WIDTH = 0.4
"""Enough is known about a skill once it has a level and the interval of its chance is at most this
wide."""
MAX_KNOWN_ABILITY_VARIANCE = 0.3
"""Where problems have no skills, enough is known once the variance of the student's ability, in
log-odds, is at most this."""
MAX_SAMPLED_STUDENTS = 40
"""A larger class is represented by a sample of at most this many students."""


class SelectedQuestion(NamedTuple):
    place: int
    """The question's index among the candidates."""
    skill: int
    """The skill that the question was chosen for. `UNSEEN` means the student's overall ability."""


class ExpectedInformation(NamedTuple):
    """How much one student's answer to each candidate question would tell about their level."""

    chance: Array
    information: Array
    """[candidates] how much the answer would add to the precision of the student's level."""
    variance: Array
    """[skills] the variance of the student's level on each skill that is checked."""
    is_known: Array
    """[skills] whether enough is already known about each skill."""


class Candidates:
    """The problems to choose from, and the skills that they would check.

    Args:
        course: The course that numbers the problems and skills.
        problems: The problems' numbers. `UNSEEN` means a problem that the school does not know.
        wanted: The numbers of the skills to check. By default, all of the problems' skills.
    """

    def __init__(self, course: Course, problems: Array, wanted: Sequence[int] = ()) -> None:
        self.problems, self._skill_sets = problems, course.skill_set_of_problem[problems]
        skills = course.skill_sets[self._skill_sets]
        self._place, slot = np.nonzero(np.isin(skills, wanted) if wanted else skills >= UNSEEN)
        skill = skills[self._place, slot]
        skill = np.where(course.is_stand_in[skill], UNSEEN, skill)
        self.skills, self._skill = np.unique(skill, return_inverse=True)

    def expected_information(self, student: StudentEstimates) -> ExpectedInformation:
        asked = np.append(self.problems, np.full(len(self.skills), UNSEEN))
        found = predict_next_answers(student, asked, np.append(self._skill_sets, self.skills))
        known, asked_on = found[: len(self.problems)], found[len(self.problems) :]
        spread = known["mark"] * (1 - known["mark"])
        # A question whose ease is uncertain says less about the student.
        information = known["discrimination"] ** 2 * spread / (1 + spread * known["ease_variance"])
        is_skill = self.skills != UNSEEN
        variance = asked_on["level_variance"] - ~is_skill * asked_on["skill_variance"]
        own = student.answers
        shown = estimate_levels(
            student.snapshot, own, self.skills, np.full(len(self.skills), len(own))
        )
        is_clear = (shown.level > 0) & (shown.high - shown.low <= MAX_KNOWN_INTERVAL_WIDTH)
        is_known = np.where(is_skill, is_clear, variance <= MAX_KNOWN_ABILITY_VARIANCE)
        return ExpectedInformation(known["mark"], information, variance, is_known)

    def select_best_first(
        self, outlook: ExpectedInformation, is_open: Array, draw: Callable[[int], int] = lambda _: 0
    ) -> Iterator[SelectedQuestion]:
        """Yield the available candidates, the best first.

        Args:
            outlook: The information of each candidate and the variance of each skill.
            is_open: [candidates] whether each may be chosen.
            draw: Takes the number of questions chosen so far, and returns a random integer that
                selects among the nearly best candidates. By default, the best is taken.
        """
        is_open, variance = is_open.copy(), outlook.variance.copy()
        for turn in range(len(is_open)):
            if not len(links := np.flatnonzero(is_open[self._place])):
                return
            if len(unknown := links[~outlook.is_known[self._skill[links]]]):
                links = unknown
            link_variance = variance[self._skill[links]]
            links = links[link_variance >= MIN_SHARE_OF_LARGEST_VARIANCE * link_variance.max()]
            link_information = outlook.information[self._place[links]].round(9)
            least = max(
                np.sort(link_information)[-RANDOM_DRAW_POOL_SIZE:][0],
                MIN_SHARE_OF_BEST_INFORMATION * link_information.max(),
            )
            best = links[(-link_information).argsort(kind="stable")][
                : np.count_nonzero(link_information >= least)
            ]
            link = best[draw(turn) % len(best)]
            place = int(self._place[link])
            is_open[place], own = False, self._skill[self._place == place]
            variance[own] = 1 / (1 / variance[own] + USUAL_INFORMATION / len(own))
            yield SelectedQuestion(place, int(self.skills[self._skill[link]]))


def select_for_student(
    student: StudentEstimates, candidates: Candidates, count: int
) -> tuple[list[SelectedQuestion], ExpectedInformation]:
    """Choose up to `count` questions that the student has not answered.

    Returns the questions and the estimates that they were chosen by. The same student with the same
    answers always gets the same questions.
    """
    outlook, problems = candidates.expected_information(student), candidates.problems
    is_new = ~np.isin(problems, student.answers.question) | (problems == UNSEEN)

    def draw(turn: int) -> int:
        return stable_hash(f"check {student.id} {len(student.answers) + turn}")

    return list(islice(candidates.select_best_first(outlook, is_new, draw), count)), outlook


def select_for_class(
    students: Sequence[StudentEstimates], candidates: Candidates, count: int, weights: Array
) -> tuple[list[SelectedQuestion], ExpectedInformation]:
    """Choose up to `count` questions for a whole class.

    The skills are chosen equally often. The more students have already answered a question, the
    less it is preferred. Returns the questions and the mean estimates that they were chosen by.

    Args:
        students: The class's students. There must be at least one.
        candidates: The problems to choose from.
        count: The most questions to choose.
        weights: [candidates] a factor by which each question's information is multiplied.
    """
    students = students[:: 1 + (len(students) - 1) // MAX_SAMPLED_STUDENTS]
    outlooks = [candidates.expected_information(each) for each in students]
    met = np.mean([np.isin(candidates.problems, each.answers.question) for each in students], 0)
    chance, information, *_ = (np.mean(column, 0) for column in zip(*outlooks, strict=True))
    skills = len(candidates.skills)
    mean = ExpectedInformation(
        chance, weights * information * (1 - 0.8 * met), np.ones(skills), np.zeros(skills, bool)
    )
    return list(islice(candidates.select_best_first(mean, np.ones(len(met), bool)), count)), mean
