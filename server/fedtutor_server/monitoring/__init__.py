"""What people see of a coordinator and do to it: the dashboard, `/metrics`, model cards and acts.

All go through the coordinator's folder, so they outlive a run. The commands use this package too,
so the web server is imported only when it is needed.
"""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from fedtutor_common.errors import InputError
from fedtutor_common.runtime.addresses import is_loopback


class DashboardTokens(NamedTuple):
    dashboard: str
    """Opens every page, and changes nothing."""
    metrics: str
    """Opens `/metrics` and nothing else."""
    acting: str
    """Opens every page, and may act."""


def tokens(folder: Path) -> DashboardTokens:
    """Made on first need, and kept in `folder/tokens`."""
    from fedtutor_common.runtime import web

    return DashboardTokens(
        *(web.stored_token(folder / "tokens" / name) for name in DashboardTokens._fields)
    )


def acting_link(link: str, folder: Path) -> str:
    """Add the acting token to the read-only `link`. A browser never sends what follows the "#"."""
    return f"{link}#act={tokens(folder).acting}"


@contextmanager
def serving(
    folder: Path,
    *,
    host: str = "127.0.0.1",
    port: int,
    public_url: str | None = None,
    links: Mapping[str, str] | None = None,
) -> Iterator[str]:
    """Serve the dashboard, `/metrics` and `/health` from a thread, and yield the read-only link.

    Args:
        folder: The coordinator's folder.
        host: The address to listen on.
        port: The port to listen on. 0 takes any free one.
        public_url: Where a browser finds the dashboard, if it is in a container or behind a proxy.
        links: Other pages that the dashboard points to, by their labels.
    """
    from fedtutor_common.runtime import web
    from fedtutor_server.monitoring.act_routes import BODY_LIMITS, add_act_routes
    from fedtutor_server.monitoring.routes import ACTING, add_routes
    from fedtutor_server.monitoring.state import StateReader

    links = dict(links or {})
    for url in links.values():
        _host_of(url)
    hosts, made = [host, _host_of(public_url)] if public_url else [host], tokens(folder)

    def grant(offered: str) -> str | None:
        if web.same_token(offered, made.dashboard):
            return "watching"
        return ACTING if web.same_token(offered, made.acting) else None

    app = web.new_app(
        grants=grant,
        may_write=lambda granted: granted == ACTING,
        cookie=f"fedtutor-dashboard-{hashlib.sha256(made.dashboard.encode()).hexdigest()[:8]}",
        path_tokens={"/metrics": None if all(map(is_loopback, hosts)) else made.metrics},
        body_limits=BODY_LIMITS,
    )
    with closing(StateReader(folder)) as reader:
        add_act_routes(app, folder)
        add_routes(app, reader, links)
        with web.running(app, host=host, port=port) as address:
            yield web.link(public_url or address, made.dashboard)


def _host_of(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname:
            return parts.hostname
    except ValueError:
        pass
    raise InputError(f"{url!r} is not a web address; write it like https://example.org/.")
