"""Randomness from the operating system. The coordinator knows the run's seed, so it is no use."""

import math
import os

import numpy as np

from fedtutor_common.protocol.arrays import Array


def uniform(size: int) -> Array:
    """Strictly between 0 and 1."""
    draws: Array = ((np.frombuffer(os.urandom(8 * size), np.uint64) >> 12) + 0.5) / 2**52
    return draws


def gaussian(*shape: int) -> Array:
    """Standard normal, by the Box-Muller transform."""
    radius, angle = uniform(2 * math.prod(shape)).reshape(2, *shape)
    draws: Array = np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * angle)
    return draws


def clipped(vector: Array, bound: float) -> Array:
    """No longer than `bound`. What is not finite becomes zero: an error would be a message too."""
    vector = vector.astype(np.float64)
    norm = float(np.linalg.norm(vector))
    return vector * (bound / max(norm, bound)) if math.isfinite(norm) else np.zeros_like(vector)
