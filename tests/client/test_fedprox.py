import numpy as np
import pytest
import torch
from torch import nn

from fedtutor.simulation import in_process, train
from fedtutor_client.data import generate
from fedtutor_client.training import add_proximal_gradient
from fedtutor_common.settings import load_settings


def test_the_proximal_gradient_by_hand():
    # F(w) = 3 * w1 + 4 * w2 at w = (1, -2), anchored at (0.5, 1) with mu = 0.2:
    # the gradient is (3 + 0.2 * 0.5, 4 + 0.2 * -3). The bias has no anchor and stays as it is.
    model = nn.Linear(2, 1)
    model.weight.data = torch.tensor([[1.0, -2.0]])
    model(torch.tensor([3.0, 4.0])).sum().backward()
    add_proximal_gradient(model, {"weight": torch.tensor([[0.5, 1.0]])}, mu=0.2)
    assert model.weight.grad[0].tolist() == pytest.approx([3.1, 3.4])
    assert model.bias.grad.tolist() == [1]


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
