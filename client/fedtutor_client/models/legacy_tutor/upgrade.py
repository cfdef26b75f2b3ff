"""A stored `tutor` of version 1, as one of version 2 that predicts the same."""

import numpy as np

from fedtutor_client.models.legacy_tutor import features, plain
from fedtutor_client.models.legacy_tutor.knowledge import FROZEN
from fedtutor_client.models.legacy_tutor.network import Network, plain_weights
from fedtutor_client.models.torch_state import seeded
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.modelfile import ModelFile

RENAMED = {
    "chapter": "far neighbours",
    "page": "neighbours",
    "chapters.weight": "neighbours.weight",
}


def from_version_1(stored: ModelFile, network: type[Network]) -> ModelFile:
    """Its output cancels the plain estimate, and nothing reads the new features or the memory."""
    settings = stored.info.settings.changed(model_version=2)
    with seeded(settings.seed):
        untrained = network(settings, stored.info.catalogue, ()).arrays()
    weights, statistics = (
        {RENAMED.get(name, name): array for name, array in arrays.items()}
        for arrays in (stored.weights, stored.statistics)
    )
    if any(name not in weights for name in untrained if not name.startswith(("memory", "recall"))):
        raise InputError(f"The model file of run {stored.info.run} lacks some of its tensors.")
    hidden = len(weights["hidden.bias"])
    direct = _widened(weights["output.weight"][:, hidden:]) - plain_weights()
    weights |= {
        "input.weight": _widened(weights["input.weight"]),
        "output.weight": np.hstack([weights["output.weight"][:, :hidden], direct]),
        "output.bias": weights["output.bias"] - np.float32(plain.BIAS),
        "recall.weight": 0 * untrained["recall.weight"],
    }
    info = stored.info.model_copy(update={"settings": settings})
    return ModelFile(info, untrained | weights, statistics | {FROZEN: np.ones(1)})


def _widened(weights: Array) -> Array:
    """With a column of zeros for each feature that version 1 lacked."""
    old = np.array([name not in plain.WEIGHTS for name in features.names()])
    wide = np.zeros((len(weights), len(old)), np.float32)
    wide[:, old] = weights
    return wide
