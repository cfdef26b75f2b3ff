"""All that a site holds about one student, for a request of access."""

from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fedtutor_client.answers.journal import read_export
from fedtutor_client.answers.rows import Row
from fedtutor_client.data.parsing import ids
from fedtutor_client.data.split import Role
from fedtutor_client.folder import MODEL_FILE, SiteHome
from fedtutor_client.tutoring.course.lists import Lists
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
    """Plain values and datetimes. It names no other student, and changes nothing."""
    student, export, path = ids.student(student), read_export(home), home.folder / MODEL_FILE
    model = ModelFile.load(path) if path.is_file() else None
    lists = Lists.read(export, roster=roster, encoding=home.config.read.encoding)
    with School(model, export, lists, folder=home.folder, name=home.name) as school:
        if school.is_erased(student):
            raise InputError(
                f"The student {student!r} was erased, so this site holds nothing more."
            )
        journal = school.store.journal
        position, student = journal.position(), school.record_id(student)
        own_ids = school.store.histories.people.links.ids(student)
        recorded, answers = journal.of(own_ids, position), school.history(student)
        given = journal.labels(position)
        labels = [text for id, problem, text in given if id in own_ids and not problem]
        names = [*map(lists.names.get, own_ids), *map(export.student_names.get, own_ids), *labels]
        if not (answers or any(recorded) or any(names) or student in lists.students):
            raise InputError(
                f"This site holds nothing under the id {student!r}; check its spelling."
            )
        own = export.frame[export.frame["student"].isin(own_ids)]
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
            "resources_used": [use.resource for use in recorded.uses],
            "marked_as_seen": school.seen.of(student),
            "estimates": {"run": model.info.name if model else None} | _estimates(school, student),
        }


def _answer(row: Row) -> dict[str, Any]:
    rest = {"assignment": row.assignment, "class": row.class_, "code": row.code}
    cells = asdict(PastAnswer.of(row)) | rest | {"compiled": row.compiled, "error": row.error}
    cells["response"] = row.response
    return {name: cell for name, cell in cells.items() if cell is not None}


def _estimates(school: School, student: str) -> dict[str, Any]:
    """What teachers are shown. None of it is stored."""
    mastery, alerts = school.overview(student)
    return {
        "attention": [asdict(each) for each in school.attention() if each.student == student],
        "mastery": list(map(asdict, mastery)),
        "alerts": list(map(asdict, alerts)),
        "next_steps": list(map(asdict, school.recommend(student))),
    }
