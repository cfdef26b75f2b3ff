"""Sums over a school's students. Every sum is exact, so students can be subtracted and added again
in any order, with the same result as summing everyone afresh."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedtutor_client.answers.rows import FirstResourceUse
from fedtutor_client.data.records import NONE
from fedtutor_client.estimation.evidence import Evidence
from fedtutor_client.estimation.filter import add_evidence
from fedtutor_client.tutoring.answer_table import AnswerTable
from fedtutor_client.tutoring.course import prerequisites
from fedtutor_client.tutoring.course.order import first_answers_on_units, rank_sums
from fedtutor_client.tutoring.course.resources import ResourceLibrary, ResourceOutcome
from fedtutor_client.tutoring.course.skills import Course
from fedtutor_common.protocol.arrays import Array


@dataclass(frozen=True)
class Totals:
    answers: Array
    """[kinds] the number of answers of each kind."""
    outcomes: Evidence
    """The evidence summed from `AnswerTable.outcomes`."""
    submissions: Evidence
    """The evidence summed from `AnswerTable.submissions`. At a school without programming
    exercises, it is the same object as `outcomes`."""
    ranks: Array
    """See `rank_sums`."""
    before: Array
    """[compared skills, compared skills, 1] how many students began one skill before another."""
    pairs: Array
    """Like `before`, with sums of the students' results too. It uses only the answers that have one
    skill. See `add_pairs`."""
    resource_results: Counter[ResourceOutcome]

    @classmethod
    def empty(cls, course: Course) -> "Totals":
        evidence, compared = (
            Evidence.empty(len(course.skills), len(course.problems)),
            course.pairwise_compared_skills,
        )
        return cls(
            np.zeros(len(course.kinds), np.int64),
            evidence,
            evidence.copy() if course.is_program.any() else evidence,
            np.zeros((len(course.skills), 3)),
            np.zeros((len(compared), len(compared), 1)),
            np.zeros((len(compared), len(compared), prerequisites.SUMS_PER_SKILL_PAIR)),
            Counter(),
        )

    def copy(self) -> "Totals":
        outcomes = self.outcomes.copy()
        return Totals(
            self.answers.copy(),
            outcomes,
            outcomes if self.submissions is self.outcomes else self.submissions.copy(),
            self.ranks.copy(),
            self.before.copy(),
            self.pairs.copy(),
            self.resource_results.copy(),
        )

    def add(
        self,
        table: AnswerTable,
        uses: Mapping[str, Sequence[FirstResourceUse]],
        library: ResourceLibrary,
        sign: int,
    ) -> None:
        """Add or subtract some students, in place. A snapshot's totals must be copied first.

        Args:
            table: All the answers of those students.
            uses: By student, the resources that they have used.
            library: The school's resources.
            sign: 1 to add, or -1 to subtract.
        """
        if not len(table):  # An empty school then starts without compiling anything.
            return
        course = table.course
        self.answers[:] += sign * np.bincount(table.kind, minlength=len(self.answers))
        add_evidence(self.outcomes, table.outcomes, float(sign))
        if self.submissions is not self.outcomes:
            add_evidence(self.submissions, table.submissions, float(sign))

        row, skill = table.skill_links
        student, begun, place = first_answers_on_units(
            table.student[row], skill, table.earlier_answer_count[row]
        )
        self.ranks[:] += sign * rank_sums(student, begun, place, len(self.ranks))
        column = np.full(len(course.skills), NONE)
        column[course.pairwise_compared_skills] = np.arange(len(course.pairwise_compared_skills))
        kept = column[begun] != NONE
        nothing = np.zeros(kept.sum())
        prerequisites.add_pairs(
            self.before, student[kept], column[begun[kept]], nothing, float(sign)
        )

        # Skip answers with several skills, which would make those skills look related. Skip topics
        # too, since they have no prerequisites.
        is_alone = np.bincount(row)[row] == 1
        kept = is_alone & (column[skill] != NONE) & course.may_have_prerequisites[skill]
        results = prerequisites.early_results(
            table.student[row[kept]], column[skill[kept]], table.mark[row[kept]]
        )
        prerequisites.add_pairs(self.pairs, *results, float(sign))

        for name, own in table.by_student() if not uses.keys().isdisjoint(table.students) else ():
            for result in library.results(own, uses.get(name, ())):
                self.resource_results[result] += sign
