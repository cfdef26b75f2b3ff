"""Which questions look miskeyed, broken or far too hard, from the estimator's evidence."""

from typing import NamedTuple

import numpy as np

from fedtutor_client.estimation.evidence import EVIDENCE, Evidence, as_matrix
from fedtutor_client.tutoring.course.skills import Course
from fedtutor_common.aggregation.statistics import USUAL_RATE
from fedtutor_common.protocol.arrays import Array

FEWEST_STUDENTS_TO_FLAG = 10
MIN_TRIES_AT_OTHER_SCHOOLS = 5
"""The other schools' results on a question are used only if they have this many first tries."""
BROKEN_SHARE = 0.02
TOO_HARD_SHARE = 0.1
BROKEN_SIGNIFICANCE_LEVEL = 0.001
"""A question that other schools get right is flagged as broken at this school only if the chance
that every student here fails it by luck is below this."""
WRONG_KEY_PRIOR_ODDS_FOR_MARKS = 0.4
"""The prior odds that a question's key is wrong. They are set far above the true odds, since
missing a wrong key costs more than checking a correct one."""
WRONG_HERE_ODDS, WRONG_EVERYWHERE_ODDS = 1.0, 0.04
"""For a question that other schools have also set, and whose key they would have checked: the prior
odds that the key is wrong only at this school, and that it is wrong at every school."""
STUDENTS_FOR_FULL_ODDS = 28
"""With fewer students than this, a flag is more often due to luck, so it needs stronger evidence.
The odds of a wrong key shrink with the square of the number of students, or with its fourth power
for a question that other schools have set, whose prior odds are higher."""
MOSTLY_RIGHT = 0.8
"""If a question's mean mark is at least this, a teacher will not readily believe that its key is
wrong. Flagging it then needs odds that are `MOSTLY_RIGHT_ODDS_FACTOR` times as high."""
MOSTLY_RIGHT_ODDS_FACTOR = 10
SKILL_EASE_PRIOR_QUESTIONS = 4
"""In predicting a question's ease, this many other questions on its skill have the same weight as
the rest of the course."""
MIN_EASE_SD, EASE_SD_BETWEEN_SCHOOLS = 0.8, 0.3
"""Standard deviations, in log-odds, of the ease of correctly keyed questions: the least that is
assumed around their skill's ease, and the one around their ease at other schools."""
SLOPE_SPREAD = 0.45
"""The standard deviation of correctly keyed questions' slopes, as a share of the usual slope."""
EASE_DEGREES_OF_FREEDOM = 6
"""The degrees of freedom of the Student's t distribution of a question's ease."""
DOWNWEIGHT_LOG_ODDS_RANGE = 2.0
"""An answer's weight falls from 1 to 0 as its question's log-odds of a wrong key go from this far
below the threshold for a flag up to that threshold."""


class Suspicions(NamedTuple):
    """The signs that a question is faulty. Each array has one entry for each problem of the
    course."""

    wrong_key: Array
    """The log-odds of a wrong key, minus the threshold for a flag. Above 0 means flagged."""
    is_broken: Array
    is_too_hard: Array

    @property
    def is_unflagged(self) -> Array:
        """False for a question that looks faulty. Wrong answers to it count against no student."""
        is_fair: Array = ~((self.wrong_key > 0) | self.is_broken | self.is_too_hard)
        return is_fair

    @property
    def weights(self) -> Array:
        """From 0 to 1, how much an answer says about its student."""
        return np.where(self.is_broken, 0, (-self.wrong_key / DOWNWEIGHT_LOG_ODDS_RANGE).clip(0, 1))


class _ItemFit(NamedTuple):
    """Each question's ease and slope, estimated from first tries. The `_noise` fields are their
    sampling variances."""

    ease: Array
    ease_noise: Array
    slope: Array
    """How much a unit of rest score adds to the log-odds of a right answer."""
    slope_noise: Array

    @classmethod
    def of(cls, *sources: Array) -> "_ItemFit":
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
        """The weighted mean slope of the questions, with a lower limit.

        Where students hardly differ, no question tells them apart, and the slopes are only noise.
        """
        weights = 1 / (self.slope_noise + 1)
        return max(float(self.slope @ weights / weights.sum()), 0.3)


def suspicions(
    school: Evidence, federation: Evidence, course: Course, fewest: int = FEWEST_STUDENTS_TO_FLAG
) -> Suspicions:
    """Return which questions look miskeyed, broken or too hard.

    Args:
        school: The evidence from this school's answers.
        federation: The evidence from the other schools' answers, with the same rows.
        course: The course that numbers the questions.
        fewest: A question is judged only if at least this many of the school's students answered
            it.
    """
    count = len(school.questions)
    found = Suspicions(np.full(count, -np.inf), np.zeros(count, bool), np.zeros(count, bool))
    judged = np.flatnonzero(school.questions["first_tries"] >= fewest)
    if not len(judged):
        return found
    here, elsewhere = (
        as_matrix(each.questions)[judged].view(EVIDENCE)[:, 0] for each in (school, federation)
    )
    # A question that is broken at the other schools says nothing of how it should go here.
    is_known = elsewhere["first_tries"] >= MIN_TRIES_AT_OTHER_SCHOOLS
    if is_known.any():
        is_known &= _ever_right(elsewhere) > BROKEN_SHARE * elsewhere["first_tries"]
        as_matrix(elsewhere)[~is_known] = 0
    found.is_broken[judged], found.is_too_hard[judged] = _broken_and_too_hard(
        here, elsewhere, is_known
    )
    odds = _wrong_key_odds(here, elsewhere, is_known, course.skill_set_of_problem[judged])
    found.wrong_key[judged] = np.where(course.is_program[judged], -np.inf, odds)
    if dismissed := [*map(course.number_of, course.sources.export.edits.dismissed)]:
        found.wrong_key[dismissed] = -np.inf
        found.is_broken[dismissed] = found.is_too_hard[dismissed] = False
    return found


def _broken_and_too_hard(here: Array, elsewhere: Array, is_known: Array) -> tuple[Array, Array]:
    """Whether each question is broken, and whether it is too hard."""
    students, right = here["first_tries"], _ever_right(here)
    usual = _median(share := right / students)
    # In a test that is hard throughout, no one question is to blame.
    is_broken = (share <= BROKEN_SHARE) & (usual > 3 * TOO_HARD_SHARE)
    is_too_hard = share <= min(TOO_HARD_SHARE, usual / 3)
    # A class's few answers can all be wrong by luck. The other schools' answers show how likely
    # that is.
    if is_known.any():
        right, takers = right + _ever_right(elsewhere), students + elsewhere["first_tries"]
        is_luck = (1 - (right / takers).clip(max=1)) ** students >= BROKEN_SIGNIFICANCE_LEVEL
        is_broken &= ~is_known | (right <= BROKEN_SHARE * takers) | ~is_luck
        is_too_hard &= ~is_known | (right + 2 * np.sqrt(right + 1) <= TOO_HARD_SHARE * takers)
    return is_broken, is_too_hard


def _wrong_key_odds(here: Array, elsewhere: Array, is_known: Array, group: Array) -> Array:
    """Return `Suspicions.wrong_key` for each question. Questions with the same `group` are on the
    same skills."""
    students, fit = here["first_tries"], _ItemFit.of(here)
    # A key that is wrong at every school is found by comparing the question with other questions,
    # with all schools' answers pooled. A key that is wrong only at this school is found with far
    # fewer answers by comparing the question with its results at the other schools.
    pooled = _ItemFit.of(here, elsewhere) if is_known.any() else fit
    sound = _expected_ease(pooled.ease, group)
    spread = max(1.5 * _median(np.abs(pooled.ease - sound)), MIN_EASE_SD)
    odds = _wrong_key_log_likelihood_ratio(pooled, sound, spread**2, pooled.usual_slope)
    odds += np.log(np.where(is_known, WRONG_EVERYWHERE_ODDS, WRONG_KEY_PRIOR_ODDS_FOR_MARKS))
    odds[pooled.slope > 0] = -np.inf
    if is_known.any():
        there = _ItemFit.of(elsewhere)
        sound = there.ease + _median((fit.ease - there.ease)[is_known])
        usual_there = there.usual_slope
        reliability = 1 / (1 + there.slope_noise / (SLOPE_SPREAD * usual_there) ** 2)
        slope = fit.usual_slope * (1 + reliability * (there.slope / usual_there - 1)).clip(0.1)
        support = _wrong_key_log_likelihood_ratio(
            fit, sound, EASE_SD_BETWEEN_SCHOOLS**2 + there.ease_noise, slope
        )
        odds = np.where(is_known, np.maximum(odds, support + np.log(WRONG_HERE_ODDS)), odds)
    odds += np.where(is_known, 4, 2) * np.log((students / STUDENTS_FOR_FULL_ODDS).clip(max=1))
    return np.asarray(
        odds - np.log(MOSTLY_RIGHT_ODDS_FACTOR) * (here["marks"] >= MOSTLY_RIGHT * students)
    )


def _ever_right(sums: Array) -> Array:
    """Return about how many students got each question right in the end."""
    return np.asarray(sums["marks"] + sums["retry_marks"].sum(1))


def _wrong_key_log_likelihood_ratio(
    fit: _ItemFit, sound: Array, variance: Array | float, slope: Array | float
) -> Array:
    """Return each question's log likelihood ratio of a wrong key to a correct key.

    With a wrong key, fewer students are marked right, and strong students least often. The wrong
    key is modelled as either the other of two options or one of three wrong options. With a correct
    key, a question's ease has the mean `sound` and the given `variance`, and its slope is about
    `slope`.
    """

    def likelihood(centre: Array, stretch: Array | float) -> Array:
        """Return the log likelihood for a key under which the ease is about `centre`, and a unit of
        a correctly keyed question's log-odds becomes `stretch` units.

        The ease has heavy tails (Student's t), since some correctly keyed questions are very hard.
        """
        of_slope = (SLOPE_SPREAD * stretch * slope) ** 2 + fit.slope_noise
        of_ease = stretch**2 * variance + fit.ease_noise
        misfit = (fit.slope - stretch * slope) ** 2 / of_slope + np.log(of_slope * of_ease)
        misfit += (EASE_DEGREES_OF_FREEDOM + 1) * np.log1p(
            (fit.ease - centre) ** 2 / (EASE_DEGREES_OF_FREEDOM * of_ease)
        )
        return np.asarray(-misfit / 2)

    wrong = 1 / (1 + np.exp(sound))
    of_two = likelihood(-sound, -1.0)
    of_four = likelihood(np.log(wrong / (3 - wrong)), (wrong - 1) / (1 - wrong / 3))
    return np.asarray(np.logaddexp(of_two, of_four) - np.log(2) - likelihood(sound, 1.0))


def _expected_ease(ease: Array, group: Array) -> Array:
    """Predict each question's ease from the other questions, mostly from those of its `group`."""
    middle = _median(ease)
    above = (ease - middle).clip(-2, 2)
    others = np.bincount(group)[group] - 1
    return np.asarray(
        middle + (np.bincount(group, above)[group] - above) / (others + SKILL_EASE_PRIOR_QUESTIONS)
    )


def _median(values: Array) -> float:
    """`np.median` takes ten times as long on a few values, and this runs for every student."""
    ordered = np.sort(values)
    return float(ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2
