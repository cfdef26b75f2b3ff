"""The coordinator's dashboard and `/metrics`. Both only read its folder, so they outlive a run."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from fedtutor_common.errors import InputError
from fedtutor_common.runtime import web
from fedtutor_common.runtime.addresses import is_loopback
from fedtutor_server.monitoring.routes import add_routes
from fedtutor_server.monitoring.watch import Watch


class Tokens(NamedTuple):
    dashboard: str
    metrics: str
    """Opens `/metrics` and nothing else."""


def tokens(folder: Path) -> Tokens:
    """Made on first need, and kept in `folder/tokens`."""
    return Tokens(*(web.stored_token(folder / "tokens" / name) for name in Tokens._fields))


@contextmanager
def serving(
    folder: Path,
    *,
    host: str = "127.0.0.1",
    port: int,
    public_url: str | None = None,
    links: Mapping[str, str] | None = None,
) -> Iterator[str]:
    """Serve the dashboard, `/metrics` and `/health` from a thread, and yield the link to open.

    `public_url` is where a browser finds them, if a container or a proxy stands between. `links`
    maps labels to other pages that the dashboard points to.
    """
    links = dict(links or {})
    for url in links.values():
        _host_of(url)
    hosts = [host, _host_of(public_url)] if public_url else [host]
    if all(map(is_loopback, hosts)):
        token, app = None, web.new_app()
    else:
        made = tokens(folder)
        token = made.dashboard
        app = web.new_app(
            grants=lambda offered: web.same_token(offered, made.dashboard) or None,
            cookie=f"fedtutor-dashboard-{hashlib.sha256(token.encode()).hexdigest()[:8]}",
            path_tokens={"/metrics": made.metrics},
        )
    with closing(Watch(folder)) as watch:
        add_routes(app, watch, links)
        with web.running(app, host=host, port=port) as address:
            yield web.link(public_url or address, token)


def _host_of(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname:
            return parts.hostname
    except ValueError:
        pass
    raise InputError(f"{url!r} is not a web address; write it like https://example.org/.")
