"""All of a school's answers as one table of numbers, for what is worked out across students."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from fedtutor_client.answers.rows import Question, Row
from fedtutor_client.data.records import NONE, codes
from fedtutor_client.data.table import Attempts
from fedtutor_common.protocol.arrays import Array

_NUMBERS = {"student": "int32", "item": "int32", "correct": "bool", "time": "float64"}
_PROGRAMS = {"score": "float32", "compiled": "float32", "code": "object", "error": "object"}


class Item(NamedTuple):
    """A problem, or all the answers that name the same skills and no problem."""

    problem: str | None
    tags: str | None
    assignment: str | None
    is_program: bool


@dataclass(frozen=True, eq=False)
class Work:
    """The school's answers at one moment. It never changes, so it can be read without a lock.

    `answers` has each student's in time order, and its `student` and `item` index the two lists.
    `programs` has the same index, and the score, code and compiler's verdict of each submission.
    """

    students: Sequence[str]
    items: Sequence[Item]
    answers: pd.DataFrame
    programs: pd.DataFrame
    failed: Mapping[int, str]
    """The tests that a program failed, by the hash of its problem and code."""

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {student: number for number, student in enumerate(self.students)}

    def among(self, table: pd.DataFrame, students: Iterable[str]) -> pd.DataFrame:
        """The rows of `answers` or `efforts` that are these students'."""
        chosen = np.zeros(len(self.students), bool)
        chosen[[self.numbers[s] for s in students if s in self.numbers]] = True
        return table[chosen[table["student"].to_numpy()]]

    @cached_property
    def efforts(self) -> pd.DataFrame:
        """One row for each student and problem, in the order of the first answers.

        `first` and `solved` say whether the first answer and any answer were right. `tries` counts
        up to the first right one. `credit` is `first`, but for a program it is `solved`.
        `since` counts the student's answers after their last try, and `place` those before their
        first. The index is that of the first answer.
        """
        answers = self.answers
        student, item, correct = (answers[name].to_numpy() for name in list(_NUMBERS)[:3])
        named = np.array([each.problem is not None for each in self.items], bool)[item]
        rows = np.arange(len(answers))
        effort, _ = pd.factorize(np.where(named, student * np.int64(2**31) + item, -1 - rows))
        count = effort.max(initial=-1) + 1
        first, solved_at = np.full((2, count), len(rows))
        np.minimum.at(first, effort, rows)
        np.minimum.at(solved_at, effort[correct], rows[correct])
        counted, last = rows <= solved_at[effort], np.zeros(count, int)
        np.maximum.at(last, effort[counted], rows[counted])
        tries, solved = np.bincount(effort[counted], minlength=count), solved_at < len(rows)
        place = answers.groupby("student").cumcount().to_numpy()
        is_program = np.array([each.is_program for each in self.items], bool)[item[first]]
        columns = {
            "student": student[first],
            "item": item[first],
            "first": correct[first],
            "solved": solved,
            "tries": tries,
            "credit": np.where(is_program, solved, correct[first]),
            "time": answers["time"].to_numpy()[first],
            "last_time": answers["time"].to_numpy()[last],
            "place": place[first],
            "since": np.bincount(student)[student[first]] - 1 - place[last],
        }
        return pd.DataFrame(columns, answers.index[first])


class Worklog:
    """Keeps a `Work` up with the school. Taking in an answer costs one append to a list.

    Args:
        attempts: All of the school's answers so far.
        export: Its export, which alone says what tests failed.
    """

    def __init__(self, attempts: Attempts, export: Attempts) -> None:
        frame, failed = attempts.frame, {}
        if {"problem", "code", "failed"} <= {*export.frame}:
            known = export.frame[["problem", "code", "failed"]].dropna().itertuples(index=False)
            failed = {hash((problem, code)): tests for problem, code, tests in known}
        self.items: list[Item] = []
        self.changes = 0
        """Grows with every answer taken in, and every student replaced or forgotten."""
        self._items: dict[Question, int] = {}
        self._students = {student: n for n, student in enumerate(attempts.ids("student"))}
        self._names = list(self._students)
        self._added: dict[str, list[Row]] = {}
        self._dropped: set[int] = set()

        def column(name: str) -> Array:
            if name not in frame:
                return np.full(len(frame), np.nan)
            return frame[name].to_numpy(np.float64, na_value=np.nan)

        def texts(name: str, rows: Array) -> Array:
            return np.array([*attempts.ids(name), None], object)[codes(frame, name)[rows]]

        problem, tags = codes(frame, "problem").astype(np.int64), codes(frame, "skills")
        item, _ = pd.factorize(np.where(problem != NONE, problem, -2 - tags))
        has_code = (codes(frame, "code") != NONE) | (codes(frame, "error") != NONE)
        has_code |= ~np.isnan(column("compiled"))
        first = np.unique(item, return_index=True)[1]
        titled = np.flatnonzero(codes(frame, "assignment") != NONE)[::-1]
        titles = np.full(len(first), None, object)
        titles[item[titled]] = texts("assignment", titled)
        is_program = np.bincount(item, has_code, len(first)) > 0
        cells = texts("problem", first), texts("skills", first), titles, is_program.tolist()
        for each in map(Item._make, zip(*cells, strict=True)):
            self._items[_key(each.problem, each.tags)] = len(self.items)
            self.items.append(each)
        numbers = codes(frame, "student"), item, frame["correct"].to_numpy(), column("time")
        answers = pd.DataFrame(dict(zip(_NUMBERS, numbers, strict=True))).astype(_NUMBERS)
        rows = np.flatnonzero(is_program[item])
        programs = {name: column(name)[rows] for name in ("score", "compiled")}
        programs |= {name: texts(name, rows) for name in ("code", "error")}
        self._next_row = len(frame)
        self._work = Work(
            self._names.copy(),
            self.items.copy(),
            answers,
            pd.DataFrame(programs, rows, dtype=object).astype(_PROGRAMS),
            failed,
        )

    def item(self, question: Question) -> int | None:
        return self._items.get(_key(*question))

    def item_of(self, row: Row) -> int:
        """The row's item, which is added if it is new."""
        key = _key(row.problem, row.skills)
        if (number := self._items.get(key)) is None:
            number = self._items[key] = len(self.items)
            is_program = bool(row.code or row.error or row.compiled is not None)
            self.items.append(Item(row.problem, row.skills, row.assignment, is_program))
        return number

    def add(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self.item_of(row)
            self._added.setdefault(row.student, []).append(row)
            self.changes += 1

    def replace(self, student: str, history: Sequence[Row]) -> None:
        """Redo one student from all their answers, in time order."""
        changes = self.changes
        self.forget(student)
        self.add(history)
        self.changes = changes + 1

    def forget(self, student: str) -> None:
        self._added.pop(student, None)
        if (number := self._students.pop(student, None)) is not None:
            self._dropped.add(number)
            self._names[number] = ""
        self.changes += 1

    def now(self) -> Work:
        if self._added or self._dropped:
            self._work = self._folded()
            self._added, self._dropped = {}, set()
        return self._work

    def _folded(self) -> Work:
        for student in self._added:
            if student not in self._students:
                self._students[student] = len(self._names)
                self._names.append(student)
        rows = [row for own in self._added.values() for row in own]
        index = pd.RangeIndex(self._next_row, self._next_row + len(rows))
        self._next_row += len(rows)
        items = list(map(self.item_of, rows))
        numbers = [
            (self._students[row.student], item, row.correct, row.time)
            for row, item in zip(rows, items, strict=True)
        ]
        submissions = {
            at: (row.score, row.compiled, row.code, row.error)
            for at, row, item in zip(index, rows, items, strict=True)
            if self.items[item].is_program
        }
        new_answers = pd.DataFrame(numbers, index, list(_NUMBERS)).astype(_NUMBERS)
        new_programs = pd.DataFrame(
            list(submissions.values()), np.array(list(submissions), int), list(_PROGRAMS), object
        ).astype(_PROGRAMS)
        answers, programs = self._work.answers, self._work.programs
        if self._dropped:
            answers = answers[~answers["student"].isin(self._dropped)]
            programs = programs[programs.index.isin(answers.index)]
        return Work(
            self._names.copy(),
            self.items.copy(),
            pd.concat([answers, new_answers]),
            pd.concat([programs, new_programs]),
            self._work.failed,
        )


def _key(problem: str | None, tags: str | None) -> Question:
    return (problem, None) if problem else (None, tags)
