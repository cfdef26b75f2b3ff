"""The school's own page: teachers' links, the federation, a student's data, and who did what."""

import json
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import IO, NamedTuple

import pandas as pd
import tomli_w
from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse, StreamingResponse
from pydantic_core import to_json

from fedtutor_client.answers.batches import WriteQueue
from fedtutor_client.answers.class_ids import id_without_class, is_class_scoped_id
from fedtutor_client.answers.erasure import ErasureUnfinished
from fedtutor_client.data.table import Attempts, typed
from fedtutor_client.folder import CONTACT_FILE, CURRICULUM_FILE, SiteHome
from fedtutor_client.folder.upload_reading import (
    MOST_FILE_BYTES,
    checked_name,
    temporary_upload_folder,
)
from fedtutor_client.privacy.sync_status import SyncStatus
from fedtutor_client.training.school_models import SchoolModels
from fedtutor_client.tutoring.classes.editor import checked_text
from fedtutor_client.tutoring.classes.grants import NotAllowed, NotFound
from fedtutor_client.tutoring.course.lists import SchoolLists
from fedtutor_client.tutoring.school import School
from fedtutor_client.tutoring.students.student_data import collect_student_data
from fedtutor_client.web.forms import Form
from fedtutor_client.web.teacher_routes import pages, student_key
from fedtutor_client.web.tokens import ADMIN_NAME, Tokens
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.transport import ALIVE_FILE
from fedtutor_common.runtime import web
from fedtutor_common.runtime.addresses import is_loopback
from fedtutor_common.runtime.files import write_atomically

CURRICULUM_PATH = "/curriculum"
MOST_LINKS = 1000
MOST_SEARCH_RESULTS = 20
MOST_ACTS = 200
SILENT_SECONDS = 60
"""The agent counts as disconnected if it has not touched `ALIVE_FILE` for this long. A connected
agent touches the file several times in this period."""

BackUp = Callable[[IO[bytes]], object]
"""A function that writes a backup of the school's folder to an open file."""


class FederationConnection(NamedTuple):
    """A school's status in its federation, read from the files that its agent writes."""

    address: str
    state: str | None
    last_contact: float | None
    is_connected: bool

    @classmethod
    def of(cls, home: SiteHome) -> "FederationConnection | None":
        if not home.has_joined:
            return None
        config, state, heard, is_connected = home.config, None, None, False
        with suppress(FileNotFoundError):
            state = json.loads((home.folder / CONTACT_FILE).read_bytes())["greeting"]["state"]
            heard = (home.folder / CONTACT_FILE).stat().st_mtime
            heard = (home.folder / ALIVE_FILE).stat().st_mtime
            is_connected = time.time() - heard < SILENT_SECONDS
        return cls(f"{config.host}:{config.port}", state, heard, is_connected)


class StudentSearchResult(NamedTuple):
    """A student whom a search has found. `also` has the classes of their other records."""

    key: str
    name: str
    written: str
    classes: list[str]
    answers: int
    also: list[str]


async def _require_admin(request: Request) -> None:
    if not request.state.grant.administers:
        raise NotAllowed("This page needs the school's own link.")


def routes(
    school: School, home: SiteHome, in_turn: WriteQueue, back_up: BackUp | None
) -> APIRouter:
    router = APIRouter(include_in_schema=False, dependencies=[Depends(_require_admin)])
    log, curriculum_path = school.store.edit_log, home.folder / CURRICULUM_FILE

    def page(request: Request, **shown: object) -> Response:
        with closing(Tokens(home.folder)) as tokens:
            listed = tokens.listed()
        nothing = dict.fromkeys(("new_link", "found", "outcome"))
        content = pages(school, request).render(
            "school",
            tokens=listed,
            standing=FederationConnection.of(home),
            syncs=SyncStatus.of(home.folder, _questions(school)) if home.has_joined else None,
            kept=SchoolModels(home.folder).kept()[::-1],
            curriculum=Catalogue.from_toml(curriculum_path) if curriculum_path.exists() else None,
            folder=home.folder.resolve(),
            most_bytes=MOST_FILE_BYTES,
            can_back_up=back_up is not None,
            is_local=is_loopback(request.url.hostname or ""),
            acts=log.recent_entries(MOST_ACTS),
            **nothing | shown,
        )
        return HTMLResponse(content)

    def everyone() -> dict[str, str]:
        """Return each student's name by id, including students who are only in a removed file."""
        names = {id: name for each in log.edits() for id, name in each.students.items()}
        names = {school.record_id(id): name for id, name in names.items()}
        names |= {id: school.snapshot.name_of(id) or "" for id in school.students()}
        return {id: names[id] for id in names.keys() - school.store.journal.erased(names)}

    def search(text: str) -> list[StudentSearchResult]:
        wanted, links = checked_text(text, "A search").lower(), school.store.histories.people.links
        names, found = everyone(), []
        spellings = {id: [names[id].lower(), *map(id_without_class, links.ids(id))] for id in names}
        fitting = [id for id, own in spellings.items() if any(wanted in each for each in own)]
        for id in sorted(fitting, key=lambda id: (wanted not in spellings[id], id))[
            :MOST_SEARCH_RESULTS
        ]:
            written = id_without_class(id) if is_class_scoped_id(id) else id
            others = school.record_ids_of_same_person(id)[1:]
            also = [name for each in others for name in school.classes_of(each) or ["no class"]]
            classes, answers = sorted(school.classes_of(id)), len(school.history(id))
            key = student_key(school, id)
            found.append(
                StudentSearchResult(key, names[id] or written, written, classes, answers, also)
            )
        return found

    def student(key: str) -> str:
        if found := next((id for id in everyone() if student_key(school, id) == key), None):
            return found
        raise NotFound("The school has no such student.")

    def make_link(request: Request, form: Form) -> Response:
        name, known = checked_text(form["name"], "The teacher's name"), school.classes()
        given = [*form.all("class"), *filter(str.strip, form["new_classes"].split(";"))]
        classes = {each if each in known else checked_text(each, "A class") for each in given}
        if not classes:
            raise InputError("Tick or name at least one class.")
        with closing(Tokens(home.folder)) as tokens:
            if name in tokens.listed():
                raise InputError(f"{name} has a link already; end it first, or use another name.")
            if len(tokens.listed()) >= MOST_LINKS:
                raise InputError(f"A school may have up to {MOST_LINKS:,} links; end some first.")
            token = tokens.issue(name, classes, edits=form["edits"] == "yes")
        log.record(ADMIN_NAME, f"Made a link for {name} to {', '.join(sorted(classes))}")
        # Behind a proxy, the browser's address for this page differs from this server's own.
        here = request.headers.get("referer", str(request.url)).partition("?")[0]
        return page(request, new_link=(name, web.link(here.rpartition("/")[0], token)))

    def act(request: Request, form: Form) -> Response:
        match form["action"]:
            case "make link":
                return make_link(request, form)
            case "end link":
                with closing(Tokens(home.folder)) as tokens:
                    if form["name"] in tokens.listed():
                        tokens.revoke(form["name"])
                        log.record(ADMIN_NAME, f"Ended the link of {form['name']}")
                return RedirectResponse("school#links", 303)
            case "find":
                return page(request, found=search(form["text"]))
            case "export":
                held = collect_student_data(school, home, student(form["student"]))
                log.record(ADMIN_NAME, "Exported a student's data")
                content = to_json(held, indent=2, inf_nan_mode="null")
                return Response(content, 200, _download_headers("student.json"), "application/json")
            case "erase":
                if form["sure"] != "yes":
                    raise InputError("Tick the box to confirm. An erasure cannot be undone.")
                outcome = "The student was erased. Later files will not bring them back."
                try:
                    school.erase(student(form["student"]))
                except ErasureUnfinished as error:
                    outcome = f"The student no longer counts. {error} It is tried until it is."
                log.record(ADMIN_NAME, "Erased a student")
                return page(request, outcome=outcome)
            case "drop curriculum":
                curriculum_path.unlink(missing_ok=True)
                log.record(ADMIN_NAME, "Removed the curriculum")
                return RedirectResponse("school#curriculum", 303)
            case "back up" if back_up:
                log.record(ADMIN_NAME, "Downloaded a backup")
                name = time.strftime("fedtutor-backup-%Y-%m-%d.zip")
                parts = _backup_parts(back_up, home)
                next(parts)
                return StreamingResponse(parts, 200, _download_headers(name), "application/zip")
        raise InputError("The form names no action.")

    @router.get("/school")
    def show(request: Request) -> Response:
        return page(request)

    @router.post("/school")
    async def change(request: Request) -> Response:
        form = await Form.of(request)
        return await in_turn(lambda: act(request, form))

    @router.post(CURRICULUM_PATH, status_code=204)
    async def put_curriculum(request: Request, file: str) -> None:
        """Save the curriculum that is the request's body. The server loads it as a changed file."""
        content = await request.body()

        def put() -> None:
            with temporary_upload_folder(home.folder, {checked_name(file): content}) as place:
                plan = SchoolLists.read(curriculum=place / file).curriculum
            if not (plan and (plan.skills or plan.problems)):
                raise InputError(f"{file} has no skills and no questions.")
            stated = plan.model_dump(mode="json", exclude_defaults=True)
            write_atomically(curriculum_path, tomli_w.dumps(stated).encode())
            log.record(ADMIN_NAME, "Added a curriculum")

        await in_turn(put)

    return router


def _questions(school: School) -> Attempts:
    """Return a table with a row for each question that the school has answers to."""
    course = school.course
    cells = pd.array(sorted({kind.problem for kind in course.kinds if kind.problem}), "str")
    wording = course.sources.export.attempts.wording
    return Attempts(typed(pd.DataFrame({"problem": cells})), wording=wording)


def _download_headers(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}


def _backup_parts(back_up: BackUp, home: SiteHome) -> Iterator[bytes]:
    """Make a backup in an unnamed temporary file, and yield its bytes in chunks.

    The first chunk is empty, and is yielded once the backup is complete.
    """
    with tempfile.TemporaryFile(dir=home.folder) as file:
        back_up(file)
        file.seek(0)
        yield b""
        yield from iter(lambda: file.read(2**20), b"")
