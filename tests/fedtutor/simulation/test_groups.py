"""`groups` in `simulate` and `evaluate`, on generated schools with a bias planted in one group."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import fedtutor
from fedtutor.reporting.groups import group_lines
from fedtutor_client.data import generate
from fedtutor_client.data.exports.writing import write
from fedtutor_client.data.split import stable_hash
from fedtutor_common.protocol.modelfile import ModelFile

pytestmark = pytest.mark.slow

READ = {"columns": {"group": "Language"}}


def test_a_group_that_is_served_worse_is_found_and_no_model_sees_the_groups(tmp_path):
    export = tmp_path / "answers.csv"
    write(generate.schools(1, students=300).sites["alder"], export)
    table = pd.read_csv(export)
    student, correct = "student_id", "correct"
    table["Language"] = table[student].map(lambda s: ("home", "other")[stable_hash(s + "!") % 2])
    guessed = (table["Language"] == "other") & (np.random.default_rng(0).random(len(table)) < 0.6)
    table.loc[guessed, correct] = np.random.default_rng(1).integers(2, size=guessed.sum())
    table.to_csv(export, index=False)

    given = {"sites": 3, "rounds": 2, "folds": 3, "exact": True}
    run = fedtutor.simulate(export, read=READ, out=tmp_path / "with", **given)
    made = pd.read_csv(tmp_path / "with/predictions.csv")
    group = made["student"].map(table.groupby(student)["Language"].first())
    for name, found in run.as_json()["groups"].items():
        own = made[group == name]
        assert (found["students"], found["predictions"]) == (own["student"].nunique(), len(own))
        exact = roc_auc_score(own["correct"], own["chance"])
        assert found["auc"] == pytest.approx(exact, abs=found["auc_noise"])
    assert "For “other”, the model predicts less well than for “home”." in group_lines(
        run.result.groups
    )

    scored = fedtutor.evaluate(run.model_path, export, read=READ).as_json()["groups"]
    assert scored["home"]["auc"] > scored["other"]["auc"]

    blind = fedtutor.simulate(export, out=tmp_path / "without", **given)
    assert blind.as_json()["groups"] == {} and blind.result.test == run.result.test
    assert ModelFile.load(run.model_path).info == ModelFile.load(blind.model_path).info
