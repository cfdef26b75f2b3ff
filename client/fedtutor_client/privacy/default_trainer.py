"""A site's work under the default protection."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fedtutor_client.privacy.sent_answers import SentAnswers
from fedtutor_client.privacy.widely_used import widely_used
from fedtutor_client.statistics.contract import count_stage, tables_of
from fedtutor_client.training.local_trainer import Contribution, LocalTrainer, site_rng
from fedtutor_client.training.own_ids import shared_part, with_own_rows
from fedtutor_common.aggregation.ledger_rows import LedgerTable
from fedtutor_common.aggregation.statistics import HALF_A_STUDENT, suppress_small_rows
from fedtutor_common.protocol.arrays import Array, flatten
from fedtutor_common.protocol.messages import Train


class DefaultTrainer(LocalTrainer):
    """It changes only the weights that enough of its students use, and trains in a secret order."""

    def __init__(self, *arguments: Any, sent: SentAnswers, order: str) -> None:
        self._sent, self._order = sent, order
        super().__init__(*arguments)

    def train(self, task: Train) -> Contribution:
        shared = self._shared_weights
        part = super().train(task)
        sent = {
            "update": part.arrays["update"] * shared,
            "examples": part.arrays["examples"] * shared.any(),
        }
        return replace(part, arrays=part.arrays | sent)

    @cached_property
    def _shared_weights(self) -> Array:
        layout = self.setup.blueprint.weights
        return flatten(shared_part(widely_used(self.model, self.examples), layout), layout)

    def _use_own_counts(self) -> None:
        """Take the school's noised part out of the ledger's totals, and put its exact counts in."""
        needed, stages = self.model.needed_statistics(), len(self.setup.counts)
        self.cohort = replace(self.cohort, counted=(True,) * stages)
        for stage in range(stages):
            for name, own in count_stage(needed, stage, self.cohort, self.model.statistics).items():
                table = tables_of(needed)[name]
                stored = LedgerTable.of(self.setup, name)
                others = self.model.statistics[name] - stored.total(self._sent.own_rows(stored))
                if table.student_column is not None:  # A row with no student holds only noise.
                    others = suppress_small_rows(
                        others, table.student_column, fewest=HALF_A_STUDENT
                    )
                total = own + with_own_rows({name: others}, {name: np.zeros(own.shape)})[name]
                if table.student_column is not None and table.by is None:
                    total = suppress_small_rows(total, table.student_column)
                self.model.statistics = self.model.statistics | {name: total}

    def _rng(self, round_number: int, purpose: int) -> np.random.Generator:
        """Seeded with a secret, so that nobody else can repeat the training to test guesses of
        answers."""
        return site_rng(self.setup.settings.seed, self.site + self._order, round_number, purpose)
