"""The round loop against sites whose answers are written down by hand."""

import numpy as np
import pytest

from fedtutor.simulation.training import train
from fedtutor_common.errors import Fault, InputError
from fedtutor_common.protocol.catalogue import Catalogue, Skill
from fedtutor_common.protocol.messages import Blueprint, Declaration, Description, SiteReport
from fedtutor_common.protocol.metrics import tally
from fedtutor_common.settings.loading import load_settings
from fedtutor_server.aggregation.backend import NoQuorum, Total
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
        return {site: Declaration(catalogue=Catalogue(skills={site: Skill()})) for site in sites}

    def describe(self, sites, request):
        blueprint = Blueprint(
            weights={"w": (1,)}, counts=({"skills": (2, 2)},), student_columns={"skills": 0}
        )
        return Description(blueprint=blueprint, weights=np.zeros(1))

    def add_up(self, sites, setup, task, *, quorum):
        self.asked.append((task, list(sites)))
        reports = dict.fromkeys(sites, SiteReport())
        if task.kind == "count":
            return Total({"skills": np.array([[2.0, 50], [3, 60]])}, reports)
        scores = tally(1 / (1.1 + abs(task.weights - self.target)), np.ones(1))
        examples, step = np.array([self.sites[site] for site in sites]).T
        arrays = {"examples": examples.sum(), "update": np.array([examples @ step])}
        arrays |= {"tally": scores, "first_attempts": scores, "programs": np.zeros(2)}
        return Total({name: arrays[name] for name in task.layout(setup)}, reports)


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


def test_an_easy_round_without_a_hard_school_does_not_win():
    class HardSchoolMissesRoundTwo(Scripted):
        def add_up(self, sites, setup, task, *, quorum):
            total = super().add_up(sites, setup, task, quorum=quorum)
            if "tally" in total.arrays and (task.kind, task.round) != ("train", 2):
                total.arrays["tally"] += tally(np.full(9, 0.01), np.ones(9))
            return total

    backend = HardSchoolMissesRoundTwo({"a": (1, 1.0), "b": (1, 1.0)}, target=6)
    assert train(backend, plain(rounds=20, patience=2)).result.best_round == 6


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


def test_a_run_starts_from_an_earlier_model_and_its_catalogue():
    earlier = train(Scripted({"a": (1, 1.0), "b": (1, 1.0)}), plain(rounds=2)).model
    later = train(Scripted({"c": (1, 1.0), "d": (1, 1.0)}), plain(rounds=3), start_from=earlier)
    assert later.model.weights["w"].tolist() == [5]
    assert later.model.info.catalogue.skills == earlier.info.catalogue.skills


def test_a_majority_is_a_quorum_and_the_missing_are_named():
    sites = dict.fromkeys("abc", (1, 1.0))
    assert train(Scripted(sites, offline="c"), plain(rounds=1)).result.rounds == 1
    with pytest.raises(NoQuorum) as caught:
        rounds.prepare("run", plain(), Scripted(sites, offline="bc"))
    assert caught.value.faults == {"b": Fault.NO_REPLY, "c": Fault.NO_REPLY}


def test_sites_with_nothing_to_train_on_are_an_error():
    with pytest.raises(InputError, match="nothing for `recommender` to train on"):
        train(Scripted({"a": (0, 1.0), "b": (0, 1.0)}), plain())
