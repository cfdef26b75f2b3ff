"""Keeps the SuperLink's keys equal to the membership, and greets whoever connects."""

import logging
import sqlite3
import time
from collections.abc import Mapping
from contextlib import suppress

from pydantic import ValidationError

from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.transport import (
    GREETING,
    VERSION,
    Greeting,
    GreetingReply,
    MemberState,
)
from fedtutor_server.admin.folder import ServerHome
from fedtutor_server.admin.membership import PRESENCE_SECONDS, MemberSite, MemberStore
from fedtutor_server.flower.grid import InlineGrid, SuperLink
from fedtutor_server.flower.signing import NodeConnection, payload_of, signed_message
from fedtutor_server.jobs.store import RunStore

GREETING_TIMEOUT_SECONDS = 3600

log = logging.getLogger(__name__)


class Admission:
    """Admits sites. It uses a Flower run of its own, so that a school can join during a long
    round."""

    def __init__(self, home: ServerHome, superlink: SuperLink) -> None:
        self.working: Mapping[str, NodeConnection] = {}
        """The sites whose agents are connected. Replaced whole, so any thread may read it."""
        self._key, self._superlink, self._grid = home.key, superlink, InlineGrid(superlink)
        self._membership, self._store = MemberStore(home.folder), RunStore(home.folder)
        self._told: dict[NodeConnection, tuple[MemberState, str | None]] = {}
        self._unanswered: dict[str, NodeConnection] = {}
        self._agents: set[NodeConnection] = set()
        self._recorded_at = 0.0

    def poll(self) -> bool:
        """Register keys, read replies and greet new connections. Returns whether a message
        moved."""
        self._grid.keep_alive()
        connections = self._connections()
        self._told = {
            connection: told for connection, told in self._told.items() if connection in connections
        }
        busy = self._hear(connections) | self._greet(connections)
        self._agents &= connections.keys()
        self._publish({connections[connection].name: connection for connection in self._agents})
        return busy

    def _connections(self) -> dict[NodeConnection, MemberSite]:
        admitted = {s.public_key: s for s in self._membership.sites() if s.state != "revoked"}
        nodes = self._superlink.nodes()
        for key in admitted.keys() - nodes.keys():
            self._superlink.register(key)
        for key in nodes.keys() - admitted.keys():
            self._superlink.unregister(nodes.pop(key).node_id)
        return {
            NodeConnection(key, node.node_id, node.last_activated_at): admitted[key]
            for key, node in nodes.items()
            if node.status == "online"
        }

    def _greet(self, connections: Mapping[NodeConnection, MemberSite]) -> bool:
        latest = self._store.latest_prepared()
        due = {
            v: site for v, site in connections.items() if self._told.get(v) != (site.state, latest)
        }
        if not due:
            return False
        if self._grid.needs_renewal and not self._unanswered:
            self._grid.renew()
        catalogue = self._store.catalogue(latest) if latest else Catalogue()
        payloads = {state: _greeting(state, catalogue) for state in {s.state for s in due.values()}}
        messages = (
            signed_message(
                self._key,
                connection,
                GREETING,
                payloads[site.state],
                run_id=self._grid.run.run_id,
                timeout_seconds=GREETING_TIMEOUT_SECONDS,
            )
            for connection, site in due.items()
        )
        self._told |= {connection: (site.state, latest) for connection, site in due.items()}
        self._unanswered |= zip(self._grid.push_messages(messages), due, strict=True)
        return True

    def _hear(self, connections: Mapping[NodeConnection, MemberSite]) -> bool:
        replies = self._grid.pull_messages(self._unanswered) if self._unanswered else []
        for reply in replies:
            connection = self._unanswered.pop(reply.metadata.reply_to_message_id)
            payload = payload_of(reply)
            if payload is None:
                self._told.pop(connection, None)
            elif connection in connections:
                self._welcome(connection, connections[connection], payload)
        return bool(replies)

    def _welcome(self, connection: NodeConnection, site: MemberSite, payload: bytes) -> None:
        try:
            # The site may run a later release.
            hello = GreetingReply.model_validate_json(payload, extra="ignore")
        except ValidationError:
            log.warning("%s answered the greeting with a malformed message.", site.name)
            return
        if site.state != "invited" and hello.working:
            self._agents.add(connection)
        with suppress(sqlite3.OperationalError):  # A full disk must not keep schools out.
            if hello.version != site.version:
                self._membership.record_version(site.name, hello.version)
            key = hello.public_key.encode()
            if site.state == "invited" and self._membership.enrol(site.public_key, key):
                log.info("%s has joined, and waits for `fedtutor server approve`.", site.name)

    def _publish(self, working: dict[str, NodeConnection]) -> None:
        before, self.working = self.working, working
        for name in sorted(working.keys() | before.keys()):
            if working.get(name) != before.get(name):
                log.info("%s is %s.", name, "connected" if name in working else "offline")
        if working != before or time.monotonic() > self._recorded_at + PRESENCE_SECONDS:
            self._recorded_at = time.monotonic()
            with suppress(sqlite3.OperationalError):
                self._membership.record_presence(working)


def _greeting(state: MemberState, catalogue: Catalogue) -> bytes:
    """Only an approved site is told the latest run's ids."""
    known = catalogue if state == "approved" else Catalogue()
    greeting = Greeting(
        version=VERSION,
        time=time.time(),
        state=state,
        skills=tuple(known.skills),
        problems=tuple(problem for problem, skills in known.problems.items() if skills),
    )
    return greeting.model_dump_json().encode()
