"""How hard a question is, from counts that add up over students and so over sites."""

import numpy as np

from fedtutor_common.protocol.arrays import Array, Arrays

COLUMNS = 5
"""Students, those whose first answer was right, answers, right answers, and the right answers to
be expected from the students' form at the time."""
PRIOR_RATE = np.float32(0.6)
PRIOR_ANSWERS = 6
"""A group's rates start from those of the group above it, with the weight of this many answers."""


def describe(counts: Arrays, again: Array) -> Arrays:
    """Features from each question's [N, COLUMNS] counts, by grouping from the skill down.

    Below the skill they are departures from it, so all are zero for an unknown problem.
    `again` is whether each is a further try.
    """
    features = {}
    rate = form = np.full(len(counts["skill"]), PRIOR_RATE)
    base, base_for_form = logit(rate), np.zeros_like(rate)
    for name, table in counts.items():
        students, first_right, answers, right, expected = columns(table)
        rate, form = shrunk(right, answers, rate), shrunk(expected, answers, form)
        ease, for_form = logit(rate), logit(rate) - logit(form)
        features[f"{name} ease"] = 1.5 * (ease - base)
        features[f"{name} ease for form"] = 2 * (for_form - base_for_form)
        features[f"{name} students"] = np.log1p(students) / 3
        if name in ("skill", "problem"):
            first = shrunk(first_right, students, rate)
            later = shrunk(right - first_right, answers - students, rate)
            features[f"{name} ease at first"] = 2 * (logit(first) - ease)
            features[f"{name} ease again"] = 2 * (logit(later) - ease)
            features[f"{name} tries"] = np.log((answers + 1) / (students + 1)).clip(min=0)
        if name == "skill":
            base, base_for_form = ease, for_form
    tries = features["problem ease again"], features["problem ease at first"]
    return features | {"problem ease now": np.where(again, *tries)}


def expected(known: Arrays) -> Array:
    """[N] the log-odds of success for a typical student at this try."""
    of_problem = (known["problem ease for form"] + known["problem ease now"]) / 2
    ease: Array = known["skill ease"] / 1.5 + of_problem + logit(PRIOR_RATE)
    return ease


def describe_situation(counts: Array, ease: Array) -> Arrays:
    """How others fared after the same result on the same problem, against the usual `ease`."""
    students, _, answers, right, _ = columns(counts)
    usual = (1 / (1 + np.exp(-ease))).clip(0.02, 0.98)
    return {
        "situation ease": 2 * (logit(shrunk(right, answers, usual)) - logit(usual)),
        "situation students": np.log1p(students) / 3,
    }


def logit(chance: Array | np.float32) -> Array:
    odds: Array = np.log(chance / (1 - chance))
    return odds


def columns(counts: Array) -> Array:
    """Noise can take a count below zero."""
    return np.ascontiguousarray(np.maximum(counts, 0).T, np.float32)


def shrunk(
    hits: Array, trials: Array, prior: Array | np.float32, weight: float = PRIOR_ANSWERS
) -> Array:
    """Noisy counts need not agree with each other, hence the limits."""
    trials = np.maximum(trials, 0)
    rate: Array = (np.minimum(np.maximum(hits, 0), trials) + weight * prior) / (trials + weight)
    return np.minimum(np.maximum(rate, 0.02), 0.98)
