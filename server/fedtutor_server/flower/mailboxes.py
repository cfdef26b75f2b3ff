"""Flower's state in memory, with a queue for each node, so that hundreds of nodes cost little.

Flower's own looks through every message in flight whenever any node polls, keeps each request until
its reply is fetched, and hands over all the replies that it has at once.
"""

from collections import defaultdict, deque
from collections.abc import Callable

from flwr.app import Message, RecordDict
from flwr.app.message import make_message
from flwr.server.superlink.linkstate.in_memory_linkstate import InMemoryLinkState
from flwr.supercore.object_store import ObjectStore
from flwr.superlink.federation import FederationManager

from fedtutor_server.flower.signing import BATCH_BYTES, payload_of


class Mailboxes(InMemoryLinkState):
    def __init__(self, federation_manager: FederationManager, object_store: ObjectStore) -> None:
        super().__init__(federation_manager, object_store)
        self._queues: defaultdict[int, deque[str]] = defaultdict(deque)
        """The ids of the messages that each node has yet to fetch."""
        self.on_message: Callable[[int], object] = lambda node_id: None
        """Called, in any thread, with the node for which a message has come."""

    def has_message(self, node_id: int) -> bool:
        with self.lock:
            return bool(self._queues[node_id])

    def store_message_ins(self, message: Message) -> str | None:
        with self.lock:
            if message_id := super().store_message_ins(message):
                self._queues[message.metadata.dst_node_id].append(message_id)
                self.on_message(message.metadata.dst_node_id)
        return message_id

    def get_message_ins(
        self, node_id: int, limit: int | None, *, run_id: int | None = None
    ) -> list[Message]:
        """The node's next message, if it has one. Only its metadata is kept, for the reply."""
        with self.lock:
            while self._queues[node_id]:
                message_id = self._queues[node_id].popleft()
                self._check_stored_messages({message_id})  # This drops it if it has expired.
                message = self.message_ins_store.get(message_id)
                if message and run_id in (None, message.metadata.run_id):
                    self.message_ins_store[message_id] = make_message(
                        message.metadata, RecordDict()
                    )
                    return [message]
        return []

    def get_message_res(self, message_ids: set[str], run_id: int) -> list[Message]:
        """Once the replies fill a batch, the rest are left for the next call."""
        with self.lock:
            asked, room = set(message_ids), BATCH_BYTES
            for message_id in message_ids & self.message_ins_id_to_message_res_id.keys():
                if room <= 0:
                    asked.remove(message_id)
                reply = self.message_res_store[self.message_ins_id_to_message_res_id[message_id]]
                room -= len(payload_of(reply) or b"")
            return super().get_message_res(asked, run_id)
