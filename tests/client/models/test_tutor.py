"""What is particular to `tutor`. The model suite covers what it shares with the other models."""

import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedtutor.simulation.training import in_process, train
from fedtutor.testing.course import semesters
from fedtutor_client.data import generate
from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.records import encode, site_catalogue
from fedtutor_client.data.split import Role, Split
from fedtutor_client.data.table import Attempts, typed
from fedtutor_client.estimation.federation import QUESTIONS, SKILLS
from fedtutor_client.models.building import build
from fedtutor_client.models.tutor import correction_weight, steps
from fedtutor_client.models.tutor.history import History
from fedtutor_client.models.tutor.input_builder import TutorInputBuilder
from fedtutor_client.statistics.contract import count_stage
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.settings.loading import load_settings


def counted(attempts, roles=None, *, catalogue=None):
    """A model with the statistics of one site's training students, and that site's cohort."""
    catalogue = catalogue or site_catalogue(attempts, "site")
    split = Split(fixed=dict.fromkeys(attempts.ids("student"), Role.TRAIN) | (roles or {}))
    cohort = Cohort(encode(attempts, catalogue, "site"), split, (True,))
    model = build(load_settings(), catalogue)
    model.statistics = count_stage(model.needed_statistics(), 0, cohort, {})
    return model, cohort


def features_after(records, statistics, asked, time=0.0):
    """Of each of the `asked` questions, for the one student of `records`."""
    model, found = build(load_settings(), records_catalogue()), []
    model.statistics = statistics
    (tracker := model.eval().tracker()).add(records)
    model.input.register_forward_pre_hook(lambda _, inputs: found.append(inputs[0].numpy()))
    tracker.chances(records.students, asked, np.array([time]))
    return found[0]


def records_catalogue():
    return site_catalogue(course(), "site")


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


@given(st.lists(st.tuples(st.booleans(), st.floats(0, 1), st.floats(-9, 9)), min_size=1))
def test_a_fading_sum_agrees_with_a_plain_loop(rows):
    is_other, keep, add = np.array(rows).T
    frame = pd.DataFrame({"student": "a", "problem": is_other.astype(str), "correct": True})
    attempts = Attempts(typed(frame))
    history = History(steps.Steps.of(encode(attempts, Catalogue(), "site"))[0])
    totals, expected = {}, []
    for key, kept, added in rows:
        expected.append(totals.get(key, 0))
        totals[key] = expected[-1] * kept + added
    assert history.summed(add, keep, "problem").tolist() == pytest.approx(expected)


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
    # Students, first tries, and their marks.
    assert model.statistics[QUESTIONS][:, :3].tolist() == [[0] * 3, [2, 2, 1], [2, 2, 1]]
    # An answer on two skills counts half for each.
    assert model.statistics[SKILLS][:, :3].tolist() == [[0] * 3, [2, 3, 1.5], [2, 1, 0.5]]


def test_counts_add_up_over_sites():
    whole, _ = counted(course())
    odd = course().frame["student"].cat.codes.to_numpy() % 2 == 1
    parts = [counted(course().where(k), catalogue=whole.catalogue)[0] for k in (odd, ~odd)]
    assert whole.statistics.keys() == {SKILLS, QUESTIONS, "depth", "order"}
    for name, table in whole.statistics.items():
        np.testing.assert_allclose(sum(part.statistics[name] for part in parts), table, atol=1e-4)


def test_a_training_student_sees_the_counts_as_if_they_had_never_been_counted():
    student = course().ids("student")[3]
    own = (course().frame["student"] == student).to_numpy()
    inside, outside = (
        model.examples(cohort).inputs.features[own]
        for model, cohort in (counted(course()), counted(course(), {student: Role.TEST}))
    )
    assert (inside == outside).all()


def test_the_features_do_not_depend_on_how_a_site_is_cut_into_parts(monkeypatch):
    model, cohort = counted(course())
    whole = model.examples(cohort).inputs.features
    monkeypatch.setattr(steps, "CHUNK_PROGRAMS", 50)
    assert (model.examples(cohort).inputs.features == whole).all()


def test_a_replayed_chance_holds_no_later_answer_of_any_student():
    later = (course().frame["time"] > course().frame["time"].median()).to_numpy()
    flipped = course().frame.assign(correct=course().frame["correct"] ^ later)
    model = build(load_settings(), records_catalogue()).eval()
    torch.nn.init.normal_(model.output.weight, std=0.1)
    one, other = (
        model.tracker().replay(encode(each, model.catalogue, "site"), np.ones(len(later), bool))
        for each in (course(), replace(course(), frame=flipped))
    )
    assert (one[~later] == other[~later]).all() and (one[later] != other[later]).any()


def test_an_isolated_student_sees_nothing_of_their_classmates():
    model, cohort = counted(course())
    whole = replace(cohort, isolated=True)
    alone = replace(whole, records=cohort.records.of_students(0, 1))
    among, apart = (model.examples(each).inputs.features for each in (whole, alone))
    assert (among[: len(apart)] == apart).all()


def test_a_question_that_no_run_has_seen_is_learned_from_its_first_answers():
    model = build(load_settings(), Catalogue()).eval()
    easy, hard = (
        model.tracker().replay(encode(quiz([right] * 12), Catalogue(), "site"), np.ones(12, bool))
        for right in (True, False)
    )
    assert easy[0] == hard[0] == pytest.approx(0.6, abs=0.03)
    assert (np.diff(easy) > 0).all() and (np.diff(hard) < 0).all()


def test_a_school_keeps_only_the_other_schools_evidence():
    odd = course().frame["student"].cat.codes.to_numpy() % 2 == 1
    whole, _ = counted(course())
    (_, own), (other, _) = (
        counted(course().where(k), catalogue=whole.catalogue) for k in (odd, ~odd)
    )
    kept = whole.kept_statistics(own)
    for name in SKILLS, QUESTIONS:
        np.testing.assert_allclose(kept[name], other.statistics[name], atol=1e-4)


def test_trust_fades_beyond_the_histories_that_were_trained_on():
    short = {"depth": 50_000.0 * (correction_weight.DEPTH_BAND_STARTS[:, None] < 20) * np.ones(3)}
    answers, in_a_quiz = np.array([0, 100]), np.ones(2, bool)
    first, hundredth = correction_weight.weight_by_history_length(short, answers, in_a_quiz)
    assert first > 0.9 and hundredth == 0
    assert (correction_weight.weight_by_history_length({}, answers, in_a_quiz) == 1).all()
    out_of_turn = correction_weight.is_out_of_order(
        np.array([5, 7, 40, 2, 9]), np.array([4, 4, 4, 4, 0])
    )
    assert out_of_turn.tolist() == [False, False, True, True, False]
    in_one_order, in_any = ({"order": np.array([1000.0, jumps])} for jumps in (100, 2000))
    shares = np.array([0, 0.4, 0.9])
    assert correction_weight.weight_by_problem_order(in_one_order, shares) == pytest.approx(
        [1, 1, 0], abs=0.06
    )
    assert (correction_weight.weight_by_problem_order(in_any, shares) > 0.99).all()


def test_the_time_spent_on_an_answer_is_not_used_to_predict_it_but_a_long_break_is():
    model, cohort = counted(course())
    records = cohort.records.of_students(0, 1)
    quick, slow, next_week = (
        features_after(records, model.statistics, records.questions, records.time[-1] + seconds)[-1]
        for seconds in (5, 1800, 7 * 86_400)
    )
    assert (quick == slow).all()
    assert (quick != next_week).any()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("noise", [0, 3, 1000])
def test_counts_that_are_absent_or_pure_noise_give_finite_features(noise):
    model, cohort = counted(course())
    rng, records = np.random.default_rng(0), cohort.records.of_students(0, 1)
    noised = {n: noise * rng.normal(size=t.shape) for n, t in model.statistics.items()}
    assert np.isfinite(features_after(records, noised, records.questions)).all()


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


def test_a_program_is_compared_with_other_students_working_programs_only():
    def code(expression):
        return f"int f(int a) {{ return {expression}; }}"

    tries = [
        ("a", "a + 1 + 1", False),
        ("a", "a + 1 + 2", True),
        ("b", "a * 3", True),
        ("c", "a + 1 + 1", True),
    ]
    frame = pd.DataFrame(tries, columns=["student", "code", "correct"]).assign(problem="p")
    attempts = Attempts(typed(frame.assign(code=frame["code"].map(code))), language="java")
    model, cohort = counted(attempts, {"c": Role.TEST})
    found = dict(
        zip(
            TutorInputBuilder.feature_names(),
            model.examples(cohort).inputs.features[1],
            strict=True,
        )
    )
    # Of `a + 1 + 1`, two tokens change and two go. Their own later program is one token away.
    assert found["program distance"] == pytest.approx(np.log1p(4) - 2.3, abs=0.01)


def test_a_small_federations_weights_decay_faster():
    model, cohort = counted(course())
    assert model.examples(cohort).decay_factor > 10
    model.statistics = {name: 1000 * table for name, table in model.statistics.items()}
    assert model.examples(cohort).decay_factor == 1
