"""A subject with known prerequisites, and a simulated student whose learning depends on them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from random import Random

import numpy as np

from fedtutor_client.data.split import Split
from fedtutor_client.data.table import Attempts
from fedtutor_common.protocol.catalogue import Catalogue

GUESS = 0.08
SLIP = 0.03
STUDENTS_PER_ROLE = 10
TERM_START = 1_725_235_200  # Monday 2 September 2024, UTC.


@dataclass(frozen=True)
class GeneratedSites:
    sites: dict[str, Attempts]
    curriculum: Catalogue


@dataclass(frozen=True)
class Subject:
    curriculum: Catalogue
    """The skills and problems. Each skill is listed after its prerequisites."""
    difficulty: Mapping[str, float]
    """Each problem's difficulty, in log-odds."""


class SimulatedStudent:
    """A simulated student.

    A weak prerequisite lowers the chance of a right answer, and makes learning much slower.
    """

    def __init__(self, subject: Subject, rng: Random, *, ability: float = 0.0) -> None:
        """Draw a student. `ability` is the mean ability at the student's school, in log-odds."""
        self.subject, self._rng = subject, rng
        self.ability = rng.gauss(ability, 0.5)
        self.pace = min(0.6, 0.24 * math.exp(rng.gauss(0.3 * self.ability, 0.25)))
        self.mastery: dict[str, float] = {}
        """The true mastery of each skill, from 0 to 1."""
        for skill in subject.curriculum.skills:
            met_before = rng.random() < _sigmoid(self.ability + 0.3) * self.prerequisite_mastery(
                skill
            )
            self.mastery[skill] = rng.uniform(0.8, 1) if met_before else rng.uniform(0, 0.25)

    def prerequisite_mastery(self, skill: str) -> float:
        """Return the mastery of the skill's weakest prerequisite, or 1 if it has none."""
        needed = self.subject.curriculum.skills[skill].prerequisites
        return min((self.mastery[other] for other in needed), default=1.0)

    def chance(self, problem: str) -> float:
        """Return the true probability that the student answers the problem correctly now."""
        skills = self.subject.curriculum.problems[problem]
        level = min(
            3.6 * self.mastery[skill] + 2.0 * self.prerequisite_mastery(skill) for skill in skills
        )
        log_odds = level - 2.7 + self.ability - self.subject.difficulty[problem]
        return GUESS + (1 - GUESS - SLIP) * _sigmoid(log_odds)

    def learn(self, problem: str) -> None:
        for skill in self.subject.curriculum.problems[problem]:
            gain = self.pace * (0.05 + 0.95 * self.prerequisite_mastery(skill) ** 2)
            self.mastery[skill] += gain * (1 - self.mastery[skill])

    def answer(self, problem: str) -> bool:
        """Try the problem, then learn from it."""
        correct = self._rng.random() < self.chance(problem)
        self.learn(problem)
        return correct


def generate_student_ids(prefix: str, size: int, *, exactly: int | None) -> list[str]:
    """Return student ids for one site.

    Args:
        prefix: The text that each id starts with.
        size: The smallest number of ids. More are added until training, validation and test each
            have `STUDENTS_PER_ROLE` students.
        exactly: If given, the number of ids, whatever the roles.
    """
    size = exactly or size
    while True:
        ids = [f"{prefix}-{number:0{max(3, len(str(size)))}}" for number in range(1, size + 1)]
        if exactly or np.bincount(Split().of_students(ids)).min() >= STUDENTS_PER_ROLE:
            return ids
        size += 1


def _sigmoid(log_odds: float) -> float:
    return 1 / (1 + math.exp(-log_odds))
