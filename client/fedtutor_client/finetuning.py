"""Personalisation after the last round. Nothing that it learns leaves the site."""

import math

import numpy as np

from fedtutor_client.models.contract import Examples, Model
from fedtutor_client.split import Role
from fedtutor_client.training import fit, predict
from fedtutor_common.arrays import Array

ENOUGH_EXAMPLES = 30_000
BLEND = 0.5
"""The site's model lies this far from the shared weights to the fine-tuned ones.
Halfway keeps three quarters of a real gain, and a quarter of the harm of overfitting."""


def finalise(model: Model, examples: Examples, rng: np.random.Generator) -> bool:
    """Turn the selected model into the one that the site will use. True if that is its own."""
    settings = model.settings
    if settings.personalize not in ("finetune", "auto"):
        return settings.personalize != "none"
    chooses = settings.personalize == "auto"
    if not examples.size(Role.TRAIN) or (chooses and not examples.size(Role.VALIDATION)):
        return False
    shared, before = model.arrays(), _validation_losses(model, examples)
    enough = math.ceil(ENOUGH_EXAMPLES / examples.size(Role.TRAIN))
    fit(model, examples, rng, epochs=min(enough, settings.finetune_epochs), shares=(1, 0))
    model.load_arrays({n: shared[n] + BLEND * (w - shared[n]) for n, w in model.arrays().items()})
    if chooses and _is_worse(_validation_losses(model, examples) - before):
        model.load_arrays(shared)
        return False
    return True


def _is_worse(rises: Array) -> bool:
    """By over a standard error. On a handful of students, the bare sign would be a coin toss."""
    return bool(rises.sum() > np.linalg.norm(rises - rises.mean()))


def _validation_losses(model: Model, examples: Examples) -> Array:
    scored = predict(model, examples, Role.VALIDATION)
    losses: Array = -np.log(np.abs(1 - scored.labels - scored.chances).clip(min=1e-7))
    return losses
