"""The HTTP API's routes that record answers, new marks, resources used, and erasures."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response, status
from fastapi.responses import JSONResponse
from pydantic import ValidationError

from fedtutor_client.answers.batches import MOST_BATCH_ANSWERS, WriteQueue, parse_json_body
from fedtutor_client.answers.erasure import ErasureUnfinished
from fedtutor_client.answers.types import Answer, Id, Mark, Refused
from fedtutor_client.tutoring.school import School
from fedtutor_client.web.api import STUDENT_PATH, new_router
from fedtutor_common.schema import Schema

ANSWERS_PATH = "/v1/answers"

_ANSWER = "/answers/{answer:path}"
_ONE = Answer.model_json_schema()
_BODY = {"oneOf": [_ONE, {"type": "array", "items": _ONE, "maxItems": MOST_BATCH_ANSWERS}]}

AnswerStudentQuery = Annotated[Id, Query(description="The id of the student who gave the answer.")]


@dataclass(frozen=True)
class Receipt:
    """`new` is false if the answer had been stored already."""

    new: bool


@dataclass(frozen=True)
class Erasure:
    """`known` is false if the school has nothing under this id. Later data under the id is kept out
    all the same."""

    known: bool


@dataclass(frozen=True)
class UnfinishedErasure(Erasure):
    """The student no longer counts, and `detail` says which file has yet to be cleaned."""

    detail: str


class ResourceUse(Schema, defer_build=False):
    resource: Id


def routes(school: School, in_turn: WriteQueue) -> APIRouter:
    router = new_router()

    def record(body: bytes) -> Response:
        sent = parse_json_body(body)
        if isinstance(sent, list):
            new = school.record_all(_batch(sent))
            receipts: object = [{"new": each} for each in new]
        else:
            try:
                new = school.record_all([_answer(sent, 0)])
            except Refused as refusal:
                refusal.index = None
                raise
            receipts = {"new": new[0]}
        return JSONResponse(receipts, status.HTTP_201_CREATED if any(new) else status.HTTP_200_OK)

    @router.post(
        "/answers",
        status_code=201,
        response_model=Receipt | list[Receipt],
        responses={200: {"description": "Nothing was new.", "model": Receipt | list[Receipt]}},
        openapi_extra={
            "requestBody": {"required": True, "content": {"application/json": {"schema": _BODY}}}
        },
    )
    async def record_answers(request: Request) -> Response:
        """Record one answer, or a list of answers that is stored whole or not at all. The answers
        are on the disk before the reply, and the next training run uses them. Safe to retry."""
        # FastAPI would parse the body on the event loop, where a batch would hold up every reader.
        return await in_turn(partial(record, await request.body()))

    @router.patch(_ANSWER, status_code=204)
    async def correct_answer(answer: Id, student: AnswerStudentQuery, mark: Mark) -> None:
        """Give an answer a new mark, whether it was recorded or exported. Safe to retry."""
        await in_turn(partial(school.correct_answer, student, answer, **mark.model_dump()))

    @router.delete(_ANSWER, status_code=204)
    async def delete_answer(answer: Id, student: AnswerStudentQuery) -> None:
        """Stop an answer from counting, also when an export has it. Safe to retry."""
        await in_turn(partial(school.delete_answer, student, answer))

    @router.post(f"{STUDENT_PATH}/resources", status_code=204)
    async def record_use(student: Id, use: ResourceUse) -> None:
        """Record that the student has used one of the school's resources. Safe to retry."""
        await in_turn(partial(school.record_use, student, use.resource))

    unfinished = {"description": "The server will finish it.", "model": UnfinishedErasure}

    @router.delete(STUDENT_PATH, response_model=Erasure, responses={202: unfinished})
    async def erase(request: Request, student: Id) -> Response:
        """Erase the student for good. Later exports do not bring them back. After a 202, repeat the
        request until it gives 200."""
        record = partial(school.store.edit_log.record, request.state.grant.name, "Erased a student")
        await in_turn(record)
        try:
            return JSONResponse({"known": await in_turn(partial(school.erase, student))})
        except ErasureUnfinished as error:
            body = {"known": error.known, "detail": str(error)}
            return JSONResponse(body, status.HTTP_202_ACCEPTED)

    return router


def _batch(sent: list[object]) -> list[Answer]:
    if len(sent) > MOST_BATCH_ANSWERS:
        raise Refused(f"A batch may have up to {MOST_BATCH_ANSWERS:,} answers; send it in parts.")
    return [_answer(each, index) for index, each in enumerate(sent)]


def _answer(sent: object, index: int) -> Answer:
    if isinstance(sent, dict) and len(sent) > 2 * len(Answer.model_fields):
        # Validation would build an error for each unknown field.
        raise Refused("This has far more fields than an answer.", index)
    try:
        return Answer.model_validate(sent)
    except ValidationError as error:
        raise Refused.of(error, index) from None
