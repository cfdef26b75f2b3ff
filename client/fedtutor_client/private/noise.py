"""Randomness from the operating system. The coordinator knows the run's seed, so it is no use."""

import math
import os

import numpy as np
from scipy.special import ndtri

from fedtutor_common.arrays import Array


def uniform(size: int) -> Array:
    """Strictly between 0 and 1."""
    draws: Array = ((np.frombuffer(os.urandom(8 * size), np.uint64) >> 12) + 0.5) / 2**52
    return draws


def gaussian(*shape: int) -> Array:
    draws: Array = ndtri(uniform(math.prod(shape))).reshape(shape)
    return draws


def clipped(vector: Array, bound: float) -> Array:
    """No longer than `bound`. What is not finite becomes zero: an error would be a message too."""
    vector = vector.astype(np.float64)
    norm = float(np.linalg.norm(vector))
    return vector * (bound / max(norm, bound)) if math.isfinite(norm) else np.zeros_like(vector)
