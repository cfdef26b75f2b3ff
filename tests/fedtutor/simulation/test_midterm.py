"""`after`: training on the past, and predicting each later answer as a live school would."""

import json
import math
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import fedtutor
from fedtutor.simulation.elo import elo_chances
from fedtutor.simulation.midterm import Cutoff
from fedtutor.simulation.trial import SimulatedTrial
from fedtutor_client.data.exports.reading import read
from fedtutor_client.data.split import Split
from fedtutor_client.data.table import Attempts, typed
from fedtutor_client.scoring.replaying import replay
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.settings.loading import load_settings

pytestmark = pytest.mark.slow

START = datetime(2026, 9, 7, tzinfo=UTC)


@cache
def term(students=45, weeks=5):
    """Generated weekly quizzes of four new questions, with a student who joins late."""
    rng = np.random.default_rng(0)
    ability, ease = rng.normal(size=students), 1.5 * rng.normal(size=(weeks, 4))
    rows = [
        {
            "student_id": f"s{student}",
            "problem_id": f"week{week}-{number}",
            "skills": f"topic {number % 2}" if week < 4 else "revision",
            "correct": int(rng.logistic() < ability[student] + ease[week, number]),
            "timestamp": START + pd.Timedelta(weeks=week, minutes=10 * turn + number),
        }
        for week in range(weeks)
        for turn, student in enumerate(rng.permutation(students))
        for number in range(4)
        if student or week > 2
    ]
    return pd.DataFrame(rows)


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    path = tmp_path_factory.mktemp("term") / "term.csv"
    term().to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def run(export):
    return fedtutor.simulate(
        export, sites=3, after="2026-09-21", rounds=2, out=export.parent / "out"
    )


def test_elo_on_a_case_worked_by_hand():
    frame = pd.DataFrame({"student": list("aab"), "problem": list("pqp"), "time": [1, 3, 2]})
    chances = elo_chances(Attempts(typed(frame.assign(skills="x", correct=True))))
    odds = [0, 0.4 * 0.5 + 0.3 * 0.5, 1.0 * 0.5]
    assert chances == pytest.approx([1 / (1 + math.exp(-each)) for each in odds])


def test_every_later_answer_is_scored_beside_elo_and_in_parts(run):
    report = json.loads(json.dumps(run.as_json()))
    counts = {name: part["test"]["predictions"] for name, part in report["parts"].items()}
    assert report["test"]["predictions"] == report["elo"]["predictions"] == 44 * 12 + 8
    assert counts == {
        "new questions": 536,
        "known students": 528,
        "new students": 8,
        "week 1": 176,
        "week 2": 180,
        "weeks 3 to 4": 180,
    }
    assert min(report["test"]["auc"], report["elo"]["auc"]) > 0.7
    saved = pd.read_csv(run.model_path.with_name("predictions.csv"))
    assert roc_auc_score(saved["correct"], saved["chance"]) == pytest.approx(
        report["test"]["auc"], abs=1e-3
    )


def test_evaluate_gives_the_same_and_leaves_out_whom_the_model_saw_later(export, tmp_path):
    run = fedtutor.simulate(export, sites=3, after="2026-09-21", sync=False, rounds=2, out=tmp_path)
    again = fedtutor.evaluate(run.model_path, export, sites=3, after="2026-09-21")
    assert (again.test, again.mid_term, again.left_out) == (run.result.test, run.mid_term, 0)
    early = fedtutor.evaluate(run.model_path, export, after="2026-09-10")
    assert early.left_out > 30 and "Do not trust" in early.caution


@pytest.mark.parametrize("model", ["model.safetensors", "sites/site-1.safetensors"])
def test_a_live_school_gives_the_same_chances_also_across_a_restart(run, tmp_path, model):
    answers, path = term().query("student_id < 's2'"), run.model_path.parent / model
    answers.to_csv(tmp_path / "all.csv", index=False)
    whole = read(tmp_path / "all.csv")
    cut = Cutoff.at("2026-09-21", {"school": whole})
    made = replay(ModelFile.load(path), "", whole, cut.later(whole))
    expected = made.chances[whole.frame["time"].to_numpy()[made.rows].argsort()]
    first, found = len(answers) - len(expected), []
    for start, end in (first, first + 70), (first + 70, len(answers)):
        answers[:start].to_csv(tmp_path / "past.csv", index=False)
        with fedtutor.School.open(path, tmp_path / "past.csv") as school:
            for row, student, problem, skill, correct, time in answers[start:end].itertuples():
                found += school.problem_chances(student, [problem], time=time, skills=[skill])
                cells = {"student": student, "problem": problem, "skills": [skill], "time": time}
                school.record(fedtutor.Answer(id=str(row), correct=bool(correct), **cells))
    assert [each.chance for each in found] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("model", ["tutor", "dkt"])
def test_no_prediction_depends_on_a_later_answer_of_any_student(export, model):
    attempts = read(export)
    frame, settings = attempts.frame, load_settings(model=model, rounds=1)
    moment = frame["time"].sort_values().iloc[600]
    flipped = replace(
        attempts, frame=frame.assign(correct=frame["correct"] ^ (frame["time"] >= moment))
    )
    cut = Cutoff.at("40%", {"school": attempts})
    one, other = (
        SimulatedTrial.run({"school": each}, Split(), settings, cut=cut).predictions()["school"]
        for each in (attempts, flipped)
    )
    before = frame["time"].to_numpy()[one.rows] <= moment
    assert before.sum() > 200
    assert one.chances[before].tolist() == other.chances[before].tolist()
    assert one.chances[~before].tolist() != other.chances[~before].tolist()


def test_coin_flips_cannot_be_predicted(tmp_path):
    answers = term(200)
    flips = answers.assign(correct=np.random.default_rng(1).integers(2, size=len(answers)))
    flips.to_csv(tmp_path / "flips.csv", index=False)
    test = fedtutor.simulate(tmp_path / "flips.csv", sites=3, after="40%", rounds=3).result.test
    assert abs(test.auc - 0.5) < 3 / np.sqrt(3 * test.predictions)  # Three standard errors.


def test_compare_scores_all_three_arms_on_the_later_answers(run, export):
    report = fedtutor.compare(export, sites=3, after="2026-09-21", rounds=2).as_json()
    assert {report[arm]["test"]["predictions"] for arm in ("alone", "federated", "pooled")} == {536}
    assert report["elo"] == run.as_json()["elo"]
    assert report["alone"]["auc"] == run.as_json()["alone"]["auc"]
    assert report["federated"]["test"]["log_loss"] == pytest.approx(run.result.test.log_loss)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"after": "soon"}, "a date such as"),
        ({"after": "100%"}, "a share such as"),
        ({"after": "2020-01-01"}, "they run from 2026-09-07 to 2026-10-05"),
        ({"after": "40%", "folds": 2}, "cannot go with --folds"),
    ],
)
def test_a_cut_that_cannot_be_made_is_refused(export, options, message):
    with pytest.raises(InputError, match=message):
        fedtutor.simulate(export, **options)


def test_answers_without_times_are_refused(tmp_path):
    term().drop(columns="timestamp").to_csv(tmp_path / "untimed.csv", index=False)
    with pytest.raises(InputError, match="needs the time of each answer"):
        fedtutor.simulate(tmp_path / "untimed.csv", after="40%")


def test_an_earlier_simulation_is_replaced_only_when_forced(export, tmp_path):
    (tmp_path / "model.safetensors").write_text("mine")
    with pytest.raises(InputError, match="--force"):
        fedtutor.simulate(export, rounds=1, out=tmp_path)
    assert (tmp_path / "model.safetensors").read_text() == "mine"
    summary = fedtutor.simulate(export, rounds=1, out=tmp_path, force=True)
    assert fedtutor.evaluate(summary.model_path, export).test.auc == summary.result.test.auc
    assert "Do not trust" in summary.caution
