"""A short quiz for a class, put together from the questions that the school knows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedtutor_client.data.bank import moodle_xml
from fedtutor_client.data.bank.markup import MISSING_PICTURE, safe_html
from fedtutor_client.data.bank.options import with_key
from fedtutor_client.tutoring.course.skills import Course
from fedtutor_client.tutoring.questions.adaptive_selection import Candidates, select_for_class
from fedtutor_client.tutoring.questions.statistics import key_of
from fedtutor_client.tutoring.snapshot import Snapshot
from fedtutor_client.tutoring.students.student import StudentEstimates
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import BankQuestion

DEFAULT_QUIZ_LENGTH, MAX_QUIZ_LENGTH = 8, 50
INCOMPLETE_QUESTION_WEIGHT = 0.1
"""The weight in the selection of a question that has no key, or whose picture is missing because it
is stored elsewhere. A complete question has the weight 1."""


@dataclass(frozen=True, slots=True)
class QuizQuestion:
    """One question of a short quiz. `chance` is the class's expected mark, and `met` is the number
    of students who have answered the question before."""

    problem: str
    name: str
    skills: tuple[str, ...]
    chance: float
    met: int
    question: BankQuestion


def short_quiz(
    snapshot: Snapshot, students: Sequence[str], skills: Sequence[str], count: int
) -> list[QuizQuestion]:
    """Return up to `count` questions that would tell most about `students`, the easiest first.

    `School.short_quiz` describes the arguments.
    """
    if not 1 <= count <= MAX_QUIZ_LENGTH:
        raise InputError(f"A short quiz has from 1 to {MAX_QUIZ_LENGTH} questions.")
    course, table = snapshot.course, snapshot.answers_of_students(students)
    wanted = [course.skill_numbers[course.skill_id(skill)] for skill in skills]
    candidates = Candidates(course, usable_problems(snapshot), wanted)
    known = [StudentEstimates(snapshot, each) for each in students or [""]]
    weights = np.array(
        [_selection_weight(snapshot, number) for number in candidates.problems.tolist()]
    )
    picks, outlook = select_for_class(known, candidates, count, weights)
    met = np.bincount(table.student_problem_rows["question"], minlength=len(course.problems))

    def described(place: int) -> QuizQuestion:
        problem = course.problems[number := int(candidates.problems[place])]
        question = with_key(course.bank_question(number), key_of(snapshot, number))
        name, chance = course.problem_name(problem.cell), float(outlook.chance[place])
        return QuizQuestion(problem.id, name, problem.skills, chance, int(met[number]), question)

    return sorted((described(pick.place) for pick in picks), key=lambda each: -each.chance)


def _selection_weight(snapshot: Snapshot, number: int) -> float:
    question = snapshot.course.bank_question(number)
    lacks_picture = MISSING_PICTURE in safe_html(question.wording, is_html=question.html)
    return 1 if key_of(snapshot, number) and not lacks_picture else INCOMPLETE_QUESTION_WEIGHT


def as_moodle_xml(course: Course, questions: Sequence[QuizQuestion]) -> bytes:
    """Return the questions as a Moodle XML file, each tagged with the names of its skills."""
    own = course.topics | course.stand_ins
    return moodle_xml.write(
        (each.problem, each.question, [course.skill_name(s) for s in each.skills if s not in own])
        for each in questions
    )


def usable_problems(snapshot: Snapshot) -> Array:
    """Return the numbers of the problems that have no flag.

    If any of those has wording, only the ones with wording are returned.
    """
    course = snapshot.course
    is_sound = snapshot.suspicions.is_unflagged & ~snapshot.is_faulty
    sound = np.flatnonzero(is_sound)[1:]
    worded = [number for number in sound.tolist() if course.bank_question(number).wording]
    return np.array(worded) if worded else sound
