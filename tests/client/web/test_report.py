"""What the saved pages say, and which of them are written."""

import re

from fedtutor_client.tutoring.classes.classroom import classrooms
from fedtutor_client.web import report
from tests.support.classes import WEEK, quizzes, school_of


def pages_of(frame, folder):
    school = school_of(frame)
    report.write(
        school, classrooms(school, school.classes(), hide_names=False), folder, hide_names=False
    )
    return {path.name: path.read_text() for path in folder.glob("*.html")}


def test_classes_share_the_question_pages_and_no_link_is_dead(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "QUESTION_PAGES_PER_REPORT", 4)
    frame = quizzes(12, 2)
    frame["class"] = (frame["student"].str[1:].astype(int) % 2).astype(str)
    frame.loc[frame["problem"] == "q7", "correct"] = False
    pages = pages_of(frame, tmp_path)
    assert 4 <= sum(name.startswith("question-") for name in pages) < 30
    assert {*re.findall(r'href="([^"]+\.html)"', "".join(pages.values()))} == pages.keys()
    for listed in pages["questions-1.html"], pages["questions-2.html"]:
        assert ">q7</a>" in listed and "--class" in listed and "Other classes" in listed


def test_of_too_many_skills_the_grid_keeps_those_that_students_struggle_with(tmp_path, monkeypatch):
    monkeypatch.setattr("fedtutor_client.web.pages.MOST_COLUMNS", 2)
    frame = quizzes(8, 2).query("assignment == 'Quiz 1' or student < 's05'")
    is_late = frame["assignment"] == "Quiz 2"
    frame = frame.assign(skills=frame["problem"].mask(is_late, "Joins"), correct=~is_late)
    assert '<th scope="col" title="Joins">' in pages_of(frame, tmp_path)["index.html"]


def test_the_pages_leave_out_what_says_nothing(tmp_path):
    frame = quizzes(6, 2).assign(skills="1")
    frame.loc[frame["assignment"] == "Quiz 1", "time"] -= WEEK
    frame.loc[frame["student"] == "s00", "correct"] = False
    pages = pages_of(frame, tmp_path)
    assert "The week before, nobody answered." in pages["lesson-1-0.html"]
    assert "Tries" not in pages["questions-1.html"] and "--class" not in pages["questions-1.html"]
    assert pages["questions-1.html"].count("Skill 1") == 20
    assert "Beside others" not in pages["question-1-1.html"]
    assert "Skills mastered" not in pages["student-1.html"]
