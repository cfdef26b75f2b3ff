"""Batches, revisions, lists and limits, over real HTTP."""

import http.client
import os
import socket
import sqlite3
import threading
from contextlib import closing

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance

from fedtutor_client.answers.journal import Journal
from fedtutor_client.answers.training_data import load_attempts
from fedtutor_client.folder import JOURNAL_FILE, SiteHome
from fedtutor_client.tutoring import store
from fedtutor_client.web import recording
from tests.support.serving import ANSWER, few, ready, served, until
from tests.support.tutoring import holding, model, site_folder

pytestmark = pytest.mark.slow

FUZZ_EXAMPLES = int(os.environ.get("FEDTUTOR_FUZZ_EXAMPLES", 12))
CHECKS = [not_a_server_error, response_schema_conformance]


@pytest.fixture(scope="module")
def school(tmp_path_factory):
    folder = site_folder(tmp_path_factory.mktemp("site"), few(), model())
    with served(folder) as (client, teacher):
        ready(client)
        yield client, teacher, folder


def listed(client, path, limit=2, **more):
    items, query = [], {"limit": limit}
    while True:
        page = client.get(path, params=query, **more).raise_for_status().json()
        assert len(page["items"]) <= limit
        items += page["items"]
        if page["next"] is None:
            return items
        query["cursor"] = page["next"]


def test_the_lists_come_in_pages_and_a_teacher_gets_only_their_own(school):
    client, teacher, _ = school
    assert listed(client, "/v1/classes", 1) == [
        {"name": "class-1", "students": 2},
        {"name": "class-2", "students": 1},
    ]
    assert [each["student"] for each in listed(client, "/v1/students")] == few().ids("student")
    assert len(listed(client, "/v1/students", headers=teacher)) == 2
    assert len(listed(client, "/v1/classes", headers=teacher)) == 1
    assert client.get("/v1/students?class=class-2").json()["items"] == [
        {"student": "alder-021", "name": None, "classes": ["class-2"]}
    ]
    assert client.get("/v1/students?class=class-2", headers=teacher).json()["items"] == []
    assert client.get("/v1/students/alder-021/answers", headers=teacher).status_code == 403
    skills = [each["skill"] for each in listed(client, "/v1/skills", 7)]
    assert skills == sorted(model().info.catalogue.skills)
    problems = listed(client, "/v1/problems", 50)
    assert [each["problem"] for each in problems] == few().ids("problem")
    assert all(each["known_to_model"] and set(each["skills"]) <= set(skills) for each in problems)
    assert client.get("/v1/model").json().items() >= {"model": "tutor", "trained_at": None}.items()


def test_a_batch_is_all_or_nothing_and_names_the_answer_at_fault(school):
    client = school[0]
    one, two = ({"id": n, "student": "batch", "problem": "area-01", "score": n / 2} for n in (1, 2))
    for bad, status in (one | {"score": 0}, 409), (one | {"id": ""}, 422), (7, 422):
        reply = client.post("/v1/answers", json=[one, two, bad])
        assert (reply.status_code, reply.json()["index"]) == (status, 2)
    assert listed(client, "/v1/students/batch/answers") == []
    replies = [client.post("/v1/answers", json=sent) for sent in ([one], [two, one], [two], [])]
    assert [(r.status_code, [each["new"] for each in r.json()]) for r in replies] == [
        *((201, [True]), (201, [True, False]), (200, [False]), (200, [])),
    ]
    assert [a["correct"] for a in listed(client, "/v1/students/batch/answers", 1)] == [False, True]


def test_an_exported_answer_is_corrected_and_deleted(school):
    client, teacher, folder = school
    before = listed(client, "/v1/students/alder-002/answers", 100)
    first, second = (f"/v1/answers/{each['id']}?student=alder-002" for each in before[:2])
    assert client.delete(first, headers=teacher).status_code == 403
    assert client.patch(second, json={"score": 0.25}).status_code == 204
    assert [client.delete(first).status_code for _ in range(2)] == [204, 204]
    assert client.patch(first, json={"correct": True}).status_code == 404
    assert client.patch(second, json={}).status_code == 422
    after = listed(client, "/v1/students/alder-002/answers", 100)
    assert after == [before[1] | {"correct": False, "score": 0.25}, *before[2:]]
    trained_on = load_attempts(SiteHome(folder)).frame.query("student == 'alder-002'")
    assert trained_on["correct"].tolist() == [each["correct"] for each in after]


def test_a_slow_write_holds_up_no_read(school, monkeypatch):
    client, entered, go_on, write = school[0], threading.Event(), threading.Event(), Journal.write

    def slow(*given):
        entered.set()
        assert go_on.wait(60)
        return write(*given)

    monkeypatch.setattr(Journal, "write", slow)
    poster = threading.Thread(target=client.post, args=["/v1/answers"], kwargs={"json": ANSWER})
    poster.start()
    assert entered.wait(60) and client.get("/v1/students/alder-001/recommendations").is_success
    go_on.set()
    poster.join()


def test_an_erasure_that_is_held_up_says_so_and_the_server_finishes_it(school, monkeypatch):
    client, _, folder = school
    monkeypatch.setattr(store, "ERASURE_RETRY_SECONDS", 0.1)
    client.post("/v1/answers", json=ANSWER | {"student": "held-up"}).raise_for_status()
    with closing(sqlite3.connect(folder / JOURNAL_FILE)) as reader:
        reader.executescript("BEGIN; SELECT * FROM answers")
        reply = client.delete("/v1/students/held-up")
        assert (reply.status_code, reply.json()["known"]) == (202, True)
        assert "not finished" in reply.json()["detail"]
        assert client.get("/v1/students/held-up/mastery").status_code == 410
    until(lambda: not holding(folder, "held-up"))
    assert client.delete("/v1/students/held-up").status_code == 200


@pytest.mark.parametrize(("who", "status"), [("nobody", 401), ("teacher", 403), ("platform", 413)])
def test_a_huge_body_is_refused_before_any_of_it_is_sent(school, who, status):
    client, teacher, _ = school
    headers = {"nobody": {}, "teacher": teacher, "platform": client.headers}[who]
    with closing(http.client.HTTPConnection(client.base_url.netloc.decode(), timeout=60)) as link:
        link.request("POST", "/v1/answers", headers={**headers, "Content-Length": 300 * 2**20})
        assert link.getresponse().status == status


def test_the_limits_on_bodies_and_batches(school):
    client = school[0]
    chunks = (b" " * 2**20 for _ in range(9))
    assert client.post("/v1/answers", content=chunks).status_code == 413
    assert client.patch("/v1/answers/1?student=s", content=iter([b" " * 2**17])).status_code == 413
    reply = client.post("/v1/answers", json=[{}] * (recording.MOST_BATCH_ANSWERS + 1))
    assert reply.status_code == 422 and "up to 10,000 answers" in reply.text
    assert "more fields" in client.post("/v1/answers", json=dict.fromkeys(range(999))).text


def test_headers_without_end_are_not_kept(school):
    address = school[0].base_url.host, school[0].base_url.port
    with socket.create_connection(address, timeout=60) as link:
        link.sendall(b"GET / HTTP/1.1\r\nHost: h\r\nX: " + b"x" * 2**16)
        assert link.recv(12) == b"HTTP/1.1 400"


def test_no_request_that_the_description_suggests_is_a_server_error(tmp_path):
    folder = site_folder(tmp_path, few(), model())
    with served(folder) as (client, _):
        ready(client)
        described = schemathesis.openapi.from_dict(client.get("/openapi.json").json())
        operations = [result.ok() for result in described.get_all_operations()]
        paths = {operation.path for operation in operations}
        assert len(operations) > 15 and {"/xapi/statements", "/v1/students/{student}/next"} <= paths
        assert {"/v1/files", "/v1/files/{file}"} <= paths
        for operation in operations:
            cases = [operation.as_strategy(mode) for mode in schemathesis.GenerationMode]

            @settings(max_examples=FUZZ_EXAMPLES, suppress_health_check=list(HealthCheck))
            @given(st.one_of(cases))
            def check(case):
                reply = case.call(str(client.base_url), headers=dict(client.headers))
                case.validate_response(reply, checks=CHECKS)

            check()
        assert client.get("/").status_code == 200 and load_attempts(SiteHome(folder))


def test_the_next_problems_and_the_skills_of_a_problem_that_is_new_here(school):
    client, teacher, _ = school
    path = "/v1/students/alder-001"
    found = client.get(f"{path}/next?count=4&skill=area&skill=divide", headers=teacher).json()
    assert [each["skill"] for each in found] == ["area", "divide"] * 2
    assert client.get("/v1/students/alder-021/next", headers=teacher).status_code == 403
    for query in "skill=juggling", "count=101", "&".join(["skill=area"] * 33):
        assert client.get(f"{path}/next?{query}").status_code == 422
    bare, tagged = (
        client.get(f"{path}/problems?problem=elsewhere{more}").json()[0]
        for more in ("", "&skill=area&skill=divide")
    )
    assert tagged["skills"] == ["area", "divide"] and tagged["chance"] != bare["chance"]
