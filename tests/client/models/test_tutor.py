"""What is particular to `tutor`. The model suite covers what it shares with the other models."""

import subprocess
import sys
from dataclasses import replace
from functools import cache
from unittest.mock import patch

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
from fedtutor_client.models.tutor import counting, depth, features, traces
from fedtutor_client.models.tutor.knowledge import Knowledge
from fedtutor_client.statistics.contract import count_stage
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.settings.loading import load_settings


def counted(attempts, roles=None, *, catalogue=None):
    """A model with the statistics of one site's training students, and that site's cohort."""
    catalogue = catalogue or declare(attempts, "site")
    split = Split(fixed=dict.fromkeys(attempts.ids("student"), Role.TRAIN) | (roles or {}))
    cohort = Cohort(encode(attempts, catalogue, "site"), split, (True,))
    model = build(load_settings(), catalogue)
    model.statistics = count_stage(model.needed_statistics(), 0, cohort, {})
    return model, cohort


def after_reading(records, statistics):
    """A function from questions and a time to their features, for the first student."""
    knowledge = Knowledge(statistics)
    reader = features.Reader(knowledge)
    reader.read(records, records.student, lambda added: knowledge.learn(added, records.turn))
    return lambda asked, time=0.0: reader.ask(
        asked, np.zeros(len(asked), int), np.full(len(asked), time)
    )


def quiz(outcomes):
    """Students answer one new question, one after the other."""
    frame = pd.DataFrame(
        {"student": [f"s{n:02}" for n in range(len(outcomes))], "correct": outcomes}
    )
    return Attempts(typed(frame.assign(problem="new", skills="x", time=np.arange(len(frame)))))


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
    kept, summed, found, sums = traces.Traces(1, np.float64), traces.Traces(1, np.float64), [], []
    with patch.object(traces, "MOST_RECENT_KEYS", 2):
        for part in rows[:cut], rows[cut:]:
            keys, keep, add = np.array(part).reshape(-1, 3).T
            found += kept.update(keys.astype(int), keep[:, None], add[:, None])[:, 0].tolist()
            sums += summed.add(keys.astype(int), add[:, None])[:, 0].tolist()
    assert found == expected
    assert kept.at(np.arange(5))[:, 0].tolist() == [summaries.get(key, 0) for key in range(5)]
    earlier = [sum(row[2] for row in rows[:n] if row[0] == rows[n][0]) for n in range(len(rows))]
    assert sums == pytest.approx(earlier, abs=1e-9)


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
    monkeypatch.setattr(counting, "CHUNK_PROGRAMS", 50)
    odd = course().frame["student"].cat.codes.to_numpy() % 2 == 1
    parts = [counted(course().where(k), catalogue=whole.catalogue)[0] for k in (odd, ~odd)]
    assert whole.statistics.keys() == {"skill", "problem", "depth"}
    for name, table in whole.statistics.items():
        np.testing.assert_allclose(sum(part.statistics[name] for part in parts), table, atol=1e-4)


def test_a_training_student_sees_the_counts_as_if_they_had_never_been_counted():
    student = course().ids("student")[3]
    own = (course().frame["student"] == student).to_numpy()
    inside, outside = (
        model.examples(cohort).views.settled[own].astype(int)
        for model, cohort in (counted(course()), counted(course(), {student: Role.TEST}))
    )
    assert np.abs(inside - outside).max() <= 1  # One step of rounding.
    # The last feature is fitted to classmates' surprises, which the student has moved a little.
    assert (inside == outside)[:, :-1].mean() > 0.999


def test_the_fresh_view_of_an_answer_holds_no_later_answer_of_any_student():
    later = (course().frame["time"] > course().frame["time"].median()).to_numpy()
    flipped = replace(
        course(), frame=course().frame.assign(correct=course().frame["correct"] ^ later)
    )
    one, other = (
        model.examples(cohort).views for model, cohort in map(counted, (course(), flipped))
    )
    assert (one.fresh[~later] == other.fresh[~later]).all()
    assert (one.settled[~later] != other.settled[~later]).any()


def test_an_isolated_student_sees_nothing_of_their_classmates():
    model, cohort = counted(course())
    whole = replace(cohort, isolated=True)
    alone = replace(whole, records=cohort.records.of_students(0, 1))
    among, apart = (model.examples(each).views for each in (whole, alone))
    assert (among.fresh[: len(apart.fresh)] == apart.fresh).all()


def test_a_question_that_no_run_has_seen_is_learned_from_its_first_answers():
    model = build(load_settings(), Catalogue()).eval()
    easy, hard = (
        model.tracker().replay(encode(quiz([right] * 12), Catalogue(), "site"), np.ones(12, bool))
        for right in (True, False)
    )
    assert easy[0] == hard[0] == pytest.approx(0.6)
    assert (np.diff(easy) > 0).all() and (np.diff(hard) < 0).all()


def test_answers_that_a_simulations_counts_hold_are_not_counted_twice():
    model, cohort = counted(quiz([True, False, False, False]))
    asked = ["someone new"], cohort.records.questions.take(slice(1)), np.zeros(1)
    chances = []
    for model.answers_until in 3.0, 1.0:
        tracker = model.eval().tracker()
        tracker.add(cohort.records)
        chances.append(tracker.chances(*asked))
    assert chances[1] < chances[0] == model.tracker().chances(*asked)


def test_trust_fades_beyond_the_histories_that_were_trained_on():
    packed = np.zeros((2, len(features.names())), np.int8)
    packed[1, features.names().index("student right")] = round(12 * np.log1p(100))
    short = {"depth": 500.0 * (depth.EDGES[:, None] < 20)}
    new = np.ones(2, bool)
    first, hundredth = depth.trust(short, packed, new)
    assert first > 0.7 and hundredth == 0
    assert (depth.trust({}, packed, new) == 1).all()


def test_the_time_spent_on_an_answer_is_not_used_to_predict_it_but_a_long_break_is():
    model, cohort = counted(course())
    records = cohort.records.of_students(0, 1)
    ask = after_reading(records, model.statistics)
    quick, slow, next_week = (
        features.packed(ask(records.questions, records.time[-1] + seconds))[-1]
        for seconds in (5, 1800, 7 * 86_400)
    )
    assert (quick == slow).all()
    assert (quick != next_week).any()


def test_an_unknown_problem_looks_like_one_hidden_in_training():
    model, cohort = counted(course())
    ask = after_reading(cohort.records.of_students(0, 1), model.statistics)
    problem, skills = course().frame["problem"][0], course().frame["skills"][0].split("\x1f")
    known, bare = features.packed(
        ask(look_up([(problem, skills), (None, skills)], model.catalogue))
    )
    stays = [name.startswith(("skill", "student")) for name in features.names()]
    assert (known * stays).tolist() == bare.tolist()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("noise", [0, 3, 1000])
def test_counts_that_are_absent_or_pure_noise_give_finite_features(noise):
    model, cohort = counted(course())
    rng, records = np.random.default_rng(0), cohort.records.of_students(0, 1)
    noised = {n: noise * rng.normal(size=t.shape) for n, t in model.statistics.items()}
    assert np.isfinite(list(after_reading(records, noised)(records.questions).values())).all()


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
