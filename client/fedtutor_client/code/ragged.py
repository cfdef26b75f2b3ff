"""Lists of different lengths, end to end, so that nothing is padded."""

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
        """`owners`, which is sorted, names the list of each value."""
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

    def owners(self) -> Array:
        """The list of each value."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def take(self, rows: Array) -> "Ragged":
        """The lists at `rows`. A negative row, such as `records.NONE`, gives an empty list."""
        present = rows >= 0
        lengths = np.zeros(len(rows), np.int64)
        lengths[present] = self.lengths[rows[present]]
        places = spans(self.starts[rows[present]], lengths[present])
        return Ragged(lengths, self.values[places])


def spans(starts: Array, lengths: Array) -> Array:
    """The ranges from each start, end to end."""
    offsets = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    places: Array = offsets + np.arange(len(offsets))
    return places
