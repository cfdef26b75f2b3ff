"""All that a site holds about one student, for a data subject access request."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fedtutor_client.answers.edit_log import Edit
from fedtutor_client.answers.rows import AttemptRow, RowsByStudent
from fedtutor_client.answers.training_data import read_export
from fedtutor_client.data.split import Role
from fedtutor_client.folder import MODEL_FILE, SiteHome
from fedtutor_client.tutoring.course.lists import SchoolLists
from fedtutor_client.tutoring.school import School
from fedtutor_client.tutoring.types import PastAnswer
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.modelfile import ModelFile

_USES = {
    Role.TRAIN: "The answers help to train the shared model.",
    Role.VALIDATION: "The answers help to choose between models.",
    Role.TEST: "The answers help to test the shared model.",
}


def student_data(home: SiteHome, student: str, roster: Path | None = None) -> dict[str, Any]:
    """Open the site's folder and return everything that it holds about one student.

    Args:
        home: The site's folder.
        student: The student's id.
        roster: A roster file that gives students' names and classes.
    """
    export, path = read_export(home), home.folder / MODEL_FILE
    model = ModelFile.load(path) if path.is_file() else None
    lists = SchoolLists.read(export, roster=roster, encoding=home.config.read.encoding)
    with School(model, export, lists, folder=home.folder, name=home.name) as school:
        return collect_student_data(school, home, student)


def collect_student_data(school: School, home: SiteHome, student: str) -> dict[str, Any]:
    """Return everything that an open school holds about one student, as plain values and datetimes.

    The result names no other student, and the call changes nothing.
    """
    if school.is_erased(student):
        raise InputError(f"The student {student!r} was erased, so this site holds nothing more.")
    ids_in_use = dict.fromkeys(map(school.record_id, school.record_ids_of_same_person(student)))
    found = [record for id in ids_in_use if (record := _record(school, home, id))]
    if not found:
        raise InputError(f"This site holds nothing under the id {student!r}; check its spelling.")
    return found[0] | {"records_in_other_classes": found[1:]}


def _record(school: School, home: SiteHome, student: str) -> dict[str, Any] | None:
    journal, histories = school.store.journal, school.store.histories
    position, own_ids = journal.position(), histories.people.links.ids(student)
    export, setting = histories.export.attempts, school.snapshot.setting
    recorded, answers = journal.of(own_ids, position), school.history(student)
    edits = [e for e in school.store.edit_log.edits() if not e.students.keys().isdisjoint(own_ids)]
    names = [setting.lists.names.get(student), export.student_names.get(student)]
    names += [
        text for id, problem, text in journal.labels(position) if id in own_ids and not problem
    ]
    names += [each.students.get(id) for each in edits for id in own_ids]
    if not (answers or any(recorded) or any(names) or edits or student in setting.lists.students):
        return None
    own = export.frame[export.frame["student"] == student]
    return {
        "student": student,
        "other_ids": list(own_ids[1:]),
        "school": home.name,
        "made_at": datetime.now(UTC).replace(microsecond=0),
        "names": list(dict.fromkeys(filter(None, names))),
        "classes": sorted(school.classes_of(student)),
        "groups": own["group"].dropna().unique().tolist() if "group" in own else [],
        "use": _USES[Role(home.load_split().of_students([student])[0])],
        "answers": list(map(_answer, answers)),
        "answers_as_a_platform_sent_them": [_answer(each.row) for each in recorded.answers],
        "corrections": [
            {"id": each.answer, "deleted": each.correct is None}
            | {"correct": each.correct, "score": each.score}
            for each in recorded.revisions
        ],
        "uploads": [
            _edit_details(each) | {"answers": _uploaded_answers(school, each, own_ids)}
            for each in edits
            if each.kind == "upload"
        ],
        "notes": [
            _edit_details(each) | {"text": each.text} for each in edits if each.kind == "note"
        ],
        "class_list_changes": [
            _edit_details(each) | {"kind": each.kind}
            for each in edits
            if each.kind in ("merge", "enrolment", "removal")
        ],
        "resources_used": [use.resource for use in recorded.uses],
        "marked_as_seen": school.seen.of(student),
        "estimates": {"run": setting.model and setting.model.name} | _estimates(school, student),
    }


def _edit_details(edit: Edit) -> dict[str, Any]:
    time = datetime.fromtimestamp(int(edit.time), UTC)
    return {"time": time, "by": edit.author, "class": edit.classroom, "undone": edit.is_undone}


def _uploaded_answers(school: School, upload: Edit, own_ids: Sequence[str]) -> list[dict[str, Any]]:
    """Return the student's answers as they were in an uploaded file, even if the upload was later
    removed or replaced."""
    table = RowsByStudent(school.store.edit_log.answers(upload))
    return [_answer(row) for id in own_ids for row in table.rows(id)]


def _answer(row: AttemptRow) -> dict[str, Any]:
    rest = {"assignment": row.assignment, "class": row.class_, "code": row.code}
    cells = asdict(PastAnswer.of(row)) | rest | {"compiled": row.compiled, "error": row.error}
    cells["response"] = row.response
    return {name: cell for name, cell in cells.items() if cell is not None}


def _estimates(school: School, student: str) -> dict[str, Any]:
    """Return the estimates that teachers are shown for the student. None of them is stored."""
    mastery, alerts = school.overview(student)
    return {
        "attention": [asdict(each) for each in school.attention() if each.student == student],
        "mastery": list(map(asdict, mastery)),
        "alerts": list(map(asdict, alerts)),
        "next_steps": list(map(asdict, school.recommend(student))),
    }
