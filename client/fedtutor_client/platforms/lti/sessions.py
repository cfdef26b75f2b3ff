"""Who has signed in from a platform. It is kept in memory alone, so a restart signs everyone out.

Each session has the school's pages under an address of its own, `/lti/s/ID/`, and a cookie for that
address alone. So two courses may be open at once, and neither meets a token's cookie.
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
"""They need no token: each makes its own checks."""

_IN_SESSION = re.compile(r"/lti/s/([0-9a-f]{32})(/.*)", re.DOTALL)

Value = TypeVar("Value")


class Expiring(Generic[Value]):
    """Values under random keys, each for a while. Past `MOST_KEPT`, the oldest go early."""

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
        with self._lock:
            found = self._kept.pop(key, None) if once else self._kept.get(key)
        return found[1] if found and found[0] > time.time() else None


@dataclass(frozen=True)
class Session:
    """A teacher's has a `grant`, and a learner's their id as a `student`."""

    platform: Registration
    grant: Grant | None = None
    student: str | None = None
    secret: str = field(default_factory=secrets.token_urlsafe, repr=False)


class Sessions:
    def __init__(self, platforms: Platforms) -> None:
        self.platforms, self._open = platforms, Expiring[Session](SESSION_SECONDS)
        self._prefix = secrets.token_urlsafe()

    def begin(self, session: Session) -> Response:
        """The reply that takes the browser to the session's first page."""
        address = f"{session.platform.address}/lti/s/{self._open.add(session)}/"
        reply = Response(status_code=303, headers={"Location": address})
        set_cookie(reply, COOKIE, session.secret, address, SESSION_SECONDS)
        return reply

    def find(self, id: str, secret: str) -> Session | None:
        """A session ends when its platform's registration is changed or removed."""
        if (session := self._open.get(id)) and same_token(secret, session.secret):
            return session if session.platform in self.platforms.registrations().values() else None
        return None

    def token(self, id: str) -> str:
        """What stands for a session in front of the app's guard. It never leaves this process."""
        return self._prefix + id

    def grant(self, token: str) -> Grant | None:
        size = len(self._prefix)
        session = self._open.get(token[size:]) if same_token(token[:size], self._prefix) else None
        return session.grant if session else None


def set_cookie(reply: Response, name: str, value: str, address: str, seconds: int) -> None:
    """A browser keeps a cookie in another site's frame only if it is partitioned by that site."""
    path = urlsplit(address).path
    flags = "HttpOnly; Secure; SameSite=None; Partitioned"
    reply.headers.append("Set-Cookie", f"{name}={value}; Path={path}; Max-Age={seconds}; {flags}")


@dataclass(frozen=True)
class InSession:
    """Serves a session's addresses, and lets registered platforms frame what is under `/lti/`.

    A teacher gets the usual pages with the session's grant. A learner never reaches those.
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
        framers = (
            [session.platform] if session else self.sessions.platforms.registrations().values()
        )
        origins = " ".join(sorted({place for each in framers for place in each.every_origin}))

        async def send_with_framers(message: Message) -> None:
            if message["type"] == "http.response.start" and origins:
                headers, name = MutableHeaders(scope=message), "Content-Security-Policy"
                headers[name] = headers[name].replace("ancestors 'none'", f"ancestors {origins}")
            await send(message)

        return await self.app(scope, receive, send_with_framers)
