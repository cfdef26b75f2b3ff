"""Each student as a client of the round loop, with the paper's recipe or with ours."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from torch import nn

from fedtutor.simulation.stacked_recommender import StackedSites
from fedtutor.simulation.training import best_device, steps
from fedtutor.studies.recommender.protocol import COUNT, Cohort
from fedtutor_client.data.split import Role
from fedtutor_client.models.building import build
from fedtutor_client.models.recommender import EMBEDDING_SIZE, PairBatch, PairExamples, Recommender
from fedtutor_client.models.torch_state import seeded
from fedtutor_client.statistics.success_rates import moments_of, standardised
from fedtutor_common.protocol.arrays import Array, flatten
from fedtutor_common.protocol.messages import (
    Blueprint,
    BuildInitialModel,
    DeclareIds,
    IdDeclaration,
    InitialModel,
    Setup,
    Task,
    Train,
    Validate,
)
from fedtutor_common.settings.loading import load_settings
from fedtutor_common.settings.run import RunSettings
from fedtutor_server.aggregation.backend import SumResult
from fedtutor_server.training import rounds

PAPER: dict[str, Any] = {
    "optimizer": "adam",
    "learning_rate": 0.001,
    "local_epochs": 5,
    "batch_size": 32,
    "recommender": {"student_penalty": 0},
}
OURS: dict[str, Any] = {
    "strategy": "fedadam",
    "server_learning_rate": 0.05,
    "server_momentum": 0.9,
    "optimizer": "sgd",
    "learning_rate": 2.0,
    "local_epochs": 1,
    "batch_size": 256,
    "recommender": {"student_penalty": 0},
}
"""Chosen on validation pairs. A client takes one step, and the server's Adam does the rest."""
MIN_CLIENTS_A_ROUND = 50


def settings_for(cohort: Cohort, *, rounds: int, seed: int, **recipe: Any) -> RunSettings:
    """A tenth of the clients train in each round, as in the paper."""
    fraction = min(1, max(MIN_CLIENTS_A_ROUND, cohort.students // 10) / cohort.students)
    return load_settings(
        model="recommender", rounds=rounds, seed=seed, **{"fraction": fraction} | recipe
    )


class AveragedTable(StackedSites):
    """The paper averages the whole table of student embeddings, like any other weights.

    Only its owner moves a row, so the average moves it by the owner's share of the round's pairs.
    Doing just that gives the same table without sending every row to every client.
    """

    anchors_students = True

    def train(self, chosen: Array, task: Train) -> Array:
        update = super().train(chosen, task)
        shares = self.model.tensor(self.sizes[chosen] / self.sizes[chosen].sum()).float()
        before, after = self.embeddings[task.round - 1], self.embeddings[task.round]
        rows = self.model.tensor(chosen + 1)
        after[rows] = before[rows].lerp(after[rows], shares[:, None])
        return update


class Clients:
    """A backend whose clients' pairs, features and roles are given."""

    def __init__(self, stacked: StackedSites) -> None:
        self.stacked = stacked

    @classmethod
    def of_the_paper(
        cls, cohort: Cohort, features: Array, roles: Array, settings: RunSettings
    ) -> "Clients":
        """Features scaled from 0 to 1, and PyTorch's default weights.

        They are drawn in the authors' order, so a seed gives the start that it gave them. That
        matters: a start that answers "failure" scores 0 for some rounds, and lowers the mean F1.
        """
        model = _model(cohort, settings)
        with seeded(settings.seed):
            for embedding in model.students, model.skills:
                nn.init.normal_(embedding.weight[1:])
            for layer in model.hidden1, model.hidden2, model.output:
                layer.reset_parameters()
        low, high = features.min(0), features.max(0)
        features = (features - low) / np.where(high > low, high - low, 1)
        return cls._of(AveragedTable, model, cohort, features, roles)

    @classmethod
    def of_ours(
        cls, cohort: Cohort, features: Array, roles: Array, settings: RunSettings
    ) -> "Clients":
        """A log count and standardised features, and the students' embeddings held at zero.

        Fitted to a dozen pairs, an embedding memorises them. While it is zero and so are the
        weights that read it, neither has a gradient.
        """
        model = _model(cohort, settings)
        nn.init.zeros_(model.hidden1.weight[:, :EMBEDDING_SIZE])
        features = features.copy()
        features[:, COUNT] = np.log1p(features[:, COUNT])
        features = standardised(features, moments_of(features[roles == Role.TRAIN]))
        return cls._of(StackedSites, model, cohort, features, roles)

    @classmethod
    def _of(
        cls,
        kind: type[StackedSites],
        model: Recommender,
        cohort: Cohort,
        features: Array,
        roles: Array,
    ) -> "Clients":
        pairs, model = cohort.pairs, model.to(best_device())
        every = PairBatch(
            rows=np.arange(len(roles)),
            labels=model.tensor(cohort.labels).float(),
            student=model.tensor(pairs.student + 1),
            skill=model.tensor(pairs.skill),
            features=model.tensor(features).float(),
        )
        examples = PairExamples(every, pairs.student, roles, model.settings.batch_size)
        return cls(kind(model, examples, _names(cohort), np.arange(cohort.students + 1)))

    def train(self) -> Iterator[rounds.RoundStep]:
        """The round loop, which reads no test pair."""
        setup, progress = rounds.prepare("study", self.stacked.model.settings, self)
        return steps(setup, progress, self)

    def test_chances(self, weights: Array, round_number: int) -> Array:
        self.stacked.start_from(weights, round_number)
        return self.stacked.predict(Role.TEST).chances

    def members(self) -> Sequence[str]:
        return self.stacked.sites

    def online(self) -> Sequence[str]:
        return self.stacked.sites

    def declare(
        self, sites: Sequence[str], request: DeclareIds, *, quorum: int
    ) -> dict[str, IdDeclaration]:
        return {sites[0]: IdDeclaration(catalogue=self.stacked.model.catalogue)}

    def initial_model(self, sites: Sequence[str], request: BuildInitialModel) -> InitialModel:
        layout = self.stacked.model.shared_layout()
        weights = flatten(self.stacked.model.arrays(), layout)
        return InitialModel(blueprint=Blueprint(weights=layout, counts=()), weights=weights)

    def add_up(self, sites: Sequence[str], setup: Setup, task: Task, *, quorum: int) -> SumResult:
        assert isinstance(task, Train | Validate)
        return self.stacked.answer(sites, task)


def _model(cohort: Cohort, settings: RunSettings) -> Recommender:
    model = build(settings, cohort.catalogue, _names(cohort))
    assert isinstance(model, Recommender)
    return model


def _names(cohort: Cohort) -> list[str]:
    return [f"client-{number:07}" for number in range(cohort.students)]
