"""The school's API and pages, over real HTTP."""

import csv
import html
import re
import ssl
import time
from contextlib import closing, contextmanager
from dataclasses import replace

import httpx
import pytest

from fedtutor_client.data.exports.writing import write
from fedtutor_client.tutoring.school import School
from fedtutor_client.web import service
from fedtutor_client.web.tokens import Tokens
from fedtutor_server.admin import certificates
from tests.support.tutoring import alder, model, site_folder

ANSWER = {"id": "1", "student": "new", "correct": False, "skills": ["area"]}
AWKWARD = '=cmd|"<script>alert(1)</script>'


def few():
    """Two students of class-1, and one of class-2."""
    kept = alder().frame["student"].isin(["alder-001", "alder-002", "alder-021"])
    return alder().where(kept.to_numpy())


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def served(folder, *, verify=False, **options):
    """A client with a platform's token, and the headers of a teacher of class-1."""
    with closing(Tokens(folder)) as tokens:
        platform, teacher = tokens.issue("platform", None), tokens.issue("teacher", ["class-1"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(service, "POLL_SECONDS", 0.02)
        with (
            service.serving(folder, **options) as link,
            httpx.Client(
                base_url=link.partition("?")[0],
                headers=bearer(platform),
                verify=verify,
                trust_env=False,
                timeout=120,
            ) as client,
        ):
            yield client, bearer(teacher)


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def ready(client):
    until(lambda: client.get("/v1/students/x/mastery").status_code == 200)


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
        ('{"id": 1, "student": "s", "skills": ["a"]}', "correct: Field required"),
        ('{"id": 1, "student": " ", "correct": true, "skills": ["a"]}', "student"),
        ('{"id": 1, "student": "s", "correct": true, "skills": ["a"], "score": NaN}', "score"),
        ('{"id": 1, "student": "s", "correct": true, "skills": ["a"], "code": "\\ud800"}', "code"),
        ('{"id": 1, "student": "s", "correct": true, "skills": ["a"], "time": 9e9}', "future"),
        ("{", "JSON"),
    ],
)
def test_a_bad_answer_gets_one_line(school, body, cause):
    reply = school[0].post(
        "/v1/answers", content=body, headers={"Content-Type": "application/json"}
    )
    assert reply.status_code == 422 and cause in reply.json()["detail"]


def test_everything_but_health_needs_a_token(school):
    client, nobody = school[0], bearer("wrong")
    description = client.get("/openapi.json").json()
    assert description["components"]["securitySchemes"] and "/v1/answers" in description["paths"]
    for path, methods in (description["paths"] | {"/": ["get"], "/class.csv": ["get"]}).items():
        for method in methods:
            status = client.request(method, path, headers=nobody).status_code
            assert status == (200 if path == "/health" else 401)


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


def test_it_waits_for_a_model_and_takes_up_each_new_model_and_export(tmp_path, caplog):
    folder, path = site_folder(tmp_path, few()), tmp_path / "model.safetensors"

    def area():
        return next(
            m for m in client.get("/v1/students/new/mastery").json() if m["skill"] == "area"
        )

    with served(folder) as (client, _):
        assert "Waiting for the first model" in client.get("/").text
        assert client.post("/v1/answers", json=ANSWER).status_code == 201
        assert client.get("/v1/students/new/mastery").status_code == 503
        model().save(path)
        ready(client)
        first = area()
        assert first["answers"] == 1

        path.write_bytes(b"damaged")
        until(lambda: "damaged or not a fedtutor model" in caplog.text)
        assert area() == first
        replace(model(), weights={n: 0 * w for n, w in model().weights.items()}).save(path)
        until(lambda: area()["chance"] != first["chance"])

        write(alder(), folder / "new.csv")
        (folder / "new.csv").replace(folder / "export.csv")
        until(lambda: "class-3" in client.get("/v1/findings").json())


def test_an_erasure_elsewhere_counts_even_while_the_export_cannot_be_read(tmp_path, caplog):
    folder = site_folder(tmp_path, few(), model())
    with served(folder) as (client, _):
        ready(client)
        (folder / "export.csv").write_text("half written")
        until(lambda: "Cannot take up" in caplog.text)
        with School(None, folder=folder) as elsewhere:
            elsewhere.erase("alder-001")
        until(lambda: client.get("/v1/students/alder-001/mastery").status_code == 410)
        assert "alder-001" not in client.get("/class.csv?class=class-1").text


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
