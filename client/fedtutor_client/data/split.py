"""Which students, or (student, skill) pairs, train, validate and test."""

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
    """The same 64 bits in every process, on every machine."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


@dataclass(frozen=True)
class Split:
    """80:10:10 by default. It ignores the seed, so nobody changes role from one run to the next."""

    fold: int = 0
    folds: int = 10
    fixed: Mapping[str, Role] | None = None
    """Roles by student id, which take the place of the hash for the students listed."""

    @cached_property
    def digest(self) -> str | None:
        """Of the fixed roles, which can change between two runs. The others cannot."""
        roles = [(student, int(role)) for student, role in sorted((self.fixed or {}).items())]
        return f"{stable_hash(repr(roles)):016x}" if roles else None

    def of_students(self, students: Iterable[str]) -> Array:
        students = list(students)
        roles = self.by_hash(students)
        if self.fixed is not None:
            roles[:] = [self.fixed.get(s, role) for s, role in zip(students, roles, strict=True)]
        return roles

    def by_hash(self, keys: Iterable[str]) -> Array:
        hashes = np.fromiter(map(stable_hash, keys), np.uint64)
        rest, fold = np.divmod(hashes, np.uint64(self.folds))
        roles = np.select([fold == self.fold, rest % 9 == 0], [Role.TEST, Role.VALIDATION])
        return roles.astype(np.int8)
