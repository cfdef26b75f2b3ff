"""Who is listed, why, and who is not."""

import time

import pandas as pd
import pytest

from fedtutor import School
from fedtutor_client.tutoring.classes import seen
from fedtutor_client.tutoring.classes.attention import Concern
from fedtutor_client.tutoring.course.lists import SchoolLists
from fedtutor_client.tutoring.types import Move
from tests.support.classes import MONDAY, WEEK, quizzes, room_of, school_of, submissions
from tests.support.tutoring import holding


def listed(frame, **options):
    found = school_of(frame, **options).attention()
    return {a.student: dict(zip(a.concerns, a.reasons, strict=True)) for a in found if a.listed}


def without(frame, student, *weeks):
    gone = frame["assignment"].isin([f"Quiz {week}" for week in weeks])
    return frame[~(gone & (frame["student"] == student))]


def test_at_most_one_in_six_are_listed_and_a_student_at_6_of_80_is_first():
    frame = quizzes(90, spread=1.0)
    frame.loc[frame["student"] == "s50", "correct"] = [number % 14 == 0 for number in range(80)]
    found = listed(frame)
    assert len(found) == 15 and next(iter(found)) == "s50"
    others = frame["correct"][frame["student"] != "s50"].mean()
    assert found["s50"][Concern.FAILING] == (
        "Got 6 of 80 right at the first try (8%), up to 21 Oct 2024. "
        f"Others get {others:.0%} of the same ones."
    )


def test_one_who_gets_most_right_in_a_strong_class_is_behind_and_not_failing():
    frame = quizzes(30, spread=0).assign(correct=True)
    frame.loc[frame["student"] == "s05", "correct"] = [number % 4 > 0 for number in range(80)]
    assert listed(frame)["s05"].keys() == {Concern.BEHIND}


def test_one_who_finished_early_and_skipped_one_quiz_has_not_stopped():
    frame = without(quizzes(20, 12, spread=0), "s05", 3)
    frame.loc[frame["student"] == "s05", "time"] = MONDAY
    assert not any(Concern.STOPPED in each.concerns for each in school_of(frame).attention())


def test_nobody_is_sent_to_another_course_of_the_school():
    maths, french = without(quizzes(20, 3), "s19", 3), quizzes(20, 2)
    for column in "student", "problem", "assignment":
        french[column] = "French " + french[column]
    school = school_of(pd.concat([maths, french]))

    def offered(student):
        return {step.name for step in school.recommend(student, 9) if step.move == Move.START}

    assert offered("s19") == {"Quiz 3"} and len(offered("newcomer")) == 5


def test_few_are_listed_where_all_are_alike():
    assert len(listed(quizzes(90, spread=0))) <= 3


def test_missed_quizzes_are_raised_even_for_a_good_student():
    found = listed(without(without(quizzes(spread=1.2), "s50", 4, 5, 6, 7, 8), "s40", 1, 3, 4, 6))
    assert found["s50"] == {
        Concern.STOPPED: "Has not answered since 16 Sep 2024, and has missed 5 of the 8 "
        "assignments that most of the class has begun (Quiz 4, Quiz 5, Quiz 6 and 2 more)."
    }
    assert found["s40"].keys() == {Concern.BEHIND}


def test_stopping_shows_without_times_too():
    frame = without(quizzes(spread=0), "s50", 6, 7, 8).drop(columns="time")
    assert Concern.STOPPED in listed(frame)["s50"]


def test_one_absence_a_holiday_and_finishing_early_raise_nothing():
    frame = without(quizzes(spread=0), "s50", 8)
    frame.loc[frame["time"] > MONDAY + 3 * WEEK, "time"] += 6 * WEEK
    frame.loc[frame["student"] == "s40", "time"] = MONDAY
    concerns = {concern for each in school_of(frame).attention() for concern in each.concerns}
    assert Concern.STOPPED not in concerns


def test_a_sudden_fall_and_being_stuck_on_one_topic_are_told_apart_from_failing():
    frame = quizzes(spread=0)
    frame.loc[frame["student"] == "s50", "correct"] = [number < 68 for number in range(80)]
    found = listed(frame)["s50"]
    assert found[Concern.BEHIND].startswith(
        "Got 3 of the last 15 right, up to 21 Oct 2024. That is down from 100%"
    )
    assert found[Concern.STUCK].startswith("Got none of the last 8 on Quiz 8 right")
    assert Concern.FAILING not in found


def test_a_student_on_the_roster_who_has_never_answered_is_listed():
    frame = quizzes(12, spread=0)
    roster = tuple((student, "7b") for student in [*frame["student"].unique(), "absent"])
    assert Concern.STOPPED in listed(frame, lists=SchoolLists(classes=roster))["absent"]


def test_many_tries_are_a_concern_only_while_the_exercise_is_unsolved():
    quick = {f"s{number}": [("x", 0.5), ("y", 1)] for number in range(10)}
    frame = submissions(stuck=[("x", 0.5)] * 9, slow=[("x", 0.5)] * 30 + [("y", 1)], **quick)
    reason = "None of the last 8 submissions on Expressions passed."
    assert listed(frame) == {"stuck": {Concern.STUCK: reason}}


def test_the_list_and_the_alerts_agree_on_who_is_stuck():
    school = school_of(quizzes(spread=1.5))
    ranked = {each.student for each in school.attention() if Concern.STUCK in each.concerns}
    assert (
        ranked == {s for s in school.students() if any(a.recent for a in school.alerts(s))} != set()
    )


def test_whoever_has_done_nothing_for_three_weeks_is_away_and_not_said_to_be_slipping():
    frame = quizzes(30, spread=0)
    frame.loc[frame["student"] == "s05", "correct"] = [number < 68 for number in range(80)]
    frame.loc[frame["student"] < "s20", "time"] -= 3 * WEEK  # Most have finished.
    ranked = {each.student: each for each in school_of(frame).attention()}
    away = {
        s for s, each in ranked.items() if "Has not answered since 30 Sep 2024." in each.reasons
    }
    assert away == {f"s{number:02}" for number in range(20)}
    assert ranked["s05"].concerns == (Concern.AWAY,) and not ranked["s05"].listed


def test_the_next_step_is_the_earliest_work_not_begun():
    frame = without(quizzes(20, 4), "s19", 2, 3, 4)
    frame["assignment"] = frame["assignment"].replace({"Quiz 2": "Zebras", "Quiz 3": "Ants"})
    steps = school_of(frame).recommend("s19", 9)
    assert [step.name for step in steps if step.move == Move.START] == ["Zebras", "Ants", "Quiz 4"]


def test_classes_that_are_asked_for_together_get_the_lists_that_each_gets_alone():
    frame = without(without(quizzes(spread=1.2), "s50", 4, 5, 6, 7, 8), "s10", 1, 3, 4, 6)
    frame.loc[frame["student"] < "s20", "time"] -= 20 * WEEK  # Each class has its own "now".
    frame.loc[frame["student"] == "s15", "correct"] = [number < 68 for number in range(80)]
    school, students = school_of(frame), frame["student"].unique().tolist()
    classes = {"a": students[:20], "b": [*students[20:], "absent"], "c": students[40:], "d": []}
    alone = {each for name, own in classes.items() for each in school.attention({name: own})}
    assert set(school.attention(classes)) == alone
    assert {concern for each in alone for concern in each.concerns} | {Concern.AWAY} == set(Concern)


def test_a_mark_of_seen_is_kept_for_a_week_without_the_id(tmp_path, monkeypatch):
    def marked(school):
        return [each.student for each in school.attention() if each.seen]

    frame = quizzes(12, 1).replace({"s00": "jane-smith"})
    with school_of(frame, folder=tmp_path) as school:
        for student in "jane-smith", "s01", "s02":
            school.seen.mark(student, "")
        school.seen.mark("s01", "", seen=False)
        school.erase("s02")
    with school_of(frame, folder=tmp_path) as school:
        assert marked(school) == ["jane-smith"] and not school.seen.of("s02")
        assert not holding(tmp_path, "jane-smith")
        later = time.time() + seen.SEEN_SECONDS + 1
        monkeypatch.setattr(seen.time, "time", lambda: later)
        assert marked(school) == []


@pytest.mark.parametrize(
    "frame",
    [
        quizzes(1, 1),
        quizzes(6, 1)[["student", "problem", "correct"]],
        quizzes(6, 2).rename(columns={"assignment": "skills"}).drop(columns="problem"),
        pd.concat([quizzes(6, 2), quizzes(6, 1).assign(time=None, assignment=None)]),
    ],
    ids=["one student", "bare", "skills alone", "blanks"],
)
def test_thin_exports_give_a_list_and_findings(frame):
    room = room_of(school_of(frame))
    assert len(room.attention) == frame["student"].nunique() and len(room.listed) <= 1
    assert all(0 < finding.share <= 1 for finding in room.findings)
    assert School(None).attention() == School(None).questions() == []


def test_risk_tells_apart_programmers_who_all_solve_in_the_end():
    def term(name, misses):
        own = [("x", 0.5)] * misses + [("y", 1)]
        return pd.concat(submissions(**{name: own}).assign(problem=f"p{n}") for n in range(8))

    frames = [term(f"s{number}", number % 2) for number in range(10)]
    never = term("never", 5).assign(correct=False, score=0.5)
    ranked = school_of(pd.concat([*frames, term("slow", 5), never])).attention()
    assert [each.student for each in ranked[:2]] == ["never", "slow"]
    risk = {each.student: each.risk for each in ranked}
    assert risk["never"] > risk["slow"] > risk["s1"] > 5 * risk["s0"]
