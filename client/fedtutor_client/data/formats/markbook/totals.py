"""Finds columns that are computed from others: sums, means, percentages and weighted totals.

In this module, a "run" is a range of adjacent columns, and a "series" is a set of columns whose
names differ only from the first digit on, such as `Q1` and `Q2`.
"""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from fedtutor_common.protocol.arrays import Array

MOST_ROWS_COMPARED = 100
"""The largest number of distinct rows that are compared."""
MOST_COLUMNS_FOR_FULL_SEARCH = 40
"""Up to this many columns, every range of adjacent columns is tried as the parts of a total."""
SPARE_ROWS = 5
"""How many more rows than unknowns must fit a formula for the fit not to count as chance."""
SPARE_ROWS_IN_A_SERIES = 9
FEWEST_ROWS_FOR_A_ROUNDED_MEAN = 15
SHARE_MISTYPED = 0.1


def find_total_columns(marks: Array, names: Sequence[str]) -> list[int]:
    """Return the indices of the columns that are totals of other columns.

    Marks agree by accident in a small class, so a column that is named like its neighbours, as `Q3`
    is beside `Q2`, needs more matching rows to count as a total.

    Args:
        marks: The marks as [students, columns], with NaN for a blank.
        names: Each column's header.
    """
    marks = marks[: 10 * MOST_ROWS_COMPARED]
    _, distinct = np.unique(np.nan_to_num(marks, nan=-1), axis=0, return_index=True)
    marks = marks[np.sort(distinct)[:MOST_ROWS_COMPARED]]
    stems = [stem_of(name.casefold()) for name in names]
    stem_counts, found = Counter(stems), list[int]()
    series = {stem for stem in stem_counts if stem.endswith("#") and stem_counts[stem] > 1}
    for at, stem in enumerate(stems):
        in_series, beside_series = stem in series, bool(series) and not stem.endswith("#")
        if in_series and stem_counts[stem] > MOST_COLUMNS_FOR_FULL_SEARCH:
            continue
        if not beside_series and np.isin(np.nan_to_num(marks[:, at]), (0, 1)).all():
            continue
        others = [other for other in range(len(names)) if other != at and other not in found]
        rows = marks[~np.isnan(marks[:, at])]
        if not rows[:, at].any() or not np.nan_to_num(rows[:, others]).any():
            continue
        column, place = rows[:, at], at - len(found)
        after_last_total = sum(other < max(found, default=0) for other in others)
        usual_runs = [(0, place), (after_last_total, place), (place, len(others))]
        unlike = [n for n in others if n < at and not (in_series and stems[n] == stem)]
        spare = SPARE_ROWS_IN_A_SERIES if in_series else SPARE_ROWS
        if (
            (not in_series and _is_sum_or_mean(column, rows[:, others], usual_runs, beside_series))
            or _is_scaled_sum(column, rows[:, others], place, spare)
            or _is_weighted_sum(column, np.nan_to_num(rows[:, unlike]), spare)
        ):
            found.append(at)
    return found


def stem_of(name: str) -> str:
    """Return the part that the names of a series share: `Q1` and `Q12b` both give `Q#`."""
    return re.sub(r"\d.*", "#", name, flags=re.DOTALL)


def rounding_tolerance(values: Array) -> float:
    """Return the largest rounding error: half of the last decimal place that the values use."""
    values = values[~np.isnan(values)]
    places = next((n for n in range(3) if np.allclose(values, values.round(n), 0, 1e-5)), 3)
    return 0.5 * 10.0**-places + 1e-4


def _tolerance(column: Array) -> float:
    """Return how far a total may be from the value that its formula gives.

    Whole numbers count as rounded only if they are spread out, as percentages are.
    """
    half = rounding_tolerance(column)
    return half if half < 0.5 or np.ptp(column) >= 50 * half else 1e-3


def _agrees(column: Array, worked_out: Array, slack: float = 1) -> bool:
    """Return whether any column of `worked_out` equals `column`, apart from a few typing errors."""
    misses = ~(np.abs(worked_out - column[:, None]) <= slack * _tolerance(column))
    return bool((misses.sum(0) <= int(SHARE_MISTYPED * len(column))).any())


def _sums_and_means(others: Array, runs: list[tuple[int, int]]) -> tuple[Array, Array]:
    """Return each row's sum and mean for each run. A mean skips blanks, as in a spreadsheet."""
    starts, ends = np.array(runs, int).reshape(-1, 2).T
    sums, counts = (
        np.pad(np.cumsum(cells, 1), [(0, 0), (1, 0)])
        for cells in (np.nan_to_num(others), ~np.isnan(others))
    )
    sums, counts = sums[:, ends] - sums[:, starts], counts[:, ends] - counts[:, starts]
    return sums, sums / np.maximum(counts, 1)


def _is_sum_or_mean(
    column: Array, others: Array, runs: list[tuple[int, int]], any_scale: bool
) -> bool:
    """Return whether `column` is a run's sum or mean, or a percentage of the run's full marks."""
    sums, means = _sums_and_means(others, [(start, end) for start, end in runs if end - start > 1])
    scales = _scales(column, sums)
    if len(column) >= FEWEST_ROWS_FOR_A_ROUNDED_MEAN and len({*column}) >= 5:
        means = np.hstack([means, np.floor(means + 0.5)])
    likely = any_scale | ((scales >= 2) & (len({*column}) > 2))
    return _agrees(column, np.hstack([sums, means])) or _agrees(
        column, (sums * scales)[:, likely], 2
    )


def _is_scaled_sum(column: Array, others: Array, place: int, spare: int) -> bool:
    """Return whether `column` is a multiple of the sum or the mean of some adjacent columns."""
    if len(column) <= spare or len({*column}) < 3:
        return False
    width = others.shape[1]
    edges = range(width + 1) if width <= MOST_COLUMNS_FOR_FULL_SEARCH else (0, place, width)
    runs = [(start, end) for start in edges for end in edges if end - start > 1]
    parts = np.hstack(_sums_and_means(others, runs))
    return _agrees(column, parts) or _agrees(column, parts * _scales(column, parts), 2)


def _scales(column: Array, parts: Array) -> Array:
    """Return the factor that turns each column of `parts` into `column`.

    Only the higher half of the values is used, since rounding distorts those least.
    """
    high = column >= np.median(column)
    ratios = np.divide(column[:, None], parts, out=np.zeros(parts.shape), where=parts != 0)
    return np.asarray(np.median(ratios[high], axis=0))


def _is_weighted_sum(column: Array, earlier: Array, spare: int) -> bool:
    """Return whether `column` is a sum of `earlier` columns with weights that are not negative."""
    if not 0 < earlier.shape[1] <= len(column) - spare or len({*column}) < 3:
        return False
    weights = np.linalg.lstsq(earlier, column)[0]
    is_copy = (earlier == column[:, None]).all(0).any()
    close = np.abs(earlier @ weights - column) <= 2 * min(_tolerance(column), np.ptp(column) / 100)
    return bool(close.all() and weights.min() > -0.05 * weights.max() and not is_copy)
