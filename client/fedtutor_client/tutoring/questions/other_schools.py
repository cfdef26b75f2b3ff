"""How some students did on a question, a skill or a quiz, beside students like them elsewhere.

The other schools' sums alone say how hard each question is. A student's ability comes from their
first tries at everything *else*, so a gap on one skill does not lower what is expected on it.
"""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from fedtutor_client.data.records import NONE
from fedtutor_client.estimation.evidence import ANSWER, Answers, Evidence
from fedtutor_client.estimation.filter import estimate
from fedtutor_client.estimation.parameters import PARAMETERS
from fedtutor_client.tutoring.answer_table import AnswerTable
from fedtutor_client.tutoring.questions.flags import FEWEST_ELSEWHERE
from fedtutor_client.tutoring.questions.reliability import quiz_of_problem
from fedtutor_client.tutoring.snapshot import Snapshot
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import UNSEEN

FEWEST_STUDENTS_FOR_GAP = 5
CLASS_VARIANCE = 0.15
"""In log-odds, of the mean ability from one class to another."""
SURE_ERRORS, LEAST_DIFFERENCE = 2.0, 0.1
"""A class differs if it is so many standard errors, and this share of the marks, off."""
AHEAD_BY = 1.5
"""Times that. A gap on one skill lowers what is expected on the others, so this needs more."""
HARD_BELOW = 0.55
NEWTON_STEPS = 6


class SkillAssessment(StrEnum):
    GAP = "a gap in this class"
    HARD = "hard for everyone"
    AHEAD = "better than expected"
    USUAL = "as expected"


@dataclass(frozen=True, slots=True)
class OtherSchools:
    """Mean marks at the first try, on the questions that other schools have set too.

    `mark` is that of these `students`, `everyone` that of all students at the other schools, and
    `expected` that of students there who do as well as these on their other work. Luck alone seldom
    puts `mark` further than `margin` from `expected`.
    """

    students: int
    mark: float
    expected: float
    everyone: float
    margin: float
    verdict: SkillAssessment


class _FirstTries(NamedTuple):
    row: Array
    student: Array
    item: Array
    """Its question, or else a number for its skills."""
    mark: Array
    everyone: Array
    ease: Array
    ease_variance: Array
    discrimination: Array


class Comparisons:
    """Of the students in `table`. Each is worked out when it is first asked for."""

    def __init__(self, snapshot: Snapshot, table: AnswerTable) -> None:
        self._snapshot, self._table = snapshot, table

    @cached_property
    def questions(self) -> dict[int, OtherSchools]:
        """By the problem's number."""
        question = self._table.question[self._tries.row]
        named = np.flatnonzero(question != UNSEEN)
        return self._compared(named, question[named])

    @cached_property
    def skills(self) -> dict[str, OtherSchools]:
        course = self._table.course
        skills = course.skill_sets[course.skill_set_of_kind[self._table.kind[self._tries.row]]]
        place, slot = np.nonzero(skills > UNSEEN)
        found = self._compared(place, skills[place, slot])
        return {course.skills[number]: each for number, each in found.items()}

    @cached_property
    def quizzes(self) -> dict[str, OtherSchools]:
        """By title."""
        (quiz, titles), question = (
            quiz_of_problem(self._table),
            self._table.question[self._tries.row],
        )
        named = np.flatnonzero(question != UNSEEN)
        return {titles[n]: each for n, each in self._compared(named, quiz[question[named]]).items()}

    @cached_property
    def _tries(self) -> _FirstTries:
        """At what the other schools know, but for questions that look faulty here."""
        snapshot, table, course = self._snapshot, self._table, self._table.course
        federation, efforts = snapshot.federation_outcomes, table.efforts
        question, skill_set = course.question_of_kind, course.skill_set_of_kind
        of_skills = federation.skills["first_tries"][course.skill_sets[skill_set, 0]]
        takers = np.where(
            question == UNSEEN, of_skills, federation.questions["first_tries"][question]
        )
        is_known = takers >= FEWEST_ELSEWHERE
        if not is_known.any():
            return _FirstTries(*np.zeros((len(_FirstTries._fields), 0), np.int64))
        is_known &= ~snapshot.is_faulty[question]
        asked = np.zeros(len(question), ANSWER)
        asked["question"], asked["skill_set"], asked["retry"] = question, skill_set, NONE
        asked["mark"] = asked["time"] = np.nan
        nothing = Evidence.empty(len(course.skills), len(course.problems))
        answers = Answers(asked, np.array([0, len(asked)]), course.skill_sets)
        efforts = efforts[is_known[table.kind[efforts.index]]]
        kind = table.kind[efforts.index]
        known = estimate(answers, nothing, federation).predictions[kind]
        mean, is_named = known["mean_mark"], question[kind] != UNSEEN
        worth = 1 / (1 / takers[kind] + 1 / PARAMETERS.federation_limit)
        share = federation.questions["marks"][question[kind]] / takers[kind]
        return _FirstTries(
            efforts.index.to_numpy(),
            efforts["student"].to_numpy(np.int64),
            np.where(is_named, question[kind], len(course.problems) + skill_set[kind]),
            efforts["credit"].to_numpy(),
            np.where(is_named, share, mean),
            known["ease"],
            1 / (worth * mean * (1 - mean)),
            known["discrimination"],
        )

    @cached_property
    def _evidence(self) -> tuple[Array, Array]:
        """[tries] what each says of its student's ability, as a reading of it times that reading's
        precision, and the precision."""
        tries, ability = self._tries, np.zeros(len(self._table.students))
        for _ in range(NEWTON_STEPS):
            chance = _chance(tries.ease + tries.discrimination * ability[tries.student])
            precision = tries.discrimination**2 * chance * (1 - chance)
            reading = precision * ability[tries.student] + tries.discrimination * (
                tries.mark - chance
            )
            ability = np.bincount(tries.student, reading) / (
                np.bincount(tries.student, precision) + 1 / PARAMETERS.ability_variance
            )
        return reading, precision

    def _compared(self, place: Array, part: Array) -> dict[int, OtherSchools]:
        """By part. The try at each `place` belongs to that `part`."""
        if not len(place):
            return {}
        tries = _FirstTries(*(column[place] for column in self._tries))
        part, parts = pd.factorize(part.astype(np.int64))
        pair, pairs = pd.factorize((part << 32) + tries.student)
        ability, own_variance, shared_variance, moves = self._abilities(place, pair, pairs)

        variance = own_variance + PARAMETERS.skill_variance
        damping = 1 / np.sqrt(1 + np.pi / 8 * tries.discrimination**2 * variance[pair])
        expected = _chance(damping * (tries.ease + tries.discrimination * ability[pair]))
        slope, part_of_pair = damping * expected * (1 - expected), pairs >> 32
        by_student = np.bincount(pair, slope * tries.discrimination)
        item, items = pd.factorize((part << 32) + tries.item)
        by_item = np.bincount(item, slope * np.sqrt(tries.ease_variance))
        # The error is of luck, each student's level, the class's ability and the questions' ease.
        luck = expected * (1 - expected) - (slope * tries.discrimination) ** 2 * variance[pair]
        error = np.bincount(part, luck.clip(0)) + np.bincount(
            part_of_pair, by_student**2 * variance
        )
        error += np.bincount(part_of_pair, by_student * moves) ** 2 * shared_variance
        error += np.bincount(items >> 32, by_item**2)

        size = np.bincount(part)
        means = (np.bincount(part, each) / size for each in (tries.mark, expected, tries.everyone))
        columns = parts, np.bincount(part_of_pair), *means, SURE_ERRORS * np.sqrt(error) / size
        return {
            number: OtherSchools(students, *figures, _verdict(*figures))  # type: ignore[call-arg]
            for number, students, *figures in zip(*(c.tolist() for c in columns), strict=True)
            if students >= FEWEST_STUDENTS_FOR_GAP
        }

    def _abilities(self, place: Array, pair: Array, pairs: Array) -> tuple[Array, ...]:
        """From each student's tries outside a part. Their ability starts from their class's.

        Returns by pair its mean and its variance, by part the variance of the class's ability, and
        by pair the share of an error in that which the student's takes on.
        """
        part, student = pairs >> 32, pairs & 0xFFFFFFFF
        reading, precision = (
            np.bincount(self._tries.student, each)[student] - np.bincount(pair, each[place])
            for each in self._evidence
        )
        moves = 1 / (1 + PARAMETERS.ability_variance * precision)
        shared_variance = 1 / (1 / CLASS_VARIANCE + np.bincount(part, precision * moves))
        shared = shared_variance * np.bincount(part, reading * moves)
        variance = PARAMETERS.ability_variance * moves
        return moves * shared[part] + variance * reading, variance, shared_variance, moves


def _chance(log_odds: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-log_odds)))


def _verdict(mark: float, expected: float, everyone: float, margin: float) -> SkillAssessment:
    if expected - mark > max(margin, LEAST_DIFFERENCE):
        return SkillAssessment.GAP
    if mark - expected > AHEAD_BY * max(margin, LEAST_DIFFERENCE):
        return SkillAssessment.AHEAD
    return SkillAssessment.HARD if max(mark, everyone) < HARD_BELOW else SkillAssessment.USUAL
