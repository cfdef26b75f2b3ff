"""How a model does for each group of students, read from a table that adds up over students.

The table has a row for each group. A student's answers are not independent of each other, so the
row also has totals for a few fixed batches of students, whose spread gives the intervals.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from fedtutor_common.protocol.arrays import Array
from fedtutor_common.schema import Schema
from fedtutor_common.scoring.auc import auc_influence, auc_of, histogram_cells
from fedtutor_common.scoring.metrics import ERROR_RATE, WIDEST_MARGIN, t_quantile

GROUP_BINS = 20
BATCHES = 16
_BATCHED = slice(2 * GROUP_BINS, 2 * GROUP_BINS + 4 * BATCHES)
_OVERESTIMATE, _STUDENTS, _FOUND, _MISSED, ROW_SIZE = range(_BATCHED.stop, _BATCHED.stop + 5)
ANSWER_BOUND = 3.0
"""The most that one answer's outcome moves the table, in length, while the predictions and the
other students' places on the attention list stay as they are."""
GROUP_NOISE = 8.0
"""By default, the least noise on each number of the table. A group may be a single student."""

FEWEST_IN_GROUP = 20
"""A group with fewer students has no figures, since their intervals would not be reliable."""

Measure = Literal["auc", "overestimate", "missed"]
MEASURES: tuple[Measure, ...] = get_args(Measure)
_RANGE = {"auc": (0, 1), "overestimate": (-1, 1), "missed": (0, 1)}
_WIDEST = {"auc": WIDEST_MARGIN, "overestimate": WIDEST_MARGIN, "missed": 2 * WIDEST_MARGIN}
_NEGLIGIBLE = 0.01
"""A smaller gap between groups is no finding, however many students there are."""


class GroupEstimate(Schema):
    value: float
    low: float
    high: float
    """With `low`, the 95% interval. It allows for chance and for the privacy noise."""
    noise: float
    """How far `value` may be from the exact figure for the same students, 95 times in 100. That is
    the privacy noise and, for an AUC, the width of the bins."""


class GroupFigures(Schema):
    """One group's figures of fairness. A figure is None if the group is too small."""

    name: str
    students: int | None = None
    """The number of students whose answers were scored."""
    predictions: int | None = None
    did_badly: int | None = None
    """The number of students over whom `missed` is measured."""
    auc: GroupEstimate | None = None
    overestimate: GroupEstimate | None = None
    """Calibration: the mean predicted chance of a right answer, less the share that was right."""
    missed: GroupEstimate | None = None
    """Of the students who later did badly, the share who were not on the attention list."""
    differs: dict[Measure, Literal["higher", "lower"]] = {}
    """The measures on which the group differs significantly from all other students. If no group
    truly differs, a whole table has a false finding at most `ERROR_RATE` of the time."""


def group_row(student: Array, batch: Array, chances: Array, correct: Array, listed: Array) -> Array:
    """[ROW_SIZE] one group's part of the table.

    Args:
        student: [P] whose each scored answer is.
        batch: [P] any whole number that is fixed for a student, and as good as random.
        chances: [P] the predictions.
        correct: [P] the outcomes.
        listed: For each student who later did badly, whether they were on the attention list.
    """
    chances, right = chances.astype(np.float64), correct.astype(np.int64)
    bins = histogram_cells(chances, right, GROUP_BINS)
    cell = (batch % BATCHES).astype(np.int64) + BATCHES * right
    row: Array = np.r_[
        np.bincount(bins, minlength=2 * GROUP_BINS),
        np.bincount(cell, minlength=2 * BATCHES),
        np.bincount(cell, 2 * chances - 1, minlength=2 * BATCHES),
        (chances - right).sum(),
        len(np.unique(student)),
        np.count_nonzero(listed),
        len(listed) - np.count_nonzero(listed),
    ].astype(np.float64)
    return row


def group_figures(names: Sequence[str], table: Array, noise: float = 0) -> tuple[GroupFigures, ...]:
    """From one school's table, or the total of many.

    Args:
        names: The group of each row.
        table: [groups, ROW_SIZE]
        noise: The standard deviation of the privacy noise in each number.
    """
    if not names:
        return ()
    own = [_measurements(row, noise) for row in table]
    rest = [_measurements(table.sum(0) - row, noise * math.sqrt(len(table) - 1)) for row in table]
    pairs = sum(len(a.keys() & b.keys()) for a, b in zip(own, rest, strict=True))
    tests = max(pairs // 2 if len(names) == 2 else pairs, 1)  # Two groups make each test twice.
    return tuple(
        _figures(name, row, mine, others, ERROR_RATE / tests)
        for name, row, mine, others in zip(names, table, own, rest, strict=True)
    )


def groups_as_json(groups: Sequence[GroupFigures]) -> dict[str, dict[str, Any]]:
    """The keys are the same where there is no figure, so that scripts need no special case."""
    found = {}
    for group in groups:
        found[group.name] = flat = group.model_dump(exclude={"name"})
        for measure in MEASURES:
            figure: GroupEstimate | None = getattr(group, measure)
            flat[measure] = figure and figure.value
            flat[f"{measure}_interval"] = figure and [figure.low, figure.high]
            flat[f"{measure}_noise"] = figure and figure.noise
    return found


@dataclass(frozen=True)
class _Measurement:
    value: float
    by_chance: float
    """The sampling variance, which comes from having these students and not others."""
    by_noise: float
    freedom: float = math.inf
    """The degrees of freedom behind `by_chance`."""
    by_bins: float = 0
    """Not a variance: how far the width of the bins may have moved the value."""

    @property
    def variance(self) -> float:
        return self.by_chance + self.by_noise

    @property
    def margin(self) -> float:
        return t_quantile(ERROR_RATE, self.freedom) * math.sqrt(self.variance)


def _figures(
    name: str,
    row: Array,
    own: dict[Measure, _Measurement],
    rest: dict[Measure, _Measurement],
    rate: float,
) -> GroupFigures:
    found: dict[str, Any] = {"name": name, "differs": {}}
    if "overestimate" in own:
        found |= {
            "students": round(row[_STUDENTS]),
            "predictions": round(row[: 2 * GROUP_BINS].sum()),
        }
    if "missed" in own:
        found["did_badly"] = round(row[_FOUND] + row[_MISSED])
    for measure, mine in own.items():
        ends = mine.value + np.array([0, -mine.margin, mine.margin])
        value, low, high = ends.clip(*_RANGE[measure]).tolist()
        noise = t_quantile(ERROR_RATE, math.inf) * math.sqrt(mine.by_noise) + mine.by_bins
        found[measure] = GroupEstimate(value=value, low=low, high=high, noise=noise)
        if others := rest.get(measure):
            gap, variance = mine.value - others.value, mine.variance + others.variance
            doubt = sum(each.variance**2 / each.freedom for each in (mine, others))
            freedom = variance**2 / doubt if doubt else math.inf  # Welch's.
            if abs(gap) > max(t_quantile(rate, freedom) * math.sqrt(variance), _NEGLIGIBLE):
                found["differs"][measure] = "higher" if gap > 0 else "lower"
    return GroupFigures(**found)


def _measurements(row: Array, noise: float) -> dict[Measure, _Measurement]:
    """The measures for which this row has enough students."""
    found: dict[Measure, _Measurement] = {}
    outcomes = row[: 2 * GROUP_BINS].reshape(2, GROUP_BINS).sum(1)
    if min(row[_STUDENTS] - 2 * noise, outcomes.sum()) >= FEWEST_IN_GROUP:
        found["overestimate"] = _overestimate(row, noise)
        if outcomes.min() >= FEWEST_IN_GROUP + 2 * noise * math.sqrt(GROUP_BINS):
            found["auc"] = _auc(row, noise)
    if row[_FOUND] + row[_MISSED] - 2 * noise >= FEWEST_IN_GROUP:
        found["missed"] = _missed(row, noise)
    return {measure: one for measure, one in found.items() if one.margin <= _WIDEST[measure]}


def _auc(row: Array, noise: float) -> _Measurement:
    """The AUC, with DeLong's variance plus a term for one student's answers being alike."""
    counts = row[: 2 * GROUP_BINS].reshape(2, GROUP_BINS)
    shares = counts / counts.sum(1, keepdims=True)
    value, influence = float(auc_of(counts)), auc_influence(counts)

    # A batch has only its sums of chances, so the influence is taken as linear in the chance.
    weights, middles = np.maximum(counts, 1e-9), (2 * np.arange(GROUP_BINS) + 1) / GROUP_BINS - 1
    centre = (weights @ middles / weights.sum(1))[:, None]
    spread = (weights * (middles - centre) ** 2).sum(1) + weights.sum(1) / (3 * GROUP_BINS**2)
    slope = (weights * (middles - centre) * influence).sum(1) / spread
    batched = _batch_variance(row, np.stack([-slope * centre[:, 0], slope]), noise)
    clustering = max(batched - float(slope**2 @ spread), 0)
    by_chance = float((weights * influence**2).sum()) + clustering
    tied = max(float(shares[0] @ shares[1]), 0)  # Within a bin, pairs count as a coin toss.
    by_noise = noise**2 * float((influence**2).sum())
    return _Measurement(value, by_chance, by_noise, _freedom(row), by_bins=tied / 10)


def _overestimate(row: Array, noise: float) -> _Measurement:
    counts = row[: 2 * GROUP_BINS].reshape(2, GROUP_BINS)
    answers = counts.sum()
    value = float(row[_OVERESTIMATE] / answers)
    errors = (np.arange(GROUP_BINS) + 0.5) / GROUP_BINS - np.array([[0], [1]])
    if_independent = float((np.maximum(counts, 0) * (errors - value) ** 2).sum() / answers**2)
    influence = np.array([[0.5 - value, -0.5 - value], [0.5, 0.5]]) / answers
    by_chance = max(_batch_variance(row, influence, noise), if_independent)
    by_noise = float((noise / answers) ** 2 * (1 + 2 * GROUP_BINS * value**2))
    return _Measurement(value, by_chance, by_noise, _freedom(row))


def _missed(row: Array, noise: float) -> _Measurement:
    students = float(row[_FOUND] + row[_MISSED])
    value = float(np.clip(row[_MISSED] / students, 0, 1))
    steadied = (value * students + 2) / (students + 4)  # Agresti and Coull's, for shares near 1.
    by_noise = (noise / students) ** 2 * (value**2 + (1 - value) ** 2)
    return _Measurement(value, steadied * (1 - steadied) / students, by_noise)


def _batch_variance(row: Array, influence: Array, noise: float) -> float:
    """The variance of a weighted sum over the batches, without the part that is noise.

    `influence` has the weights, by [count or sum of chances, outcome].
    """
    parts = np.einsum("ko,kob->b", influence, row[_BATCHED].reshape(2, 2, BATCHES))
    return float(BATCHES * (parts.var(ddof=1) - noise**2 * (influence**2).sum()))


def _freedom(row: Array) -> float:
    """The degrees of freedom of the batches' variance. Few students fill batches unevenly."""
    return float((BATCHES - 1) / (1 + BATCHES / row[_STUDENTS]))
