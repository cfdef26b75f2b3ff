"""The page on which a teacher uploads files, says how to read them, and adds them."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from fedtutor_client.answers.batches import WriteQueue
from fedtutor_client.answers.class_ids import id_without_class
from fedtutor_client.answers.edit_log import Edit
from fedtutor_client.data.exports.summary import summarise
from fedtutor_client.data.formats.plain import ReportWithoutMarks
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.parsing.sources import natural_order
from fedtutor_client.data.table import LOCAL_PREFIX, SKILL_SEPARATOR
from fedtutor_client.folder.upload_reading import MOST_FILE_BYTES, checked_name
from fedtutor_client.tutoring.classes import previews
from fedtutor_client.tutoring.classes.editor import ClassEditor, checked_text
from fedtutor_client.tutoring.classes.grants import Grant, NotAllowed
from fedtutor_client.tutoring.classes.previews import ClarificationReply, PendingUpload, Preview
from fedtutor_client.tutoring.classes.upload_matching import (
    MatchedUpload,
    MatchingChoices,
    curriculum_quizzes,
)
from fedtutor_client.tutoring.school import School
from fedtutor_client.web import access
from fedtutor_client.web.file_api import FileClassQuery, ListedFile, editor_for, visible_uploads
from fedtutor_client.web.forms import Form
from fedtutor_client.web.teacher_routes import page_links, pages
from fedtutor_client.web.waiting_files import WaitingFiles
from fedtutor_common.errors import InputError

UPLOAD_PATH = "/upload"
SAMPLE_STUDENTS, SAMPLE_QUESTIONS = 4, 8
COLUMN_LABELS = {
    "student": "Student",
    "problem": "Question",
    "correct": "Right or wrong",
    "score": "Mark",
    "skills": "Skill",
    "time": "Date",
}
"""The label of each column that a person may point out on the page."""


class SampleMarks(NamedTuple):
    """A file's preview: a few students' first marks on a few questions, or None if unanswered."""

    questions: list[str]
    marks: list[tuple[str, list[float | None]]]

    @classmethod
    def of(cls, placed: MatchedUpload, school: School) -> "SampleMarks":
        answers, frame = placed.answers, placed.answers.frame
        own = frame[frame["student"].isin(frame["student"].unique()[:SAMPLE_STUDENTS])]
        cells = own.reindex(columns=["problem", "skills", "score"]).astype(object)
        asked, marks = (
            cells["problem"].fillna(cells["skills"]),
            cells["score"].fillna(own["correct"]),
        )
        chosen, first = list[str](), dict[str, dict[str, float]]()
        for student, question, mark in zip(own["student"], asked, marks, strict=True):
            first.setdefault(student, {}).setdefault(question, float(mark))
        for student in sorted(first, key=lambda each: -len(first[each])):
            chosen = [*dict.fromkeys([*chosen, *first[student]])][:SAMPLE_QUESTIONS]

        def label(id: str) -> str:
            plain = id.rpartition("/")[2] if id[0] == LOCAL_PREFIX else id
            return answers.wording.get(id) or plain.replace(SKILL_SEPARATOR, ", ")

        def name(id: str) -> str:
            known = answers.student_names.get(id) or school.snapshot.name_of(school.record_id(id))
            return known or (id if id_without_class(id) == id.lower() else id_without_class(id))

        rows = [(name(student), [*map(own.get, chosen)]) for student, own in first.items()]
        return cls([*map(label, chosen)], rows)


def routes(school: School, in_turn: WriteQueue) -> APIRouter:
    router, waiting = APIRouter(include_in_schema=False), WaitingFiles(school)

    def refresh(grant: Grant, file: PendingUpload, earlier: Preview | None = None) -> Preview:
        shown = previews.preview(ClassEditor(school, grant, file.classroom), file, earlier)
        waiting.keep(grant, shown)
        return shown

    def pair_reports(grant: Grant) -> None:
        """Combine a Moodle quiz's file of marks with its file of responses, to be read as one."""
        for report in (
            each for each in waiting.of(grant) if isinstance(each.refusal, ReportWithoutMarks)
        ):
            start = report.file.name.rpartition("-")[0]
            for marks in waiting.of(grant):
                fits = marks.file.name.rpartition("-")[0] == start and not marks.file.beside
                if fits and marks.read and "response" not in marks.read.frame:
                    both = replace(marks.file, beside={report.file.name: report.file.content})
                    shown = previews.preview(ClassEditor(school, grant, both.classroom), both)
                    if shown.read and "response" in shown.read.frame:
                        waiting.keep(grant, shown)
                        waiting.drop(report.file.id)

    def in_order(grant: Grant) -> list[Preview]:
        return sorted(waiting.of(grant), key=lambda shown: natural_order(shown.title))

    @router.get("/files")
    def files(request: Request, name: FileClassQuery = None) -> Response:
        grant: Grant = request.state.grant
        if not grant.edits:
            raise NotAllowed("This token only reads.")
        classes = sorted(grant.classes or access.visible_classes(school, grant), key=natural_order)
        if name is not None:
            editor_for(school, request, name)
        uploads = visible_uploads(school, grant, name)[::-1]
        page = pages(school, request).render(
            "files",
            name=name,
            choices=[*filter(None, classes)],
            waiting=in_order(grant),
            files=[(each, ListedFile.of(school, each)) for each in uploads],
            quizzes=curriculum_quizzes(school.course),
            sample=lambda placed: SampleMarks.of(placed, school),
            summarise=summarise,
            for_a_page=previews.without_command_line_advice,
            columns=COLUMN_LABELS,
            most_bytes=MOST_FILE_BYTES,
        )
        return HTMLResponse(page)

    @router.post(UPLOAD_PATH, status_code=204)
    async def upload(request: Request, file: str, name: FileClassQuery = None) -> None:
        """Receive the file that is the request's body. It waits until its sender adds it."""
        content = await request.body()

        def receive() -> None:
            editor = editor_for(school, request, name)
            waiting.require_room(editor.grant, len(content))
            refresh(editor.grant, PendingUpload(checked_name(file), content, editor.classroom))
            pair_reports(editor.grant)

        await in_turn(receive)

    def add(grant: Grant, shown: Preview) -> list[Edit]:
        """Add a waiting file. It is previewed again first, as the school may have changed."""
        file = shown.file
        if shown.class_list:
            added = [
                previews.add_class_list(ClassEditor(school, grant, name), students, file.name)
                for name, students in shown.class_list.items()
            ]
        else:
            added = [
                previews.store_previewed_file(
                    ClassEditor(school, grant, file.classroom), refresh(grant, file, shown)
                )
            ]
        waiting.drop(file.id)
        return added

    def reply(grant: Grant, shown: Preview, form: Form) -> None:
        asked, file = shown.question, shown.file
        offered = {str(n): each for n, each in enumerate(asked.alternatives)} if asked else {}
        if not (asked and (chosen := offered.get(form["choice"]))):
            raise InputError("That question has been answered already.")
        if len(file.replies) >= previews.MOST_CLARIFICATIONS:
            raise InputError("The reader has too many questions about this file; tidy it first.")
        if chosen.needs == "key_file":
            key = waiting.find(grant, form["value"]).file
            file.key_file = key.name, key.content
        chosen.applied_to(file.options, form["value"] or None)  # Raises for an invalid value.
        file.replies.append(
            ClarificationReply(asked, chosen, form["value"] if chosen.needs else "")
        )
        refresh(grant, file)

    def describe(request: Request, shown: Preview, form: Form) -> Preview:
        file = shown.file
        file.classroom = editor_for(school, request, form["class"]).classroom
        if form["title"] and form["title"] != shown.title:
            file.title = checked_name(checked_text(form["title"], "The quiz's name"))
        answers = {"yes": True, "no": False}
        same = {name: answers.get(form[name]) for name in ("same_students", "same_questions")}
        file.destination = MatchingChoices(quiz=form["quiz"], **same)
        return refresh(request.state.grant, file, shown)

    def act(request: Request, form: Form) -> list[Edit]:
        grant, action = request.state.grant, form["action"]
        if action == "add all":
            return [edit for each in in_order(grant) if each.placed for edit in add(grant, each)]
        shown = waiting.find(grant, form["id"])
        file = shown.file
        if action == "drop":
            waiting.drop(file.id)
        elif action == "reply":
            reply(grant, shown, form)
        elif action == "ask again":
            file.replies, file.options, file.recalls = [], ReadOptions(), False
            refresh(grant, file)
        elif action == "read as told":
            columns = {name: form[name] for name in COLUMN_LABELS if form[name]}
            given = {
                name: form[name] for name in ("sheet", "header_row", "max_score") if form[name]
            }
            questions = [each.strip() for each in form["questions"].split(";") if each.strip()]
            told = given | {"columns": columns, "questions": questions}
            file.options, file.replies = ReadOptions.checked(told, "How to read it"), []
            refresh(grant, file)
        elif action == "describe":
            describe(request, shown, form)
        elif action == "add":
            now = shown if shown.class_list else describe(request, shown, form)
            # If a new name or class makes the file replace other files, the sender must see that
            # before it is added.
            if now.class_list or (
                now.placed and _replaced_upload_ids(now) <= _replaced_upload_ids(shown)
            ):
                return add(grant, now)
        else:
            raise InputError("The form names no action.")
        return []

    @router.post("/files")
    async def change(request: Request, name: FileClassQuery = None) -> Response:
        form, grant = await Form.of(request), request.state.grant

        def respond() -> Response:
            added, links = act(request, form), page_links(school, request)
            for shown in waiting.of(grant) if added else ():
                if shown.placed:
                    refresh(grant, shown.file, shown)
            classes = Counter(each.classroom for each in added)
            if added and not waiting.of(grant):
                is_one = len(classes) == 1 and added[0].classroom in school.classes()
                address = links.classroom(added[0].classroom) if is_one else links.home()
                return RedirectResponse(links.after(address, added), 303)
            place = "" if added or form["action"] == "drop" else f"#file-{form['id']}"
            return RedirectResponse(
                links.after(links.editing("files", name) or "", added) + place, 303
            )

        return await in_turn(respond)

    return router


def _replaced_upload_ids(shown: Preview) -> set[str]:
    return {each.id for each, _ in shown.placed.replaces} if shown.placed else set()
