"""Local training, the same for every model."""

from collections.abc import Iterable
from contextlib import AbstractContextManager

import numpy as np
from torch import nn
from torch.optim import SGD, AdamW, Optimizer

from fedtutor_client.data.split import Role
from fedtutor_client.models.contract import Examples, Model
from fedtutor_client.models.isolation import seeded
from fedtutor_common.settings.run import RunSettings
from fedtutor_common.settings.strategies import Strategy


def new_optimizer(parameters: Iterable[nn.Parameter], settings: RunSettings) -> Optimizer:
    """It is fresh in every round, so that a site has no optimiser state to keep."""
    rate, decay = settings.learning_rate, settings.weight_decay
    if settings.optimizer == "sgd":
        return SGD(parameters, lr=rate, weight_decay=decay)
    return AdamW(parameters, lr=rate, weight_decay=decay, fused=True)


def seeded_dropout(model: Model, rng: np.random.Generator) -> AbstractContextManager[None]:
    return seeded(int(rng.integers(2**63)), next(model.parameters()).device)


def fit(
    model: Model,
    examples: Examples,
    rng: np.random.Generator,
    *,
    epochs: int,
    strategy: Strategy | None = None,
    shares: tuple[float, float] = (1.0, 1.0),
) -> None:
    """Train `model` in place on the training examples.

    Args:
        model: Its settings give the optimiser and the learning rate.
        examples: From `model.examples`.
        rng: Decides the order of the batches, and the dropout.
        epochs: The number of passes.
        strategy: Its `site_step` adjusts each gradient of the shared weights.
        shares: The share of the learning rate at the start and at the end. It changes linearly.
    """
    optimizer = new_optimizer(model.train().parameters(), model.settings)
    optimizer.param_groups[0]["weight_decay"] *= examples.decay_factor
    adjusted = model.shared_layout() if strategy and strategy.has_site_step else {}
    starts = {weights: weights.detach().clone() for weights in map(model.get_parameter, adjusted)}
    done, total = 0, epochs * examples.size(Role.TRAIN)
    with seeded_dropout(model, rng):
        for _ in range(epochs):
            for batch in examples.batches(Role.TRAIN, rng=rng):
                optimizer.zero_grad()
                model.loss(batch).backward()
                for weights, start in starts.items():
                    if strategy and weights.grad is not None:
                        weights.grad = strategy.site_step(weights.grad, weights.detach() - start)
                share = shares[0] + (shares[1] - shares[0]) * done / total
                optimizer.param_groups[0]["lr"] = share * model.settings.learning_rate
                optimizer.step()
                done += len(batch.labels)
