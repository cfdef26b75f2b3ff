"""The runs: the paper's protocol, our recipe on the paper's features, and the leak-free rerun."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedtutor.studies.recommender.baseline import Boosted
from fedtutor.studies.recommender.clients import OURS, PAPER, Clients, settings_for
from fedtutor.studies.recommender.protocol import Cohort, student_means
from fedtutor_client.data.split import Role
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.scoring.metrics import Metrics, measure, tally
from fedtutor_server.training.rounds import TrainingState

STRATEGIES: dict[str, dict[str, Any]] = {
    "fedavg": {"strategy": "fedavg"},
    **{f"fedprox-{mu}": {"strategy": "fedprox", "proximal_mu": mu} for mu in (0.1, 0.5, 1.0)},
}
RECIPES: dict[str, dict[str, Any]] = {"fedtutor": OURS | {"fraction": 1}, "fedtutor-tenth": OURS}
RUNS = 2 * (1 + len(STRATEGIES) + len(RECIPES))
EVALUATING_SHARE = 0.2

Row = dict[str, Any]
Features = Callable[[Array], Array]
"""The features of every pair, given their roles."""


@dataclass
class Study:
    cohort: Cohort
    rounds: int
    seed: int
    note: str = ""
    """What a reader must know about the data."""

    results: dict[str, Row] = field(default_factory=dict)
    """On the paper's features: pooled metrics, `student_mean_f1` and `round`."""
    leak_free: dict[str, Row] = field(default_factory=dict)
    boosting: list[Row] = field(default_factory=list)
    """XGBoost's test metrics after each round."""
    importance: dict[str, float] = field(default_factory=dict)
    federated: list[Row] = field(default_factory=list)
    """The paper's figures for each strategy and round, with the pooled F1 and AUC."""

    def run(self, done: Callable[[str], None]) -> None:
        """`done` is told of each run."""
        cohort, leaky = self.cohort, self.cohort.paper_features()
        pooled, per_student = (
            cohort.stratified_roles(self.seed),
            cohort.per_student_roles(self.seed),
        )
        successes = np.full(len(pooled), cohort.labels[pooled == Role.TRAIN].mean())
        constant = self._row(pooled, successes[pooled == Role.TEST], None)
        self.results["constant"] = self.leak_free["constant"] = constant
        self._watched("constant", per_student, [successes[per_student == Role.TEST]] * self.rounds)

        self.results["xgboost"] = self._boosted_as_in_the_paper(leaky, pooled)
        done("xgboost")
        for name, strategy in STRATEGIES.items():
            self.results[name] = self._watched(
                name, per_student, self._federated_as_in_the_paper(strategy, leaky, per_student)
            )
            done(name)
        for name, recipe in RECIPES.items():
            self.results[name] = self.ours(recipe, lambda _: leaky, pooled)
            done(name)

        sound = cohort.leak_free_features
        self.leak_free["xgboost"] = self.boosted(sound, pooled)
        done("xgboost, leak-free")
        for name, strategy in STRATEGIES.items():
            last = self._federated_as_in_the_paper(strategy, sound(pooled), pooled)[-1]
            self.leak_free[name] = self._row(pooled, last, self.rounds)
            done(f"{name}, leak-free")
        for name, recipe in RECIPES.items():
            self.leak_free[name] = self.ours(recipe, sound, pooled)
            done(f"{name}, leak-free")

    def _boosted_as_in_the_paper(self, features: Array, roles: Array) -> Row:
        """The round with the best F1 on the test pairs."""
        model = Boosted(self.cohort, features, roles, rounds=self.rounds, seed=self.seed)
        self.importance = model.importance()
        rounds = enumerate(model.chances(Role.TEST), start=1)
        self.boosting = [self._row(roles, chances, number) for number, chances in rounds]
        return max(self.boosting, key=lambda row: row["f1"])

    def boosted(self, features: Features, roles: Array) -> Row:
        """Validation pairs choose the number of rounds, and then rejoin the training pairs."""
        cohort, trial = self.cohort, self.cohort.with_validation(roles, self.seed)
        model = Boosted(cohort, features(trial), trial, rounds=self.rounds, seed=self.seed)
        labels = cohort.labels[trial == Role.VALIDATION]
        losses = [_measured(each, labels).log_loss for each in model.chances(Role.VALIDATION)]
        rounds = 1 + int(np.argmin(losses))
        model = Boosted(cohort, features(roles), roles, rounds=rounds, seed=self.seed)
        *_, chances = model.chances(Role.TEST)
        return self._row(roles, chances, rounds)

    def ours(self, recipe: dict[str, Any], features: Features, roles: Array) -> Row:
        """Like `boosted`. The test pairs are read once, at the end."""

        def trained(roles: Array, rounds: int) -> tuple[Clients, TrainingState]:
            settings = settings_for(self.cohort, rounds=rounds, seed=self.seed, **recipe)
            clients = Clients.of_ours(self.cohort, features(roles), roles, settings)
            *_, last = clients.train()
            return clients, last.progress

        _, trial = trained(self.cohort.with_validation(roles, self.seed), self.rounds)
        clients, final = trained(roles, max(trial.best_round, 1))
        return self._row(roles, clients.test_chances(final.weights, final.round), final.round)

    def _federated_as_in_the_paper(
        self, strategy: dict[str, Any], features: Array, roles: Array
    ) -> list[Array]:
        """The test pairs' chances after each round."""
        settings = settings_for(
            self.cohort, rounds=self.rounds, seed=self.seed, **PAPER, **strategy
        )
        clients = Clients.of_the_paper(self.cohort, features, roles, settings)
        rounds = (step.progress for step in clients.train() if step.round)
        return [clients.test_chances(state.weights, state.round) for state in rounds]

    def _watched(self, name: str, roles: Array, rounds: list[Array]) -> Row:
        """Score each round on a fresh sample of clients, and return the best, as the paper does."""
        tests, students = roles == Role.TEST, self.cohort.students
        student, labels = self.cohort.pairs.student[tests], self.cohort.labels[tests]
        curve: list[Row] = []
        rng = np.random.default_rng(self.seed)
        for number, chances in enumerate(rounds, start=1):
            asked = (rng.permutation(students) < max(2, int(EVALUATING_SHARE * students)))[student]
            pooled = _measured(chances, labels)
            curve.append(
                {"strategy": name, "round": number}
                | student_means(student[asked], chances[asked], labels[asked])
                | {"pooled_f1": pooled.f1, "pooled_auc": pooled.auc}
            )
        self.federated += curve
        best = 1 + int(np.argmax([row["f1"] for row in curve]))
        return self._row(roles, rounds[best - 1], best)

    def _row(self, roles: Array, chances: Array, round_number: int | None) -> Row:
        student, labels = (
            a[roles == Role.TEST] for a in (self.cohort.pairs.student, self.cohort.labels)
        )
        return _measured(chances, labels).model_dump() | {
            "student_mean_f1": student_means(student, chances, labels)["f1"],
            "round": round_number,
        }


def _measured(chances: Array, labels: Array) -> Metrics:
    metrics = measure(tally(chances, labels))
    assert metrics
    return metrics
