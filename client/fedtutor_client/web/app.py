"""The school's web app: the teacher's pages and the API, behind the same tokens."""

import sqlite3
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from typing import Annotated
from urllib.parse import urlencode

from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, RedirectResponse
from starlette.exceptions import HTTPException as Refused

from fedtutor_client.answers.types import Conflict, Erased, NoSuchAnswer
from fedtutor_client.data.split import stable_hash
from fedtutor_client.tutoring.classroom import Classroom, as_csv, labels
from fedtutor_client.tutoring.school import School
from fedtutor_client.tutoring.types import NoModelYet
from fedtutor_client.web import access, api, recording
from fedtutor_client.web.pages import STYLESHEET, Pages, page_count
from fedtutor_client.web.tokens import Grant
from fedtutor_common.errors import InputError
from fedtutor_common.runtime import web

_STATUS = {NoSuchAnswer: 404, Conflict: 409, Erased: 410, InputError: 422, NoModelYet: 503}

ClassName = Annotated[str, Query(alias="class")]


@dataclass(frozen=True)
class _Addresses:
    """Relative, so that they work behind a proxy. None holds a student's id or name."""

    request: Request
    school: School
    shown: str | None = None
    """The student whose page this is."""

    @property
    def hide_names(self) -> bool:
        return self.request.query_params.get("names") == "hidden"

    def home(self) -> str:
        return self._to("./", {})

    def classroom(self, name: str, page: int = 1) -> str:
        return self._to("class", {"class": name} | ({"page": str(page)} if page > 1 else {}))

    def student(self, classroom: str, student: str) -> str:
        return self._to("student", {"class": classroom, "key": self.key(student, self.hide_names)})

    def csv(self, classroom: str) -> str:
        return self._to("class.csv", {"class": classroom})

    def toggle_names(self) -> str:
        query = {k: v for k, v in self.request.query_params.items() if k not in ("names", "token")}
        if self.shown:
            query["key"] = self.key(self.shown, not self.hide_names)
        return "?" + urlencode(query if self.hide_names else query | {"names": "hidden"})

    def key(self, student: str, hide_names: bool) -> str:
        """It differs with names hidden, so that a list of links with names gives nobody away."""
        return self.school.pseudonym(student, "hidden link" if hide_names else "link")[:16]

    def _to(self, path: str, query: dict[str, str]) -> str:
        query = query | {"names": "hidden"} if self.hide_names else query
        return f"{path}?{urlencode(query)}" if query else path


def new_app(
    school: School, grants: Callable[[str], Grant | None], waiting: Callable[[], tuple[str, str]]
) -> FastAPI:
    """`waiting` gives the title and text of the page that shows until there is a model."""
    app = web.new_app(
        grants=grants,
        may_write=lambda grant: grant.writes,
        cookie=f"fedtutor-school-{stable_hash(school.name):016x}",
        body_limits={recording.ANSWERS_PATH: recording.MOST_BATCH_BYTES},
    )
    app.title, app.version = "fedtutor school API", version("fedtutor")
    for routes in recording.routes, api.student_routes, api.school_routes:
        app.include_router(routes(school))

    def pages(request: Request, shown: str | None = None) -> Pages:
        links = _Addresses(request, school, shown)
        classes = access.visible_classes(school, request.state.grant)
        return Pages(school, links, list(classes), links.hide_names)

    def members(request: Request, name: str) -> dict[str, str]:
        students = access.visible_classes(school, request.state.grant).get(name)
        if students is None:
            raise HTTPException(404, "There is no such class, or your link is not for it.")
        return labels(school, students, hide_names=_Addresses(request, school).hide_names)

    @app.get("/", include_in_schema=False)
    def home(request: Request) -> Response:
        view = pages(request)
        if "token" in request.query_params:  # The cookie has it now; keep it off the screen.
            return RedirectResponse(view.links.home(), 303)
        if school.book.model is None:
            return HTMLResponse(view.notice(*waiting(), refresh=True))
        if len(view.classes) == 1:
            return RedirectResponse(view.links.classroom(view.classes[0]), 303)
        classes = access.visible_classes(school, request.state.grant).items()
        rooms = [Classroom(school, name, dict.fromkeys(own, "")) for name, own in classes]
        return HTMLResponse(view.home(rooms))

    @app.get("/class", include_in_schema=False)
    def classroom(request: Request, name: ClassName, page: int = 1) -> Response:
        room = Classroom(school, name, members(request, name))
        return HTMLResponse(pages(request).classroom(room, min(max(page, 1), page_count(room))))

    @app.get("/class.csv", include_in_schema=False)
    def spreadsheet(request: Request, name: ClassName) -> Response:
        room = Classroom(school, name, members(request, name))
        content = as_csv(room, hide_names=_Addresses(request, school).hide_names)
        headers = {"Content-Disposition": 'attachment; filename="mastery.csv"'}
        return Response(content, media_type="text/csv", headers=headers)

    @app.get("/student", include_in_schema=False)
    def student(request: Request, name: ClassName, key: str) -> Response:
        links = _Addresses(request, school)
        for student, label in members(request, name).items():
            if links.key(student, links.hide_names) == key:
                return HTMLResponse(pages(request, student).student(name, student, label))
        raise HTTPException(404, "That student is not in this class.")

    @app.get(f"/{STYLESHEET.name}", include_in_schema=False)
    def stylesheet() -> Response:
        return FileResponse(STYLESHEET)

    @app.get("/favicon.ico", include_in_schema=False, status_code=204)
    def icon() -> None: ...

    @app.get("/openapi.json", include_in_schema=False)
    def description() -> Response:
        return JSONResponse(app.openapi())

    def refuse(request: Request, error: Exception) -> Response:
        status, reason = _explain(error)
        if request.url.path.startswith("/v1/"):
            body: dict[str, object] = {"detail": reason}
            if (index := getattr(error, "index", None)) is not None:
                body = {"detail": f"Nothing was stored. At index {index}: {reason}", "index": index}
            return JSONResponse(body, status, getattr(error, "headers", None))
        if isinstance(error, NoModelYet):
            return HTMLResponse(pages(request).notice(*waiting(), refresh=True))
        return HTMLResponse(pages(request).notice("This page cannot be shown", reason), status)

    for kind in (*_STATUS, Refused, RequestValidationError, sqlite3.OperationalError):
        app.add_exception_handler(kind, refuse)
    return app


def _explain(error: Exception) -> tuple[int, str]:
    """One line, which does not repeat what was sent."""
    if isinstance(error, Refused):
        return error.status_code, error.detail
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        if first["type"] == "json_invalid":
            return 422, f"The body is not JSON, from character {first['loc'][-1]} on."
        return 422, recording.explain(first["loc"][1:], first["msg"])
    if isinstance(error, sqlite3.OperationalError):
        return 503, f"Nothing was stored ({error}); send it again later."
    return next(code for kind, code in _STATUS.items() if isinstance(error, kind)), str(error)
