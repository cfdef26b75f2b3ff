import numpy as np
import pandas as pd
import pytest

from fedtutor.simulation import stacked_recommender
from fedtutor.simulation.batched import Batched
from fedtutor.simulation.in_process import InProcess, sites_of
from fedtutor.simulation.training import MANY_SITES, in_process, train
from fedtutor_client.data.split import Split
from fedtutor_client.data.table import COLUMNS, SKILL_SEPARATOR, Attempts
from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.settings.loading import load_settings

SKILLS = [*"abcdefg", f"a{SKILL_SEPARATOR}b"]


def site(rng, students, answers):
    """Every site has a student "0", and the ids mean different people."""
    rows = [
        (str(student), rng.choice(SKILLS), rng.random() < 0.6, rng.choice(["quiz", "lab"]))
        for student in range(students)
        for _ in range(rng.integers(answers // 2, answers))
    ]
    frame = pd.DataFrame(rows, columns=["student", "skills", "correct", "assignment"])
    return Attempts(frame.astype({name: COLUMNS[name] for name in frame}))


@pytest.fixture(scope="module")
def data():
    """Sites that need one batch or several, and one whose only student is filtered out."""
    rng = np.random.default_rng(0)
    sizes = [(1, 12), (4, 30), (1, 2), (2, 20), (1, 30), (7, 16), (3, 12)]
    return {f"site {9 - n}": site(rng, *size) for n, size in enumerate(sizes)}


def settings(**changes):
    limits = {"min_student_answers": 4, "min_skill_answers": 1, "student_penalty": 0.5}
    given = {"rounds": 4, "batch_size": 8, "local_epochs": 2, "recommender": limits}
    return load_settings(model="recommender", **given | changes)


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"strategy": "fedprox", "proximal_mu": 0.5, "fraction": 0.6},
        {"strategy": "fedavgm", "optimizer": "sgd", "learning_rate": 0.3, "weight_decay": 0.1},
        {
            "strategy": "fedadam",
            "server_learning_rate": 0.03,
            "optimizer": "sgd",
            "learning_rate": 1,
        },
    ],
)
def test_batched_sites_train_the_same_model_as_one_site_after_another(data, changes, monkeypatch):
    monkeypatch.setitem(stacked_recommender.WEIGHTS_AT_ONCE, "cpu", 6000)  # Four sites at a time.
    backends = InProcess(sites_of(data, Split(), "cpu")), Batched(data, Split(), "cpu")
    seen = [], []
    looped, batched = (
        train(backend, settings(**changes), watch=steps.append)
        for backend, steps in zip(backends, seen, strict=True)
    )
    assert all(site.trainer is None for site in backends[1].sites.values())
    assert np.abs(seen[0][-1].progress.weights - seen[0][0].progress.weights).max() > 0.01
    for expected, found in zip(*seen, strict=True):
        assert found.progress.weights == pytest.approx(expected.progress.weights, abs=1e-5)
        assert found.validation.metrics.log_loss == pytest.approx(
            expected.validation.metrics.log_loss, abs=1e-5
        )
    assert batched.result.best_round == looped.result.best_round
    assert batched.result.test.log_loss == pytest.approx(looped.result.test.log_loss, abs=1e-5)

    expected, found = (backend.test_predictions() for backend in backends)
    for name, report in looped.result.sites.items():
        assert found[name].rows.tolist() == expected[name].rows.tolist()
        assert found[name].chances == pytest.approx(expected[name].chances, abs=1e-5)
        assert batched.result.sites[name].assignments.keys() == report.assignments.keys()


def test_many_sites_are_batched_without_being_asked(data):
    many = {f"site {n}": data["site 8"] for n in range(MANY_SITES)}
    assert isinstance(in_process(many), Batched)
    assert not isinstance(in_process(data), Batched)


@pytest.mark.parametrize(
    "run", [settings(rounds=1, personalize="fedper"), load_settings(model="dkt", rounds=1)]
)
def test_what_cannot_be_batched_goes_site_by_site(data, run):
    backends = InProcess(sites_of(data, Split(), "cpu")), Batched(data, Split(), "cpu")
    train(backends[1], settings(rounds=1))
    looped, batched = (train(backend, run.changed(seed=1)) for backend in backends)
    assert batched.result.test == looped.result.test
    expected, found = (backend.test_predictions() for backend in backends)
    assert all(np.array_equal(found[name].chances, expected[name].chances) for name in data)


def test_a_run_that_diverges_says_so(data):
    with pytest.raises(SiteError) as caught:
        train(Batched(data, Split(), "cpu"), settings(optimizer="sgd", learning_rate=1e20))
    assert caught.value.fault == Fault.NOT_FINITE
