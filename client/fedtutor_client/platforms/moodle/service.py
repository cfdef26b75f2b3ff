"""Moodle's web service functions, and what each of their refusals means."""

import json
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from email.utils import parsedate_to_datetime
from typing import Any

from fedtutor_client.platforms.connection import Connection, PlatformFailed
from fedtutor_client.platforms.registry import Moodle

FUNCTIONS = (
    "core_webservice_get_site_info",
    "core_course_get_courses_by_field",
    "core_course_check_updates",
    "core_enrol_get_enrolled_users",
    "mod_quiz_get_quizzes_by_courses",
    "mod_quiz_get_attempt_review",
)
SITTINGS_FUNCTIONS = "mod_quiz_get_user_quiz_attempts", "mod_quiz_get_user_attempts"
"""The service needs only one of these. Moodle 5.0 replaced the second with the first."""
REQUEST_PAUSE_FACTOR = 1.0
"""After each reply, the next request waits this many seconds for each second that the reply
took."""

_FAILURES = {
    "invalidtoken": "It does not know the token, or the token has expired.",
    "accessexception": (
        "It refuses the token. Its user needs the capability webservice/rest:use, and its service "
        "must be enabled, authorise that user and have the function {function}."
    ),
    "sitemaintenance": "It is in maintenance.",
    "dbconnectionfailed": "It cannot reach its database.",
    "sitepolicynotagreed": "The token's user must sign in once, and agree to the site's policy.",
    "usernotfullysetup": "The token's user must fill in the required fields of their profile.",
}
"""Messages for the error codes that affect every request, not just the one that got the error."""


class MoodleRefused(PlatformFailed):
    """Moodle is running, but refused this one request. `code` is Moodle's error code."""

    def __init__(self, code: str, function: str) -> None:
        super().__init__(f"It refused {function} with the error '{code}'.")
        self.code = code


class MissingCapability(PlatformFailed):
    """The token's user lacks a Moodle capability."""

    def __init__(self, *capabilities: str, where: str = "") -> None:
        place = f" in {where}" if where else ""
        super().__init__(f"The token's user lacks {' or '.join(capabilities)}{place}.")


class Service:
    """A client for Moodle's web services, which makes one request at a time.

    Once `stop` is set, every call raises `PlatformFailed`.
    """

    def __init__(self, moodle: Moodle, stop: threading.Event) -> None:
        self._moodle, self._stop, self._rest_until = moodle, stop, 0.0
        self._connection = Connection(moodle.address)
        self.now = 0
        """Moodle's clock at its last reply."""
        self.sittings_function = SITTINGS_FUNCTIONS[0]

    def close(self) -> None:
        self._connection.close()

    def call(self, function: str, **arguments: object) -> Any:
        if self._stop.wait(max(self._rest_until - time.monotonic(), 0)):
            raise PlatformFailed("It is no longer followed.")
        form = {"wstoken": self._moodle.token, "wsfunction": function, "moodlewsrestformat": "json"}
        form |= {
            field: text for name in arguments for field, text in _form_fields(name, arguments[name])
        }
        began = time.monotonic()
        reply = self._connection.ask(f"{self._moodle.address}/webservice/rest/server.php", form)
        self._rest_until = (now := time.monotonic()) + (now - began) * REQUEST_PAUSE_FACTOR
        if reply.status != 200:
            remedy = {403: "; enable web services and the REST protocol"}.get(
                reply.status, "; give the address that browsers use" * (reply.status < 429)
            )
            raise PlatformFailed(f"It replied with status {reply.status}{remedy}.", reply.status)
        try:
            found, date = json.loads(reply.body), reply.headers.get("date")
            self.now = int(parsedate_to_datetime(date).timestamp() if date else time.time())
        except (ValueError, RecursionError):
            raise PlatformFailed("Its reply is not that of Moodle's web services.", 200) from None
        if isinstance(found, dict) and "exception" in found:
            code = str(found.get("errorcode"))[:60]
            if code in _FAILURES:
                raise PlatformFailed(_FAILURES[code].format(function=function))
            raise MoodleRefused(code, function)
        return found

    def check_functions(self) -> None:
        """Raises `PlatformFailed` if the service lacks any function."""
        offered = {each["name"] for each in self.call(FUNCTIONS[0])["functions"]}
        chosen = next((name for name in SITTINGS_FUNCTIONS if name in offered), None)
        missing = [name for name in FUNCTIONS if name not in offered]
        if missing := missing + [" or ".join(SITTINGS_FUNCTIONS)] * (chosen is None):
            raise PlatformFailed(f"The token's service lacks the functions {', '.join(missing)}.")
        self.sittings_function = chosen or self.sittings_function


def _form_fields(name: str, value: object) -> Iterator[tuple[str, str]]:
    """Flatten a value into form fields, in the notation that PHP uses for lists and maps."""
    if isinstance(value, Mapping | Sequence) and not isinstance(value, str):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _form_fields(f"{name}[{key}]", item)
    else:
        yield name, str(value)
