"""Which of the school's problems to show a student next.

For practice, the student's next steps say which skills to work on. For each skill, the problem is
one that the student has not tried and should get right about seven times in ten. For a check, the
problems are chosen to measure the student's level. A question that looks faulty, and a program that
the student has solved, are never offered.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Literal

import numpy as np

from fedtutor_client.tutoring.course.skills import Course
from fedtutor_client.tutoring.phrases import percent
from fedtutor_client.tutoring.questions.adaptive_selection import Candidates, select_for_student
from fedtutor_client.tutoring.students.chances import predict_next_answers
from fedtutor_client.tutoring.students.steps import Advice
from fedtutor_client.tutoring.students.student import StudentEstimates
from fedtutor_client.tutoring.types import Move
from fedtutor_common.protocol.arrays import Array

Purpose = Literal["practice", "check"]

TARGET_CHANCE = 0.7
TARGET_CHANCE_TOLERANCE = 0.15
"""A problem has a suitable difficulty if its chance is at most this far from the target chance."""
MAX_CANDIDATES_PER_SKILL = 100
"""The most problems of one skill that are compared. Those that the student has tried least come
first, and ties go to those that the most students have answered."""
SPARE_STEPS = 5
"""How many extra next steps are fetched, since some skills may have no suitable problem."""


@dataclass(frozen=True, slots=True)
class NextProblem:
    """A problem that is recommended to a student.

    `skill` is the skill that it was chosen for, and `answers` counts the student's answers to it so
    far. Where the problem gives partial marks, `chance` is the expected mark.

    In a check, `enough_known` says that the student's level is clear without this problem.
    """

    problem: str
    name: str
    skill: str
    chance: float
    answers: int
    reason: str
    enough_known: bool = False


def choose_check_problems(
    student: StudentEstimates, count: int, skills: Sequence[str], among: Sequence[str]
) -> list[NextProblem]:
    """Return the problems that would tell most about the student's level.

    `School.next_problems` describes the arguments.
    """
    snapshot, course = student.snapshot, student.course
    wanted = [course.skill_numbers[course.skill_id(skill)] for skill in skills]
    names = [*dict.fromkeys(among)]
    problems = _problem_numbers(course, names) if names else np.arange(1, len(course.problems))
    kept = np.flatnonzero(snapshot.suspicions.is_unflagged[problems])
    candidates = Candidates(course, problems[kept], wanted)
    picks, outlook = select_for_student(student, candidates, count)
    is_enough = bool(outlook.is_known.all())

    def described(place: int, skill: int) -> NextProblem:
        problem, chance = course.problems[candidates.problems[place]], float(outlook.chance[place])
        id, name = problem.id, course.problem_name(problem.cell)
        if not id:
            id = name = names[kept[place]]
        about = f"{course.skill_name(course.skills[skill])}: " if skill else ""
        reason = f"{about}This problem would tell much about the student's level."
        if is_enough:
            reason = f"{about}Enough is known already. This problem would tell a little more."
        checked = course.skills[skill] or next(iter(problem.skills), "")
        return NextProblem(id, name, checked, chance, 0, reason, is_enough)

    return [described(*pick) for pick in picks]


def choose_practice_problems(
    student: StudentEstimates, count: int, skills: Sequence[str], among: Sequence[str]
) -> list[NextProblem]:
    """Return problems of a suitable difficulty for the student to practise.

    `School.next_problems` describes the arguments.
    """
    snapshot, course, own = student.snapshot, student.course, student.answers
    wanted = dict.fromkeys((course.skill_id(skill) for skill in skills), ("", False))
    for step in () if skills else Advice(student).steps(count + SPARE_STEPS):
        wanted.setdefault(step.skill, (f"{step.reason} ", step.move == Move.START))
    tries = np.bincount(own.question, minlength=len(course.problems))
    is_open = snapshot.suspicions.is_unflagged.copy()
    is_open[own.question[own.is_program & (own["correct"] > 0)]] = False
    if among:
        is_open &= np.isin(np.arange(len(is_open)), _problem_numbers(course, among))
        problem, on = course.problem_skill_pairs
        for number in () if skills else on[is_open[problem]].tolist():
            wanted.setdefault(course.skills[number], ("", False))
    takers = snapshot.totals.outcomes.questions["first_tries"]

    offered: dict[str, Array] = {}
    for skill in wanted:
        problems = course.problems_on[course.skill_numbers[skill]]
        problems = problems[is_open[problems]]
        if len(problems) and len(offered.keys() - course.stand_ins) < count:
            offered[skill] = problems[
                np.lexsort((-takers[problems], tries[problems]))[:MAX_CANDIDATES_PER_SKILL]
            ]
    asked = np.concatenate([np.empty(0, np.int64), *offered.values()])
    chances = np.empty(len(course.problems))
    chances[asked] = predict_next_answers(student, asked, course.skill_set_of_problem[asked])[
        "mark"
    ]

    def described(number: int, skill: str) -> NextProblem:
        problem, chance, answers = (
            course.problems[number],
            float(chances[number]),
            int(tries[number]),
        )
        about = "" if skill in course.stand_ins else f"{course.skill_name(skill)}: "
        difficulty = _difficulty_sentence(chance, answers, snapshot.has_partial_marks[number])
        reason = f"{about}{wanted[skill][0]}{difficulty}"
        return NextProblem(
            problem.id, course.problem_name(problem.cell), skill, chance, answers, reason
        )

    preferred: list[list[NextProblem]] = []
    deferred: list[list[NextProblem]] = []
    for skill, problems in offered.items():
        distance_from_target = np.abs(chances[problems] - TARGET_CHANCE).round(9)
        best = [
            described(n, skill)
            for n in problems[np.lexsort((distance_from_target, tries[problems]))[:count]]
        ]
        # A problem that is treated as its own skill has no alternative within that skill. If it is
        # a new skill of unsuitable difficulty, it goes after the other skills.
        is_unfit = (
            skill in course.stand_ins
            and abs(best[0].chance - TARGET_CHANCE) > TARGET_CHANCE_TOLERANCE
        )
        (deferred if is_unfit and wanted[skill][1] else preferred).append(best)
    chosen: dict[str, NextProblem] = {}
    for each in filter(None, chain(*zip_longest(*preferred), *zip_longest(*deferred))):
        chosen.setdefault(each.problem, each)
    return list(chosen.values())[:count]


def _problem_numbers(course: Course, problems: Sequence[str]) -> Array:
    return np.array(
        [course.number_of(course.question_cells(each)[0]) for each in problems], np.int64
    )


def _difficulty_sentence(chance: float, answers: int, has_marks: bool) -> str:
    tried = {0: "not tried yet", 1: "tried once"}.get(answers, f"tried {answers} times")
    fit = "on the easy side" if chance > TARGET_CHANCE else "on the hard side"
    if abs(chance - TARGET_CHANCE) <= TARGET_CHANCE_TOLERANCE:
        fit = "of a fitting difficulty"
    measure = "expected mark" if has_marks else "chance of a right answer"
    return f"This problem is {fit} ({measure}: {percent(chance)}%), and {tried}."
