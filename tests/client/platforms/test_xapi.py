"""Statements that a platform pushes, over real HTTP."""

import http.client
import io
import json
import subprocess
from contextlib import closing

import pytest

from fedtutor_client.answers import batches
from fedtutor_client.answers.training_data import load_attempts
from fedtutor_client.backup import SITE
from fedtutor_client.connection.sources_check import check_sources
from fedtutor_client.data.exports.reading import read
from fedtutor_client.folder import JOURNAL_FILE, SiteHome
from fedtutor_common.runtime import backups
from tests.support.commands import run
from tests.support.manual import blocks
from tests.support.serving import ANSWER, bearer, few, ready, served
from tests.support.statements import answered, basic, id_of, viewed, voiding
from tests.support.tutoring import holding, model, site_folder

pytestmark = pytest.mark.slow

PATH = "/xapi/statements"


@pytest.fixture(scope="module")
def school(tmp_path_factory):
    folder = site_folder(tmp_path_factory.mktemp("site"), few(), model())
    with served(folder) as (client, teacher):
        ready(client)
        yield client, teacher, folder


def post(client, sent, **headers):
    return client.post(PATH, json=sent, headers=basic(client.headers) | headers)


def kept(client, user):
    items = client.get(f"/v1/students/{user}@lms.example/answers").json()["items"]
    return [each["id"] for each in items]


def test_a_batch_and_its_repeat_count_each_answer_once(school):
    client, _, folder = school
    batch = [answered(1, "a", score=0.5), viewed(2, "only-looked"), answered(3, "a", 2)]
    for _ in range(2):
        reply = post(client, batch)
        assert (reply.status_code, reply.json()) == (200, [id_of(1), id_of(2), id_of(3)])
    assert reply.headers["X-Experience-API-Version"] == "1.0.3"
    assert post(client, batch[0] | {"id": id_of(1).upper()}).status_code == 200
    assert kept(client, "a") == [id_of(1), id_of(3)]
    assert not holding(folder, "only-looked")
    problems = {
        p["problem"]: p["name"] for p in client.get("/v1/problems?limit=999").json()["items"]
    }
    assert problems[batch[2]["object"]["id"]] == "What is 2 + 2?"


def test_put_and_about(school):
    client, statement = school[0], answered(10, "put")

    def put(sent, id):
        query = {"statementId": id} if id else {}
        return client.put(PATH, params=query, json=sent, headers=basic(client.headers)).status_code

    bare = {key: value for key, value in statement.items() if key != "id"}
    assert [put(statement, id_of(10)), put(bare, id_of(10)), put(bare, id_of(11))] == [204] * 3
    assert [put(statement, id_of(12)), put(statement, None), put([bare], id_of(12))] == [400] * 3
    assert kept(client, "put") == [id_of(10), id_of(11)]
    about = client.get("/xapi/about", headers=bearer("none"))
    assert about.json() == {"version": ["1.0.3"]} and client.head("/xapi/about").status_code == 200
    assert client.get(PATH).status_code == 405


def test_statements_without_ids_get_the_same_ones_at_a_retry(school):
    client, statement = school[0], answered(20, "bare")
    del statement["id"]
    first, again = (post(client, [statement] * 2).json() for _ in range(2))
    assert first == again == kept(client, "bare") and len(set(first)) == 2
    del statement["timestamp"]
    assert post(client, statement).json() != post(client, statement).json()


@pytest.mark.parametrize(
    ("bad", "status"),
    [
        (answered(30, "all"), 400),
        (answered(31, "all") | {"id": "31"}, 400),
        (answered(31, "all") | {"timestamp": "2999-01-01T00:00:00Z"}, 400),
        (answered(31, "x" * 600), 400),
        (viewed(31, "all") | {"actor": None}, 400),
        (voiding(31, 1) | {"object": {"id": id_of(1)}}, 400),
        ("text", 400),
        (answered(32, "taken", score=0), 409),
        (answered(32, "another"), 409),
    ],
)
def test_a_batch_with_a_fault_stores_nothing_and_names_it(school, bad, status):
    client = school[0]
    post(client, answered(32, "taken")).raise_for_status()
    reply = post(client, [viewed(29, "all"), answered(30, "all"), voiding(33, 32 + 100), bad])
    assert (reply.status_code, reply.json()["index"]) == (status, 3)
    assert kept(client, "all") == [] and kept(client, "taken") == [id_of(32)]


def test_a_voiding_stands_whenever_it_comes(school):
    client = school[0]
    answers = [answered(number, "void") for number in range(40, 44)]
    batches = [answers[0], voiding(44, 41)], [voiding(45, 40), *answers[1:], voiding(46, 42)]
    for batch in (*batches, answers, [voiding(47, 45)], *batches):
        post(client, batch).raise_for_status()
    assert kept(client, "void") == [id_of(43)]


def test_the_token_the_version_and_the_parameters_are_checked(school):
    client, teacher, _ = school
    statement = answered(50, "guard")
    for credentials in basic(bearer("wrong"))["Authorization"], "Basic é".encode(), "Basic /w==":
        reply = post(client, statement, Authorization=credentials)
        assert (reply.status_code, reply.headers["WWW-Authenticate"][:5]) == (401, "Basic")
    assert post(client, statement, **basic(teacher)).status_code == 403
    assert client.post(PATH, json=statement).status_code == 400
    assert post(client, statement, **{"X-Experience-API-Version": "2.0.0"}).status_code == 400
    headers = basic(client.headers)
    assert client.post(f"{PATH}?method=GET", json=statement, headers=headers).status_code == 400
    assert client.post(PATH, content="[" * 10**5, headers=headers).status_code == 400
    assert kept(client, "guard") == []


def test_the_limits(school):
    client = school[0]
    assert "up to 10,000" in post(client, [{}] * (batches.MOST_BATCH_ANSWERS + 1)).text
    for path, headers in (PATH, basic(client.headers)), ("/lti/launch", {}), ("/lti/login", {}):
        size = (batches.MOST_BATCH_BYTES if headers else 2**16) + 1
        with closing(http.client.HTTPConnection(client.base_url.netloc.decode())) as link:
            link.request("POST", path, headers=headers | {"Content-Length": size})
            assert link.getresponse().status == 413


def test_attachments_are_passed_over(school):
    client, parts = school[0], [json.dumps(answered(60, "attached")), "a drawing"]
    body = "".join(f"--a:b\r\nContent-Type: application/json\r\n\r\n{part}\r\n" for part in parts)
    headers = basic(client.headers) | {"Content-Type": 'multipart/mixed; boundary="a:b"'}
    assert client.post(PATH, content=body + "--a:b--", headers=headers).json() == [id_of(60)]
    assert client.post(PATH, content=parts[0], headers=headers).status_code == 400


def test_an_erased_student_leaves_no_name_or_wording_and_holds_up_no_batch(school):
    client, _, folder = school
    batch = [answered(70, "leaver", 707), answered(71, "leaver", 708), answered(72, "stays", 708)]
    post(client, batch).raise_for_status()
    assert holding(folder, "Pupil leaver") and holding(folder, "707 + 707")
    assert client.delete("/v1/students/leaver@lms.example").status_code == 200
    assert post(client, [*batch, answered(73, "stays", 708)]).status_code == 200
    assert kept(client, "stays") == [id_of(72), id_of(73)]
    assert not holding(folder, "leaver", "707 + 707", id_of(70))
    listed = client.get("/v1/problems?limit=999").text
    assert "708 + 708" in listed and "707" not in listed


def test_an_exported_statement_counts_once_and_can_be_voided(tmp_path):
    folder, exported = site_folder(tmp_path, few()), [answered(n, "file") for n in range(1, 4)]
    (folder / "export.json").write_text(json.dumps(exported))
    config = folder / "site.toml"
    config.write_text(config.read_text().replace("export.csv", "export.json"))
    with served(folder) as (client, _):
        client.delete(f"/v1/answers/{id_of(3)}?student=file@lms.example").raise_for_status()
        post(client, [voiding(4, 1), *exported[1:], answered(5, "file")]).raise_for_status()
        assert kept(client, "file") == [id_of(2), id_of(5)]
    assert load_attempts(SiteHome(folder)).frame["answer"].tolist() == [id_of(2), id_of(5)]


def test_a_restore_joins_a_statement_with_its_voiding(tmp_path):
    folder, backup = site_folder(tmp_path, few()), io.BytesIO()
    with served(folder) as (client, _):
        post(client, [answered(1, "back"), answered(2, "back")]).raise_for_status()
        backups.back_up(SITE, folder, backup)
    (folder / JOURNAL_FILE).unlink()
    with served(folder) as (client, _):
        post(client, voiding(3, 1)).raise_for_status()
    backups.restore(SITE, backup, folder)
    frame = load_attempts(SiteHome(folder)).frame.query("student == 'back@lms.example'")
    assert frame["answer"].tolist() == [id_of(2)]
    assert frame["problem"].tolist() == [answered(2, "back")["object"]["id"]]


def test_the_manuals_trial(school):
    client = school[0]
    folder = school[2]
    token = run("site", "token", "lms", "--send", "--dir", folder).stdout.strip()
    (script,) = (block for block in blocks("platforms.md") if block.startswith("curl"))
    script = script.replace("https://tutor.example.org:8470/", str(client.base_url))
    script = script.replace("curl ", "curl -fsS --noproxy '*' ")
    said = subprocess.check_output(["bash", "-ec", f"TOKEN={token}\n{script}"], text=True)
    assert len(json.loads(said)) == 1 and not holding(folder, "trial")


def test_a_token_that_only_sends_reads_corrects_and_erases_nothing(school):
    client, _, folder = school
    sender = bearer(run("site", "token", "plug-in", "--send", "--dir", folder).stdout.strip())
    assert "plug-in: sends" in run("site", "token", "--dir", folder).stdout
    assert post(client, answered(80, "sent"), **basic(sender)).status_code == 200
    assert client.post("/v1/answers", json=ANSWER, headers=sender).status_code == 201
    described = client.get("/openapi.json").json()["paths"]
    requests = [(method, path) for path in described for method in described[path]]
    requests += [("get", path) for path in ("/", "/class.csv?class=class-1", "/openapi.json")]
    for method, path in requests:
        if path not in (PATH, "/v1/answers", "/xapi/about", "/health"):
            address = path.format(student="sent@lms.example", answer=id_of(80), file="a.csv")
            reply = client.request(method, address, json={}, headers=sender)
            assert reply.status_code == 403 and "class-1" not in reply.text, path
    assert kept(client, "sent") == [id_of(80)]


def test_an_answer_that_is_sent_again_in_another_form_is_one_answer(school):
    client, with_id = school[0], answered(90, "again")
    bare = {key: value for key, value in with_id.items() if key != "id"}
    other_registration = bare | {"context": bare["context"] | {"registration": id_of(91)}}
    (first,) = post(client, bare).json()
    for sent in other_registration, with_id, with_id, bare:
        post(client, sent).raise_for_status()
    assert kept(client, "again") == [first]
    post(client, bare | {"result": {"success": False}}).raise_for_status()
    assert len(kept(client, "again")) == 2
    post(client, voiding(92, 90)).raise_for_status()
    assert first not in kept(client, "again")


def test_an_answer_without_a_mark_is_counted_and_shown(tmp_path):
    folder = site_folder(tmp_path, few())
    essays = [answered(n, "") | {"result": {"response": "An essay"}} for n in (1, 2, 3)]
    for each in essays:
        each["actor"] = {"account": {"name": "alder-001"}}
    with served(folder) as (client, teacher):
        for _ in range(2):
            post(client, [*essays, voiding(4, 3)]).raise_for_status()
        page = client.get("/class?class=class-1", headers=teacher).text
        assert "2 answers without a mark are left out" in page
        assert "without a mark" not in client.get("/class?class=class-2").text
    (said,) = check_sources(SiteHome(folder))
    assert said.detail.startswith("2 answers came without a mark") and not said.remedy
    (folder / "essays.json").write_text(json.dumps([*essays, answered(5, "a"), viewed(6, "a")]))
    assert read(folder / "essays.json").dropped == {"no mark": 3, "not an answer": 1}


@pytest.mark.parametrize("exported", [False, True])
def test_a_wording_that_names_an_erased_student_goes_with_them(tmp_path, exported):
    sent = [answered(n, who, question) for n, who in enumerate("mab") for question in (1, 2)]
    for number, each in enumerate(sent):
        each["id"] = id_of(number)
    sent[0]["object"]["definition"]["name"]["en"] = "Mia Moss, what is 1 + 1?"
    folder = site_folder(tmp_path, few())
    if exported:
        (folder / "export.json").write_text(json.dumps(sent))
        config = folder / "site.toml"
        config.write_text(config.read_text().replace("export.csv", "export.json"))
    with served(folder) as (client, _):
        post(client, [] if exported else sent).raise_for_status()
        assert client.delete("/v1/students/m@lms.example").status_code == 200
        listed = client.get("/v1/problems?limit=999").text
        assert "What is 1 + 1?" in listed and "What is 2 + 2?" in listed and "Moss" not in listed
    assert holding(folder, "Mia Moss") == ["export.json"] * exported
