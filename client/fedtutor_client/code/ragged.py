"""Lists of different lengths, stored concatenated so that nothing is padded."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedtutor_common.protocol.arrays import Array


@dataclass(frozen=True)
class Ragged:
    lengths: Array
    values: Array

    @classmethod
    def grouped(cls, owners: Array, values: Array, lists: int) -> "Ragged":
        """Build the lists from values that each say which list they belong to.

        Args:
            owners: The index of each value's list, in sorted order.
            values: The values of all the lists.
            lists: The number of lists.
        """
        return cls(np.bincount(owners, minlength=lists), values)

    @classmethod
    def joined(cls, parts: Iterable["Ragged"]) -> "Ragged":
        lengths, values = zip(*((part.lengths, part.values) for part in parts), strict=True)
        return cls(np.concatenate(lengths), np.concatenate(values))

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> Array:
        return self.values[self.starts[index] :][: self.lengths[index]]

    @cached_property
    def starts(self) -> Array:
        starts: Array = np.cumsum(self.lengths) - self.lengths
        return starts

    def list_indices(self) -> Array:
        """Return, for each value, the index of the list that it belongs to."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def take(self, rows: Array) -> "Ragged":
        """The lists at `rows`. A negative row, such as `records.NONE`, gives an empty list."""
        present = rows >= 0
        lengths = np.zeros(len(rows), np.int64)
        lengths[present] = self.lengths[rows[present]]
        places = concatenated_ranges(self.starts[rows[present]], lengths[present])
        return Ragged(lengths, self.values[places])


def concatenated_ranges(starts: Array, lengths: Array) -> Array:
    """Return the concatenation of `range(start, start + length)` for each start and length."""
    offsets = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    places: Array = offsets + np.arange(len(offsets))
    return places
