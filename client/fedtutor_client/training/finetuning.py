"""Personalisation after the last round. Nothing that it learns leaves the site."""

import math
from dataclasses import dataclass

import numpy as np

from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.split import Role
from fedtutor_client.models.contract import Examples, Model
from fedtutor_client.training.loop import fit, losses, predict
from fedtutor_common.protocol.arrays import Array, Arrays

ENOUGH_EXAMPLES = 30_000
BLEND = 0.5
"""The site's model lies this far from the shared weights and counts to its own.
Halfway keeps three quarters of a real gain, and a quarter of the harm of overfitting."""


@dataclass(frozen=True)
class Final:
    """The model that a site will use, and the examples as that model sees them."""

    model: Model
    examples: Examples
    personalised: bool
    statistics: Arrays
    """What the school's own copy stores."""


def finalise(model: Model, examples: Examples, cohort: Cohort, rng: np.random.Generator) -> Final:
    """From the selected model. Its weights may be overwritten, and its statistics never are."""
    settings, chooses = model.settings, model.settings.personalize == "auto"

    def as_it_is(personalised: bool = False) -> Final:
        return Final(model, examples, personalised, model.kept_statistics(cohort))

    if settings.personalize not in ("finetune", "auto"):
        return as_it_is(settings.personalize != "none")
    if not examples.size(Role.TRAIN) or (chooses and not examples.size(Role.VALIDATION)):
        return as_it_is()
    shared, before = model.arrays(), _validation_losses(model, examples)
    examples.release()  # A large site has no room for two sets.
    own, own_examples = model.leaning_to(cohort, BLEND) or (model, examples)
    size, wanted, blend = examples.size(Role.TRAIN), ENOUGH_EXAMPLES, BLEND
    if cohort.bounded_part is not None:  # Noise has left the shared weights much to learn.
        wanted, blend = 10 * wanted, max(size / (size + ENOUGH_EXAMPLES / 10), blend)
    enough = math.ceil(wanted / size)
    fit(own, own_examples, rng, epochs=min(enough, settings.finetune_epochs), shares=(1, 0))
    own.load_arrays({n: shared[n] + blend * (w - shared[n]) for n, w in own.arrays().items()})
    if chooses and _is_worse(_validation_losses(own, own_examples) - before):
        model.load_arrays(shared)
        return as_it_is()
    return Final(own, own_examples, True, own.statistics)


def _is_worse(rises: Array) -> bool:
    """Whether the loss rose by over a standard error. A smaller rise may be chance."""
    return bool(rises.sum() > np.linalg.norm(rises - rises.mean()))


def _validation_losses(model: Model, examples: Examples) -> Array:
    return losses(predict(model, examples, Role.VALIDATION))
