"""The HTTP API's routes that read about students and the school. Each is one call of `School`."""

import heapq
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any, Generic, TypeVar

from fastapi import APIRouter, Depends, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPBearer

from fedtutor_client.answers.batches import Refusal
from fedtutor_client.answers.types import MOST_SKILLS, Id
from fedtutor_client.tutoring.classes.classroom import Classroom
from fedtutor_client.tutoring.classes.findings import Finding
from fedtutor_client.tutoring.course.prerequisites import Hypothesis
from fedtutor_client.tutoring.school import DEFAULT_RECOMMENDATION_COUNT, School
from fedtutor_client.tutoring.students.next_problems import NextProblem, Purpose
from fedtutor_client.tutoring.types import Alert, Mastery, PastAnswer, ProblemChance, Step
from fedtutor_client.web import access

STUDENT_PATH = "/students/{student:path}"
DEFAULT_PAGE_SIZE = 100
LARGEST_PAGE = 1000
_REFUSALS = {
    401: "No valid token.",
    403: "The token does not allow this.",
    404: "There is no such answer or address.",
    409: "The answer's id is taken.",
    410: "The student was erased.",
    413: "The request is too large.",
    422: "The request is malformed.",
    503: "The school has no model yet, or cannot store anything now. Try again later.",
}

Item = TypeVar("Item")
Limit = Annotated[int, Query(ge=1, le=LARGEST_PAGE)]
Count = Annotated[int, Query(ge=1, le=100)]
Skills = Annotated[tuple[Id, ...], Query(max_length=MOST_SKILLS)]
Cursor = Annotated[str | None, Query(description="The `next` of the page before.")]


@dataclass(frozen=True)
class Page(Generic[Item]):
    """One page of a list. `next` is the `cursor` of the following page, or null on the last."""

    items: list[Item]
    next: str | None


@dataclass(frozen=True)
class ListedClass:
    name: str
    students: int


@dataclass(frozen=True)
class ListedStudent:
    student: str
    name: str | None
    classes: list[str]


@dataclass(frozen=True)
class ListedSkill:
    """A skill. Its `prerequisites` are the curriculum's, or else inferred ones."""

    skill: str
    name: str
    prerequisites: tuple[str, ...]


@dataclass(frozen=True)
class ListedProblem:
    problem: str
    name: str
    skills: tuple[str, ...]
    known_to_model: bool


@dataclass(frozen=True)
class ModelInUse:
    """The model that the school uses. `name` is the run's name, as the coordinator shows it.
    `trained_at` is null for a model from a simulation."""

    run: str
    name: str
    model: str
    round: int
    trained_at: datetime | None


def new_router() -> APIRouter:
    return APIRouter(
        prefix="/v1",
        # This checks nothing. It only adds the bearer token to the OpenAPI description.
        dependencies=[Depends(HTTPBearer(auto_error=False))],
        responses={c: {"description": text, "model": Refusal} for c, text in _REFUSALS.items()},
    )


def student_routes(school: School) -> APIRouter:
    router = new_router()

    async def ask(request: Request, method: Callable[..., Item], student: str, *more: Any) -> Item:
        """Check access to the student and call `method`, in one trip to a worker thread.

        For a plain `def` route, FastAPI would go to a worker thread and back twice.
        """
        grant = request.state.grant
        return await run_in_threadpool(
            lambda: method(access.require_visible_student(school, grant, student), *more)
        )

    @router.get(f"{STUDENT_PATH}/mastery")
    async def mastery(request: Request, student: Id) -> list[Mastery]:
        """The chance of success on each skill. A student without answers counts as new."""
        return await ask(request, school.mastery, student)

    @router.get(f"{STUDENT_PATH}/problems")
    async def problem_chances(
        request: Request,
        student: Id,
        problem: Annotated[list[Id], Query(max_length=1000)],
        skill: Skills = (),
    ) -> list[ProblemChance]:
        """The chance of success on each of the given problems. `skill` gives their skills, for
        problems that the school has no answers to yet."""
        return await ask(request, partial(school.problem_chances, skills=skill), student, problem)

    @router.get(f"{STUDENT_PATH}/recommendations")
    async def recommendations(
        request: Request, student: Id, count: Count = DEFAULT_RECOMMENDATION_COUNT
    ) -> list[Step]:
        """What to practise next, the best first."""
        return await ask(request, school.recommend, student, count)

    @router.get(f"{STUDENT_PATH}/next")
    async def next_ones(
        request: Request,
        student: Id,
        count: Count = DEFAULT_RECOMMENDATION_COUNT,
        skill: Skills = (),
        purpose: Purpose = "practice",
        among: Annotated[tuple[Id, ...], Query(max_length=1000)] = (),
    ) -> list[NextProblem]:
        """The problems to show next, the best first. They are on the recommended skills, and of a
        fitting difficulty. `skill` limits them to the given skills, and `among` to the given
        problems.

        With `purpose=check`, the problems are those that would tell most about the student.
        `enough_known` says when the check may stop.
        """
        choose = partial(school.next_problems, purpose=purpose, among=among)
        return await ask(request, choose, student, count, skill)

    @router.get(f"{STUDENT_PATH}/alerts")
    async def alerts(request: Request, student: Id) -> list[Alert]:
        """Where the student is stuck now, and the likely gap."""
        return await ask(request, school.alerts, student)

    @router.get(f"{STUDENT_PATH}/answers")
    async def answers(
        request: Request,
        student: Id,
        cursor: Annotated[int, Query(ge=0, description="The `next` of the page before.")] = 0,
        limit: Limit = DEFAULT_PAGE_SIZE,
    ) -> Page[PastAnswer]:
        """The answers that count, recorded or exported, in time order."""
        found, end = await ask(request, school.answers, student), cursor + limit
        return Page(found[cursor:end], str(end) if end < len(found) else None)

    return router


def school_routes(school: School) -> APIRouter:
    router = new_router()

    @router.get("/classes")
    def classes(
        request: Request, cursor: Cursor = None, limit: Limit = DEFAULT_PAGE_SIZE
    ) -> Page[ListedClass]:
        """The classes that the token may read. Students without a class are under the name ""."""
        found = access.visible_classes(school, request.state.grant)
        return page_of(found, cursor, limit, lambda name: ListedClass(name, len(found[name])))

    @router.get("/students")
    def students(
        request: Request,
        name: Annotated[str | None, Query(alias="class", description="Only this class.")] = None,
        cursor: Cursor = None,
        limit: Limit = DEFAULT_PAGE_SIZE,
    ) -> Page[ListedStudent]:
        """The students whom the token may read, with their current classes."""
        found, snapshot = access.visible_students(school, request.state.grant), school.snapshot
        chosen = (who for who, own in found.items() if name is None or name in (own or [""]))
        return page_of(
            chosen,
            cursor,
            limit,
            lambda who: ListedStudent(who, snapshot.name_of(who), sorted(found[who])),
        )

    @router.get("/skills")
    def skills(cursor: Cursor = None, limit: Limit = DEFAULT_PAGE_SIZE) -> Page[ListedSkill]:
        """The skills of the model and the curriculum, and any other practised at this school."""
        snapshot = school.snapshot
        course, needs = snapshot.course, snapshot.prerequisites

        def listed(skill: str) -> ListedSkill:
            return ListedSkill(skill, course.skill_name(skill), needs.get(skill, ()))

        return page_of(course.skill_numbers, cursor, limit, listed)

    @router.get("/problems")
    def problems(cursor: Cursor = None, limit: Limit = DEFAULT_PAGE_SIZE) -> Page[ListedProblem]:
        """The problems that a student here has tried, and any other whose skills are known."""
        course = school.course
        wording = course.sources.export.attempts.wording

        def listed(problem: str) -> ListedProblem:
            own = course.problems[course.problem_numbers[problem]]
            name, is_known = wording.get(own.cell, problem), course.is_known_to_model(own.cell)
            return ListedProblem(problem, name, own.skills, is_known)

        return page_of(course.problem_numbers, cursor, limit, listed)

    @router.get("/model")
    def model() -> ModelInUse:
        """The model that the school's chances of success come from."""
        info = school.model_in_use()
        trained_at = datetime.fromtimestamp(info.trained_at, UTC) if info.trained_at else None
        return ModelInUse(info.run, info.name, info.settings.model, info.round, trained_at)

    @router.get("/findings")
    def findings(request: Request) -> dict[str, list[Finding]]:
        """The findings of each class that the token may read. Students without a class are under
        the name ""."""
        return {
            name: Classroom(school, name, dict.fromkeys(students, "")).findings
            for name, students in access.visible_classes(school, request.state.grant).items()
        }

    @router.get("/prerequisites")
    def inferred_prerequisites() -> list[Hypothesis]:
        """The prerequisites inferred from answers, the strongest first. The list is empty where a
        curriculum states the prerequisites."""
        return school.hypotheses()

    return router


def page_of(
    keys: Iterable[str], cursor: str | None, limit: int, item: Callable[[str], Item]
) -> Page[Item]:
    """Return one page of items, sorted by key.

    The cursor is a key, so adding or removing an item between requests shifts no other item.

    Args:
        keys: The keys of all the items, in any order.
        cursor: The lowest key to include, or None for the first page.
        limit: The most items on the page.
        item: Makes the item for a key.
    """
    later = (key for key in keys if not cursor or key >= cursor)
    found = heapq.nsmallest(limit + 1, later)
    return Page(list(map(item, found[:limit])), found[limit] if len(found) > limit else None)
