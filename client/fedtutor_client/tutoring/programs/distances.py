"""How far each student who has not solved an exercise is from a working program."""

import math
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from fedtutor_client.code.distance import WorkingPrograms, token_strings
from fedtutor_client.code.programs import read_programs
from fedtutor_client.tutoring.answer_table import AnswerTable
from fedtutor_client.tutoring.snapshot import Snapshot

NEAR_SHARE, FAR_SHARE = 0.06, 1 / 3
"""Thresholds on the share of a program's tokens that would have to change to make it work."""
LOST_AFTER_TRIES, LOST_AMONG_PROGRAMS = 3, 5
"""A student is called lost only after this many tries, and only if there are this many working
programs to compare with. With fewer tries the student has only begun. With fewer programs they may
just have taken another approach."""
MAX_SOLUTIONS_READ = 400


class Closeness(StrEnum):
    NEARLY_THERE = "nearly there"
    BETWEEN = "between"
    LOST = "lost"

    @classmethod
    def of(cls, share: float, tries: int, working_programs: int) -> "Closeness":
        if share <= NEAR_SHARE:
            return cls.NEARLY_THERE
        is_sure = tries >= LOST_AFTER_TRIES and working_programs >= LOST_AMONG_PROGRAMS
        return cls.LOST if is_sure and share > FAR_SHARE else cls.BETWEEN


@dataclass(frozen=True, slots=True)
class Distance:
    """The student's last program is `tokens` token edits from the school's nearest working program.
    Names, strings, comments and spacing do not count."""

    student: str
    tries: int
    tokens: int
    closeness: Closeness


def distances(snapshot: Snapshot, answers: AnswerTable, problem: int) -> list[Distance]:
    """Return a distance for each student in `answers` who has tried `problem` and not solved it.

    `problem` is the problem's number. The list is empty until somebody at the school has solved it.
    """
    school = snapshot.all_answers
    solved = np.flatnonzero((school.question == problem) & (school["correct"] == 1))
    by_time = school["code"][solved[school["time"][solved].argsort(kind="stable")]]
    solutions = [*dict.fromkeys(filter(None, by_time))][:MAX_SOLUTIONS_READ]
    rows = np.flatnonzero((answers.question == problem) & (answers.solved_at == len(answers)))
    tries = np.bincount(answers.student[rows])
    last = dict(zip(answers.student[rows].tolist(), answers["code"][rows], strict=True))
    texts = [*(code or "" for code in last.values()), *solutions]
    programs = token_strings(read_programs(texts, snapshot.course.language))
    working, found = WorkingPrograms(), []
    for program in filter(None, programs[len(last) :]):
        working.add(program)
    for number, program in zip(last, programs, strict=False):
        if program and not math.isnan(distance := working.distance(program, {})):
            closeness = Closeness.of(distance / len(program), tries[number], len(working))
            student = answers.students[number]
            found.append(Distance(student, int(tries[number]), int(distance), closeness))
    return found
