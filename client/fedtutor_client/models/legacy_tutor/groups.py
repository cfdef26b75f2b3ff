"""The groups that a question belongs to. Counts and histories are both kept by group."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from fedtutor_client.data.records import EncodedQuestions
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import UNSEEN

SPANS = {"far neighbours": 48, "neighbours": 8, "problem": 1}
"""Problems with neighbouring ids are often written together, so runs of this many form groups."""
GROUP_BITS = 32
MOST_GROUPS = 2**28
"""In one table. Groups that are hashed spread over all of them."""

Index = TypeVar("Index", int, Array)


@dataclass(frozen=True)
class Grouping:
    """M memberships of N questions, in order. Every question has at least one."""

    question: Array
    group: Array

    @classmethod
    def one_each(cls, group: Array) -> "Grouping":
        return cls(np.arange(len(group)), group)

    def keys(self, student: Array) -> Array:
        """[M] one number for each (student, group), from each question's student."""
        keys: Array = (student[self.question].astype(np.int64) << GROUP_BITS) + self.group
        return keys

    def mean(self, values: Array) -> Array:
        """[N, width] from [M, width], in which unknown groups count as zero."""
        known: Array = values * (self.group != UNSEEN)[:, None]
        if not len(known) or self.question[-1] + 1 == len(known):
            return known
        sizes = np.bincount(self.question)
        means: Array = np.add.reduceat(known, np.cumsum(sizes) - sizes)
        means /= sizes[:, None]
        return means


def groupings(questions: EncodedQuestions) -> dict[str, Grouping]:
    """From the broadest to the narrowest."""
    runs = {name: Grouping.one_each(run_of(questions.problem, name)) for name in SPANS}
    return {"skill": Grouping(*questions.each_skill())} | runs


def run_of(problem: Index, name: str) -> Index:
    return -(-problem // SPANS[name])


def hashed(problem: Array, detail: Array, rows: int) -> Array:
    """A group for each (problem, detail), and `UNSEEN` where either is zero."""
    mixed = problem.astype(np.uint64) * np.uint64(2**43 + 1) + detail.astype(np.uint64)
    for _ in range(2):
        mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(0x9E3779B97F4A7C15)
    group = 1 + (mixed >> np.uint64(32)).astype(np.int64) % (rows - 1)
    return np.where((problem != UNSEEN) & (detail != 0), group, UNSEEN)


def keys_of(student: int) -> tuple[int, int]:
    """The range of `Grouping.keys` that is one student's."""
    return student << GROUP_BITS, (student + 1) << GROUP_BITS
