"""The transport alone, through a stock SuperLink.

These are also the contract with Flower: between them they use every private name and every
behaviour of the SuperLink that the two adapters rely on.
"""

import os
import shutil
import socket
import threading
import time
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from types import SimpleNamespace

import psutil
import pytest

from fedtutor_client.connection import agent
from fedtutor_client.connection import flower as site_flower
from fedtutor_client.connection.flower import ClockOff, Refused, Unreachable
from fedtutor_common.errors import FedtutorError
from fedtutor_common.protocol.transport import MAX_MESSAGE_BYTES, new_key, public_pem
from fedtutor_common.runtime import children
from fedtutor_common.runtime.addresses import free_port
from fedtutor_server.admin.folder import ServerHome
from fedtutor_server.admin.membership import Membership
from fedtutor_server.admin.supervisor import start_superlink
from fedtutor_server.flower import grid
from fedtutor_server.flower.admission import Admission
from fedtutor_server.flower.link import FlowerLink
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

    def tend():
        while not done.wait(0.05):
            admission.tend()
            requests.keep_alive()

    thread = threading.Thread(target=tend, daemon=True)
    thread.start()
    yield SimpleNamespace(
        home=home,
        process=psutil.Process(process.pid),
        superlink=superlink,
        grid=requests,
        link=FlowerLink(home, requests, admission),
        membership=Membership(home.folder),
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
        replies = hub.link.exchange({"a": b"\x00\xff", "b": b"two", "absent": b"?"}, LONG)
    assert replies == {"a": b"a:\x00\xff", "b": b"b:two"}


def test_a_model_larger_than_grpcs_default_limit_passes(hub, site):
    payload = os.urandom(20 * 2**20)
    with site("a", lambda b: b[::-1]), site("b", lambda b: b[:5]):
        replies = hub.link.exchange({"a": payload, "b": payload}, LONG)
    assert replies == {"a": payload[::-1], "b": payload[:5]}


def test_a_message_over_the_limit_is_refused(hub, site):
    with site("a", bytes), pytest.raises(FedtutorError, match="over the limit of 256 MiB"):
        hub.link.exchange({"a": bytes(MAX_MESSAGE_BYTES + 1)}, LONG)


def test_a_late_reply_is_never_handed_out_and_its_site_stops_counting_as_alive(hub, site):
    release, started = threading.Event(), threading.Event()

    def dawdle(request):
        started.set()
        release.wait()
        return request

    with site("slow", dawdle) as connection:
        try:
            while not started.is_set():
                assert hub.link.exchange({"slow": b"first"}, 1) == {}
            wait_for(lambda: not connection.beat())
        finally:
            release.set()
        assert hub.link.exchange({"slow": b"second"}, LONG) == {"slow": b"second"}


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
        replies = hub.link.exchange({"a": b"1", "b": b"2"}, 600)
        release.set()
    assert replies == {"b": b"2"}
    assert time.monotonic() - started < 600


def test_a_copy_of_a_sites_folder_cannot_connect_beside_it(hub, site, admit, tmp_path):
    key = admit("a")
    with site("a", bytes, key):
        copy = shutil.copytree(tmp_path / "a", tmp_path / "copy")
        with pytest.raises(Refused), agent.connected(hub.home.coordinator, key, None, copy):
            pass
        assert hub.link.exchange({"a": b"1"}, LONG) == {"a": b"1"}


def test_an_unregistered_or_revoked_key_is_refused(hub, admit, tmp_path):
    revoked = admit("gone")
    hub.membership.revoke("gone")
    wait_for(lambda: public_pem(revoked) not in hub.superlink.nodes())
    for key in new_key(), revoked:
        with pytest.raises(Refused), agent.connected(hub.home.coordinator, key, None, tmp_path):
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
            assert hub.link.exchange({"a": payload}, LONG) == {"a": b"seen"}
            flower_runs.add(hub.grid.run.run_id)
        for _ in range(6):
            assert hub.link.exchange({"a": payload}, 1e-9) == {}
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
