"""The groups that a question belongs to. Difficulty and history are both kept by group."""

from dataclasses import dataclass

import numpy as np

from fedtutor_client.records import Questions
from fedtutor_common.arrays import Array
from fedtutor_common.catalogue import UNSEEN, Catalogue

SPANS = {"chapter": 48, "page": 8, "problem": 1}
"""Problems with neighbouring ids are often written together, so runs of this many form groups."""


@dataclass(frozen=True)
class Grouping:
    """M memberships of N questions, in order. Only under skills does a question have several."""

    question: Array
    group: Array

    def keys(self, student: Array) -> Array:
        """[M] one number for each (student, group), from each question's student."""
        keys: Array = (student[self.question].astype(np.int64) << 32) + self.group
        return keys

    def mean(self, values: Array) -> Array:
        """[N, width] from [M, width], in which unknown groups count as zero."""
        values = values * (self.group != UNSEEN)[:, None]
        if not len(values) or self.question[-1] + 1 == len(values):
            return values
        sizes = np.bincount(self.question)
        means: Array = np.add.reduceat(values, np.cumsum(sizes) - sizes)
        means /= sizes[:, None]
        return means


def groupings(questions: Questions) -> dict[str, Grouping]:
    """From the broadest to the narrowest."""
    each = np.arange(len(questions))
    runs = {name: Grouping(each, _run(questions.problem, span)) for name, span in SPANS.items()}
    return {"skill": Grouping(*questions.each_skill())} | runs


def sizes(catalogue: Catalogue) -> dict[str, int]:
    """The rows of a table over each grouping."""
    last = len(catalogue.problems)
    return {"skill": catalogue.skill_rows} | {n: _run(last, span) + 1 for n, span in SPANS.items()}


def _run(problem, span: int):
    return -(-problem // span)
