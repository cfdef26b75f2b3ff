"""The paper's cohort, features, splits and statistic, and the leak-free counterpart of each."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from sklearn.model_selection import train_test_split

from fedtutor_client.data.records import encode, site_catalogue
from fedtutor_client.data.split import Role
from fedtutor_client.data.table import Attempts
from fedtutor_client.statistics.success_rates import StudentSkillPairs, pair_features
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import Catalogue, Skill
from fedtutor_common.settings.builtin.recommender import RecommenderOptions

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.1
"""Of the pairs that are not for testing."""
MIN_PAIRS_PER_OUTCOME = 20
COUNT = 1
"""The column of the features that counts a student's answers."""
STATISTICS = ("accuracy", "precision", "recall", "f1")

_LIMITS = RecommenderOptions()


@dataclass(frozen=True)
class Cohort:
    """The pairs that pass the paper's filters. Students count from 0 and skills from 1."""

    pairs: StudentSkillPairs
    students: int
    catalogue: Catalogue

    @classmethod
    def of(cls, attempts: Attempts) -> Self:
        """Both limits apply together, once. Ids are numbered in rising order, as in the paper."""
        declared = site_catalogue(attempts, "data")
        records = encode(attempts, declared, "data")
        pairs = StudentSkillPairs.of(records, declared.skill_rows)
        active = np.bincount(pairs.student, pairs.answers) >= _LIMITS.min_student_answers
        common = np.bincount(pairs.skill, pairs.answers) >= _LIMITS.min_skill_answers
        pairs = pairs.where(active[pairs.student] & common[pairs.skill])
        student, students = _renumbered(pairs.student, list(records.students))
        skill, skills = _renumbered(pairs.skill - 1, list(declared.skills))
        pairs = StudentSkillPairs(student, skill + 1, pairs.answers, pairs.right, pairs.first_row)
        catalogue = Catalogue(skills=dict.fromkeys(skills, Skill()))
        cohort = cls(pairs.where(np.lexsort((skill, student))), len(students), catalogue)
        failures, successes = np.bincount(cohort.labels, minlength=2)
        if min(failures, successes) < MIN_PAIRS_PER_OUTCOME:
            raise InputError(
                f"The paper's filters ({_LIMITS.min_student_answers} answers a student, "
                f"{_LIMITS.min_skill_answers} a skill) leave {successes} successful and {failures} "
                f"unsuccessful (student, skill) pairs; the study needs {MIN_PAIRS_PER_OUTCOME} of "
                "each, so give it more data."
            )
        return cohort

    @cached_property
    def labels(self) -> Array:
        return self.pairs.rate >= _LIMITS.mastery_rate

    def paper_features(self) -> Array:
        """The student's mean and count, and the skill's mean, over every answer. They leak."""
        pairs = self.pairs

        def totals(owner: Array) -> Array:
            return np.stack([np.bincount(owner, w)[owner] for w in (pairs.right, pairs.answers)])

        (right, answers), (skill_right, skill_answers) = totals(pairs.student), totals(pairs.skill)
        return np.stack([right / answers, answers, skill_right / skill_answers], 1)

    def leak_free_features(self, roles: Array) -> Array:
        """The same three as `recommender` has them: from training pairs alone.

        A training pair stays in its skill's mean. Taken out, it would shift the mean against its
        own label, and XGBoost, which also sees the skill, would learn that and test badly.
        """
        trains = roles == Role.TRAIN
        known = self.pairs.where(trains)
        rates = known.by_skill(known.rate, self.catalogue.skill_rows)
        features = pair_features(self.pairs, trains, rates, counted=False)
        features[:, COUNT] = np.expm1(features[:, COUNT])
        return features

    def stratified_roles(self, seed: int) -> Array:
        """The paper's split for XGBoost: 80:20 over all pairs."""
        return self._held_out(np.zeros(len(self.labels), np.int8), Role.TEST, TEST_SHARE, seed)

    def with_validation(self, roles: Array, seed: int) -> Array:
        """The same test pairs, and some of the training pairs set aside for making choices."""
        return self._held_out(roles, Role.VALIDATION, VALIDATION_SHARE, seed)

    def per_student_roles(self, seed: int) -> Array:
        """The paper's split for clients: 80:20 within each student, with one seed for all."""
        sizes = np.bincount(self.pairs.student).tolist()
        by_size = {size: np.zeros(size, np.int8) for size in sizes}
        for size in by_size.keys() - {1}:
            _, test = train_test_split(np.arange(size), test_size=TEST_SHARE, random_state=seed)
            by_size[size][test] = Role.TEST
        return np.concatenate([by_size[size] for size in sizes])

    def _held_out(self, roles: Array, role: Role, share: float, seed: int) -> Array:
        trains, roles = np.flatnonzero(roles == Role.TRAIN), roles.copy()
        _, held = train_test_split(
            trains, test_size=share, random_state=seed, stratify=self.labels[trains]
        )
        roles[held] = role
        return roles


def student_means(student: Array, chances: Array, labels: Array) -> dict[str, float]:
    """The paper's federated figures: each student's own, averaged by their number of pairs.

    A student's figure counts as 0 where it is undefined.
    """
    guesses = chances >= 0.5
    columns = (None, guesses == labels, guesses & labels, guesses, labels)
    pairs, agreed, hits, guessed, successes = (np.bincount(student, w) for w in columns)
    fractions = (agreed, pairs), (hits, guessed), (hits, successes), (2 * hits, guessed + successes)
    return {
        name: float(pairs @ (top / np.maximum(bottom, 1)) / max(pairs.sum(), 1))
        for name, (top, bottom) in zip(STATISTICS, fractions, strict=True)
    }


def _renumbered(codes: Array, names: list[str]) -> tuple[Array, list[str]]:
    """Shorter ids come first, which sorts numbers by their value."""
    used = sorted(np.unique(codes).tolist(), key=lambda code: (len(names[code]), names[code]))
    numbers = np.zeros(len(names), np.int64)
    numbers[used] = np.arange(len(used))
    return numbers[codes], [names[code] for code in used]
