"""Files that come through the page and the API: how they add up, and what the reader asks."""

import gzip
import io
import json
import re
import zipfile
from pathlib import Path
from unittest.mock import Mock

import pytest

from fedtutor_client import data
from fedtutor_client.answers.training_data import load_attempts
from fedtutor_client.folder import CURRICULUM_FILE, SiteHome, upload_reading
from fedtutor_client.tutoring.course.lists import SchoolLists
from fedtutor_client.web import service
from fedtutor_common.errors import InputError
from tests.support.exports import GRADEBOOKS, SAMPLES
from tests.support.serving import until
from tests.support.teaching import book, done, opened_school, text_of

pytestmark = pytest.mark.slow

CASES = Path(__file__).parents[4] / "shared" / "cases"
WEEK_1, WEEK_2 = book("Ann Lee,1,0,1", "Bob Ray,0,0,1"), book("Ann Lee,0,0,0", "Bob Ray,1,1,1")


@pytest.fixture
def school(tmp_path, monkeypatch):
    monkeypatch.setattr(service, "gc", Mock())  # Collecting takes most of a start.
    monkeypatch.setattr(service, "FILE_POLL_SECONDS", 0.02)
    with opened_school(tmp_path / "site") as head:
        yield head


def trained_on(school):
    frame = load_attempts(SiteHome(school.folder)).frame
    own = frame.groupby("student")["correct"]
    return {student: "".join(f"{mark:d}" for mark in marks) for student, marks in own}


def test_files_add_up_and_a_new_copy_replaces_only_its_quiz_and_keeps_its_place(school):
    assert school.get("").url.path == "/files"
    school.put("week 1.csv", WEEK_1, "7A").raise_for_status()
    school.put("week 2.csv", WEEK_2, "7A").raise_for_status()
    assert school.marks("7A") == {"Ann Lee": "101000", "Bob Ray": "001111"}
    copy = school.put("week 1 (1).csv", book("Ann Lee,1,1,1"), "7A").json()
    assert (copy["replaces"], copy["answers"]) == (["week 1.csv"], 3)
    assert school.marks("7A") == trained_on(school) == {"Ann Lee": "111000", "Bob Ray": "111"}
    assert [state for _, state in school.files()] == ["replaced", "counted", "counted"]
    assert school.request("DELETE", "v1/files/week 1 (1).csv").status_code == 204
    assert school.marks("7A") == trained_on(school) == {"Ann Lee": "101000", "Bob Ray": "001111"}
    done(school.edit("7A", "put back", id=copy["id"]))
    assert school.marks("7A")["Ann Lee"] == "111000"
    assert school.request("DELETE", "v1/files/week 9.csv").status_code == 404


def test_a_quiz_may_have_one_question(school):
    school.put("exit.csv", book("Ann Lee,1", "Bob Ray,0", header="Name,Q1"), "7A")
    assert school.marks("7A") == {"Ann Lee": "1", "Bob Ray": "0"}
    assert school.put("b.csv", book("Ann Lee,1", "Bob Ray,0", header="Name,Bus")).status_code == 422


def test_logs_add_up_and_an_answer_in_two_of_them_counts_once(school):
    header = "student_id,problem_id,correct,timestamp"
    first, second = "s1,p,0,2026-03-02T10:00:00Z", "s1,p,1,2026-03-09T10:00:00Z"
    school.put("later.csv", book(second, header=header))
    school.put("all.csv", book(first, second, header=header))
    for name in "a.csv", "b.csv":  # Without times, a second try cannot be told from a copy.
        school.put(name, book("s2,p,1", "s2,q,0", header="student_id,problem_id,correct"))
    assert school.marks("") == trained_on(school) == {"s1": "01", "s2": "1010"}


def test_a_mark_book_does_not_take_the_times_or_skills_from_a_platforms_answers(school):
    school.put("week 1.csv", WEEK_1, "7A")
    answer = {"id": "1", "student": "x", "correct": True, "skills": ["area"], "time": 10**9}
    school.request("POST", "v1/answers", json=answer).raise_for_status()
    (found,) = school.get("v1/students/x/answers").json()["items"]
    assert found["skills"] == ["area"] and found["time"].startswith("2001-09-09")
    assert trained_on(school)["x"] == "1"


def test_the_reader_asks_once_and_the_answer_stands_for_next_weeks_file(school):
    rows = "Ann Lee,1,2,1", "Bob Ray,0,1,2"
    first = school.send("week 1.csv", book(*rows), "7A")
    assert "It means no answer, as for an absence" in text_of(school.get("files"))
    assert "--" not in text_of(school.get("files")) and not school.files()
    assert "2 students, 3 questions and 4 answers" in text_of(
        school.on_file(first, "reply", choice=1)
    )
    done(school.on_file(first, "add", "7A"))
    second = school.send("week 2.csv", book(*rows), "7A")
    assert "As last time, of “2”: it means no answer" in text_of(school.get("files"))
    assert "Which is true?" in text_of(school.on_file(second, "ask again"))
    assert school.put("week 3.csv", book("Ann Lee,1,1,1"), "7A").json()["answers"] == 3
    asked = school.colleague("Kim", "7B").put("week 2.csv", book(*rows))
    options = asked.json()["clarification"]["alternatives"][0]["options"]
    assert asked.status_code == 422 and str(school.folder) not in asked.text
    assert (
        school.put("week 4.csv", book(*rows), "7A", options=json.dumps(options)).json()["answers"]
        == 6
    )


def test_last_weeks_full_marks_are_not_used_for_marks_that_do_not_fit_them(school):
    first = school.send("week 1.csv", book("Ann Lee,10,7,4", "Bob Ray,3,8,9"), "7A")
    school.on_file(first, "reply", choice=1, value="10")
    done(school.on_file(first, "add", "7A"))
    for top, status in (9, 201), (17, 422), (4, 422):
        assert (
            school.put("x.csv", book(f"Ann Lee,{top},2,3", "Bob Ray,3,2,4"), "7A").status_code
            == status
        )


def test_a_preview_says_what_would_be_replaced_and_another_name_keeps_both(school):
    school.put("marks.csv", WEEK_1, "7A")
    id = school.send("marks.csv", book("Ann Lee,0,0,0", "Cy Young,1,1,1"), "7A")
    said = text_of(school.get("files"))
    assert "replaces 6 answers of marks.csv. 2 marks differ, and 3 answers are no longer" in said
    assert "New to this class: Cy Young" in said
    done(school.on_file(id, "add", "7A", title="week 2"))
    assert school.marks("7A") == {"Ann Lee": "101000", "Bob Ray": "001", "Cy Young": "111"}


def test_two_classes_may_both_number_from_one_and_both_have_a_week_one(school):
    school.put("week 1.csv", book("1,1,0,1", "2,1,1,0", header="student_id,Q1,Q2,Q3"), "7A")
    school.put("week 1.csv", book("1,0,0", "2,0,1", header="student_id,Q1,Q2"), "7B")
    school.put("week 2.csv", book("1,1,0", "2,1,1", header="student_id,Q1,Q2"), "7B")
    assert (school.marks("7A"), school.marks("7B")) == (
        {"1": "101", "2": "110"},
        {"1": "0010", "2": "0111"},
    )
    assert school.questions("7A").keys().isdisjoint(school.questions("7B"))
    school.put("week 1.csv", WEEK_1, "7C")  # The same three questions as in 7A.
    assert school.questions("7A").keys() == school.questions("7C").keys()


def test_a_file_can_be_the_curriculums_quiz_for_two_teachers(school):
    plan = "[skills.area]\n[problems]\n" + "".join(f'"shapes/Q. {n}" = ["area"]\n' for n in "123")
    sent = school.request("POST", "curriculum", query={"file": "plan.toml"}, content=plan)
    assert sent.status_code == 204
    until(lambda: "shapes/Q. 1" in school.get("v1/problems").text)
    for room, header in ("7A", "Name,Q1,Q2,Q3"), ("7B", "Name,Square,Circle,Kite"):
        teacher = school.colleague(room, room)
        teacher.put(
            "mine.csv", book("Ann Lee,1,0,0", "Bob Ray,1,1,0", header=header), quiz="shapes"
        )
        found = teacher.questions(room)
        assert [(id, q["right"], q["skills"]) for id, q in found.items()] == [
            (f"shapes/Q. {n}", right, ["area"]) for n, right in zip("123", (1, 0.5, 0), strict=True)
        ]
    refused = teacher.put("b.csv", book("Ann Lee,1,0", header="Name,Square,Kite"), quiz="shapes")
    assert "do not match" in refused.text


def test_a_moodle_question_bank_is_taken_as_the_curriculum(school, tmp_path):
    (bank := tmp_path / "bank.xml").write_text(
        '<quiz><question type="truefalse"><name><text>Nine</text></name>'
        "<questiontext><text>Nine is prime</text></questiontext>"
        '<answer fraction="0"><text>true</text></answer>'
        '<answer fraction="100"><text>false</text></answer></question></quiz>'
    )
    sent = school.request("POST", "curriculum", query={"file": "b.xml"}, content=bank.read_bytes())
    assert sent.status_code == 204
    stored = SchoolLists.read(curriculum=school.folder / CURRICULUM_FILE).curriculum
    assert stored.questions and stored == SchoolLists.read(curriculum=bank).curriculum


def test_moodles_responses_are_read_with_its_grades(school):
    for kind in "responses", "grades":
        name = f"M7-Fractions-{kind}.csv"
        school.send(name, (GRADEBOOKS / name).read_bytes(), "7A")
    (id,) = school.waiting()
    done(school.on_file(id, "add", "7A"))
    assert any(each["responses"] for each in school.questions("7A").values())


@pytest.mark.parametrize("name", ["class-case", "name-surname", "upper-case-ids"])
def test_a_roster_gives_names_and_classes_to_a_mark_books_students(school, name):
    school.put("marks.csv", (SAMPLES / "wide-markbook.csv").read_bytes())
    id = school.send("list.csv", (GRADEBOOKS / f"roster-{name}.csv").read_bytes())
    assert "looks like a class list" in text_of(school.get("files"))
    done(school.on_file(id, "add"))
    found = school.get("v1/students").json()["items"]
    assert [each["student"] for each in found] == ["p0", "p1", "p2", "p3"]
    assert all(each["name"] and len(each["classes"]) == 1 for each in found)


def test_bad_files_names_and_options_are_refused_and_leave_nothing(school, monkeypatch):
    monkeypatch.setattr(upload_reading, "MOST_UNPACKED_BYTES", 1000)
    for name, content, query, reason in (
        ("a.csv", b"", {}, "a.csv"),
        ("a.xlsx", b"PK\3\4nonsense", {}, "a.xlsx"),
        ("a.csv.gz", gzip.compress(WEEK_1 * 100), {}, "unpacks"),
        ("..\\a.csv", WEEK_1, {}, "rename"),
        ("a" * 200, WEEK_1, {}, "shorten"),
        ("a.csv", WEEK_1, {"options": '{"key_file": "site.toml"}'}, "cannot give"),
        ("a.csv", WEEK_1, {"options": "["}, "not JSON"),
        ("a.csv", WEEK_1, {"quiz": "none"}, "no quiz"),
    ):
        reply = school.put(name, content, "7A", **query)
        assert reply.status_code == 422 and reason in reply.text and "/site" not in reply.text
    assert school.put("a.csv", bytes(upload_reading.MOST_FILE_BYTES + 1)).status_code == 413
    assert not school.files() and not [*(school.folder / ".reading").iterdir()]


def zipped(folder):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for path in folder.iterdir():
            archive.write(path, path.name)
    return packed.getvalue()


FORM_KEY = "question,key\nA square has four sides,true\nNine is prime,F\nTen is odd,False\n"
# For a file about which the reader asks: the choice to click, and the students and answers.
ASKED = {
    "row-per-skill.csv": (0, 4, 12),
    "code-2-means-dont-know.csv": (0, 4, 12),
    "long-no-header.csv": (0, 4, 12),
    "totals-after-marks.csv": (0, 4, 12),
    "M7 Grades.csv": (0, 12, 21),
    "ednet-kt1.zip": (0, 4, 12),
    "forms-linked-sheet.csv": (0, 4, 12),
}
REASONS = {
    "moodle-responses-de.csv": "Grades report",
    "M7-Fractions-responses.csv": "Grades report",
    "M7-Fractions-completestats.csv": "Grades report",
    "questions.xml": "curriculum",
    "roster-class-case.csv": "looks like a class list",
    "roster-name-surname.csv": "looks like a class list",
    "roster-upper-case-ids.csv": "looks like a class list",
}


@pytest.mark.skipif(not CASES.is_dir(), reason="needs the shared cases")
def test_every_case_ends_in_its_right_table_or_in_a_reason(school):
    for number, path in enumerate(sorted(CASES.glob("*/*"))):
        name, room = path.name + ".zip" * path.is_dir(), f"class {number}"
        teacher = school.colleague(room, room)
        id = teacher.send(name, zipped(path) if path.is_dir() else path.read_bytes())
        said = text_of(teacher.get("files"))
        assert not re.search(r"--\w|`|\.reading", said), said
        if name in REASONS:
            assert REASONS[name] in said, said
            continue
        if name in ASKED:
            with pytest.raises(InputError):
                data.read(path)
            choice, *expected = ASKED[name]
            key = teacher.send("key.csv", FORM_KEY) if "forms" in name else ""
            teacher.on_file(id, "reply", choice=choice, value=key)
        else:
            frame = data.read(path).frame
            expected = [frame["student"].nunique(), len(frame)]
        done(teacher.on_file(id, "add", room))
        marks = teacher.marks(room).values()
        students = teacher.get("v1/classes").json()["items"][0]["students"]
        assert [students, teacher.get("v1/files").json()["items"][0]["answers"]] == expected, name
        if name not in ASKED and len(marks) == students:
            assert "".join(marks).count("1") == frame["correct"].sum(), name
        for page in "class", "lesson", "questions", "skills", "class-list", "changes", "files":
            assert teacher.get(page, room).status_code == 200, (name, page)
