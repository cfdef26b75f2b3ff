import json

import numpy as np
import pytest
from typer.testing import CliRunner

import fedtutor
from fedtutor.cli.train import app
from fedtutor.simulation.protected import Protected, arrivals_of
from fedtutor.simulation.training import train
from fedtutor_client.data.exports.writing import write_sites
from fedtutor_client.data.split import Split
from fedtutor_client.privacy import gate
from fedtutor_client.privacy.gate import noise_secret
from fedtutor_common.errors import InputError
from fedtutor_common.settings.loading import load_settings
from fedtutor_server.aggregation.remote import Remote
from tests.support.gated import MemoryLink, answers

pytestmark = pytest.mark.slow


def schools(count=3, students=20):
    return {f"s{number:02}": answers(students, seed=number) for number in range(count)}


def test_with_the_same_secrets_a_simulation_gives_a_federations_model(tmp_path, monkeypatch):
    monkeypatch.setattr(gate, "shuffle_secret", lambda key: "")
    data, settings = schools(5), load_settings(rounds=2)
    link = MemoryLink(tmp_path, data, strict=True)
    arrivals = arrivals_of(data, seed=0)
    for name, key in link.keys.items():
        arrivals[name].secret = noise_secret(key)
    real = train(Remote(link), settings).model
    simulated = train(Protected(data, Split(), arrivals), settings).model
    assert (real.statistics["question evidence"] % 1).any()
    np.testing.assert_equal(real.statistics, simulated.statistics)
    np.testing.assert_equal(real.weights, simulated.weights)


def test_schools_of_a_few_students_train_only_in_an_exact_run():
    data, limits = schools(50, 2), {"min_student_answers": 1}
    backend = Protected(data, Split(), arrivals_of(data, seed=0))
    settings = load_settings(model="recommender", rounds=1, recommender=limits)
    with pytest.raises(InputError, match="needs five training students"):
        train(backend, settings)
    model = train(backend, settings.changed(exact=True)).model
    assert model.statistics["skill_answers"][:, 1].sum() == 800


def test_epsilon(tmp_path):
    exports = [str(path) for path in write_sites(schools(), tmp_path / "data").values()]
    flags = ["--epsilon", "4", "--rounds", "2", "--json", "--out", str(tmp_path / "out")]
    found = json.loads(CliRunner().invoke(app, ["simulate", *exports, *flags]).stdout)
    assert found["epsilon"] == 4 and found["test"]["predictions"] > 0
    assert all(3 < site["epsilon_spent"] <= 4 for site in found["sites"].values())
    assert fedtutor.compare(*exports, epsilon=4, rounds=1).as_json()["epsilon"] == 4
    for cause, given in {"learning_rate": {"learning_rate": 1}, "epsilon": {"epsilon": 0}}.items():
        with pytest.raises(InputError, match=cause):
            fedtutor.simulate(*exports, **{"epsilon": 4} | given)
