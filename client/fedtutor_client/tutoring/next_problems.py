"""Which of the school's problems to show a student next.

The advice says which skills to work on. On each, the problem is one that the student has not tried
and should get right about seven times in ten. A question that is flagged as faulty, and a
program that the student has solved, are never offered.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from weakref import WeakKeyDictionary

from fedtutor_client.answers.types import Refused
from fedtutor_client.data.parsing import ids
from fedtutor_client.data.table import LOCAL_PREFIX
from fedtutor_client.tutoring.course import Course
from fedtutor_client.tutoring.gradebook import Gradebook
from fedtutor_client.tutoring.school import STEPS, School
from fedtutor_client.tutoring.types import Move, ProblemChance, percent

AIM = 0.7
FITTING = 0.15
"""A chance that is this near to `AIM` fits."""
COMPARED = 100
"""A skill's problems are compared so many at a time, the most answered first."""
SPARE_STEPS = 5
"""Further steps to look at, since some skills may have no problem that fits."""


@dataclass(frozen=True, slots=True)
class NextProblem:
    """`skill` is what it was chosen for, and `answers` are the student's on this problem so far."""

    problem: str
    name: str
    skill: str
    chance: float
    answers: int
    reason: str


_indexes: WeakKeyDictionary[Course, tuple[int, dict[str, list[str]]]] = WeakKeyDictionary()


def next_problems(
    school: School, student: str, count: int = STEPS, skills: Sequence[str] = ()
) -> list[NextProblem]:
    """Up to `count` problems, the best first. The skills take turns.

    Args:
        skills: Ids or names. By default, those of the student's next steps.

    Example:
        >>> next_problems(school, "4711", count=1)[0].problem
        'area-04'
    """
    student = ids.student(student)
    with school.keeper.reading() as book:
        course, problems_on = book.course, _problems_by_skill(book)
        flagged = {problem.removeprefix(LOCAL_PREFIX) for problem in book.survey.excused}
        writes_programs = any(own.exercises for own in book.pupil(student).progress.skills.values())
        wanted = dict.fromkeys((_skill_id(course, skill) for skill in skills), ("", False))
    for step in () if skills else school.recommend(student, count + SPARE_STEPS):
        wanted.setdefault(step.skill, (f"{step.reason} ", step.move == Move.START))
    history = school.history(student) if writes_programs else ()
    left_out = flagged | {
        (r.problem or "").removeprefix(LOCAL_PREFIX) for r in history if r.correct
    }

    def described(each: ProblemChance, skill: str) -> NextProblem:
        name = course.problem_name(course.question(each.problem)[0])
        about = "" if course.is_problem(skill) else f"{course.name(skill)}: "
        reason = f"{about}{wanted[skill][0]}{_fit(each)}"
        return NextProblem(each.problem, name, skill, each.chance, each.answers, reason)

    offered: dict[str, Iterator[str]] = {}
    for skill in wanted:
        problems = (problem for problem in problems_on.get(skill, ()) if problem not in left_out)
        has_room = sum(not course.is_problem(other) for other in offered) < count
        if has_room and (first := next(problems, None)):
            offered[skill] = chain([first], problems)
    turns: list[list[NextProblem]] = []
    waiting: list[list[NextProblem]] = []
    for skill, best in _best(school, student, offered, count).items():
        # A problem that stands for its own skill leaves no choice but to take the next one.
        is_unfit = course.is_problem(skill) and abs(best[0].chance - AIM) > FITTING
        can_wait = is_unfit and wanted[skill][1]
        (waiting if can_wait else turns).append([described(each, skill) for each in best])
    chosen: dict[str, NextProblem] = {}
    for each in filter(None, chain(*zip_longest(*turns), *zip_longest(*waiting))):
        chosen.setdefault(each.problem, each)
    return list(chosen.values())[:count]


def _best(
    school: School, student: str, offered: dict[str, Iterator[str]], count: int
) -> dict[str, list[ProblemChance]]:
    """On each skill the least tried, and of those the nearest to `AIM`.

    A model is asked about all the skills together, which is far faster.
    """
    found: dict[str, list[ProblemChance]] = {skill: [] for skill in offered}
    while asked := [
        (skill, problem)
        for skill, problems in offered.items()
        if sum(not each.answers for each in found[skill]) < count
        for problem in islice(problems, COMPARED)
    ]:
        chances = school.problem_chances(student, [problem for _, problem in asked])
        for (skill, _), chance in zip(asked, chances, strict=True):
            found[skill].append(chance)
    return {
        skill: sorted(own, key=lambda each: (each.answers, abs(each.chance - AIM)))[:count]
        for skill, own in found.items()
    }


def _fit(problem: ProblemChance) -> str:
    tried = {0: "not tried yet", 1: "tried once"}.get(problem.answers)
    fit = "on the easy side" if problem.chance > AIM else "on the hard side"
    if abs(problem.chance - AIM) <= FITTING:
        fit = "of a fitting difficulty"
    return (
        f"This problem is {fit} (chance of a right answer: {percent(problem.chance)}%), "
        f"and {tried or f'tried {problem.answers} times'}."
    )


def _skill_id(course: Course, given: str) -> str:
    named = (skill for skill in course.skills if course.name(skill).casefold() == given.casefold())
    if skill := given if given in course.skills else next(named, None):
        return skill
    raise Refused("The school has no such skill; /v1/skills lists them.")


def _problems_by_skill(book: Gradebook) -> dict[str, list[str]]:
    """The most answered first. It is made again when the school meets a new question."""
    course, questions = book.course, book.histories.questions
    if _indexes.get(course, (-1,))[0] != len(questions):
        answers, index = Counter[str](), defaultdict(list)
        for (problem, _), number in questions.items():
            answers[(problem or "").removeprefix(LOCAL_PREFIX)] += number
        for problem in sorted(course.problems, key=lambda problem: -answers[problem]):
            for skill in course.skills_of(*course.question(problem)):
                index[skill].append(problem)
        _indexes[course] = len(questions), dict(index)
    return _indexes[course][1]
