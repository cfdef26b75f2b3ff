"""The HTTP API for a learning platform. Each route is one call of `School`."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response, status
from fastapi.security import HTTPBearer

from fedtutor_client.tutoring.classroom import Classroom, Finding, classes_in
from fedtutor_client.tutoring.prerequisites import Hypothesis
from fedtutor_client.tutoring.school import STEPS, School
from fedtutor_client.tutoring.types import Alert, Answer, Id, Mastery, ProblemChance, Step
from fedtutor_client.web.tokens import Grant
from fedtutor_common.schema import Schema

_STUDENT = "/students/{student:path}"
_REFUSALS = {
    401: "No valid token.",
    403: "The token does not allow this.",
    409: "The student has a different answer with this id.",
    410: "The student was erased.",
    422: "The request is malformed.",
    503: "The school has no model yet, or cannot store anything now. Try again later.",
}


@dataclass(frozen=True)
class Refusal:
    detail: str


@dataclass(frozen=True)
class Receipt:
    """`new` is false if the answer had been stored already."""

    new: bool


@dataclass(frozen=True)
class Erasure:
    """`known` is false if the school has nothing under this id. It is kept out all the same."""

    known: bool


class ResourceUse(Schema, defer_build=False):
    resource: Id


async def _writer(request: Request) -> None:
    if not request.state.grant.writes:
        raise HTTPException(403, "This token only reads; recording needs a platform's token.")


def routes(school: School) -> APIRouter:
    router = APIRouter(
        prefix="/v1",
        dependencies=[Depends(HTTPBearer(auto_error=False))],  # For the description alone.
        responses={c: {"description": text, "model": Refusal} for c, text in _REFUSALS.items()},
    )

    def allow(request: Request, student: str) -> str:
        if not request.state.grant.covers(school.classes_of(student)):
            raise HTTPException(403, "This token is not for that student's class.")
        return student

    writes = [Depends(_writer)]
    stored = {"description": "It had been stored already.", "model": Receipt}

    # This route and `recommendations` are short, so they skip the hop to a worker thread and back.
    @router.post("/answers", status_code=201, dependencies=writes, responses={200: stored})
    async def record_answer(answer: Answer, response: Response) -> Receipt:
        """It is on the disk before the reply, and the next training run uses it. Safe to retry."""
        if not (new := school.record(answer)):
            response.status_code = status.HTTP_200_OK
        return Receipt(new)

    @router.get(f"{_STUDENT}/mastery")
    def mastery(request: Request, student: Id) -> list[Mastery]:
        """The chance of success on each skill. A student without answers counts as new."""
        return school.mastery(allow(request, student))

    @router.get(f"{_STUDENT}/problems")
    def problems(
        request: Request, student: Id, problem: Annotated[list[Id], Query(max_length=1000)]
    ) -> list[ProblemChance]:
        """The chance of success on each of the given problems."""
        return school.problem_chances(allow(request, student), problem)

    @router.get(f"{_STUDENT}/recommendations")
    async def recommendations(
        request: Request, student: Id, count: Annotated[int, Query(ge=1, le=100)] = STEPS
    ) -> list[Step]:
        """What to practise next, the best first."""
        return school.recommend(allow(request, student), count)

    @router.get(f"{_STUDENT}/alerts")
    def alerts(request: Request, student: Id) -> list[Alert]:
        """Where the student is stuck now, and the likely gap."""
        return school.alerts(allow(request, student))

    @router.post(f"{_STUDENT}/resources", status_code=204, dependencies=writes)
    def record_use(student: Id, use: ResourceUse) -> None:
        """The student has used one of the school's resources. Safe to retry."""
        school.record_use(student, use.resource)

    @router.delete(_STUDENT, dependencies=writes)
    def erase(student: Id) -> Erasure:
        """Erase the student for good. Later exports do not bring them back."""
        return Erasure(school.erase(student))

    @router.get("/findings")
    def findings(request: Request) -> dict[str, list[Finding]]:
        """By class, for each that the token may read. Students without one are under ""."""
        return {
            name: Classroom(school, name, dict.fromkeys(students, "")).findings
            for name, students in visible_classes(school, request.state.grant).items()
        }

    @router.get("/prerequisites")
    def inferred_prerequisites() -> list[Hypothesis]:
        """Hypotheses, the strongest first. Empty where a curriculum states the prerequisites."""
        return school.hypotheses()

    return router


def visible_classes(school: School, grant: Grant) -> dict[str, list[str]]:
    return {name: own for name, own in classes_in(school).items() if grant.covers([name])}
