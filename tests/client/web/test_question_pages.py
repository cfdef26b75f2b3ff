"""The pages of a question, a quiz and a short quiz, at a school with a bank and responses."""

from xml.etree import ElementTree

import pytest
import tomli_w
from playwright.sync_api import expect

from tests.support.browser import opened
from tests.support.classes import attempts_of, quizzes, with_options
from tests.support.serving import served, token
from tests.support.tutoring import site_folder

pytestmark = pytest.mark.slow

WORDING = (
    '<p>Which is <b>true</b>?<img src="http://127.0.0.1:9/a.png"><script>alert(1)</script></p>'
)
PATHS = "question", "questions", "quiz", "short-quiz", "lesson"
QUERY = {"class": "7B", "problem": "q1", "assignment": "Quiz 1"}


@pytest.fixture(scope="module")
def school(tmp_path_factory):
    frame = with_options(quizzes(30, 1)).assign(**{"class": "7B"})
    frame.loc[1, ["response", "correct"]] = "<i>Ann Lee</i>", False
    folder = site_folder(tmp_path_factory.mktemp("site"), attempts_of(frame))
    question = {"wording": WORDING, "html": True, "options": ["one", "two", "three", "four"]}
    question |= {"key": "B", "feedback": ["", "", "You added one."]}
    bank = {f"q{n}": question | {"skills": ["odd" if n % 2 else "even"]} for n in range(10)}
    (path := folder / "bank.toml").write_text(
        tomli_w.dumps({"skills": {"odd": {}, "even": {}}, "questions": bank})
    )
    with served(folder, curriculum=path) as (client, _):
        yield client, token(folder, "teacher", ["7B"])


def test_responses_are_text_and_own_words_are_hidden_with_names(school):
    client, teacher = school
    page = client.get("question", params=QUERY, headers=teacher).text
    assert "C: three" in page and "You added one." in page and "&lt;i&gt;Ann Lee" in page
    assert "<script>alert" not in page and "a.png" not in page
    for path in *PATHS, "quiz.csv":
        hidden = client.get(path, params=QUERY | {"names": "hidden"}, headers=teacher)
        assert "Ann" not in hidden.raise_for_status().text and "s00" not in hidden.text


def test_each_address_is_for_the_teachers_own_class_and_refuses_bad_input(school):
    client, teacher = school
    for path in "quiz", "quiz.csv", "short-quiz", "short-quiz.xml", "v1/short-quiz":
        assert client.get(path, params=QUERY, headers=teacher).status_code == 200
        assert client.get(path, params=QUERY | {"class": "8A"}, headers=teacher).status_code == 404
    for path, bad in [
        ("quiz", {"assignment": "none"}),
        ("short-quiz", {"count": 0}),
        ("short-quiz", {"skill": "none"}),
        ("v1/students/s00/next", {"purpose": "exam"}),
    ]:
        assert client.get(path, params=QUERY | bad, headers=teacher).status_code in (400, 404, 422)
    found = client.get("v1/students/new/next?purpose=check&among=q2&among=q3").json()
    assert {each["problem"] for each in found} == {"q2", "q3"}


def test_a_short_quiz_is_chosen_and_exported_and_the_pages_fit_a_phone(school):
    axe = pytest.importorskip("axe_playwright_python.sync_playwright").Axe()
    client, teacher = school
    with opened(f"{client.base_url}?token={teacher['Authorization'].split()[1]}") as page:
        for path in PATHS:
            page.goto(str(client.build_request("GET", path, params=QUERY).url))
            for width in 1280, 360:
                page.set_viewport_size({"width": width, "height": 800})
                assert page.evaluate("document.documentElement.scrollWidth") == width
                assert not axe.run(page).response["violations"], (path, width)
        page.get_by_role("link", name="Put together a short quiz").click()
        page.get_by_label("even").uncheck()
        page.get_by_label("Questions").fill("3")
        page.get_by_role("button", name="Choose again").click()
        expect(page.locator("#quiz .numbered > li")).to_have_count(3)
        with page.expect_download() as download:
            page.get_by_role("button", name="Download as Moodle XML").click()
        exported = ElementTree.parse(download.value.path()).getroot()
    assert [each.findtext("tags/tag/text") for each in exported] == ["odd"] * 3
    assert {each.findtext("answer[@fraction='100.00000']/text") for each in exported} == {"two"}
