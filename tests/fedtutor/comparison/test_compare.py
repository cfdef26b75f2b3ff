"""`fedtutor compare`, and a school's own comparison."""

import json
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

from fedtutor import api, cli, comparison
from fedtutor.comparison import arms
from fedtutor.comparison.intervals import estimates
from fedtutor.reporting.summary import GENERATED, note_on
from fedtutor.simulation.training import in_process, train
from fedtutor.testing.course import semesters
from fedtutor_client.data import generate
from fedtutor_client.data.exports.writing import write_sites
from fedtutor_client.data.split import Role, Split
from fedtutor_client.data.table import LOCAL_PREFIX, Attempts, typed
from fedtutor_client.training.loop import Predictions
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.settings.loading import as_keywords, load_settings
from tests.support.small_course import quick_settings

QUICK = load_settings(rounds=2, tutor={"steps": 4})


@cache
def schools():
    return generate.schools(2, students=24).sites


def table(**columns):
    return Attempts(typed(pd.DataFrame({"correct": True, "skills": "x"} | columns)))


@pytest.mark.slow
def test_federated_is_what_simulate_gives_and_every_arm_scores_the_same_answers(tmp_path):
    paths = write_sites(schools(), tmp_path).values()
    compared, simulated = (
        run(*paths, folds=2, **as_keywords(QUICK)).as_json() for run in (api.compare, api.simulate)
    )
    assert compared["federated"]["test"]["auc"] == pytest.approx(simulated["test"]["auc"])
    assert compared["federated"]["test"]["log_loss"] == pytest.approx(simulated["test"]["log_loss"])
    for arm in "alone", "federated", "pooled":
        assert compared[arm].keys() >= simulated.keys()
        assert compared[arm]["constant"] == simulated["constant"]
        for site, attempts in schools().items():
            figure = compared[arm]["sites"][site]
            assert figure["predictions"] == len(attempts.frame) - len(attempts.ids("student"))
            assert figure["auc_interval"][0] < figure["auc"] < figure["auc_interval"][1]
    gain = compared["federated"]["test"]["auc"] - compared["alone"]["test"]["auc"]
    assert compared["gain"]["test"]["auc"] == pytest.approx(gain)


def test_pooling_keeps_apart_students_and_local_problems_that_share_an_id():
    students = [str(number) for number in range(40)]
    site = table(student=students, problem=f"{LOCAL_PREFIX}Q. 1")
    pooled, split = arms.pool({"a": site, "b": site}, Split(fold=1, folds=3), Catalogue())
    assert pooled.ids("problem") == ["a/Q. 1", "b/Q. 1"]
    assert len(pooled.ids("student")) == 80
    roles = Split(fold=1, folds=3).of_students(students).tolist()
    assert split.of_students(pooled.frame["student"]).tolist() == 2 * roles


@pytest.mark.slow
def test_intervals_agree_with_a_plain_bootstrap_over_students():
    rng = np.random.default_rng(1)
    student = np.repeat(np.arange(60), 20)
    labels = rng.random(1200) < 0.5
    skill = rng.normal(0.5, 1.5, 60)[student]  # Some students are far easier to predict.
    chances = 1 / (1 + np.exp(-skill * (2 * labels - 1) - rng.normal(size=1200)))
    scored = {"site": Predictions(np.arange(1200), chances, labels.astype(float))}
    sites = {"site": table(student=student.astype(str))}
    found = estimates(sites, {"alone": scored, "federated": scored}).overall.estimates

    resamples = [np.arange(1200).reshape(60, 20)[rng.integers(60, size=60)] for _ in range(150)]
    plain = [roc_auc_score(labels[rows].ravel(), chances[rows].ravel()) for rows in resamples]
    assert found["alone"].auc == pytest.approx(roc_auc_score(labels, chances), abs=1e-4)
    assert found["alone"].interval == pytest.approx(np.quantile(plain, [0.025, 0.975]), abs=0.03)
    assert found["gain"].interval == (0, 0)


@pytest.mark.slow
def test_a_site_too_small_to_train_or_test_gets_a_dash(capsys):
    lone = next(iter(schools().values()))
    lone = lone.where((lone.frame["student"].cat.codes == 0).to_numpy())
    compared = comparison.compare_sites(schools() | {"lone": lone}, QUICK, Split(), folds=2)
    assert compared.as_json()["gain"]["sites"]["lone"] == {"auc": None, "auc_interval": None}
    compared.print()
    assert ["lone", "0", *"-----"] in map(str.split, capsys.readouterr().out.splitlines())


def test_one_site_is_refused():
    with pytest.raises(InputError, match="two sites or more"):
        comparison.compare_sites(dict([*schools().items()][:1]), QUICK, Split())


@pytest.mark.slow
@pytest.mark.parametrize("model", ["recommender", "dkt", "sann-dkt"])
def test_other_models_can_be_compared(model):
    settings = quick_settings(model, strategy="fedprox", personalize="fedala")
    compared = comparison.compare_sites(semesters(), settings, Split(), folds=2)
    assert len({arm.result.test.predictions for arm in compared.arms.values()}) == 1
    assert compared.arms["alone"].settings.personalize == "none"


@pytest.mark.slow
def test_the_command_shows_that_small_schools_gain_and_saves_a_plot(tmp_path):
    paths = write_sites(generate.schools(5, students=25).sites, tmp_path / "data").values()
    flags = ["--folds", "2", "--out", str(tmp_path / "out"), "--json"]
    result = CliRunner().invoke(cli.build(), ["compare", *map(str, paths), *flags])
    printed = json.loads(result.stdout)
    assert printed["gain"]["test"]["auc_interval"][0] > 0
    assert printed == json.loads((tmp_path / "out/comparison.json").read_text())
    assert (tmp_path / "out/comparison.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_a_school_gets_the_figure_that_it_reported_beside_its_own(tmp_path):
    name, attempts = next(iter(schools().items()))
    split = Split(folds=3)
    home = SimpleNamespace(
        name=name, folder=tmp_path, read_export=lambda _: attempts, load_split=lambda: split
    )
    with pytest.raises(InputError, match="no model yet"):
        comparison.compare_at_school(home)
    backend = in_process(schools(), split)
    reported = train(backend, QUICK).result.sites[name].quality.all_attempts.metrics
    backend.sites[name].store.model.save(tmp_path / "model.safetensors")
    compared = comparison.compare_at_school(home)
    assert list(compared.arms) == ["alone", "federated"]
    assert compared.arms["federated"].result.test.log_loss == pytest.approx(reported.log_loss)
    assert compared.arms["alone"].result.test.log_loss != reported.log_loss
    split = Split(folds=3, fixed={attempts.ids("student")[0]: Role.TEST})
    with pytest.raises(InputError, match="The split has changed"):
        comparison.compare_at_school(home)


def test_pooled_data_keeps_the_commonest_language_in_any_order(caplog):
    java = semesters()["semester-1"]
    few = replace(java.where(java.frame.index.to_numpy() < 9), language="c")
    for sites in {"c": few, "java": java}, {"java": java, "c": few}:
        table, _ = arms.pool(sites, Split(), Catalogue())
        assert (table.language, table.frame["code"].count()) == ("java", len(java.frame))
    assert "has no code of c" in caplog.text


def test_real_sites_are_not_called_generated():
    made = semesters()["semester-1"]
    assert note_on({"a": made}) == GENERATED
    assert note_on({"a": made, "b": replace(made, generated=False)}) == "Generated sites: a."
