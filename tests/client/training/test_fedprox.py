import numpy as np

from fedtutor.simulation.training import in_process, train
from fedtutor_client.data import generate
from fedtutor_common.settings.loading import load_settings


def test_fedprox_holds_a_round_near_the_shared_weights_and_is_fedavg_without_mu():
    data = generate.schools(2, students=60).sites

    def skills_after_a_round(**changes):
        settings = load_settings(model="dkt", rounds=1, server_learning_rate=1, **changes)
        return train(in_process(data), settings).model.weights["output.weight"]

    start = skills_after_a_round(strategy="fedavg", learning_rate=0)
    free = skills_after_a_round(strategy="fedavg")
    held = skills_after_a_round(strategy="fedprox", proximal_mu=10)
    assert np.array_equal(skills_after_a_round(strategy="fedprox", proximal_mu=0), free)
    assert 0 < np.linalg.norm(held - start) < 0.5 * np.linalg.norm(free - start)
