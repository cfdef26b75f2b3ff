"""The sessions of people who have signed in by LTI.

Sessions are kept only in memory, so a restart signs everyone out. Each session serves the school's
pages under its own path, `/lti/s/ID/`, with a cookie for that path only. So two courses may be open
at once, and neither clashes with the cookie of a sign-in by token.
"""

import re
import secrets
import threading
import time
from dataclasses import dataclass, field
from typing import Generic, TypeVar
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fedtutor_client.platforms.lti import KEYS_PATH, LAUNCH_PATH, LOGIN_PATH
from fedtutor_client.platforms.registry import Platforms, Registration
from fedtutor_client.tutoring.classes.grants import Grant
from fedtutor_common.runtime.web import same_token

SESSION_SECONDS = 2 * 3600
MOST_KEPT = 50_000
COOKIE = "fedtutor-session"
LEARNER_PATH = "/lti/learner"
OPEN_PATHS = LOGIN_PATH, LAUNCH_PATH, KEYS_PATH, LEARNER_PATH
"""The paths that need no token, because each makes its own checks."""

_IN_SESSION = re.compile(r"/lti/s/([0-9a-f]{32})(/.*)", re.DOTALL)

Value = TypeVar("Value")


class ExpiringStore(Generic[Value]):
    """Stores values under random keys, each for `seconds`.

    When there are more than `MOST_KEPT`, the oldest are dropped early.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds, self._lock = seconds, threading.Lock()
        self._kept: dict[str, tuple[float, Value]] = {}

    def add(self, value: Value) -> str:
        key, now = secrets.token_hex(16), time.time()
        with self._lock:
            self._kept[key] = now + self._seconds, value
            while len(self._kept) > MOST_KEPT or self._kept[next(iter(self._kept))][0] < now:
                del self._kept[next(iter(self._kept))]
        return key

    def get(self, key: str, *, once: bool = False) -> Value | None:
        """Return the value, or None if it is unknown or expired. With `once`, also remove it."""
        with self._lock:
            found = self._kept.pop(key, None) if once else self._kept.get(key)
        return found[1] if found and found[0] > time.time() else None


@dataclass(frozen=True)
class Session:
    """One signed-in person. A teacher's session has `grant`, and a learner's has `student`."""

    platform: Registration
    grant: Grant | None = None
    student: str | None = None
    secret: str = field(default_factory=secrets.token_urlsafe, repr=False)


class Sessions:
    def __init__(self, platforms: Platforms) -> None:
        self.platforms, self._open = platforms, ExpiringStore[Session](SESSION_SECONDS)
        self._prefix = secrets.token_urlsafe()

    def begin(self, session: Session) -> Response:
        """Open the session, and return the redirect to its first page."""
        address = f"{session.platform.address}/lti/s/{self._open.add(session)}/"
        reply = Response(status_code=303, headers={"Location": address})
        set_cookie(reply, COOKIE, session.secret, address, SESSION_SECONDS)
        return reply

    def find(self, id: str, secret: str) -> Session | None:
        """Return the open session with this id, if `secret` is the value of its cookie.

        A session ends when its platform's registration is changed or removed.
        """
        if (session := self._open.get(id)) and same_token(secret, session.secret):
            return session if session.platform in self.platforms.registrations().values() else None
        return None

    def token(self, id: str) -> str:
        """Return the bearer token that represents a session in the app's access check.

        The token never leaves this process.
        """
        return self._prefix + id

    def grant(self, token: str) -> Grant | None:
        """Return the grant for a token that `token` made, or None if it has no open session."""
        size = len(self._prefix)
        session = self._open.get(token[size:]) if same_token(token[:size], self._prefix) else None
        return session.grant if session else None


def set_cookie(reply: Response, name: str, value: str, address: str, seconds: int) -> None:
    """Add a cookie for the path of the URL `address`, which expires after `seconds`.

    The cookie is partitioned, because a browser otherwise drops it inside another site's frame.
    """
    path = urlsplit(address).path
    flags = "HttpOnly; Secure; SameSite=None; Partitioned"
    reply.headers.append("Set-Cookie", f"{name}={value}; Path={path}; Max-Age={seconds}; {flags}")


@dataclass(frozen=True)
class LtiSessionMiddleware:
    """Middleware that serves a session's paths, and lets registered platforms frame `/lti/` pages.

    A teacher gets the usual pages, limited by the session's grant. A learner never reaches them.
    """

    app: ASGIApp
    sessions: Sessions

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["path"].startswith("/lti/"):
            return await self.app(scope, receive, send)
        session = None
        if found := _IN_SESSION.fullmatch(scope["path"]):
            id, path = found.groups()
            session = self.sessions.find(id, Request(scope).cookies.get(COOKIE, ""))
            scope.setdefault("state", {}).update(session=session, asked=path)
            if session and session.grant:
                MutableHeaders(scope=scope)["authorization"] = f"Bearer {self.sessions.token(id)}"
            else:
                path = LEARNER_PATH
            scope["path"] = path
        framing_platforms = (
            [session.platform] if session else self.sessions.platforms.registrations().values()
        )
        origins = " ".join(
            sorted({place for each in framing_platforms for place in each.every_origin})
        )

        async def send_with_frame_ancestors(message: Message) -> None:
            if message["type"] == "http.response.start" and origins:
                headers, name = MutableHeaders(scope=message), "Content-Security-Policy"
                headers[name] = headers[name].replace("ancestors 'none'", f"ancestors {origins}")
            await send(message)

        return await self.app(scope, receive, send_with_frame_ancestors)
