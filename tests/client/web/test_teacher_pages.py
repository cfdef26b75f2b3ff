"""A class's pages and requests at a school that has no model, over HTTP and in a browser."""

import html
import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from fedtutor_client.data import generate
from tests.support.browser import opened
from tests.support.serving import served, token
from tests.support.tutoring import site_folder

pytestmark = pytest.mark.slow

CLASS = "class=section-1"
MARKUP = "<b>Ann</b>"


@pytest.fixture(scope="module")
def school(tmp_path_factory):
    course = generate.course(1, students=36).sites["semester-1"]
    frame = course.frame.drop(columns="skills")
    frame["code"] = frame["code"].cat.rename_categories(lambda code: f"// {MARKUP}\n{code}")
    frame.loc[frame["student"] == "s1-001", ["correct", "score"]] = False, 0
    course = replace(course, frame=frame, student_names={"s1-001": MARKUP})
    folder = site_folder(tmp_path_factory.mktemp("site"), course)
    with served(folder) as (client, _):
        yield client, token(folder, "first", ["section-1"])


def crawl(client, start, headers):
    pages, waiting = {}, [start]
    while waiting:
        if (link := waiting.pop()) not in pages:
            pages[link] = client.get(link, headers=headers).raise_for_status().text
            found = re.findall(
                r'href="((?:class|lesson|questions?|quiz|student)\?[^"]+)', pages[link]
            )
            waiting += map(html.unescape, found)
    return pages


def test_every_page_opens_with_text_as_text_and_names_can_be_hidden(school):
    pages = crawl(school[0], f"class?{CLASS}", school[1])
    assert len(pages) == 1 + 4 + 1 + 3 + 12 + 12
    text = "".join(pages.values())
    assert MARKUP not in text and f"// {MARKUP}" in html.unescape(text)
    hidden = "".join(crawl(school[0], f"class?{CLASS}&names=hidden", school[1]).values())
    assert "<pre" in hidden and "Ann" not in hidden and "s1-0" not in hidden


def test_a_teacher_reads_and_marks_only_their_own_class(school):
    client, teacher = school

    def first():
        found = client.get("/v1/attention", headers=teacher).json()["students"]
        assert {each["classroom"] for each in found} == {"section-1"}
        return found[0]

    def mark(student, **more):
        body = {"student": student} | more
        return client.post("/v1/attention/seen", json=body, headers=teacher).status_code

    assert first()["student"] == "s1-001" and first()["reasons"][0].startswith("Solved none of")
    assert (mark("s1-001"), mark("s1-002")) == (204, 404) and first()["seen"]
    assert mark("s1-001", seen=False) == 204 and first()["seen"] is None
    questions = client.get("/v1/questions", headers=teacher).json()["questions"]
    assert {each["students"] for each in questions} == {12}
    for path in "v1/attention", "v1/questions", "v1/lesson", "v1/mistakes", "lesson", "question":
        for name, status in ("section-1", 200), ("section-2", 404):
            query = {"class": name, "problem": "isLeap"}
            assert client.get(path, params=query, headers=teacher).status_code == status


def test_the_pages_work_by_keyboard_fit_a_phone_and_pass_axe(school):
    axe = pytest.importorskip("axe_playwright_python.sync_playwright").Axe()
    client, teacher = school
    link = f"{client.base_url}?token={teacher['Authorization'].split()[1]}"
    with opened(link) as page:
        page.get_by_role("button", name=f"Mark as seen: {MARKUP}").press("Enter")
        page.get_by_text("1 seen in the last week").press("Enter")
        page.get_by_role("button", name=f"Undo: {MARKUP}").press("Enter")
        expect(page.locator("#attention li").first).to_contain_text("Mark as seen")
        student = page.locator("#attention a").first.get_attribute("href")
        others = "class", "lesson", "questions", "question"
        for path in student, *(f"{name}?{CLASS}&problem=isLeap" for name in others):
            page.goto(f"{client.base_url}{path}")
            for width in 1280, 360:
                page.set_viewport_size({"width": width, "height": 800})
                assert page.evaluate("document.documentElement.scrollWidth") == width
                assert not axe.run(page).response["violations"], (path, width)


def test_an_exercise_shows_who_is_nearly_there(school):
    client, headers = school
    problem = client.get(f"/v1/questions?{CLASS}", headers=headers).json()["questions"][0][
        "problem"
    ]
    found = client.get(f"/v1/distances?{CLASS}&problem={problem}", headers=headers).json()
    assert ("s1-001", "nearly there") in [(s["student"], s["closeness"]) for s in found["students"]]
    page = client.get(f"question?{CLASS}&problem={problem}", headers=headers).text
    assert html.escape(MARKUP) in page.partition("<h3>Nearly there")[2].partition("</ul>")[0]
