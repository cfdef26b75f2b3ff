"""What the coordinator's dashboard and a school's pages share: who may ask, and how they run."""

import hashlib
import ipaddress
import secrets
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fedtutor_common.errors import InputError
from fedtutor_common.files import write_atomically

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'; "
        "object-src 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def stored_token(path: Path) -> str:
    """The token in `path`, made on first need. Emptying or deleting the file replaces it."""
    token = path.read_text().strip() if path.exists() else ""
    if not token:
        token = secrets.token_urlsafe(24)
        write_atomically(path, token.encode())
    return token


def link(address: str, token: str | None) -> str:
    """What to print, so that a click opens the page at `address`."""
    return f"{address.rstrip('/')}/" + (f"?token={token}" if token else "")


def new_app(*, token: str | None, path_tokens: Mapping[str, str] | None = None) -> FastAPI:
    """An app with `/health`, whose pages may load nothing inline and nothing from elsewhere.

    Every other path needs `token`, or the one in `path_tokens` that opens that path alone. A token
    comes as a bearer token, or as `?token=`, which a cookie then remembers. With no token, the
    app must listen on loopback, and answers only to a loopback name.
    """
    app = FastAPI(docs_url=None, redoc_url=None, openapi_url=None)
    app.add_middleware(_Guard, token=token, path_tokens=path_tokens or {})

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    return app


@contextmanager
def running(app: FastAPI, *, host: str, port: int) -> Iterator[str]:
    """Serve `app` from a thread, and yield its address. Port 0 takes any free port."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise InputError(
            f"Cannot listen on {host}, port {port}: {cause.split(' (')[0].rstrip('.')}; "
            "choose another address or port."
        ) from None
    # Accepted sockets inherit this. Without it, a small reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    name = {"0.0.0.0": "127.0.0.1", "::": "::1", "": "127.0.0.1"}.get(host, host)
    address = f"http://{f'[{name}]' if ':' in name else name}:{listener.getsockname()[1]}"
    server = uvicorn.Server(
        uvicorn.Config(
            app,
            log_config=None,
            access_log=False,  # A link holds its token.
            server_header=False,
            ws="none",
            timeout_graceful_shutdown=5,
        )
    )
    thread = threading.Thread(target=server.run, args=([listener],), name="web", daemon=True)
    with listener:
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()


@dataclass(frozen=True)
class _Guard:
    app: ASGIApp
    token: str | None
    path_tokens: Mapping[str, str]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request = Request(scope)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                if _same(request.query_params.get("token"), self.token):
                    cookie = f"{self._cookie}={self.token}; Path=/; HttpOnly; SameSite=Lax"
                    headers.append("Set-Cookie", cookie)
            await send(message)

        answer = self._refusal(request) or self.app
        return await answer(scope, receive, send_with_headers)

    @property
    def _cookie(self) -> str:
        """Cookies ignore the port, so two apps on one host need different names."""
        return f"fedtutor-{hashlib.sha256(str(self.token).encode()).hexdigest()[:8]}"

    def _refusal(self, request: Request) -> Response | None:
        path, headers = request.scope["path"], request.headers
        if path == "/health":
            return None
        foreign = headers.get("sec-fetch-site", "same-origin") != "same-origin"
        if origin := headers.get("origin"):
            foreign = foreign or origin.partition("://")[2] != headers.get("host")
        if foreign and request.method not in ("GET", "HEAD"):
            return _refused(request, 403, "Another site's page may not send requests here.")
        if self.token is None:
            # A page elsewhere can point its own name at 127.0.0.1, but cannot hide that name.
            if is_loopback(_host_name(headers.get("host", ""))):
                return None
            return _refused(request, 403, "Open this page as localhost or 127.0.0.1.")
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        offered = (
            bearer.strip() if scheme.lower() == "bearer" else None,
            request.query_params.get("token"),
            request.cookies.get(self._cookie),
        )
        valid = (self.token, self.path_tokens.get(path))
        if any(_same(one, other) for one in offered for other in valid):
            return None
        advice = "open the link that fedtutor printed when it started, or send a bearer token."
        return _refused(request, 401, f"This needs a token: {advice}")


def _host_name(header: str) -> str:
    return header[1:].partition("]")[0] if header.startswith("[") else header.partition(":")[0]


def _same(offered: str | None, token: str | None) -> bool:
    return bool(offered and token and secrets.compare_digest(offered.encode(), token.encode()))


def _refused(request: Request, status: int, reason: str) -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    if "text/html" in request.headers.get("accept", ""):
        return PlainTextResponse(reason, status, headers)
    return JSONResponse({"detail": reason}, status, headers)
