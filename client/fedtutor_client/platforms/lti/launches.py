"""Checks a platform's signed launch, and asks the platform who is in the course."""

import logging
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import Enum, auto
from typing import Any, NamedTuple, get_args
from urllib.parse import urlencode

import requests
from pylti1p3.exception import LtiException
from pylti1p3.message_launch import MessageLaunch
from pylti1p3.service_connector import ServiceConnector
from pylti1p3.tool_config.dict import ToolConfDict

from fedtutor_client.answers.types import MOST_ID_CHARACTERS
from fedtutor_client.data.formats.statements import id_text, plain_text, student_id_of_actor
from fedtutor_client.data.parsing import ids
from fedtutor_client.platforms.connection import ca_bundle_path, uses_proxy
from fedtutor_client.platforms.registry import Registration, StudentId, origin
from fedtutor_common.errors import FedtutorError

LTI_TIMEOUT_SECONDS = 15
MOST_ROSTER_PAGES = 1000
CUSTOM_PARAMETER = "student_id"

_CLAIM = "https://purl.imsglobal.org/spec/lti/claim/"
_ROSTER_CLAIM = "https://purl.imsglobal.org/spec/lti-nrps/claim/namesroleservice"
_IN_A_COURSE = "http://purl.imsglobal.org/vocab/lis/v2/membership"

log = logging.getLogger(__name__)


class LaunchRefused(FedtutorError):
    """An LTI sign-in failed. The message is shown to the person who tried to sign in."""

    def __init__(self, reason: str, status: int = 403) -> None:
        super().__init__(reason)
        self.status = status


class CourseRole(Enum):
    """A person's role in a course."""

    TEACHER = auto()
    LEARNER = auto()


class Person(NamedTuple):
    ids: dict[str, str]
    """The person's id of each kind in `StudentId`, blank if the platform did not share it."""
    name: str
    part: CourseRole | None


def course_role(roles: list[str]) -> CourseRole | None:
    """Return the course role that a list of LTI roles gives, or None. Other roles are ignored.

    A learner's role overrides an instructor's sub-role, because Open edX also makes learners who
    moderate a forum teaching assistants.
    """
    own = {role.removeprefix(_IN_A_COURSE).removeprefix("#") for role in roles}
    if own & {"Instructor", "Administrator"}:
        return CourseRole.TEACHER
    if "Learner" in own or any(role.startswith("/Learner#") for role in own):
        return CourseRole.LEARNER
    return CourseRole.TEACHER if any(role.startswith("/Instructor#") for role in own) else None


class _SessionWithTimeout(requests.Session):
    """Adds a timeout and the CA bundle to each request. pylti1p3 would otherwise wait for ever."""

    def request(self, *given: Any, **named: Any) -> requests.Response:
        named |= {"timeout": LTI_TIMEOUT_SECONDS, "verify": ca_bundle_path()}
        return super().request(*given, **named)


class _Connector(ServiceConnector):
    """Caches the access token, so that all pages of one roster use the same token."""

    _token: str | None = None

    def _get_cached_access_token(self, scope_key: str) -> str | None:
        return self._token

    def _cache_access_token(self, scope_key: str, access_token: str, expires_in: float) -> None:
        self._token = access_token


class _Message(MessageLaunch[Any, Any, Any, Any]):
    """Runs pylti1p3's checks of an id token.

    The library's own session handling is not used, because it lets a launch be used twice.
    """

    def __init__(self, token: str, tool: ToolConfDict, web: requests.Session) -> None:
        unused: Any = object()
        super().__init__(
            unused,
            tool,
            session_service=unused,
            cookie_service=unused,
            requests_session=web,
            service_connector_cls=_Connector,
        )
        self._token = token
        self.set_auto_validation(False)
        # The nonce proves that the token is fresh, so its issue time is not checked. A platform's
        # clock may then be ahead of the school's.
        self.set_jwt_verify_options({"verify_aud": False, "verify_iat": False, "require": ["exp"]})

    def _get_request_param(self, key: str) -> str:
        return self._token


class Launch:
    """A verified launch, which `platform` has signed for this sign-in.

    The constructor raises `LaunchRefused` if the token is not valid.

    Args:
        token: The `id_token` that the browser brought.
        nonce: What the school sent when this sign-in began.
        keys: The school's private and public key.
    """

    def __init__(
        self, token: str, nonce: str, platform: Registration, keys: tuple[str, str]
    ) -> None:
        self._platform, self._web = platform, _SessionWithTimeout()
        self._web.trust_env = uses_proxy(platform.keys_url)
        self._message = message = _Message(token, _tool_config(platform, keys), self._web)
        with self._refuse_on_error("The platform's message is not valid.", 403):
            claims: Mapping[str, Any] = message.validate_jwt_format().get_launch_data()
            self._claims = claims
            if not secrets.compare_digest(claims["nonce"], nonce):
                raise LtiException("It belongs to another sign-in.")
            if claims.get("azp", platform.client_id) != platform.client_id:
                raise LtiException("It is meant for another tool.")
            message.validate_registration().validate_jwt_signature()
            message.validate_deployment().validate_message()
            if not message.is_resource_launch():
                raise LtiException("It is not a launch of a link.")
            course, lis = (claims.get(_CLAIM + name) or {} for name in ("context", "lis"))
            self.course = plain_text(course.get("id"))
            self.title = plain_text(course.get("title") or course.get("label"))[:200] or self.course
            given = {"user_id": claims["sub"], "roles": claims[f"{_CLAIM}roles"]}
            given |= {"lis_person_sourcedid": lis.get("person_sourcedid"), "message": [claims]}
            self.person = self._person({**claims, **given})

    def learners(self) -> list[Person] | None:
        """Return the course's active learners, or None if the platform lacks Names and Roles."""
        with self._refuse_on_error("The platform did not give the course's roster.", 502):
            address = (self._claims.get(_ROSTER_CLAIM) or {}).get("context_memberships_url")
            if not address:
                return None
            if self._platform.student_id == "custom":  # Each member then has this link's claims.
                link = urlencode({"rlid": self._claims[f"{_CLAIM}resource_link"]["id"]})
                address += f"{'&' if '?' in address else '?'}{link}"
            service, members = self._message.get_nrps(), []
            for _ in range(MOST_ROSTER_PAGES):
                if (place := origin(address)) not in self._platform.every_origin:
                    raise LtiException(f"It is at {place}; register that with --origin.")
                page = service.get_nrps_data(address)
                if plain_text(page["body"]["context"]["id"]) != self.course:
                    raise LtiException("It is the roster of another course.")
                members += page["body"]["members"]
                if not (address := page["next_page_url"]):
                    break
            else:
                raise LtiException("Its pages do not end.")
            active = (each for each in members if each.get("status", "Active") == "Active")
            return [each for each in map(self._person, active) if each.part == CourseRole.LEARNER]

    def _person(self, member: Mapping[str, Any]) -> Person:
        user = id_text(member["user_id"])
        account = student_id_of_actor(
            {"account": {"homePage": self._platform.issuer, "name": user}}
        )
        claims: Mapping[str, Any] = next(iter(member.get("message") or ()), {})
        custom = id_text((claims.get(f"{_CLAIM}custom") or {}).get(CUSTOM_PARAMETER))
        custom = "" if custom.startswith("$") else custom  # The platform did not fill it in.
        given = account, member.get("email"), user, member.get("lis_person_sourcedid"), custom
        spelt = (ids.normalise_student_id(id_text(each)) for each in given)
        usable = (each if len(each) <= MOST_ID_CHARACTERS else "" for each in spelt)
        parts = (plain_text(member.get(part)) for part in ("given_name", "family_name"))
        name = plain_text(member.get("name")) or " ".join(parts).strip()
        own = dict(zip(get_args(StudentId), usable, strict=True))
        return Person(own, name, course_role(member["roles"]))

    @contextmanager
    def _refuse_on_error(self, reason: str, status: int) -> Iterator[None]:
        """Convert any error to `LaunchRefused`. A malformed message can make pylti1p3 raise any."""
        try:
            with self._web:
                yield
        except Exception as error:
            log.warning("%s %r", reason, f"{type(error).__name__}: {error}"[:300])
            advice = "Try again from the course. The school's log says what went wrong."
            raise LaunchRefused(f"{reason} {advice}", status) from None


def _tool_config(platform: Registration, keys: tuple[str, str]) -> ToolConfDict:
    settings: Any = {
        "client_id": platform.client_id,
        "deployment_ids": list(platform.deployments),
        "auth_login_url": platform.login_url,
        "auth_token_url": platform.token_url,
        "key_set_url": platform.keys_url,
    }
    tool = ToolConfDict({platform.issuer: settings})
    tool.set_private_key(platform.issuer, keys[0])
    tool.set_public_key(platform.issuer, keys[1])
    return tool
