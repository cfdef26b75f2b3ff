"""Running summaries by key: `summary = keep * summary + add`, once for each answer.

A count, a decaying mean, a streak and a last value are all of this form. The same arithmetic serves
a whole site at once and one more answer of one student.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fedtutor_common.protocol.arrays import Array


@dataclass(frozen=True, slots=True)
class Traces:
    keys: Array
    """[K] sorted."""
    values: Array
    """[K, width]"""

    @classmethod
    def empty(cls, width: int, dtype: type = np.float32) -> "Traces":
        return cls(np.empty(0, np.int64), np.empty((0, width), dtype))

    @classmethod
    def joined(cls, parts: Sequence["Traces"], firsts: Array) -> "Traces":
        """With each part's keys counted from its entry in `firsts`."""
        keys = [part.keys + first for part, first in zip(parts, firsts, strict=True)]
        return cls(np.concatenate(keys), np.concatenate([part.values for part in parts]))

    def cut(self, firsts: Array) -> Iterator["Traces"]:
        """The keys from each of `firsts` up to the next, counted from there."""
        edges = np.searchsorted(self.keys, firsts).tolist()
        for first, start, end in zip(firsts, edges, edges[1:], strict=False):
            yield Traces(self.keys[start:end] - first, self.values[start:end].copy())

    def at(self, keys: Array) -> Array:
        """[N, width], zero for a key that has not come up."""
        if not len(self.keys):
            return np.zeros((len(keys), self.values.shape[1]), self.values.dtype)
        slots = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        found: Array = self.values[slots] * (self.keys[slots] == keys)[:, None]
        return found

    def after(self, keys: Array, keep: Array, add: Array) -> tuple[Array, "Traces"]:
        """Take in N rows, in order. Returns each row's summary just before it, and the last ones.

        Step i takes the i-th row of every key at once. The keys are ranked by their number of rows,
        so those that are still going are always a prefix.
        """
        order = np.argsort(keys, kind="stable")
        distinct, first, rows = np.unique(keys[order], return_index=True, return_counts=True)
        ranked = np.argsort(-rows, kind="stable")
        going = len(rows) - np.cumsum(np.bincount(rows))[:-1]
        starts = np.cumsum(going) - going
        step = np.repeat(np.arange(len(going)), going)
        schedule = order[first[ranked][np.arange(len(keys)) - starts[step]] + step]

        now, keep, add = self.at(distinct[ranked]), keep[schedule], add[schedule]
        seen = np.empty((len(keys), now.shape[1]), now.dtype)
        for start, count in zip(starts.tolist(), going.tolist(), strict=True):
            span, live = slice(start, start + count), now[:count]
            seen[span] = live
            live *= keep[span]
            live += add[span]
        before = np.empty_like(seen)
        before[schedule] = seen
        return before, self._with(distinct[ranked], now)

    def _with(self, keys: Array, values: Array) -> "Traces":
        merged, newest = np.unique(np.concatenate([keys, self.keys]), return_index=True)
        return Traces(merged, np.concatenate([values, self.values])[newest])
