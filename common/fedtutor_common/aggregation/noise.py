"""Randomness that nobody else can predict. The run's seed is no use, as everyone knows it."""

import hashlib
import math
import os
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fedtutor_common.protocol.arrays import Array


@dataclass(frozen=True)
class Sharing:
    """The sites of one sum, each of which adds a part of its noise."""

    participants: tuple[str, ...]
    fewest_members: int
    """The sum cannot be unmasked with fewer parts in it."""

    def share(self, *, colluders: int = 1, among: Iterable[str] | None = None) -> float:
        """The part of the noise's variance that each site adds.

        The parts make the whole even without those of the sites that may drop out, and of
        `colluders` sites that know their own. If only some sites add one, `among` names them.

            >>> Sharing(tuple("abcdefghij"), fewest_members=8).share(colluders=3)
            0.2
        """
        adding = set(self.participants) if among is None else set(self.participants) & set(among)
        may_drop_out = len(self.participants) - self.fewest_members
        return 1 / max(len(adding) - may_drop_out - colluders, 1)


ALONE = Sharing((), 0)
"""For what leaves without a mask: the site adds all of the noise."""


def uniform(size: int) -> Array:
    """Strictly between 0 and 1, from the operating system."""
    return _uniform_from(os.urandom(8 * size))


def gaussian(*shape: int) -> Array:
    """Standard normal."""
    return _box_muller(*uniform(2 * math.prod(shape)).reshape(2, *shape))


def keyed_uniform(secret: bytes, labels: Iterable[bytes], width: int) -> Array:
    """[labels, width]. One label always gets the same draws, which only `secret` can predict."""
    key = hashlib.sha256(secret).digest()
    streams = [hashlib.shake_256(key + label).digest(8 * width) for label in labels]
    return _uniform_from(b"".join(streams)).reshape(-1, width)


def keyed_gaussian(secret: bytes, labels: Iterable[bytes], width: int) -> Array:
    """[labels, width] standard normal, as `keyed_uniform` draws them."""
    draws = keyed_uniform(secret, labels, 2 * width)
    return _box_muller(draws[:, :width], draws[:, width:])


def clipped(vector: Array, bound: float) -> Array:
    """No longer than `bound`. What is not finite becomes zero: an error would be a message too."""
    vector = vector.astype(np.float64)
    norm = float(np.linalg.norm(vector))
    return vector * (bound / max(norm, bound)) if math.isfinite(norm) else np.zeros_like(vector)


def _uniform_from(random: bytes) -> Array:
    draws: Array = ((np.frombuffer(random, "<u8") >> 12) + 0.5) / 2**52
    return draws


def _box_muller(radius: Array, angle: Array) -> Array:
    draws: Array = np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * angle)
    return draws
