"""What changed, what to go over, and the small groups."""

import pytest

from fedtutor_client.tutoring.lesson import lesson
from fedtutor_client.tutoring.types import Level
from fedtutor_common.errors import InputError
from tests.support.classes import quizzes, room_of, school_of


def test_the_week_is_the_latest_and_stands_beside_the_one_before():
    frame = quizzes(30, 3).assign(skills="sums")
    last = frame["assignment"] == "Quiz 3"
    frame.loc[last & (frame["student"] < "s10"), "correct"] = False
    found = lesson(room_of(school_of(frame)))
    assert found.period == "The week to 16 Sep 2024"
    assert (found.activity.answers, found.activity.right) == (300, frame["correct"][last].sum())
    assert found.previous.right == frame["correct"][frame["assignment"] == "Quiz 2"].sum()
    (change,) = found.changes
    assert change.after < change.before and change.struggling >= 10 and change.newly_struggling
    assert len(found.groups[0].students) == 6 and max(found.groups[0].students) < "s10"


def test_the_hardest_sound_questions_of_an_assignment_are_gone_over():
    frame = quizzes(40, 3)
    frame.loc[frame["problem"] == "q11", "correct"] = False
    frame.loc[frame["problem"] == "q12", "correct"] = frame["student"] >= "s30"
    room = room_of(school_of(frame))
    found = lesson(room, "Quiz 2")
    assert found.go_over[0].problem == "q12" and found.changes[0].before is None
    assert {each.assignment for each in found.go_over} == {"Quiz 2"}
    assert "q11" not in [each.problem for each in found.go_over]
    with pytest.raises(InputError, match="assignment of that name"):
        lesson(room, "Quiz 9")


def test_everyone_in_a_group_has_its_gap_and_nobody_is_in_two():
    room = room_of(school_of(quizzes(60, spread=1.2)))
    found, members = lesson(room).groups, {member.student: member for member in room.members}
    students = [student for group in found for student in group.students]
    assert len(found) > 1 and len(students) == len(set(students))
    levels = {members[s].skills[group.skill].level for group in found for s in group.students}
    assert levels == {Level.STRUGGLING}
