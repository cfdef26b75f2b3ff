"""The default model: counted difficulty and running summaries of a history, read by a small net.

Counts add up across sites exactly, where averaging a learned table of problems would blur it. They
also go on growing at the school between runs, so a new question is learned from its first answers.
"""

import copy
from collections.abc import Sequence

import numpy as np

from fedtutor_client.data.cohort import Cohort
from fedtutor_client.models.carrying import NEW, earlier_rows
from fedtutor_client.models.tutor import knowledge
from fedtutor_client.models.tutor.depth import Depth
from fedtutor_client.models.tutor.examples import Windows
from fedtutor_client.models.tutor.groups import run_of
from fedtutor_client.models.tutor.network import Network
from fedtutor_client.models.tutor.statistic import Difficulty
from fedtutor_client.models.tutor.tracker import SchoolTracker
from fedtutor_client.models.tutor.upgrade import from_version_1
from fedtutor_client.statistics.contract import Statistic
from fedtutor_common.protocol.arrays import Array, Arrays
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.modelfile import ModelFile

PRIVATE_NOISE = 15
"""Under a budget, a problem's row of this many answers counts half beside the school's own."""


class Tutor(Network):
    @classmethod
    def upgraded(cls, stored: ModelFile) -> ModelFile:
        return from_version_1(stored)

    def moves_from(self, earlier: Catalogue, parameter: str) -> tuple[Array, int] | None:
        """New problems shift the runs. Each takes the row that its middle known problem had."""
        if parameter != "neighbours.weight":
            return super().moves_from(earlier, parameter)
        before, name = (
            earlier_rows(self.catalogue.problem_index, earlier.problem_index),
            "far neighbours",
        )
        known, rows = np.flatnonzero(before != NEW), np.full(self.neighbours.num_embeddings, NEW)
        found, first, size = np.unique(run_of(known, name), True, return_counts=True)
        rows[found] = run_of(before[known[first + size // 2]], name)
        return rows, run_of(len(earlier.problems), name) + 1

    def needed_statistics(self) -> Sequence[Statistic]:
        return [Difficulty(self.catalogue), Depth()]

    def kept_statistics(self, cohort: Cohort) -> Arrays:
        """The other schools' counts. The school adds its own from its answers as they are then."""
        if cohort.bounded_part:
            others = knowledge.without(self.statistics, cohort.bounded_part)
            return others | {"problem": knowledge.discounted(others["problem"], PRIVATE_NOISE)}
        holds_own = any(cohort.counted) or self.answers_until is not None
        if not holds_own or cohort.isolated or knowledge.FROZEN in self.statistics:
            return self.statistics
        return knowledge.without(self.statistics, Difficulty(self.catalogue).count(cohort, {}))

    def leaning_to(self, cohort: Cohort, share: float) -> tuple["Tutor", Windows]:
        """A problem is easier at a school that has just taught it, which only its counts show."""
        twin, kept = copy.copy(self), self.kept_statistics(cohort)
        twin.statistics = kept | {name: (1 - share) * kept[name] for name in ("skill", "problem")}
        return twin, Windows(twin, cohort, twin.statistics)

    def examples(self, cohort: Cohort) -> Windows:
        return Windows(self, cohort, self.kept_statistics(cohort))

    def tracker(self) -> SchoolTracker:
        return SchoolTracker(self)
