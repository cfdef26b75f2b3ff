"""The other schools' evidence as the last sync left it. It is fresher than any model's."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

import msgpack
import numpy as np

from fedtutor_client.estimation.evidence import Evidence, as_matrix
from fedtutor_client.estimation.federation import federation_evidence
from fedtutor_client.folder import EVIDENCE_FILE
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.ledger import LedgerRows
from fedtutor_common.protocol.messages import pack, unpack
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.protocol.syncs import (
    EVIDENCE_COLUMNS,
    OPTION_COLUMNS,
    OPTIONS,
    QUESTIONS,
    SKILLS,
)
from fedtutor_common.runtime.files import require_format, write_atomically
from fedtutor_common.schema import Schema

FORMAT = 1

Refresh = Callable[[Evidence], Evidence]
"""Lays the ledger's rows over the evidence that a model was trained with."""


class LedgerEvidence(Schema):
    """The ledger's totals without the school's own part. It holds nothing of its own students."""

    format: int = FORMAT
    revision: str = ""
    synced_at: float = 0
    tables: dict[str, LedgerRows] = {}

    @classmethod
    def load(cls, folder: Path | None) -> Self:
        """From a site's folder. It is empty before the first sync."""
        if folder is None or not (path := folder / EVIDENCE_FILE).exists():
            return cls()
        try:
            stored = unpack(path.read_bytes())
            require_format(path, stored["format"], FORMAT)  # type: ignore[index]
            return cls.model_validate(stored)
        except (KeyError, TypeError, ValueError, msgpack.UnpackException):
            raise InputError(f"{path} is damaged; delete it, and it is sent again.") from None

    def save(self, folder: Path) -> None:
        write_atomically(folder / EVIDENCE_FILE, pack(self))

    def with_changes(self, changes: "LedgerEvidence") -> "LedgerEvidence":
        """`changes`, and also the rows that it lacks."""
        tables = {
            name: rows.laid_over(self.tables.get(name, LedgerRows()))
            for name, rows in changes.tables.items()
        }
        return LedgerEvidence(revision=changes.revision, synced_at=changes.synced_at, tables=tables)

    def changes_since(self, earlier: "LedgerEvidence") -> "LedgerEvidence":
        """Without the rows that `earlier` has too."""
        tables = {
            name: rows.changed_from(earlier.tables.get(name, LedgerRows()))
            for name, rows in self.tables.items()
        }
        return LedgerEvidence(revision=self.revision, synced_at=self.synced_at, tables=tables)

    def ids(self, table: str) -> Sequence[str]:
        return self.tables[table].ids if table in self.tables else ()

    def knows(self, ids: Sequence[str]) -> bool:
        """Whether other schools have answered the question that has any of these ids."""
        rows = [self._index[QUESTIONS].get(name, 0) for name in ids]
        return bool(self._evidence.questions["first_tries"][rows].any())

    def option_counts(self, ids: Sequence[str]) -> Array | None:
        """The sum of the rows that have these ids, which are those of one question."""
        rows = [self._option_rows[name] for name in ids if name in self._option_rows]
        return (
            self.tables[OPTIONS].values.reshape(-1, OPTION_COLUMNS)[rows].sum(0) if rows else None
        )

    def with_options_of(self, model: ModelFile | None) -> "LedgerEvidence":
        """A simulation has no ledger to leave behind, so its model carries the option counts."""
        if model is None or OPTIONS not in model.statistics or self.ids(OPTIONS):
            return self
        ids, table = tuple(model.info.catalogue.problems), model.statistics[OPTIONS]
        tables = self.tables | {OPTIONS: LedgerRows(ids=ids, values=table[1:].ravel())}
        return LedgerEvidence(revision=self.revision, synced_at=self.synced_at, tables=tables)

    def laid_over(
        self,
        base: Evidence,
        skills: Sequence[str],
        problems: Sequence[str],
        other_ids: Mapping[str, Sequence[str]],
    ) -> Evidence:
        """`base`, with the ledger's rows in place of its own wherever the ledger has one.

        Args:
            base: It may lack rows at the end.
            skills: The id of each row of the result, like `problems`.
            other_ids: For some of those ids, all that the ledger may know it by.
        """
        found = Evidence.empty(len(skills), len(problems))
        for new, old in zip(found, base, strict=True):
            as_matrix(new)[: len(old)] = as_matrix(old)[: len(new)]
        if not any(self._index.values()):
            return found
        known = self._evidence
        found.overall[:] = max(known.overall, base.overall, key=lambda sums: sums["first_tries"][0])
        for name, ids, table, sums in (
            (SKILLS, skills, found.skills, known.skills),
            (QUESTIONS, problems, found.questions, known.questions),
        ):
            index = self._index[name]
            pairs = [
                (row, index[each])
                for row, own in enumerate(ids)
                for each in other_ids.get(own, (own,))
                if each in index
            ]
            rows, sources = np.array(pairs, np.int64).reshape(-1, 2).T
            as_matrix(table)[rows] = 0
            np.add.at(as_matrix(table), rows, as_matrix(sums)[sources])
        return found

    @cached_property
    def _option_rows(self) -> dict[str, int]:
        return {id: row for row, id in enumerate(self.ids(OPTIONS))}

    @cached_property
    def _index(self) -> dict[str, dict[str, int]]:
        return {t: {id: n for n, id in enumerate(self.ids(t), 1)} for t in (SKILLS, QUESTIONS)}

    @cached_property
    def _evidence(self) -> Evidence:
        tables = {
            name: np.r_[np.zeros(EVIDENCE_COLUMNS), self.tables.get(name, LedgerRows()).values]
            for name in (SKILLS, QUESTIONS)
        }
        shaped = {name: values.reshape(-1, EVIDENCE_COLUMNS) for name, values in tables.items()}
        return federation_evidence(shaped, noised=True)
