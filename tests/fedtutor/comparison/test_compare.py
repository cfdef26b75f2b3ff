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
from fedtutor.comparison import arms, tables
from fedtutor.comparison.intervals import Bootstrap
from fedtutor.reporting.summary import GENERATED, note_on_data
from fedtutor.simulation.training import in_process, train
from fedtutor.testing.course import places, semesters
from fedtutor_client.data import generate
from fedtutor_client.data.exports.writing import write_sites
from fedtutor_client.data.split import Role, Split
from fedtutor_client.data.table import LOCAL_PREFIX, Attempts, typed
from fedtutor_client.scoring.predictions import Predictions
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.settings.loading import as_keywords, load_settings
from tests.support.small_course import quick_keywords, quick_settings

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
    bootstrap = Bootstrap(sites, scored)
    aucs = bootstrap.aucs([scored])
    gain = bootstrap.aucs([scored]) - aucs
    found = bootstrap.estimates({"alone": aucs, "gain": gain}).overall.estimates

    resamples = [np.arange(1200).reshape(60, 20)[rng.integers(60, size=60)] for _ in range(999)]
    plain = [roc_auc_score(labels[rows].ravel(), chances[rows].ravel()) for rows in resamples]
    assert found["alone"].auc == pytest.approx(roc_auc_score(labels, chances), abs=1e-4)
    assert found["alone"].interval == pytest.approx(np.quantile(plain, [0.025, 0.975]), abs=0.02)
    assert found["gain"].interval == (0, 0)


@pytest.mark.slow
def test_a_site_too_small_to_train_or_test_gets_a_dash(capsys):
    lone = next(iter(schools().values()))
    lone = lone.where((lone.frame["student"].cat.codes == 0).to_numpy())
    compared = comparison.compare_sites(schools() | {"lone": lone}, [QUICK], Split(), folds=2)
    assert compared.as_json()["gain"]["sites"]["lone"] == {"auc": None, "auc_interval": None}
    compared.print()
    assert ["lone", "0", *"-----"] in map(str.split, capsys.readouterr().out.splitlines())


def test_one_site_is_refused():
    with pytest.raises(InputError, match="two sites or more"):
        comparison.compare_sites(dict([*schools().items()][:1]), [QUICK], Split())


@pytest.mark.slow
@pytest.mark.parametrize("model", ["recommender", "dkt", "sann-dkt"])
def test_other_models_can_be_compared(model):
    settings = quick_settings(model, strategy="fedprox", personalize="fedala")
    compared = comparison.compare_sites(semesters(), [settings], Split(), folds=2)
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
    assert note_on_data({"a": made}) == GENERATED
    assert note_on_data({"a": made, "b": replace(made, generated=False)}) == "Generated sites: a."


def test_an_interval_allows_for_seeds_that_disagree():
    rng = np.random.default_rng(0)
    labels, sites = rng.random(2000) < 0.5, {"site": table(student=[*map(str, range(2000))])}

    def scored(signal):
        chances = 1 / (1 + np.exp(-signal * labels - rng.normal(size=2000)))
        return {"site": Predictions(np.arange(2000), chances, labels.astype(float))}

    seeds = [scored(0.5), scored(1), scored(2)]
    each = [roc_auc_score(labels, own["site"].chances) for own in seeds]
    bootstrap = Bootstrap(sites, seeds[0])
    found = bootstrap.estimates({"model": bootstrap.aucs(seeds)}).overall.estimates["model"]
    assert found.auc == pytest.approx(np.mean(each), abs=1e-4)
    assert found.seed_sd == pytest.approx(np.std(each, ddof=1), abs=1e-4)
    assert found.interval[1] - found.interval[0] > (max(each) - min(each)) / 2


@pytest.mark.slow
def test_several_models_and_seeds_give_each_ones_own_figures_and_a_table_for_a_paper(tmp_path):
    sites, out = generate.course(2, students=80).sites, tmp_path / "out"
    short = {name: site.where(places(site) < 20) for name, site in sites.items()}
    paths = write_sites(short, tmp_path / "data").values()
    flags = "--model dkt --model tutor --seeds 2 --seed 3 --rounds 2 --folds 2 --json --out"
    result = CliRunner().invoke(cli.build(), ["compare", *map(str, [*paths, *flags.split(), out])])
    printed = json.loads(result.stdout)
    dkt, tutor = printed["models"].values()
    assert printed["federated"] == dkt["federated"] and dkt["federated"]["model"] == "dkt"

    alone = api.simulate(*paths, model="tutor", seeds=2, seed=3, rounds=2, folds=2).seeds
    for metric in "auc", "log_loss":
        expected = np.mean([getattr(test, metric) for test in alone.values()])
        assert tutor["federated"]["test"][metric] == pytest.approx(expected, abs=1e-5)

    assert list(printed["differences"]) == ["tutor"]
    saved = pd.read_csv(out / "comparison.csv").set_index(["model", "training"])
    for arm, ahead in printed["differences"]["tutor"].items():
        difference, (low, high) = ahead["test"]["auc"], ahead["test"]["auc_interval"]
        assert difference == pytest.approx(tutor[arm]["test"]["auc"] - dkt[arm]["test"]["auc"])
        assert low < difference < high
        assert saved.loc[("tutor", arm), "difference_low"] == pytest.approx(low)
        assert f"{tutor[arm]['test']['auc']:.3f} $\\pm$" in (out / "comparison.tex").read_text()
    runs = pd.read_csv(out / "curves.csv").groupby(["model", "training"])["run"].max()
    assert runs["tutor"].to_dict() == {"alone": 8, "federated": 4, "pooled": 4}
    for plot in "curves", "comparison":
        assert b"/Subtype /Image" not in (out / f"{plot}.pdf").read_bytes()
        assert "<path" in (out / f"{plot}.svg").read_text()


@pytest.mark.slow
def test_a_model_of_skills_is_listed_but_not_set_against_models_of_answers(tmp_path, capsys):
    paths = write_sites(semesters(), tmp_path).values()
    models = ["dkt", "recommender", "dkt"]
    compared = api.compare(*paths, model=models, folds=2, **quick_keywords("dkt"))
    assert list(compared.models) == ["dkt", "recommender"] and not compared.differences
    assert compared.arms["alone"].result.test.predictions == sum(
        len(site.frame) - 24 for site in semesters().values()
    )
    compared.print()
    assert "recommender*" in capsys.readouterr().out


def test_a_wrong_model_is_refused_before_any_data_is_read():
    with pytest.raises(InputError, match="no model 'dtk'"):
        api.compare("absent.csv", model=["tutor", "dtk"])
    with pytest.raises(InputError, match="name at least one"):
        api.compare("absent.csv", model=[])


def test_names_stay_text_in_latex():
    written = tables.as_latex([[["Site", "Gain"], [r"[a]_&\input{x}", "-0.010"]]], "95%")
    assert r"{[a]\_\&\textbackslash{}input\{x\}} & $-$0.010 \\" in written
    assert r"\caption{95\%}" in written
