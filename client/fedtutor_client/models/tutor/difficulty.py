"""How hard a question is, from counts that add up over students and so over sites."""

from dataclasses import dataclass

import numpy as np

from fedtutor_client.data.records import Records
from fedtutor_client.models.tutor.groups import Grouping
from fedtutor_client.models.tutor.traces import Traces
from fedtutor_common.aggregation.statistics import USUAL_RATE, Bound
from fedtutor_common.protocol.arrays import Array, Arrays
from fedtutor_common.protocol.catalogue import UNSEEN

COLUMNS = 5
"""Students, those whose first answer was right, answers, right answers, and the right answers to
be expected from the students' form at the time."""
PRIOR_RATE = np.float32(0.6)
PRIOR_ANSWERS = 6
"""A group's rates start from those of the group above it, with the weight of this many answers."""


@dataclass(frozen=True)
class Shares:
    """What each student adds to each row of a table: P (student, group) pairs."""

    student: Array
    group: Array
    counts: Array
    """[P, COLUMNS]"""
    pair: Array
    """[M] the pair of each membership."""

    @classmethod
    def of(cls, grouping: Grouping, records: Records, form: Array) -> "Shares":
        keys = grouping.keys(records.student)
        _, first, pair = np.unique(keys, return_index=True, return_inverse=True)
        right, expected = records.correct[grouping.question], form[grouping.question]
        sums = [np.bincount(pair, weights) for weights in (None, right, expected)]
        counts = np.column_stack([np.ones(len(first)), right[first], *sums])
        return cls(records.student[grouping.question[first]], grouping.group[first], counts, pair)

    def add_to(self, table: Array, students: Array) -> None:
        """Those of the `students` whose entry is true."""
        kept = students[self.student] & (self.group != UNSEEN)
        np.add.at(table, self.group[kept], self.counts[kept])

    def others(self, table: Array, counted: Array) -> Array:
        """[M, COLUMNS] each membership's row, without its own student if they are `counted`."""
        rows = table[self.group]
        rows -= self.counts * (counted[self.student] & (rows[:, 0] > 0))[:, None]
        found: Array = rows[self.pair]
        return found


def bound(*, answers: int, norm: float, size: float = 0.2) -> Bound:
    """Under differential privacy, only answers, right answers and expected ones are counted.

    A student counts for at most `answers` in a row, and for a length of `norm` in such units.
    """
    usual, each = USUAL_RATE, 1 / answers
    return Bound(
        measure=np.array([[0, 0, size, 0, 0], [0, 0, -usual, 1, 0], [0, 0, -usual, 0, 1]]),
        rebuild=np.array(
            [
                np.array([each, each * usual, 1, usual, usual]) / size,
                [0, each, 0, 1, 0],
                np.eye(5)[4],
            ]
        ),
        cap=size * answers,
        norm=norm * answers,
        damping=3 * size,
    )


def form_of(records: Records, skills: Grouping) -> Array:
    """[N] a rough chance of success from the student's earlier answers alone."""

    def recent(keys: Array, decay: float, add: Array) -> Array:
        return Traces.empty(2).after(keys, np.full((len(add), 1), decay), add)[0]

    add = np.column_stack([records.correct, np.ones(len(records))])
    right, answers = recent(records.student, 0.95, add).T
    overall = (right + 2) / (answers + 3)
    right, answers = skills.mean(recent(skills.keys(records.student), 0.7, add[skills.question])).T
    form: Array = (right + 2 * overall) / (answers + 2)
    return form


def describe(counts: Arrays) -> Arrays:
    """Features from each question's [N, COLUMNS] counts, by grouping from the skill down.

    Below the skill they are departures from it, so all are zero for an unknown problem.
    """
    features = {}
    rate = form = np.full(len(counts["skill"]), PRIOR_RATE)
    base, base_for_form = logit(rate), np.zeros_like(rate)
    for name, table in counts.items():
        students, first_right, answers, right, expected = _columns(table)
        rate, form = _shrunk(right, answers, rate), _shrunk(expected, answers, form)
        ease, for_form = logit(rate), logit(rate) - logit(form)
        features[f"{name} ease"] = 1.5 * (ease - base)
        features[f"{name} ease for form"] = 2 * (for_form - base_for_form)
        features[f"{name} students"] = np.log1p(students) / 3
        if name in ("skill", "problem"):
            first = _shrunk(first_right, students, rate)
            again = _shrunk(right - first_right, answers - students, rate)
            features[f"{name} ease at first"] = 2 * (logit(first) - ease)
            features[f"{name} ease again"] = 2 * (logit(again) - ease)
            features[f"{name} tries"] = np.log((answers + 1) / (students + 1)).clip(min=0)
        if name == "skill":
            base, base_for_form = ease, for_form
    return features


def expected(known: Arrays, again: Array) -> Array:
    """[N] the log-odds of success for a typical student, at a first try or `again`."""
    this_try = np.where(again, known["problem ease again"], known["problem ease at first"])
    ease: Array = known["skill ease"] / 1.5 + (known["problem ease for form"] + this_try) / 2
    return ease + logit(PRIOR_RATE)


def describe_situation(counts: Array, ease: Array) -> Arrays:
    """How others fared after the same result on the same problem, against the usual `ease`."""
    students, _, answers, right, _ = _columns(counts)
    usual = (1 / (1 + np.exp(-ease))).clip(0.02, 0.98)
    return {
        "situation ease": 2 * (logit(_shrunk(right, answers, usual)) - logit(usual)),
        "situation students": np.log1p(students) / 3,
    }


def logit(chance: Array | np.float32) -> Array:
    odds: Array = np.log(chance / (1 - chance))
    return odds


def _columns(counts: Array) -> Array:
    """Noise can take a count below zero."""
    return np.ascontiguousarray(np.maximum(counts, 0).T, np.float32)


def _shrunk(hits: Array, trials: Array, prior: Array) -> Array:
    """Noisy counts need not agree with each other, hence the limits."""
    trials = np.maximum(trials, 0)
    rate: Array = (hits.clip(0, trials) + PRIOR_ANSWERS * prior) / (trials + PRIOR_ANSWERS)
    return rate.clip(0.02, 0.98)
