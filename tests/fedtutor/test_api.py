"""The Python API, as a researcher uses it."""

import doctest
import importlib
import json
import random
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import fedtutor
from fedtutor_client.data import generate
from fedtutor_client.data.exports.writing import write_sites
from fedtutor_client.models.dkt import Dkt
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.scoring.metrics import BINS

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    made = generate.schools(3, students=40).sites
    return list(write_sites(made, tmp_path_factory.mktemp("exports")).values())


class Cautious(Dkt):
    def forward(self, batch):
        return super().forward(batch).clamp(-0.1, 0.1)


class Standstill(fedtutor.Strategy):
    def server_step(self, update, state):
        return 0 * update, {}


def test_a_class_of_ones_own_trains_and_inherits_its_parents_options(exports, tmp_path):
    small = {"rounds": 1, "tracing": {"hidden_size": 4}}
    run = fedtutor.simulate(*exports, model=Cautious, out=tmp_path, **small)
    assert (run.settings.model, run.settings.options["hidden_size"]) == ("Cautious", 4)
    assert pd.read_csv(tmp_path / "predictions.csv")["chance"].between(0.47, 0.53).all()
    compared = fedtutor.compare(
        *exports[:2], model=Cautious, strategy=Standstill, exact=True, **small
    )
    assert compared.arms["federated"].result.best_round == 0
    assert compared.as_json()["federated"]["strategy"] == "Standstill"


def test_a_class_cannot_take_an_installed_name(exports):
    with pytest.raises(fedtutor.InputError, match="An installed model is called 'dkt'"):
        fedtutor.simulate(*exports, model=type("dkt", (Dkt,), {}))


@pytest.mark.parametrize(
    "settings",
    [{}, {"model": "dkt", "personalize": "fedper"}, {"model": "recommender"}],
    ids=["tutor", "fedper", "recommender"],
)
def test_predictions_and_evaluate_give_the_figure_of_the_run(exports, tmp_path, settings):
    limits = {"min_student_answers": 5, "min_skill_answers": 5}
    run = fedtutor.simulate(
        exports[0], sites=2, rounds=6, out=tmp_path, recommender=limits, **settings
    )
    rows, test = pd.read_csv(tmp_path / "predictions.csv"), run.result.test
    assert list(rows) == ["site", "student", "problem", "correct", "chance"]
    assert len(rows) == test.predictions
    bins = (rows["chance"] * BINS).astype(int)  # A run counts two chances in one bin as a tie.
    assert roc_auc_score(rows["correct"], bins) == pytest.approx(test.auc, abs=1e-4)
    again = fedtutor.evaluate(run.model_path, exports[0])
    for name, figure in test.model_dump().items():
        # A run's margins come from products that were rounded to fixed point.
        tolerance = 1e-3 if name.endswith("_margin") else 1e-5
        assert getattr(again.test, name) == pytest.approx(figure, abs=tolerance), name


def test_evaluate_scores_new_students_and_never_trained_ones(exports, tmp_path):
    run = fedtutor.simulate(*exports[:2], rounds=2, out=tmp_path / "run")
    assert fedtutor.evaluate(run.model_path, *exports[:2]).test.auc == pytest.approx(
        run.result.test.auc
    )
    assert fedtutor.evaluate(run.model_path, exports[2]).students == 40
    moved = run.model_path.rename(tmp_path / "model.safetensors")
    unsure = fedtutor.evaluate(moved, exports[2])
    assert 0 < unsure.students < 12 and unsure.students + unsure.left_out == 40
    assert fedtutor.evaluate(moved, exports[2], all_students=True).students == 40


def test_the_commands_repeat_seeds_and_evaluate(exports, tmp_path):
    def command(*words):
        line = [sys.executable, "-m", "fedtutor", *map(str, words), "--json"]
        return json.loads(subprocess.run(line, capture_output=True, check=True).stdout)

    run = command("simulate", *exports, "--rounds", 2, "--seed", 4, "--seeds", 2, "--out", tmp_path)
    assert [each["seed"] for each in run["seeds"]] == [4, 5]
    assert run["seeds"][0]["auc"] == run["test"]["auc"] != run["seeds"][1]["auc"]
    second = fedtutor.simulate(*exports, rounds=2, seed=5).result.test.auc
    assert run["seeds"][1]["auc"] == pytest.approx(second)
    scored = command("evaluate", run["model_path"], *exports)
    assert scored["test"] == pytest.approx(run["test"], abs=1e-5)
    assert scored["constant"]["auc"] == 0.5


def test_a_stored_model_holds_only_its_own_options(exports, tmp_path):
    tables = {"tracing": {"hidden_size": 4}, "recommender": {"mastery_rate": 0.5}}
    run = fedtutor.simulate(exports[0], model="dkt", rounds=1, out=tmp_path, **tables)
    stored = ModelFile.load(run.model_path).info.settings.model_dump_json()
    assert '"hidden_size":4' in stored and "mastery_rate" not in stored


def test_the_host_keeps_its_random_state_and_threads(exports, tmp_path):
    def host():
        numpy_state = np.random.get_state()[1].tolist()  # noqa: NPY002
        return (
            torch.get_num_threads(),
            torch.get_rng_state().tolist(),
            numpy_state,
            random.getstate(),
        )

    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        before = host()
        settings = {"model": "dkt", "rounds": 2, "personalize": "fedala"}
        run = fedtutor.simulate(*exports[:2], out=tmp_path, **settings)
        fedtutor.evaluate(run.model_path, exports[2])
        with fedtutor.School.open(run.model_path, exports[0]) as school:
            school.mastery("new")
        assert host() == before
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("name", [*fedtutor.__all__])
def test_each_public_name_has_a_docstring_whose_examples_run(name):
    documented = getattr(fedtutor, name)
    assert documented.__doc__
    module = importlib.import_module(fedtutor._MODULES[name])
    assert doctest.testmod(module).failed == 0
