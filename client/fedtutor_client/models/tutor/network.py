"""The network of `tutor`: a correction to the estimator's log-odds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from fedtutor_client.data.records import EncodedQuestions
from fedtutor_client.models.contract import Batch, Model
from fedtutor_client.models.sequences import mean_over_skills
from fedtutor_client.models.tutor import correction_weight
from fedtutor_client.models.tutor.features import Inputs
from fedtutor_client.models.tutor.history import problem_block_of
from fedtutor_client.models.tutor.input_builder import TutorInputBuilder
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.settings.run import RunSettings

NEIGHBOURS_SCALE = 0.3
"""Scales down the embeddings of blocks of neighbouring problems, so that they learn more slowly
than the rest. The blocks are many, and each is seldom seen."""


@dataclass(frozen=True)
class TutorBatch(Batch):
    log_odds: Tensor
    trust: Tensor
    """The weight of the network's correction, from 0 to 1."""
    features: Tensor
    skill_set: Tensor
    skill_sets: Tensor
    neighbours: Tensor


class Network(Model):
    layers = ("output", "hidden", "input")
    by_skill = ("skills.weight",)

    def __init__(self, settings: RunSettings, catalogue: Catalogue, students: Sequence[str]):
        super().__init__(settings, catalogue, students)
        width, size = len(TutorInputBuilder.feature_names()), self.options.hidden_size
        self.skills = nn.Embedding(catalogue.skill_rows, size)
        self.neighbours = nn.Embedding(
            problem_block_of(len(catalogue.problems), "far neighbours") + 1, size
        )
        self.input = nn.Linear(width, size)
        self.hidden = nn.Linear(size, size // 3 + 1)
        self.output = nn.Linear(self.hidden.out_features + width, 1)
        for weights in self.skills.weight, self.neighbours.weight, *self.output.parameters():
            nn.init.zeros_(weights)

    def forward(self, batch: TutorBatch) -> Tensor:
        skills = mean_over_skills(self.skills.weight, batch.skill_sets)
        neighbours = self.neighbours.weight.index_select(0, batch.neighbours)
        context = skills.index_select(0, batch.skill_set).add(neighbours, alpha=NEIGHBOURS_SCALE)
        hidden = nn.functional.silu(self.input(batch.features) + context)
        hidden = nn.functional.silu(self.hidden(hidden))
        of_hidden, of_features = self.output.weight[0].tensor_split([hidden.shape[1]])
        correction = self.output.bias.addmv(hidden, of_hidden).addmv(batch.features, of_features)
        return batch.log_odds.addcmul(batch.trust, correction)

    def batch(self, inputs: Inputs, questions: EncodedQuestions) -> TutorBatch:
        """Return a batch with empty `rows` and `labels`. In training, its `trust` is always 1."""
        statistics = {} if self.training else self.statistics
        trust = correction_weight.weight_by_history_length(
            statistics, inputs.depth, inputs.in_a_quiz
        )
        trust *= correction_weight.weight_by_problem_order(statistics, inputs.out_of_turn)
        return TutorBatch(
            np.empty(0, np.int64),
            torch.empty(0),
            self.tensor(inputs.log_odds),
            self.tensor(trust),
            self.tensor(inputs.features).float(),
            self.tensor(questions.skill_set),
            self.tensor(questions.skill_sets),
            self.tensor(problem_block_of(questions.problem, "far neighbours")),
        )
