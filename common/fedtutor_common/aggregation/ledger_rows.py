"""Rows of a summed table that are kept by id, so that they outlast the catalogue of one run."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from fedtutor_common.protocol.arrays import Array, Float64Vector
from fedtutor_common.protocol.messages import Setup
from fedtutor_common.schema import Schema


class Rows(Schema):
    ids: tuple[str, ...]
    values: Float64Vector
    """The rows, end to end."""


@dataclass(frozen=True)
class LedgerTable:
    """One of a model's tables, as the ledger knows it."""

    key: str
    """It is the same in every run whose table means the same."""
    ids: Sequence[str]
    """Of its rows: skills, problems, or else their numbers."""
    shape: tuple[int, ...]

    @classmethod
    def of(cls, setup: Setup, name: str) -> "LedgerTable":
        shape, by = setup.blueprint.tables[name], setup.blueprint.rows_by.get(name)
        if by is None:
            rows = setup.blueprint.rows_in(name)
            return cls(f"{name} {list(shape)}", [str(row) for row in range(rows)], shape)
        ids = setup.catalogue.skills if by == "skill" else setup.catalogue.problems
        return cls(f"{name} by {by} {list(shape[1:])}", ["", *ids], shape)

    @property
    def width(self) -> int:
        return math.prod(self.shape) // len(self.ids)

    def named(self, rows: Iterable[int], values: Array) -> Rows:
        return Rows(ids=tuple(self.ids[row] for row in rows), values=values.ravel())

    def total(self, parts: Iterable[Rows]) -> Array:
        """In the table's shape. Rows whose ids it lacks are left out."""
        index = {name: row for row, name in enumerate(self.ids)}
        total = np.zeros((len(index) + 1, self.width))
        for part in parts:
            rows = [index.get(name, len(index)) for name in part.ids]
            total[rows] += part.values.reshape(-1, self.width)
        return total[:-1].reshape(self.shape)
