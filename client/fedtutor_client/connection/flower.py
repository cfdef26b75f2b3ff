"""The site's adapter to Flower: one outbound gRPC connection to a SuperLink's Fleet API.

It takes the place of a SuperNode, which would run any code that it is sent. The ClientApp here is
the only one that ever runs, and no bundle is asked for.
"""

import os

from fedtutor_common.protocol.grpc_calls import INVALID_TIMESTAMP
from fedtutor_common.protocol.transport import FLOWER_ENVIRONMENT

os.environ.update(FLOWER_ENVIRONMENT)
os.environ.setdefault("GRPC_DNS_RESOLVER", "native")  # As the school's other programs resolve.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import logging
import re
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import grpc
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common import constant
from flwr.common.serde import message_from_proto
from flwr.common.serde_utils import metadata_to_proto
from flwr.proto import fleet_pb2, heartbeat_pb2, node_pb2
from flwr.proto.fleet_pb2_grpc import FleetStub

from fedtutor_common.errors import FedtutorError
from fedtutor_common.protocol import transport
from fedtutor_common.protocol.grpc_calls import (
    HEARTBEAT_HEADER,
    MAX_CALL_BYTES,
    WAIT_HEADER,
    write_flower_record,
)
from fedtutor_common.protocol.transport import RECORD, Coordinator

HEARTBEAT_SECONDS = constant.HEARTBEAT_MIN_INTERVAL
"""A SuperLink counts a node as offline after twice this. With hundreds of sites, it allows more."""
CALL_SECONDS = 10
TRANSFER_SECONDS = 3600
"""For calls that may carry a model. Pings find a dead connection long before."""
CLOCK_TOLERANCE_SECONDS = constant.TIMESTAMP_TOLERANCE // 2

Handler = Callable[[bytes], bytes]

log = logging.getLogger(__name__)


class Unreachable(FedtutorError):
    """No connection, or a broken one. `cause` and `remedy` have no full stop."""

    def __init__(self, cause: str = "", remedy: str = "") -> None:
        super().__init__(f"{cause}; {remedy}." if remedy else f"{cause}.")
        self.cause = cause


class KeyRefused(Unreachable):
    """The SuperLink answered, and refused this key or this reply."""


class ClockOff(Unreachable):
    """The SuperLink refused the time that this machine signed."""


def client_app(*, greeting: Handler, request: Handler | None = None) -> ClientApp:
    app = ClientApp()

    def answer_with(handler: Handler) -> Callable[[Message, Context], Message]:
        def answer(message: Message, _: Context) -> Message:
            reply = handler(_field(message, "payload"))
            return Message(RecordDict({RECORD: ConfigRecord({"payload": reply})}), reply_to=message)

        return answer

    app.query("greeting")(answer_with(greeting))
    app.query("request")(answer_with(request or (lambda _: b"")))
    return app


class FleetConnection:
    """Every method raises `Unreachable`. `beat` may be called from a second thread."""

    def __init__(
        self, coordinator: Coordinator, key: ec.EllipticCurvePrivateKey, proxy: str | None
    ) -> None:
        options = {
            "grpc.max_receive_message_length": MAX_CALL_BYTES,
            "grpc.keepalive_time_ms": HEARTBEAT_SECONDS * 1000,
            "grpc.keepalive_timeout_ms": HEARTBEAT_SECONDS * 2000,
            "grpc.http2.ping_timeout_ms": HEARTBEAT_SECONDS * 2000,
            "grpc.max_reconnect_backoff_ms": 2000,
            "grpc.use_local_subchannel_pool": 1,
            **({"grpc.http_proxy": proxy} if proxy else {"grpc.enable_http_proxy": 0}),
        }
        trust = grpc.ssl_channel_credentials(coordinator.authority.encode())
        target = f"dns:///{coordinator.address}"
        self._channel = grpc.secure_channel(target, trust, list(options.items()))
        self._fleet = FleetStub(self._channel)
        self._key, self._public_key = key, transport.public_pem(key)
        self._coordinator = coordinator
        self._coordinator_key = transport.load_public_key(coordinator.key.encode())
        self._node = node_pb2.Node()
        self._due = float("inf")
        self._heartbeat_seconds, self._next_beat = float(HEARTBEAT_SECONDS), 0.0

    def enter(self, earlier_node_id: int | None = None) -> int:
        """Go online, and return the node id.

        A SuperLink refuses a node that it counts as online, so a site that was killed first signs
        off under its `earlier_node_id`. That also tells the coordinator to stop waiting for it.
        """
        if earlier_node_id:
            self._sign_off(earlier_node_id)
        request = fleet_pb2.ActivateNodeRequest(
            public_key=self._public_key, heartbeat_interval=HEARTBEAT_SECONDS
        )
        activated = self._call(self._fleet.ActivateNode, request)
        self._node = node_pb2.Node(node_id=activated.node_id)
        return self._node.node_id

    def close(self) -> None:
        if self._node.node_id:
            self._sign_off(self._node.node_id, timeout=2)
        self._channel.close()

    def beat(self) -> bool:
        """Send a heartbeat if one is due, and return whether the site is still online.

        It sends none while a request is past its deadline, so that no round waits for this site.
        """
        if time.monotonic() > self._due:
            return False
        if time.monotonic() < self._next_beat:
            return True
        request = heartbeat_pb2.SendNodeHeartbeatRequest(
            node=self._node, heartbeat_interval=HEARTBEAT_SECONDS
        )
        beaten = self._call(self._fleet.SendNodeHeartbeat, request, self._heartbeat_seconds)
        self._next_beat = time.monotonic() + (self._heartbeat_seconds - HEARTBEAT_SECONDS) / 3
        return bool(beaten.success)

    def answer_next(self, app: ClientApp, *, wait: bool = False) -> bool:
        """Whether there was a message. With `wait`, the SuperLink waits some seconds for one."""
        request = fleet_pb2.PullMessagesRequest(node=self._node)
        headers = [(WAIT_HEADER, "1")] if wait else []
        pulled = self._call(
            self._fleet.PullMessages, request, TRANSFER_SECONDS, headers
        ).messages_list
        for message in map(message_from_proto, pulled):
            if not self._is_the_coordinators(message):
                log.warning("Ignored a message that the coordinator has not signed.")
                continue
            self._due = time.monotonic() + message.metadata.ttl - transport.TTL_MARGIN_SECONDS
            try:
                context = Context(message.metadata.run_id, self._node.node_id, {}, RecordDict(), {})
                reply = app(message, context)
            finally:
                self._due = float("inf")
            self._send(reply, message)
        return bool(pulled)

    def _is_the_coordinators(self, message: Message) -> bool:
        kind = message.metadata.message_type
        part = transport.signed_part(self._public_key, kind, _field(message, "payload"))
        try:
            signature = _field(message, "signature")
            self._coordinator_key.verify(signature, part, ec.ECDSA(hashes.SHA256()))
        except InvalidSignature:
            return False
        return kind in (transport.GREETING, transport.REQUEST)

    def _send(self, reply: Message, to: Message) -> None:
        """Send a reply in one call. Its content is inline, and its object id is only announced."""
        request = fleet_pb2.PushMessagesRequest(node=self._node)
        sent = request.messages_list.add(metadata=metadata_to_proto(reply.metadata))
        write_flower_record(sent, reply.content.config_records[RECORD])
        sent.metadata.message_id = secrets.token_hex(32)
        # On the coordinator's clock, since that is where they are judged.
        sent.metadata.created_at, sent.metadata.ttl = to.metadata.created_at, to.metadata.ttl
        request.message_object_trees.add(object_id=sent.metadata.message_id)
        try:
            self._call(self._fleet.PushMessages, request, TRANSFER_SECONDS)
        except KeyRefused:
            log.info("A reply came after the coordinator had stopped waiting for it.")

    def _sign_off(self, node_id: int, timeout: float = CALL_SECONDS) -> None:
        request = fleet_pb2.DeactivateNodeRequest(node_id=node_id)
        with suppress(Unreachable):
            self._call(self._fleet.DeactivateNode, request, timeout)

    def _call(
        self,
        method: grpc.UnaryUnaryMultiCallable,
        request: object,
        timeout: float = CALL_SECONDS,
        headers: Sequence[tuple[str, str]] = (),
    ) -> Any:
        # A SuperLink takes a signed time from 300 s in the past to 5 s ahead. Aim for the middle.
        stamp = (datetime.now(UTC) - timedelta(seconds=CLOCK_TOLERANCE_SECONDS)).isoformat()
        metadata = (
            (constant.PUBLIC_KEY_HEADER, self._public_key),
            (constant.TIMESTAMP_HEADER, stamp),
            (constant.SIGNATURE_HEADER, self._key.sign(stamp.encode(), ec.ECDSA(hashes.SHA256()))),
            *headers,
        )
        try:
            response, call = method.with_call(request, timeout=timeout, metadata=metadata)
        except grpc.RpcError as error:
            raise self._explained(error) from None
        told = dict(call.trailing_metadata())
        self._heartbeat_seconds = float(told.get(HEARTBEAT_HEADER, HEARTBEAT_SECONDS))
        return response

    def _explained(self, error: grpc.RpcError) -> Unreachable:
        code, address = error.code(), self._coordinator.address
        if code == grpc.StatusCode.UNAUTHENTICATED and error.details() == INVALID_TIMESTAMP:
            return ClockOff(
                f"This machine's clock is over {CLOCK_TOLERANCE_SECONDS} s from the coordinator's",
                "turn on time synchronisation",
            )
        if code.name in ("UNAUTHENTICATED", "PERMISSION_DENIED", "FAILED_PRECONDITION"):
            return KeyRefused(
                f"{address} refuses this site's key: it is not registered, has been revoked, or is "
                "in use by another agent"
            )
        cause = (
            "TLS"
            if re.search("handshake|verification|peer name", error.details(), re.I)
            else code.name
        )
        return Unreachable(f"Cannot connect to {address} ({cause})", "run `fedtutor site check`")


def _field(message: Message, name: str) -> bytes:
    records = message.content.config_records if message.has_content() else {}
    value = records[RECORD].get(name) if RECORD in records else None
    return value if isinstance(value, bytes) else b""
