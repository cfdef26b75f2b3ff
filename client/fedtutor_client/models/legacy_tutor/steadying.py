"""Less noise in the problems' counts, by leaning on what the other columns and rows foretell.

The privacy noise is kept small on a row's right answers, and so has to be large on its first tries
and its expected answers. Those two are believed only as far as the row is large.
"""

import numpy as np

from fedtutor_common.protocol.arrays import Array

SIZE_VARIANCE, FINE_VARIANCE = 2, 20
"""Roughly, of the noise on the number of further tries, and on each of those two columns."""
NEARBY_ROWS = 49


def steadied(table: Array) -> Array:
    """[problems, COLUMNS]. Exact counts, which are whole or halved, stay as they are."""
    students, first_right, answers, right, expected = table.T
    answers = answers.clip(min=0)
    if not (students * 2 % 1).any() or not answers.any():
        return table
    firsts = min(students.sum() / answers.sum(), 1)
    again = answers * (1 - firsts)
    students = _blend(students, firsts * answers, again + again**2, SIZE_VARIANCE)
    usual_first = right * students / np.maximum(answers, 0.5)
    first_right = _blend(first_right, usual_first, 0.2 * again + (0.1 * again) ** 2, FINE_VARIANCE)
    usual = answers * _nearby(expected) / np.maximum(_nearby(answers), 1)
    expected = _blend(expected, usual, 0.04 * answers + (0.06 * answers) ** 2, FINE_VARIANCE)
    return np.column_stack([students, first_right, answers, right, expected])


def _blend(seen: Array, foretold: Array, true_variance: Array, noise_variance: float) -> Array:
    blended: Array = foretold + (seen - foretold) * true_variance / (true_variance + noise_variance)
    return blended


def _nearby(column: Array) -> Array:
    return np.convolve(column, np.ones(NEARBY_ROWS))[NEARBY_ROWS // 2 :][: len(column)]
