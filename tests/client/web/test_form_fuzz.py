"""The pages' own requests, which the API's description does not list, with odd input."""

import os
import re
from collections import Counter
from random import Random

import pytest

from fedtutor_client.answers.training_data import load_attempts
from fedtutor_client.folder import SiteHome
from tests.support.teaching import book, done, opened_school

REQUESTS = 25 * int(os.environ.get("FEDTUTOR_FUZZ_EXAMPLES", 12))
ACTIONS = {
    "edit": "tag,leave out,word,correct key,dismiss,note,merge,remove,enrol,undo,put back,delete",
    "files": "add,add,add all,drop,reply,reply,ask again,read as told,describe",
    "school": "make link,end link,find,export,erase,drop curriculum,back up",
}
LETTERS = book("KEY,A,B,C", "Ann Lee,A,D,C", "Bob Ray,B,D,C", "Cy Young,A,B,A")
FILES = [
    LETTERS,
    book("Ann Lee,1,2,1", "Zed Quill,0,1,2"),
    book("Ann Lee,10,7,4", "z@s.org,3,8,9"),
    book("z@s.org,p,spoilt,1,7B", header="student_id,problem_id,skill,correct,class"),
    book("z@s.org,spoilt,1,2026-01-05", header="student_id,skill,correct,timestamp"),
    book("z@s.org,Spoilt,7B", header="student_id,name,class"),
    b"[skills.area]",
    b"PK\3\4",
    b"\x1f\x8b\xff",
    b"",
]
TEXTS = ["", " ", "0", "10", "-1", "1e999", "nan", "yes", "<b>", "\0", "\x1e", "a/b", "../x", "=1"]
TEXTS += ["é" * 3000, "7B", "z@s.org", "z@s.org;Spoilt", "Q1", "Name", "Ann", "cp1251", "{0}", "%s"]


def odd_request(person, rng, foreign):
    """Its ids are real ones, of the person's own class or `foreign`."""
    path = rng.choice([*["edit", "files"] * 4, *["upload"] * 2, "school", "curriculum"])
    room = rng.choice(["7A"] * 12 + ["7B", "", "\0"])
    if path not in ACTIONS:
        name = rng.choice(
            [*["a.csv", "week 1.csv"] * 4, "a.xlsx", "a.zip", "a.toml", rng.choice(TEXTS)]
        )
        return person.request("POST", path, room, {"file": name}, content=rng.choice(FILES))
    ids = [*sorted(person.waiting()), *foreign[:1]]
    if path != "files":
        shown = person.get("changes", "7A").text + person.get("v1/files").text
        ids = [*re.findall(r'"([0-9a-f]{24})"', shown), *foreign]
    students = [*person.keys("7A").values(), foreign[-1]]
    form = {"action": rng.choice(ACTIONS[path].split(",")), "id": rng.choice(ids), "class": room}
    form |= {name: rng.choice(students) for name in ("student", "kept", "other")}
    form |= {"problem": rng.choice(["week 1/Q. 1", "week 1/Q. 2", "a/Q. 1", "p", ""])}
    form |= {"choice": rng.choice("012"), "sure": "yes"}
    odd = [
        "title",
        "quiz",
        "same_students",
        "questions",
        "max_score",
        "header_row",
        "sheet",
        "score",
    ]
    for name in "text", "skills", "value", "name", "new_classes", rng.choice(odd):
        form[name] = rng.choice(TEXTS)
    back = {"back": rng.choice(["", "student", "question", "files", "all files", "//x"])}
    return person.request("POST", path, room, back, data=form)


@pytest.mark.slow
def test_no_form_or_file_breaks_a_page_or_lets_a_teacher_reach_another_class(tmp_path):
    rng, statuses = Random(REQUESTS), Counter()
    with opened_school(tmp_path) as school:
        teacher, other = school.colleague("Kim", "7A"), school.colleague("Max", "7B")
        header = "student_id,name,problem_id,skill,correct"
        file = school.put("theirs.csv", book("z@s.org,Hidden Name,p,area,0", header=header), "7B")
        key = other.keys("7B")["Hidden Name"]
        note = done(other.edit("7B", "note", student=key, text="Hidden note"))
        foreign = [other.send("theirs.csv", LETTERS), file.json()["id"], note, key]
        teacher.put("week 1.csv", LETTERS)

        def theirs():
            questions = [
                (q["name"], q["skills"], q["right"]) for q in other.questions("7B").values()
            ]
            return other.marks("7B"), questions, other.files(), other.waiting(), other.keys("7B")

        before = theirs()
        for _ in range(REQUESTS):
            reply = odd_request(teacher, rng, foreign)
            statuses[reply.status_code] += 1
            assert reply.status_code < 500 and "Hidden" not in reply.text, reply.history or reply
        assert theirs() == before and teacher.get("v1/students/z@s.org/answers").status_code == 403
        assert statuses[200] > REQUESTS / 5 and statuses.keys() >= {403, 404, 422}
        for _ in range(REQUESTS // 2):
            assert odd_request(school, rng, foreign).status_code < 500
        for room in school.get("v1/classes").json()["items"]:
            for page in "class", "lesson", "questions", "skills", "class-list", "changes", "files":
                assert school.get(page, room["name"]).status_code == 200
        load_attempts(SiteHome(tmp_path))
