"""The school's API and pages, over real HTTP."""

import csv
import html
import re
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from unittest.mock import Mock

import pytest

from fedtutor_client.answers.types import Answer
from fedtutor_client.data.split import stable_hash
from fedtutor_client.folder import SiteHome
from fedtutor_client.tutoring.classes.classroom import student_labels
from fedtutor_client.tutoring.live_model import LiveModel
from fedtutor_client.tutoring.school import School
from fedtutor_client.web import service
from fedtutor_client.web.tokens import Tokens
from fedtutor_server.admin import certificates
from tests.support.serving import ANSWER, bearer, few, ready, served, token, until
from tests.support.tutoring import alder, export, model, site_folder

pytestmark = pytest.mark.slow

AWKWARD = '=cmd|"<script>alert(1)</script>'


@pytest.fixture(scope="module")
def school(tmp_path_factory):
    folder = site_folder(tmp_path_factory.mktemp("site"), few(), model())
    with (roster := folder / "roster.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["student_id", "name"], ["alder-001", AWKWARD]])
    with served(folder, roster=roster) as (client, teacher):
        ready(client)
        yield client, teacher, folder


def test_record_retry_read_and_erase(school):
    client, path = school[0], "/v1/students/a%2Fb%20c"
    answer = ANSWER | {"student": "a/b c"}
    replies = [client.post("/v1/answers", json=answer) for _ in range(2)]
    assert [(r.status_code, r.json()["new"]) for r in replies] == [(201, True), (200, False)]
    assert client.post("/v1/answers", json=answer | {"correct": True}).status_code == 409
    area = next(m for m in client.get(f"{path}/mastery").json() if m["skill"] == "area")
    assert (area["answers"], area["level"]) == (1, "too little evidence")
    assert [s["skill"] for s in client.get(f"{path}/recommendations?count=1").json()] == ["area"]
    asked = client.get(f"{path}/problems?problem=area-01&problem=other").json()
    assert [(p["skill_answers"], p["known_to_model"]) for p in asked] == [(1, True), (0, False)]
    assert client.delete(f"{path}/").json() == {"known": False}
    assert [client.delete(path).json() for _ in range(2)] == [{"known": True}] * 2
    assert client.get(f"{path}/mastery").status_code == 410
    assert client.post("/v1/answers", json=answer).status_code == 410


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"id": 1, "student": "s", "correct": true}', "problem, its skills, or both"),
        ('{"id": 1, "student": "s", "skills": ["a"]}', "`correct`, `score`, or both"),
        ('{"id": 1, "student": " ", "correct": true, "skills": ["a"]}', "student"),
        ('{"id": 1, "student": "s", "correct": true, "skills": ["a"], "score": NaN}', "score"),
        ('{"id": 1, "student": "s", "correct": true, "skills": ["a"], "code": "\\ud800"}', "code"),
        ('{"id": 1, "student": "s", "correct": true, "skills": ["a"], "time": 9e9}', "future"),
        ('{"id": 1, "student": "s", "correct": true, "skills": ["-"]}', "no skill"),
        ('{"id": 1, "student": "s", "correct": true, "problem": "p", "\\ud800": 1}', "string"),
        ("{", "JSON"),
        pytest.param("[" * 100_000, "JSON", id="deep"),
    ],
)
def test_a_bad_answer_gets_one_line(school, body, cause):
    reply = school[0].post(
        "/v1/answers", content=body, headers={"Content-Type": "application/json"}
    )
    assert reply.status_code == 422 and cause in reply.json()["detail"]


def test_everything_but_health_and_about_needs_a_token(school):
    client, nobody = school[0], bearer("wrong")
    description = client.get("/openapi.json").json()
    assert description["components"]["securitySchemes"] and "/v1/answers" in description["paths"]
    for path, methods in (description["paths"] | {"/": ["get"], "/class.csv": ["get"]}).items():
        for method in methods:
            status = client.request(method, path, headers=nobody).status_code
            assert status == (200 if path in ("/health", "/xapi/about") else 401)


def test_a_teacher_only_reads_and_only_their_class(school):
    client, teacher, _ = school

    def status(method, path, **more):
        return client.request(method, path, headers=teacher, **more).status_code

    assert status("GET", "/v1/students/alder-001/mastery") == 200
    for what in ("mastery", "recommendations", "alerts", "problems?problem=p"):
        assert status("GET", f"/v1/students/alder-021/{what}") == 403
    assert status("POST", "/v1/answers", json=ANSWER | {"student": "alder-001"}) == 403
    assert status("POST", "/v1/students/alder-001/resources", json={"resource": "r"}) == 403
    assert status("DELETE", "/v1/students/alder-001") == 403
    assert list(client.get("/v1/findings", headers=teacher).json()) == ["class-1"]
    assert client.get("/", headers=teacher).headers["location"] == "class?class=class-1"
    other = student_links(client.get("/class?class=class-2").text)[0]
    assert client.get(other).status_code == 200
    for path in ("/class?class=class-2", "/class.csv?class=class-2", other):
        assert status("GET", path) == 404
    assert status("GET", other.replace("class-2", "class-1")) == 404


def test_a_token_is_stored_as_a_hash_and_revoked_at_once(school):
    client, _, folder = school
    with closing(Tokens(folder)) as tokens:
        token = tokens.issue("brief", ["class-1"])
        assert client.get("/v1/findings", headers=bearer(token)).status_code == 200
        assert not any(token.encode() in path.read_bytes() for path in folder.iterdir())
        tokens.revoke("brief")
    assert client.get("/v1/findings", headers=bearer(token)).status_code == 401


def student_links(page):
    return [html.unescape(link) for link in re.findall(r'href="(student\?[^"]+)', page)]


def test_names_stay_text_and_can_be_hidden(school):
    client = school[0]
    page = client.get("/class?class=class-1").text
    assert "<script>" not in page and AWKWARD in html.unescape(page)
    rows = list(csv.DictReader(client.get("/class.csv?class=class-1").text.splitlines()))
    assert {row["name"] for row in rows} == {f"'{AWKWARD}", "alder-002"}

    hidden = client.get("/class?class=class-1&names=hidden").text
    others = [*student_links(hidden), "/class.csv?class=class-1&names=hidden"]
    for text in (hidden, *(client.get(link).text for link in others)):
        assert "Student " in text and "alder-0" not in text and "alert(1)" not in text


def test_it_works_without_a_model_and_takes_up_each_new_model_and_export(tmp_path, caplog):
    folder, path = site_folder(tmp_path, few()), tmp_path / "model.safetensors"

    def area():
        return client.get("/v1/students/new/problems?problem=area-01&skill=area").json()[0]

    with served(folder) as (client, _):
        assert "own answers alone" in client.get("/").text
        assert client.post("/v1/answers", json=ANSWER).status_code == 201
        assert client.get("/v1/model").status_code == 503 and area()["skill_answers"] == 1
        model().save(path)
        ready(client)
        first = area()
        assert first["skill_answers"] == 1 and "tutor model of run" in client.get("/").text

        path.write_bytes(b"damaged")
        until(lambda: "damaged or not a fedtutor model" in caplog.text)
        assert area() == first
        replace(model(), weights={n: 0 * w for n, w in model().weights.items()}).save(path)
        until(lambda: area()["chance"] != first["chance"])

        export(alder(), folder)
        until(lambda: "class-3" in client.get("/v1/findings").json())
        path.unlink()
        until(lambda: client.get("/v1/model").status_code == 503)


def test_what_another_process_writes_counts_at_once_and_no_file_is_read_again(school, monkeypatch):
    client, _, folder = school
    monkeypatch.setattr(SiteHome, "read_export", None)
    monkeypatch.setattr(School, "reload_with", None)
    with School(None, folder=folder) as elsewhere:
        elsewhere.record(Answer(**ANSWER | {"student": "far", "class": "class-9"}))
        assert "far" in client.get("/class.csv?class=class-9").text
        elsewhere.correct_answer("far", "1", correct=True)
        assert sum(m["right"] for m in client.get("/v1/students/far/mastery").json()) == 1
        elsewhere.erase("far")
        assert client.get("/v1/students/far/mastery").status_code == 410
        assert client.get("/class.csv?class=class-9").status_code == 404


def test_a_former_teacher_no_longer_reads_a_student_who_has_moved(school):
    client, _, folder = school
    teachers = [token(folder, name, [name]) for name in ("c0", "c1")]

    def readers():
        return [client.get("/v1/students/mover/alerts", headers=t).is_success for t in teachers]

    moves = ("c0", 2000, [True, False]), ("c1", 3000, [False, True]), ("c0", 1000, [False, True])
    for name, time, expected in moves:
        answer = {"id": time, "student": "mover", "class": name, "time": time}
        client.post("/v1/answers", json=ANSWER | answer).raise_for_status()
        assert readers() == expected
    assert client.get("/v1/students", headers=teachers[0]).json()["items"] == []
    assert client.get("/class?class=c0", headers=teachers[0]).status_code == 404


def test_a_new_roster_takes_effect_even_while_the_model_and_export_cannot_be_read(tmp_path):
    folder, roster = site_folder(tmp_path, few(), model()), tmp_path / "roster.csv"
    roster.write_text("student_id,class\nalder-001,class-1\n")
    with served(folder, roster=roster) as (client, teacher):
        ready(client)

        def seen():
            return [
                s["student"] for s in client.get("/v1/students", headers=teacher).json()["items"]
            ]

        assert seen() == ["alder-001"]
        (folder / "model.safetensors").write_text("damaged")
        (folder / "site.toml").write_text('data = "gone.csv"\nname = "A"\nhost = "h"\nport = 9')
        roster.write_text("student_id,class\nalder-001,class-2\nalder-021,class-1\n")
        until(lambda: seen() == ["alder-021"])
        assert client.get("/v1/students/alder-001/mastery", headers=teacher).status_code == 403


def test_a_file_is_read_again_after_an_error_that_passes(tmp_path):
    outcomes = Mock(side_effect=["old", OSError("The share is away"), "new"])
    watched = service._WatchedFiles(lambda: [tmp_path / "export.csv"], outcomes)
    (tmp_path / "export.csv").touch()
    assert [watched.refresh() for _ in range(3)] == [False, True, False]
    assert watched.content == "new"


def test_the_order_of_hidden_names_cannot_be_worked_out_from_the_ids(tmp_path):
    orders = []
    for name in "one", "other":
        (tmp_path / name).mkdir()
        with School(None, alder(), folder=tmp_path / name) as school:
            orders.append(list(student_labels(school, school.students(), hide_names=True)))
    assert orders[0] != orders[1]


def test_a_link_with_names_hidden_says_nothing_of_the_student(school):
    client = school[0]
    named, hidden = (
        {link.split("key=")[1][:16]: link for link in student_links(client.get(page).text)}
        for page in ("/class?class=class-1", "/class?class=class-1&names=hidden")
    )
    guesses = {f"{stable_hash(student):016x}" for student in few().ids("student")}
    assert len(hidden) == 2 and len({*named, *hidden, *guesses}) == 7
    for link in hidden.values():
        (show,) = re.findall(r'href="(\?[^"]+)">Show names', client.get(link).text)
        assert f"student{html.unescape(show)}" in named.values()


def test_a_hidden_name_does_not_show_through_a_compilers_message(school):
    client, error = school[0], "class JaneSmith is public"
    for number in range(3):
        wrong = {"id": f"c{number}", "student": "alder-002", "correct": False, "error": error}
        client.post("/v1/answers", json=wrong | {"problem": "p"}).raise_for_status()
    for query, shown in ("", True), ("&names=hidden", False):
        links = student_links(client.get(f"/class?class=class-1{query}").text)
        assert any("JaneSmith" in client.get(link).text for link in links) == shown


def test_https(tmp_path):
    certificates.make_authority(tmp_path)
    certificates.issue(tmp_path, "127.0.0.1")
    pair = tmp_path / certificates.SERVER_FILE
    trust = ssl.create_default_context(cafile=tmp_path / certificates.AUTHORITY_FILE)
    folder = site_folder(tmp_path / "site", few())
    with served(folder, verify=trust, certificate=pair, key=pair) as (client, _):
        assert client.base_url.scheme == "https" and client.get("/").status_code == 200


def test_chances_wait_for_the_model_that_is_there_at_the_start(tmp_path, monkeypatch):
    go_on, load = [], LiveModel.load
    monkeypatch.setattr(LiveModel, "load", lambda *given: until(lambda: go_on) or load(*given))
    folder, path = (
        site_folder(tmp_path, few(), model()),
        "/v1/students/new/problems?problem=area-01",
    )
    with served(folder) as (client, _), ThreadPoolExecutor() as pool:
        chances = pool.submit(client.get, path)
        assert client.get("/v1/students/new/next").is_success and not chances.done()
        go_on.append(True)
        (found,) = chances.result().json()
    assert found["chance"] == School(model(), few()).problem_chances("new", "area-01")[0].chance
