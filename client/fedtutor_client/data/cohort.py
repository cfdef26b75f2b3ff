"""A site's records together with its students' roles."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from fedtutor_client.data.records import Records
from fedtutor_client.data.split import Split
from fedtutor_common.protocol.arrays import Array, Arrays


@dataclass(frozen=True)
class Cohort:
    """A site's records, as one run sees them."""

    records: Records
    split: Split
    counted: tuple[bool, ...] = ()
    """For each sum of statistics so far, whether it includes this site's exact counts.

    Only then can a student be left out of a statistic by subtraction.
    """
    cache: Path | None = None
    """A folder for work that later runs can use again."""
    isolated: bool = False
    """Whether a student's examples must depend on no other student here, as under DP-SGD."""
    bounded_part: Arrays | None = None
    """Under differential privacy, what the site added to the totals, before its noise."""
    whole: tuple[Records, Array] | None = None
    """If `records` is a subset: all the site's records, and the subset's rows among them.

    A statistic may read from these what a student was asked before, but never the outcomes.
    """

    def only(self, rows: Array) -> "Cohort":
        """Return the cohort with only the answers at `rows`, which must be in ascending order."""
        return replace(self, records=self.records.take(rows), whole=(self.records, rows))

    @cached_property
    def roles(self) -> Array:
        """[students] each student's `Role`."""
        return self.split.of_students(self.records.students)
