"""What is particular to `tutor`. The model suite covers what it shares with the other models."""

import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtutor.simulation.training import in_process, train
from fedtutor.testing.course import semesters
from fedtutor_client.data import generate
from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.records import declare, encode, look_up
from fedtutor_client.data.split import Role, Split
from fedtutor_client.data.table import Attempts, typed
from fedtutor_client.models.building import build
from fedtutor_client.models.tutor import features
from fedtutor_client.models.tutor.traces import Traces
from fedtutor_client.statistics.contract import count_stage
from fedtutor_common.settings.loading import load_settings


def counted(attempts, roles=None, *, catalogue=None):
    """A model with the statistics of one site's training students, and that site's cohort."""
    catalogue = catalogue or declare(attempts, "site")
    split = Split(fixed=dict.fromkeys(attempts.ids("student"), Role.TRAIN) | (roles or {}))
    cohort = Cohort(encode(attempts, catalogue, "site"), split, (True,))
    model = build(load_settings(), catalogue)
    model.statistics = count_stage(model.needed_statistics(), 0, cohort, {})
    return model, cohort


def course():
    return semesters()["semester-1"]


@cache
def schools():
    return generate.schools(3, students=120).sites


@given(st.lists(st.tuples(st.integers(0, 3), st.floats(0, 1), st.floats(-9, 9))), st.integers(0, 9))
def test_traces_agree_with_a_plain_loop_however_the_rows_are_cut(rows, cut):
    summaries, expected = {}, []
    for key, keep, add in rows:
        expected.append(summaries.get(key, 0))
        summaries[key] = expected[-1] * keep + add
    traces, found = Traces.empty(1, np.float64), []
    for part in rows[:cut], rows[cut:]:
        keys, keep, add = np.array(part).reshape(-1, 3).T
        before, traces = traces.after(keys.astype(int), keep[:, None], add[:, None])
        found += before[:, 0].tolist()
    assert found == expected
    assert traces.at(np.arange(5))[:, 0].tolist() == [summaries.get(key, 0) for key in range(5)]


def test_counts_of_a_case_worked_by_hand():
    frame = pd.DataFrame(
        {
            "student": list("aaabbc"),
            "problem": list("ppqpqp"),
            "skills": ["x", "x", "x\x1fy", "x", "x\x1fy", "x"],
            "correct": [False, True, True, True, False, True],
        }
    )
    model, _ = counted(Attempts(typed(frame)), {"c": Role.VALIDATION})
    # Students, right at their first answer, answers, right.
    assert model.statistics["problem"][:, :4].tolist() == [[0] * 4, [2, 1, 3, 2], [2, 1, 2, 1]]
    assert model.statistics["skill"][:, :4].tolist() == [[0] * 4, [2, 1, 5, 3], [2, 1, 2, 1]]


def test_counts_add_up_over_sites_and_chunks(monkeypatch):
    whole, _ = counted(course())
    monkeypatch.setattr(features, "CHUNK_PROGRAMS", 50)
    odd = course().frame["student"].cat.codes.to_numpy() % 2 == 1
    parts = [counted(course().where(k), catalogue=whole.catalogue)[0] for k in (odd, ~odd)]
    assert whole.statistics["code"].any() and whole.statistics["situation"].any()
    for name, table in whole.statistics.items():
        np.testing.assert_allclose(sum(part.statistics[name] for part in parts), table, atol=1e-9)


def test_a_training_student_sees_the_counts_as_if_they_had_never_been_counted():
    student = course().ids("student")[3]
    own = (course().frame["student"] == student).to_numpy()
    inside, outside = (
        model.examples(cohort).features[own].astype(int)
        for model, cohort in (counted(course()), counted(course(), {student: Role.TEST}))
    )
    assert np.abs(inside - outside).max() <= 1  # One step of rounding.
    assert (inside == outside).mean() > 0.999


def test_the_time_spent_on_an_answer_is_not_used_to_predict_it_but_a_long_break_is():
    model, cohort = counted(course())
    records = cohort.records.of_students(0, 1)
    state = model.observe(None, records)
    quick, slow, next_week = (
        features.packed(
            features.of_next(
                model.statistics, state, records.questions, records.time[-1:] + seconds
            )
        )[-1]
        for seconds in (5, 1800, 7 * 86_400)
    )
    assert (quick == slow).all()
    assert (quick != next_week).any()


def test_an_unknown_problem_looks_like_one_hidden_in_training():
    model, cohort = counted(course())
    state = model.observe(None, cohort.records.of_students(0, 1))
    problem, skills = course().frame["problem"][0], course().frame["skills"][0].split("\x1f")
    batches = []
    for asked, hide in ((problem, skills), 1), ((None, skills), 0):
        questions = look_up([asked], model.catalogue)
        packed = features.packed(features.of_next(model.statistics, state, questions, np.zeros(1)))
        batches.append(model.batch(np.arange(1), np.zeros(1), packed, questions, hide=hide))
    assert batches[0].features.tolist() == batches[1].features.tolist()
    assert batches[0].chapters == batches[1].chapters


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("noise", [0, 3, 1000])
def test_counts_that_are_absent_or_pure_noise_give_finite_features(noise):
    model, cohort = counted(course())
    rng, records = np.random.default_rng(0), cohort.records.of_students(0, 1)
    model.statistics = {n: noise * rng.normal(size=t.shape) for n, t in model.statistics.items()}
    state = model.observe(None, records)
    asked = features.of_next(model.statistics, state, records.questions, np.zeros(1))
    assert np.isfinite(list(asked.values())).all()


def test_the_state_does_not_grow_when_a_student_repeats_what_they_have_seen():
    model, cohort = counted(course())
    records = cohort.records.of_students(0, 1)
    once = model.observe(None, records)
    twice = model.observe(once, records)
    assert [t.values.shape for t in twice.values()] == [t.values.shape for t in once.values()]


@pytest.mark.slow
def test_training_does_not_import_torchs_compiler():
    script = (
        "import sys; from fedtutor.simulation import training as s;"
        "from fedtutor_client.data import generate;"
        "from fedtutor_common.settings.loading import load_settings;"
        "s.train(s.in_process(generate.schools(1, students=12).sites), load_settings(rounds=1));"
        "print('torch._dynamo' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


@pytest.mark.slow
def test_it_learns_and_is_calibrated():
    result = train(in_process(schools()), load_settings(rounds=8)).result
    assert result.test.auc > 0.7
    assert result.test.calibration_error < 0.04


@pytest.mark.slow
@pytest.mark.parametrize("subject", ["mathematics", "programming"])
def test_coin_flips_cannot_be_predicted(subject):
    rng = np.random.default_rng(0)
    sites = schools() if subject == "mathematics" else generate.course(2, students=100).sites
    flipped = {
        name: replace(site, frame=site.frame.assign(correct=rng.random(len(site.frame)) < 0.5))
        for name, site in sites.items()
    }
    test = train(in_process(flipped, Split(folds=3)), load_settings(rounds=4)).result.test
    assert abs(test.auc - 0.5) < 3 / np.sqrt(3 * test.predictions)  # Three standard errors.
