"""A table that is summed over sites: its shape, one student's bound, and the rows withheld."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from fedtutor_common.aggregation import noise
from fedtutor_common.protocol.arrays import Array

FEWEST_STUDENTS_PER_ROW = 3
"""A row with fewer students is not summed. Its answers wait until more students have some."""

HALF_A_STUDENT = 0.5
"""A row whose noised count of students is below this is taken to hold nothing but noise."""
ANSWER_NOISE = 1.03
"""The noise that hides one answer, as a standard deviation in answers."""

USUAL_RATE = 0.65
"""A typical share of right answers. Marks are centred on it, so that they need less noise."""


@dataclass(frozen=True)
class Bound:
    """The most that one student adds to a table under differential privacy.

    Each row is projected onto a few linear measures, which are clipped and noised. The row is
    then rebuilt from them. The guarantee holds for any choice here, which affects only the
    accuracy.
    """

    measure: Array
    """[measures, columns]. The first measure is the row's size."""
    rebuild: Array
    """[measures, columns] turns the noised measures back into a row."""
    cap: float
    """A student's row is scaled down to this size."""
    norm: float
    """All of one student's rows together are scaled down to this L2 norm."""
    damping: float = 0
    """Added to each row's size, in standard deviations of the noise. It shrinks rare rows'
    rates."""
    weight: float = 1
    """The table's share of the budget, relative to the other tables' weights."""

    def bounded(self, own: Array) -> Array:
        """[rows, measures] from one student's table."""
        rows = own @ self.measure.T
        return noise.clipped(rows * self.cap / np.maximum(rows[:, :1], self.cap), self.norm)

    def rebuilt(self, noised: Array, spread: float) -> Array:
        """[rows, columns] from the `noised` measures, whose noise has the standard deviation
        `spread`."""
        table: Array = noised @ self.rebuild + self.damping * spread * self.rebuild[0]
        return table


@dataclass(frozen=True)
class Table:
    """One array of a statistic.

    Args:
        shape: It must follow from the settings and the catalogue alone.
        student_column: For a table of rows, the column that counts each row's students. Rows of
            fewer than three are then withheld.
        variance_column: A column that `count` leaves at zero. In the totals, it has the variance
            of each row's noise, as a multiple of what one sync adds.
        by: Whether the rows are the catalogue's skills or its problems, if they are either.
        blur: The noise on each row, in units of `ANSWER_NOISE`. A number gives every column noise
            of its own. A [draws, columns] matrix adds each of its rows times one draw. The default
            is enough where one answer's outcome moves up to three numbers, each by 1 at most.
        bound: Under differential privacy, a table without one is not counted at all.
        guess: What a private school sends in place of a table that it does not count, if not zeros.

    Example:
        >>> by_skill = Table((100, 2), student_column=0)
    """

    shape: tuple[int, ...]
    student_column: int | None = None
    bound: Bound | None = None
    guess: tuple[float, ...] | None = None
    by: Literal["skill", "problem"] | None = None
    blur: float | Array = 2.0
    variance_column: int | None = None


def suppress_small_rows(
    table: Array, student_column: int, fewest: float = FEWEST_STUDENTS_PER_ROW
) -> Array:
    """`table`, with zeros in each row whose `student_column` is below `fewest`."""
    return np.where(table[:, [student_column]] >= fewest, table, 0)
