"""Accepts xAPI 1.0.3 statements as a record store does, but offers no way to read them back."""

import base64
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message as Headers
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Request
from fastapi.responses import JSONResponse, Response
from fastapi.security import HTTPBasic
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fedtutor_client.answers import statements
from fedtutor_client.answers.batches import MOST_BATCH_ANSWERS, Refusal, WriteQueue, parse_json_body
from fedtutor_client.answers.types import Refused
from fedtutor_client.data.formats.statements import UUID, Voiding
from fedtutor_client.tutoring.school import School

PREFIX = "/xapi/"
STATEMENTS_PATH = f"{PREFIX}statements"
ABOUT_PATH = f"{PREFIX}about"
VERSION = "1.0.3"
VERSION_HEADER = "X-Experience-API-Version"

_REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {"description": text, "model": Refusal}
    for status, text in {
        400: "A statement or the request is malformed.",
        401: "No valid token.",
        403: "The token only reads.",
        409: "A different statement has this id.",
        413: "The request is too large.",
        503: "The school cannot store anything now. Try again later.",
    }.items()
}


def _object_schema(**properties: object) -> dict[str, object]:
    return {"type": "object", "properties": properties, "required": [*properties]}


_TEXT = {"type": "string"}
_VERBS = [f"http://adlnet.gov/expapi/verbs/{verb}" for verb in ("answered", "voided")]
_STATEMENT_SCHEMA = {
    "type": "object",
    "description": "An xAPI statement. Only the parts that make an answer are described here.",
    "required": ["actor", "verb", "object"],
    "properties": {
        "id": _TEXT | {"format": "uuid"},
        "actor": {
            "anyOf": [
                _object_schema(mbox=_TEXT),
                _object_schema(account=_object_schema(homePage=_TEXT, name=_TEXT)),
            ]
        },
        "verb": _object_schema(id={"anyOf": [{"enum": _VERBS}, _TEXT]}),
        "object": _object_schema(id=_TEXT),
        "result": {
            "anyOf": [
                _object_schema(success={"type": "boolean"}),
                _object_schema(score=_object_schema(scaled={"type": "number"})),
            ]
        },
        "timestamp": _TEXT | {"format": "date-time"},
    },
}
_BATCH_SCHEMA = {"type": "array", "items": _STATEMENT_SCHEMA, "maxItems": MOST_BATCH_ANSWERS}


@dataclass(frozen=True)
class About:
    version: list[str]


@dataclass(frozen=True)
class XapiHeadersMiddleware:
    """Middleware for the paths under `PREFIX`.

    It accepts a token as an HTTP Basic password, and adds the xAPI version header to every reply.
    """

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["path"].startswith(PREFIX):
            return await self.app(scope, receive, send)
        asked = MutableHeaders(scope=scope)
        scheme, _, credentials = asked.get("authorization", "").partition(" ")
        if scheme.lower() == "basic":
            with suppress(ValueError):
                password = base64.b64decode(credentials).partition(b":")[2].decode("ascii")
                asked["authorization"] = f"Bearer {password}"

        async def send_with_version(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers[VERSION_HEADER] = VERSION
                if message["status"] == 401:
                    headers["WWW-Authenticate"] = 'Basic realm="fedtutor"'
            await send(message)

        return await self.app(scope, receive, send_with_version)


class _BasicAuthForOpenApi(HTTPBasic):
    """Only declares Basic authentication in the OpenAPI schema. `XapiHeadersMiddleware` reads the
    password."""

    async def __call__(self, request: Request) -> None: ...


def routes(school: School, in_turn: WriteQueue) -> APIRouter:
    """Return the xAPI routes.

    Args:
        school: The school that stores the answers.
        in_turn: The queue that runs the server's writes one at a time.
    """
    router = APIRouter()

    async def checked(
        request: Request,
        version: Annotated[str, Header(alias=VERSION_HEADER, pattern=r"^1\.0(\.[0-9]+)?$")],
    ) -> None:
        if set(request.query_params) - ({"statementId"} if request.method == "PUT" else set()):
            raise Refused("This takes no parameters, but for `statementId` with PUT.")

    def taking(schema: object) -> dict[str, Any]:
        content = {"application/json": {"schema": schema}}
        return {
            "dependencies": [
                Depends(checked),
                Depends(_BasicAuthForOpenApi(scheme_name="HTTPBasic")),
            ],
            "responses": _REFUSALS,
            "openapi_extra": {"requestBody": {"required": True, "content": content}},
        }

    def store(body: bytes, kind: str, under: str | None = None) -> list[str]:
        sent = parse_json_body(_first_part(body, kind))
        if under:
            if not isinstance(sent, dict) or str(sent.get("id", under)).lower() != under.lower():
                raise Refused("PUT takes one statement, whose id is `statementId`.")
            sent["id"] = under
        listed = sent if isinstance(sent, list) else [sent]
        ids, meant = _check_batch(listed)
        statements.store(school.store.write, meant, statements.lacking_ids(listed))
        return ids

    @router.post(
        STATEMENTS_PATH,
        response_model=list[str],
        **taking({"oneOf": [_STATEMENT_SCHEMA, _BATCH_SCHEMA]}),
    )
    async def post_statements(request: Request) -> Response:
        """Store one statement or a list, and return their ids. A list is accepted whole or not at
        all. Answers and voidings are on the disk before the reply, and other statements are not
        kept. It is safe to retry."""
        body, kind = await request.body(), request.headers.get("content-type", "")
        return JSONResponse(await in_turn(partial(store, body, kind)))

    @router.put(STATEMENTS_PATH, status_code=204, **taking(_STATEMENT_SCHEMA))
    async def put_statement(
        request: Request,
        id: Annotated[str, Query(alias="statementId", pattern=f"^{UUID.pattern}$")],
    ) -> None:
        """Store one statement under the given id. It is safe to retry."""
        body, kind = await request.body(), request.headers.get("content-type", "")
        await in_turn(partial(store, body, kind, id))

    @router.get(ABOUT_PATH)
    async def about() -> About:
        """Return the supported version of xAPI. This needs no token."""
        return About([VERSION])

    router.head(ABOUT_PATH, include_in_schema=False)(about)
    return router


def _first_part(body: bytes, kind: str) -> bytes:
    """Return the part of the body that has the statements. `kind` is the Content-Type header.

    A request with attachments is multipart, with the statements first. Other parts are not read.
    """
    headers = Headers()
    headers["Content-Type"] = kind
    if headers.get_content_type() != "multipart/mixed":
        return body
    boundary = (headers.get_boundary() or "").encode()
    parts = (b"\r\n" + body).split(b"\r\n--" + boundary, 2)
    if not boundary or len(parts) < 3:
        raise Refused("The body is not multipart/mixed with the boundary that its header gives.")
    return parts[1].partition(b"\r\n\r\n")[2]


def _check_batch(sent: list[Any]) -> tuple[list[str], statements.ParsedStatements]:
    """Validate a batch. Returns every statement's id, and the answers and voidings among them."""
    if len(sent) > MOST_BATCH_ANSWERS:
        raise Refused(f"A batch may have up to {MOST_BATCH_ANSWERS:,} statements; split it.")
    ids, meant = dict[str, str](), dict[int, statements.ParsedStatement]()
    for index, each in enumerate(statements.with_statement_ids(sent)):
        found = statements.parse_statement(each, index)
        if not all(isinstance(each.get(part), dict) for part in ("actor", "object")):
            raise Refused("A statement has an actor, a verb and an object.", index)
        if not (isinstance(id := each["id"], str) and UUID.fullmatch(id)):
            raise Refused("A statement's id is a UUID.", index)
        if id.lower() in ids:
            raise Refused("An earlier statement in this batch has the same id.", index)
        if isinstance(found, Voiding) and not (
            each["object"].get("objectType") == "StatementRef" and UUID.fullmatch(found.id)
        ):
            raise Refused("The object of a voiding is a StatementRef, with a UUID.", index)
        ids[id.lower()] = id
        if found:
            meant[index] = found
    return list(ids.values()), meant
