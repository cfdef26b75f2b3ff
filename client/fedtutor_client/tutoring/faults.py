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
MISKEYED_ODDS = 0.3
"""Far above the true odds, since a missed key costs more than a second look at a sound one."""
FULL_CLASS = 25
"""With fewer students, a flag is more often luck, so it needs stronger evidence."""
FREEDOM = 10
SLOPES = np.array([0.15, 0.5, 0.8, 1.0, 1.2, 1.5, 2.0])
"""What a unit of ability adds to the log-odds of a sound question, each as likely as the others."""


@dataclass(frozen=True)
class Evidence:
    """Arrays over the items, but for `ability`."""

    students: Array
    first: Array
    """The share right at the first try."""
    solved: Array
    slope: Array
    slope_variance: Array
    ability: pd.Series
    """For each effort, the student's ability as their other answers show it."""

    @classmethod
    def of(cls, efforts: pd.DataFrame, ability: Array, items: int) -> Self:
        item, first = efforts["item"].to_numpy(), efforts["first"].to_numpy()
        students = np.bincount(item, minlength=items)

        def mean(values: Array) -> Array:
            return np.asarray(np.bincount(item, values, items) / students.clip(1))

        share, centred = mean(first), ability - mean(ability)[item]
        smoothed = (share * students + 0.5) / (students + 1)
        information = smoothed * (1 - smoothed) * mean(centred**2) * students + 1e-6
        slope = mean(first * centred) * students / information
        solved = mean(efforts["solved"].to_numpy())
        return cls(
            students, share, solved, slope, 1 / information, pd.Series(ability, efforts.index)
        )


def faults(evidence: Evidence, named: Array, is_program: Array) -> dict[int, Flag]:
    """By item. Only those that are `named` problems can have a flag."""
    judged = named & (evidence.students >= FEWEST_STUDENTS)
    if not judged.any():
        return {}
    flags: dict[int, Flag] = {}
    # In a test that is hard throughout, no one question is to blame.
    usual = float(np.median(evidence.solved[judged]))
    for flag, found in (
        (Flag.TOO_HARD, evidence.solved <= min(TOO_HARD_SHARE, usual / 3)),
        (Flag.MISKEYED, ~is_program & (_miskeyed_log_odds(evidence, judged) > 0)),
        (Flag.BROKEN, (evidence.solved <= BROKEN_SHARE) & (usual > 3 * TOO_HARD_SHARE)),
    ):
        flags |= dict.fromkeys(np.flatnonzero(found & judged).tolist(), flag)
    return flags


def _miskeyed_log_odds(evidence: Evidence, judged: Array) -> Array:
    """With a wrong key, fewer are marked right, and the strong fewest of all.

    The key may be the other of two choices, or one of three wrong ones.
    """
    students = evidence.students
    share = (evidence.first * students + 0.5) / (students + 1)
    ease, noise = logit(share), 1 / ((students + 1) * share * (1 - share))
    low, centre, high = np.quantile(ease[judged], [0.25, 0.5, 0.75])
    spread = max((high - low) / 1.35, 0.9) ** 2 + noise
    wrong_choice = logit(expit(-centre) / 3)

    # Where students hardly differ, no question tells them apart, and a slope is only noise.
    scale = np.clip(np.median(evidence.slope[judged]), 0.1, 1)

    def support(centre: float, slopes: Array) -> Array:
        """The share's tails are heavy (Student's t), as some sound questions are very hard."""
        by_slope = -((evidence.slope - scale * slopes[:, None]) ** 2) / (
            2 * evidence.slope_variance + 0.02
        )
        by_share = -(FREEDOM + 1) / 2 * np.log1p((ease - centre) ** 2 / (FREEDOM * spread))
        return np.asarray(logsumexp(by_slope, axis=0) + by_share)

    odds = MISKEYED_ODDS * (students / FULL_CLASS).clip(0.1, 1) ** 2
    miskeyed = np.logaddexp(support(-centre, -SLOPES), support(wrong_choice, -0.8 * SLOPES))
    return np.asarray(np.log(odds / 2) + miskeyed - support(centre, SLOPES))
