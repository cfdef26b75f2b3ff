"""The HTTP routes for LTI sign-in, and the page that a learner lands on."""

import logging
import secrets
from collections.abc import Mapping
from typing import NamedTuple, get_args
from urllib.parse import parse_qsl, urlencode

import anyio
from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from pylti1p3.registration import Registration as Keys

from fedtutor_client.answers.rosters import RosterStudent
from fedtutor_client.answers.types import Erased
from fedtutor_client.platforms.lti import KEYS_PATH, LAUNCH_PATH, LOGIN_PATH
from fedtutor_client.platforms.lti.launches import CourseRole, Launch, LaunchRefused, Person
from fedtutor_client.platforms.lti.pages import notice, progress
from fedtutor_client.platforms.lti.sessions import (
    LEARNER_PATH,
    ExpiringStore,
    Session,
    Sessions,
    set_cookie,
)
from fedtutor_client.platforms.registry import Platforms, Registration, StudentId
from fedtutor_client.tutoring.classes.grants import Enrolment, Grant
from fedtutor_client.tutoring.school import School
from fedtutor_common.runtime.web import same_token

SIGN_IN_SECONDS = 300
MOST_CONCURRENT_LAUNCHES = 8
"""The most launches that are checked at once, so that a slow platform cannot occupy the threads
that other requests need."""

_REFUSED = "You could not be signed in"
_AGAIN = "Open fedtutor from your course again."
_NEW_WINDOW = "If this keeps happening, your browser refuses cookies in a frame: use a new window."

log = logging.getLogger(__name__)


class _SignIn(NamedTuple):
    """A sign-in in progress. It is stored under its `state` parameter, and can be finished once."""

    platform: str
    nonce: str
    secret: str
    """Also sent as a cookie, to prove that the same browser finishes the sign-in."""


def routes(school: School, platforms: Platforms, sessions: Sessions) -> APIRouter:
    router, begun = APIRouter(include_in_schema=False), ExpiringStore[_SignIn](SIGN_IN_SECONDS)
    few = anyio.CapacityLimiter(MOST_CONCURRENT_LAUNCHES)

    @router.get(KEYS_PATH)
    def keys() -> Response:
        return JSONResponse({"keys": [Keys.get_jwk(platforms.signing_key()[1])]})

    @router.api_route(LOGIN_PATH, methods=["GET", "POST"])
    async def login(request: Request) -> Response:
        """Send the browser back to the platform, to fetch a signed launch."""
        given = await _parameters(request)
        found = [
            (name, each)
            for name, each in platforms.registrations().items()
            if each.issuer == given.get("iss") and given.get("client_id") in (None, each.client_id)
        ]
        if len(found) != 1 or "login_hint" not in given:
            log.warning("No registration fits %.300r.", [given.get("iss"), given.get("client_id")])
            return notice(_REFUSED, "This platform is not registered with the school.", 400)
        ((name, platform),) = found
        sign_in = _SignIn(name, secrets.token_urlsafe(), secrets.token_urlsafe())
        state, back = begun.add(sign_in), platform.address + LAUNCH_PATH
        query = {
            "scope": "openid",
            "response_type": "id_token",
            "response_mode": "form_post",
            "prompt": "none",
            "client_id": platform.client_id,
            "redirect_uri": back,
            "state": state,
            "nonce": sign_in.nonce,
        } | {hint: given[hint] for hint in ("login_hint", "lti_message_hint") if hint in given}
        address = f"{platform.login_url}{'&' if '?' in platform.login_url else '?'}"
        reply = Response(status_code=302, headers={"Location": address + urlencode(query)})
        set_cookie(reply, f"fedtutor-{state}", sign_in.secret, back, SIGN_IN_SECONDS)
        return reply

    @router.post(LAUNCH_PATH)
    async def launch(request: Request) -> Response:
        given = await _parameters(request)
        state = given.get("state", "")
        sign_in = begun.get(state, once=True)
        platform = platforms.registrations().get(sign_in.platform) if sign_in else None
        if not (sign_in and platform):
            return notice(_REFUSED, f"This sign-in is too old, or has been used. {_AGAIN}", 403)
        if not same_token(request.cookies.get(f"fedtutor-{state}", ""), sign_in.secret):
            return notice(_REFUSED, f"{_AGAIN} {_NEW_WINDOW}", 403)

        def admit() -> Session:
            token = given.get("id_token", "")
            launch = Launch(token, sign_in.nonce, platform, platforms.signing_key())
            return _session(school, platform, launch)

        try:
            reply = sessions.begin(await anyio.to_thread.run_sync(admit, limiter=few))
        except LaunchRefused as refusal:
            reply = notice(_REFUSED, str(refusal), refusal.status)
        set_cookie(reply, f"fedtutor-{state}", "", platform.address + LAUNCH_PATH, 0)
        return reply

    @router.get(LEARNER_PATH)
    def learner(request: Request) -> Response:
        """Show a learner's progress.

        Every path in a learner's session, or in a session that has ended, is routed here.
        """
        session: Session | None = getattr(request.state, "session", None)
        if not (session and session.student):
            return notice("You are not signed in", _AGAIN, 401)
        if request.state.asked != "/" or request.query_params:
            return notice("This page cannot be shown", "You can see only your own progress.", 403)
        try:
            return progress(school, session.student)
        except Erased:
            return notice("Nothing to show", "The school has erased your answers here.", 410)

    return router


async def _parameters(request: Request) -> Mapping[str, str]:
    sent = await request.body() if request.method == "POST" else request.scope["query_string"]
    try:
        return dict(parse_qsl(sent.decode(), errors="strict"))
    except UnicodeError:
        raise HTTPException(400, "The request is not in UTF-8.") from None


def _session(school: School, platform: Registration, launch: Launch) -> Session:
    person, kind = launch.person, platform.student_id
    if person.part is None or not launch.course:
        raise LaunchRefused("Only the teachers and learners of a course can open fedtutor.")
    if person.part == CourseRole.LEARNER:
        if not person.ids[kind]:
            raise LaunchRefused(_id_not_shared_message(kind))
        _link_student_ids(school, platform, [person])
        return Session(platform, student=person.ids[kind])
    if name := platform.courses.get(launch.course):
        return Session(platform, Grant(frozenset([name])))
    if (learners := launch.learners()) is None:
        raise LaunchRefused(
            "The platform does not say who is in this course. Its administrator can turn on Names "
            f"and Roles, or the school's IT staff can give the course '{launch.course}' a class."
        )
    students = frozenset(each.ids[kind] for each in learners if each.ids[kind])
    if learners and not students:
        raise LaunchRefused(_id_not_shared_message(kind))
    _link_student_ids(school, platform, learners)
    _warn_if_no_learner_is_known(school, learners, kind)
    return Session(platform, Grant(frozenset(), enrolment=Enrolment(launch.title, students)))


def _link_student_ids(school: School, platform: Registration, people: list[Person]) -> None:
    """Link each learner's account, which xAPI statements use, to their id at the school."""
    kind = platform.student_id
    roster = {
        each.ids["account"]: RosterStudent(name=each.name, preferred_id=each.ids[kind])
        for each in people
        if each.ids[kind] and each.ids["account"]
    }
    school.store.store_roster(platform.source, roster)


def _id_not_shared_message(kind: str) -> str:
    return f"The school knows students by their {kind}, which the platform must share."


def _warn_if_no_learner_is_known(school: School, learners: list[Person], kind: str) -> None:
    known = school.students()
    fits = {
        way: sum(school.record_id(each.ids[way]) in known for each in learners)
        for way in get_args(StudentId)
    }
    if known and learners and not fits[kind]:
        best = max(fits, key=fits.__getitem__)
        hint = f" By their {best}, {fits[best]} have: see --student-id." if fits[best] else ""
        log.warning("None of a course's %d learners has answers here.%s", len(learners), hint)
