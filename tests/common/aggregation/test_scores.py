import numpy as np
import pytest

from fedtutor_common.aggregation.scores import DRAWS, TallyNoise
from fedtutor_common.protocol.metrics import measure, tally


def tally_of(answers, spread, seed=0):
    rng = np.random.default_rng(seed)
    chances = 1 / (1 + np.exp(-rng.normal(0.8, spread, answers)))
    return tally(chances, rng.random(answers) < chances)


@pytest.mark.parametrize("spread", [0.5, 1, 2])
def test_a_few_terms_keep_the_scores(spread):
    exact = tally_of(50_000, spread)
    before, after = measure(exact), measure(TallyNoise(0, 0).added_to(exact, np.zeros(DRAWS)))
    assert after.auc == pytest.approx(before.auc, abs=0.003)
    assert after.accuracy == pytest.approx(before.accuracy, abs=0.003)
    assert (after.predictions, after.log_loss) == pytest.approx((50_000, before.log_loss))


def test_the_noise_has_no_bias_and_a_score_that_is_mostly_noise_is_withheld():
    noise, rng, exact = TallyNoise.at_the_end(), np.random.default_rng(0), tally_of(3000, 1)
    found = [noise.measure(noise.added_to(exact, rng.normal(size=DRAWS))) for _ in range(200)]
    aucs = [each.auc for each in found]
    assert np.mean([each.calibration_error for each in found]) < 0.025
    assert np.mean(aucs) == pytest.approx(measure(exact).auc, abs=0.004)
    assert 0.002 < np.std(aucs) < 0.02
    assert measure(noise.readable(tally_of(499, 1))) is None
    assert measure(noise.readable(tally_of(500, 1))).predictions == 500


def test_a_model_that_is_too_sure_shows_through_the_noise():
    noise, rng = TallyNoise.at_the_end(), np.random.default_rng(0)
    odds = rng.normal(0.8, 1, 5000)
    exact = tally(1 / (1 + np.exp(-2.5 * odds)), rng.random(5000) < 1 / (1 + np.exp(-odds)))
    found = noise.measure(noise.added_to(exact, rng.normal(size=DRAWS)))
    assert found.calibration_error == pytest.approx(measure(exact).calibration_error, abs=0.04)
