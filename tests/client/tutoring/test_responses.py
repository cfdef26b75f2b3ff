"""What students put, wrong keys, a quiz's reliability, and the class beside other schools."""

import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fedtutor import Answer, School
from fedtutor_client.tutoring.classes.lesson import suggest_lesson
from fedtutor_client.tutoring.questions.other_schools import SkillAssessment
from fedtutor_client.tutoring.types import Flag
from tests.support.classes import model_of, quizzes, room_of, school_of, with_options

GRADEBOOKS = Path(__file__).parents[1] / "data" / "gradebooks"


@pytest.fixture(scope="module")
def moodle(tmp_path_factory):
    """Each student's best sitting, which is the one that Moodle's own statistics are of."""
    folder = tmp_path_factory.mktemp("moodle")
    shutil.copy(GRADEBOOKS / "M7-Fractions-responses.csv", folder)
    grades = pd.read_csv(GRADEBOOKS / "M7-Fractions-grades.csv", dtype=str).dropna(subset="State")
    best = grades.sort_values("Grade/10.00", key=pd.to_numeric).groupby("Email address").tail(1)
    # A teacher gave this "0,125" its mark after Moodle had worked out the statistics.
    best.loc[best["Last name"] == "Cedar", "Q. 4 /1.67"] = "0.00"
    best.to_csv(folder / "M7-Fractions-grades.csv", index=False)
    return School.open(None, folder)


def test_reliability_and_correlations_are_moodles(moodle):
    with (GRADEBOOKS / "M7-Fractions-completestats.csv").open(encoding="utf-8-sig") as file:
        _, whole, _, *rows = csv.reader(file)
    stated = [float(cell.rstrip("%")) / 100 for cell in (whole[12], *(row[9] for row in rows[:6]))]
    found = [moodle.quizzes()[0].alpha, *(each.item_rest for each in moodle.questions())]
    assert found == pytest.approx(stated, abs=0.002)  # The report rounds each mark.


def test_responses_are_counted_as_moodle_counts_them(moodle):
    first, _, third, fourth, *_ = (
        [(each.response.lower(), each.students, each.is_right) for each in question.responses]
        for question in moodle.questions()
    )
    assert first == [("3/4", 8, True), ("2/4", 3, False), ("2/6", 1, False)]
    assert third[:2] == [("denominator", 4, True), ("divisor", 3, False)]
    assert {(float(text.replace(",", ".")), *rest) for text, *rest in fourth[:2]} == {
        (0.125, 4, True),
        (0.125, 4, False),
    }
    assert moodle.questions()[0].name == "What is 1/2 + 1/4?"


def test_with_missing_answers_alpha_is_of_pairwise_covariances():
    frame = quizzes(50, 1).sample(frac=0.9, random_state=0)
    covariance = (
        frame.pivot(index="student", columns="problem", values="correct").astype(float).cov()
    )
    expected = 10 / 9 * (1 - np.trace(covariance) / covariance.sum().sum())
    assert school_of(frame).quizzes()[0].alpha == pytest.approx(expected)


def test_a_quiz_that_all_got_right_has_no_figures():
    school = school_of(quizzes(12, 1).assign(correct=True))
    assert school.quizzes()[0].alpha is None
    assert {each.item_rest for each in school.questions()} == {None}


def test_a_wrong_key_is_named_and_a_misconception_is_not():
    frame = with_options(quizzes(60, 3, spread=1.2))
    planted = frame["problem"] == "q7"
    frame.loc[planted, "key"], frame.loc[planted, "correct"] = "D", frame["response"] == "D"
    hard = (frame["problem"] == "q8") & (frame["student"] < "s40")
    frame.loc[hard, ["response", "correct"]] = "C", False
    (flagged,) = (each for each in school_of(frame).questions() if each.flags)
    assert (flagged.problem, flagged.flags, flagged.likely_key) == ("q7", (Flag.MISKEYED,), "B")
    assert flagged.note.startswith("Strong students chose B") and "the key (D)" in flagged.note


def test_the_lesson_leads_with_a_shared_wrong_answer_and_follows_the_api():
    frame = quizzes(30, 1).assign(response=lambda rows: "own " + rows["student"])
    frame = frame[(frame["problem"] != "q3") | (frame["student"] > "s09")]
    school = school_of(frame)
    school.record_all(
        Answer(id=f"a{n}", student=f"s0{n}", problem="q3", correct=False, response=text)
        for n, text in enumerate(["0.5", ".5"] * 5)
    )
    first = suggest_lesson(room_of(school), "Quiz 1").go_over[0]
    assert (first.problem, first.shared_wrong_answer.students) == ("q3", 10)


def test_the_csv_has_marks_and_responses_as_text():
    frame = pd.DataFrame(
        {"student": [*"aab"], "problem": [*"pqp"], "correct": [True, False, False]}
    )
    room = room_of(school_of(frame.assign(assignment="Z", response=["1", "=A1", "2"])))
    assert [*csv.reader(io.StringIO(room.quiz_csv("Z", hide_names=False).decode("utf-8-sig")))] == [
        ["student", "name", "mean_mark", "p", "q", "p response", "q response"],
        ["a", "a", "0.5", "1.0", "0.0", "1", "'=A1"],
        ["b", "b", "0.0", "0.0", "", "2", ""],
    ]
    assert b"A1" not in room.quiz_csv("Z", hide_names=True)


@pytest.mark.slow
def test_a_gap_is_told_from_a_hard_skill_and_from_a_weak_class():
    frame, rng = quizzes(900, 6), np.random.default_rng(1)
    frame["skills"], number = frame["assignment"], frame["student"].str[1:].astype(int)
    frame.loc[(frame["skills"] == "Quiz 2") & (rng.random(len(frame)) < 0.45), "correct"] = False
    is_here = (number < 400) & (number % 13 == 0)  # They are all below the middle.
    here = frame[is_here].copy()
    here.loc[(here["skills"] == "Quiz 4") & (rng.random(len(here)) < 0.45), "correct"] = False
    school = school_of(here, model_of(frame[~is_here]))
    verdicts = {skill: each.verdict for skill, each in school.other_schools().items()}
    assert (verdicts.pop("Quiz 2"), verdicts.pop("Quiz 4")) == (
        SkillAssessment.HARD,
        SkillAssessment.GAP,
    )
    assert {*verdicts.values()} == {SkillAssessment.USUAL}
    assert school.quizzes()[3].other_schools.verdict == SkillAssessment.GAP
    assert any("Quiz 4 is a gap in this class" in each.text for each in room_of(school).findings)
    assert school_of(here).other_schools() == {}
