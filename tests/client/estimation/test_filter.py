"""The estimator's arithmetic, against cases worked by hand and a textbook Kalman filter."""

import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedtutor_client.data.records import NONE
from fedtutor_client.estimation.evidence import Answers, Evidence, answer_rows, as_matrix
from fedtutor_client.estimation.filter import add_evidence, estimate, replay
from fedtutor_client.estimation.parameters import PARAMETERS
from tests.support.tutoring import alder, model, site_folder

SKILL_SETS = np.array([[0, NONE], [1, NONE], [2, NONE], [1, 2]], np.int32)
ROWS = st.lists(
    st.tuples(st.integers(0, 4), st.integers(1, 6), st.sampled_from([0, 0.3, 1])),
    min_size=1,
    max_size=40,
)


def answers(rows):
    """Each row is a student, a question and a mark. A question's number decides its skills."""
    student, question, mark = np.array(sorted(rows, key=lambda row: row[0])).T
    student, question = student.astype(np.int64), question.astype(np.int64)
    found = answer_rows(student, question, 1 + question % 3, mark, np.full(len(mark), np.nan))
    return Answers(found, student.searchsorted(np.arange(6)), SKILL_SETS)


def evidence(rows=()):
    sums = Evidence.empty(3, 7)
    if rows:
        add_evidence(sums, answers(rows))
    return sums


def test_evidence_by_hand():
    sums = evidence([(0, 3, 1), (0, 1, 0), (0, 1, 0.3), (1, 3, 0.3)]).questions
    assert (sums["first_tries"][[1, 3]].tolist(), sums["retries"][1].tolist()) == (
        [1, 2],
        [0, 1, 0, 0, 0],
    )
    # Student 0's other first try is 0.65 under the usual mark, and counts as one of 1 + 7.
    expected = {"marks": 1.3, "rest": -0.65 / 8, "rest_by_mark": -0.65 / 8 * 0.35}
    expected |= {"partial_marks": 0.3, "mark_spread": 0.21}
    assert {name: sums[name][3] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_a_first_answer_by_hand():
    p = PARAMETERS
    ease = math.sqrt(1 + p.ease_stretch) * math.log(0.65 / 0.35)
    variance = p.ability_variance + p.skill_variance + p.form_variance
    variance += 1 / (p.question_prior * 0.65 * 0.35)
    chance = 1 / (1 + math.exp(-ease / math.sqrt(1 + math.pi / 8 * variance)))
    step = (0.3 - chance) / (1 + variance * chance * (1 - chance))
    found = estimate(answers([(0, 3, 0.3)]), evidence(), evidence())
    assert found.predictions["mark"][0] == pytest.approx(chance)
    assert found.abilities[0, 0] == pytest.approx(p.ability_variance * step)


@settings(derandomize=True)
@given(st.lists(st.sampled_from([0, 0.3, 1]), min_size=1, max_size=6))
def test_ability_and_form_are_those_of_a_kalman_filter_in_matrices(marks):
    p = PARAMETERS._replace(skill_variance=0.0, skill_drift=0.0, change_drift=0.0)
    own = answers([(0, question + 1, mark) for question, mark in enumerate(marks)])
    found = estimate(own, evidence(), evidence(), parameters=p)
    mean, covariance = np.zeros(2), np.diag([p.ability_variance, p.form_variance])
    fading, both = np.diag([1, p.form_kept]), np.ones(2)
    for mark, known in zip(marks, found.predictions, strict=True):
        mean, covariance = fading @ mean, fading @ covariance @ fading
        covariance[1, 1] += (1 - p.form_kept**2) * p.form_variance
        variance = both @ covariance @ both + known["ease_variance"]
        odds = (known["ease"] + both @ mean) / math.sqrt(1 + math.pi / 8 * variance)
        chance = 1 / (1 + math.exp(-odds))
        assert known["mark"] == pytest.approx(chance)
        information = chance * (1 - chance)
        gain = covariance @ both / (variance + 1 / information)
        mean = mean + gain * (mark - chance) / information
        covariance = covariance - np.outer(gain, both @ covariance)
    assert found.abilities[0] == pytest.approx([mean[0], covariance[0, 0]])


@settings(derandomize=True)
@given(ROWS)
def test_taking_a_student_out_leaves_exactly_the_evidence_of_the_others(rows):
    sums, own = evidence(rows), [row for row in rows if row[0] == rows[0][0]]
    add_evidence(sums, answers(own), -1.0)
    others = evidence([row for row in rows if row not in own])
    assert all((as_matrix(a) == as_matrix(b)).all() for a, b in zip(sums, others, strict=True))


@settings(derandomize=True, deadline=None)
@given(ROWS)
def test_a_replay_gives_what_the_answers_so_far_would_have_given(rows):
    turn = np.argsort([row[0] for row in rows], kind="stable")
    found = replay(answers(rows), turn, np.ones(len(rows), bool), evidence()).predictions["mark"]
    for row, at in enumerate(turn.tolist()):
        own = [each for each in rows[: at + 1] if each[0] == rows[at][0]]
        others = evidence([each for each in rows[:at] if each[0] != rows[at][0]])
        assert found[row] == estimate(answers(own), others, evidence()).predictions["mark"][-1]


def test_other_schools_answers_make_a_question_known_and_its_own_can_overrule_them():
    asked, elsewhere = answers([(0, 1, 1)]), evidence([(student, 1, 0) for student in range(5)])
    here = evidence([(student, 1, 1) for student in range(5)])
    alone, told, both = (
        estimate(asked, *sources).predictions[0]
        for sources in ((evidence(), evidence()), (evidence(), elsewhere), (here, elsewhere))
    )
    assert told["mark"] < both["mark"] < alone["mark"]
    assert both["ease_variance"] < told["ease_variance"] < alone["ease_variance"]


@pytest.mark.slow
def test_a_teachers_advice_needs_no_torch_even_with_a_model(tmp_path):
    folder = site_folder(tmp_path, alder(), model())
    script = (
        "import sys, fedtutor; school = fedtutor.School.open('model.safetensors', 'export.csv');"
        "school.attention(), school.questions(), school.next_problems('alder-001');"
        "print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=folder).strip() == b"False"
