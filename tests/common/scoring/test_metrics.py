import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from fedtutor_common.scoring.metrics import TALLY_SIZE, constant_guess, measure, tally


def answers(seed, count=3000):
    rng = np.random.default_rng(seed)
    chances = rng.beta(3, 2, count)
    return chances, rng.random(count) < chances


@given(st.integers(0, 1000))
def test_a_sum_of_tallies_measures_as_scikit_learn_does_on_the_pooled_answers(seed):
    chances, correct = answers(seed)
    found = measure(tally(chances[:700], correct[:700]) + tally(chances[700:], correct[700:]))
    assert found.auc == pytest.approx(reference.roc_auc_score(correct, chances), abs=1e-4)
    assert found.log_loss == pytest.approx(reference.log_loss(correct, chances))
    for name in ("accuracy", "precision", "recall", "f1"):
        expected = getattr(reference, f"{name}_score")(correct, chances >= 0.5)
        assert getattr(found, name) == pytest.approx(expected)


def test_calibration_error_by_hand():
    # Four answers at 0.85 of which half are right, and one at 0.25 that is wrong.
    found = measure(tally(np.array([0.85] * 4 + [0.25]), np.array([1, 1, 0, 0, 0])))
    assert found.calibration_error == pytest.approx((4 * 0.35 + 0.25) / 5, abs=1e-3)


def test_the_constant_guess_by_hand():
    guess = constant_guess(tally(np.array([0.1, 0.2, 0.3, 0.9]), np.array([1, 1, 1, 0])))
    assert (guess.auc, guess.accuracy, guess.recall) == (0.5, 0.75, 1)
    assert guess.f1 == pytest.approx(6 / 7)
    assert guess.log_loss == pytest.approx(-(0.75 * np.log(0.75) + 0.25 * np.log(0.25)))


def test_undefined_figures_are_none():
    assert measure(np.zeros(TALLY_SIZE)) is None
    assert constant_guess(np.zeros(TALLY_SIZE)) is None
    certain = measure(tally(np.array([0.0, 1.0]), np.array([1, 1])))
    assert certain.auc is None
    assert np.isfinite(certain.log_loss)


def test_margins_hold_the_true_figures_95_times_in_100_although_students_differ():
    rng = np.random.default_rng(0)

    def sample(students):
        student = np.repeat(np.arange(students), rng.integers(20, 120, students))
        known = 0.8 + rng.normal(size=students)[student] + rng.normal(size=len(student))
        unknown = 0.5 * rng.normal(size=students)[student]
        correct = rng.random(len(student)) < 1 / (1 + np.exp(-known - unknown))
        return tally(1 / (1 + np.exp(-known)), correct, student)

    whole, small = sample(20_000), [sample(14) for _ in range(300)]
    for read, figures in (
        (measure, ("auc", "log_loss", "accuracy", "f1")),
        (constant_guess, ("accuracy",)),
    ):
        true, found = read(whole), [read(each) for each in small]
        for name in figures:
            held = [abs(getattr(m, name) - getattr(true, name)) <= m.margin(name) for m in found]
            assert 0.9 <= np.mean(held) < 0.995, name


def test_a_figure_is_given_with_its_margin_unless_that_is_too_wide():
    metrics = measure(tally(np.array([0.2, 0.8]), np.array([0, 1])))
    assert metrics.in_words("accuracy") == "1.000"
    metrics = metrics.model_copy(update={"auc_margin": 0.2, "accuracy_margin": 0.021})
    assert (metrics.in_words("auc"), metrics.in_words("accuracy", ".1%")) == ("-", "100.0% ± 2.1%")
