"""Shamir's secret sharing (1979), as one product of matrices each way.

A secret is eight numbers modulo a prime just below 2**16, so it fills 16 bytes, and so does each
share. Any `threshold` shares give the secret back, and fewer say nothing about it.

    >>> secret = new_secret()
    >>> shares = split(secret, holders=5, threshold=2)
    >>> combine({1: shares[1], 4: shares[4]}) == secret
    True
"""

import math
import os
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from fedtutor_common.protocol.arrays import Array

PRIME = 65521
SECRET_BYTES = 16
_NUMBERS = SECRET_BYTES // 2


def new_secret() -> bytes:
    return _random_numbers(_NUMBERS).astype("<u2").tobytes()


def split(secret: bytes, *, holders: int, threshold: int) -> list[bytes]:
    """A share for each of `holders`, of a secret that `new_secret` made."""
    higher = _random_numbers((threshold - 1) * _NUMBERS).reshape(-1, _NUMBERS)
    coefficients = np.vstack([np.frombuffer(secret, "<u2"), higher])
    shares = (_powers(holders, threshold) @ coefficients % PRIME).astype("<u2")
    return [share.tobytes() for share in shares]


def combine(shares: Mapping[int, bytes]) -> bytes:
    """The secret, from enough shares, each under its index in the list that `split` returned."""
    values = np.frombuffer(b"".join(shares.values()), "<u2").reshape(-1, _NUMBERS)
    return bytes((_weights(tuple(shares)) @ values % PRIME).astype("<u2").tobytes())


def _random_numbers(count: int) -> Array:
    """Uniform below the prime: a draw that is too large is drawn again."""
    numbers = np.full(count, PRIME, np.int64)
    while (large := numbers >= PRIME).any():
        numbers[large] = np.frombuffer(os.urandom(2 * int(large.sum())), "<u2")
    return numbers


@lru_cache(maxsize=8)
def _powers(holders: int, threshold: int) -> Array:
    """Holder `i` gets the polynomial's value at `i + 1`. The secret is its value at 0."""
    return np.array([[pow(i + 1, n, PRIME) for n in range(threshold)] for i in range(holders)])


@lru_cache(maxsize=8)
def _weights(holders: tuple[int, ...]) -> Array:
    """Lagrange's weights at 0. They are cached, since most secrets have the same holders."""
    points = [holder + 1 for holder in holders]
    product = math.prod(points) % PRIME
    gaps = [math.prod([other - point or point for other in points]) for point in points]
    return np.array([product * pow(gap, -1, PRIME) % PRIME for gap in gaps])
