import numpy as np
import pytest

from fedtutor_common.settings.loading import load_settings
from fedtutor_common.settings.plugins import strategy_for


def steps(updates, **settings):
    strategy, state, taken = strategy_for(load_settings(**settings)), {}, []
    for update in updates:
        step, state = strategy.server_step(np.array([update]), state)
        taken.append(step[0])
    return taken


@pytest.mark.parametrize("strategy", ["fedavg", "fedprox"])
def test_averaging_takes_the_mean_update_as_it_is(strategy):
    assert steps([1.0, -2.0], model="recommender", strategy=strategy, server_learning_rate=1) == [
        1,
        -2,
    ]


def test_fedavgm_by_hand():
    momentum = {"strategy": "fedavgm", "server_momentum": 0.5, "server_learning_rate": 2}
    assert steps([1.0, 1.0, -2.0], nesterov=False, **momentum) == [2 * 1, 2 * 1.5, 2 * (0.75 - 2)]
    # Looking ahead, the momentum builds up as 0, 1/4, 2/5, and the velocity is 1, 1, 1/4 - 2.
    ahead = [2 * 1, 2 * (1 + 1 / 4), 2 * (-2 + 2 / 5 * -1.75)]
    assert steps([1.0, 1.0, -2.0], nesterov=True, **momentum) == pytest.approx(ahead)


def test_fedadam_by_hand():
    taken = steps([1.0, 3.0], strategy="fedadam", server_momentum=0.5, server_learning_rate=0.1)
    first, second = (0.25 + 1.5) / 0.75, (0.0099 + 0.09) / 0.0199
    assert taken == pytest.approx([0.1 / 1.001, 0.1 * first / (second**0.5 + 0.001)])


def test_fedprox_by_hand():
    # The gradient (3, 4), at a drift of (0.5, -3) with mu = 0.2.
    strategy = strategy_for(load_settings(strategy="fedprox", proximal_mu=0.2))
    adjusted = strategy.site_step(np.array([3.0, 4.0]), np.array([0.5, -3.0]))
    assert adjusted.tolist() == pytest.approx([3.1, 3.4])
