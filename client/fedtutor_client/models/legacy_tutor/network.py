"""The network of `tutor`: a correction to a plain estimate, with a small recurrent memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from fedtutor_client.data.records import EncodedQuestions
from fedtutor_client.models.contract import Batch, Model
from fedtutor_client.models.legacy_tutor import depth, features, plain
from fedtutor_client.models.legacy_tutor.groups import run_of
from fedtutor_client.models.sequences import mean_over_skills, run_lstm
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import UNSEEN, Catalogue
from fedtutor_common.settings.run import RunSettings

NEIGHBOURS_SCALE = 0.3
"""Runs of problems are many and seldom seen, so they learn more slowly than the rest."""


@dataclass(frozen=True)
class Inputs:
    """For N steps."""

    features: Tensor
    """[N, features], in units."""
    plain: Tensor
    """[N] the plain estimate's log-odds."""
    trust: Tensor
    """[N] how much of the network's correction counts."""
    skills: Tensor
    neighbours: Tensor


@dataclass(frozen=True)
class TutorBatch(Batch):
    inputs: Inputs
    mask: Tensor
    """[runs, longest run] true at the N steps."""
    predicted: Tensor
    """[P] of the N steps."""


class Network(Model):
    layers = ("output", "hidden", "input")

    def __init__(self, settings: RunSettings, catalogue: Catalogue, students: Sequence[str]):
        super().__init__(settings, catalogue, students)
        width, hidden = len(features.names()), self.options.hidden_size
        self.skills = nn.Embedding(catalogue.skill_rows, hidden)
        self.neighbours = nn.Embedding(
            run_of(len(catalogue.problems), "far neighbours") + 1, hidden
        )
        self.input = nn.Linear(width, hidden)
        self.hidden = nn.Linear(hidden, hidden)
        self.output = nn.Linear(hidden + width, 1)
        self.memory = nn.LSTM(hidden, self.options.memory_size, batch_first=True)
        self.recall = nn.Linear(self.options.memory_size, hidden, bias=False)
        for weights in self.skills.weight, self.neighbours.weight, *self.output.parameters():
            nn.init.zeros_(weights)
        self._plain = plain_weights()

    def forward(self, batch: TutorBatch) -> Tensor:
        odds = self.log_odds(batch.inputs, lambda steps: run_lstm(self.memory, steps, batch.mask))
        return odds[batch.predicted]

    def log_odds(self, inputs: Inputs, remember: Callable[[Tensor], Tensor]) -> Tensor:
        """`remember` runs `memory` over the N steps."""
        context = mean_over_skills(self.skills.weight, inputs.skills)
        context = context.add(self.neighbours(inputs.neighbours), alpha=NEIGHBOURS_SCALE)
        steps = nn.functional.silu(self.input(inputs.features) + context)
        hidden = nn.functional.silu(self.hidden(steps) + self.recall(remember(steps)))
        correction = self.output(torch.cat([hidden, inputs.features], 1))[:, 0]
        return inputs.plain.addcmul(inputs.trust, correction)

    def inputs(self, packed: Array, questions: EncodedQuestions) -> Inputs:
        values = self.tensor(packed).float().mul_(1 / features.STEPS_PER_UNIT)
        estimate = values @ self.tensor(self._plain) + plain.BIAS
        new_problem = questions.problem == UNSEEN
        trust = depth.trust(self.statistics, packed, new_problem)
        return Inputs(
            values,
            estimate,
            self.tensor(trust),
            self.tensor(questions.skill_sets[questions.skill_set]),
            self.tensor(run_of(questions.problem, "far neighbours")),
        )


def plain_weights() -> Array:
    """[features]"""
    return np.array([plain.WEIGHTS.get(name, 0) for name in features.names()], np.float32)
