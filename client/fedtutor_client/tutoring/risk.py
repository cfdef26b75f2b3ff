"""Each student's chance of being in the school's weakest fifth from here on.

It rests on results alone. Missed work and being stuck are reasons to list a student, but on real
records they foretell nothing that the results do not.
"""

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtr

from fedtutor_client.tutoring.survey import ABILITY, Survey
from fedtutor_common.protocol.arrays import Array

# See benchmarks/early_warning.py for the data on which these were chosen.
LOW_ABILITY = -0.5
"""In log-odds. About a fifth of a school's students are below it."""
ABILITY_CHANGE = 0.15
"""The variance of what a student's ability does in the rest of a term."""
HALF_LIFE_ANSWERS = 80
SLOPE_VARIANCE = 0.1
SKILL_LIKENESS = 0.05
"""The correlation of a student's answers on one skill. Many say less than as many on several."""
RETRY_WEIGHT = 0.5
MOST_RETRIES = 5
"""On one problem. Further ones add no weight."""
RETRY_PRIOR = 5
"""A problem's rate of success on a retry starts from the school's, with this many retries."""


def risks(survey: Survey, efforts: pd.DataFrame) -> Array:
    """By student number, and last for one without answers. `efforts` are the ones that count."""
    student, item, first, solved, tries = (
        efforts[name].to_numpy() for name in ("student", "item", "first", "solved", "tries")
    )
    first_ease, retry_ease = _eases(survey)
    weight, again = _weights(survey, efforts), tries > 1
    retries = tries[again] - 1
    ability, variance = _abilities(
        np.r_[student, student[again]],
        np.r_[first_ease[item], retry_ease[item[again]]],
        np.r_[first, solved[again] / retries],
        np.r_[weight, RETRY_WEIGHT * weight[again] * retries.clip(max=MOST_RETRIES)],
        len(survey.work.students) + 1,
    )
    return np.asarray(ndtr((LOW_ABILITY - ability) / np.sqrt(variance + ABILITY_CHANGE)))


def _eases(survey: Survey) -> tuple[Array, Array]:
    """Of each item, at a first try and at a later one."""
    efforts, students = survey.work.efforts, survey.students
    retries = np.bincount(efforts["item"], efforts["tries"] - 1, len(students))
    right = survey.evidence.first * students
    recovered = survey.evidence.solved * students - right
    usual = (recovered.sum() + 0.5) / (retries.sum() + 1)
    # The survey's ease of a program is that of solving it in the end.
    first = np.where(survey.is_program, logit((right + 0.5) / (students + 1)), survey.ease)
    return first, logit((recovered + RETRY_PRIOR * usual) / (retries + RETRY_PRIOR))


def _weights(survey: Survey, efforts: pd.DataFrame) -> Array:
    """Recent answers count for more, and so do questions that tell strong students from weak."""
    student, item, since = (efforts[name].to_numpy() for name in ("student", "item", "since"))
    trust = SLOPE_VARIANCE / (SLOPE_VARIANCE + survey.evidence.slope_variance)
    telling = (1 + trust * (survey.evidence.slope - 1)).clip(0.1, 2)
    pair = pd.factorize(student * np.int64(len(telling)) + survey.group[item])[0]
    alike = np.where(survey.has_skill[item], np.bincount(pair)[pair] - 1, 0)
    return np.asarray(
        telling[item] * 0.5 ** (since / HALF_LIFE_ANSWERS) / (1 + SKILL_LIKENESS * alike)
    )


def _abilities(
    student: Array, ease: Array, right: Array, weight: Array, size: int
) -> tuple[Array, Array]:
    """The mean and variance of each of `size` students' ability, by Newton's method."""
    ability = np.zeros(size)
    for _ in range(6):
        chance = expit(ability[student] + ease)
        precision = np.bincount(student, weight * chance * (1 - chance), size) + 1 / ABILITY
        surprise = np.bincount(student, weight * (right - chance), size)
        ability += ((surprise - ability / ABILITY) / precision).clip(-2, 2)
    return ability, 1 / precision
