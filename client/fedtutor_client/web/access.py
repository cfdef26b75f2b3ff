"""What a caller may see and do. Every route checks here, however the caller signed in."""

from fastapi import HTTPException

from fedtutor_client.tutoring.classes.grants import Grant
from fedtutor_client.tutoring.school import School


def visible_classes(school: School, grant: Grant) -> dict[str, list[str]]:
    """Return the current students of each class that the caller may read."""
    if grant.enrolment:
        title, students = grant.enrolment
        present = students - school.store.journal.erased(students)
        return {title: sorted(set(map(school.record_id, present)))}
    return {name: own for name, own in school.classes().items() if grant.covers([name])}


def visible_students(school: School, grant: Grant) -> dict[str, frozenset[str]]:
    """Return each student whom the caller may read, with their classes that the caller may read."""
    if grant.enrolment:
        ((title, students),) = visible_classes(school, grant).items()
        return dict.fromkeys(students, frozenset([title]))
    return {
        student: frozenset(name for name in own if grant.covers([name]))
        for student, own in school.students().items()
        if grant.covers(own)
    }


def require_visible_student(school: School, grant: Grant, student: str) -> str:
    """Return `student` if the caller may read about them now, and otherwise raise a 403 error."""
    if grant.enrolment:
        ids = school.store.histories.people.links.ids(school.record_id(student))
        may = not grant.enrolment.students.isdisjoint(ids)
    else:
        may = grant.classes is None or grant.covers(school.classes_of(student))
    if not may:
        raise HTTPException(403, "This token is not for that student's class.")
    return student
