import csv
import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, precision_score, recall_score

from benchmarks.batched_simulation import against_plain_loop
from fedtutor import cli
from fedtutor.studies.recommender.protocol import Cohort, student_means
from fedtutor.studies.recommender.study import RECIPES, Study
from fedtutor_client.data.exports.reading import read
from fedtutor_client.data.split import Role
from fedtutor_common.errors import InputError

ASSISTMENTS = Path(__file__).parents[4] / "shared/data/assist2009/uncorrected.csv.gz"


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """Some students need two batches, and the filters remove some students and skills."""
    rng = np.random.default_rng(0)
    ability, ease = rng.normal(size=60), rng.normal(1, 1, 50)
    rows = [
        (student, skill, int(rng.random() < 1 / (1 + np.exp(-ability[student] - ease[skill]))))
        for student in range(60)
        for skill in range(rng.integers(5, 50) if student % 4 else 48)
        for _ in range(rng.integers(4, 9))
    ]
    path = tmp_path_factory.mktemp("study") / "answers.csv"
    pd.DataFrame(rows, columns=["user_id", "skill_id", "correct"]).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def cohort(export):
    return Cohort.of(read(export))


def test_the_cohort_and_its_features_follow_the_papers_steps(export, cohort):
    rows = pd.read_csv(export)
    active = rows.groupby("user_id")["correct"].transform("size") >= 50
    common = rows.groupby("skill_id")["correct"].transform("size") >= 100
    assert not active.all() and not common.all()
    rows = rows[active & common]
    pairs = rows.groupby(["user_id", "skill_id"])["correct"].mean().reset_index()
    students, skills = (rows.groupby(key)["correct"] for key in ("user_id", "skill_id"))
    expected = np.c_[
        pairs["user_id"].map(students.mean()),
        pairs["user_id"].map(students.size()),
        pairs["skill_id"].map(skills.mean()),
    ]
    assert cohort.students == rows["user_id"].nunique()
    assert cohort.labels.tolist() == (pairs["correct"] >= 0.7).tolist()
    assert cohort.paper_features() == pytest.approx(expected)


def test_the_splits_are_the_papers(cohort):
    roles, student = cohort.stratified_roles(42), cohort.pairs.student
    assert (roles == Role.TEST).mean() == pytest.approx(0.2, abs=0.001)
    assert cohort.labels[roles == Role.TEST].mean() == pytest.approx(
        cohort.labels.mean(), abs=0.003
    )
    with_validation = cohort.with_validation(roles, 42)
    assert np.array_equal(with_validation == Role.TEST, roles == Role.TEST)
    assert (with_validation == Role.VALIDATION).mean() == pytest.approx(0.08, abs=0.001)

    tested = np.bincount(student, cohort.per_student_roles(42) == Role.TEST)
    assert tested.tolist() == np.ceil(np.bincount(student) / 5).tolist()


def test_the_papers_statistic_is_a_weighted_mean_of_each_students_own():
    rng = np.random.default_rng(0)
    student, chances, labels = rng.integers(0, 40, 100), rng.random(100), rng.random(100) < 0.6
    found = student_means(student, chances, labels)
    for name, score in {
        "f1": f1_score,
        "precision": precision_score,
        "recall": recall_score,
    }.items():
        own = [student == each for each in np.unique(student)]
        expected = [score(labels[o], chances[o] >= 0.5, zero_division=0) * o.sum() for o in own]
        assert found[name] == pytest.approx(sum(expected) / 100)


@pytest.mark.slow
def test_batched_clients_reach_the_weights_of_a_plain_loop_that_averages_the_whole_table(cohort):
    assert np.bincount(cohort.pairs.student, cohort.per_student_roles(42) == Role.TRAIN).max() > 32
    *_, gap = against_plain_loop(cohort, 2)
    assert gap < 1e-6


def test_test_outcomes_decide_nothing_in_the_leak_free_rerun(cohort):
    roles = cohort.stratified_roles(42)
    tests, pairs = roles == Role.TEST, cohort.pairs
    right = np.where(tests, np.where(cohort.labels, 0, pairs.answers), pairs.right)
    flipped = replace(cohort, pairs=replace(pairs, right=right))
    assert not np.allclose(cohort.paper_features(), flipped.paper_features())

    def rows(cohort):
        study, features = Study(cohort, rounds=8, seed=42), cohort.leak_free_features
        return study.ours(RECIPES["fedtutor"], features, roles), study.boosted(features, roles)

    for before, after in zip(rows(cohort), rows(flipped), strict=True):
        # The same predictions, scored against the opposite labels.
        assert after["round"] == before["round"]
        assert after["auc"] == pytest.approx(1 - before["auc"])


def test_too_little_data_is_refused_with_the_filters_named(export):
    attempts = read(export)
    with pytest.raises(InputError, match="50 answers a student, 100 a skill"):
        Cohort.of(attempts.where(attempts.frame.index < 500))


def reproduce(monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", ["fedtutor", "reproduce", "recommender", *map(str, arguments)])
    with pytest.raises(SystemExit, match=r"^0$"):
        cli.main()
    return capsys.readouterr()


@pytest.mark.slow
def test_the_command_writes_the_report_and_its_numbers(
    export, cohort, tmp_path, monkeypatch, capsys
):
    printed = reproduce(monkeypatch, capsys, export, "--rounds", 4, "--out", tmp_path, "--json")
    result = json.loads(printed.out)
    assert (result["students"], result["pairs"]) == (cohort.students, len(cohort.labels))
    assert {"constant", "xgboost", "fedavg", "fedprox-0.5", "fedtutor"} <= result["results"].keys()
    assert result["leak_free"].keys() == result["results"].keys()
    assert result["results"]["constant"]["auc"] == 0.5
    assert "Run 14/14" in printed.err

    with (tmp_path / "federated-rounds.csv").open(encoding="utf-8-sig") as file:
        f1 = [float(row["f1"]) for row in csv.DictReader(file) if row["strategy"] == "fedavg"]
    assert result["strategies"]["fedavg"] == pytest.approx(
        {
            "best_f1": max(f1),
            "best_round": 1 + np.argmax(f1),
            "mean_f1": np.mean(f1),
            "std_f1": np.std(f1, ddof=1),
        }
    )
    page = Path(result["report_path"]).read_text()
    assert page.count('<img src="data:image/svg+xml') == 4
    assert f"{result['results']['xgboost']['f1']:.4f}" in page


@pytest.mark.skipif(not ASSISTMENTS.exists(), reason="needs ASSISTments 2009")
@pytest.mark.slow
def test_assistments_gives_the_papers_cohort():
    cohort = Cohort.of(read(ASSISTMENTS, merge_repeats=False))
    assert (cohort.students, len(cohort.catalogue.skills), len(cohort.labels)) == (1365, 107, 32499)
