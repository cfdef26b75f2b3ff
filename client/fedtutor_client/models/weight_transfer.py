"""Move an earlier model's weights to the rows that their ids have in a new catalogue."""

from collections.abc import Mapping

import numpy as np

from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import UNSEEN

NO_EARLIER_ROW = -1
"""The earlier row of an id that the earlier model did not have."""


def earlier_rows(index: Mapping[str, int], earlier_index: Mapping[str, int]) -> Array:
    """[rows] for each row of a table over ids, that id's earlier row, or `NO_EARLIER_ROW`.

    Args:
        index: Each id's row in the new catalogue, in the order of the rows.
        earlier_index: Each id's row in the earlier catalogue.
    """
    return np.array([UNSEEN, *(earlier_index.get(name, NO_EARLIER_ROW) for name in index)])


def with_trained_rows(
    fresh: Array, trained: Array, rows: Array, earlier_count: int
) -> Array | None:
    """Return a copy of `fresh` with the `trained` rows in their new places.

    Returns None if the size of a row has changed. An id may have several neighbouring rows, as a
    skill has one for each outcome in `dkt`.

    Args:
        fresh: The new model's untrained table.
        trained: The earlier model's table.
        rows: What `earlier_rows` returns.
        earlier_count: How many rows the earlier catalogue had for this kind of id.
    """
    table, earlier = fresh.reshape(len(rows), -1).copy(), trained.reshape(earlier_count, -1)
    if table.shape[1] != earlier.shape[1]:
        return None
    table[rows != NO_EARLIER_ROW] = earlier[rows[rows != NO_EARLIER_ROW]]
    return table.reshape(fresh.shape)
