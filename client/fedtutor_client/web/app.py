"""The school's web app: the teacher's pages and the API, behind the same tokens."""

import sqlite3
from collections.abc import Callable
from importlib.metadata import version

import anyio
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse
from starlette.exceptions import HTTPException as Refused
from starlette.types import ASGIApp, Receive, Scope, Send

from fedtutor_client.answers.batches import MOST_BATCH_BYTES, WriteQueue
from fedtutor_client.answers.types import Conflict, Erased, NoSuchAnswer, format_validation_error
from fedtutor_client.data.split import stable_hash
from fedtutor_client.folder import SiteHome
from fedtutor_client.folder.upload_reading import MOST_FILE_BYTES
from fedtutor_client.platforms import xapi
from fedtutor_client.platforms.lti.pages import notice
from fedtutor_client.platforms.lti.sessions import OPEN_PATHS, LtiSessionMiddleware, Sessions
from fedtutor_client.platforms.registry import Platforms
from fedtutor_client.tutoring.classes.grants import Grant, NotAllowed, NotFound
from fedtutor_client.tutoring.school import School
from fedtutor_client.tutoring.types import NoModelYet
from fedtutor_client.web import (
    api,
    edit_routes,
    file_api,
    file_routes,
    recording,
    school_routes,
    teacher_api,
    teacher_routes,
)
from fedtutor_client.web.forms import MOST_FORM_BYTES
from fedtutor_client.web.pages import SCRIPT, STYLESHEET
from fedtutor_common.errors import InputError
from fedtutor_common.runtime import web

_STATUS = {
    NotAllowed: 403,
    NotFound: 404,
    NoSuchAnswer: 404,
    Conflict: 409,
    Erased: 410,
    InputError: 422,
    NoModelYet: 503,
}
_API_PREFIXES = "/v1", "/xapi", "/lti", "/openapi.json"
_SENDING_PATHS = recording.ANSWERS_PATH, xapi.STATEMENTS_PATH
_FILE_PATHS = file_api.FILES_PATH, file_routes.UPLOAD_PATH, school_routes.CURRICULUM_PATH
"""The body of a request to one of these paths is a file. A script reads the reply, so errors are
sent as JSON."""
_EDITING_PATHS = "/files", file_routes.UPLOAD_PATH, edit_routes.EDIT_PATH


def new_app(
    school: School,
    home: SiteHome,
    grants: Callable[[str], Grant | None],
    platforms: Platforms,
    waiting: Callable[[], tuple[str, str]],
    back_up: school_routes.BackUp | None,
) -> FastAPI:
    """Build the school's web app.

    Args:
        school: The school to serve.
        home: The school's folder.
        grants: Returns what a token allows, or None if the token is not valid.
        platforms: The learning platforms that the school has registered.
        waiting: Returns the title and text of the page that shows until there is a model.
        back_up: Writes the backup that the school's page offers. With None, it offers none.
    """
    place = school.name if home.has_joined else str(home.folder.resolve())
    sessions, in_turn = Sessions(platforms), WriteQueue()
    app = web.new_app(
        grants=lambda token: sessions.grant(token) or grants(token),
        open_paths=(xapi.ABOUT_PATH, *OPEN_PATHS),
        may_write=lambda grant: grant.writes or grant.edits,
        written_by_readers=teacher_routes.PATHS_WRITABLE_BY_READERS,
        cookie=f"fedtutor-school-{stable_hash(place):016x}",
        body_limits=dict.fromkeys(_SENDING_PATHS, MOST_BATCH_BYTES)
        | dict.fromkeys(_FILE_PATHS, MOST_FILE_BYTES)
        | {edit_routes.EDIT_PATH: MOST_FORM_BYTES},
    )
    app.router.dependencies.append(Depends(_require_token_allows_path))
    app.add_middleware(xapi.XapiHeadersMiddleware)
    app.add_middleware(LtiSessionMiddleware, sessions=sessions)
    app.title, app.version = "fedtutor school API", version("fedtutor")
    for router in (
        teacher_routes.routes(school, waiting),
        file_routes.routes(school, in_turn),
        edit_routes.routes(school, in_turn),
        school_routes.routes(school, home, in_turn, back_up),
    ):
        app.include_router(router)

    def add_api() -> None:
        from fedtutor_client.platforms.lti import routes as lti

        for router in (
            teacher_api.routes(school),
            recording.routes(school, in_turn),
            file_api.routes(school, in_turn),
            api.student_routes(school),
            api.school_routes(school),
            xapi.routes(school, in_turn),
            lti.routes(school, platforms, sessions),
        ):
            app.include_router(router)

    app.add_middleware(_ApiOnFirstUse, add_api=add_api)

    @app.get(f"/{STYLESHEET.name}", include_in_schema=False)
    def stylesheet() -> Response:
        return FileResponse(STYLESHEET)

    @app.get(f"/{SCRIPT.name}", include_in_schema=False)
    def script() -> Response:
        return FileResponse(SCRIPT, media_type="text/javascript")

    @app.get("/favicon.ico", include_in_schema=False, status_code=204)
    def icon() -> None: ...

    @app.get("/openapi.json", include_in_schema=False)
    def description() -> Response:
        return JSONResponse(app.openapi())

    def refuse(request: Request, error: Exception) -> Response:
        status, reason = _status_and_reason(error)
        path = request.scope["path"]
        if path.startswith(xapi.PREFIX) and status == 422:
            status = 400
        if path.startswith(("/v1/", xapi.PREFIX)) or path in _FILE_PATHS:
            body: dict[str, object] = {"detail": reason}
            if (index := getattr(error, "index", None)) is not None:
                body = {"detail": f"Nothing was stored. At index {index}: {reason}", "index": index}
            return JSONResponse(body, status, getattr(error, "headers", None))
        if not hasattr(request.state, "grant") or request.state.grant.only_sends:
            return notice("This page cannot be shown", reason, status)
        pages = teacher_routes.pages(school, request)
        if request.method == "POST":
            reason = f"{reason} Go back to try again."
            return HTMLResponse(pages.notice("That was not done", reason), status)
        return HTMLResponse(pages.notice("This page cannot be shown", reason), status)

    for kind in (*_STATUS, Refused, RequestValidationError, sqlite3.OperationalError):
        app.add_exception_handler(kind, refuse)
    return app


class _ApiOnFirstUse:
    """Middleware that adds the API's routes at the first request to the API.

    Making them would take a quarter of the start-up time, and the pages need none of them.
    """

    def __init__(self, app: ASGIApp, add_api: Callable[[], None]) -> None:
        self._app, self._add_api, self._lock, self._is_added = app, add_api, anyio.Lock(), False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._is_added and scope.get("path", "").startswith(_API_PREFIXES):
            async with self._lock:
                if not self._is_added:
                    await anyio.to_thread.run_sync(self._add_api)
                    self._is_added = True
        await self._app(scope, receive, send)


async def _require_token_allows_path(request: Request) -> None:
    grant: Grant | None = getattr(request.state, "grant", None)
    if grant and grant.only_sends and request.scope["path"] not in _SENDING_PATHS:
        raise Refused(403, "This token only sends answers.")
    path, is_change = request.scope["path"], request.method not in ("GET", "HEAD")
    is_teachers = path in (*_EDITING_PATHS, *teacher_routes.PATHS_WRITABLE_BY_READERS)
    if (
        grant
        and is_change
        and not (grant.writes or is_teachers or path.startswith(file_api.FILES_PATH))
    ):
        raise Refused(403, "This token changes only its own classes' files, questions and lists.")


def _status_and_reason(error: Exception) -> tuple[int, str]:
    """Return an error's HTTP status, and a one-line reason that does not repeat what was sent."""
    if isinstance(error, Refused):
        return error.status_code, error.detail
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        if first["type"] == "json_invalid":
            return 422, f"The body is not JSON, from character {first['loc'][-1]} on."
        return 422, format_validation_error(first["loc"][1:], first["msg"])
    if isinstance(error, sqlite3.OperationalError):
        return 503, f"Nothing was stored ({error}); send it again later."
    return next(code for kind, code in _STATUS.items() if isinstance(error, kind)), str(error)
