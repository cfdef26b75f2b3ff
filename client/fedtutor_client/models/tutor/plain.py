"""A plain estimate that needs no training: the question's ease plus the student's ability.

The network learns a correction to it, and a penalty draws the network back towards it. That
matters most where there are few answers. The constants were fitted on validation data.
"""

import numpy as np

from fedtutor_client.models.tutor.difficulty import PRIOR_RATE, columns, logit, shrunk
from fedtutor_common.protocol.arrays import Array, Arrays

BIAS = float(logit(PRIOR_RATE))
WEIGHTS = {
    "skill plain ease": 1.0,
    "problem plain ease": 1.0,
    "student ability": 0.5,
    "student recent ability": 0.3,
    "skill ability": 0.25,
}
"""By feature. The log-odds are the weighted sum, plus `BIAS`."""
SKILL_SHARE, NEIGHBOURS_SHARE = 0.7, 0.2
"""How much of its skill's ease, and of its neighbours', a problem without answers is given."""
GROUP_ANSWERS, TRY_ANSWERS = 10, 24
"""A rate starts from the broader one with this weight: a group's, and that of one kind of try."""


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
        "problem plain ease": logit(rate) - form / 2 - BIAS - of_skill,
    }


def typical_chance(features: Arrays) -> Array:
    """[N] for a student of no known ability."""
    odds = BIAS + features["skill plain ease"] + features["problem plain ease"]
    chance: Array = 1 / (1 + np.exp(-odds))
    return chance
