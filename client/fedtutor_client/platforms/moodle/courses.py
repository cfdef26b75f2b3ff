"""Moodle's courses, each with its quizzes and its learners."""

from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

from fedtutor_client.answers.rosters import RosterStudent
from fedtutor_client.data.formats.statements import id_text, plain_text, without_markup
from fedtutor_client.data.parsing import ids
from fedtutor_client.platforms.moodle.service import MissingCapability, MoodleRefused, Service
from fedtutor_client.platforms.registry import Moodle

COURSES_AT_ONCE = 20
USERS_AT_ONCE = 500
SEPARATE_GROUPS = 1
_ID_FIELDS = {
    "email": ("email", "moodle/course:useremail"),
    "username": ("username", "moodle/user:viewalldetails"),
    "sourced-id": ("idnumber", "moodle/user:viewalldetails"),
}
"""For each `Moodle.student_id`: the user's field, and the capability that shows it."""


class Quiz(NamedTuple):
    id: int
    module: int
    name: str
    grouping: int | None
    """If the quiz uses separate groups: their grouping's id, or 0 for all of the course's groups.
    Otherwise None."""
    opens: int
    closes: int
    """Like `opens`, this is a Unix time, or 0 if the quiz has no such time."""


class MoodleCourse(NamedTuple):
    id: int
    name: str
    quizzes: list[Quiz]
    hides_people: bool
    """Whether the course has teachers and uses separate groups."""


class Learner(NamedTuple):
    user: int
    listed: RosterStudent
    """The learner's roster details, with no class if their enrolment is suspended or has ended."""
    last_visit: int


def courses(service: Service) -> list[MoodleCourse]:
    """Return the courses that are open to students and to the token, and have a quiz."""
    listed = service.call("core_course_get_courses_by_field")["courses"]
    listed = [each for each in listed if each.get("format") != "site"]
    # For a course that the token's user cannot enter, Moodle gives only the public fields.
    if not (entered := [each for each in listed if "format" in each]):
        raise MissingCapability("moodle/course:view")
    found = {each["id"]: each for each in entered if each.get("visible", 1)}
    quizzes, numbers = {id: list[Quiz]() for id in found}, list(found)
    for start in range(0, len(numbers), COURSES_AT_ONCE):
        some = numbers[start : start + COURSES_AT_ONCE]
        for each in service.call("mod_quiz_get_quizzes_by_courses", courseids=some)["quizzes"]:
            course = found[each["course"]]
            mode = (course if course.get("groupmodeforce") else each).get("groupmode")
            grouping = each.get("groupingid", 0) if mode == SEPARATE_GROUPS else None
            times = (each.get(name) or 0 for name in ("timeopen", "timeclose"))
            name = without_markup(each["name"])
            quizzes[each["course"]].append(
                Quiz(each["id"], each["coursemodule"], name, grouping, *times)
            )
    if not any(quizzes.values()):
        raise MissingCapability("mod/quiz:view", where="every course, unless none has a quiz yet")
    return [
        MoodleCourse(
            id,
            without_markup(each["shortname"]),
            quizzes[id],
            bool(each.get("contacts")) and each.get("groupmode") == SEPARATE_GROUPS,
        )
        for id, each in found.items()
        if quizzes[id]
    ]


def learners(service: Service, moodle: Moodle, course: MoodleCourse) -> dict[str, Learner]:
    """Return the course's users who may attempt a quiz, keyed by account.

    Raises `MissingCapability` if the token may not see them.
    """
    field, capability = _ID_FIELDS[moodle.student_id]
    may_attempt = {"withcapability": "mod/quiz:attempt"}
    try:
        fields = f"id,fullname,lastcourseaccess,{field}"
        everyone = list(_users(service, course, may_attempt | {"userfields": fields}))
        active = {each["id"] for each in _users(service, course, may_attempt | {"onlyactive": "1"})}
    except MoodleRefused as refusal:
        raise _find_missing_capability(service, course) or refusal from None
    if not everyone and course.hides_people and not any(_users(service, course, {})):
        raise MissingCapability("moodle/site:accessallgroups", where=course.name)
    if everyone and field != "idnumber" and not any(field in each for each in everyone):
        raise MissingCapability(capability, where=course.name)
    found = {}
    for each in everyone:
        other = ids.normalise_student_id(id_text(each.get(field)))
        classes = [course.name] * (each["id"] in active)
        listed = RosterStudent([other] * bool(other), plain_text(each.get("fullname")), classes)
        visit = each.get("lastcourseaccess") or 0
        found[moodle.account(each["id"])] = Learner(each["id"], listed, visit)
    return found


def no_learners_error() -> MissingCapability:
    """Return the error for when no course has learners.

    Without the capability that it names, Moodle leaves learners out of replies and gives no error.
    """
    return MissingCapability(
        "moodle/user:viewdetails", where="every course, unless none has learners yet"
    )


def _users(service: Service, course: MoodleCourse, options: dict[str, str]) -> Iterator[Any]:
    for start in count(0, USERS_AT_ONCE):
        given = {"userfields": "id", "limitfrom": start, "limitnumber": USERS_AT_ONCE} | options
        listed = [{"name": name, "value": value} for name, value in given.items()]
        page = service.call("core_enrol_get_enrolled_users", courseid=course.id, options=listed)
        yield from page
        if len(page) < USERS_AT_ONCE:
            return


def _find_missing_capability(service: Service, course: MoodleCourse) -> MissingCapability | None:
    """Return an error that names the capability that the token lacks, if one is found.

    Moodle's error describes the capability in the user's language, so each is tested separately.
    """
    needs = {
        "moodle/course:enrolreview": {"onlyactive": "1"},
        "moodle/role:review": {"withcapability": "mod/quiz:attempt"},
    }
    for capability, options in needs.items():
        try:
            next(_users(service, course, options), None)
        except MoodleRefused as refusal:
            if refusal.code == "nopermissions":
                return MissingCapability(capability, where=course.name)
    return None
