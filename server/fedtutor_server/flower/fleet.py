"""The port that schools connect to: Flower's Fleet API over gRPC, on the SuperLink's state.

Flower's server for it reads a request of up to 2 GiB before it refuses the sender, lets any key at
all bring any node online, and needs a thread for each call. Here a caller is refused on its headers
alone and speaks only for its own node, and a poll can wait for its message at no cost.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Any

import grpc
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.common import constant
from flwr.proto import fleet_pb2, heartbeat_pb2
from flwr.supercore.error import FlowerError
from flwr.superlink.servicer.fleet import fleet_handlers

from fedtutor_common.protocol.grpc_calls import (
    HEARTBEAT_HEADER,
    INVALID_TIMESTAMP,
    MAX_CALL_BYTES,
    WAIT_HEADER,
)
from fedtutor_common.protocol.transport import MAX_SITES, load_public_key
from fedtutor_server.flower.mailboxes import Mailboxes
from fedtutor_server.flower.signing import put_message

Headers = Mapping[str, Any]
RpcHandler = Callable[[Any, Headers], Awaitable[Any]]

HEARTBEATS_A_SECOND = 16
"""From all sites together. Beyond 160 sites a heartbeat grows longer, or they would queue up behind
large messages, and sites that are well would count as offline."""

_public_key = lru_cache(maxsize=MAX_SITES)(load_public_key)
_OPTIONS = {
    "grpc.max_receive_message_length": MAX_CALL_BYTES,
    "grpc.max_concurrent_streams": 4,  # For each connection. A site makes two calls at a time.
    "grpc.http2.bdp_probe": 0,  # Or anyone may send megabytes of each call before it is refused.
    "grpc.max_allowed_incoming_connections": 8 * MAX_SITES,
    "grpc.server_handshake_timeout_ms": 20_000,
    "grpc.max_connection_idle_ms": 60_000,  # A site that is online calls more often.
    "grpc.keepalive_time_ms": 210_000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.so_reuseport": 0,  # Or another process could listen on the same port.
}


class _NotAllowed(Exception):
    """The caller is told the text."""


class Fleet:
    """The five calls that a site agent makes. Make it inside the event loop that will serve it."""

    def __init__(self, state: Mailboxes) -> None:
        self._state = state
        self._polls: dict[int, asyncio.Event] = {}
        """Each node's latest poll. An earlier one may be on a connection that has died, where a
        message would be lost, so it gets none."""
        loop = asyncio.get_running_loop()
        state.on_message = lambda node_id: loop.call_soon_threadsafe(self._wake, node_id)

    @property
    def _heartbeat_seconds(self) -> float:
        sites = min(len(self._polls), MAX_SITES)
        return max(constant.HEARTBEAT_MIN_INTERVAL, sites / HEARTBEATS_A_SECOND)

    async def serve(self, address: str, pem: bytes) -> None:
        """For ever. `pem` holds the TLS key and its chain."""
        methods: dict[str, tuple[Any, RpcHandler]] = {
            "ActivateNode": (fleet_pb2.ActivateNodeRequest, self._activate),
            "DeactivateNode": (fleet_pb2.DeactivateNodeRequest, self._deactivate),
            "SendNodeHeartbeat": (heartbeat_pb2.SendNodeHeartbeatRequest, self._beat),
            "PullMessages": (fleet_pb2.PullMessagesRequest, self._pull),
            "PushMessages": (fleet_pb2.PushMessagesRequest, self._push),
        }
        # gRPC reads a lone request before it calls the handler, but a stream only when asked to.
        # The two are the same on the wire.
        handlers = {
            name: grpc.stream_unary_rpc_method_handler(
                partial(self._call, answer), kind.FromString, lambda r: r.SerializeToString()
            )
            for name, (kind, answer) in methods.items()
        }
        server = grpc.aio.server(
            handlers=[grpc.method_handlers_generic_handler("flwr.proto.Fleet", handlers)],
            options=list(_OPTIONS.items()),
        )
        server.add_secure_port(address, grpc.ssl_server_credentials([(pem, pem)]))
        await server.start()
        try:
            await asyncio.Event().wait()
        finally:
            await server.stop(None)

    async def _call(self, answer: RpcHandler, _: object, context: Any) -> Any:
        headers = dict(context.invocation_metadata())
        try:
            node_id = self._caller(headers)
            request = await context.read()
            if self._node_in(request) != node_id:
                raise _NotAllowed("Invalid node ID")
            context.set_trailing_metadata([(HEARTBEAT_HEADER, str(self._heartbeat_seconds))])
            return await answer(request, headers)
        except _NotAllowed as refusal:
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, str(refusal))
        except FlowerError as error:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, f"Flower's error {error.code}")

    def _caller(self, headers: Headers) -> int:
        """The node whose registered key has signed a recent time, as Flower's headers show it."""
        key = headers.get(constant.PUBLIC_KEY_HEADER, b"")
        stamp = headers.get(constant.TIMESTAMP_HEADER, "")
        if (node_id := self._state.get_node_id_by_public_key(key)) is None:
            raise _NotAllowed("Unknown key")
        try:
            signature = headers.get(constant.SIGNATURE_HEADER, b"")
            _public_key(key).verify(signature, stamp.encode(), ec.ECDSA(hashes.SHA256()))
            age = (datetime.now(UTC) - datetime.fromisoformat(stamp)).total_seconds()
        except (InvalidSignature, TypeError, ValueError):
            raise _NotAllowed("Invalid signature") from None
        leeway = constant.SYSTEM_TIME_TOLERANCE
        if not -leeway < age < constant.TIMESTAMP_TOLERANCE + leeway:
            raise _NotAllowed(INVALID_TIMESTAMP)
        return node_id

    def _node_in(self, request: Any) -> int | None:
        """The node that `request` speaks for."""
        match request:
            case grpc.aio.EOF:
                return None
            case fleet_pb2.ActivateNodeRequest():
                return self._state.get_node_id_by_public_key(request.public_key)
            case fleet_pb2.DeactivateNodeRequest():
                return request.node_id
        return int(request.node.node_id)

    async def _activate(self, request: Any, _: Headers) -> Any:
        request.heartbeat_interval = self._heartbeat_seconds
        activated = fleet_handlers.activate_node(request, self._state)
        self._replace_poll(activated.node_id)
        return activated

    async def _deactivate(self, request: Any, _: Headers) -> Any:
        return fleet_handlers.deactivate_node(request, self._state)

    async def _beat(self, request: Any, _: Headers) -> Any:
        request.heartbeat_interval = self._heartbeat_seconds
        return fleet_handlers.send_node_heartbeat(request, self._state)

    async def _push(self, request: Any, _: Headers) -> Any:
        """Flower would also keep any number of messages that a node sends to other nodes."""
        match [message.metadata for message in request.messages_list]:
            case [sent] if sent.reply_to_message_id and sent.src_node_id == request.node.node_id:
                return fleet_handlers.push_messages(request, self._state)
        raise _NotAllowed("A node may send only its own reply")

    async def _pull(self, request: Any, headers: Headers) -> Any:
        node_id = request.node.node_id
        poll = self._replace_poll(node_id)
        if WAIT_HEADER in headers and not self._state.has_message(node_id):
            with suppress(TimeoutError):
                await asyncio.wait_for(poll.wait(), self._heartbeat_seconds)
        pulled = fleet_pb2.PullMessagesResponse()
        if self._polls[node_id] is poll:
            for message in self._state.get_message_ins(node_id, 1):
                put_message(pulled.messages_list.add(), message)
        return pulled

    def _replace_poll(self, node_id: int) -> asyncio.Event:
        self._wake(node_id)
        self._polls[node_id] = asyncio.Event()
        return self._polls[node_id]

    def _wake(self, node_id: int) -> None:
        if poll := self._polls.get(node_id):
            poll.set()
