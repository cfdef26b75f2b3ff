"""Local training, the same for every model."""

from collections.abc import Iterable
from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from fedtutor_client.data.split import Role
from fedtutor_client.models.contract import Examples, Model
from fedtutor_client.models.torch_state import seeded
from fedtutor_common.settings.run import RunSettings
from fedtutor_common.settings.strategies import Strategy


class Optimizer:
    """AdamW or SGD, fresh in every round, so that a site has no optimiser state to keep.

    torch's own classes import its compiler. That costs each process 1.6 s, and with PyPI's build
    it prints a page of warnings when the process ends.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], settings: RunSettings) -> None:
        self._settings, self._parameters = settings, list(parameters)
        self.weight_decay = settings.weight_decay
        self.param_groups = [{"params": self._parameters}]
        self.state: dict[Tensor, dict[str, Tensor]] = {
            weights: {
                "steps": weights.new_zeros(()),
                "first": torch.zeros_like(weights),
                "second": torch.zeros_like(weights),
            }
            for weights in (self._parameters if settings.optimizer == "adam" else ())
        }

    def zero_grad(self) -> None:
        for weights in self._parameters:
            weights.grad = None

    @torch.no_grad()
    def step(self, share: float = 1.0) -> None:
        """At `share` of the learning rate."""
        rate, decay = share * self._settings.learning_rate, self.weight_decay
        gradients: dict[Tensor, Tensor] = {
            w: w.grad for w in self._parameters if w.grad is not None
        }
        if self._settings.optimizer == "sgd":
            for weights, gradient in gradients.items():
                weights.sub_(gradient.add(weights, alpha=decay), alpha=rate)
            return
        steps, first, second = (
            [self.state[weights][name] for weights in gradients]
            for name in ("steps", "first", "second")
        )
        adamw(
            *(list(gradients), list(gradients.values()), first, second, [], steps),
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=rate,
            weight_decay=decay,
            eps=1e-8,
            maximize=False,
        )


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
    optimizer = Optimizer(model.train().parameters(), model.settings)
    optimizer.weight_decay *= examples.decay_factor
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
                optimizer.step(shares[0] + (shares[1] - shares[0]) * done / total)
                done += len(batch.labels)
