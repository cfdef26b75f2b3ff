"""What both ends agree on about one gRPC call, beyond Flower's own protocol."""

from fedtutor_common.protocol.transport import MAX_MESSAGE_BYTES

MAX_CALL_BYTES = MAX_MESSAGE_BYTES + 2**16
"""The largest message, with Flower's wrapping."""

WAIT_HEADER = "fedtutor-wait"
POLL_SECONDS = 10
"""A poll with that header is answered when a message comes, or else after this long."""
