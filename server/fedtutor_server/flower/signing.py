"""Signed bytes into a Flower message, and bytes out of its reply."""

import time
from dataclasses import dataclass

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.app import ConfigRecord, Message, Metadata, RecordDict
from flwr.app.message import make_message
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.common.serde_utils import metadata_to_proto
from flwr.proto import message_pb2

from fedtutor_common.errors import FedtutorError
from fedtutor_common.protocol.grpc_calls import write_flower_record
from fedtutor_common.protocol.transport import (
    MAX_MESSAGE_BYTES,
    RECORD,
    TTL_MARGIN_SECONDS,
    signed_part,
)

BATCH_BYTES = 16 * 2**20
"""One call between the ServerApp and the SuperLink takes no more messages once it has this much."""


@dataclass(frozen=True)
class NodeConnection:
    """One unbroken connection of a node. A site that restarts or reconnects begins another."""

    public_key: bytes
    node_id: int
    since: str


def signed_message(
    key: ec.EllipticCurvePrivateKey,
    to: NodeConnection,
    message_type: str,
    payload: bytes,
    *,
    run_id: int,
    timeout_seconds: float,
) -> Message:
    """A Flower message that the coordinator has signed for one site.

    Args:
        key: The coordinator's private key.
        to: The site's connection.
        message_type: `GREETING` or `REQUEST`.
        payload: The message's content.
        run_id: The id of the Flower run, which is not a training run.
        timeout_seconds: How long the coordinator will wait for the reply.
    """
    if len(payload) > MAX_MESSAGE_BYTES:
        raise FedtutorError(
            f"A message of {len(payload) >> 20} MiB is over the limit of "
            f"{MAX_MESSAGE_BYTES >> 20} MiB; use a smaller model or curriculum."
        )
    part = signed_part(to.public_key, message_type, payload)
    record = ConfigRecord(
        {"payload": payload, "signature": key.sign(part, ec.ECDSA(hashes.SHA256()))}
    )
    metadata = Metadata(
        run_id=run_id,
        message_id="",
        src_node_id=SUPERLINK_NODE_ID,
        dst_node_id=to.node_id,
        reply_to_message_id="",
        group_id="",
        created_at=time.time(),
        ttl=timeout_seconds + TTL_MARGIN_SECONDS,
        message_type=message_type,
    )
    return make_message(metadata, RecordDict({RECORD: record}))


def payload_of(reply: Message) -> bytes | None:
    """None where the SuperLink answered for an absent site, and empty for a malformed reply."""
    if reply.has_error():
        return None
    payload = reply.content.config_records.get(RECORD, ConfigRecord()).get("payload")
    return payload if isinstance(payload, bytes) and len(payload) <= MAX_MESSAGE_BYTES else b""


def put_message(into: message_pb2.Message, message: Message) -> None:
    """Fill in the protobuf form of a message that `signed_message` made."""
    into.metadata.CopyFrom(metadata_to_proto(message.metadata))
    write_flower_record(into, message.content.config_records[RECORD])
