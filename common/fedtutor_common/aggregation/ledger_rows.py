"""Maps one of a model's summed tables to the ledger, which stores rows by id."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.ledger import LedgerRows, sum_by_id
from fedtutor_common.protocol.messages import Setup
from fedtutor_common.protocol.syncs import sync_setup


@dataclass(frozen=True)
class LedgerTable:
    key: str
    """The table's name in the ledger. Runs that count the same thing have the same key."""
    ids: Sequence[str]
    """The id of each row: a skill, a problem, or else the row's number."""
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

    def named(self, rows: Iterable[int], values: Array) -> LedgerRows:
        """The `values` of the rows with these indices, labelled with the rows' ids."""
        return LedgerRows(ids=tuple(self.ids[row] for row in rows), values=values.ravel())

    def total(self, parts: Iterable[LedgerRows]) -> Array:
        """The sum of `parts`, in the table's shape. Rows with unknown ids are left out."""
        return sum_by_id(self.ids, parts, self.width).reshape(self.shape)


@cache
def published_tables() -> dict[str, LedgerTable]:
    """The tables whose totals are sent to every school, by name."""
    setup = sync_setup("any", Catalogue())
    return {name: LedgerTable.of(setup, name) for name in setup.blueprint.rows_by}
