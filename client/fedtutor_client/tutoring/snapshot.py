"""A school's state at one moment. It never changes, so any thread may read it without a lock."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from heapq import nlargest
from itertools import chain, compress

import numpy as np

from fedtutor_client.answers.rows import AttemptRow, FirstResourceUse
from fedtutor_client.data.table import Attempts
from fedtutor_client.estimation.evidence import Evidence
from fedtutor_client.estimation.ledger_evidence import LedgerEvidence
from fedtutor_client.tutoring.answer_table import (
    AnswerTable,
    answer_table_from_attempts,
    distinct_answer_kinds,
)
from fedtutor_client.tutoring.classes.class_lists import ClassListEdits
from fedtutor_client.tutoring.classes.membership import LatestClass, Membership, latest_classes_in
from fedtutor_client.tutoring.course import prerequisites
from fedtutor_client.tutoring.course.lists import SchoolLists
from fedtutor_client.tutoring.course.order import course_order
from fedtutor_client.tutoring.course.prerequisites import Hypothesis
from fedtutor_client.tutoring.course.resources import ResourceLibrary
from fedtutor_client.tutoring.course.skills import AnswerKind, Course, CourseInputs
from fedtutor_client.tutoring.questions.flags import Suspicions, suspicions
from fedtutor_client.tutoring.questions.keys import LikelyKey, likely_keys
from fedtutor_client.tutoring.questions.responses import group_responses, stated_keys
from fedtutor_client.tutoring.questions.thirds import rest_scores, thirds
from fedtutor_client.tutoring.totals import Totals
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.modelfile import ModelInfo
from fedtutor_common.protocol.syncs import OPTIONS

MOST_SKILLS_OFFERED = 500

ResourceUsesByStudent = Mapping[str, Sequence[FirstResourceUse]]


@dataclass(frozen=True)
class SnapshotInputs:
    """All of a snapshot's inputs except the school's answers.

    Args:
        sources: The inputs from which the course is built.
        lists: The school's resources and roster, without erased students.
        model: The description of the model in use, if there is one.
        trained_with: A function that returns that model's evidence on a course's skills and
            problems.
        ledger: The other schools' evidence from the last sync.
        courses: Each student's classes at the platforms that the school follows.
        class_lists: Teachers' changes to who is in their classes.
    """

    sources: CourseInputs
    lists: SchoolLists
    model: ModelInfo | None
    trained_with: Callable[[Course], Evidence]
    ledger: LedgerEvidence
    courses: Mapping[str, frozenset[str]]
    class_lists: ClassListEdits

    def other_schools_evidence(self, course: Course) -> Evidence:
        """Return the other schools' evidence on the course, from the model and the ledger."""
        problems = [course.as_model_question(each.cell, None)[0] or "" for each in course.problems]
        base = self.trained_with(course)
        return self.ledger.laid_over(base, course.skills, problems, course.ledger_ids())

    @cached_property
    def roster(self) -> dict[str, frozenset[str]] | None:
        """Each student's classes on the school's roster, or None if it gives no classes."""
        listed = defaultdict(set)
        for student, name in self.lists.classes:
            listed[student].add(name)
        return {student: frozenset(own) for student, own in listed.items()} or None


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A school's state. It depends on the answers and the settings, not on the order of arrival.

    Args:
        federation: The other schools' evidence on the course's skills and problems.
        tables: By student, their answers.
        uses: By student, the resources that they have used.
        seats: By student, the class that their answers named last.
        names: Students' names by id, from the export and the platforms.
    """

    setting: SnapshotInputs
    course: Course
    federation: Evidence
    library: ResourceLibrary
    tables: Mapping[str, AnswerTable]
    uses: ResourceUsesByStudent
    seats: Mapping[str, LatestClass]
    totals: Totals
    names: Mapping[str, str]

    @classmethod
    def of(
        cls, setting: SnapshotInputs, attempts: Attempts, names: Mapping[str, str]
    ) -> "Snapshot":
        kinds, kind = distinct_answer_kinds(attempts)
        table = answer_table_from_attempts(attempts, Course(setting.sources, kinds), kind)
        return cls._of_table(setting, table, {}, names)

    @classmethod
    def _of_table(
        cls,
        setting: SnapshotInputs,
        table: AnswerTable,
        uses: ResourceUsesByStudent,
        names: Mapping[str, str],
    ) -> "Snapshot":
        course = table.course
        library, totals = ResourceLibrary(setting.lists.resources, course), Totals.empty(course)
        totals.add(table, uses, library, 1)
        tables, federation = dict(table.by_student()), setting.other_schools_evidence(course)
        return cls(
            setting,
            course,
            federation,
            library,
            tables,
            uses,
            latest_classes_in(table),
            totals,
            names,
        )

    def rebuilt(self, setting: SnapshotInputs, more_kinds: Iterable[AnswerKind] = ()) -> "Snapshot":
        """Return a snapshot recomputed from all the answers, for when the course has changed.

        Args:
            setting: The new snapshot's inputs.
            more_kinds: Kinds of answer that the course must have, besides those already answered.
        """
        kinds = [*compress(self.course.kinds, self.totals.answers), *more_kinds]
        table = self.answers_of_students(self.tables).renumbered(Course(setting.sources, kinds))
        return self._of_table(setting, table, self.uses, self.names)

    def with_changes(
        self,
        added: Sequence[AttemptRow],
        replaced: Mapping[str, Sequence[AttemptRow]],
        new_uses: ResourceUsesByStudent,
    ) -> "Snapshot":
        """Return a snapshot with these changes.

        Each affected student's old answers are subtracted from the totals, and their current
        answers are added.

        Args:
            added: New answers, in any order.
            replaced: By student, a whole history that replaces all of their answers.
            new_uses: All the resource uses of each student who has a new one.
        """
        kinds = (
            set(map(AnswerKind.of, chain(added, *replaced.values())))
            - self.course.kind_numbers.keys()
        )
        known = self.rebuilt(self.setting, kinds) if kinds else self
        students = {*replaced, *new_uses, *(row.student for row in added)}
        old, uses = known.answers_of_students(students), {**self.uses, **new_uses}
        new, totals = old.with_changes(added, replaced), known.totals.copy()
        totals.add(old, self.uses, known.library, -1)
        totals.add(new, uses, known.library, 1)
        tables, seats = dict(known.tables), dict(known.seats)
        for student in students:
            tables.pop(student, None)
            seats.pop(student, None)
        tables.update(new.by_student())
        seats.update(latest_classes_in(new))
        uses = {student: own for student, own in uses.items() if own} if new_uses else uses
        changed = replace(known, tables=tables, uses=uses, seats=seats, totals=totals)
        return changed if totals.answers.all() else changed.rebuilt(self.setting)

    def answers_of_students(self, students: Collection[str]) -> AnswerTable:
        """Return the answers of `students`. A student without answers is left out."""
        return AnswerTable.concatenate(self.course, filter(None, map(self.tables.get, students)))

    @cached_property
    def all_answers(self) -> AnswerTable:
        """The answers of all the school's students."""
        return self.answers_of_students(sorted(self.tables))

    @cached_property
    def membership(self) -> Membership:
        active = self.tables.keys() | self.uses.keys()
        setting = self.setting
        return Membership(active, self.seats, setting.roster, setting.courses, setting.class_lists)

    def name_of(self, student: str) -> str | None:
        given = self.setting.class_lists.names.get(student) or self.setting.lists.names.get(student)
        return given or self.names.get(student)

    @cached_property
    def federation_outcomes(self) -> Evidence:
        """The other schools' evidence, without that on programming exercises and their skills.

        Other schools count only the first try at an exercise, so their evidence does not show
        whether it was solved in the end.
        """
        if not self.course.is_program.any():
            return self.federation
        evidence, (problem, skill) = self.federation.copy(), self.course.problem_skill_pairs
        evidence.questions[self.course.is_program] = 0
        evidence.skills[skill[self.course.is_program[problem]]] = 0
        evidence.overall[:] = 0
        return evidence

    @cached_property
    def suspicions(self) -> Suspicions:
        """The signs, from the marks alone, that each problem is miskeyed, broken or too hard."""
        return suspicions(self.totals.outcomes, self.federation_outcomes, self.course)

    @cached_property
    def top_and_bottom_third_marks(self) -> Array:
        """[2, problems] the mean mark of the strongest third of students, and of the weakest."""
        return thirds(self.all_answers, self._rest_scores)

    @cached_property
    def _rest_scores(self) -> Array:
        return rest_scores(self.all_answers, self.suspicions.is_unflagged)

    @cached_property
    def option_counts(self) -> dict[int, Array]:
        """By problem number, how often students at the other schools chose each option."""
        ledger, course = self.setting.ledger, self.course
        if not ledger.ids(OPTIONS):
            return {}
        other_ids = course.ledger_ids()
        asked = (course.as_model_question(each.cell, None)[0] or "" for each in course.problems)
        rows = (ledger.option_counts(other_ids.get(id, (id,))) for id in asked)
        return {number: row for number, row in enumerate(rows) if row is not None}

    @cached_property
    def answer_keys(self) -> dict[int, list[str]]:
        """By problem number, the answer keys that its answers state, the commonest first."""
        return stated_keys(self.all_answers)

    @cached_property
    def likely_keys(self) -> dict[int, LikelyKey]:
        """By problem number, a response that seems to be right although it is not the key.

        The evidence must be convincing, unless the marks alone already make the question suspect.
        """
        if not (groups := group_responses(self.all_answers)):
            return {}
        groups = {n: own for n, own in groups.items() if len(self.answer_keys.get(n, ())) <= 1}
        for problem in self.course.sources.export.edits.dismissed:
            groups.pop(self.course.number_of(problem), None)
        found = likely_keys(groups, self._rest_scores, self.federation_outcomes.questions)
        is_fair = self.suspicions.is_unflagged
        return {n: key for n, key in found.items() if key.is_convincing or not is_fair[n]}

    @cached_property
    def is_faulty(self) -> Array:
        """[problems] whether it looks miskeyed or broken, and not merely hard."""
        (strong, weak), suspicions = self.top_and_bottom_third_marks, self.suspicions
        is_faulty: Array = suspicions.is_broken | (suspicions.wrong_key > 0) & (strong <= weak)
        is_faulty[[*self.likely_keys]] = True
        return is_faulty

    @cached_property
    def has_partial_marks(self) -> Array:
        """[problems] whether any first try has a mark between none and full."""
        has_marks: Array = self.totals.outcomes.questions["partial_marks"] > 0
        return has_marks

    @cached_property
    def skill_positions(self) -> dict[str, int]:
        """The place in the course of each skill that has been answered, from 0."""
        skills = self.course.skills
        in_order = course_order(self.totals.ranks, len(self.tables), skills)
        return {skills[number]: place for place, number in enumerate(in_order)}

    @cached_property
    def hypotheses(self) -> list[Hypothesis]:
        """Inferred prerequisites, the strongest first. Empty if the curriculum has any."""
        skills = [
            self.course.skills[number] for number in self.course.pairwise_compared_skills.tolist()
        ]
        return prerequisites.infer_prerequisites(self.totals.pairs, skills)

    @cached_property
    def prerequisites(self) -> dict[str, tuple[str, ...]]:
        """Each skill's direct prerequisites, stated or inferred."""
        needs = dict(self.course.stated_prerequisites)
        for link in self.hypotheses:
            needs[link.skill] = (*needs.get(link.skill, ()), link.prerequisite)
        return needs

    @cached_property
    def recommendable_skills(self) -> set[str]:
        """The skills that a student may be advised to start.

        If the course has over `MOST_SKILLS_OFFERED`, they are limited to the skills that the most
        students have begun, and all prerequisites.
        """
        numbers, begun = self.course.skill_numbers, self.totals.ranks[:, 0].tolist()
        usual = nlargest(MOST_SKILLS_OFFERED, numbers, key=lambda skill: begun[numbers[skill]])
        return {*usual, *chain(*self.prerequisites.values())} & numbers.keys()

    @cached_property
    def exercise_counts(self) -> Array:
        """[skills] how many programming exercises on the skill were tried and are not suspect."""
        problem, skill = self.course.problem_skill_pairs
        is_tried = self.totals.outcomes.questions["first_tries"] > 0
        counts = self.course.is_program & is_tried & self.suspicions.is_unflagged
        return np.bincount(skill, counts[problem], len(self.course.skills))
