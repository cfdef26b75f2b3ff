"""Running summaries by key. The same arithmetic serves a whole site and one more answer."""

import numpy as np

from fedtutor_common.protocol.arrays import Array

MOST_RECENT_KEYS = 8192
"""New keys wait in a short list, so that adding one does not move all the others."""


class Traces:
    """A row of numbers for each 64-bit key, zero until the key comes up."""

    def __init__(self, width: int, dtype: type = np.float32) -> None:
        self._values: Array = np.zeros((16, width), dtype)
        self._used = 1  # Row 0 stays zero, for the keys that have not come up.
        self._settled: Array = np.empty((2, 0), np.int64)
        """Keys in order, and below each its row."""
        self._recent = self._settled

    def at(self, keys: Array) -> Array:
        """[N, width]"""
        found: Array = self._values.take(self._rows(keys), 0)
        return found

    def is_new(self, keys: Array) -> Array:
        """[N] whether each key has a row of zeros, and does not stand earlier in `keys`."""
        order, first = _grouped(keys)
        new = np.zeros(len(keys), bool)
        new[order[first]] = ~self.at(keys[order[first]]).any(1)
        return new

    def add(self, keys: Array, add: Array) -> Array:
        """Add N rows, in order. Returns each key's sum just before its row."""
        order, first = _grouped(keys)
        rows, add = self._claim(keys[order[first]]), add.take(order, 0)
        before = self._values.take(rows, 0)
        if len(first) == len(keys):
            self._values[rows] += add
        else:
            running = np.cumsum(add, 0, np.float64) - add
            self._values[rows] += np.add.reduceat(add, first, dtype=np.float64)
            running += np.repeat(before - running[first], np.diff(first, append=len(keys)), 0)
            before = running
        return _unsorted(before.astype(self._values.dtype, copy=False), order)

    def update(self, keys: Array, keep: Array, add: Array) -> Array:
        """`summary = keep * summary + add` for N rows, in order. Returns each one's summary just
        before it. A count, a decaying mean, a streak and a last value are all of this form.

        Step i takes the i-th row of every key at once. The keys are ranked by their number of rows,
        so those that are still going are always a prefix.
        """
        order, first = _grouped(keys)
        rows, going = self._claim(keys[order[first]]), [len(first)]
        if len(first) < len(keys):
            sizes = np.diff(first, append=len(keys))
            ranked = np.argsort(-sizes, kind="stable")
            counts = len(sizes) - np.cumsum(np.bincount(sizes))[:-1]
            step = np.repeat(np.arange(len(counts)), counts)
            among = np.arange(len(keys)) - (np.cumsum(counts) - counts)[step]
            order, rows, going = order[first[ranked][among] + step], rows[ranked], counts.tolist()
        now, keep, add, start = self._values.take(rows, 0), keep[order], add[order], 0
        before = np.empty((len(keys), now.shape[1]), now.dtype)
        for count in going:
            span, live = slice(start, start + count), now[:count]
            before[span] = live
            live *= keep[span]
            live += add[span]
            start += count
        self._values[rows] = now
        return _unsorted(before, order)

    def clear(self, low: int, high: int) -> tuple[Array, Array]:
        """Zero the keys from `low` up to but not including `high`. Returns them and their rows."""
        lists = self._settled, self._recent
        keys, rows = np.hstack(
            [each[:, slice(*each[0].searchsorted([low, high]))] for each in lists]
        )
        values, self._values[rows] = self._values[rows], 0
        return keys, values

    def _rows(self, keys: Array) -> Array:
        rows = np.zeros(len(keys), np.int64)
        for each in self._settled, self._recent:
            if each.size:
                found = each.take(each[0, :-1].searchsorted(keys), 1)
                rows += found[1] * (found[0] == keys)
        return rows

    def _claim(self, keys: Array) -> Array:
        """The rows of distinct `keys` that are in order. A new key gets one."""
        rows = self._rows(keys)
        new = (rows == 0).nonzero()[0]
        if len(new):
            rows[new] = np.arange(self._used, self._used + len(new))
            self._used += len(new)
            if self._used > len(self._values):
                old = self._values
                self._values = np.zeros((self._used * 3 // 2, old.shape[1]), old.dtype)
                self._values[: len(old)] = old
            self._recent = _merged(self._recent, np.array([keys[new], rows[new]]))
            if self._recent.shape[1] > MOST_RECENT_KEYS:
                self._settled = _merged(self._settled, self._recent)
                self._recent = np.empty((2, 0), np.int64)
        return rows


def _grouped(keys: Array) -> tuple[Array, Array]:
    """The order that sorts the keys, and where in it each distinct one begins."""
    order = keys.argsort(kind="stable")
    ranked, begins = keys[order], np.ones(len(keys), bool)
    begins[1:] = ranked[1:] != ranked[:-1]
    return order, begins.nonzero()[0]


def _unsorted(values: Array, order: Array) -> Array:
    found = np.empty_like(values)
    found[order] = values
    return found


def _merged(one: Array, other: Array) -> Array:
    both = np.concatenate([one, other], 1)
    merged: Array = both.take(both[0].argsort(kind="stable"), 1)
    return merged
