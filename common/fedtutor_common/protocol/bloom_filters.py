"""Counting Bloom filters, with which sites find their common ids before any id is named.

Each site marks the cells that its ids hash to, and a masked sum counts the sites in each cell.
An id passes a filter only if all its cells were marked by two sites or more. A filter is sized
so that about half of its cells are marked. So a marked cell says little about any one id, and
each hash halves the chance that an id which only one site has will pass.
"""

import hashlib
import math
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from fedtutor_common.protocol.arrays import Array
from fedtutor_common.schema import Schema

MOST_FILTERS = 8
MOST_VALUES = 2**23
_EXACT_BITS = 52
"""Counters are packed side by side into this many bits of each number that is summed."""
_UNIT = 2.0**-24
"""The smallest step of fixed point, which is the value of the lowest of those bits."""


class FilterShape(Schema):
    """The size of one Bloom filter."""

    hashes: int = Field(ge=1, le=64)
    cells: int = Field(ge=1)
    counter_bits: int = Field(ge=1, le=16)
    """Enough to count all the sites."""

    @model_validator(mode="after")
    def _fits_a_message(self) -> Self:
        if self.values > MOST_VALUES:
            raise ValueError("there are too many cells")
        return self

    @property
    def values(self) -> int:
        """The length of the vector into which its counters are packed."""
        return math.ceil(self.cells / self._per_value)

    def cells_of(self, hashed: Array, step: int) -> Array:
        """[ids, hashes] the cells of each id. `step` is the filter's place, which changes the
        hashes."""
        turns = np.arange(64 * step, 64 * step + self.hashes, dtype=np.uint64)
        cells: Array = splitmix64(hashed[:, :1] + turns * hashed[:, 1:]) % np.uint64(self.cells)
        return cells.astype(np.int64)

    def marked(self, hashed: Array, step: int) -> Array:
        """[values] a site's part: 1 in each cell that any of its ids has."""
        marks = np.zeros(self.values * self._per_value, bool)
        marks[self.cells_of(hashed, step)] = True
        packed = np.zeros(self.values)
        for place, column in enumerate(marks.reshape(self.values, -1).T):
            packed += column * 2.0 ** (place * self.counter_bits)
        return packed * _UNIT

    def counts(self, total: Array) -> Array:
        """[cells] the number of sites that marked each cell, from the sum of their parts."""
        packed, counts = np.rint(total / _UNIT).astype(np.int64), []
        for place in range(self._per_value):
            count = packed >> place * self.counter_bits & 2**self.counter_bits - 1
            counts.append(count.astype(np.uint16))
        return np.column_stack(counts).ravel()[: self.cells]

    @property
    def _per_value(self) -> int:
        return _EXACT_BITS // self.counter_bits


class BloomFilter(Schema):
    """The result of one masked sum of the sites' marks."""

    filter_shape: FilterShape
    shared: bytes = Field(strict=True)
    """A bit for each cell: whether two sites or more have marked it."""

    @model_validator(mode="after")
    def _has_a_bit_for_each_cell(self) -> Self:
        if len(self.shared) != math.ceil(self.filter_shape.cells / 8):
            raise ValueError("the bits do not fit the cells")
        return self


def splitmix64(values: Array) -> Array:
    """SplitMix64's finaliser, which scrambles 64-bit integers. Stored hashes depend on it."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        values = (values ^ values >> np.uint64(shift)) * np.uint64(factor)
    mixed: Array = values ^ values >> np.uint64(31)
    return mixed


def hashes_of(texts: Iterable[str]) -> Array:
    """[texts, 2] two 64-bit hashes of each text, from which all its cells are derived."""
    digests = [hashlib.blake2b(text.encode(), digest_size=16).digest() for text in texts]
    hashed: Array = np.frombuffer(b"".join(digests), "<u8").reshape(-1, 2) | np.uint64(1)
    return hashed


def ids_in_all_filters(hashed: Array, filters: Sequence[BloomFilter]) -> Array:
    """The indices in `hashed` of the ids that pass every filter."""
    left = np.arange(len(hashed))
    for step, bloom in enumerate(filters):
        shared = np.unpackbits(np.frombuffer(bloom.shared, np.uint8))
        left = left[shared[bloom.filter_shape.cells_of(hashed[left], step)].all(1)]
    return left
