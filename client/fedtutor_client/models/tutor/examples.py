"""A site's answers as `tutor` trains on them."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from torch import Tensor

from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.split import Role
from fedtutor_client.estimation.evidence import Evidence
from fedtutor_client.models.rows import RowExamples
from fedtutor_client.models.tutor.features import Inputs
from fedtutor_client.models.tutor.input_builder import TutorInputBuilder
from fedtutor_client.models.tutor.network import Network, TutorBatch
from fedtutor_client.models.tutor.steps import Steps, student_chunks
from fedtutor_common.protocol.arrays import Array

MAX_FEATURE_DROPOUT = 0.3
"""The highest dropout rate on the features. Up to this, the rate is one over the fourth root of the
number of the federation's answers."""
ENOUGH_ANSWERS, MOST_DECAY_FACTOR = 70_000, 30
"""A federation with fewer than `ENOUGH_ANSWERS` would overfit, so its weight decay is raised in
proportion, by a factor of at most `MOST_DECAY_FACTOR`."""


class TutorExamples(RowExamples):
    """Examples in which an answer's inputs use the evidence of all the other training students.

    Args:
        model: The network that will read the batches.
        cohort: The site's answers.
        federation: The other schools' evidence.
    """

    def __init__(self, model: Network, cohort: Cohort, federation: Evidence) -> None:
        super().__init__(model, cohort)
        self._network, records = model, cohort.records
        counted = (cohort.roles == Role.TRAIN) & (not cohort.isolated)
        knowledge = TutorInputBuilder(federation)
        for students, part in student_chunks(records):
            training = part.take(np.flatnonzero(counted[students][part.student]))
            knowledge.add(Steps.of(training, cohort.cache)[0])
        count, width, unparsed = len(records), len(TutorInputBuilder.feature_names()), set[int]()
        self.inputs = Inputs(
            *(np.empty(count, kind) for kind in ("f4", "i4", "?", "f2", (np.float16, width)))
        )
        for students, part in student_chunks(records):
            steps, failed = Steps.of(part, cohort.cache)
            rows = slice(records.starts[students.start], records.starts[students.stop])
            found = knowledge.inputs(steps, np.ones(len(steps), bool), counted[students])
            for column, values in zip(self.inputs, found, strict=True):
                column[rows] = values
            unparsed |= failed
        self.programs = len(records.programs), len(unparsed)
        elsewhere = federation.overall["first_tries"].sum() + federation.overall["retries"].sum()
        self._answers = max(elsewhere + self.size(Role.TRAIN), 1)
        self.decay_factor = float(np.clip(ENOUGH_ANSWERS / self._answers, 1, MOST_DECAY_FACTOR))

    @cached_property
    def _masks(self) -> Tensor:
        """One long dropout mask for the features, of which each batch takes a random slice."""
        blanked = min(self._answers**-0.25, MAX_FEATURE_DROPOUT)
        size = 2 * self.training_batch_size() * len(TutorInputBuilder.feature_names())
        kept = np.random.default_rng(0).random(size, np.float32) >= blanked
        return self._model.tensor(kept / np.float32(1 - blanked))

    def training_batch_size(self) -> int:
        return self._model.batch_size(self.size(Role.TRAIN), self._model.options.steps)

    def batch(self, rows: Array, rng: np.random.Generator | None) -> TutorBatch:
        records, tensor = self._cohort.records, self._model.tensor
        batch = self._network.batch(self.inputs.take(rows), records.questions.take(rows))
        if rng is not None:
            # Drawing a mask for each batch would cost as much as the first layer does.
            start = rng.integers(len(self._masks) - batch.features.numel())
            batch.features.view(-1).mul_(self._masks[start : start + batch.features.numel()])
        labels = tensor(records.correct[rows]).float()
        return replace(batch, rows=rows, labels=labels)
