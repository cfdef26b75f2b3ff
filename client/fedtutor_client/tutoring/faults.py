"""Which questions look miskeyed, broken or far too hard."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit, logsumexp

from fedtutor_client.tutoring.types import Flag
from fedtutor_common.protocol.arrays import Array

FEWEST_STUDENTS = 10
BROKEN_SHARE = 0.02
TOO_HARD_SHARE = 0.1
MISKEYED_SHARE = 0.05
"""Of all questions, before any answer is seen."""
FALSE_FLAGS = 0.04
"""At most this share of the questions, or one, may be expected to be called miskeyed wrongly."""
MOSTLY_RIGHT = 0.8
MISKEYED_ODDS = 0.5
"""Far above the true odds, since a missed key costs more than a second look at a sound one."""
FULL_CLASS = 28
"""With fewer students, a flag is more often luck, so it needs stronger evidence."""
SKILL_QUESTIONS = 4
"""With this many other questions on its skill, they count as much as the rest of the course."""
LEAST_SPREAD, LEAST_KNOWN_SPREAD = 0.8, 0.5
"""In log-odds: of sound questions about their skill's ease, and about the federation's."""
FREEDOM = 6
SLOPES = np.array([0.15, 0.5, 0.8, 1.0, 1.2, 1.5, 2.0])
"""What a unit of ability adds to the log-odds of a sound question, each as likely as the others."""


@dataclass(frozen=True)
class Evidence:
    """Arrays over the items."""

    students: Array
    first: Array
    """The share right at the first try."""
    solved: Array
    slope: Array
    slope_variance: Array

    @classmethod
    def of(cls, efforts: pd.DataFrame, ability: Array, items: int) -> Self:
        """`ability` is, for each effort, what the student's other answers show."""
        item, first = efforts["item"].to_numpy(), efforts["first"].to_numpy()
        students = np.bincount(item, minlength=items)

        def mean(values: Array) -> Array:
            return np.asarray(np.bincount(item, values, items) / students.clip(1))

        share, centred = mean(first), ability - mean(ability)[item]
        smoothed = (share * students + 0.5) / (students + 1)
        information = smoothed * (1 - smoothed) * mean(centred**2) * students + 1e-6
        slope = mean(first * centred) * students / information
        solved = mean(efforts["solved"].to_numpy())
        return cls(students, share, solved, slope, 1 / information)


def faults(
    evidence: Evidence, *, named: Array, is_program: Array, group: Array, expected: Array
) -> dict[int, Flag]:
    """By item. Only those that are `named` problems can have a flag.

    `group` numbers their skills, and `expected` is the federation's ease of each, or NaN.
    """
    judged = named & (evidence.students >= FEWEST_STUDENTS)
    if not judged.any():
        return {}
    flags: dict[int, Flag] = {}
    # In a test that is hard throughout, no one question is to blame.
    usual = float(np.median(evidence.solved[judged]))
    too_hard = evidence.solved <= min(TOO_HARD_SHARE, usual / 3)
    # If the few who get it right are the strong ones, the key is not what is wrong.
    can_be_miskeyed = ~is_program & ~(too_hard & (evidence.slope > 0))
    # A key that is wrong in every school shows only beside the other questions. One that is wrong
    # here alone shows far sooner beside what the federation expects.
    support = np.maximum(
        _wrong_key(evidence, judged, group, np.zeros(len(group)), LEAST_SPREAD),
        _wrong_key(
            evidence,
            judged & ~np.isnan(expected),
            group,
            np.nan_to_num(expected),
            LEAST_KNOWN_SPREAD,
        ),
    )
    for flag, found in (
        (Flag.TOO_HARD, too_hard),
        (Flag.MISKEYED, _worth_a_look(evidence, support, judged & can_be_miskeyed)),
        (Flag.BROKEN, (evidence.solved <= BROKEN_SHARE) & (usual > 3 * TOO_HARD_SHARE)),
    ):
        flags |= dict.fromkeys(np.flatnonzero(found & judged).tolist(), flag)
    return flags


def _worth_a_look(evidence: Evidence, support: Array, judged: Array) -> Array:
    """Which items to call miskeyed: the likeliest first, until too many would be sound."""
    sound = expit(-support - logit(MISKEYED_SHARE))
    odds = MISKEYED_ODDS * (evidence.students / FULL_CLASS).clip(0.1, 1) ** 2
    # A teacher will not believe it of a question that most get right, unless it is very likely.
    is_credible = (evidence.first < MOSTLY_RIGHT) | (sound < 0.5)
    suspects = np.flatnonzero(judged & is_credible & (support + np.log(odds) > 0))
    suspects = suspects[np.argsort(sound[suspects], kind="stable")]
    allowed = max(1, FALSE_FLAGS * judged.sum())
    return np.isin(np.arange(len(judged)), suspects[sound[suspects].cumsum() <= allowed])


def _wrong_key(
    evidence: Evidence, judged: Array, group: Array, start: Array, least_spread: float
) -> Array:
    """The log of how much likelier each item's answers are with a wrong key than a sound one.

    With a wrong key, fewer are marked right, and the strong fewest of all. The key may be the other
    of two choices, or one of three wrong ones. `start` is what is known of each ease beforehand.
    """
    if not judged.any():
        return np.full(len(judged), -np.inf)
    students = evidence.students
    share = (evidence.first * students + 0.5) / (students + 1)
    ease, noise = logit(share), 1 / ((students + 1) * share * (1 - share))
    sound = start + _usual_ease(ease - start, judged, group)
    low, high = np.quantile((ease - sound)[judged], [0.25, 0.75])
    spread = max((high - low) / 1.35, least_spread)
    # Where students hardly differ, no question tells them apart, and a slope is only noise.
    slopes = np.clip(np.median(evidence.slope[judged]), 0.1, 1) * SLOPES[:, None]

    def fit(centre: Array, stretch: Array | float) -> Array:
        """For a key that turns a unit of a sound question's log-odds into `stretch` units.

        The share's tails are heavy (Student's t), as some sound questions are very hard.
        """
        by_slope = (evidence.slope - stretch * slopes) ** 2 / (2 * evidence.slope_variance + 0.02)
        variance = (stretch * spread) ** 2 + noise
        by_share = (FREEDOM + 1) * np.log1p((ease - centre) ** 2 / (FREEDOM * variance))
        return np.asarray(logsumexp(-by_slope, axis=0) - (by_share + np.log(variance)) / 2)

    wrong = expit(-sound)
    of_two, of_four = fit(-sound, -1), fit(logit(wrong / 3), (wrong - 1) / (1 - wrong / 3))
    ratio = np.logaddexp(of_two, of_four) - np.log(2) - fit(sound, 1)
    return np.where(judged, ratio, -np.inf)


def _usual_ease(ease: Array, judged: Array, group: Array) -> Array:
    """What each item's ease should be, going by the other items and most by its skill's."""
    middle = np.median(ease[judged])
    above = judged * (ease - middle).clip(-2, 2)
    others = np.bincount(group, judged)[group] - judged
    return np.asarray(
        middle + (np.bincount(group, above)[group] - above) / (others + SKILL_QUESTIONS)
    )
