"""What both ends agree on about one gRPC call, beyond Flower's own protocol."""

from collections.abc import Mapping
from typing import Any

from fedtutor_common.protocol.transport import MAX_MESSAGE_BYTES, RECORD

MAX_CALL_BYTES = MAX_MESSAGE_BYTES + 2**16
"""The largest message, with Flower's wrapping."""

WAIT_HEADER = "fedtutor-wait"
"""A poll with this header is answered when a message comes, or else after one heartbeat."""
HEARTBEAT_HEADER = "fedtutor-heartbeat"
"""On every answer: the seconds of one heartbeat. A site that misses two counts as offline."""
INVALID_TIMESTAMP = "Invalid timestamp"
"""The details of the gRPC error for a site whose clock is wrong. They are Flower's own."""


def write_flower_record(message: Any, record: Mapping[str, Any]) -> None:
    """Write `record`, whose values are bytes, into the protobuf form of a Flower message.

    Flower's own way copies each value once for every level of the message, which is seven times.
    """
    items = message.content.items.add(key=RECORD).config_record.items
    for name, value in record.items():
        items.add(key=name).value.bytes = value
