import numpy as np
import pytest
from scipy import stats

from fedtutor_common.scoring.metrics import constant_guess, log_losses, measure, tally
from fedtutor_common.scoring.verdicts import LossDifference, difference_sums


def test_with_equal_weights_it_is_a_paired_t_test_and_adds_up_over_sites():
    extra = np.random.default_rng(0).normal(0.01, 0.3, (12, 100))
    student = np.repeat(np.arange(12), 100)
    gap = LossDifference.of(
        difference_sums(student[:500], extra[:5].ravel())
        + difference_sums(student[500:], extra[5:].ravel())
    )
    low, high = stats.ttest_1samp(extra.mean(1), 0).confidence_interval(0.95)
    assert (gap.students, gap.loss) == (12, pytest.approx(extra.mean()))
    assert gap.margin == pytest.approx((high - low) / 2, rel=0.02)


def test_the_gap_is_the_difference_of_the_losses_that_are_shown():
    rng = np.random.default_rng(0)
    student = np.repeat(np.arange(30), rng.geometric(1 / 60, 30))
    chances = rng.uniform(0.1, 0.9, len(student))
    correct, weights = rng.random(len(student)) < chances, rng.normal(1, 0.1, len(student))
    total = tally(chances, correct, student, weights)
    rate = np.full(len(student), np.average(correct, weights=weights))
    extra = log_losses(chances, correct) - log_losses(rate, correct)
    gap, direct = (
        LossDifference.to_constant(total),
        LossDifference.of(difference_sums(student, extra, weights)),
    )
    assert vars(gap) == pytest.approx(vars(direct))
    model, guess = measure(total).log_loss, constant_guess(total).log_loss
    said = gap.in_words("a guess", measure(total))
    assert said.startswith(f"is better than a guess: log loss {model:.3f} against {guess:.3f}")


def test_an_equal_model_is_seldom_called_worse_at_a_small_school():
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(400):
        student = np.repeat(np.arange(20), rng.geometric(1 / 60, 20))
        outcomes.append(
            LossDifference.of(difference_sums(student, rng.normal(0, 0.1, len(student)))).outcome()
        )
    assert 0 < outcomes.count("worse") <= 0.05 * len(outcomes)


def test_chance_excuses_a_gap_unless_there_is_reason_for_doubt():
    gap = LossDifference(students=50, loss=0.003, margin=0.005)
    assert (gap.outcome(), gap.outcome(strict=True)) == ("same", "worse")
    assert LossDifference.of(difference_sums(np.arange(4), np.ones(4))) is None
