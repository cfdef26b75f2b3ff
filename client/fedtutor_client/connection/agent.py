"""The site agent: dials out, stays connected, and hands each request to the gate."""

import gc
import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from cryptography.hazmat.primitives.asymmetric import ec
from filelock import FileLock, Timeout
from pydantic import ValidationError

from fedtutor_client.answers import erasure
from fedtutor_client.answers.training_data import load_attempts
from fedtutor_client.connection.flower import (
    HEARTBEAT_SECONDS,
    FleetConnection,
    Handler,
    Unreachable,
    client_app,
)
from fedtutor_client.data.table import Attempts
from fedtutor_client.folder import CONTACT_FILE, LOCK_FILE, NODE_FILE, SiteHome, proxy_for
from fedtutor_client.folder.changes import DataWarning
from fedtutor_common.errors import FedtutorError
from fedtutor_common.protocol import transport
from fedtutor_common.protocol.transport import (
    VERSION,
    Coordinator,
    Greeting,
    GreetingReply,
    poll_interval,
)
from fedtutor_common.runtime.files import write_atomically
from fedtutor_common.schema import Schema

if TYPE_CHECKING:
    from fedtutor_client.training.live_site import LiveSite

EXPORT_WAIT_SECONDS = 60
"""A run waits this long for an export that is being written."""
EXPLAIN_OUTAGE_AFTER_SECONDS = 10
"""A coordinator that restarts is back within this, so a shorter failure is not explained."""
GREETING_SECONDS = 30

log = logging.getLogger(__name__)


class Busy(FedtutorError):
    """Another process holds the site's connection."""


class LastGreeting(Schema):
    """What the coordinator said last. A running agent leaves it for `site check`."""

    greeting: Greeting
    seconds_ahead: float
    """This machine's clock, less the coordinator's."""


@contextmanager
def exclusively(folder: Path, *, wait_seconds: float) -> Iterator[None]:
    """Hold the site's connection lock. Two connected processes would take each other's messages."""
    lock = FileLock(folder / LOCK_FILE)
    try:
        lock.acquire(timeout=wait_seconds)
    except Timeout:
        raise Busy(f"A site agent is already running in {folder}.") from None
    try:
        yield
    finally:
        lock.release()


def start(home: SiteHome) -> NoReturn:
    with exclusively(home.folder, wait_seconds=3):
        load_attempts(home)  # Report a mistake in the data now, not in the first run.
        home.load_split()
        erasure.finish_erasure(home.folder)
        # Torch takes seconds to import, and nothing else here needs it.
        from fedtutor_client.privacy.gate import Gate

        site = live_site(home)
        gate = Gate(site, folder=home.folder, key=home.key, coordinator=home.coordinator.address)
        gc.freeze()
        gc.set_threshold(700)  # Collect often again, since garbage can now hold large tensors.
        Agent(home, gate.handle).serve()


def live_site(home: SiteHome) -> "LiveSite":
    """The site that trains on the export and the journal of this folder."""
    from fedtutor_client.training.live_site import LiveSite
    from fedtutor_client.tutoring.classes.listed_students import students_listed_for_attention

    def read(checks: bool) -> tuple[Attempts, DataWarning | None]:
        reader = SiteHome(home.folder, wait_seconds=EXPORT_WAIT_SECONDS, checks=checks)
        return load_attempts(reader), reader.doubt

    return LiveSite(
        home.name,
        home.folder,
        read,
        split=home.load_split,
        by_hand=lambda: home.config.promote == "by hand",
        tidy=lambda: erasure.finish_erasure(home.folder),
        lister=students_listed_for_attention,
    )


class Agent:
    def __init__(self, home: SiteHome, handle: Handler) -> None:
        self._home, self._app = home, client_app(greeting=self._greeted, request=handle)
        self._connection: FleetConnection | None = None
        self._said, self._seconds_ahead = "", math.inf

    def serve(self) -> NoReturn:
        home, alive = self._home, self._home.folder / transport.ALIVE_FILE
        log.info("%s (key %s) dials %s.", home.name, home.fingerprint, home.coordinator.address)
        threading.Thread(target=self._beat, daemon=True).start()
        lost_at = time.monotonic()
        try:
            while True:
                try:
                    self._work()
                except Unreachable as error:
                    if self._connection:
                        self._connection, lost_at = None, time.monotonic()
                        alive.unlink(missing_ok=True)
                        self._log_once("Lost the connection; trying again.")
                    elif time.monotonic() > lost_at + EXPLAIN_OUTAGE_AFTER_SECONDS:
                        self._log_once(f"{error} Still trying.")
                time.sleep(0.1 + 4 * poll_interval(time.monotonic() - lost_at))
        finally:
            alive.unlink(missing_ok=True)

    def _work(self) -> NoReturn:
        home = self._home
        with connected(home.coordinator, home.key, proxy_for(home.config), home.folder) as link:
            self._connection, self._seconds_ahead, busy_at = link, math.inf, time.monotonic()
            while True:
                if link.answer_next(self._app, wait=True):
                    busy_at = time.monotonic()
                time.sleep(poll_interval(time.monotonic() - busy_at))

    def _beat(self) -> NoReturn:
        while True:
            time.sleep(HEARTBEAT_SECONDS / 3)
            # gRPC raises ValueError if the main thread has closed the channel meanwhile.
            with suppress(Unreachable, ValueError, OSError):
                if (connection := self._connection) and connection.beat():
                    transport.touch_alive_file(self._home.folder)

    def _greeted(self, payload: bytes) -> bytes:
        contact = _contact(payload)
        # A later greeting may have waited behind a long request, which is no fault of the clock.
        self._seconds_ahead = min(self._seconds_ahead, contact.seconds_ahead)
        contact = contact.model_copy(update={"seconds_ahead": self._seconds_ahead})
        with suppress(OSError):
            write_atomically(self._home.folder / CONTACT_FILE, contact.model_dump_json().encode())
            transport.touch_alive_file(self._home.folder)
        approved = contact.greeting.state == "approved"
        line = f"Connected, and {'ready to train' if approved else 'waiting to be approved'}."
        if contact.greeting.version != VERSION:
            line += f" The coordinator runs {contact.greeting.version}, and this site {VERSION}."
        self._log_once(line)
        return _hello(self._home.key, working=True)

    def _log_once(self, line: str) -> None:
        if line != self._said:
            log.info("%s", line)
        self._said = line


@contextmanager
def connected(
    coordinator: Coordinator, key: ec.EllipticCurvePrivateKey, proxy: str | None, folder: Path
) -> Iterator[FleetConnection]:
    """Yield a connection on which the site is online.

    The node id is kept in `folder`, so that a restarted agent can take the old one offline at
    once. It is stored with the folder's inode, so that a copy of the folder cannot do that to an
    agent that is still running.
    """
    earlier, place = None, f" in {folder.stat().st_ino}"
    with suppress(OSError, ValueError):
        earlier = int((folder / NODE_FILE).read_text().removesuffix(place))
    with closing(FleetConnection(coordinator, key, proxy)) as connection:
        node_id = connection.enter(earlier)
        if node_id != earlier:
            with suppress(OSError):
                write_atomically(folder / NODE_FILE, f"{node_id}{place}".encode())
        yield connection


def exchange_greetings(
    connection: FleetConnection, key: ec.EllipticCurvePrivateKey
) -> LastGreeting:
    """Wait for the coordinator's greeting, and answer with the public half of `key`."""
    heard: list[LastGreeting] = []

    def greeted(payload: bytes) -> bytes:
        heard.append(_contact(payload))
        return _hello(key, working=False)

    app, started = client_app(greeting=greeted), time.monotonic()
    while not heard:
        if (waited := time.monotonic() - started) > GREETING_SECONDS:
            raise Unreachable("The coordinator is connected but silent", "ask it to read its log")
        if not connection.answer_next(app):
            connection.beat()
            time.sleep(poll_interval(waited + 0.3))
    return heard[-1]


def _contact(payload: bytes) -> LastGreeting:
    try:
        # It may run a later release.
        greeting = Greeting.model_validate_json(payload, extra="ignore")
    except ValidationError:
        raise Unreachable(
            "The coordinator's greeting cannot be read", "install its version"
        ) from None
    return LastGreeting(greeting=greeting, seconds_ahead=time.time() - greeting.time)


def _hello(key: ec.EllipticCurvePrivateKey, *, working: bool) -> bytes:
    hello = GreetingReply(
        version=VERSION, public_key=transport.public_pem(key).decode(), working=working
    )
    return hello.model_dump_json().encode()
