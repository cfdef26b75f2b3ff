"""Following a record store: a real Ralph, and a stand-in for the faults that Ralph lacks."""

import json
import threading
from contextlib import ExitStack, closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from unittest.mock import Mock
from urllib.parse import parse_qsl, urlsplit

import pandas as pd
import pytest

from fedtutor_client.answers.training_data import load_attempts
from fedtutor_client.connection.sources_check import check_sources
from fedtutor_client.folder import CONFIG_FILE, SiteHome
from fedtutor_client.platforms import connection, following, record_store
from fedtutor_client.platforms.registry import Platforms, RecordStore
from fedtutor_client.tutoring.school import School
from fedtutor_client.web import service
from fedtutor_common.errors import InputError
from fedtutor_common.runtime.addresses import free_port
from tests.support import peers
from tests.support.commands import run
from tests.support.serving import served, until
from tests.support.statements import answered, basic, id_of, lesson, voiding

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    monkeypatch.setattr(record_store, "RECORD_STORE_POLL_SECONDS", 0.05)
    for name in "REGISTRY_POLL_SECONDS", "RETRY_SECONDS":
        monkeypatch.setattr(following, name, 0.05)
    monkeypatch.setattr(service, "gc", Mock())  # Collecting takes most of a start.


def new_site(folder, data=None):
    folder.mkdir()
    config = 'name = "Alder"\nhost = "127.0.0.1"\nport = 9\n'
    (folder / CONFIG_FILE).write_text(config + (f'data = "{data}"' if data else ""))
    return folder


def counted(client):
    students = [each["student"] for each in client.get("/v1/students").json()["items"]]
    pages = (client.get(f"/v1/students/{student}/answers").json() for student in students)
    return sorted(each["id"] for page in pages for each in page["items"])


def answers_in(statements, *voided):
    return sorted({s["id"] for s in statements if "result" in s} - set(map(id_of, voided)))


def test_ralph_is_followed_and_gives_what_a_push_and_a_file_give(tmp_path, monkeypatch, caplog):
    folder, port, sent = new_site(tmp_path / "pulled"), free_port(), lesson(0, 45)
    peers.load_ralph(tmp_path, sent)
    asked, fetch, cut_off = [], record_store.fetch, threading.Event()

    def noting(client, address):
        asked.append(address)
        if len(asked) >= 3 and not cut_off.is_set():
            raise connection.PlatformFailed("It cannot be reached.")
        return fetch(client, address)

    with peers.ralph(tmp_path, port, page_size=10) as endpoint:
        command = "site", "follow", "store", endpoint, "--user", peers.RALPH_USER, "--dir", folder
        with pytest.raises(InputError, match="401; check the user and password"):
            run(*command, env={"FEDTUTOR_STORE_PASSWORD": "wrong"})
        run(*command, env={"FEDTUTOR_STORE_PASSWORD": peers.RALPH_PASSWORD})
        monkeypatch.setattr(record_store, "fetch", noting)
        with served(folder) as (client, _):
            until(lambda: len(asked) >= 3)
            assert counted(client) == answers_in(sent[:20])
        cut_off.set()
        third_page, asked[:] = asked[2], []
        with served(folder) as (client, _):
            until(lambda: counted(client) == answers_in(sent))
        assert asked[0] == third_page and "since=" not in third_page

    caplog.clear()
    with served(folder) as (client, _):
        said = "read up to 2025-03-14 09:44 UTC. It cannot be reached"
        until(lambda: said in run("site", "follow", "--dir", folder).stdout)
        assert "cannot be reached" in caplog.text
        sent += (later := [*lesson(45, 60), voiding(60, 7), voiding(61, 52)])
        peers.load_ralph(tmp_path, later)
        with peers.ralph(tmp_path, port, page_size=10):
            until(lambda: counted(client) == answers_in(sent, 7, 52))
            assert "since=2025-03-14T09%3A" in [each for each in asked if "after" not in each][-1]
            # Ralph hides this from `since`, as it was given long before it was stored.
            sent.append(answered(62, 1) | {"timestamp": "2025-03-12T09:00:00+00:00"})
            peers.load_ralph(tmp_path, sent[-1:])
            monkeypatch.setattr(record_store, "LONG_OVERLAP_EVERY_SECONDS", 0)
            until(lambda: counted(client) == answers_in(sent, 7, 52))

    with served(new_site(tmp_path / "pushed")) as (client, _):
        for batch in sent[30:], sent[:40]:
            client.post("/xapi/statements", json=batch, headers=basic(client.headers))
    (new_site(tmp_path / "read", "export.json") / "export.json").write_text(json.dumps(sent))
    read = load_attempts(SiteHome(tmp_path / "read", wait_seconds=0))
    assert len(read.frame) == 53 and len(read.wording) == 7 and len(read.student_names) == 5
    for way in "pulled", "pushed":
        table = load_attempts(SiteHome(tmp_path / way)).frame
        by_student = read.frame.sort_values("student", kind="stable", ignore_index=True)
        pd.testing.assert_frame_equal(table, by_student, check_like=True)
        with School(None, folder=tmp_path / way) as school:
            assert school.store.histories.export.attempts.wording == read.wording
            assert school.store.histories.people.names == read.student_names


@contextmanager
def followed(folder, reply):
    """A school that follows a store whose `reply` to a query is a status, or a page."""

    class Store(BaseHTTPRequestHandler):
        def do_GET(self):
            page = reply(dict(parse_qsl(urlsplit(self.path).query)))
            self.send_response(page if isinstance(page, int) else 200)
            self.end_headers()
            self.wfile.write(json.dumps(page).encode())

        def log_message(self, *_):
            pass

    with (
        HTTPServer(("127.0.0.1", 0), Store) as server,
        School(None, folder=folder) as school,
        closing(Platforms(folder)) as platforms,
    ):
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}/xapi"
        platforms.follow("store", RecordStore(endpoint=endpoint, user="u", password="", added_at=1))
        with following.following(school, platforms):
            yield lambda: [each.id for each in school.answers("1@lms.example")]
        server.shutdown()


def test_a_link_that_has_expired_begins_the_pass_again_and_skips_nothing(tmp_path):
    older, asked = [410, 500, {"statements": [answered(1, 1)]}], []

    def reply(query):
        asked.append(query)
        if "page" in query:
            return older.pop(0)
        return {"statements": [answered(999, 1)], "more": "/xapi/statements?page=2" * bool(older)}

    with followed(tmp_path, reply) as kept:
        until(lambda: kept() == [id_of(1), id_of(999)])
        until(lambda: len(asked) > 6)
    assert ["since" in query for query in asked[:7]] == [False] * 6 + [True]


def test_a_statement_that_cannot_be_stored_holds_up_no_other(tmp_path, caplog):
    future = answered(3, 1) | dict.fromkeys(["timestamp", "stored"], "2999-01-01T00:00:00Z")
    page, asked = [None, answered(1, 1), answered(1, 1, score=0), future, answered(2, 1)], []
    with followed(tmp_path, lambda query: asked.append(query) or {"statements": page}) as kept:
        until(lambda: len(asked) > 2)
        assert kept() == [id_of(1), id_of(2)]
    assert caplog.text.count("Left out 3 statements") == 1 and asked[-1]["since"] < "2999"


@pytest.mark.parametrize(
    ("page", "said"),
    [
        ({"statements": [], "more": "http://localhost:9/statements"}, "another server"),
        ({"statements": [], "more": "/xapi/statements?again"}, "in a circle"),
        ({"statements": [], "more": 7}, "not a page"),
        (["a list"], "not a page"),
        ({"statements": ["x" * 2**20]}, "over 1 MiB"),
    ],
)
def test_a_store_that_misbehaves_is_named_in_the_log(tmp_path, caplog, monkeypatch, page, said):
    monkeypatch.setattr(connection, "MOST_REPLY_BYTES", 2**20)
    with followed(tmp_path, lambda _: page):
        until(lambda: said in caplog.text)


def test_a_store_that_drips_times_out_is_shown_and_holds_up_no_other(tmp_path, monkeypatch):
    class Dripping(BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(OSError):
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                while not done.wait(0.05):
                    self.wfile.write(b" ")

    monkeypatch.setattr(connection, "REPLY_TIMEOUT_SECONDS", 2)
    folder, done = new_site(tmp_path / "site"), threading.Event()
    with ThreadingHTTPServer(("127.0.0.1", 0), Dripping) as server, ExitStack() as stack:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        stack.callback(server.shutdown)
        stack.callback(done.set)
        endpoint = f"http://127.0.0.1:{server.server_port}"
        with closing(Platforms(folder)) as platforms:
            platforms.follow("a", RecordStore(endpoint=endpoint, user="u", password="", added_at=1))
        with followed(folder, lambda _: {"statements": [answered(1, 1)]}) as kept:
            until(kept)
            until(lambda: "took over 2 seconds" in run("site", "follow", "--dir", folder).stdout)
        assert [bool(each.remedy) for each in check_sources(SiteHome(folder))] == [True, False]
