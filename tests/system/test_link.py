"""The transport alone, through a real SuperLink.

These are also the contract with Flower: between them they use every private name and every
behaviour of the SuperLink that the two adapters rely on.
"""

import os
import queue
import re
import shutil
import socket
import ssl
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import grpc
import httpx
import psutil
import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.common.constant import PUBLIC_KEY_HEADER, SIGNATURE_HEADER, TIMESTAMP_HEADER
from flwr.proto import fleet_pb2

from fedtutor_client.connection import agent
from fedtutor_client.connection import flower as site_flower
from fedtutor_client.connection.flower import ClockOff, KeyRefused, Unreachable
from fedtutor_common.errors import FedtutorError
from fedtutor_common.protocol.transport import (
    MAX_MESSAGE_BYTES,
    REQUEST,
    VERSION,
    GreetingReply,
    new_key,
    public_pem,
)
from fedtutor_common.runtime import children
from fedtutor_common.runtime.addresses import free_port
from fedtutor_server.admin import certificates
from fedtutor_server.admin.folder import ServerHome
from fedtutor_server.admin.membership import MemberStore
from fedtutor_server.admin.supervisor import start_superlink
from fedtutor_server.flower import grid
from fedtutor_server.flower.admission import Admission
from fedtutor_server.flower.link import FlowerLink
from fedtutor_server.flower.signing import BATCH_BYTES, NodeConnection, put_message, signed_message
from tests.support.network import scripted_site, wait_for

pytestmark = pytest.mark.slow
LONG = 120


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    home = ServerHome.create(tmp_path_factory.mktemp("server"), "127.0.0.1", free_port())
    http_port, done = free_port(), threading.Event()
    process = start_superlink(home.folder, home.coordinator.address, http_port)
    superlink = grid.SuperLink(home.folder, http_port)
    superlink.take_over()
    admission, requests = Admission(home, superlink), grid.InlineGrid(superlink)

    def poll():
        while not done.wait(0.05):
            admission.poll()
            requests.keep_alive()

    link = FlowerLink(home, requests, admission)
    thread = threading.Thread(target=poll, daemon=True)
    thread.start()
    yield SimpleNamespace(
        home=home,
        process=psutil.Process(process.pid),
        superlink=superlink,
        grid=requests,
        link=link,
        exchange=lambda *arguments: dict(link.exchange(*arguments)),
        http_port=http_port,
        membership=MemberStore(home.folder),
    )
    done.set()
    thread.join()
    children.stop([process], grace_seconds=0)


@pytest.fixture
def admit(hub):
    def admit(name):
        key = new_key()
        hub.membership.admit(name, public_pem(key))
        wait_for(lambda: public_pem(key) in hub.superlink.nodes())
        return key

    return admit


@pytest.fixture
def site(hub, admit, tmp_path):
    @contextmanager
    def site(name, handle, key=None):
        key = key or admit(name)
        with scripted_site(hub.home.coordinator, key, tmp_path / name, handle) as connection:
            wait_for(lambda: name in hub.link.online())
            yield connection
        wait_for(lambda: name not in hub.link.online())

    return site


def test_each_site_gets_its_own_bytes_and_is_credited_with_its_own_reply(hub, site):
    with site("a", lambda b: b"a:" + b), site("b", lambda b: b"b:" + b):
        replies = hub.exchange({"a": b"\x00\xff", "b": b"two", "absent": b"?"}, LONG)
    assert replies == {"a": b"a:\x00\xff", "b": b"b:two"}


def test_models_larger_than_grpcs_default_limit_and_than_a_batch_pass(hub, site):
    payload = os.urandom(BATCH_BYTES + 1)
    with site("a", lambda b: b[::-1]), site("b", bytes):
        replies = hub.exchange({"a": payload, "b": payload}, LONG)
    assert replies == {"a": payload[::-1], "b": payload}


def test_a_message_over_the_limit_is_refused(hub, site):
    with site("a", bytes), pytest.raises(FedtutorError, match="over the limit of 256 MiB"):
        hub.exchange({"a": bytes(MAX_MESSAGE_BYTES + 1)}, LONG)


def test_a_late_reply_is_never_handed_out_and_its_site_stops_counting_as_alive(hub, site):
    release, started = threading.Event(), threading.Event()

    def dawdle(request):
        started.set()
        release.wait()
        return request

    with site("slow", dawdle) as connection:
        try:
            while not started.is_set():
                assert hub.exchange({"slow": b"first"}, 1) == {}
            wait_for(lambda: not connection.beat())
        finally:
            release.set()
        assert hub.exchange({"slow": b"second"}, LONG) == {"slow": b"second"}


@pytest.mark.parametrize("event", ["restarts", "is revoked"])
def test_an_exchange_does_not_wait_for_a_site_that(event, hub, site, admit, tmp_path):
    key, release = admit("a"), threading.Event()

    def vanish(request):
        if event == "restarts":  # Its successor finds it still counted as online.
            successor.enter_context(
                agent.connected(hub.home.coordinator, key, None, tmp_path / "a")
            )
        else:
            hub.membership.revoke("a")
        release.wait()
        return request

    with ExitStack() as successor, site("a", vanish, key), site("b", bytes):
        started = time.monotonic()
        replies = hub.exchange({"a": b"1", "b": b"2"}, 600)
        release.set()
    assert replies == {"b": b"2"}
    assert time.monotonic() - started < 600


def test_a_copy_of_a_sites_folder_cannot_connect_beside_it(hub, site, admit, tmp_path):
    key = admit("a")
    with site("a", bytes, key):
        copy = shutil.copytree(tmp_path / "a", tmp_path / "copy")
        with pytest.raises(KeyRefused), agent.connected(hub.home.coordinator, key, None, copy):
            pass
        assert hub.exchange({"a": b"1"}, LONG) == {"a": b"1"}


def test_an_unregistered_or_revoked_key_is_refused(hub, admit, tmp_path):
    revoked = admit("gone")
    hub.membership.revoke("gone")
    wait_for(lambda: public_pem(revoked) not in hub.superlink.nodes())
    for key in new_key(), revoked:
        with pytest.raises(KeyRefused), agent.connected(hub.home.coordinator, key, None, tmp_path):
            pass


def test_a_coordinator_under_another_authority_is_refused(hub, admit, tmp_path):
    other = ServerHome.create(tmp_path / "other", "127.0.0.1", hub.home.config.port).coordinator
    with (
        pytest.raises(Unreachable, match="TLS"),
        agent.connected(other, admit("a"), None, tmp_path),
    ):
        pass


def test_a_message_that_the_coordinator_has_not_signed_is_not_handled(hub, admit, tmp_path):
    stranger = {"key": public_pem(new_key()).decode()}
    coordinator, handled = hub.home.coordinator.model_copy(update=stranger), []
    app = site_flower.client_app(greeting=handled.append)
    with agent.connected(coordinator, admit("a"), None, tmp_path) as connection:
        wait_for(lambda: connection.answer_next(app))
    assert handled == []


@pytest.mark.parametrize("seconds_ahead", [-200, -100, 100, 200])
def test_a_clock_may_be_two_minutes_off(seconds_ahead, hub, admit, tmp_path, monkeypatch):
    real = site_flower.datetime
    skewed = SimpleNamespace(now=lambda zone: real.now(zone) + timedelta(seconds=seconds_ahead))
    monkeypatch.setattr(site_flower, "datetime", skewed)
    with ExitStack() as stack:
        if abs(seconds_ahead) > 150:
            stack.enter_context(pytest.raises(ClockOff))
        with agent.connected(hub.home.coordinator, admit("a"), None, tmp_path) as connection:
            assert connection.beat()


def test_the_superlink_keeps_neither_answered_nor_abandoned_messages(hub, site, monkeypatch):
    monkeypatch.setattr(grid, "MESSAGES_PER_RUN", 4)
    payload, flower_runs = os.urandom(8 * 2**20), set()
    with site("a", lambda request: b"seen"):
        before = hub.process.memory_info().rss
        for _ in range(9):
            assert hub.exchange({"a": payload}, LONG) == {"a": b"seen"}
            flower_runs.add(hub.grid.run.run_id)
        for _ in range(6):
            assert hub.exchange({"a": payload}, 1e-9) == {}
    assert len(flower_runs) >= 3
    wait_for(lambda: hub.process.memory_info().rss - before < 3 * len(payload), 30)


def test_the_superlink_listens_on_loopback_only_and_calls_nobody(hub):
    sockets = hub.process.net_connections()
    assert {s.laddr.ip.removeprefix("::ffff:") for s in sockets} == {"127.0.0.1"}
    assert (
        sum(s.status == psutil.CONN_LISTEN and s.type == socket.SOCK_STREAM for s in sockets) == 2
    )
    environment = hub.process.environ()
    assert environment["FLWR_TELEMETRY_ENABLED"] == "0"
    assert environment["FLWR_DISABLE_UPDATE_CHECK"] == "1"
    assert environment["FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION"] == "1"
    assert hub.process.children() == []


def test_a_waiting_poll_gets_a_message_at_once_and_an_earlier_one_gets_nothing(
    hub, admit, tmp_path
):
    """The earlier poll stands for that of an agent whose machine lost power."""
    key, coordinator = admit("a"), hub.home.coordinator
    hello = GreetingReply(version=VERSION, public_key=public_pem(key).decode(), working=True)
    app = site_flower.client_app(greeting=lambda _: hello.model_dump_json().encode(), request=bytes)
    with agent.connected(coordinator, key, None, tmp_path) as dead, ThreadPoolExecutor() as pool:
        assert dead.answer_next(app, wait=True)
        stale = pool.submit(dead.answer_next, app, wait=True)
        wait_for(lambda: "a" in hub.link.online())
        assert not stale.done()
        with agent.connected(coordinator, key, None, tmp_path) as live:
            assert live.answer_next(app, wait=True)
        assert not stale.result()


@pytest.mark.parametrize("caller", ["a stranger", "another school"])
def test_nobody_else_can_bring_a_schools_node_online(caller, hub, admit, site):
    school, key = admit("a"), new_key() if caller == "a stranger" else admit("b")
    request = fleet_pb2.ActivateNodeRequest(public_key=public_pem(school), heartbeat_interval=1800)
    with closing(site_flower.FleetConnection(hub.home.coordinator, key, None)) as other:
        with pytest.raises(KeyRefused):
            other._call(other._fleet.ActivateNode, request)
        with site("a", bytes, school):
            assert hub.exchange({"a": b"1"}, LONG) == {"a": b"1"}


def test_a_school_cannot_leave_messages_for_others_in_the_superlink(hub, admit):
    with closing(site_flower.FleetConnection(hub.home.coordinator, admit("a"), None)) as school:
        node = school.enter()
        unasked = signed_message(
            new_key(),
            NodeConnection(b"", node, ""),
            REQUEST,
            b"",
            run_id=hub.grid.run.run_id,
            timeout_seconds=9,
        )
        request = fleet_pb2.PushMessagesRequest(node={"node_id": node})
        put_message(sent := request.messages_list.add(), unasked)
        sent.metadata.message_id = request.message_object_trees.add(object_id="0" * 64).object_id
        with pytest.raises(KeyRefused):
            school._call(school._fleet.PushMessages, request)


def as_a_stranger(hub):
    own_connection = [("grpc.use_local_subchannel_pool", 1)]
    trust = grpc.ssl_channel_credentials(hub.home.coordinator.authority.encode())
    return grpc.secure_channel(hub.home.coordinator.address, trust, own_connection)


def peak_bytes(process):
    """Linux's high-water mark of resident memory, which this also resets."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    Path(f"/proc/{process.pid}/clear_refs").write_text("5")
    return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) * 1024


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("claim", ["no key", "its own key", "a school's public key"])
def test_large_requests_from_a_stranger_are_refused_unread(claim, hub, admit):
    key, stamp = new_key(), datetime.now(UTC).isoformat()
    headers = [
        (PUBLIC_KEY_HEADER, public_pem(key if claim == "its own key" else admit("a"))),
        (TIMESTAMP_HEADER, stamp),
        (SIGNATURE_HEADER, key.sign(stamp.encode(), ec.ECDSA(hashes.SHA256()))),
    ]
    peak_bytes(hub.process)
    before = peak_bytes(hub.process)
    request, metadata = bytes(8 * 2**20), [] if claim == "no key" else headers
    with ExitStack() as stack:
        channels = [stack.enter_context(as_a_stranger(hub)) for _ in range(5)]
        pushes = [channel.unary_unary("/flwr.proto.Fleet/PushMessages") for channel in channels]
        for _ in range(3):
            calls = [push.future(request, metadata=metadata) for push in pushes * 4]
            assert {call.code() for call in calls} == {grpc.StatusCode.UNAUTHENTICATED}
    assert peak_bytes(hub.process) - before < 30 * 2**20


def test_a_stranger_cannot_hold_a_call_open(hub):
    """A thousand calls that never send their request would take every thread that Flower has."""
    never = queue.Queue()
    with as_a_stranger(hub) as channel, pytest.raises(grpc.RpcError) as refusal:
        channel.stream_unary("/flwr.proto.Fleet/PullMessages")(iter(never.get, None), timeout=20)
    never.put(None)
    assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED


@pytest.mark.parametrize("path", ["control/list-nodes", "runtime/acquire-task"])
def test_the_local_apis_answer_only_whoever_can_read_the_coordinators_key(path, hub, tmp_path):
    def answer(folder=None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if folder:
            context.load_cert_chain(folder / certificates.LOCAL_FILE)
        url = f"https://127.0.0.1:{hub.http_port}/v1/{path}"
        headers = {"content-type": "application/protobuf"}
        with suppress(httpx.TransportError):
            return httpx.post(url, headers=headers, verify=context, trust_env=False).status_code

    assert answer() is None
    certificates.ensure_loopback_certificate(tmp_path)
    assert answer(tmp_path) is None
    assert answer(hub.home.folder) == 200
    assert (hub.home.folder / certificates.LOCAL_FILE).stat().st_mode & 0o077 == 0
