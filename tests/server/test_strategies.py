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
    taken = steps([1.0, 1.0, -2.0], strategy="fedavgm", server_momentum=0.5, server_learning_rate=2)
    assert taken == [2 * 1, 2 * 1.5, 2 * (0.75 - 2)]


def test_fedadam_by_hand():
    taken = steps([1.0, 3.0], strategy="fedadam", server_momentum=0.5, server_learning_rate=0.1)
    first, second = (0.25 + 1.5) / 0.75, (0.0099 + 0.09) / 0.0199
    assert taken == pytest.approx([0.1 / 1.001, 0.1 * first / (second**0.5 + 0.001)])
