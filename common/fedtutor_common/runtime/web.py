"""What the coordinator's dashboard and a school's pages share: who may ask, and how they run."""

import secrets
import socket
import ssl
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, HTTPException
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fedtutor_common.errors import InputError
from fedtutor_common.runtime.addresses import is_loopback, join_address
from fedtutor_common.runtime.files import write_atomically

Grants = Callable[[str], object | None]
"""What a token opens, which a route finds in `request.state.grant`. None refuses the token."""

MOST_BODY_BYTES = 64 * 2**10

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'; "
        "object-src 'none'; img-src 'self' data:"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def stored_token(path: Path) -> str:
    """The token in `path`, made on first need. Emptying or deleting the file replaces it."""
    token = path.read_text().strip() if path.exists() else ""
    if not token:
        token = secrets.token_urlsafe(24)
        write_atomically(path, token.encode())
    return token


def link(address: str, token: str | None) -> str:
    """The address of a page with its token, for a user to click."""
    return f"{address.rstrip('/')}/" + (f"?token={token}" if token else "")


def same_token(offered: str, token: str) -> bool:
    return secrets.compare_digest(offered.encode(), token.encode())


def new_app(
    *,
    grants: Grants | None = None,
    cookie: str = "fedtutor",
    path_tokens: Mapping[str, str | None] | None = None,
    open_paths: Collection[str] = (),
    may_write: Callable[[Any], bool] = lambda _: True,
    written_by_readers: Collection[str] = (),
    body_limits: Mapping[str, int] | None = None,
) -> FastAPI:
    """An app with `/health`, whose pages may load nothing inline and nothing from elsewhere.

    Like `/health`, the `open_paths` answer anyone, other sites' pages too, and must guard
    themselves.

    Every other path needs a token that `grants` accepts, or the one in `path_tokens` that opens
    that path alone. It comes as a bearer token, or as `?token=`, which `cookie` then remembers.
    Cookies ignore the port, so two apps on one host need different names. Without `grants`, the
    app must listen on loopback, and answers only to a loopback name. The same holds for one path
    whose entry in `path_tokens` is None.

    No byte of a body is read before the token is accepted and, for any method but GET and HEAD,
    `may_write` accepts its grant. Any accepted token may write to one of `written_by_readers`. A
    body may have `MOST_BODY_BYTES`, or the number that `body_limits` gives its path. An entry
    there that ends in a slash is for every path under it.
    """
    app = FastAPI(docs_url=None, redoc_url=None, openapi_url=None)
    app.add_middleware(_BodyLimit, limits=body_limits or {})
    app.add_middleware(
        _Guard,
        grants=grants,
        may_write=may_write,
        written_by_readers=written_by_readers,
        cookie=cookie,
        path_tokens=path_tokens or {},
        open_paths={"/health", *open_paths},
    )

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    return app


@contextmanager
def running(
    app: FastAPI, *, host: str, port: int, certificate: Path | None = None, key: Path | None = None
) -> Iterator[str]:
    """Serve `app` from a thread, and yield its address. Port 0 takes any free port."""
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,  # A link holds its token.
        server_header=False,
        http="h11",  # Unlike httptools, it limits the size of a stranger's headers.
        h11_max_incomplete_event_size=MOST_BODY_BYTES,
        ws="none",
        timeout_graceful_shutdown=5,
        ssl_certfile=certificate,
        ssl_keyfile=key,
    )
    if key and not certificate:
        raise InputError(f"The key {key} needs its certificate; give both.")
    try:
        config.load()
    except OSError as error:
        cause = "they are not a pair in PEM" if isinstance(error, ssl.SSLError) else error.strerror
        raise InputError(
            f"Cannot use the certificate {certificate} and its key: {cause}."
        ) from None
    server = uvicorn.Server(config)
    with _listener(host, port) as listener:
        name = {"0.0.0.0": "127.0.0.1", "::": "::1", "": "127.0.0.1"}.get(host, host)
        place = join_address(name, listener.getsockname()[1])
        thread = threading.Thread(target=server.run, args=([listener],), name="web", daemon=True)
        thread.start()
        try:
            yield f"{'https' if certificate else 'http'}://{place}"
        finally:
            server.should_exit = True
            thread.join()


def _listener(host: str, port: int) -> socket.socket:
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
    return listener


@dataclass(frozen=True)
class _Guard:
    app: ASGIApp
    grants: Grants | None
    may_write: Callable[[Any], bool]
    written_by_readers: Collection[str]
    cookie: str
    path_tokens: Mapping[str, str | None]
    open_paths: Collection[str]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        added = Response()

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                if cookie := added.headers.get("set-cookie"):
                    headers.append("set-cookie", cookie)
            await send(message)

        answer = self._refusal(Request(scope), added) or self.app
        return await answer(scope, receive, send_with_headers)

    def _refusal(self, request: Request, added: Response) -> Response | None:
        path, headers = request.scope["path"], request.headers
        if path in self.open_paths:
            return None
        writes = request.method not in ("GET", "HEAD")
        if writes and _from_another_site(request):
            return _refused(request, 403, "Another site's page may not send requests here.")
        own_token = self.path_tokens.get(path, "")
        if self.grants is None or own_token is None:
            # A page elsewhere can point its own name at 127.0.0.1, but cannot hide that name.
            if is_loopback(_host_name(headers.get("host", ""))):
                return None
            return _refused(request, 403, "Open this page as localhost or 127.0.0.1.")
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        in_header = bearer.strip() if scheme.lower() == "bearer" else None
        in_link = request.query_params.get("token")
        for token in filter(None, (in_header, in_link, request.cookies.get(self.cookie))):
            if same_token(token, own_token):
                return None
            if (grant := self.grants(token)) is not None:
                if writes and not (self.may_write(grant) or path in self.written_by_readers):
                    return _refused(request, 403, "This token only reads.")
                request.state.grant = grant
                if token == in_link:
                    secure = request.scope["scheme"] == "https"
                    added.set_cookie(self.cookie, token, httponly=True, secure=secure)
                return None
        advice = "open the link that you were given, or send it as a bearer token."
        return _refused(request, 401, f"This needs a token; {advice}")


@dataclass(frozen=True)
class _BodyLimit:
    app: ASGIApp
    limits: Mapping[str, int]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request, received = Request(scope), 0
        parent = scope["path"].rpartition("/")[0] + "/"
        limit = self.limits.get(scope["path"]) or self.limits.get(parent, MOST_BODY_BYTES)
        reason = f"The body may have up to {limit:,} bytes; send it in parts."

        async def receive_within_limit() -> Message:
            """A body that is sent in chunks does not say its length beforehand."""
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > limit:
                raise HTTPException(413, reason)
            return message

        too_long = int(request.headers.get("content-length", 0)) > limit
        answer = _refused(request, 413, reason) if too_long else self.app
        return await answer(scope, receive_within_limit, send)


def _from_another_site(request: Request) -> bool:
    """By what a browser says. Other clients send neither header, and hold no cookie."""
    if site := request.headers.get("sec-fetch-site"):
        return site != "same-origin"
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


def _host_name(header: str) -> str:
    return header[1:].partition("]")[0] if header.startswith("[") else header.partition(":")[0]


def _refused(request: Request, status: int, reason: str) -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    if "text/html" in request.headers.get("accept", ""):
        return PlainTextResponse(reason, status, headers)
    return JSONResponse({"detail": reason}, status, headers)
