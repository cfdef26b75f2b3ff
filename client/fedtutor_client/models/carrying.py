"""Weights from an earlier model, moved to where their ids are in a new catalogue."""

from collections.abc import Mapping

import numpy as np

from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import UNSEEN

NEW = -1
"""In place of an earlier row, for an id that the earlier model did not have."""


def earlier_rows(index: Mapping[str, int], earlier_index: Mapping[str, int]) -> Array:
    """[rows] for each row of a table over ids, the row that the same id had before, or `NEW`."""
    return np.array([UNSEEN, *(earlier_index.get(name, NEW) for name in index)])


def moved(fresh: Array, trained: Array, rows: Array, earlier_count: int) -> Array | None:
    """`fresh` with the `trained` rows in their new places. None if a row's size has changed.

    An id may have several neighbouring rows, as a skill has one for each outcome in `dkt`.
    """
    table, earlier = fresh.reshape(len(rows), -1).copy(), trained.reshape(earlier_count, -1)
    if table.shape[1] != earlier.shape[1]:
        return None
    table[rows != NEW] = earlier[rows[rows != NEW]]
    return table.reshape(fresh.shape)
