"""Local training and scoring, the same for every model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from fedtutor_client.models.contract import Examples, Model
from fedtutor_client.split import Role
from fedtutor_common.arrays import Array
from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.settings import RunSettings


@dataclass(frozen=True)
class Predictions:
    rows: Array
    chances: Array
    labels: Array


def optimizer_for(
    parameters: Iterable[nn.Parameter], settings: RunSettings
) -> torch.optim.Optimizer:
    """Fresh in every round, so that a site has no optimiser state to keep."""
    kind = torch.optim.AdamW if settings.optimizer == "adam" else torch.optim.SGD
    return kind(
        parameters, lr=settings.learning_rate, weight_decay=settings.weight_decay, fused=True
    )


def seed_dropout(rng: np.random.Generator) -> None:
    torch.manual_seed(int(rng.integers(2**63)))


def fit(
    model: Model,
    examples: Examples,
    rng: np.random.Generator,
    *,
    epochs: int,
    anchor: Mapping[str, Tensor] | None = None,
) -> None:
    """`anchor` is the round's global weights, for FedProx."""
    seed_dropout(rng)
    optimizer = optimizer_for(model.train().parameters(), model.settings)
    for _ in range(epochs):
        for batch in examples.batches(Role.TRAIN, rng=rng):
            optimizer.zero_grad()
            model.loss(batch).backward()
            if anchor:
                add_proximal_gradient(model, anchor, mu=model.settings.proximal_mu)
            optimizer.step()


@torch.no_grad()
def add_proximal_gradient(model: nn.Module, anchor: Mapping[str, Tensor], *, mu: float) -> None:
    """The gradient of FedProx's (mu / 2) * ||w - anchor||^2 (Li et al., 2020)."""
    for name, weights in model.named_parameters():
        if name in anchor and weights.grad is not None:
            weights.grad.add_(weights - anchor[name], alpha=mu)


@torch.no_grad()
def predict(model: Model, examples: Examples, role: Role) -> Predictions:
    model.eval()
    parts: list[tuple[Array, ...]] = [(np.empty(0, np.int64), *np.empty((2, 0), np.float32))]
    for batch in examples.batches(role):
        chances = model(batch).sigmoid()
        parts.append((batch.rows, chances.numpy(force=True), batch.labels.numpy(force=True)))
    predictions = Predictions(*map(np.concatenate, zip(*parts, strict=True)))
    if not np.isfinite(predictions.chances).all():
        raise SiteError(Fault.NOT_FINITE)
    return predictions
