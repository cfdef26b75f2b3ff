"""Success rates of (student, skill) pairs, in the three stages that `recommender` needs."""

from dataclasses import dataclass

import numpy as np

from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.records import Records
from fedtutor_client.data.split import Role
from fedtutor_client.statistics.contract import Statistic
from fedtutor_common.aggregation.statistics import USUAL_RATE, Bound, Table
from fedtutor_common.protocol.arrays import Array, Arrays
from fedtutor_common.protocol.catalogue import UNSEEN, Catalogue
from fedtutor_common.settings.builtin.recommender import RecommenderOptions

FEATURES = 3
TYPICAL_PAIR = 1, 0.65, 5, 0.65, 0.65**2 + 0.15**2, 5**2 + 1, 0.65**2 + 0.15**2
"""The `moments_of` one typical pair."""
_OF_RATES = [1, 3, 4, 6]


@dataclass(frozen=True)
class StudentSkillPairs:
    """Each (student, skill) that has answers."""

    student: Array
    skill: Array
    answers: Array
    right: Array
    first_row: Array

    @classmethod
    def of(cls, records: Records, skill_rows: int) -> "StudentSkillPairs":
        rows, skills = records.questions.each_skill()
        rows, skills = rows[skills != UNSEEN], skills[skills != UNSEEN]
        keys = records.student[rows].astype(np.int64) * skill_rows + skills
        pairs, first, pair, answers = np.unique(
            keys, return_index=True, return_inverse=True, return_counts=True
        )
        right = np.bincount(pair, records.correct[rows], len(pairs))
        return cls(pairs // skill_rows, pairs % skill_rows, answers, right, rows[first])

    def where(self, keep: Array) -> "StudentSkillPairs":
        return StudentSkillPairs(*(column[keep] for column in vars(self).values()))

    @property
    def rate(self) -> Array:
        rate: Array = self.right / self.answers
        return rate

    def by_skill(self, values: Array, skill_rows: int) -> Array:
        """[skills, 2]: the number of pairs, and the sum of their `values`."""
        return np.stack([np.bincount(self.skill, w, skill_rows) for w in (None, values)], 1)


@dataclass(frozen=True)
class Eligibility:
    """The paper's two filters, which leave out students and skills with few answers."""

    catalogue: Catalogue
    limits: RecommenderOptions

    def pairs(self, cohort: Cohort, totals: Arrays) -> tuple[StudentSkillPairs, Array]:
        """The pairs that pass, and their roles."""
        names, pairs = (
            cohort.records.students,
            StudentSkillPairs.of(cohort.records, self.catalogue.skill_rows),
        )
        active = np.bincount(pairs.student, pairs.answers) >= self.limits.min_student_answers
        common = totals["skill_answers"][:, 1] >= self.limits.min_skill_answers
        pairs = pairs.where(active[pairs.student] & common[pairs.skill])
        skills = ["", *self.catalogue.skills]
        keys = zip(pairs.student.tolist(), pairs.skill.tolist(), strict=True)
        return pairs, cohort.split.by_hash(
            f"{names[student]}\n{skills[skill]}" for student, skill in keys
        )

    def is_active(self, cohort: Cohort) -> Array:
        """[N] whether each answer's student passes."""
        pairs, students = (
            StudentSkillPairs.of(cohort.records, self.catalogue.skill_rows),
            cohort.records.students,
        )
        answers = np.bincount(pairs.student, pairs.answers, len(students))
        active: Array = answers[cohort.records.student] >= self.limits.min_student_answers
        return active

    def features(self, cohort: Cohort, totals: Arrays) -> tuple[StudentSkillPairs, Array, Array]:
        """Those pairs and roles, and each pair's features."""
        pairs, roles = self.pairs(cohort, totals)
        trains, rates = roles == Role.TRAIN, totals["skill_rates"]
        return pairs, roles, pair_features(pairs, trains, rates, counted=cohort.counted[1])


class SkillAnswers(Statistic):
    """Each skill's students and answers, which tell the common skills from the rare."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._rows = catalogue.skill_rows

    def tables(self) -> dict[str, Table]:
        only_answers = Bound(np.array([[0, 1]]), np.array([[0.1, 1]]), cap=10, norm=30)
        return {"skill_answers": Table((self._rows, 2), 0, only_answers, by="skill")}

    def count(self, cohort: Cohort, earlier: Arrays) -> Arrays:
        pairs = StudentSkillPairs.of(cohort.records, self._rows)
        return {"skill_answers": pairs.by_skill(pairs.answers, self._rows)}


class SkillRates(Statistic):
    """Each skill's training pairs, and the sum of their success rates."""

    stage = 1

    def __init__(self, eligible: Eligibility) -> None:
        self._eligible, self._rows = eligible, eligible.catalogue.skill_rows

    def tables(self) -> dict[str, Table]:
        bound = Bound(
            measure=np.array([[0.2, 0], [-USUAL_RATE, 1]]),
            rebuild=np.array([[5, 5 * USUAL_RATE], [0, 1]]),
            cap=0.2,
            norm=1.5,
            damping=0.6,
        )
        blur = np.array([[1, USUAL_RATE], [0, 1.5]])  # The first hides a pair, but not its rate.
        return {"skill_rates": Table((self._rows, 2), 0, bound, by="skill", blur=blur)}

    def ready(self, cohort: Cohort) -> Array:
        return self._eligible.is_active(cohort)

    def count(self, cohort: Cohort, earlier: Arrays) -> Arrays:
        pairs, roles = self._eligible.pairs(cohort, earlier)
        trained = pairs.where(roles == Role.TRAIN)
        return {"skill_rates": trained.by_skill(trained.rate, self._rows)}


class FeatureMoments(Statistic):
    """The number of training pairs, and each feature's sum and sum of squares.

    The two features that are rates of success get typical values, so the table holds no outcome.
    """

    stage = 2

    def __init__(self, eligible: Eligibility) -> None:
        self._eligible = eligible

    def tables(self) -> dict[str, Table]:
        return {
            "moments": Table(
                (len(TYPICAL_PAIR),), guess=TYPICAL_PAIR, blur=np.array([TYPICAL_PAIR])
            )
        }

    def ready(self, cohort: Cohort) -> Array:
        return self._eligible.is_active(cohort)

    def count(self, cohort: Cohort, earlier: Arrays) -> Arrays:
        _, roles, features = self._eligible.features(cohort, earlier)
        moments = moments_of(features[roles == Role.TRAIN])
        moments[_OF_RATES] = moments[0] * np.array(TYPICAL_PAIR)[_OF_RATES]
        return {"moments": moments}


def pair_features(
    pairs: StudentSkillPairs, trains: Array, skill_rates: Array, *, counted: bool
) -> Array:
    """[pairs, 3] each pair's features, computed from the other training pairs.

    Args:
        pairs: The site's pairs.
        trains: [pairs] whether each is a training pair.
        skill_rates: The federation's table of that name.
        counted: Whether the site's training pairs are in `skill_rates`, and so must be subtracted.
    """
    own = np.c_[trains, trains * pairs.rate, trains * pairs.answers]
    totals = np.stack([np.bincount(pairs.student, column) for column in own.T], 1)
    classmates = np.maximum(skill_rates[pairs.skill] - counted * own[:, :2], 0)
    return features_from(totals[pairs.student] - own, classmates, skill_rates)


def moments_of(features: Array) -> Array:
    moments: Array = np.r_[len(features), features.sum(0), (features**2).sum(0)]
    return moments


def standardised(features: Array, moments: Array) -> Array:
    mean, square = moments[1:].reshape(2, FEATURES) / max(moments[0], 1)
    scaled: Array = (features - mean) / np.sqrt(np.maximum(square - mean**2, 1e-4))
    return scaled


def features_from(student: Array, skill: Array, skill_rates: Array) -> Array:
    """The student's mean, their log count and the skill's mean.

    `student` is (pairs, summed rates, answers) on other skills, and `skill` is (pairs, summed
    rates) of other students. Each mean starts from one pair at the federation's own rate.
    """
    pairs, rates = skill_rates.sum(0)
    prior = rates / pairs if pairs > 0 else 0.5
    student_mean, skill_mean = ((x[:, 1] + prior) / (x[:, 0] + 1) for x in (student, skill))
    return np.stack([student_mean, np.log1p(student[:, 2]), skill_mean], 1)
