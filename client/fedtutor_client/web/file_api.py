"""The HTTP API's requests about a school's uploaded files."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse

from fedtutor_client.answers.batches import WriteQueue, parse_json_body
from fedtutor_client.answers.edit_log import Edit
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.folder.upload_reading import checked_name
from fedtutor_client.tutoring.classes import previews
from fedtutor_client.tutoring.classes.editor import ClassEditor, checked_text
from fedtutor_client.tutoring.classes.grants import Grant, NotFound
from fedtutor_client.tutoring.classes.upload_matching import MatchingChoices
from fedtutor_client.tutoring.school import School
from fedtutor_client.web.api import DEFAULT_PAGE_SIZE, Cursor, Limit, Page, new_router, page_of
from fedtutor_common.errors import InputError

FILES_PATH = "/v1/files/"
_FORBIDDEN_OPTIONS = {"skills_file", "key_file", "fixed"}
"""The read options that a request may not set. A path would let it read the server's own files."""

FileClassQuery = Annotated[
    str | None,
    Query(alias="class", description="By default, the token's only class, or as the file says."),
]


@dataclass(frozen=True)
class ListedFile:
    """An uploaded file. `answers` is the number of its answers that count now. `classroom` is blank
    if the file itself names the classes."""

    id: str
    name: str
    classroom: str
    state: Literal["counted", "replaced", "removed"]
    students: int
    answers: int
    added_at: datetime
    added_by: str

    @classmethod
    def of(cls, school: School, upload: Edit) -> "ListedFile":
        answers = 0 if upload.is_undone else school.store.uploaded[upload.id]
        return cls(
            upload.id,
            upload.text,
            upload.classroom,
            "removed" if upload.is_undone else "counted" if answers else "replaced",
            len(upload.students),
            answers,
            datetime.fromtimestamp(upload.time, UTC),
            upload.author,
        )


@dataclass(frozen=True)
class AddedFile(ListedFile):
    """A file that was just added. `replaces` names the earlier files whose answers it replaces."""

    replaces: list[str]
    notes: list[str]


def visible_uploads(school: School, grant: Grant, classroom: str | None) -> list[Edit]:
    """Return the uploads to `classroom` that the caller may read, the oldest first.

    If `classroom` is None, return those of every class that the caller may read.
    """
    return [
        each
        for each in school.store.edit_log.edits("upload")
        if grant.covers([each.classroom]) and classroom in (None, each.classroom)
    ]


def editor_for(school: School, request: Request, classroom: str | None) -> ClassEditor:
    """Return an editor for `classroom`, else for the caller's only class, else for the school."""
    grant: Grant = request.state.grant
    if classroom is None and grant.edits and grant.classes is not None:
        if len(grant.classes) != 1:
            raise InputError("This token has several classes; say which one with `class`.")
        (classroom,) = grant.classes
    if classroom and grant.classes is None and classroom not in school.classes():
        classroom = checked_text(classroom, "A class's name")
    return ClassEditor(school, grant, classroom or "")


def routes(school: School, in_turn: WriteQueue) -> APIRouter:
    router = new_router()

    @router.get("/files")
    def files(
        request: Request,
        name: FileClassQuery = None,
        cursor: Cursor = None,
        limit: Limit = DEFAULT_PAGE_SIZE,
    ) -> Page[ListedFile]:
        """The files of the classes that the token may read, the oldest first."""
        uploads = visible_uploads(school, request.state.grant, name)
        found = {f"{each.time:017.6f}-{each.id}": each for each in uploads}
        return page_of(found, cursor, limit, lambda key: ListedFile.of(school, found[key]))

    binary = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}

    @router.put(
        "/files/{file}",
        status_code=201,
        response_model=AddedFile,
        openapi_extra={"requestBody": {"required": True, "content": binary}},
    )
    async def put_file(
        request: Request,
        file: str,
        name: FileClassQuery = None,
        quiz: Annotated[str, Query(description="The curriculum's quiz that the file is.")] = "",
        options: Annotated[str, Query(description="How to read it, as a JSON object.")] = "{}",
    ) -> AddedFile | Response:
        """Add the file that is the request's body. It replaces earlier copies of its quizzes. If it
        is unclear how to read the file, the reply is 422 with a `clarification`, whose `options`
        settle the question."""
        content = await request.body()

        def put() -> AddedFile | Response:
            editor = editor_for(school, request, name)
            given = ReadOptions.checked(
                parse_json_body(options.encode(errors="replace")), "options"
            )
            if refused := _FORBIDDEN_OPTIONS & given.model_fields_set:
                raise InputError(f"A request cannot give the option {min(refused)}.")
            sent = previews.PendingUpload(
                checked_name(file), content, editor.classroom, options=given
            )
            sent.destination = MatchingChoices(quiz=quiz)
            shown = previews.preview(editor, sent)
            if asked := shown.question:
                body = {
                    "detail": str(shown.refusal),
                    "clarification": asked.model_dump(mode="json"),
                }
                return JSONResponse(body, 422)
            listed = ListedFile.of(school, previews.store_previewed_file(editor, shown))
            assert shown.placed
            recalled = [f"As before, {each.chosen.condition}." for each in sent.replies]
            return AddedFile(
                **vars(listed),
                replaces=[each.text for each, _ in shown.placed.replaces],
                notes=[*shown.notes, *shown.placed.notes, *recalled],
            )

        return await in_turn(put)

    @router.delete("/files/{file}", status_code=204)
    async def remove_file(request: Request, file: str, name: FileClassQuery = None) -> None:
        """Stop every copy of the file from counting. A copy can be put back on the page of files.
        Safe to retry."""

        def remove() -> None:
            editor = editor_for(school, request, name)
            own = [e for e in visible_uploads(school, editor.grant, name) if e.text == file]
            own = [each for each in own if each.classroom == editor.classroom] or own
            if len({each.classroom for each in own}) > 1:
                raise InputError("Several classes have a file of that name; give `class`.")
            if not own:
                raise NotFound("There is no file of that name.")
            editor = ClassEditor(school, editor.grant, own[0].classroom)
            for each in [editor.undoable_edit(each.id) for each in own]:
                editor.set_undone(each.id, True)

        await in_turn(remove)

    return router
