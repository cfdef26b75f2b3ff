"""Launches signed by Open edX's own code, in a frame in Chromium and over plain HTTP."""

import html
import re
import time
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace
from urllib.parse import urlencode

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from fedtutor_client.platforms.lti import sessions
from fedtutor_client.platforms.lti.launches import CourseRole, course_role
from fedtutor_client.platforms.lti.pages import progress
from fedtutor_client.platforms.registry import Platforms
from fedtutor_client.tutoring.school import School
from fedtutor_common.errors import InputError
from fedtutor_common.runtime.addresses import free_port
from tests.support import peers
from tests.support.browser import opened
from tests.support.commands import run
from tests.support.serving import ANSWER, few, ready, served
from tests.support.tutoring import holding, model, site_folder, table

ROLE = "http://purl.imsglobal.org/vocab/lis/v2/"
TITLE = "Maths <b>7</b>"


def member(user, role="student", **more):
    return {"external_id": user, "roles": [role], "name": f"Name of {user}", **more}


COURSES = {
    "maths": {
        "title": TITLE,
        "members": [
            member("teacher", "instructor"),
            member("alder-001"),
            member("alder-021"),
            member("alder-002", status="Inactive"),
            member("not-begun"),
        ],
    },
    # Its teacher has given it the name of one of the school's classes.
    "art": {"title": "class-1", "members": [member("alder-002"), member("leaver")]},
}


def register(folder, tool, home, *more, name="edx"):
    ids = ["--issuer", home, "--client-id", "fedtutor", "--deployment", "1"]
    urls = [f"--login-url={home}/authorize", f"--token-url={home}/token", f"--keys-url={home}/keys"]
    return run("site", "lti", name, "--address", tool, *ids, *urls, *more, "--dir", folder)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    peers.python_of("openedx")
    folder = site_folder(tmp_path_factory.mktemp("site"), few(), model())
    with served(folder) as (client, _):
        tool = str(client.base_url).rstrip("/")
        with peers.open_edx(free_port(), tool, COURSES) as home:
            ready(client)
            yield SimpleNamespace(client=client, folder=folder, tool=tool, home=home)


@pytest.fixture
def school(running):
    register(running.folder, running.tool, running.home, "--student-id", "user-id")
    yield running
    with closing(Platforms(running.folder)) as platforms:
        for name in platforms.registrations():
            platforms.unregister(name)


def course_page(school, course="maths", user="teacher", role="instructor", **more):
    query = urlencode({"course": course, "user": user, "role": role, **more})
    return f"{school.home}/course?{query}"


def get(address, cookie=""):
    return httpx.get(address, headers={"Cookie": cookie}, trust_env=False, verify=False)


def cookie_of(reply):
    return reply.headers.get_list("set-cookie")[0].partition(";")[0]


def signed(school, **who):
    """What a browser would post to the tool, and the cookie that it would send with that."""
    frame = re.search(r'src="(.+?)"', get(course_page(school, **who)).text)[1]
    login = get(html.unescape(frame))
    form = dict(re.findall(r'name="(.+?)" value="(.+?)"', get(login.headers["location"]).text))
    return form, cookie_of(login)


def launch(school, form, cookie):
    headers = {"Cookie": cookie, "Origin": school.home, "Authorization": ""}
    reply = school.client.post("/lti/launch", data=form, headers=headers)
    school.client.cookies.clear()
    return reply


def session(school, **who):
    """A function that gets an address within the session."""
    reply = launch(school, *signed(school, **who))
    assert reply.status_code == 303, reply.text
    return lambda path="": get(reply.headers["location"] + path, cookie_of(reply))


def students(within):
    return [each["student"] for each in within("v1/students").json()["items"]]


@pytest.mark.slow
def test_in_a_frame_a_teacher_gets_their_course_and_a_learner_their_own_page(school):
    refusals = ["status of 403", "status of 404", "frame-ancestors"]
    stranger = course_page(school).replace("localhost", "127.0.0.1")
    with opened(course_page(school), allow=refusals, also=[school.tool, stranger]) as page:
        frame = page.frame_locator("iframe")
        expect(frame.locator("h1")).to_contain_text(TITLE)
        for student in "alder-001", "alder-021", "not-begun":
            expect(frame.locator("main")).to_contain_text(f"Name of {student}")
        assert not re.search("alder-002|Name of teacher", page.frames[1].content())
        frame.get_by_role("button", name="Mark as seen").first.click()
        expect(frame.locator("main")).to_contain_text("Seen on")
        frame.get_by_role("link", name="Name of alder-021").first.click()
        expect(frame.locator("h1")).to_contain_text("Name of alder-021")
        classmate = page.frames[1].url.rpartition("/")[2]
        page.frames[1].goto(page.frames[1].url.rpartition("/")[0] + "/class?class=class-1")
        expect(frame.locator("main")).to_contain_text("There is no such class")

        page.goto(course_page(school, user="alder-001", role="student"))
        expect(frame.locator("h1")).to_have_text("Your progress")
        step = school.client.get("/v1/students/alder-001/recommendations").json()[0]
        expect(frame.locator("#steps li").first).to_contain_text(step["name"])
        expect(frame.locator("#steps")).to_have_css("background-color", "rgb(255, 255, 255)")
        assert not re.search("alder-0|risk|attention", page.frames[1].content())
        page.frames[1].goto(page.frames[1].url + classmate)
        expect(frame.locator("main")).to_contain_text("only your own progress")

        for fault in "expired", "signature", "deployment":
            page.goto(course_page(school, fault=fault))
            expect(frame.locator("h1")).to_have_text("You could not be signed in")

        # The same platform under a name that is not registered may not frame the pages.
        with page.expect_console_message(lambda message: "frame-ancestors" in message.text):
            page.goto(stranger)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "status", "logged"),
    [
        ("expired", 403, "expired"),
        ("signature", 403, "Signature verification failed"),
        ("deployment", 403, 'deployment ID "2"'),
        ("audience", 403, "Client id not registered"),
        ("issuer", 403, "another.example"),
        ("roster", 502, "roster of another course"),
        ("clock ahead", 303, ""),
    ],
)
def test_a_faulty_launch_is_refused_and_the_log_says_why(school, caplog, fault, status, logged):
    reply = launch(school, *signed(school, fault=fault))
    assert reply.status_code == status and logged in caplog.text
    assert (sessions.COOKIE in reply.headers["set-cookie"]) == (status == 303)


@pytest.mark.slow
def test_a_launch_works_once_and_only_in_the_browser_that_began_it(school, monkeypatch):
    form, cookie = signed(school)
    assert [launch(school, form, cookie).status_code for _ in range(2)] == [303, 403]
    fresh, cookie = signed(school)
    assert launch(school, form | {"state": fresh["state"]}, cookie).status_code == 403
    assert "cookies" in launch(school, signed(school)[0], cookie).text
    late = signed(school)
    monkeypatch.setattr(sessions, "time", SimpleNamespace(time=lambda: time.time() + 301))
    assert launch(school, *late).status_code == 403


@pytest.mark.slow
def test_a_teacher_reads_their_course_and_no_other(school):
    maths, art = session(school), session(school, course="art")
    assert students(maths) == ["alder-001", "alder-021", "not-begun"]
    assert students(art) == ["alder-002", "leaver"]
    assert "alder-001" not in art("class.csv?class=class-1").text
    for within, own, other in (maths, "alder-001", "alder-002"), (art, "alder-002", "alder-001"):
        statuses = [within(f"v1/students/{who}/next").status_code for who in (own, other)]
        assert statuses == [200, 403]
    assert art(f"class?{urlencode({'class': TITLE})}").status_code == 404
    for path in "class", "lesson", "questions", "v1/attention", "v1/findings", "v1/lesson":
        reply = art(f"{path}?class=class-1")
        assert reply.status_code == 200 and "alder-001" not in reply.text
    reply = launch(school, *signed(school))
    address, cookie = reply.headers["location"], cookie_of(reply)
    assert get(address).status_code == get(address, f"{sessions.COOKIE}=x").status_code == 401
    assert get(f"{school.tool}/?token={cookie.partition('=')[2]}").status_code == 401
    headers = {"Cookie": cookie}
    assert (
        school.client.post(f"{address}v1/answers", json=ANSWER, headers=headers).status_code == 403
    )

    for student, status in ("alder-001", 204), ("alder-002", 404):
        mark = {"student": student, "class": TITLE}
        marked = school.client.post(f"{address}v1/attention/seen", json=mark, headers=headers)
        assert marked.status_code == status

    assert holding(school.folder, "Name of leaver")
    school.client.delete("/v1/students/leaver").raise_for_status()
    assert students(art) == students(session(school, course="art")) == ["alder-002"]
    assert not holding(school.folder, "leaver")
    assert session(school, user="leaver", role="student")().status_code == 410


@pytest.mark.slow
@pytest.mark.parametrize("role", ["student", "Community TA"])
def test_a_learner_reads_nothing_but_their_own_page(school, role):
    within = session(school, user="alder-001", role=role)
    mastery = school.client.get("/v1/students/alder-001/mastery").json()
    rows = re.findall(r'"row">(.+?)<.+?(\d+) of (\d+) right', within().text, re.DOTALL)
    assert sorted(rows) == sorted(
        [(m["name"], str(m["right"]), str(m["answers"])) for m in mastery if m["answers"]]
    )
    for path in "v1/students/alder-021/mastery", "v1/findings", "class?class=class-1", "?student=a":
        assert within(path).status_code == 403
    assert get(f"{school.tool}/lti/learner").status_code == 401


@pytest.mark.slow
def test_without_a_roster_a_course_opens_only_the_class_that_the_school_gives_it(school):
    refused = launch(school, *signed(school, fault="no roster"))
    assert refused.status_code == 403 and "course &#39;maths&#39; a class" in refused.text
    run("site", "lti", "edx", "--course", "maths=class-2", "--dir", school.folder)
    assert students(session(school, fault="no roster")) == ["alder-021"]


@pytest.mark.slow
def test_students_are_matched_as_the_school_says_and_a_mismatch_is_logged(school, caplog):
    run("site", "lti", "edx", "--student-id", "account", "--dir", school.folder)
    assert students(session(school))[0] == school.home.replace("http://", "alder-001@")
    assert "By their user-id, 2 have" in caplog.text
    run("site", "lti", "edx", "--student-id", "email", "--dir", school.folder)
    school.client.post("/v1/answers", json=ANSWER | {"student": "Pat@school.example"})
    assert "0 of 1 right" in session(school, user="PAT", role="student")().text
    for who in {}, {"role": "student", "fault": "no e-mail"}:
        assert "must share" in launch(school, *signed(school, **who)).text


@pytest.mark.slow
def test_a_session_ends_with_time_and_with_its_registration(school, monkeypatch):
    within, policy = session(school), "Content-Security-Policy"
    assert f"frame-ancestors {school.home};" in within("v1/students").headers[policy]
    assert "frame-ancestors 'none'" in school.client.get("/v1/students").headers[policy]
    with monkeypatch.context() as patch:
        patch.setattr(sessions, "time", SimpleNamespace(time=lambda: time.time() + 7201))
        assert within("v1/students").status_code == 401
    run("site", "lti", "edx", "--remove", "--dir", school.folder)
    ended = within("v1/students")
    assert ended.status_code == 401 and "frame-ancestors 'none'" in ended.headers[policy]
    assert get(f"{school.tool}/lti/login?iss={school.home}&login_hint=1").status_code == 400


@pytest.mark.slow
def test_no_garbled_sign_in_is_a_server_error(school):
    form, _ = signed(school)
    pieces = st.sampled_from([*form["id_token"].split("."), "", "e30", "W10", "bnVsbA"])

    @given(st.lists(pieces | st.text(), max_size=4), st.binary())
    def check(parts, noise):
        login = school.client.post(
            "/lti/login", data={"iss": school.home, "login_hint": noise or 1}
        )
        state = httpx.URL(login.headers["location"]).params["state"]
        garbled = {"state": state, "id_token": ".".join(parts)}
        assert launch(school, garbled, cookie_of(login)).status_code == 403
        for path in "/lti/login", "/lti/launch":
            assert school.client.post(path, content=noise).status_code in (400, 403)

    check()


@pytest.mark.parametrize(
    ("roles", "part"),
    [
        (["Instructor"], CourseRole.TEACHER),
        ([f"{ROLE}membership#Learner", f"{ROLE}membership#Instructor"], CourseRole.TEACHER),
        ([f"{ROLE}membership/Instructor#TeachingAssistant"], CourseRole.TEACHER),
        ([f"{ROLE}membership/Learner#Instructor"], CourseRole.LEARNER),
        (["Learner", f"{ROLE}system/person#Administrator"], CourseRole.LEARNER),
        ([f"{ROLE}institution/person#Instructor"], None),
        ([f"{ROLE}membership#Mentor"], None),
    ],
)
def test_only_a_role_in_the_course_makes_a_teacher(roles, part):
    assert course_role(roles) == part


def test_registering_prints_what_to_enter_and_refuses_what_is_unsafe(tmp_path):
    folder, tool, home = (
        site_folder(tmp_path, few()),
        "https://tutor.example",
        "https://lms.example",
    )
    first = run("site", "lti", "lms", "--address", f"{tool}/", "--dir", folder).stdout
    assert all(f" {tool}/lti/{end}\n" in first for end in ("login", "launch", "keys"))
    with closing(Platforms(folder)) as platforms:
        assert platforms.signing_key()[1] in first
    assert "again with --issuer" in first and not run("site", "lti", "--dir", folder).stdout
    for bad, cause in (
        ("--keys-url=http://lms.example/keys", "use https"),
        ("--origin=https://a.example; script-src *", "an address such as"),
        ("--student-id=name", "student_id"),
        ("--course=7", "ID=CLASS"),
    ):
        with pytest.raises(InputError, match=cause):
            register(folder, tool, home, bad)
    assert "is registered" in register(folder, tool, home).stdout
    with pytest.raises(InputError, match="'edx' has this issuer"):
        register(folder, tool, home, name="twin")
    assert run("site", "lti", "--dir", folder).stdout.startswith(f"edx: {home}, client fedtutor")
    assert (folder / "tokens.sqlite").stat().st_mode & 0o077 == 0


def test_a_learner_is_not_shown_a_question_that_they_have_not_tried():
    export = table(student=["ann", "bob", "bob"], problem=["p1", "p1", "p2"], correct=False)
    wording = {"p1": "Is 1 <b>odd</b>?", "p2": "Tomorrow's question"}
    with School(None, replace(export, wording=wording)) as school:
        assert wording["p2"] in [step.name for step in school.recommend("ann")]
        page = progress(school, "ann").body.decode()
    assert "Is 1 &lt;b&gt;odd" in page and "Tomorrow" not in page
