"""Examples for the simplest kind of model, which has one row of inputs for each answer."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from fedtutor_client.code.ragged import concatenated_ranges
from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.split import Role
from fedtutor_client.models.contract import Batch, Examples, Model
from fedtutor_client.models.sequences import SCORING_STEPS
from fedtutor_common.protocol.arrays import Array


@dataclass(frozen=True)
class RowBatch(Batch):
    inputs: dict[str, Tensor]


class RowExamples(Examples):
    """Examples for a model that has one row of inputs for each answer.

    A student's first answer is not scored. It is trained on, so that the model learns to predict
    for new students.

    Args:
        model: The model that will read the batches.
        cohort: What `Model.examples` was given.
        inputs: Arrays with a row for each of `cohort.records`. A row may use only what was known
            before its answer. `Model.forward` finds them in `batch.inputs`.

    Example:
        >>> def examples(self, cohort):
        ...     return RowExamples(self, cohort, problem=cohort.records.questions.problem)
    """

    def __init__(self, model: Model, cohort: Cohort, **inputs: Array) -> None:
        self._model, self._cohort, self._inputs = model, cohort, inputs
        self._first = cohort.records.starts[:-1] + (cohort.roles != Role.TRAIN)
        self._lengths = cohort.records.starts[1:] - self._first

    def students(self, role: Role) -> Array:
        return np.flatnonzero((self._cohort.roles == role) & (self._lengths > 0))

    def size(self, role: Role) -> int:
        return int(self._lengths[self._cohort.roles == role].sum())

    def batches(
        self, role: Role, *, rng: np.random.Generator | None = None, students: Array | None = None
    ) -> Iterator[Batch]:
        chosen = self.students(role) if students is None else students
        rows, size = concatenated_ranges(self._first[chosen], self._lengths[chosen]), SCORING_STEPS
        if rng is not None:
            rng.shuffle(rows)
            size = self.training_batch_size()
        for part in np.array_split(rows, -(-len(rows) // size)) if len(rows) else ():
            yield self.batch(part, rng)

    def training_batch_size(self) -> int:
        return self._model.settings.batch_size

    def batch(self, rows: Array, rng: np.random.Generator | None) -> Batch:
        """Return the batch for these `rows` of the cohort. `rng` is given in training only."""
        labels = self._model.tensor(self._cohort.records.correct[rows]).float()
        inputs = {name: self._model.tensor(values[rows]) for name, values in self._inputs.items()}
        return RowBatch(rows, labels, inputs)
