"""DKT with each program as a TF-IDF vector over hashed tokens and pairs of tokens."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from fedtutor_client.code.features import token_counts
from fedtutor_client.code.pooling import summed
from fedtutor_client.code.programs import Programs
from fedtutor_client.code.ragged import Ragged
from fedtutor_client.models.contract import Cohort
from fedtutor_client.models.dkt import DktWithCode, Features, table
from fedtutor_client.split import Role
from fedtutor_common.arrays import Array, Arrays, Layout
from fedtutor_common.catalogue import Catalogue
from fedtutor_common.settings import RunSettings

Terms = tuple[Ragged, Ragged]
"""Each program's buckets, and the weight of each."""


class TfidfDkt(DktWithCode[Terms]):
    def __init__(self, settings: RunSettings, catalogue: Catalogue, students: Sequence[str]):
        super().__init__(settings, catalogue, students)
        self.terms = table(settings.tracing.buckets, self.code_width)

    @property
    def code_width(self) -> int:
        return self.settings.tracing.code_size

    def count_layouts(self) -> tuple[Layout, ...]:
        """For each term, the students and the documents that use it. An attempt is a document."""
        return ({"term_use": (self.settings.tracing.buckets, 2), "documents": (1,)},)

    def count(self, step: int, cohort: Cohort) -> Arrays:
        records, buckets = cohort.records, self.settings.tracing.buckets
        terms, _ = token_counts(self.programs_of(cohort), buckets=buckets)
        use, documents = np.zeros((buckets, 2)), 0
        for student in np.flatnonzero(cohort.roles == Role.TRAIN):
            own = terms.take(records.program[records.starts[student] : records.starts[student + 1]])
            used, times = np.unique(own.values, return_counts=True)
            use[used] += np.c_[np.ones(len(used)), times]
            documents += int(np.count_nonzero(own.lengths))
        return {"term_use": use, "documents": np.array([documents])}

    def represent(self, programs: Programs) -> Terms:
        """Of unit length. A term that too few students use has no count, and gets no weight."""
        terms, counts = token_counts(programs, buckets=self.settings.tracing.buckets)
        using = np.maximum(self.statistics["term_use"][:, 1], 0)
        documents = max(self.statistics["documents"][0], using.max())
        rarity = (using > 0) * (1 + np.log((1 + documents) / (1 + using)))
        weights = (1 + np.log(counts.values)) * rarity.astype(np.float32)[terms.values]
        norms = np.sqrt(np.bincount(terms.owners(), weights**2, len(terms)), dtype=np.float32)
        weights /= np.repeat(np.maximum(norms, 1), terms.lengths)  # Only a zero vector has less.
        return terms, Ragged(terms.lengths, weights)

    def code_vectors(self, features: Features[Terms], rows: Array) -> Tensor:
        terms, weights = (part.take(features.records.program[rows]) for part in features.code)
        return summed(self.terms.weight, terms, weights.values)
