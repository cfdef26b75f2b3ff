"""How hard a question is, from counts that add up over students and so over sites."""

import numpy as np

from fedtutor_client.models.tutor.groups import Grouping
from fedtutor_client.models.tutor.traces import Traces
from fedtutor_common.arrays import Array, Arrays

COLUMNS = 5
"""Students, those whose first answer was right, answers, right answers, and the right answers to
be expected from the students' form at the time."""
PRIOR_ANSWERS = 6.0
"""A group's rates start from those of the group above it, with the weight of this many answers."""


def contributions(
    groups: dict[str, Grouping], student: Array, correct: Array
) -> dict[str, tuple[Array, Array, Array]]:
    """By grouping, for each (student, group): the group, its part of the table, and the index of
    that pair at each membership."""
    form = _form(groups["skill"], student, correct)
    parts = {}
    for name, grouping in groups.items():
        _, first, pair = np.unique(grouping.keys(student), return_index=True, return_inverse=True)
        right, expected = correct[grouping.question], form[grouping.question]
        sums = [np.bincount(pair, weights) for weights in (None, right, expected)]
        own = np.column_stack([np.ones(len(first)), right[first], *sums])
        parts[name] = grouping.group[first], own, pair
    return parts


def describe(counts: Arrays) -> dict[str, Array]:
    """Features from each question's [N, COLUMNS] counts, by grouping."""
    features = {}
    rate = form = first = again = np.float32(0.6)
    for name, table in counts.items():
        students, first_right, answers, right, expected = np.maximum(table, 0).T
        rate = _shrunk(right, answers, rate)
        form = _shrunk(expected, answers, form)
        features[f"{name} ease"] = logit(rate)
        features[f"{name} ease for form"] = logit(rate) - logit(form)
        features[f"{name} students"] = np.log1p(students) / 2 - 1
        if name in ("skill", "problem"):
            first = _shrunk(first_right, students, rate)
            again = _shrunk(right - first_right, answers - students, rate)
            features[f"{name} ease at first"] = logit(first)
            features[f"{name} ease again"] = logit(again)
            features[f"{name} tries"] = np.log((answers + 1) / (students + 1)).clip(0, 5)
    return features


def logit(chance: Array) -> Array:
    odds: Array = np.log(chance / (1 - chance))
    return odds


def _shrunk(hits: Array, trials: Array, prior: Array) -> Array:
    """Noisy counts need not be consistent, hence the limits."""
    trials = np.maximum(trials, 0)
    rate: Array = (hits.clip(0, trials) + PRIOR_ANSWERS * prior) / (trials + PRIOR_ANSWERS)
    return rate.clip(0.02, 0.98)


def _form(skills: Grouping, student: Array, correct: Array) -> Array:
    """[N] a rough chance of success from the student's earlier answers alone."""
    add = np.column_stack([correct, np.ones(len(correct))])
    right, answers = Traces.empty(2).after(student, np.full((len(add), 1), 0.95), add)[0].T
    overall = (right + 2) / (answers + 3)
    add = add[skills.question]
    on_skill = Traces.empty(2).after(skills.keys(student), np.full((len(add), 1), 0.7), add)[0]
    right, answers = skills.mean(on_skill).T
    form: Array = (right + 2 * overall) / (answers + 2)
    return form
