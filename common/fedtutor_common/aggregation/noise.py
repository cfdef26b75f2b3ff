"""Randomness that nobody else can predict. The run's seed is no use, as everyone knows it."""

import hashlib
import hmac
import math
import os
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fedtutor_common.protocol.arrays import Array

BUDGET_NEARLY_SPENT = 0.9
"""Past this share of its epsilon, a school starts no run, since it could add little but noise."""


@dataclass(frozen=True)
class NoiseSharing:
    """The sites of one sum, each of which adds a part of its noise."""

    participants: tuple[str, ...]
    fewest_members: int
    """The sum cannot be unmasked with fewer parts in it."""

    def share(self, *, colluders: int = 1, among: Iterable[str] | None = None) -> float:
        """The share of the noise's variance that each site adds.

        The sum has the full noise even if the most sites that may drop out do so, and
        `colluders` sites subtract their own noise. If only some sites add noise, `among` names
        them.

            >>> NoiseSharing(tuple("abcdefghij"), fewest_members=8).share(colluders=3)
            0.2
        """
        adding = set(self.participants) if among is None else set(self.participants) & set(among)
        may_drop_out = len(self.participants) - self.fewest_members
        return 1 / max(len(adding) - may_drop_out - colluders, 1)


ALONE = NoiseSharing((), 0)
"""For what leaves without a mask: the site adds all of the noise."""


def uniform(size: int, seed: bytes | None = None) -> Array:
    """Strictly between 0 and 1. They come from the operating system, or from a secret `seed`."""
    random = os.urandom(8 * size) if seed is None else hashlib.shake_256(seed).digest(8 * size)
    draws: Array = ((np.frombuffer(random, "<u8") >> 12) + 0.5) / 2**52
    return draws


def gaussian(*shape: int, seed: bytes | None = None) -> Array:
    """Standard normal, by the method of Box and Muller."""
    radius, angle = uniform(2 * math.prod(shape), seed).reshape(2, *shape)
    draws: Array = np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * angle)
    return draws


def seed_for(secret: bytes, *purpose: object) -> bytes:
    """A secret seed for one `purpose`, so that a step repeated after a crash draws the same
    noise."""
    return hmac.digest(secret, repr(purpose).encode(), "sha256")


def clipped(vector: Array, bound: float) -> Array:
    """`vector`, scaled down to a length of at most `bound`.

    A vector that is not finite becomes zero, since raising an error would reveal something about
    it.
    """
    vector = vector.astype(np.float64)
    norm = float(np.linalg.norm(vector))
    return vector * (bound / max(norm, bound)) if math.isfinite(norm) else np.zeros_like(vector)
