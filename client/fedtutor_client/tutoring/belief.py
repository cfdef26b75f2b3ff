"""An estimate of one student's mastery that is fit to show: a small Bayesian filter.

The log-odds of a right answer are the student's overall ability, plus their own part for the
question's skills, plus the question's ease. Each part is a mean and a variance. An answer moves the
means one way only, up if it is right and down if it is wrong, and costs the same however many
came before it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fedtutor_client.tutoring.types import Level

# Variances in log-odds. See benchmarks/early_warning.py for the data on which they were chosen.
ABILITY = 0.6
SKILL = 0.4
ABILITY_DRIFT = 0.002
SKILL_DRIFT = 0.02
"""What each answer adds to the variance, since practice changes what a student can do."""
RUN_DRIFT = 0.7
RUN_MEMORY = 0.7
"""Surprises that run one way suggest that the student has changed, so they add variance too."""
LEARNING = 0.04
"""What a right answer adds to the log-odds of its skill, beyond what it shows."""
SETTLING = 0.4
"""With each answer on a skill, what the student later does on other skills moves it less."""
RETRY_WEIGHT = 0.4
"""Another go straight after a wrong answer says less than a fresh question does."""
INTERVAL = 1.2816
"""Standard deviations on each side of an 80% interval."""
MASTERED = 0.8
STRUGGLING = 0.5
FEWEST_ANSWERS = 3
"""For a level. One fewer is enough when the whole interval lies within one level."""
LATEST_ANSWERS = 10
MOSTLY_RIGHT = 2 / 3


class Observation(NamedTuple):
    """An answer, as far as the filter reads it."""

    item: int
    skills: tuple[str, ...]
    correct: bool
    is_problem: bool
    """False if the answer names only skills, so that the next one is not a retry."""
    is_program: bool


@dataclass(slots=True)
class _Part:
    mean: float
    variance: float
    evidence: float = 0.0
    """The answers behind it, each by its weight."""
    has_right: bool = False
    run: float = 0.0
    """A fading sum of the surprises."""
    anchor: float = 0.0
    """The student's ability when `mean` was last changed."""
    latest: bytes = b""
    """The outcomes of the latest answers, programs apart."""

    def belies(self, level: Level | None) -> bool:
        """Whether the answers seem to say otherwise, as very easy or very hard questions can."""
        right, answers = sum(self.latest), len(self.latest)
        if level == Level.STRUGGLING:
            return right >= MOSTLY_RIGHT * answers > 0
        return 2 * right < answers if level == Level.MASTERED else right == 0 < answers

    def beside(self, ability: float) -> float:
        """The mean to add to the ability as it is now."""
        settled = SETTLING * self.evidence
        return self.mean - (ability - self.anchor) * settled / (1 + settled)


_Gains = list[tuple[_Part, float]]


class Estimate(NamedTuple):
    chance: float
    low: float
    high: float
    level: Level


@dataclass(slots=True)
class Belief:
    _ability: _Part = field(default_factory=lambda: _Part(0.0, ABILITY))
    _skills: dict[str, _Part] = field(default_factory=dict)
    _exercises: dict[int, _Gains] = field(default_factory=dict)
    """A program counts once, as solved or not. This is what solving each would add to each part."""
    _missed: int | None = None
    """The problem of the last answer, if that was wrong."""

    def add(self, seen: Observation, ease: float | None) -> None:
        """Without an `ease` the question is faulty, and the answer does not count."""
        if ease is None:
            return
        if (gains := self._exercises.get(seen.item)) is not None:
            self._move(gains, seen.correct, RETRY_WEIGHT, seen.correct)
            if seen.correct:
                gains.clear()
            return
        weight = RETRY_WEIGHT if seen.item == self._missed else 1.0
        self._missed = seen.item if seen.is_problem and not seen.correct else None
        gains = self._update(seen, ease, weight)
        if seen.is_program and seen.is_problem:
            self._exercises[seen.item] = [] if seen.correct else gains

    def chance(self, skills: Sequence[str], ease: float) -> float:
        """Of a right answer to a question on `skills`."""
        parts = [
            self._skills[skill].beside(self._ability.mean)
            for skill in skills
            if skill in self._skills
        ]
        return _chance(self._ability.mean + sum(parts) / max(len(skills), 1) + ease)

    def estimate(self, skill: str, ease: float, *, is_problem: bool = False) -> Estimate:
        """`is_problem` if the skill is a single problem. Once that is solved, no doubt is left."""
        part = self._skills.get(skill) or _Part(0.0, SKILL)
        if is_problem and part.has_right:
            return Estimate(1.0, 1.0, 1.0, Level.MASTERED)
        odds = self._ability.mean + part.beside(self._ability.mean) + ease
        reach = INTERVAL * math.sqrt(self._ability.variance + part.variance)
        chance, low, high = _chance(odds), _chance(odds - reach), _chance(odds + reach)
        is_clear = part.evidence >= FEWEST_ANSWERS - 1 and level_of(low) == level_of(high)
        level = level_of(chance) if part.evidence >= FEWEST_ANSWERS or is_clear else None
        if (is_problem and level == Level.MASTERED) or part.belies(level):
            level = None
        return Estimate(chance, low, high, level or Level.TOO_LITTLE_EVIDENCE)

    def _update(self, seen: Observation, ease: float, weight: float) -> _Gains:
        """Returns how far each part moves for a unit of surprise."""
        skills, correct = seen.skills, seen.correct
        ability, share = self._ability, 1 / max(len(skills), 1)
        odds, variance, parts = ability.mean + ease, ability.variance, []
        for skill in skills:
            if (part := self._skills.get(skill)) is None:
                part = self._skills[skill] = _Part(0.0, SKILL)
            odds += share * part.beside(ability.mean)
            variance += share * share * part.variance
            parts.append(part)
        chance = _chance(odds)
        information = weight * chance * (1 - chance)
        damping = 1 / (1 + variance * information)
        gains = [(ability, weight * damping * ability.variance)]
        ability.variance += ABILITY_DRIFT - information * damping * ability.variance**2
        for part in parts:
            reach = share * part.variance
            gains.append((part, weight * damping * reach))
            part.variance += SKILL_DRIFT * share - information * damping * reach * reach
            if not seen.is_program:  # A first submission is not the outcome yet.
                part.variance += RUN_DRIFT * share * max(part.run * (correct - chance), 0.0)
                part.run = RUN_MEMORY * part.run + weight * (correct - chance)
                part.mean += LEARNING * share * weight * correct
                part.latest = part.latest[1 - LATEST_ANSWERS :] + bytes([correct])
        self._move(gains, correct - chance, weight, correct)
        return gains

    def _move(self, gains: _Gains, surprise: float, weight: float, correct: bool) -> None:
        """The first of `gains` is the ability's."""
        ability, before = self._ability, self._ability.mean
        for part, gain in gains:
            part.mean = (before if part is ability else part.beside(before)) + gain * surprise
            part.anchor = ability.mean
            part.evidence += weight
            part.has_right |= correct


def level_of(chance: float) -> Level:
    if chance >= MASTERED:
        return Level.MASTERED
    return Level.STRUGGLING if chance < STRUGGLING else Level.PRACTISING


def _chance(odds: float) -> float:
    return 1 / (1 + math.exp(-min(max(odds, -30.0), 30.0)))
