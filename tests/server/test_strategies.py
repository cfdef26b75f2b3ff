import numpy as np
import pytest

from fedtutor_common.settings import load_settings
from fedtutor_server.strategies import server_step


def steps(updates, **settings):
    moments, taken = None, []
    for update in updates:
        step, moments = server_step(load_settings(**settings), np.array([update]), moments)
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
