"""The round loop against sites whose answers are written down by hand."""

import numpy as np
import pytest

from fedtutor.simulation.training import train
from fedtutor_common.errors import Fault, InputError
from fedtutor_common.protocol.catalogue import Catalogue, Skill
from fedtutor_common.protocol.messages import Blueprint, IdDeclaration, InitialModel, SiteReport
from fedtutor_common.scoring.metrics import tally
from fedtutor_common.settings.loading import load_settings
from fedtutor_server.aggregation.backend import NoQuorum, SumResult
from fedtutor_server.training import rounds


class Scripted:
    """One weight. Each site moves it by its own step, and validation is best at `target`."""

    def __init__(self, sites, target=100.0, offline=()):
        self.sites, self.target, self.offline, self.asked = sites, target, offline, []

    def members(self):
        return sorted(self.sites)

    def online(self):
        return sorted(set(self.sites) - set(self.offline))

    def declare(self, sites, request, *, quorum):
        return {site: IdDeclaration(catalogue=Catalogue(skills={site: Skill()})) for site in sites}

    def initial_model(self, sites, request):
        blueprint = Blueprint(
            weights={"w": (1,)}, counts=({"skills": (2, 2)},), student_columns={"skills": 0}
        )
        return InitialModel(
            blueprint=blueprint, weights=request.earlier.weights if request.earlier else np.zeros(1)
        )

    def add_up(self, sites, setup, task, *, quorum):
        self.asked.append((task, list(sites)))
        reports = dict.fromkeys(sites, SiteReport())
        if task.kind == "count":
            return SumResult({"skills": np.array([[2.0, 50], [3, 60]])}, reports)
        scores = tally(1 / (1.1 + abs(task.weights - self.target)), np.ones(1))
        examples, step = np.array([self.sites[site] for site in sites]).T
        arrays = {"examples": examples.sum(), "update": np.array([examples @ step])}
        arrays |= {"tally": scores, "first_attempts": scores, "programs": np.zeros(2)}
        return SumResult({name: arrays[name] for name in task.layout(setup)}, reports)


def plain(**changes):
    fixed = {"model": "recommender", "strategy": "fedavg", "server_learning_rate": 1, "patience": 0}
    return load_settings(**fixed | changes)


def test_updates_are_weighted_by_examples():
    done = train(Scripted({"a": (10, 1.0), "b": (30, 5.0)}), plain(rounds=2))
    assert done.model.weights["w"].tolist() == [2 * (10 * 1 + 30 * 5) / 40]
    assert list(done.model.info.catalogue.skills) == ["a", "b"]


def test_validation_picks_the_round_and_test_is_read_once():
    backend = Scripted({"a": (1, 1.0), "b": (1, 1.0)}, target=3)
    done = train(backend, plain(rounds=5))
    assert (done.result.best_round, done.result.rounds) == (3, 5)
    assert done.model.weights["w"].tolist() == [3]
    assert [scored.round for scored in done.validations] == [0, 1, 2, 3, 4, 5]
    kinds = [task.kind for task, _ in backend.asked]
    assert kinds == ["count", *["train"] * 5, "validate", "finish"]


def test_patience_stops_a_run_early():
    done = train(Scripted({"a": (1, 1.0), "b": (1, 1.0)}, target=3), plain(rounds=50, patience=2))
    assert done.result.best_round == 3
    assert done.validations[-1].round == 5


class Validating(Scripted):
    """Validation gives each round's (loss, sites) from a list, on answers that are half right."""

    def __init__(self, script):
        super().__init__(dict.fromkeys("abc", (1, 1.0)))
        self.script = script

    def add_up(self, sites, setup, task, *, quorum):
        total = super().add_up(sites, setup, task, quorum=quorum)
        if task.kind not in ("train", "validate"):
            return total
        loss, present = self.script[task.round - (task.kind == "train")]
        correct = np.arange(100 * len(present)) % 2
        scores = tally(np.where(correct, np.exp(-loss), 1 - np.exp(-loss)), correct)
        return SumResult(total.arrays | {"tally": scores}, dict.fromkeys(present, SiteReport()))


@pytest.mark.parametrize(
    ("script", "best"),
    [
        ([(0.7, "abc"), (0.22, "abc"), (0.36, "abc"), (0.6, "ab")], 1),
        ([(0.7, "abc"), (0.22, "abc"), (0.26, "abc"), (0.2, "ab"), (0.6, "abc")], 1),
        ([(0.7, "abc"), (0.22, "abc"), (0.6, "ab"), (0.55, "ab")], 1),
        ([(0.7, "abc"), (0.3, "ab"), (0.55, "abc"), (0.5, "abc"), (0.52, "abc")], 3),
        ([(0.7, "abc"), (0.5, "abc"), (0.53, "ab"), (0.51, "ab"), (0.52, "ab")], 3),
        ([(0.7, "abc"), (0.6, "ab"), (0.55, "bc"), (0.5, "ac")], 3),
    ],
)
def test_the_best_round_survives_an_absence_and_an_easy_round_does_not_win(script, best):
    done = train(Validating(script), plain(rounds=len(script) - 1))
    assert done.result.best_round == best


def test_a_round_that_hurts_is_undone_and_later_steps_are_halved():
    backend = Validating([(loss, "abc") for loss in (0.7, 0.5, 0.9, 0.5, 0.45)])
    done = train(backend, plain(rounds=4))
    assert [scored.round for scored in done.validations if scored.undone] == [2]
    trained = [task for task, _ in backend.asked if task.kind == "train"]
    assert [(task.weights[0], task.validates) for task in trained[2:]] == [(2, True), (1, False)]
    assert done.model.weights["w"].tolist() == [1.5]


def test_a_fraction_trains_while_all_validate():
    backend = Scripted({f"s{index}": (1, 1.0) for index in range(10)})
    train(backend, plain(rounds=6, fraction=0.3))
    trained = [sites for task, sites in backend.asked if task.kind == "train"]
    assert [len(sites) for sites in trained] == [3] * 6
    assert len({tuple(sites) for sites in trained}) > 1
    assert {len(sites) for task, sites in backend.asked if task.kind == "validate"} == {10}


def test_counts_of_fewer_than_three_students_are_left_out():
    done = train(Scripted({"a": (1, 1.0), "b": (1, 1.0)}), plain(rounds=1))
    assert done.model.statistics["skills"].tolist() == [[0, 0], [3, 60]]


def test_a_run_from_an_earlier_model_keeps_its_ids_and_takes_on_new_ones():
    earlier = train(Scripted({"a": (1, 1.0), "d": (1, 1.0)}), plain(rounds=2)).model
    later = train(Scripted({"b": (1, 1.0), "c": (1, 1.0)}), plain(rounds=3), start_from=earlier)
    assert later.model.weights["w"].tolist() == [5]
    assert list(later.model.info.catalogue.skills) == ["a", "b", "c", "d"]


def test_a_majority_is_a_quorum_and_the_missing_are_named():
    sites = dict.fromkeys("abc", (1, 1.0))
    assert train(Scripted(sites, offline="c"), plain(rounds=1)).result.rounds == 1
    with pytest.raises(NoQuorum) as caught:
        rounds.prepare("run", plain(), Scripted(sites, offline="bc"))
    assert caught.value.faults == {"b": Fault.NO_REPLY, "c": Fault.NO_REPLY}


def test_sites_with_nothing_to_train_on_are_an_error():
    with pytest.raises(InputError, match="nothing for `recommender` to train on"):
        train(Scripted({"a": (0, 1.0), "b": (0, 1.0)}), plain())
