"""How a site starts a round from the shared weights and what it kept from its last one.

FedPer (Arivazhagan et al., 2019) keeps the top layers. FedALA (Zhang et al., 2023) blends them
element by element: T = L + (G - L) * W, with W in [0, 1] learned on a share of the local data.
"""

import math

import numpy as np
import torch
from torch import Tensor

from fedtutor_client.data.split import Role
from fedtutor_client.models.contract import Examples, Model
from fedtutor_client.training.loop import seeded_dropout
from fedtutor_common.protocol.arrays import Arrays

BLEND_PREFIX = "fedala/"
SETTLED_PASSES = 10
SETTLED_SPREAD = 0.01
MAX_PASSES = 30
"""A limit on FedALA's start phase, which has none in the paper and may never settle."""


def local_tensor_names(model: Model) -> list[str]:
    """The tensors that a site carries from one round to the next."""
    personal = model.settings.personalize in ("fedala", "fedper")
    return [
        *model.local,
        *(model.top_parameters(model.settings.personal_layers) if personal else ()),
    ]


def adapt(model: Model, examples: Examples, kept: Arrays, rng: np.random.Generator) -> Arrays:
    """Make `model`, which holds the shared weights, this site's own. Returns FedALA's W."""
    top = model.top_parameters(model.settings.personal_layers)
    shared = {name: weights.detach().clone() for name, weights in top.items() if name in kept}
    model.load_arrays(kept)
    if model.settings.personalize != "fedala" or not shared:
        return {}
    own = {name: top[name].detach().clone() for name in shared}
    starting = not any(name.startswith(BLEND_PREFIX) for name in kept)
    blend = {
        name: torch.ones_like(weights)
        if starting
        else model.tensor(kept[BLEND_PREFIX + name].copy())
        for name, weights in shared.items()
    }
    _learn_blend(model, examples, rng, own=own, shared=shared, blend=blend, starting=starting)
    return {BLEND_PREFIX + name: weights.numpy(force=True) for name, weights in blend.items()}


def _learn_blend(
    model: Model,
    examples: Examples,
    rng: np.random.Generator,
    *,
    own: dict[str, Tensor],
    shared: dict[str, Tensor],
    blend: dict[str, Tensor],
    starting: bool,
) -> None:
    """One pass over the sample or, the first time, passes until the loss settles."""
    settings, top = model.settings, {name: model.get_parameter(name) for name in shared}

    @torch.no_grad()
    def mix() -> None:
        for name, weights in top.items():
            weights.copy_(own[name].lerp(shared[name], blend[name]))

    mix()
    students = examples.students(Role.TRAIN)
    if not len(students):
        return
    wanted = math.ceil(round(settings.fedala_share * len(students), 9))
    sample = rng.choice(students, max(wanted, 1), replace=False)
    with seeded_dropout(model, rng):
        model.train()
        passes: list[float] = []
        while len(passes) < (MAX_PASSES if starting else 1):
            losses = []
            for batch in examples.batches(Role.TRAIN, rng=rng, students=sample):
                loss = model.loss(batch)
                gradients = torch.autograd.grad(loss, list(top.values()), materialize_grads=True)
                for name, gradient in zip(top, gradients, strict=True):
                    blend[name].sub_(settings.fedala_rate * gradient * (shared[name] - own[name]))
                    blend[name].clamp_(0, 1)
                mix()
                losses.append(loss.item())
            passes.append(float(np.mean(losses)))
            if len(passes) > SETTLED_PASSES and np.std(passes[-SETTLED_PASSES:]) < SETTLED_SPREAD:
                return
