"""The addresses of the teacher's pages."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from fedtutor_client.tutoring.classroom import Classroom, as_csv, labels
from fedtutor_client.tutoring.school import School
from fedtutor_client.web import access
from fedtutor_client.web.pages import Pages, page_count

WRITTEN_BY_TEACHERS = ("/seen", "/v1/attention/seen")
"""A token that only reads may still POST to these paths. Each checks the class for itself."""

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


def pages(school: School, request: Request, shown: str | None = None) -> Pages:
    """The pages as this caller may see them."""
    links = _Addresses(request, school, shown)
    classes = access.visible_classes(school, request.state.grant)
    return Pages(school, links, list(classes), links.hide_names)


def routes(school: School, waiting: Callable[[], tuple[str, str]]) -> APIRouter:
    """`waiting` gives the title and text of the page that shows until there is anything to show."""
    router = APIRouter()

    def members(request: Request, name: str) -> dict[str, str]:
        students = access.visible_classes(school, request.state.grant).get(name)
        if students is None:
            raise HTTPException(404, "There is no such class, or your link is not for it.")
        return labels(school, students, hide_names=_Addresses(request, school).hide_names)

    @router.get("/", include_in_schema=False)
    def home(request: Request) -> Response:
        view = pages(school, request)
        if "token" in request.query_params:  # The cookie has it now; keep it off the screen.
            return RedirectResponse(view.links.home(), 303)
        if school.book.model is None:
            return HTMLResponse(view.notice(*waiting(), refresh=True))
        if len(view.classes) == 1:
            return RedirectResponse(view.links.classroom(view.classes[0]), 303)
        classes = access.visible_classes(school, request.state.grant).items()
        rooms = [Classroom(school, name, dict.fromkeys(own, "")) for name, own in classes]
        return HTMLResponse(view.home(rooms))

    @router.get("/class", include_in_schema=False)
    def classroom(request: Request, name: ClassName, page: int = 1) -> Response:
        room = Classroom(school, name, members(request, name))
        return HTMLResponse(
            pages(school, request).classroom(room, min(max(page, 1), page_count(room)))
        )

    @router.get("/class.csv", include_in_schema=False)
    def spreadsheet(request: Request, name: ClassName) -> Response:
        room = Classroom(school, name, members(request, name))
        content = as_csv(room, hide_names=_Addresses(request, school).hide_names)
        headers = {"Content-Disposition": 'attachment; filename="mastery.csv"'}
        return Response(content, media_type="text/csv", headers=headers)

    @router.get("/student", include_in_schema=False)
    def student(request: Request, name: ClassName, key: str) -> Response:
        links = _Addresses(request, school)
        for student, label in members(request, name).items():
            if links.key(student, links.hide_names) == key:
                return HTMLResponse(pages(school, request, student).student(name, student, label))
        raise HTTPException(404, "That student is not in this class.")

    return router
