"""Stable sorts of millions of rows."""

from collections.abc import Iterable

import numpy as np

from fedtutor_common.protocol.arrays import Array


def stable_order(keys: Array) -> Array:
    """A stable argsort. Whole numbers are sorted with their position in the low bits, which is
    several times faster than numpy's (`benchmarks.plumbing`)."""
    shift = len(keys).bit_length()
    if not len(keys) or not float(keys.max()) - float(keys.min()) < 2.0 ** (62 - shift):
        return np.argsort(keys, kind="stable")
    if keys.dtype.kind == "f" and (np.abs(keys[0]) > 2**62 or (keys != np.floor(keys)).any()):
        return np.argsort(keys, kind="stable")
    packed = keys.astype(np.int64)
    packed -= packed.min()
    packed <<= shift
    packed |= np.arange(len(keys), dtype=np.int32)
    packed.sort()
    packed &= (1 << shift) - 1
    return packed


def rows_where(keep: Array) -> Array:
    rows = np.arange(len(keep), dtype=np.int32)
    return rows if keep.all() else rows[keep]


def sorted_rows(rows: Array, keys: Iterable[Array]) -> Array:
    """`rows` by each key in turn, so that the last key counts most."""
    for key in keys:
        values = key[rows]
        if not (values[1:] >= values[:-1]).all():
            rows = rows[stable_order(values)]
    return rows
