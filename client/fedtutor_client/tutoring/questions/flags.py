"""Which questions look miskeyed, broken or far too hard, from the estimator's evidence."""

from typing import NamedTuple

import numpy as np

from fedtutor_client.estimation.evidence import EVIDENCE, Evidence, as_matrix
from fedtutor_client.tutoring.course.skills import Course
from fedtutor_common.aggregation.statistics import USUAL_RATE
from fedtutor_common.protocol.arrays import Array

FEWEST_STUDENTS_TO_FLAG = 10
FEWEST_ELSEWHERE = 5
BROKEN_SHARE = 0.02
TOO_HARD_SHARE = 0.1
BY_LUCK = 0.001
"""A question that other schools get right is broken here only if luck would so seldom fail all."""
WRONG_KEY_ODDS = 0.4
"""Far above the true odds, since a missed key costs more than a second look at a sound one."""
WRONG_HERE_ODDS, WRONG_EVERYWHERE_ODDS = 1.0, 0.04
"""The same for a question that other schools have set, and whose key they would have checked."""
FULL_CLASS = 28
"""With fewer students, a flag is more often luck, so it needs stronger evidence. Its odds
fall with the square of their number, or with its fourth power where they begin higher."""
MOSTLY_RIGHT = 0.8
"""A teacher will not believe that the key of such a question is wrong, unless the odds are long."""
LONG_ODDS = 10
SKILL_QUESTIONS = 4
"""With this many other questions on its skill, they count as much as the rest of the course."""
LEAST_SPREAD, SPREAD_OF_SCHOOLS = 0.8, 0.3
"""In log-odds: of sound questions about their skill's ease, and about their ease elsewhere."""
SLOPE_SPREAD = 0.45
"""Of sound questions' slopes, as a share of the usual slope."""
FREEDOM = 6
DOUBT_RANGE = 2.0
"""In log-odds. An answer counts for less and less as its question comes this near to a flag."""


class Suspicions(NamedTuple):
    """Arrays over the course's problems."""

    wrong_key: Array
    """The log of the odds of a wrong key, over the odds at which a question is flagged."""
    is_broken: Array
    is_too_hard: Array

    @property
    def is_fair(self) -> Array:
        """False for a question that no student is blamed for."""
        is_fair: Array = ~((self.wrong_key > 0) | self.is_broken | self.is_too_hard)
        return is_fair

    @property
    def weights(self) -> Array:
        """From 0 to 1, how much an answer says about its student."""
        return np.where(self.is_broken, 0, (-self.wrong_key / DOUBT_RANGE).clip(0, 1))


class _Fit(NamedTuple):
    """What some first tries show of each question, with the variances of both figures."""

    ease: Array
    ease_noise: Array
    slope: Array
    """What a unit of rest score adds to the log-odds."""
    slope_noise: Array

    @classmethod
    def of(cls, *sources: Array) -> "_Fit":
        tries, marks = (sum(each[name] for each in sources) for name in ("first_tries", "marks"))
        share, covariance, variance = (marks + 0.5) / (tries + 1), 0.0, 1e-9
        for each in sources:
            rest = each["rest"] / each["first_tries"].clip(1e-9)
            variance = variance + each["rest_squared"] - rest * each["rest"]
            above_usual = each["marks"] - USUAL_RATE * each["first_tries"]
            covariance = covariance + each["rest_by_mark"] - rest * above_usual
        spread = share * (1 - share)
        information = spread * np.maximum(variance, 1e-6)
        ease = np.log(share / (1 - share))
        return cls(
            ease, np.reciprocal((tries + 1) * spread), covariance / information, 1 / information
        )

    @property
    def usual_slope(self) -> float:
        """Where students hardly differ, no question tells them apart, and a slope is only noise."""
        weights = 1 / (self.slope_noise + 1)
        return max(float(self.slope @ weights / weights.sum()), 0.3)


def suspicions(
    school: Evidence, federation: Evidence, course: Course, fewest: int = FEWEST_STUDENTS_TO_FLAG
) -> Suspicions:
    """Only questions that the `fewest` students of the school have answered are judged."""
    count = len(school.questions)
    found = Suspicions(np.full(count, -np.inf), np.zeros(count, bool), np.zeros(count, bool))
    judged = np.flatnonzero(school.questions["first_tries"] >= fewest)
    if not len(judged):
        return found
    here, elsewhere = (
        as_matrix(each.questions)[judged].view(EVIDENCE)[:, 0] for each in (school, federation)
    )
    # A question that is broken at the other schools says nothing of how it should go here.
    is_known = elsewhere["first_tries"] >= FEWEST_ELSEWHERE
    if is_known.any():
        is_known &= _ever_right(elsewhere) > BROKEN_SHARE * elsewhere["first_tries"]
        as_matrix(elsewhere)[~is_known] = 0
    found.is_broken[judged], found.is_too_hard[judged] = _hardly_solved(here, elsewhere, is_known)
    odds = _wrong_key_odds(here, elsewhere, is_known, course.skill_set_of_problem[judged])
    found.wrong_key[judged] = np.where(course.is_program[judged], -np.inf, odds)
    if dismissed := [*map(course.number_of, course.sources.export.edits.dismissed)]:
        found.wrong_key[dismissed] = -np.inf
        found.is_broken[dismissed] = found.is_too_hard[dismissed] = False
    return found


def _hardly_solved(here: Array, elsewhere: Array, is_known: Array) -> tuple[Array, Array]:
    """Whether each question is broken, and whether it is too hard."""
    students, right = here["first_tries"], _ever_right(here)
    usual = _median(share := right / students)
    # In a test that is hard throughout, no one question is to blame.
    is_broken = (share <= BROKEN_SHARE) & (usual > 3 * TOO_HARD_SHARE)
    is_too_hard = share <= min(TOO_HARD_SHARE, usual / 3)
    if is_known.any():  # A class's few answers can all be wrong by luck. The others' show that.
        right, takers = right + _ever_right(elsewhere), students + elsewhere["first_tries"]
        is_luck = (1 - (right / takers).clip(max=1)) ** students >= BY_LUCK
        is_broken &= ~is_known | (right <= BROKEN_SHARE * takers) | ~is_luck
        is_too_hard &= ~is_known | (right + 2 * np.sqrt(right + 1) <= TOO_HARD_SHARE * takers)
    return is_broken, is_too_hard


def _wrong_key_odds(here: Array, elsewhere: Array, is_known: Array, group: Array) -> Array:
    """See `Suspicions.wrong_key`. Questions of one `group` are on the same skills."""
    students, fit = here["first_tries"], _Fit.of(here)
    # A key that is wrong in every school shows only beside the other questions, in all of their
    # answers together. One that is wrong here alone shows far sooner beside the other schools.
    pooled = _Fit.of(here, elsewhere) if is_known.any() else fit
    sound = _ease_of_like_questions(pooled.ease, group)
    spread = max(1.5 * _median(np.abs(pooled.ease - sound)), LEAST_SPREAD)
    odds = _support(pooled, sound, spread**2, pooled.usual_slope)
    odds += np.log(np.where(is_known, WRONG_EVERYWHERE_ODDS, WRONG_KEY_ODDS))
    odds[pooled.slope > 0] = -np.inf
    if is_known.any():
        there = _Fit.of(elsewhere)
        sound = there.ease + _median((fit.ease - there.ease)[is_known])
        usual_there = there.usual_slope
        belief = 1 / (1 + there.slope_noise / (SLOPE_SPREAD * usual_there) ** 2)
        slope = fit.usual_slope * (1 + belief * (there.slope / usual_there - 1)).clip(0.1)
        support = _support(fit, sound, SPREAD_OF_SCHOOLS**2 + there.ease_noise, slope)
        odds = np.where(is_known, np.maximum(odds, support + np.log(WRONG_HERE_ODDS)), odds)
    odds += np.where(is_known, 4, 2) * np.log((students / FULL_CLASS).clip(max=1))
    return np.asarray(odds - np.log(LONG_ODDS) * (here["marks"] >= MOSTLY_RIGHT * students))


def _ever_right(sums: Array) -> Array:
    """About how many students got each question right in the end."""
    return np.asarray(sums["marks"] + sums["retry_marks"].sum(1))


def _support(fit: _Fit, sound: Array, variance: Array | float, slope: Array | float) -> Array:
    """The log of how much likelier each question's answers are with a wrong key than a sound one.

    With a wrong key, fewer are marked right, and the strong fewest of all. The key may be the other
    of two choices, or one of three wrong ones. A sound question's ease is `sound`, give or take the
    root of `variance`, and its slope is about `slope`.
    """

    def likelihood(centre: Array, stretch: Array | float) -> Array:
        """For a key that turns a unit of a sound question's log-odds into `stretch` units.

        The ease's tails are heavy (Student's t), as some sound questions are very hard.
        """
        of_slope = (SLOPE_SPREAD * stretch * slope) ** 2 + fit.slope_noise
        of_ease = stretch**2 * variance + fit.ease_noise
        misfit = (fit.slope - stretch * slope) ** 2 / of_slope + np.log(of_slope * of_ease)
        misfit += (FREEDOM + 1) * np.log1p((fit.ease - centre) ** 2 / (FREEDOM * of_ease))
        return np.asarray(-misfit / 2)

    wrong = 1 / (1 + np.exp(sound))
    of_two = likelihood(-sound, -1.0)
    of_four = likelihood(np.log(wrong / (3 - wrong)), (wrong - 1) / (1 - wrong / 3))
    return np.asarray(np.logaddexp(of_two, of_four) - np.log(2) - likelihood(sound, 1.0))


def _ease_of_like_questions(ease: Array, group: Array) -> Array:
    """What each question's ease should be, going by the others and most by those of its group."""
    middle = _median(ease)
    above = (ease - middle).clip(-2, 2)
    others = np.bincount(group)[group] - 1
    return np.asarray(
        middle + (np.bincount(group, above)[group] - above) / (others + SKILL_QUESTIONS)
    )


def _median(values: Array) -> float:
    """`np.median` takes ten times as long on a few values, and this runs for every student."""
    ordered = np.sort(values)
    return float(ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2
