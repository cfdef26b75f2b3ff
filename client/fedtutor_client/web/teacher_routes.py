"""The routes of the teacher's pages, and the links between them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from urllib.parse import urlencode

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from fedtutor_client.answers.edit_log import Edit
from fedtutor_client.tutoring.classes.classroom import Classroom, mastery_csv
from fedtutor_client.tutoring.classes.grants import Grant
from fedtutor_client.tutoring.classes.lesson import suggest_lesson
from fedtutor_client.tutoring.questions.short_quiz import DEFAULT_QUIZ_LENGTH, as_moodle_xml
from fedtutor_client.tutoring.school import School
from fedtutor_client.web import access
from fedtutor_client.web.pages import Pages, page_count
from fedtutor_client.web.teacher_api import (
    ClassName,
    QuizSkills,
    classes_for,
    question_number_in,
    visible_classroom,
)

PATHS_WRITABLE_BY_READERS = ("/seen", "/v1/attention/seen")
"""A read-only token may still POST to these paths. Each route checks access to the class itself."""


def student_key(school: School, student: str, *, hide_names: bool = False) -> str:
    """Return the pseudonym that stands for a student in an address or a form.

    The pseudonym differs when names are hidden, so that links from a page with names cannot
    identify the students on a page without.
    """
    return school.pseudonym(student, "hidden link" if hide_names else "link")[:16]


@dataclass(frozen=True)
class _ServedLinks:
    """The `PageLinks` of the served pages.

    They are relative, so that they work behind a proxy. No link holds a student's id or name.
    """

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

    def lesson(self, classroom: str, assignment: str | None = None) -> str:
        chosen = {} if assignment is None else {"assignment": assignment}
        return self._to("lesson", {"class": classroom} | chosen)

    def questions(self, classroom: str) -> str:
        return self._to("questions", {"class": classroom})

    def question(self, classroom: str, problem: str) -> str:
        return self._to("question", {"class": classroom, "problem": problem})

    def quiz(self, classroom: str, assignment: str) -> str:
        return self._to("quiz", {"class": classroom, "assignment": assignment})

    def quiz_csv(self, classroom: str, assignment: str) -> str:
        return self._to("quiz.csv", {"class": classroom, "assignment": assignment})

    def short_quiz(self, classroom: str, skills: Sequence[str] = ()) -> str:
        chosen = (f"&{urlencode({'skill': skill})}" for skill in skills)
        return self._to("short-quiz", {"class": classroom}) + "".join(chosen)

    def seen(self, classroom: str, student: str, *, seen: bool) -> str:
        key = self.key(student, self.hide_names)
        return self._to("seen", {"class": classroom, "key": key, "seen": f"{seen:d}"})

    def student(self, classroom: str, student: str) -> str:
        return self._to("student", {"class": classroom, "key": self.key(student, self.hide_names)})

    def csv(self, classroom: str) -> str:
        return self._to("class.csv", {"class": classroom})

    def toggle_names(self) -> str:
        given = self.request.query_params
        query = {
            name: given.getlist(name) for name in given if name not in ("names", "token", "done")
        }
        if self.shown:
            query["key"] = [self.key(self.shown, not self.hide_names)]
        query |= {} if self.hide_names else {"names": ["hidden"]}
        return "?" + urlencode(query, doseq=True)

    def key(self, student: str, hide_names: bool) -> str:
        return student_key(self.school, student, hide_names=hide_names)

    @property
    def grant(self) -> Grant:
        grant: Grant = self.request.state.grant
        return grant

    def editing(self, path: str, classroom: str | None, **query: str) -> str | None:
        if self.hide_names or not self.grant.edits:
            return None
        return self._to(path, query if classroom is None else {"class": classroom} | query)

    def school_page(self) -> str | None:
        return "school" if self.grant.administers and not self.hide_names else None

    def may_undo(self, edit: Edit) -> bool:
        return self.grant.edits and (self.grant.classes is None or not edit.by_school)

    def after(self, address: str, edits: Sequence[Edit]) -> str:
        """Return `address` with a query that makes its page report the `edits` just made."""
        done = urlencode([("done", each.id) for each in edits])
        return f"{address}{'&' if '?' in address else '?'}{done}" if edits else address

    def just_done(self) -> list[Edit]:
        ids = self.request.query_params.getlist("done")
        if not ids or self.hide_names or not self.grant.edits:
            return []
        edits = self.school.store.edit_log.edits()
        return [each for each in edits if each.id in ids and self.grant.covers([each.classroom])]

    def notes(self, classroom: str, student: str) -> list[Edit]:
        # A platform's course may have the title of a class that its teacher may not read.
        if self.hide_names or not self.grant.covers([classroom]):
            return []
        own = self.school.store.histories.people.links.ids(student)
        notes = (e for e in self.school.store.edit_log.in_force("note") if e.classroom == classroom)
        return [each for each in notes if not each.students.keys().isdisjoint(own)][::-1]

    def _to(self, path: str, query: dict[str, str]) -> str:
        query = query | {"names": "hidden"} if self.hide_names else query
        return f"{path}?{urlencode(query)}" if query else path


def page_links(school: School, request: Request) -> _ServedLinks:
    return _ServedLinks(request, school)


def pages(school: School, request: Request, shown: str | None = None) -> Pages:
    """Return the pages as this caller may see them.

    Args:
        school: The school to show.
        request: The caller's request, which has their grant and says whether names are hidden.
        shown: The student whose page is to be rendered, if it is a student's page.
    """
    links = _ServedLinks(request, school, shown)
    classes = access.visible_classes(school, request.state.grant)
    return Pages(school, links, list(classes), links.hide_names)


def routes(school: School, waiting: Callable[[], tuple[str, str]]) -> APIRouter:
    """Return the routes of the teacher's pages.

    Args:
        school: The school to show.
        waiting: Returns the title and text of the page that shows until there is anything to show.
    """
    router = APIRouter()
    page = partial(router.get, include_in_schema=False)

    def room_of(request: Request, name: str) -> Classroom:
        return visible_classroom(
            school, request, name, hide_names=_ServedLinks(request, school).hide_names
        )

    def student_in(request: Request, room: Classroom, key: str) -> str:
        links = _ServedLinks(request, school)
        for student in room.labels:
            if links.key(student, links.hide_names) == key:
                return student
        raise HTTPException(404, "That student is not in this class.")

    @page("/")
    def home(request: Request) -> Response:
        view = pages(school, request)
        if "token" in request.query_params:
            # The token is now in the cookie, so redirect to remove it from the address bar.
            return RedirectResponse(view.links.home(), 303)
        if not view.classes and (files := view.links.editing("files", None)):
            return RedirectResponse(files, 303)
        if school.snapshot.setting.model is None and not view.classes:
            return HTMLResponse(view.notice(*waiting(), refresh=True))
        if len(view.classes) == 1:
            links = page_links(school, request)
            return RedirectResponse(
                links.after(links.classroom(view.classes[0]), links.just_done()), 303
            )
        return HTMLResponse(view.home(school.attention(classes_for(school, request, None))))

    @page("/class")
    def classroom(request: Request, name: ClassName, page: int = 1) -> Response:
        room = room_of(request, name)
        number = min(max(page, 1), page_count(room))
        plan = suggest_lesson(room) if number == 1 else None
        return HTMLResponse(pages(school, request).classroom(room, number, plan))

    @page("/class.csv")
    def spreadsheet(request: Request, name: ClassName) -> Response:
        content = mastery_csv(
            room_of(request, name), hide_names=_ServedLinks(request, school).hide_names
        )
        headers = {"Content-Disposition": 'attachment; filename="mastery.csv"'}
        return Response(content, media_type="text/csv", headers=headers)

    @page("/lesson")
    def next_lesson(request: Request, name: ClassName, assignment: str | None = None) -> Response:
        plan = suggest_lesson(room := room_of(request, name), assignment)
        return HTMLResponse(pages(school, request).lesson(room, assignment, plan))

    @page("/questions")
    def questions(request: Request, name: ClassName) -> Response:
        return HTMLResponse(pages(school, request).questions(room_of(request, name)))

    @page("/question")
    def question(request: Request, name: ClassName, problem: str) -> Response:
        room = room_of(request, name)
        return HTMLResponse(
            pages(school, request).question(room, question_number_in(room, problem))
        )

    def room_with_quiz(request: Request, name: str, assignment: str) -> Classroom:
        if assignment not in (room := room_of(request, name)).quizzes:
            raise HTTPException(404, "Nobody in this class has answered a quiz of that name.")
        return room

    @page("/quiz")
    def quiz(request: Request, name: ClassName, assignment: str = "") -> Response:
        room = room_with_quiz(request, name, assignment)
        return HTMLResponse(pages(school, request).quiz(room, assignment))

    @page("/quiz.csv")
    def quiz_spreadsheet(request: Request, name: ClassName, assignment: str = "") -> Response:
        room, links = room_with_quiz(request, name, assignment), _ServedLinks(request, school)
        headers = {"Content-Disposition": 'attachment; filename="quiz.csv"'}
        content = room.quiz_csv(assignment, hide_names=links.hide_names)
        return Response(content, media_type="text/csv", headers=headers)

    @page("/short-quiz")
    def short_quiz(
        request: Request, name: ClassName, skill: QuizSkills = (), count: int = DEFAULT_QUIZ_LENGTH
    ) -> Response:
        return HTMLResponse(pages(school, request).short_quiz(room_of(request, name), skill, count))

    @page("/short-quiz.xml")
    def short_quiz_for_moodle(
        request: Request, name: ClassName, skill: QuizSkills = (), count: int = DEFAULT_QUIZ_LENGTH
    ) -> Response:
        questions = school.short_quiz(room_of(request, name).labels, skill, count)
        headers = {"Content-Disposition": 'attachment; filename="short-quiz.xml"'}
        return Response(as_moodle_xml(school.course, questions), 200, headers, "application/xml")

    @page("/student")
    def student(request: Request, name: ClassName, key: str) -> Response:
        student = student_in(request, room := room_of(request, name), key)
        return HTMLResponse(pages(school, request, student).student(room, student))

    @router.post("/seen", include_in_schema=False)
    def mark_as_seen(request: Request, name: ClassName, key: str, seen: bool) -> Response:
        school.seen.mark(student_in(request, room_of(request, name), key), name, seen=seen)
        return RedirectResponse(f"{_ServedLinks(request, school).classroom(name)}#attention", 303)

    return router
