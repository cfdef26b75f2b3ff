import base64
import re
from collections import Counter
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from fedtutor.simulation.training import train
from fedtutor.studies.code_tracing import analysis
from fedtutor.studies.code_tracing.plan import MODELS, PRESETS, Plan, choices, stratified_split
from fedtutor.studies.code_tracing.report import StudyResults
from fedtutor.studies.code_tracing.study import Study
from fedtutor_client.data import generate
from fedtutor_client.data.split import Role
from fedtutor_common.errors import InputError
from tests.support.browser import opened

AWKWARD = r"=<img src=x> $\frac$"
PLAN = Plan(
    rounds=2,
    seeds=2,
    training={"learning_rate": (0.0, 0.01), "batch_students": (4,), "local_epochs": (1,)},
    fedala={"personal_layers": (1,), "fedala_share": (0.1,)},
)


@pytest.fixture(scope="module")
def cohorts():
    return generate.course(2, students=20).sites


def searched(study, folder):
    names = []
    searches = list(study.searches(folder, names.append))
    assert len(names) == study.size
    return searches


def test_the_split_is_stratified_and_never_tests_a_validation_student(cohorts):
    splits = [stratified_split(cohorts, seed).fixed for seed in range(9)]
    for attempts in cohorts.values():
        rates = attempts.frame.groupby("student")["correct"].mean()
        for roles in splits:
            assert Counter(roles[student] for student in rates.index) == {0: 16, 1: 2, 2: 2}
            weaker, stronger = sorted(rates[[roles[s] == Role.TEST for s in rates.index]])
            assert weaker <= rates.median() <= stronger
    for student in splits[0]:
        over_seeds = Counter(roles[student] for roles in splits)
        assert over_seeds in ({Role.VALIDATION: 9}, {Role.TRAIN: 8, Role.TEST: 1})


def test_the_paper_preset_has_the_papers_grid():
    assert len(choices(PRESETS["paper"].training)) == 2 * 2 * 2
    assert len(choices(PRESETS["paper"].fedala)) == 2 * 20


def test_claims_are_judged_by_the_papers_tests():
    base, step = np.linspace(0.6, 0.8, 6), np.array([1, 2, 3, 4, 5, 6]) / 100
    table = pd.DataFrame(
        {
            ("code-dkt", "alone"): base,
            ("sann-dkt", "alone"): base + step,
            ("code-dkt", "fedavg"): base + step,
            ("sann-dkt", "fedavg"): base,
            ("code-dkt", "fedala"): base + step + step * [1, -1, 1, -1, 1, -1],
        }
    )
    claims = analysis.claims(table).set_index("claim")
    ahead = claims.loc["SANN-DKT beats Code-DKT (Alone)"]
    assert ahead["wilcoxon_p"] == pytest.approx(2 / 2**6)  # All six on one side.
    assert ahead["paired_t_p"] == pytest.approx(0.005934, rel=1e-3)  # t = sqrt(21), 5 d.f.
    assert (ahead["difference"], ahead["verdict"]) == (pytest.approx(0.035), "holds")
    assert claims.loc["SANN-DKT beats Code-DKT (FedAvg)", "verdict"] == "reversed"
    assert claims.loc["FedALA beats FedAvg (Code-DKT)", "verdict"] == "not shown"
    assert not any("srcML" in claim for claim in claims.index)


def test_the_ks_test_finds_a_cohort_that_always_succeeds(cohorts):
    first = next(iter(cohorts.values()))
    perfect = replace(first, frame=first.frame.assign(correct=True))
    found = analysis.cohort_differences({"a": first, "b": perfect}).set_index("measure")
    assert found["statistic"].to_dict() == {
        "submissions": 0,
        "success rate": 1,
        "tokens in a program": 0,
    }
    assert found.loc["success rate", "bonferroni_p"] < 1e-6


@pytest.mark.slow
def test_the_search_chooses_by_validation_and_a_stopped_study_carries_on(
    cohorts, tmp_path, monkeypatch
):
    study = Study(cohorts, PLAN, ["dkt"])
    first = searched(study, tmp_path)
    assert [search.chosen["learning_rate"] for search in first] == [0.01] * 3

    assert len(StudyResults(study, first).claims) == 1

    lost = next(tmp_path.glob("dkt-fedala-*"))
    lost.unlink()
    trained = []
    monkeypatch.setattr(
        "fedtutor.studies.code_tracing.study.train",
        lambda *a, **k: trained.append(1) or train(*a, **k),
    )
    again = searched(study, tmp_path)
    assert len(trained) == 1
    assert analysis.scores(again).equals(analysis.scores(first))

    name, attempts = next(iter(cohorts.items()))
    corrected = replace(attempts, frame=attempts.frame.assign(correct=~attempts.frame["correct"]))
    next(replace(study, cohorts=cohorts | {name: corrected}).searches(tmp_path, lambda _: None))
    assert len(trained) == 1 + 3 * len(cohorts)  # Other data shares no run.


def test_unusable_input_is_refused_before_any_training(cohorts):
    name, attempts = next(iter(cohorts.items()))
    few = attempts.where((attempts.frame["student"].cat.codes < 9).to_numpy())
    no_code = replace(attempts, frame=attempts.frame.drop(columns="code"))
    for data, models, message in [
        ({name: attempts}, ["dkt"], "two cohorts"),
        (cohorts, ["tutor"], "no model 'tutor'"),
        (cohorts | {name: few}, ["dkt"], "needs 10 students"),
        (cohorts | {name: no_code}, ["dkt"], "no student code"),
        (cohorts | {name: replace(attempts, language=None)}, ["dkt"], "--language"),
    ]:
        with pytest.raises(InputError, match=message):
            Study(data, PLAN, models)


@pytest.mark.slow
def test_the_report_stands_alone_and_keeps_names_as_text(cohorts, tmp_path):
    def renamed(attempts):
        names = attempts.frame["assignment"].cat.rename_categories(
            {attempts.ids("assignment")[0]: AWKWARD}
        )
        return replace(attempts, frame=attempts.frame.assign(assignment=names))

    data = dict(zip(["St Anne's & Co", "_b"], map(renamed, cohorts.values()), strict=True))
    study = Study(data, replace(PRESETS["quick"], rounds=1), list(MODELS), "tree-sitter")
    findings = StudyResults(study, searched(study, tmp_path / "runs"))
    assert findings.as_json()["results"]["sann-dkt"].keys() == {"alone", "fedavg", "fedala"}
    path = findings.report().save(tmp_path)
    assert not findings.as_json()["claims"] and "Verdict" not in path.read_text()
    assert "gives no verdict" in path.read_text()

    assert f'"\'{AWKWARD}"' in (tmp_path / "auc.csv").read_text()
    for plot in re.findall(r"base64,([^\"]+)", path.read_text()):
        assert AWKWARD in ElementTree.fromstring(base64.b64decode(plot)).itertext()
    with opened(path.as_uri()) as page:
        assert "St Anne's & Co" in page.locator("header").inner_text()
        assert "programs did not parse" in page.locator("header").inner_text()
        drawn = page.locator("img").evaluate_all("all => all.map(image => image.naturalWidth > 0)")
        assert drawn == [True, True]
