"""DKT with each program as a TF-IDF vector over hashed tokens and pairs of tokens."""

from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from fedtutor_client.code.features import token_counts
from fedtutor_client.code.pooling import sum_pool
from fedtutor_client.code.programs import ParsedPrograms
from fedtutor_client.code.ragged import Ragged
from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.split import Role
from fedtutor_client.models.dkt import AttemptFeatures, DktWithCode, small_embedding
from fedtutor_client.statistics.contract import Statistic
from fedtutor_common.aggregation.statistics import Table
from fedtutor_common.protocol.arrays import Array, Arrays
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.settings.run import RunSettings

Terms = tuple[Ragged, Ragged]
"""The hash buckets of each program's terms, and the weight of each term."""


class DocumentFrequencies(Statistic):
    """Counts the students and the documents that use each term. An attempt is a document."""

    def __init__(self, buckets: int, programs_of: Callable[[Cohort], ParsedPrograms]) -> None:
        self._buckets, self._programs_of = buckets, programs_of

    def tables(self) -> dict[str, Table]:
        return {"term_use": Table((self._buckets, 2), student_column=0), "documents": Table((1,))}

    def count(self, cohort: Cohort, earlier: Arrays) -> Arrays:
        records, buckets = cohort.records, self._buckets
        terms, _ = token_counts(self._programs_of(cohort), buckets=buckets)
        use, documents = np.zeros((buckets, 2)), 0
        for student in np.flatnonzero(cohort.roles == Role.TRAIN):
            own = terms.take(records.program[records.starts[student] : records.starts[student + 1]])
            used, times = np.unique(own.values, return_counts=True)
            use[used] += np.c_[np.ones(len(used)), times]
            documents += int(np.count_nonzero(own.lengths))
        return {"term_use": use, "documents": np.array([documents])}


class TfidfDkt(DktWithCode[Terms]):
    def __init__(self, settings: RunSettings, catalogue: Catalogue, students: Sequence[str]):
        super().__init__(settings, catalogue, students)
        self.terms = small_embedding(self.options.buckets, self.code_width)

    @property
    def code_width(self) -> int:
        return self.options.code_size

    def needed_statistics(self) -> Sequence[Statistic]:
        return [DocumentFrequencies(self.options.buckets, self.programs_of)]

    def represent(self, programs: ParsedPrograms) -> Terms:
        """Return each program's TF-IDF vector, of unit length.

        A term that too few students use has no count, and gets no weight.
        """
        terms, counts = token_counts(programs, buckets=self.options.buckets)
        using = np.maximum(self.statistics["term_use"][:, 1], 0)
        documents = max(self.statistics["documents"][0], using.max())
        rarity = (using > 0) * (1 + np.log((1 + documents) / (1 + using)))
        weights = (1 + np.log(counts.values)) * rarity.astype(np.float32)[terms.values]
        norms = np.sqrt(np.bincount(terms.list_indices(), weights**2, len(terms)), dtype=np.float32)
        # Only a zero vector has a norm under 1.
        weights /= np.repeat(np.maximum(norms, 1), terms.lengths)
        return terms, Ragged(terms.lengths, weights)

    def code_vectors(self, features: AttemptFeatures[Terms], rows: Array) -> Tensor:
        terms, weights = (part.take(features.records.program[rows]) for part in features.code)
        return sum_pool(self.terms.weight, terms, weights.values)
