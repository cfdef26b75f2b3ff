"""A plain estimate that needs no training: the question's ease plus the student's ability.

The network learns a correction to it, and a penalty draws the network back towards it. That
matters most where there are few answers. The constants were fitted on validation data.
"""

import numpy as np

from fedtutor_client.models.legacy_tutor.difficulty import (
    COLUMNS,
    PRIOR_RATE,
    columns,
    logit,
    shrunk,
)
from fedtutor_common.protocol.arrays import Array, Arrays

BIAS = float(logit(PRIOR_RATE))
ABILITY = {"student ability": 0.5, "student recent ability": 0.3, "student lasting ability": 0.2}
WEIGHTS = {
    "skill plain ease": 1.05,
    "problem plain ease": 1.05,
    "skill ability": 0.25,
    "problem discrimination": 1.0,
} | ABILITY
"""By feature. The log-odds are the weighted sum, plus `BIAS`."""
SKILL_SHARE, NEIGHBOURS_SHARE = 0.7, 0.2
"""How much of its skill's ease, and of its neighbours', a problem without answers is given."""
GROUP_ANSWERS, TRY_ANSWERS = 10, 24
"""A rate starts from the broader one with this weight: a group's, and that of one kind of try."""
DISCRIMINATION_PRIOR = 4.0
"""One over the variance of a problem's discrimination, before any answer."""


def ease(counts: Arrays, again: Array) -> Arrays:
    """From each question's counts by grouping, and whether it is a further try."""
    _, _, answers, right, expected = columns(counts["skill"])
    skill, skill_form = (shrunk(n, answers, PRIOR_RATE, GROUP_ANSWERS) for n in (right, expected))
    _, _, answers, right, _ = columns(counts["neighbours"])
    nearby = logit(shrunk(right, answers, skill, GROUP_ANSWERS)) - logit(skill)
    of_skill = SKILL_SHARE * (logit(skill) - BIAS)
    prior = 1 / (1 + np.exp(-BIAS - of_skill - NEIGHBOURS_SHARE * nearby))
    students, first_right, answers, right, expected = columns(counts["problem"])
    rate = shrunk(
        np.where(again, right - first_right, first_right),
        np.where(again, answers - students, students),
        shrunk(right, answers, prior, GROUP_ANSWERS),
        TRY_ANSWERS,
    )
    # A problem that strong students took is harder than its rate says.
    form = logit(shrunk(expected, answers, skill_form, GROUP_ANSWERS)) - logit(skill_form)
    return {
        "skill plain ease": of_skill,
        "problem plain ease": logit(rate) - form / 4 - BIAS - of_skill,
    }


def typical_chance(features: Arrays) -> Array:
    """[N] for a student of no known ability."""
    odds = BIAS + features["skill plain ease"] + features["problem plain ease"]
    chance: Array = 1 / (1 + np.exp(-odds))
    return chance


def discrimination(features: Arrays, counts: Array, again: Array) -> Arrays:
    """At a first try, how much more or less ability counts on this problem than on most.

    `counts` are the sums of `evidence_on_discrimination` over the school's other answers to it.
    """
    slope = counts[:, 0] / (np.maximum(counts[:, 1], 0) + DISCRIMINATION_PRIOR)
    return {"problem discrimination": ~again * slope * _weighted(features, ABILITY)}


def evidence_on_discrimination(features: Arrays, correct: Array, again: Array) -> Array:
    """[N, COLUMNS] the first two columns are the two sides of one Newton step on the slope."""
    weights = {name: weight for name, weight in WEIGHTS.items() if name in features}
    chance = 1 / (1 + np.exp(-BIAS - _weighted(features, weights)))
    ability, counts = (
        ~again * _weighted(features, ABILITY),
        np.zeros((len(again), COLUMNS), np.float32),
    )
    counts[:, 0], counts[:, 1] = (correct - chance) * ability, chance * (1 - chance) * ability**2
    return counts


def _weighted(features: Arrays, weights: dict[str, float]) -> Array:
    return np.asarray(sum(weight * features[name] for name, weight in weights.items()))
