"""Personalisation after the last round. Nothing that it learns leaves the site."""

import numpy as np

from fedtutor_client.models.contract import Examples, Model
from fedtutor_client.training import fit


def finalise(model: Model, examples: Examples, rng: np.random.Generator) -> bool:
    """Turn the selected model into the one that the site will use. True if that is its own."""
    settings = model.settings
    if settings.personalize == "finetune":
        fit(model, examples, rng, epochs=settings.finetune_epochs)
    return settings.personalize != "none"
