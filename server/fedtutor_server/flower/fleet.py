"""The port that schools connect to: Flower's Fleet API over gRPC, behind a guard.

Flower reads a request of up to 2 GiB before it refuses the sender, and lets any key at all bring
any node online. Here a caller is refused on its headers alone, and speaks only for its own node.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import grpc
from flwr.common.constant import PUBLIC_KEY_HEADER
from flwr.proto import fleet_pb2
from flwr.proto.fleet_pb2_grpc import add_FleetServicer_to_server
from flwr.server.superlink.fleet.grpc_rere.fleet_servicer import FleetServicer
from flwr.server.superlink.fleet.grpc_rere.node_auth_server_interceptor import (
    NodeAuthServerInterceptor,
)
from flwr.server.superlink.linkstate import LinkStateFactory
from flwr.supercore.interceptors import RpcErrorTranslationServerInterceptor

from fedtutor_common.protocol.calls import MAX_CALL_BYTES, POLL_SECONDS, WAIT_HEADER
from fedtutor_common.protocol.transport import MAX_SITES
from fedtutor_server.flower.mailboxes import Mailboxes

METHODS = {
    f"/flwr.proto.Fleet/{name}"
    for name in (
        *("ActivateNode", "DeactivateNode", "SendNodeHeartbeat"),
        *("PullMessages", "PushMessages"),
    )
}
"""All that a site agent calls."""

_OPTIONS = {
    "grpc.max_receive_message_length": MAX_CALL_BYTES,
    "grpc.max_concurrent_streams": 4,  # For each connection. A site makes two calls at a time.
    "grpc.server_handshake_timeout_ms": 20_000,
    "grpc.max_connection_idle_ms": 60_000,  # A site that is online calls every few seconds.
    "grpc.keepalive_time_ms": 210_000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.so_reuseport": 0,  # Or another process could listen on the same port.
}


def serve_fleet(address: str, states: LinkStateFactory, key: bytes, chain: bytes) -> grpc.Server:
    """Start serving at `address`, with the TLS `key` and `chain` in PEM."""
    server = grpc.server(
        ThreadPoolExecutor(2 * MAX_SITES),  # A poll that waits holds a thread.
        interceptors=[_Guard(states), RpcErrorTranslationServerInterceptor()],
        options=list(_OPTIONS.items()),
    )
    add_FleetServicer_to_server(_Fleet(states, states.objectstore_factory, True), server)
    server.add_secure_port(address, grpc.ssl_server_credentials([(key, chain)]))
    server.start()
    return server


class _Guard(NodeAuthServerInterceptor):
    def intercept_service(
        self, continuation: Callable[[Any], Any], handler_call_details: grpc.HandlerCallDetails
    ) -> grpc.RpcMethodHandler:
        key = dict(handler_call_details.invocation_metadata).get(PUBLIC_KEY_HEADER, b"")
        known = self.state_factory.state().get_node_id_by_public_key(key) is not None
        if not known or handler_call_details.method not in METHODS:
            return _unread(lambda _, context: _refuse(context))
        handler = super().intercept_service(continuation, handler_call_details)
        # A handler that cannot parse a request is Flower's refusal of the signature or the time.
        return handler if handler.request_deserializer else _unread(handler.unary_unary)


class _Fleet(FleetServicer):
    def ActivateNode(
        self, request: fleet_pb2.ActivateNodeRequest, context: grpc.ServicerContext
    ) -> fleet_pb2.ActivateNodeResponse:
        if request.public_key != dict(context.invocation_metadata())[PUBLIC_KEY_HEADER]:
            _refuse(context)
        return super().ActivateNode(request, context)

    def PullMessages(
        self, request: fleet_pb2.PullMessagesRequest, context: grpc.ServicerContext
    ) -> fleet_pb2.PullMessagesResponse:
        """If the node asks for it, the answer waits a few seconds for a message."""
        seconds = POLL_SECONDS if WAIT_HEADER in dict(context.invocation_metadata()) else 0
        mailboxes = cast(Mailboxes, self.state_factory.state())
        if mailboxes.await_message(request.node.node_id, seconds):
            return super().PullMessages(request, context)
        return fleet_pb2.PullMessagesResponse()


def _unread(refuse: Callable[[Any, grpc.ServicerContext], Any]) -> grpc.RpcMethodHandler:
    """gRPC reads a lone request before it calls the handler, but a stream only when asked to."""
    return grpc.stream_unary_rpc_method_handler(refuse)


def _refuse(context: grpc.ServicerContext) -> None:
    context.abort(grpc.StatusCode.UNAUTHENTICATED, "Not allowed for this key")
