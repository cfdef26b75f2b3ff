"""What changed, what to go over, and the small groups."""

from statistics import fmean

import pytest

from fedtutor_client.tutoring.classes.lesson import suggest_lesson
from fedtutor_client.tutoring.types import Level
from fedtutor_common.errors import InputError
from tests.support.classes import WEEK, quizzes, room_of, school_of


def test_the_week_is_the_latest_and_stands_beside_the_one_before():
    frame = quizzes(30, 3).assign(skills="sums")
    last = frame["assignment"] == "Quiz 3"
    frame.loc[last & (frame["student"] < "s10"), "correct"] = False
    found = suggest_lesson(room_of(school_of(frame)))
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
    found = suggest_lesson(room, "Quiz 2")
    assert found.go_over[0].problem == "q12" and found.changes[0].before is None
    assert {each.assignment for each in found.go_over} == {"Quiz 2"}
    assert "q11" not in [each.problem for each in found.go_over]
    with pytest.raises(InputError, match="assignment of that name"):
        suggest_lesson(room, "Quiz 9")


def test_everyone_in_a_group_has_its_gap_and_nobody_is_in_two():
    room = room_of(school_of(quizzes(60, spread=1.2)))
    found, members = (
        suggest_lesson(room).groups,
        {member.student: member for member in room.members},
    )
    students = [student for group in found for student in group.students]
    assert len(found) > 1 and len(students) == len(set(students))
    levels = {members[s].skills[group.skill].level for group in found for s in group.students}
    assert levels == {Level.STRUGGLING}
    for group in found:
        struggling = sum(each.level == Level.STRUGGLING for each in room.skills[group.skill])
        assert len(group.students) + group.others == struggling


def test_a_week_counts_only_its_own_answers_and_groups_nobody_who_has_left():
    frame = quizzes(40, 3).assign(skills="sums")
    has_left = frame["student"] < "s10"
    frame.loc[has_left, "time"] -= 10 * WEEK
    frame.loc[has_left | (frame["student"] < "s13"), "correct"] = False
    frame.loc[frame["problem"] == "q25", "correct"] = frame["student"] >= "s31"
    found = suggest_lesson(room_of(school_of(frame)))
    hardest = found.go_over[0]
    assert (hardest.problem, hardest.students, hardest.right) == ("q25", 30, 0.3)
    assert {"s10", "s11", "s12"} <= {*found.groups[0].students}
    assert min(found.groups[0].students) == "s10"


def test_a_question_is_gone_over_where_each_student_meets_few_of_a_large_bank():
    frame = quizzes(240, 1)
    number = frame["student"].str[1:].astype(int)
    frame.loc[frame["problem"] == "q3", "correct"] = number >= 180
    frame["problem"] += "-" + (number % 12).astype(str)
    hardest = suggest_lesson(room_of(school_of(frame))).go_over[0]
    assert hardest.problem.startswith("q3-") and hardest.students == 20


def test_a_question_is_gone_over_when_many_come_to_it_after_most():
    frame = quizzes(90, 1)
    is_late = frame["student"] < "s25"
    frame.loc[is_late, "time"] += WEEK
    frame.loc[is_late & (frame["problem"] == "q3"), "correct"] = False
    hardest = suggest_lesson(room_of(school_of(frame))).go_over[0]
    assert (hardest.problem, hardest.students, hardest.right) == ("q3", 25, 0)


def test_students_with_too_few_answers_for_a_level_are_counted():
    (change,) = suggest_lesson(room_of(school_of(quizzes(20, 1).query("problem == 'q0'")))).changes
    assert (change.undecided, change.mastered, change.struggling) == (20, 0, 0)


def test_a_change_is_from_the_levels_before_the_period_to_those_after_it():
    frame = quizzes(30, 3).assign(skills="sums")
    room = room_of(school_of(frame))
    second, third = (suggest_lesson(room, name).changes[0] for name in ("Quiz 2", "Quiz 3"))
    assert second.after == third.before
    assert third.after == pytest.approx(fmean(each.chance for each in room.skills["sums"]))
