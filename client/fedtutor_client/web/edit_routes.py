"""The pages on which a teacher changes questions and the class list, and undoes a change."""

from difflib import SequenceMatcher
from itertools import combinations

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from fedtutor_client.answers.batches import WriteQueue
from fedtutor_client.answers.edit_log import Edit
from fedtutor_client.data.parsing import ids
from fedtutor_client.tutoring.classes import previews
from fedtutor_client.tutoring.classes.classroom import Classroom, student_labels
from fedtutor_client.tutoring.classes.editor import ClassEditor, checked_text
from fedtutor_client.tutoring.classes.grants import NotFound
from fedtutor_client.tutoring.school import School
from fedtutor_client.web.forms import Form
from fedtutor_client.web.teacher_api import ClassName
from fedtutor_client.web.teacher_routes import page_links, pages, student_key
from fedtutor_common.errors import InputError

EDIT_PATH = "/edit"
MOST_EDIT_PAGE_ROWS = 2000
"""The most questions or students that one of these pages lists."""
MOST_NAMES_COMPARED = 200
"""In a class with more students than this, names are not compared to find duplicates."""
DUPLICATE_NAME_SIMILARITY = 0.8
"""Two names may be one student's if their `SequenceMatcher` ratio is at least this."""


def routes(school: School, in_turn: WriteQueue) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    def room_of(editor: ClassEditor) -> Classroom:
        return Classroom(
            school, editor.classroom, student_labels(school, editor.members, hide_names=False)
        )

    @router.get("/skills")
    def skills(request: Request, name: ClassName) -> Response:
        room = room_of(editor := ClassEditor(school, request.state.grant, name))
        course, shown = room.course, [*room.questions.values()][-MOST_EDIT_PAGE_ROWS:]
        shared = set() if editor.by_school else editor.problems_of_others()
        named = {skill for each in shown for skill in each.skills} | course.plan.skills.keys()
        page = pages(school, request).render(
            "skills",
            room=room,
            shown=shown,
            shared={course.problems[course.number_of(cell)].id for cell in shared},
            known=sorted(
                {course.skill_name(each) for each in named - course.topics - course.stand_ins}
            ),
        )
        return HTMLResponse(page)

    @router.get("/class-list")
    def class_list(request: Request, name: ClassName) -> Response:
        room = room_of(ClassEditor(school, request.state.grant, name))
        page = pages(school, request).render(
            "class_list",
            room=room,
            keys={each: student_key(school, each) for each in [*room.labels][:MOST_EDIT_PAGE_ROWS]},
            alike=_possible_duplicates(room),
        )
        return HTMLResponse(page)

    @router.get("/changes")
    def changes(request: Request, name: ClassName) -> Response:
        editor = ClassEditor(school, request.state.grant, name)
        own = [e for e in editor.log.edits() if e.classroom == name and e.kind != "upload"]
        page = pages(school, request).render("changes", room=room_of(editor), edits=own[::-1])
        return HTMLResponse(page)

    def act(editor: ClassEditor, form: Form) -> Edit | None:
        by_key = {student_key(school, each): each for each in editor.members}

        def student(key: str) -> str:
            if key not in by_key:
                raise NotFound("That student is not in this class.")
            return by_key[key]

        match form["action"]:
            case "tag":
                return editor.tag(form.all("problem"), form["skills"])
            case "leave out":
                return editor.leave_out(form.all("problem"))
            case "word":
                return editor.set_wording(form["problem"], form["text"])
            case "correct key":
                return editor.correct_key(form["problem"], form["text"])
            case "dismiss":
                return editor.dismiss_flag(form["problem"])
            case "note":
                return editor.note(student(form["student"]), form["text"])
            case "merge":
                return editor.merge(student(form["kept"]), student(form["other"]))
            case "remove":
                return editor.remove([*map(student, dict.fromkeys(form.all("student")))])
            case "enrol":
                return previews.add_class_list(editor, _parse_class_list(form["text"]))
            case "undo" | "put back":
                for each in [editor.undoable_edit(id) for id in form.all("id")]:
                    editor.set_undone(each.id, form["action"] == "undo")
                return editor.undoable_edit(form["id"])
            case "delete":
                editor.delete(form["id"])
                return None
        raise InputError("The form names no action.")

    @router.post(EDIT_PATH)
    async def edit(request: Request, name: ClassName, back: str = "") -> Response:
        """Make the change that the form asks for, and redirect to the page that `back` names."""
        form = await Form.of(request)

        def respond() -> Response:
            made = act(ClassEditor(school, request.state.grant, name), form)
            links = page_links(school, request)
            address = links.editing(back, name) if back in _EDITING_PAGES else links.classroom(name)
            if back == "all files":
                address = links.editing("files", None)
            elif name not in school.classes() and back not in _EDITING_PAGES:
                address = links.editing("files", name)
            elif back == "student" and made and made.students:
                address = links.student(name, school.record_id(next(iter(made.students))))
            elif back == "question" and made and made.problems and made.kind != "omission":
                course = school.course
                address = links.question(
                    name, course.problems[course.number_of(made.problems[0])].id
                )
            return RedirectResponse(links.after(address or "./", [made] if made else []), 303)

        return await in_turn(respond)

    return router


_EDITING_PAGES = ("files", "skills", "class-list", "changes")


def _parse_class_list(text: str) -> dict[str, str]:
    """Parse a typed class list into names by student id.

    Each line is a name, or else an id and a name with a tab or a semicolon between them.
    """
    found = {}
    for line in filter(str.strip, text.splitlines()):
        id, _, name = line.strip().replace("\t", ";").partition(";")
        name = name.replace(";", " ").strip()
        found[ids.normalise_student_id(checked_text(id, "A student"))] = name and checked_text(
            name, "A name"
        )
    return found


def _possible_duplicates(room: Classroom) -> list[tuple[str, str]]:
    """Return the pairs of students who may be the same person.

    Their names are similar, and no question was answered by both. The one who answered more
    questions comes first.
    """
    if len(room.labels) > MOST_NAMES_COMPARED:
        return []
    plain = {
        s: " ".join(sorted(n.casefold().replace(",", " ").split())) for s, n in room.labels.items()
    }
    asked = {
        each: {*room.snapshot.answers_of_students([each]).question.tolist()} for each in room.labels
    }
    return [
        (one, other)
        for one, other in combinations(sorted(asked, key=lambda each: -len(asked[each])), 2)
        if asked[one].isdisjoint(asked[other])
        and not any(map(str.isdigit, plain[one] + plain[other]))
        and SequenceMatcher(None, plain[one], plain[other]).ratio() >= DUPLICATE_NAME_SIMILARITY
    ]
