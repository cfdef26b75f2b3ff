import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from fedtutor_common.protocol.metrics import TALLY_SIZE, constant_guess, measure, tally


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
