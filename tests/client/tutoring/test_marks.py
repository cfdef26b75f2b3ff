"""Partial marks count, and the advice speaks of marks where there are marks."""

from pathlib import Path

import pytest
from typer.testing import CliRunner

from fedtutor import School
from fedtutor.cli import teach
from fedtutor_client.tutoring.classes.lesson import suggest_lesson
from fedtutor_client.tutoring.types import Level
from fedtutor_client.web import report
from tests.support.classes import quizzes, room_of, school_of

GRADEBOOKS = Path(__file__).parent / "gradebooks"


@pytest.fixture(scope="module")
def out_of_ten():
    return School.open(None, GRADEBOOKS / "marks-out-of-ten.csv")


def test_in_a_mark_book_out_of_ten_the_three_weakest_are_listed(out_of_ten):
    listed = {each.student: each.reasons[0] for each in out_of_ten.attention() if each.listed}
    assert listed.keys() == {"p00", "p01", "p02"}
    assert listed["p00"] == "Got 12% of the marks on 6 questions. Others get 68% on the same ones."
    assert not any(each.flags for each in out_of_ten.questions())
    levels = {student: out_of_ten.mastery(student)[0].level for student in out_of_ten.students()}
    assert {s for s, level in levels.items() if level == Level.STRUGGLING} == listed.keys()


def test_the_pages_speak_of_marks(out_of_ten, tmp_path):
    room = room_of(out_of_ten)
    report.write(out_of_ten, [room], tmp_path, hide_names=False)
    for name, words in {
        "index": "expected mark on a usual question",
        "student-1": "12% of the marks in 6 answers",
        "questions-1": "Mean mark",
        "question-1-1": "of the marks at first",
        "lesson-1-0": "65% of the marks",
    }.items():
        assert words in (tmp_path / f"{name}.html").read_text()
    assert not suggest_lesson(room).go_over


def test_the_commands_speak_of_marks():
    path = str(GRADEBOOKS / "marks-out-of-ten.csv")
    predicted = CliRunner().invoke(teach.app, ["predict", path, "--student", "p00"]).stdout
    assert "Marks  Answers" in predicted and "12%        6" in predicted
    assert "Mark  Full marks" in CliRunner().invoke(teach.app, ["questions", path]).stdout


def test_a_student_with_nine_tenths_on_everything_is_not_listed():
    school = School.open(None, GRADEBOOKS / "moodle-penalty-grades.csv")
    assert [each.student for each in school.attention() if each.reasons] == ["s1@example.org"]
    assert school.mastery("s0@example.org")[0].level == Level.MASTERED


def test_seven_out_of_ten_is_evidence_of_seventy_percent():
    frame = quizzes(30, 3).assign(skills="sums")
    frame["score"] = frame["correct"].astype(float).mask(frame["student"] == "s00", 0.7)
    (found,) = school_of(frame.assign(correct=frame["score"] == 1)).mastery("s00")
    assert (found.right, found.mark) == (0, pytest.approx(0.7))
    assert found.chance == pytest.approx(0.7, abs=0.03)


def test_on_a_short_quiz_of_coin_tosses_the_thirds_do_alike():
    found = School.open(None, GRADEBOOKS / "short-quiz-strong-weak.csv").questions()
    assert len(found) == 3 and all(abs(each.strong - each.weak) < 0.1 for each in found)
