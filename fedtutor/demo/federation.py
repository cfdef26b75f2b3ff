"""A real federation on this machine: a coordinator and sites as processes, with TLS and keys."""

import socket
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, Self

from fedtutor.reporting.exiting import ERROR_PREFIX
from fedtutor_client.data.exports.writing import write_sites
from fedtutor_client.data.table import Attempts
from fedtutor_client.folder import CONFIG_FILE, SiteConfig, SiteHome
from fedtutor_client.privacy import policy
from fedtutor_common.errors import FedtutorError, InputError
from fedtutor_common.protocol import transport
from fedtutor_common.runtime import children, web
from fedtutor_common.runtime.addresses import free_port
from fedtutor_server import monitoring
from fedtutor_server.admin import folder as server_home
from fedtutor_server.admin.folder import ServerHome
from fedtutor_server.admin.membership import MemberStore
from fedtutor_server.jobs.store import RunStore

COORDINATOR = ""
"""Stands for the coordinator where a site's name is asked for. No site can have this name."""
START_SECONDS = 600


def provision_server(folder: Path, host: str, port: int) -> ServerHome:
    """Make the coordinator's folder, unless it is there."""
    exists = (folder / server_home.CONFIG_FILE).exists()
    return ServerHome(folder) if exists else ServerHome.create(folder, host, port)


def provision_site(server: ServerHome, name: str, folder: Path, **settings: Any) -> SiteHome:
    """Make an approved site's folder with no invitation, where one person holds both folders.

    `settings` are those of site.toml, such as `data`. A second call keeps the site's key.
    """
    coordinator = server.coordinator
    address = {"name": name, "host": coordinator.host, "port": coordinator.port}
    config = SiteConfig.checked(address | settings, "Site")
    exists = (folder / CONFIG_FILE).exists()
    key = SiteHome(folder).key if exists else transport.new_key()
    home = SiteHome.create(folder, config, coordinator, key)
    policy.write_default(folder)
    with closing(MemberStore(server.folder)) as membership:
        membership.admit(name, transport.public_pem(key))
    return home


class LocalFederation:
    """Entering starts everything and waits until all are connected. Leaving stops it all.

    Runs are queued and read through `store`. Each process logs to a file in `folder`.
    """

    def __init__(self, folder: Path, sites: Mapping[str, Attempts | Path], **settings: Any) -> None:
        """A site gets a table or the path of an export. `settings` go into every site.toml."""
        self.folder = folder = folder.resolve()
        self.server = provision_server(folder / "server", "127.0.0.1", free_port())
        self.store, self.membership = RunStore(self.server.folder), MemberStore(self.server.folder)
        self.sites: dict[str, SiteHome] = {}
        self.processes: dict[str, children.Child] = {}
        self._dashboard_port = free_port()
        for name, source in sites.items():
            self.add(name, source, **settings)

    @property
    def dashboard(self) -> str:
        """The link that only watches."""
        token = monitoring.tokens(self.server.folder).dashboard
        return web.link(f"http://127.0.0.1:{self._dashboard_port}", token)

    def __enter__(self) -> Self:
        try:
            self.start(COORDINATOR, *self.sites)
            self.wait_until_connected()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """`store` can still be read."""
        self.stop(*self.processes)

    def add(self, name: str, source: Attempts | Path, **settings: Any) -> SiteHome:
        """Provision one more site, without starting it."""
        folder = self.folder / "sites" / name
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if isinstance(source, Attempts):
            source = write_sites({"export": source}, folder)["export"]
        self.sites[name] = provision_site(
            self.server, name, folder, data=source.resolve(), **settings
        )
        return self.sites[name]

    def start(self, *names: str) -> None:
        for name in names:
            if name == COORDINATOR:
                command = ["server", "start", "--dashboard-port", self._dashboard_port]
            else:
                command = ["site", "start"]
            with self._log(name).open("ab") as log:
                self.processes[name] = children.spawn(
                    "fedtutor", "fedtutor.cli:main", *command, "--dir", self._home(name), output=log
                )

    def stop(self, *names: str) -> None:
        children.stop([self.processes.pop(name) for name in names])

    def kill(self, name: str) -> None:
        """Kill a process without letting it clean up."""
        process = self.processes.pop(name)
        process.kill()
        process.communicate()

    def check(self) -> None:
        """If a process has ended by itself, raise an error with the last line of its log."""
        for name, process in self.processes.items():
            if process.poll() is not None:
                last = self.log(name).strip().rpartition("\n")[2].removeprefix(ERROR_PREFIX)
                error = (
                    InputError if process.returncode == InputError.exit_status else FedtutorError
                )
                raise error(f"{name or 'The coordinator'} has ended: {last}")

    def log(self, name: str) -> str:
        return self._log(name).read_text(errors="replace")

    def wait_until_connected(self) -> None:
        def connected() -> bool:
            online = {site.name for site in self.membership.sites() if site.online}
            serving = (self.server.folder / transport.ALIVE_FILE).exists()
            with socket.socket() as probe:
                dashboard = probe.connect_ex(("127.0.0.1", self._dashboard_port)) == 0
            return serving and dashboard and online >= self.processes.keys() - {COORDINATOR}

        self.wait_until(connected, START_SECONDS)

    def wait_until(self, condition: Callable[[], object], timeout_seconds: float = 180) -> None:
        deadline = time.monotonic() + timeout_seconds
        while not condition():
            self.check()
            if time.monotonic() > deadline:
                raise FedtutorError(
                    f"Gave up waiting after {timeout_seconds:.0f} s; see the logs in {self.folder}."
                )
            time.sleep(0.05)

    def _home(self, name: str) -> Path:
        return self.server.folder if name == COORDINATOR else self.sites[name].folder

    def _log(self, name: str) -> Path:
        return self._home(name) / "output.log"
