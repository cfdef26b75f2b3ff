"""A student's chance on a skill, and its level."""

import math

import numpy as np
import pandas as pd
import pytest

from fedtutor import Answer, School
from fedtutor_client.tutoring.types import Level, Move
from tests.support.classes import MONDAY, quizzes, school_of, submissions
from tests.support.tutoring import play


@pytest.mark.parametrize(
    ("outcomes", "levels"),
    [
        ("1", {Level.TOO_LITTLE_EVIDENCE}),
        ("00", {Level.TOO_LITTLE_EVIDENCE, Level.STRUGGLING}),
        ("000", {Level.STRUGGLING}),
        ("1110000000", {Level.STRUGGLING}),
        ("0000000111", {Level.STRUGGLING, Level.PRACTISING}),
        ("1111111100", {Level.PRACTISING, Level.MASTERED}),
        ("111111", {Level.MASTERED}),
        ("0000" + "1" * 10, {Level.MASTERED}),
    ],
)
def test_levels_are_ones_that_a_teacher_would_give(outcomes, levels):
    play(school := School(None), "ann", "a", outcomes)
    assert school.mastery("ann")[0].level in levels


def test_a_hard_question_says_more_when_right_and_a_broken_one_nothing():
    frame = quizzes(60, 1)
    for problem, weakest in ("q0", "s45"), ("q1", "s05"), ("q2", "s99"):
        frame.loc[frame["problem"] == problem, "correct"] = frame["student"] >= weakest
    school = school_of(frame)
    for problem in "q0", "q1", "q2":
        school.record(Answer(id="1", student=problem, problem=problem, correct=problem != "q2"))
    hard, easy, broken, new = (school.mastery(s)[0].chance for s in ("q0", "q1", "q2", "new"))
    assert hard > easy > new and broken == pytest.approx(new, abs=0.005)


def test_a_solved_exercise_is_solved_however_many_tries_came_before_or_after():
    slow = [("x", 0.5)] * 20 + [("y", 1), ("x", 0), ("x", 0)]
    frame = submissions(slow=slow, quick=[("y", 1)])
    school = school_of(frame.assign(skills="loops"))
    assert school.mastery("slow")[0].chance == school.mastery("quick")[0].chance < 1
    alone = school_of(frame).mastery("slow")[0]
    assert (alone.chance, alone.level) == (1, Level.MASTERED)


def test_the_interval_holds_the_true_chance_about_as_often_as_it_says():
    rng = np.random.default_rng(0)
    truth = 1 / (1 + np.exp(-rng.normal(0, math.sqrt(0.9), 500)))
    student = np.repeat(np.arange(500), 8)
    right = rng.random(len(student)) < truth[student]
    school = school_of(
        pd.DataFrame({"student": student.astype(str), "skills": "a", "correct": right})
    )
    found = [school.mastery(str(number))[0] for number in range(500)]
    assert 0.8 <= np.mean([m.low <= t <= m.high for m, t in zip(found, truth, strict=True)]) < 0.98


def test_a_skill_with_much_evidence_is_not_undone_by_failures_elsewhere():
    play(school := School(None), "ann", "a", "1" * 20)
    play(school, "ann", "b", "0" * 10)
    assert [m.level for m in school.mastery("ann")] == [Level.MASTERED, Level.STRUGGLING]


def test_a_run_of_right_answers_masters_even_a_skill_that_others_find_hard():
    frame = quizzes(40, 2).assign(skills="hard")
    frame["correct"] &= np.random.default_rng(0).random(len(frame)) < 0.7
    play(school := school_of(frame), "ann", "hard", "000" + "1" * 15)
    assert school.mastery("ann")[0].level == Level.MASTERED


def test_the_first_step_of_a_student_who_struggles_on_ten_skills_is_one_of_those():
    school = School(None)
    for number in range(10):
        play(school, "ann", f"skill {number}", "01000" + "000" * (number == 9))
    for more in "", "0":
        play(school, "ann", "new", more)
        struggling = {m.skill for m in school.mastery("ann") if m.level == Level.STRUGGLING}
        step = school.recommend("ann")[0]
        assert len(struggling) == 10 and step.skill in struggling and step.move != Move.START


def test_evidence_has_its_date():
    frame = quizzes(12, 2).assign(skills="sums")
    frame.loc[frame["student"] == "s00", ["correct", "time"]] = False, MONDAY
    school = school_of(frame)
    assert [school.mastery(s)[0].last_answered for s in ("s00", "s01", "new")] == [
        "2024-09-02",
        "2024-09-09",
        None,
    ]
    assert (
        school.alerts("s00")[0].reason == "Got none of the last 8 on sums right, up to 2 Sep 2024."
    )
