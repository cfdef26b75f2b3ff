"""Personalisation after the last round. Nothing that it learns leaves the site."""

import math

import numpy as np

from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.split import Role
from fedtutor_client.models.contract import Examples, Model
from fedtutor_client.scoring.predictions import losses, predict
from fedtutor_client.training.loop import fit
from fedtutor_common.protocol.arrays import Array

ENOUGH_EXAMPLES = 30_000
BLEND = 0.5
"""The share of the fine-tuned change in the weights that the site keeps. Half keeps three
quarters of a real gain, and a quarter of the harm of overfitting."""


def personalise(model: Model, examples: Examples, cohort: Cohort, rng: np.random.Generator) -> bool:
    """Fine-tune the selected model in place, if its settings say so.

    Returns whether the site ends up with a personalised model.
    """
    settings, chooses = model.settings, model.settings.personalize == "auto"
    if settings.personalize not in ("finetune", "auto"):
        return settings.personalize != "none"
    if not examples.size(Role.TRAIN) or (chooses and not examples.size(Role.VALIDATION)):
        return False
    shared, before = model.arrays(), _validation_losses(model, examples)
    size, wanted, blend = examples.size(Role.TRAIN), ENOUGH_EXAMPLES, BLEND
    if cohort.bounded_part is not None:  # Under a privacy budget, fine-tuning gains more.
        wanted, blend = 10 * wanted, max(size / (size + ENOUGH_EXAMPLES / 10), blend)
    enough = math.ceil(wanted / size)
    fit(model, examples, rng, epochs=min(enough, settings.finetune_epochs), shares=(1, 0))
    model.load_arrays({n: shared[n] + blend * (w - shared[n]) for n, w in model.arrays().items()})
    if chooses and _is_worse(_validation_losses(model, examples) - before):
        model.load_arrays(shared)
        return False
    return True


def _is_worse(rises: Array) -> bool:
    """Whether the loss rose by over a standard error. A smaller rise may be chance."""
    return bool(rises.sum() > np.linalg.norm(rises - rises.mean()))


def _validation_losses(model: Model, examples: Examples) -> Array:
    return losses(predict(model, examples, Role.VALIDATION))
