"""The ledger's entries and its rows, as the coordinator and the schools both keep them."""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Self

import numpy as np
from pydantic import model_validator

from fedtutor_common.protocol.arrays import Array, Float64Vector
from fedtutor_common.schema import Identifier, Schema, SiteName

SETTLED = "settled"
"""Stands for a sync's name where the rows of old syncs have been added together."""


class SyncRecord(Schema):
    """One entry of the ledger: a sum of answers that had not been sent before."""

    name: Identifier
    time: float
    members: tuple[SiteName, ...]
    """The sites whose parts are in it, or may be. They never send those answers again."""
    counted: bool
    """Whether it is in the totals. An interrupted or a withdrawn sync is not."""
    settled: bool = False
    """It is too old to be withdrawn, so its rows have been added to those of other old syncs."""


class LedgerRows(Schema):
    """Rows of a summed table, labelled by id, so that they stay valid when the catalogue
    changes."""

    ids: tuple[str, ...] = ()
    values: Float64Vector = np.empty(0)
    """The rows, end to end."""

    @model_validator(mode="after")
    def _rows_are_whole(self) -> Self:
        if len(self.values) % len(self.ids) if self.ids else len(self.values):
            raise ValueError("the values do not fit the ids")
        return self

    @classmethod
    def summed(cls, parts: Iterable["LedgerRows"]) -> "LedgerRows":
        """The sum of the `parts`, with a row for each id that any of them has."""
        filled = [part for part in parts if part.ids]
        ids = tuple(dict.fromkeys(name for part in filled for name in part.ids))
        return cls(ids=ids, values=sum_by_id(ids, filled, filled[0].width if filled else 0).ravel())

    @property
    def width(self) -> int:
        return len(self.values) // max(len(self.ids), 1)

    def laid_over(self, earlier: "LedgerRows") -> "LedgerRows":
        """These rows, and those of `earlier` that have other ids."""
        if not self.ids:
            return earlier
        ids = tuple(dict.fromkeys([*self.ids, *earlier.ids]))
        values = sum_by_id(ids, [earlier], self.width).ravel()
        values[: len(self.values)] = self.values
        return LedgerRows(ids=ids, values=values)

    def changed_from(self, earlier: "LedgerRows") -> "LedgerRows":
        """The rows that `earlier` lacks, or has with other values."""
        known, values = set(earlier.ids), self.values.reshape(len(self.ids), self.width)
        differs = (values != sum_by_id(self.ids, [earlier], self.width)).any(1)
        differs |= np.array([name not in known for name in self.ids], bool)
        return LedgerRows(ids=tuple(compress(self.ids, differs)), values=values[differs].ravel())


def sum_by_id(ids: Sequence[str], parts: Iterable[LedgerRows], width: int) -> Array:
    """[ids, width] the sum of the `parts`. Their rows with other ids are left out."""
    index = {name: row for row, name in enumerate(ids)}
    total = np.zeros((len(ids) + 1, width))
    for part in parts:
        rows = [index.get(name, len(ids)) for name in part.ids]
        total[rows] += part.values.reshape(len(rows), width)
    return total[:-1]
