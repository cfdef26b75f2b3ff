"""Compares students' results on a question, skill or quiz with similar students' at other schools.

Each question's difficulty comes only from the other schools' sums. A student's ability is estimated
from their first tries at everything *except* what is being compared, so a gap on one skill does not
lower what is expected on that skill.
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
from fedtutor_client.tutoring.questions.flags import MIN_TRIES_AT_OTHER_SCHOOLS
from fedtutor_client.tutoring.questions.reliability import quiz_of_problem
from fedtutor_client.tutoring.snapshot import Snapshot
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import UNSEEN

FEWEST_STUDENTS_FOR_GAP = 5
CLASS_VARIANCE = 0.15
"""The variance of the mean ability between classes, in log-odds."""
MARGIN_STANDARD_ERRORS, LEAST_DIFFERENCE = 2.0, 0.1
"""A class differs from what is expected if its mean mark is off by more than
`MARGIN_STANDARD_ERRORS` standard errors, and also by more than the share `LEAST_DIFFERENCE` of the
marks."""
AHEAD_THRESHOLD_FACTOR = 1.5
"""To count as better than expected, a class must exceed both of those thresholds by this factor.
More is required because a gap on one skill lowers what is expected on the others."""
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

    `mark` is the mean of the `students` who are being compared. `everyone` is the mean of all
    students at the other schools. `expected` is the mean of students at those schools who do
    equally well on their other work. Luck alone seldom puts `mark` further than `margin` from
    `expected`.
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
    """The number of the try's question or, if it names no question, a number for its set of
    skills."""
    mark: Array
    everyone: Array
    ease: Array
    ease_variance: Array
    discrimination: Array


class OtherSchoolComparisons:
    """Compares the students in `table` with other schools. Each result is computed on first use."""

    def __init__(self, snapshot: Snapshot, table: AnswerTable) -> None:
        self._snapshot, self._table = snapshot, table

    @cached_property
    def questions(self) -> dict[int, OtherSchools]:
        """The comparison for each question, by problem number."""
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
        """The comparison for each quiz, by title."""
        (quiz, titles), question = (
            quiz_of_problem(self._table),
            self._table.question[self._tries.row],
        )
        named = np.flatnonzero(question != UNSEEN)
        return {titles[n]: each for n, each in self._compared(named, quiz[question[named]]).items()}

    @cached_property
    def _tries(self) -> _FirstTries:
        """The first tries at questions or skills on which the other schools have enough answers.

        Questions that look faulty at this school are left out.
        """
        snapshot, table, course = self._snapshot, self._table, self._table.course
        federation, efforts = snapshot.federation_outcomes, table.student_problem_rows
        question, skill_set = course.question_of_kind, course.skill_set_of_kind
        of_skills = federation.skills["first_tries"][course.skill_sets[skill_set, 0]]
        takers = np.where(
            question == UNSEEN, of_skills, federation.questions["first_tries"][question]
        )
        is_known = takers >= MIN_TRIES_AT_OTHER_SCHOOLS
        if not is_known.any():
            return _FirstTries(*np.zeros((len(_FirstTries._fields), 0), np.int64))
        is_known &= ~snapshot.is_faulty[question]
        asked = np.zeros(len(question), ANSWER)
        asked["question"], asked["skill_set"], asked["retry"] = question, skill_set, NONE
        asked["mark"] = asked["time"] = np.nan
        no_evidence = Evidence.empty(len(course.skills), len(course.problems))
        answers = Answers(asked, np.array([0, len(asked)]), course.skill_sets)
        efforts = efforts[is_known[table.kind[efforts.index]]]
        kind = table.kind[efforts.index]
        known = estimate(answers, no_evidence, federation).predictions[kind]
        mean, is_named = known["mean_mark"], question[kind] != UNSEEN
        effective_takers = 1 / (1 / takers[kind] + 1 / PARAMETERS.federation_limit)
        share = federation.questions["marks"][question[kind]] / takers[kind]
        return _FirstTries(
            efforts.index.to_numpy(),
            efforts["student"].to_numpy(np.int64),
            np.where(is_named, question[kind], len(course.problems) + skill_set[kind]),
            efforts["credit"].to_numpy(),
            np.where(is_named, share, mean),
            known["ease"],
            1 / (effective_takers * mean * (1 - mean)),
            known["discrimination"],
        )

    @cached_property
    def _ability_evidence(self) -> tuple[Array, Array]:
        """Two arrays over the tries: each try's estimate of its student's ability multiplied by
        that estimate's precision, and the precision itself."""
        tries, ability = self._tries, np.zeros(len(self._table.students))
        for _ in range(NEWTON_STEPS):
            chance = _chance(tries.ease + tries.discrimination * ability[tries.student])
            precision = tries.discrimination**2 * chance * (1 - chance)
            weighted_estimate = precision * ability[tries.student] + tries.discrimination * (
                tries.mark - chance
            )
            ability = np.bincount(tries.student, weighted_estimate) / (
                np.bincount(tries.student, precision) + 1 / PARAMETERS.ability_variance
            )
        return weighted_estimate, precision

    def _compared(self, place: Array, part: Array) -> dict[int, OtherSchools]:
        """Return the comparison for each part, where a part is a question, a skill or a quiz.

        Args:
            place: Indices into `_tries`.
            part: The number of the part that each of those tries belongs to.
        """
        if not len(place):
            return {}
        tries = _FirstTries(*(column[place] for column in self._tries))
        part, parts = pd.factorize(part.astype(np.int64))
        pair, pairs = pd.factorize((part << 32) + tries.student)
        ability, own_variance, class_variance, class_weight = self._abilities(place, pair, pairs)

        variance = own_variance + PARAMETERS.skill_variance
        damping = 1 / np.sqrt(1 + np.pi / 8 * tries.discrimination**2 * variance[pair])
        expected = _chance(damping * (tries.ease + tries.discrimination * ability[pair]))
        slope, part_of_pair = damping * expected * (1 - expected), pairs >> 32
        by_student = np.bincount(pair, slope * tries.discrimination)
        item, items = pd.factorize((part << 32) + tries.item)
        by_item = np.bincount(item, slope * np.sqrt(tries.ease_variance))
        # The error's variance has four terms: luck, each student's level, the class's ability and
        # the questions' ease.
        luck = expected * (1 - expected) - (slope * tries.discrimination) ** 2 * variance[pair]
        error = np.bincount(part, luck.clip(0)) + np.bincount(
            part_of_pair, by_student**2 * variance
        )
        error += np.bincount(part_of_pair, by_student * class_weight) ** 2 * class_variance
        error += np.bincount(items >> 32, by_item**2)

        size = np.bincount(part)
        means = (np.bincount(part, each) / size for each in (tries.mark, expected, tries.everyone))
        columns = (
            parts,
            np.bincount(part_of_pair),
            *means,
            MARGIN_STANDARD_ERRORS * np.sqrt(error) / size,
        )
        return {
            number: OtherSchools(students, *figures, _verdict(*figures))  # type: ignore[call-arg]
            for number, students, *figures in zip(*(c.tolist() for c in columns), strict=True)
            if students >= FEWEST_STUDENTS_FOR_GAP
        }

    def _abilities(self, place: Array, pair: Array, pairs: Array) -> tuple[Array, ...]:
        """Estimate each student's ability from their tries outside a part, with their class's
        ability as the prior mean. A pair is one part and one student.

        Returns four arrays: the ability's mean by pair, its variance by pair, the variance of the
        class's ability by part, and the weight of the class's ability in the student's by pair.
        """
        part, student = pairs >> 32, pairs & 0xFFFFFFFF
        weighted_estimate, precision = (
            np.bincount(self._tries.student, each)[student] - np.bincount(pair, each[place])
            for each in self._ability_evidence
        )
        class_weight = 1 / (1 + PARAMETERS.ability_variance * precision)
        class_variance = 1 / (1 / CLASS_VARIANCE + np.bincount(part, precision * class_weight))
        class_ability = class_variance * np.bincount(part, weighted_estimate * class_weight)
        variance = PARAMETERS.ability_variance * class_weight
        return (
            class_weight * class_ability[part] + variance * weighted_estimate,
            variance,
            class_variance,
            class_weight,
        )


def _chance(log_odds: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-log_odds)))


def _verdict(mark: float, expected: float, everyone: float, margin: float) -> SkillAssessment:
    if expected - mark > max(margin, LEAST_DIFFERENCE):
        return SkillAssessment.GAP
    if mark - expected > AHEAD_THRESHOLD_FACTOR * max(margin, LEAST_DIFFERENCE):
        return SkillAssessment.AHEAD
    return SkillAssessment.HARD if max(mark, everyone) < HARD_BELOW else SkillAssessment.USUAL
