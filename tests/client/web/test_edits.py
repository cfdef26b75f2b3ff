"""A teacher's changes: what they do, whom they reach, and how erasure and backups reach them."""

import io
import re
import shutil
from functools import partial
from unittest.mock import Mock

import pytest

from fedtutor_client.answers.edit_log import EditLog
from fedtutor_client.answers.training_data import load_attempts
from fedtutor_client.backup import SITE
from fedtutor_client.folder import PAGE_TOKEN_FILE, SiteHome
from fedtutor_client.web import service
from fedtutor_common.runtime import backups
from tests.support.teaching import Person, book, done, opened_school, text_of
from tests.support.tutoring import holding

pytestmark = pytest.mark.slow

LETTERS = book("KEY,A,B,C", "Ann Lee,A,D,C", "Bob Ray,B,D,C", "Cy Young,A,B,A")
MARKS = {"Ann Lee": "101", "Bob Ray": "001", "Cy Young": "110"}


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(service, "gc", Mock())  # Collecting takes most of a start.
    monkeypatch.setattr(service, "FILE_POLL_SECONDS", 0.02)


@pytest.fixture
def school(tmp_path):
    with opened_school(tmp_path / "site") as head:
        yield head


@pytest.fixture
def teacher(school):
    teacher = school.colleague("Kim", "7A")
    teacher.put("week 1.csv", LETTERS).raise_for_status()
    return teacher


def trained_on(person):
    return load_attempts(SiteHome(person.folder))


def post(school, student, room, **more):
    answer = {"id": "1", "student": student, "correct": True, "problem": "p", "class": room}
    school.request("POST", "v1/answers", json=answer | more).raise_for_status()


def test_changes_to_questions_outlast_a_new_copy_reach_training_and_can_be_undone(teacher):
    one, two, three = teacher.questions("7A")
    before = teacher.questions("7A"), trained_on(teacher).frame
    made = [
        done(teacher.edit("7A", "tag", problem=[one, two], skills="Area; <b>Angles")),
        done(teacher.edit("7A", "word", problem=one, text="Which is <i>larger?")),
        done(teacher.edit("7A", "correct key", problem=two, text="d")),
        done(teacher.edit("7A", "leave out", problem=three)),
    ]
    teacher.put("week 1.csv", LETTERS + b"Di Fox,A,D,C\n")
    assert teacher.marks("7A") == {
        "Ann Lee": "11",
        "Bob Ray": "01",
        "Cy Young": "10",
        "Di Fox": "11",
    }
    found, table = teacher.questions("7A"), trained_on(teacher)
    assert [(q["skills"], q["right"]) for q in found.values()] == [
        (["<b>Angles", "Area"], 0.75)
    ] * 2
    assert found[one]["name"].startswith("Which is") and found[two]["key"] == "d"
    assert (table.skills, len(table.frame), table.frame["correct"].sum()) == (
        ["<b>Angles", "Area"],
        8,
        6,
    )
    assert [*table.wording.values()] == ["Which is <i>larger?"]
    for page in "skills", "changes", "class":
        assert not re.search("<b>Angles|<i>larger", teacher.get(page, "7A").text)
    teacher.put("week 1.csv", LETTERS)
    for id in made:
        done(teacher.edit("7A", "undo", id=id))
    assert teacher.questions("7A") == before[0] and trained_on(teacher).frame.equals(before[1])


def test_changes_also_apply_to_answers_that_a_platform_sends_before_and_after(school):
    post(school, "s1", "7A", response="B", skills=["old"])
    post(school, "s1", "7A", id="2", problem="q")
    done(school.edit("7A", "correct key", problem="p", text="C"))
    done(school.edit("7A", "tag", problem="p", skills="new"))
    done(school.edit("7A", "leave out", problem="q"))
    post(school, "s2", "7A", response="C", correct=False, skills=["old"])
    post(school, "s2", "7A", id="2", problem="q")
    assert [(id, q["skills"], q["right"]) for id, q in school.questions("7A").items()] == [
        ("p", ["new"], 0.5)
    ]
    assert school.marks("7A") == {"s1": "0", "s2": "1"}
    frame = trained_on(school).frame
    assert frame[["correct", "skills"]].to_numpy().tolist() == [[False, "new"], [True, "new"]]


def test_a_dismissed_flag_goes_and_marks_alone_cannot_be_marked_again(school):
    school.put("quiz.csv", book(*(f"Pupil {n},{n % 2},1,0" for n in range(30))), "7A")
    assert school.questions("7A")["quiz/Q. 3"]["flags"]
    assert "dismiss the flag" in school.get("question", "7A", problem="quiz/Q. 3").text
    refused = school.edit("7A", "correct key", problem="quiz/Q. 3", text="B")
    assert refused.status_code == 422 and "corrected copy" in refused.text
    id = done(school.edit("7A", "dismiss", problem="quiz/Q. 3"))
    assert not school.questions("7A")["quiz/Q. 3"]["flags"]
    done(school.edit("7A", "undo", id=id))
    assert school.questions("7A")["quiz/Q. 3"]["flags"]


def test_two_spellings_are_offered_for_merging_and_stay_one_in_later_files(teacher):
    teacher.put("week 2.csv", book("Anne Lee,1,1,0", "bob ray,0,1,0"))
    assert "Merge Anne Lee into Ann Lee" in text_of(teacher.get("class-list", "7A"))
    keys = teacher.keys("7A")
    id = done(teacher.edit("7A", "merge", kept=keys["Ann Lee"], other=keys["Anne Lee"]))
    teacher.put("week 3.csv", book("Anne Lee,0,0,1"))
    assert teacher.marks("7A") == MARKS | {"Ann Lee": "101110001", "Bob Ray": "001010"}
    assert len(trained_on(teacher).ids("student")) == 3
    done(teacher.edit("7A", "undo", id=id))
    assert teacher.marks("7A")["Ann Lee"] == "101" and len(teacher.marks("7A")) == 4


def test_merged_spellings_keep_the_order_of_the_term_and_bring_no_progress(teacher):
    teacher.put("week 2.csv", book("Anne Lee,1,1,0", "Bob Ray,0,1,0", "Cy Young,0,0,0"))
    teacher.put("week 3.csv", book("Ann Lee,0,0,0", "Bob Ray,0,1,1", "Cy Young,1,0,0"))
    keys = teacher.keys("7A")
    done(teacher.edit("7A", "note", student=keys["Ann Lee"], text="Talked"))
    done(teacher.edit("7A", "merge", kept=keys["Ann Lee"], other=keys["Anne Lee"]))
    assert teacher.marks("7A")["Ann Lee"] == "101" + "110" + "000"
    assert "No answers since then" in text_of(teacher.get("student", "7A", key=keys["Ann Lee"]))


@pytest.mark.parametrize("header", ["Name,Q1,Q2,Q3", "Name,Q4,Q5,Q6"])
def test_two_teachers_quizzes_of_one_name_are_two_topics(school, teacher, header):
    other = school.colleague("Max", "7B")
    for marks in "1,0,1", "1,1,0":
        other.put("week 1.csv", book(f"Zed Quill,{marks}", header=header)).raise_for_status()
    topics = [each["skill"] for each in school.get("v1/skills").json()["items"]]
    assert topics == ["week 1", "week 1 (7B)"]
    assert other.marks("7B") == {"Zed Quill": "110"}


def test_a_preview_counts_no_mark_that_a_corrected_key_overrides(teacher):
    done(teacher.edit("7A", "correct key", problem=[*teacher.questions("7A")][1], text="d"))
    again = LETTERS.replace(b"KEY,A,B,C", b"KEY,A,C,A")
    teacher.send("week 1.csv", again)
    assert "3 marks differ" in text_of(teacher.get("files"))


def test_a_class_without_students_is_not_linked_to(school):
    page = school.colleague("Max", "7B").get("skills", "7B")
    assert page.status_code == 200 and 'href="class?' not in page.text


def test_the_class_list_outlasts_new_files_and_shows_who_has_not_worked(teacher):
    done(teacher.edit("7A", "enrol", text="Di Fox\r\n4711; Ed Moss"))
    removal = done(teacher.edit("7A", "remove", student=teacher.keys("7A")["Cy Young"]))
    teacher.put("week 2.csv", book("Ann Lee,1,1,1", "Cy Young,1,0,1", "ed moss,0,0,1"))
    teacher.put("week 3.csv", book("Ann Lee,1,0,1", "4711,1,1,0"))
    assert teacher.marks("7A") == {
        "Ann Lee": "101111101", "Bob Ray": "001", "Di Fox": "", "Ed Moss": "001110"
    }  # fmt: skip
    said = text_of(teacher.get("class", "7A")).replace(" ,", ",")
    assert "week 3 – 2 of 4 have done it. Not yet: Bob Ray, Di Fox" in said  # noqa: RUF001
    assert "two or more: Di Fox (nothing yet), Bob Ray (last: week 1)" in said
    done(teacher.edit("7A", "undo", id=removal))
    assert teacher.marks("7A")["Cy Young"] == "110"


def test_a_note_shows_how_the_student_has_done_since_and_is_hidden_with_the_names(teacher):
    key = teacher.keys("7A")["Bob Ray"]
    done(teacher.edit("7A", "note", student=key, text="Talked <b>on Monday"))
    assert "No answers since then" in text_of(teacher.get("student", "7A", key=key))
    teacher.put("week 2.csv", book("Ann Lee,1,0,0", "Bob Ray,1,1,0"))
    page = teacher.get("student", "7A", key=key)
    assert "Since then: 67% in 3 answers, where classmates got 33%" in text_of(page)
    assert "Before: 33% in 3 answers, where classmates got 67%" in text_of(page)
    assert "Talked &lt;b&gt;on" in page.text
    hidden = re.search(r'href="\?([^"]+)">Hide names', page.text)[1].replace("&amp;", "&")
    shown = teacher.client.get(f"student?{hidden}", headers=teacher.headers)
    assert shown.status_code == 200 and "Talked" not in shown.text
    assert teacher.edit("7A", "note", student=key, text="x" * 2001).status_code == 422


def test_a_chart_is_drawn_only_if_it_moves_and_a_thin_quiz_is_folded_away(school):
    header = "Name," + ",".join(f"Q{number}" for number in range(1, 25))
    rising, steady = "Ann Lee" + ",0" * 12 + ",1" * 12, "Bob Ray" + ",0,1" * 12
    school.put("long.csv", book(rising, steady, header=header), "7A")
    school.put("short.csv", book("Ann Lee,1", "Bob Ray,0", header="Name,Q1"), "7A")
    pages = [school.get("student", "7A", key=key).text for key in school.keys("7A").values()]
    assert ["The share of right answers" in page for page in pages] == [True, False]
    shown, _, folded = school.get("class", "7A").text.partition('id="thin"')
    assert 'title="long"' in shown and 'title="short"' in folded and 'title="short"' not in shown


def test_naming_another_classs_student_or_question_neither_gains_nor_changes_them(school, teacher):
    header = "student_id,name,problem_id,skill,correct,class"
    school.put(
        "b.csv",
        book("eve@s.org,Eve Hill,p,area,1,7B", "eve@s.org,Eve Hill,q,area,0,7B", header=header),
    )
    before = school.marks("7B"), school.questions("7B")["p"]["skills"], school.files()[1:]
    rows = (f"{who}@s.org,{who} Hill,p,spoilt,0,7B" for who in ("Eve", "Later"))
    teacher.put("b.csv", book(*rows, header=header)).raise_for_status()
    done(teacher.edit("7A", "enrol", text="eve@s.org; Renamed"))
    assert teacher.edit("7A", "tag", problem="p", skills="spoilt").status_code == 403
    assert teacher.edit("7A", "word", problem="p", text="spoilt").status_code == 403
    done(teacher.edit("7A", "leave out", problem="p"))
    assert teacher.edit("7A", "leave out", problem="q").status_code == 404
    assert (
        school.marks("7B"),
        school.questions("7B")["p"]["skills"],
        school.files()[1:2],
    ) == before
    post(school, "later@s.org", "7B")
    assert school.marks("7B")["later@s.org"] == "1"
    for student in "eve@s.org", "later@s.org":
        assert teacher.get(f"v1/students/{student}/answers").status_code == 403


def test_merging_does_not_keep_a_student_whom_the_school_moves(school, teacher):
    post(school, "ann@s.org", "7A", time=10**9)
    keys = teacher.keys("7A")
    merge = done(teacher.edit("7A", "merge", kept=keys["Ann Lee"], other=keys["ann@s.org"]))
    teacher.put("week 2.csv", book("Ann Lee,1,0,0"))
    assert teacher.get("v1/students/ann@s.org/answers").status_code == 200
    post(school, "ann@s.org", "7B", id="2", time=2 * 10**9 // 2 + 5)
    assert teacher.get("v1/students/ann@s.org/answers").status_code == 403
    assert (
        "Ann Lee" not in teacher.students()
        and teacher.edit("7A", "undo", id=merge).status_code == 404
    )


def test_no_request_of_a_teacher_reaches_another_class_or_the_school(school, teacher):
    other = school.colleague("Max", "7B")
    file = other.put("secret.csv", book("Zed Quill,1,0,1")).json()["id"]
    key, waiting = other.keys("7B")["Zed Quill"], other.send("waiting.csv", book("Zed Quill,1,1,1"))
    note = done(other.edit("7B", "note", student=key, text="Zed's secret"))
    own = school.put("head.csv", book("Ann Lee,1,1,0"), "7A").json()["id"]
    replies = [teacher.get(page, "7B") for page in ("files", "skills", "class-list", "changes")]
    replies += [
        teacher.get("school"),
        teacher.put("a.csv", LETTERS, "7B"),
        teacher.put("a.csv", LETTERS, ""),
        teacher.request("DELETE", "v1/files/secret.csv"),
        teacher.request("DELETE", "v1/files/secret.csv", "7B"),
        teacher.request("DELETE", "v1/files/head.csv"),
        teacher.request("DELETE", "v1/students/x"),
        teacher.request("POST", "v1/answers", json=[]),
        teacher.request("POST", "xapi/statements", json=[]),
        teacher.request("POST", "upload", "7B", {"file": "a.csv"}, content=LETTERS),
        teacher.request("POST", "curriculum", query={"file": "a.toml"}, content="[skills.a]"),
        teacher.on_file(waiting, "add", "7A"),
        teacher.on_file(teacher.send("mine.csv", LETTERS), "add", "7B"),
        teacher.edit("7A", "undo", id=own),
        *(
            teacher.on_school(act, student=key, name="Max", sure="yes")
            for act in ("erase", "export", "end link")
        ),
    ]
    for room in "7A", "7B":
        replies += [
            teacher.edit(room, act, id=id) for act in ("undo", "delete") for id in (file, note)
        ]
        replies += [teacher.edit(room, act, student=key, text="x") for act in ("note", "remove")]
        replies += [teacher.edit(room, "merge", kept=teacher.keys("7A")["Ann Lee"], other=key)]
        replies += [teacher.edit(room, "tag", problem="secret/Q. 1", skills="x")]
    assert {each.status_code for each in replies} == {403, 404}
    replies += [
        teacher.get("v1/files"),
        teacher.get("files"),
        teacher.get("class", "7A", done=note),
    ]
    replies += [teacher.get("skills", "7A")]
    assert not re.search("Zed|secret|waiting.csv", "".join(each.text for each in replies))
    assert other.marks("7B") == {"Zed Quill": "101"} and other.waiting() == {waiting}


def test_tokens_that_only_read_and_other_sites_pages_change_nothing(school, teacher):
    page_token = (school.folder / PAGE_TOKEN_FILE).read_text()
    foreign = Person(school.client, service.admin_token(school.folder), school.folder)
    foreign.headers |= {"Sec-Fetch-Site": "same-site"}
    readers = school.colleague("Old", "7A", edits=False), Person(school.client, page_token, None)
    for person in *readers, foreign, school.colleague("Sender"):
        for method, path in (
            *(("POST", path) for path in ("upload", "files", "edit", "school", "curriculum")),
            *((method, "v1/files/week 1.csv") for method in ("PUT", "DELETE")),
        ):
            assert person.request(method, path, "7A", {"file": "a.csv"}).status_code == 403
    for reader in readers:
        assert "Add files" not in reader.get("class", "7A").text
        assert {reader.get(page, "7A").status_code for page in ("files", "changes", "school")} == {
            403
        }
    assert teacher.marks("7A") == MARKS


def test_the_school_makes_and_ends_a_link_and_records_each_act(school, teacher):
    made = school.on_school("make link", name="Max", new_classes="7B; 7C", edits="yes")
    max = Person(school.client, re.search(r"\?token=([\w-]+)", made.text)[1], school.folder)
    assert max.put("a.csv", LETTERS).status_code == 422  # It must say which class.
    assert max.put("a.csv", LETTERS, "7C").status_code == 201
    assert school.on_school("make link", name="Kim", new_classes="7B").status_code == 422
    said = text_of(school.on_school("end link", name="Max"))
    assert max.get("").status_code == 401 and "in no federation" in said
    acts = "Ended the link of Max", "Added a file in 7C", "Made a link for Max to 7B, 7C"
    assert re.search(".*".join(acts), said)


def stored(folder):
    """All that the edit log has, with its tables unpacked."""
    log = EditLog(folder)
    tables = [log.answers(each) for each in log.edits("upload")]
    found = repr([log.edits(), [(t.frame.to_csv(), t.student_names) for t in tables]])
    log.close()
    return found.lower()


def test_export_and_erasure_reach_uploads_notes_and_waiting_files(school, teacher):
    header = "Email,Name,Q1,Q2"
    rows = book("zed@s.org,Zed Quill,1,0", "al@s.org,Al Best,0,1", header=header)
    other = school.colleague("Max", "7B")
    for person in teacher, other:
        person.put("quiz.csv", rows)
        person.put("quiz.csv", rows)
    done(teacher.edit("7A", "note", student=teacher.keys("7A")["Zed Quill"], text="Needs glasses"))
    teacher.send("waiting.csv", rows)
    key = re.search(r'name="student" value="(\w+)"', school.on_school("find", text="quill").text)[1]
    held = school.on_school("export", student=key).json()
    records = [held, *held["records_in_other_classes"]]
    assert [len(each["uploads"]) for each in records] == [2, 2] and "Al Best" not in str(held)
    assert [note["text"] for each in records for note in each["notes"]] == ["Needs glasses"]
    assert school.on_school("erase", student=key).status_code == 422
    assert school.request("DELETE", "v1/students/zed@s.org").json() == {"known": True}
    assert (
        not teacher.waiting()
        and "zed" not in stored(school.folder)
        and "al best" in stored(school.folder)
    )
    assert not holding(school.folder, "zed@", "Zed Quill", "glasses")
    teacher.put("later.csv", rows)
    teacher.put("by name.csv", book("Zed Quill,1,1,0", "Al Best,1,1,0"))
    assert "zed" not in stored(school.folder) and [*other.students()] == ["Al Best"]


def test_erasing_one_classs_number_one_leaves_anothers(school):
    for room in "7A", "7B":
        school.put("quiz.csv", book("1,1,0", "2,0,1", header="student_id,Q1,Q2"), room)
    school.request("DELETE", "v1/students/1").raise_for_status()
    school.put("next.csv", book("1,1,1", "2,0,0", header="student_id,Q1,Q2"), "7B")
    assert (school.marks("7A"), school.marks("7B")) == ({"2": "01"}, {"1": "1011", "2": "0100"})


def test_a_restore_keeps_later_files_and_erasures_and_a_lost_folder_comes_back(tmp_path):
    folder = tmp_path / "site"
    with opened_school(folder, back_up=partial(backups.back_up, SITE, folder)) as school:
        school.put("week 1.csv", LETTERS, "7A")
        for name in "Ann Lee", "Bob Ray":
            done(school.edit("7A", "note", student=school.keys("7A")[name], text=f"On {name}"))
        backup = school.on_school("back up").content
        school.put("week 2.csv", book("Ann Lee,1,1,0"), "7A")
        assert "was erased" in school.erase("Bob").text
    backups.restore(SITE, io.BytesIO(backup), folder)
    assert "bob" not in stored(folder) and not holding(folder, "Bob Ray")
    with opened_school(folder) as school:
        assert school.marks("7A") == {"Ann Lee": "101110", "Cy Young": "110"}
    shutil.rmtree(folder)
    backups.restore(SITE, io.BytesIO(backup), folder)
    with opened_school(folder) as school:
        assert school.marks("7A") == MARKS
        assert "On Ann Lee" in school.get("student", "7A", key=school.keys("7A")["Ann Lee"]).text
