"""What every statistic offers, and how a list of them becomes the sums before training."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedtutor_client.data.cohort import Cohort
from fedtutor_common.aggregation.statistics import Table
from fedtutor_common.protocol.arrays import Array, Arrays, Layout


class Statistic(ABC):
    """Tables that add up over students, and so over sites. They are summed before training.

    Example:
        >>> import numpy as np
        >>> class Headcount(Statistic):
        ...     def tables(self):
        ...         return {"students": Table((1,))}
        ...
        ...     def count(self, cohort, earlier):
        ...         return {"students": np.array([len(cohort.records.students)])}
    """

    stage = 0
    """Statistics of one stage share a sum. A later stage can build on the earlier ones' totals."""

    @abstractmethod
    def tables(self) -> dict[str, Table]:
        """Each table by name, with its shape, its bound and when a row is withheld."""

    @abstractmethod
    def count(self, cohort: Cohort, earlier: Arrays) -> Arrays:
        """The sum of each student's part, for each table. It must use no held-out outcome.

        Args:
            cohort: The answers to count. For the ledger, only those that were not sent before.
            earlier: The federation's totals from the stages before this one.
        """

    def ready(self, cohort: Cohort) -> Array:
        """[N] whether each answer can be counted now. The others wait for a later sync.

        Args:
            cohort: The answers that have not been sent.
        """
        return np.ones(len(cohort.records), bool)

    def part_of(self, student: int, cohort: Cohort, earlier: Arrays) -> Arrays:
        """One student's part of the tables, computed without any other student's answers.

        Differential privacy clips it. Override it only if that can be done faster than by `count`.

        Args:
            student: The student's index in `cohort.records.students`.
            cohort: All of the site's answers.
            earlier: As for `count`.
        """
        alone = replace(cohort, records=cohort.records.of_students(student, student + 1))
        return self.count(alone, earlier)


def layouts(statistics: Sequence[Statistic]) -> tuple[Layout, ...]:
    """One for each stage."""
    stages = range(max((statistic.stage + 1 for statistic in statistics), default=0))
    return tuple(
        {name: table.shape for name, table in tables_of(in_stage(statistics, stage)).items()}
        for stage in stages
    )


def in_stage(statistics: Sequence[Statistic], stage: int) -> list[Statistic]:
    return [statistic for statistic in statistics if statistic.stage == stage]


def tables_of(statistics: Sequence[Statistic]) -> dict[str, Table]:
    return {name: table for each in statistics for name, table in each.tables().items()}


def count_stage(
    statistics: Sequence[Statistic], stage: int, cohort: Cohort, earlier: Arrays
) -> Arrays:
    """A site's part of each table of the statistics in one `stage`."""
    parts = [statistic.count(cohort, earlier) for statistic in in_stage(statistics, stage)]
    return {name: table for part in parts for name, table in part.items()}
