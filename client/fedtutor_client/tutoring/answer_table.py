"""An immutable table of some students' answers, with questions and skills numbered by a
`Course`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd

from fedtutor_client.answers.rows import AttemptRow
from fedtutor_client.data.records import NONE, category_codes
from fedtutor_client.data.table import Attempts
from fedtutor_client.estimation.evidence import ANSWER, Answers, float_record, marks_of, retries_of
from fedtutor_client.tutoring.course.skills import AnswerKind, Course
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import UNSEEN

NUMERIC_COLUMNS = float_record(
    "kind", "correct", "score", "compiled", "time", "moment", "retry", "first_place"
)
"""The numeric columns. `kind` is an index into `Course.kinds`. `moment` orders a student's answers:
it is the answer's time, or the time of an earlier answer if that is later. `retry` is as in
`ANSWER`. `first_place` counts the student's answers before their first try at the question."""
TEXT_COLUMNS = ("class", "code", "error", "response", "key")
_COLUMNS = {name: column for column, name in enumerate(NUMERIC_COLUMNS.names or ())}
_WIDTH = len(_COLUMNS)


@dataclass(frozen=True, eq=False)
class AnswerTable:
    """N answers, one a row. Student s has rows `starts[s]` to `starts[s + 1]`, in time order.

    Answers with the same time, such as those of a quiz, are in the order of their problems' ids. So
    the order in which they arrived does not matter.
    """

    course: Course
    students: Sequence[str]
    starts: Array
    matrix: Array
    """[N, fields of `NUMERIC_COLUMNS`]"""
    texts: Array
    """[N, `TEXT_COLUMNS`], with None for a blank."""

    @classmethod
    def sorted(
        cls, course: Course, students: Sequence[str], student: Array, matrix: Array, texts: Array
    ) -> "AnswerTable":
        """Build a table from unsorted rows. A student's tries at one problem must be in order.

        Args:
            course: The course that numbers the questions and skills.
            students: The students' ids.
            student: [N] each row's index into `students`.
            matrix: [N, fields of `NUMERIC_COLUMNS`]. This method computes `retry` and
                `first_place`.
            texts: [N, `TEXT_COLUMNS`].
        """
        numbers = matrix.view(NUMERIC_COLUMNS)[:, 0]
        kind = numbers["kind"].astype(np.int64)
        question, skill_set = course.question_of_kind[kind], course.skill_set_of_kind[kind]
        tie = np.where(question == UNSEEN, -1.0 - skill_set, question)
        order = np.lexsort(
            (np.where(np.isnan(numbers["time"]), np.inf, tie), numbers["moment"], student)
        )
        student, question, matrix = student[order], question[order], matrix[order]
        starts = student.searchsorted(np.arange(len(students) + 1))
        numbers, place = (
            matrix.view(NUMERIC_COLUMNS)[:, 0],
            np.arange(len(student)) - starts[student],
        )
        pairs = np.where(
            question == UNSEEN, -1 - np.arange(len(student)), (student << 32) + question
        )
        _, first, effort = np.unique(pairs, return_index=True, return_inverse=True)
        numbers["first_place"] = place[first][effort]
        numbers["retry"] = retries_of(student, question, np.ones(len(student), bool))
        return cls(course, students, starts, matrix, texts[order])

    @classmethod
    def concatenate(cls, course: Course, tables: Iterable["AnswerTable"]) -> "AnswerTable":
        """Concatenate tables that have one student each."""
        tables = list(tables)
        if len(tables) == 1:
            return tables[0]
        return cls(
            course,
            [table.students[0] for table in tables],
            np.cumsum([0, *(len(table.matrix) for table in tables)]),
            np.concatenate([np.empty((0, _WIDTH)), *(table.matrix for table in tables)]),
            np.concatenate(
                [np.empty((0, len(TEXT_COLUMNS)), object), *(table.texts for table in tables)]
            ),
        )

    def by_student(self) -> Iterator[tuple[str, "AnswerTable"]]:
        """Yield the id of each student who has answers, with a table of only their answers."""
        for student, (first, end) in zip(
            self.students, pairwise(self.starts.tolist()), strict=True
        ):
            if first < end:
                parts = self.matrix[first:end], self.texts[first:end]
                yield (
                    student,
                    AnswerTable(self.course, [student], np.array([0, end - first]), *parts),
                )

    def renumbered(self, course: Course) -> "AnswerTable":
        """Return the same answers numbered by `course`, which must have all of their kinds."""
        numbers = np.array([course.kind_numbers.get(kind, NONE) for kind in self.course.kinds])
        matrix = self.matrix.copy()
        matrix.view(NUMERIC_COLUMNS)["kind"][:, 0] = numbers[self.kind] if len(self) else ()
        return AnswerTable(course, self.students, self.starts, matrix, self.texts)

    def with_changes(
        self, added: Sequence[AttemptRow], replaced: Mapping[str, Sequence[AttemptRow]]
    ) -> "AnswerTable":
        """Return a new table with the changes. The course must have the kind of every new row.

        Args:
            added: New answers, in any order.
            replaced: By student, a whole history that replaces all of their answers.
        """
        students = [*dict.fromkeys([*self.students, *(row.student for row in added), *replaced])]
        number = {student: place for place, student in enumerate(students)}
        rows = [row for row in added if row.student not in replaced]
        rows += [row for history in replaced.values() for row in history]
        kinds, fields = self.course.kind_numbers, np.empty((len(rows), _WIDTH))
        given = [(kinds[AnswerKind.of(r)], r.correct, r.score, r.compiled, r.time) for r in rows]
        fields[:, :5] = np.array(given, np.float64).reshape(-1, 5)
        new = fields.view(NUMERIC_COLUMNS)[:, 0]
        new["moment"] = np.fmax(new["time"], -np.inf)
        end = len(rows)
        for history in reversed([*replaced.values()]):
            own = new["moment"][end - len(history) : end]
            own[:], end = np.maximum.accumulate(own), end - len(history)
        written = [(r.class_, r.code, r.error, r.response, r.key) for r in rows]
        texts = np.array(written, object).reshape(-1, len(TEXT_COLUMNS))
        kept = np.array([student not in replaced for student in self.students], bool)[self.student]
        return AnswerTable.sorted(
            self.course,
            students,
            np.append(self.student[kept], np.array([number[r.student] for r in rows], np.int64)),
            np.concatenate([self.matrix[kept], fields]),
            np.concatenate([self.texts[kept], texts]),
        )

    def __len__(self) -> int:
        return len(self.matrix)

    def __getitem__(self, field: str) -> Array:
        """Return the [N] column with this name, from `NUMERIC_COLUMNS` or `TEXT_COLUMNS`."""
        if field in TEXT_COLUMNS:
            return self.texts[:, TEXT_COLUMNS.index(field)]
        return self.matrix[:, _COLUMNS[field]]

    @cached_property
    def student(self) -> Array:
        """[N] each row's index into `students`."""
        return np.repeat(np.arange(len(self.students)), self.starts[1:] - self.starts[:-1])

    @cached_property
    def earlier_answer_count(self) -> Array:
        """[N] how many answers the student gave before this one."""
        place: Array = np.arange(len(self)) - self.starts[self.student]
        return place

    @cached_property
    def kind(self) -> Array:
        return self["kind"].astype(np.int64)

    @cached_property
    def question(self) -> Array:
        question: Array = self.course.question_of_kind[self.kind]
        return question

    @cached_property
    def is_program(self) -> Array:
        is_program: Array = self.course.is_program[self.question]
        return is_program

    @cached_property
    def mark(self) -> Array:
        return marks_of(self["correct"], self["score"], self.is_program)

    @cached_property
    def first_try(self) -> Array:
        """[N] the row of the student's first try at the same question."""
        rows: Array = self.starts[self.student] + self["first_place"].astype(np.int64)
        return rows

    @cached_property
    def solved_at(self) -> Array:
        """[N] the row of the student's first right answer to the same question, or N."""
        solved_at, right = np.full(len(self), len(self)), np.flatnonzero(self["correct"])
        np.minimum.at(solved_at, self.first_try[right], right)
        rows: Array = solved_at[self.first_try]
        return rows

    @cached_property
    def skill_links(self) -> tuple[Array, Array]:
        """(row, skill) for every skill of every answer, in the order of the rows."""
        skills = self.course.skill_sets[self.course.skill_set_of_kind[self.kind]]
        row, slot = np.nonzero(skills > UNSEEN)
        return row, skills[row, slot]

    @cached_property
    def submissions(self) -> Answers:
        """Every answer, as the estimator reads it."""
        rows = np.zeros(len(self), ANSWER)
        rows["question"], rows["skill_set"] = (
            self.question,
            self.course.skill_set_of_kind[self.kind],
        )
        rows["mark"], rows["time"], rows["retry"] = self.mark, self["time"], self["retry"]
        return Answers(rows, self.starts, self.course.skill_sets)

    @cached_property
    def outcome_rows(self) -> Array:
        """The numbers of the rows that `outcomes` keeps."""
        return np.flatnonzero(~self.is_program | (self["retry"] == NONE))

    @cached_property
    def outcomes(self) -> Answers:
        """Like `submissions`, but a programming exercise counts once for each student. Its row is
        that of the first try, and its mark is whether the student ever solved it."""
        if not self.is_program.any():
            return self.submissions
        kept = self.outcome_rows
        rows = self.submissions.rows[kept]
        rows["mark"] = np.where(self.is_program, self.solved_at < len(self), self.mark)[kept]
        return Answers(rows, kept.searchsorted(self.starts), self.course.skill_sets)

    @cached_property
    def student_problem_rows(self) -> pd.DataFrame:
        """One row for each student and problem, and for each answer that names no problem. The
        index is the row of the first try.

        `first` and `solved` say whether the first answer and any answer were right. `tries` counts
        up to the first right one. `credit` is the first mark, but for a program it is `solved`.
        `best` is the highest mark, and `place` counts the student's earlier answers.
        """
        first, best = np.flatnonzero(self["retry"] == NONE), np.zeros(len(self))
        np.maximum.at(best, self.first_try, self.mark)
        counted, solved = np.arange(len(self)) <= self.solved_at, self.solved_at[first] < len(self)
        columns = {
            "student": self.student[first],
            "question": self.question[first],
            "first": self["correct"][first] > 0,
            "solved": solved,
            "tries": np.bincount(self.first_try[counted], minlength=len(self))[first],
            "credit": np.where(self.is_program[first], solved, self.mark[first]),
            "best": best[first],
            "time": self["time"][first],
            "place": self.earlier_answer_count[first],
        }
        return pd.DataFrame(columns, first, copy=False)


def distinct_answer_kinds(attempts: Attempts) -> tuple[list[AnswerKind], Array]:
    """Return the distinct kinds of answer, and each row's index into that list."""
    frame, cells = attempts.frame, ("problem", "skills", "assignment")
    has_code = (category_codes(frame, "code") != NONE) | (category_codes(frame, "error") != NONE)
    if "compiled" in frame:
        has_code |= frame["compiled"].notna().to_numpy()
    kind = has_code.astype(np.int64)
    for name in cells:
        kind = pd.factorize(kind * (len(attempts.ids(name)) + 1) + category_codes(frame, name) + 1)[
            0
        ]
    example = np.empty(kind.max(initial=NONE) + 1, np.int64)
    example[kind] = np.arange(len(kind))
    columns = (*(_texts(attempts, name)[example] for name in cells), has_code[example].tolist())
    return list(map(AnswerKind._make, zip(*columns, strict=True))), kind


def answer_table_from_attempts(attempts: Attempts, course: Course, kind: Array) -> AnswerTable:
    """Convert `attempts` to an `AnswerTable`. `kind` is each row's index into `course.kinds`."""
    frame, student = attempts.frame, category_codes(attempts.frame, "student").astype(np.int64)
    matrix = np.full((len(frame), _WIDTH), np.nan)
    numbers = matrix.view(NUMERIC_COLUMNS)[:, 0]
    numbers["kind"] = kind
    for name in frame.columns.intersection(["correct", "score", "compiled", "time"]):
        numbers[name] = frame[name].to_numpy(np.float64, na_value=np.nan)
    numbers["moment"] = pd.Series(np.fmax(numbers["time"], -np.inf)).groupby(student).cummax()
    texts = np.column_stack([_texts(attempts, name) for name in TEXT_COLUMNS])
    return AnswerTable.sorted(course, attempts.ids("student"), student, matrix, texts)


def _texts(attempts: Attempts, name: str) -> Array:
    texts: Array = np.array([*attempts.ids(name), None], object)[
        category_codes(attempts.frame, name)
    ]
    return texts
