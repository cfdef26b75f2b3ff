"""One student's answers and mastery estimates in one snapshot."""

from functools import cached_property

import numpy as np

from fedtutor_client.tutoring.answer_table import AnswerTable
from fedtutor_client.tutoring.phrases import format_iso_date
from fedtutor_client.tutoring.snapshot import Snapshot
from fedtutor_client.tutoring.students.alerts import StuckSkill, find_stuck_skills
from fedtutor_client.tutoring.students.levels import LEVELS, Levels, estimate_levels
from fedtutor_client.tutoring.types import Level, Mastery
from fedtutor_common.protocol.arrays import Array


class StudentEstimates:
    """One student's answers and estimates. Each estimate is computed when it is first read.

    An id that has no answers is treated as a new student.

    Args:
        snapshot: The school's current state.
        student: The student's id.
        with_progress: Also compute `progress`, which doubles the cost of computing the levels.
    """

    def __init__(self, snapshot: Snapshot, student: str, *, with_progress: bool = False) -> None:
        self.snapshot, self.id, self.course = snapshot, student, snapshot.course
        self.answers: AnswerTable = snapshot.answers_of_students([student])
        self._with_progress = with_progress

    @cached_property
    def last_answer_rows(self) -> dict[str, int]:
        """The row of the student's latest answer on each skill, in the order they began them."""
        row, skill = self.answers.skill_links
        return dict(
            zip(map(self.course.skills.__getitem__, skill.tolist()), row.tolist(), strict=True)
        )

    @cached_property
    def practised(self) -> dict[str, Mastery]:
        """The student's mastery of each skill that they have begun, in the order they began
        them."""
        return self._masteries(list(self.last_answer_rows), self._levels[0])

    def masteries(self) -> list[Mastery]:
        """Return the student's mastery of every skill of the course."""
        numbers = np.arange(1, len(self.course.skills))
        found = estimate_levels(
            self.snapshot, self.answers, numbers, np.full(len(numbers), len(self.answers))
        )
        return list(self._masteries(self.course.skills[1:], found).values())

    @cached_property
    def chances(self) -> dict[str, float]:
        """The student's chance on each skill that they have begun or may be advised to begin."""
        return dict(zip(self._skills, self._levels[0].chance.tolist(), strict=True))

    @cached_property
    def progress(self) -> Levels:
        """The student's level just after each answer, for each pair in `answers.skill_links`.

        The entry for a skill's last answer is their current level on that skill.
        """
        assert self._with_progress
        now, past = self._levels
        row, skill = self.answers.skill_links
        last = np.zeros(len(self.course.skills), np.int64)
        last[skill] = np.arange(len(row))
        last = last[self._skill_numbers[: len(self.last_answer_rows)]]
        progress = Levels(*(column.copy() for column in past))
        for column, values in zip(progress, now, strict=True):
            column[last] = values[: len(last)]
        return progress

    @cached_property
    def stuck(self) -> dict[str, StuckSkill]:
        """The skills on which the student is stuck, the latest answered first."""
        return {each.skill: each for each in find_stuck_skills(self.snapshot, self.answers)}

    def answer_rows_on_skill(self, skill: str) -> Array:
        """Return the rows of `answers` that are on `skill`."""
        row, skills = self.answers.skill_links
        rows: Array = row[skills == self.course.skill_numbers[skill]]
        return rows

    @cached_property
    def _skills(self) -> list[str]:
        return [
            *self.last_answer_rows,
            *(self.snapshot.recommendable_skills - self.last_answer_rows.keys()),
        ]

    @cached_property
    def _skill_numbers(self) -> Array:
        return np.fromiter(map(self.course.skill_numbers.__getitem__, self._skills), np.int64)

    @cached_property
    def _levels(self) -> tuple[Levels, Levels]:
        """The current level on each of `_skills`, and the level after each answer."""
        row, skill = (
            links[: None if self._with_progress else 0] for links in self.answers.skill_links
        )
        places = np.append(row + 1, np.full(len(self._skill_numbers), len(self.answers)))
        found = estimate_levels(
            self.snapshot, self.answers, np.append(skill, self._skill_numbers), places
        )
        return found.take(slice(len(row), None)), found.take(slice(len(row)))

    def _masteries(self, skills: list[str], found: Levels) -> dict[str, Mastery]:
        """Return a `Mastery` for each of `skills`, whose levels are the first entries of
        `found`."""
        own, course = self.answers, self.course
        row, skill = own.skill_links
        numbers = np.fromiter(map(course.skill_numbers.__getitem__, skills), np.int64)

        def total(values: Array | None) -> Array:
            weights = None if values is None else values[row]
            sums: Array = np.bincount(skill, weights, len(course.skills))[numbers]
            return sums

        answers, right, marks = total(None), total(own["correct"]), total(own.mark)
        exercises = solved = np.zeros(len(skills))
        if own.is_program.any():
            exercises = total(own.is_program & (own.first_try == own.earlier_answer_count))
            solved = total(own.is_program & (own.solved_at == own.earlier_answer_count))
        has_marks = self.snapshot.totals.outcomes.skills["partial_marks"][numbers] > 0
        has_marks = (has_marks | (marks != right)) & (answers > 0)
        times = own["time"].tolist()
        counts = (each.astype(np.int64) for each in (answers, right, exercises, solved))
        columns = *found.take(slice(len(skills))), *counts, np.where(has_marks, marks, -1)
        masteries, last = {}, self.last_answer_rows
        for name, chance, low, high, level, count, full, tried, done, mark in zip(
            skills, *(column.tolist() for column in columns), strict=True
        ):
            masteries[name] = Mastery(
                name,
                course.skill_name(name),
                chance,
                LEVELS[level] if count else Level.NOT_STARTED,
                count,
                full,
                low,
                high,
                tried,
                done,
                mark / count if mark >= 0 else None,
                format_iso_date(times[last[name]]) if count else None,
            )
        return masteries
