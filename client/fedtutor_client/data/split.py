"""Assigns students, or (student, skill) pairs, to training, validation and test."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from fedtutor_common.protocol.arrays import Array


class Role(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2


def stable_hash(text: str) -> int:
    """Return a 64-bit hash that is the same in every process and on every machine."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


@dataclass(frozen=True)
class Split:
    """Assigns roles by a hash of the id: by default 80% train, 10% validate and 10% test.

    It does not use the run's seed, so nobody changes role from one run to the next.
    """

    fold: int = 0
    """Which of the `folds` is the test set."""
    folds: int = 10
    fixed: Mapping[str, Role] | None = None
    """Roles by student id, which take the place of the hash for the students listed."""

    @cached_property
    def digest(self) -> str | None:
        """A hash of the fixed roles, or None if there are none.

        Only the fixed roles can change between two runs.
        """
        roles = [(student, int(role)) for student, role in sorted((self.fixed or {}).items())]
        return f"{stable_hash(repr(roles)):016x}" if roles else None

    def of_students(self, students: Iterable[str]) -> Array:
        """Return each student's `Role`: the fixed one if there is one, or else by hash."""
        students = list(students)
        roles = self.by_hash(students)
        if self.fixed is not None:
            roles[:] = [self.fixed.get(s, role) for s, role in zip(students, roles, strict=True)]
        return roles

    def by_hash(self, keys: Iterable[str]) -> Array:
        """Return the `Role` that each key's hash gives, ignoring the fixed roles."""
        hashes = np.fromiter(map(stable_hash, keys), np.uint64)
        rest, fold = np.divmod(hashes, np.uint64(self.folds))
        roles = np.select([fold == self.fold, rest % 9 == 0], [Role.TEST, Role.VALIDATION])
        return roles.astype(np.int8)
