"""Keeps the SuperLink and the ServerApp running. Both can be restarted, as their state is on
disk."""

import logging
import os
import socket
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from ipaddress import ip_address
from pathlib import Path
from typing import NoReturn

from filelock import FileLock, Timeout

from fedtutor_common.durations import DAY_SECONDS
from fedtutor_common.errors import FedtutorError, InputError
from fedtutor_common.protocol.transport import (
    ALIVE_FILE,
    FLOWER_ENVIRONMENT,
)
from fedtutor_common.runtime import children
from fedtutor_common.runtime.addresses import free_port, is_loopback, join_address
from fedtutor_server.admin import certificates
from fedtutor_server.admin.folder import ServerHome
from fedtutor_server.admin.membership import MemberStore

HUNG_AFTER_SECONDS = 120
CERTIFICATE_CHECK_SECONDS = 3600
RESTART_SECONDS = 1
"""The least time from one start of a process to the next."""

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(
        self, home: ServerHome, *, listen: str | None = None, port: int | None = None
    ) -> None:
        """By default it listens on loopback for a loopback host, and otherwise everywhere."""
        host = home.config.host
        everywhere = "::" if ":" in host else "0.0.0.0"
        self._listen = listen or (host if is_loopback(host) else everywhere)
        self._listen = "127.0.0.1" if self._listen == "localhost" else self._listen
        self._port = port or home.config.port
        self._home, self._folder = home, home.folder.resolve()
        self._superlink: children.Child | None = None
        self._app: children.Child | None = None

    @property
    def address(self) -> str:
        return join_address(self._listen, self._port)

    @contextmanager
    def started(self) -> Iterator[None]:
        lock = FileLock(self._folder / "server.lock")
        try:
            lock.acquire(timeout=1)
        except Timeout:
            raise FedtutorError(
                f"A coordinator is already running in {self._home.folder}."
            ) from None
        try:
            self._mark_down()
            self._check_certificate()
            self._wait_for_the_port()
            self._start_both()
            yield
        finally:
            self._stop()
            self._mark_down()
            lock.release()

    def watch(self) -> NoReturn:
        checked_at = time.monotonic()
        while True:
            time.sleep(0.1)
            if time.monotonic() > checked_at + CERTIFICATE_CHECK_SECONDS:
                checked_at = time.monotonic()
                with suppress(OSError):
                    self._check_certificate()
            if time.time() < self._started_at + RESTART_SECONDS:
                continue
            assert self._superlink and self._app
            if reason := self._superlink_trouble(self._superlink):
                log.warning("%s; restarting the SuperLink and the ServerApp.", reason)
                self._stop()
                self._wait_for_the_port()
                self._start_both()
            elif self._app.poll() is not None:
                log.warning("The ServerApp has ended; restarting it.")
                children.stop([self._app])
                self._start_app()

    def _superlink_trouble(self, superlink: children.Child) -> str | None:
        if superlink.poll() is not None:
            return "The SuperLink has ended"
        if self._modified(certificates.SERVER_FILE) != self._certificate:
            return "There is a new certificate"
        if time.time() > max(self._modified(ALIVE_FILE), self._up_since) + HUNG_AFTER_SECONDS:
            return f"There has been no sign of life for {HUNG_AFTER_SECONDS} s"
        return None

    def _start_both(self) -> None:
        self._http_port, self._up_since = free_port(), time.time()
        self._certificate = self._modified(certificates.SERVER_FILE)
        self._superlink = start_superlink(self._folder, self.address, self._http_port)
        self._start_app()

    def _start_app(self) -> None:
        self._started_at = time.time()
        self._app = children.spawn(
            "fedtutor-serverapp",
            "fedtutor_server.flower.app:main",
            *(self._folder, self._http_port),
            environment=_environment(self._folder),
        )

    def _stop(self) -> None:
        # Neither holds anything that is not in the folder, so there is nothing to wait for.
        children.stop(filter(None, [self._app, self._superlink]), grace_seconds=0)

    def _mark_down(self) -> None:
        (self._folder / ALIVE_FILE).unlink(missing_ok=True)
        with suppress(sqlite3.OperationalError), closing(MemberStore(self._folder)) as membership:
            membership.record_presence([])

    def _modified(self, name: str) -> float:
        try:
            return (self._folder / name).stat().st_mtime
        except FileNotFoundError:
            return 0

    def _check_certificate(self) -> None:
        certificates.renew_if_due(self._folder, self._home.config.host)
        days = (certificates.expires_at(self._folder) - time.time()) / DAY_SECONDS
        if days < 0:
            raise InputError("The certificate has expired; run `fedtutor server renew`.")
        if days < certificates.RENEW_BEFORE.days:
            log.warning("The certificate expires in %d days; run `fedtutor server renew`.", days)

    def _wait_for_the_port(self) -> None:
        """The SuperLink of a coordinator that was just killed takes a moment to follow it."""
        try:
            family = socket.AF_INET6 if ip_address(self._listen).version == 6 else socket.AF_INET
        except ValueError:
            raise InputError(f"--listen takes an IP address, not {self._listen!r}.") from None
        deadline = time.monotonic() + 3
        while True:
            try:
                return socket.create_server((self._listen, self._port), family=family).close()
            except OSError as error:
                if time.monotonic() > deadline:
                    raise FedtutorError(
                        f"Cannot listen on {self.address}: {os.strerror(error.errno or 0)}; "
                        "free the port, or give --listen or --port."
                    ) from None
                time.sleep(0.1)


def start_superlink(folder: Path, fleet_address: str, http_port: int) -> children.Child:
    """Schools reach it at `fleet_address`, and the ServerApp at `http_port` on loopback."""
    certificates.ensure_loopback_certificate(folder)
    return children.spawn(
        "flower-superlink",
        "fedtutor_server.flower.superlink:main",
        *(folder, fleet_address, http_port),
        environment=_environment(folder),
    )


def _environment(folder: Path) -> dict[str, str]:
    return FLOWER_ENVIRONMENT | {
        "FLWR_HOME": str(folder / "flower"),
        "FLWR_DATABASE": ":flwr-in-memory:",
        "FLWR_LOG_LEVEL": "CRITICAL",  # It logs every poll, and every refusal as an error.
        "GRPC_VERBOSITY": "ERROR",
        "MALLOC_MMAP_THRESHOLD_": str(2**20),  # Or glibc keeps freed messages, thread by thread.
        "no_proxy": "*",  # Both talk only on loopback.
    }
