import secrets

import pytest
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.supercore.constant import NOOP_FEDERATION_ID
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.superlink.federation import NoOpFederationManager

from fedtutor_common.protocol.transport import RECORD, REQUEST, new_key
from fedtutor_server.flower import mailboxes
from fedtutor_server.flower.signing import NodeConnection, payload_of, signed_message


@pytest.fixture
def state():
    return mailboxes.Mailboxes(NoOpFederationManager(), InMemoryObjectStore())


def with_id(message):
    message.metadata.__dict__["_message_id"] = secrets.token_hex(32)
    return message


def asked(state, count):
    """The run, and the id of one request to each of `count` nodes, by node."""
    run, sent = state.create_run("", "", "", {}, NOOP_FEDERATION_ID, None, "", "flwr-serverapp"), {}
    for number in range(count):
        node = state.create_node("", "", bytes([number]), 10)
        state.activate_node(node, 10)
        request = signed_message(
            new_key(), NodeConnection(b"", node, ""), REQUEST, b"?", run_id=run, timeout_seconds=60
        )
        sent[node] = state.store_message_ins(with_id(request))
    return run, sent


def test_a_request_is_handed_out_once_and_its_content_is_not_kept(state):
    _, sent = asked(state, 2)
    for node, message_id in sent.items():
        assert [payload_of(message) for message in state.get_message_ins(node, 1)] == [b"?"]
        assert state.get_message_ins(node, 1) == []
        assert not state.message_ins_store[message_id].content


def test_replies_are_handed_over_a_batch_at_a_time(state, monkeypatch):
    monkeypatch.setattr(mailboxes, "BATCH_BYTES", 20)
    run, sent = asked(state, 5)
    for node in sent:
        content = RecordDict({RECORD: ConfigRecord({"payload": bytes(10)})})
        state.store_message_res(
            with_id(Message(content, reply_to=state.get_message_ins(node, 1)[0]))
        )
    waiting, batches = set(sent.values()), []
    while replies := state.get_message_res(set(waiting), run):
        waiting -= {reply.metadata.reply_to_message_id for reply in replies}
        batches.append(len(replies))
    assert batches == [2, 2, 1]
