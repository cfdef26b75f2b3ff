"""The table of efforts, the ease of questions, and their flags."""

import numpy as np
import pandas as pd
import pytest

from fedtutor import Answer, School
from fedtutor_client.tutoring.survey import Survey
from fedtutor_client.tutoring.types import Flag, Level
from tests.support.classes import quizzes, school_of
from tests.support.tutoring import alder, model


def test_efforts_by_hand():
    frame = pd.DataFrame(
        {"student": [*"aaaaab"], "problem": [*"pqppqp"], "correct": [c == "1" for c in "001011"]}
    )
    efforts = school_of(frame).survey().work.efforts
    assert efforts[["first", "solved", "tries", "place", "since"]].to_numpy().tolist() == [
        [False, True, 2, 0, 2],
        [False, True, 2, 1, 0],
        [True, True, 1, 0, 0],
    ]


def test_a_question_that_only_strong_students_took_is_not_taken_for_easy():
    frame = quizzes(200, 4, spread=1.2)
    rng, last = np.random.default_rng(1), frame[frame["problem"] == "q39"]
    strong, weak = last[140:].assign(problem="strong"), last[:60].assign(problem="weak")
    extra = pd.concat([strong, weak]).assign(correct=rng.permutation(np.arange(120) % 2 == 0))
    survey = school_of(pd.concat([frame, extra])).survey()
    ease = {item.problem: ease for item, ease in zip(survey.work.items, survey.ease, strict=True)}
    assert ease["weak"] > ease["strong"] + 1.5


def faulty():
    frame, rng = quizzes(120), np.random.default_rng(2)
    on = frame["problem"].eq
    frame["correct"] = frame["correct"].mask(on("q3"), ~frame["correct"])
    frame["correct"] = frame["correct"].mask(on("q5"), False)
    strongest = (frame["student"].str[1:].astype(int) >= 100) & (rng.random(len(frame)) < 0.4)
    return frame.assign(correct=frame["correct"].mask(on("q7"), strongest))


def test_each_fault_gets_its_flag_and_sound_questions_none():
    found = {each.problem: each for each in school_of(faulty()).questions() if each.flags}
    assert {problem: each.flags for problem, each in found.items()} == {
        "q3": (Flag.MISKEYED,),
        "q5": (Flag.BROKEN,),
        "q7": (Flag.TOO_HARD,),
    }
    assert found["q3"].weak > found["q3"].strong and "Check the answer key" in found["q3"].note
    assert found["q5"].note.startswith("None of the school's 120 students ever got it right.")


def test_the_federation_shows_a_wrong_key_that_one_class_cannot():
    frame = quizzes(30, 4, spread=0.3)
    is_third = frame["problem"] == "q3"
    frame["correct"] = frame["correct"].mask(is_third, frame.index // 40 % 6 > 0)
    alone = school_of(frame).survey()  # Most get it right here, which looks sound.

    def flags(ease_elsewhere):
        expected = alone.ease.copy()
        expected[3] = ease_elsewhere
        return Survey(alone.work, alone.skills, expected).flags

    assert 3 not in alone.flags and 3 not in flags(1.5)
    assert flags(-1.6)[3] == Flag.MISKEYED


def test_no_student_is_blamed_for_a_miskeyed_or_broken_question():
    frame = faulty()
    school, sound = school_of(frame), school_of(frame[~frame["problem"].isin(["q3", "q5"])])
    for student in "s00", "s60", "s119":
        chances = ([each.chance for each in s.mastery(student)] for s in (school, sound))
        assert next(chances) == pytest.approx(next(chances), abs=0.01)


def test_a_test_that_is_hard_throughout_has_no_question_to_blame():
    frame = quizzes(100, 2)
    frame["correct"] &= np.random.default_rng(0).random(len(frame)) < 0.15
    flags = [flag for each in school_of(frame).questions() for flag in each.flags]
    assert set(flags) <= {Flag.MISKEYED} and len(flags) <= 4


def test_doubtful_flags_stay_few_in_one_class_of_equals():
    frame, rng = quizzes(30, 8, spread=0), np.random.default_rng(0)
    frame["correct"] = rng.random(len(frame)) < np.tile(rng.uniform(0.2, 0.85, 80), 30)
    assert sum(bool(each.flags) for each in school_of(frame).questions()) <= 4


def test_no_level_is_given_against_the_students_own_answers():
    frame = quizzes(40, 9, spread=0)
    is_last, number = frame["assignment"] == "Quiz 9", frame.index % 10
    frame.loc[is_last, "correct"] = (number < 3)[is_last] | (frame.index % 7 == 0)[is_last]
    frame.loc[frame["student"] == "s00", "correct"] = is_last
    school = school_of(frame[~((frame["student"] == "s00") & is_last & (number >= 3))])
    last = school.mastery("s00")[-1]
    assert (last.right, last.answers) == (3, 3) and last.chance < 0.5
    assert last.level == Level.TOO_LITTLE_EVIDENCE


def test_without_skills_each_quiz_is_a_topic():
    school = school_of(quizzes(20, 3))
    assert [(m.name, m.answers) for m in school.mastery("s19")] == [
        (f"Quiz {number}", 10) for number in (1, 2, 3)
    ]
    assert school.course.unit == "topic" and school.mastery("s19")[0].level != Level.STRUGGLING


def test_answers_recorded_in_any_order_give_the_estimates_of_an_export():
    frame, live = quizzes(12, 2), School(None)
    frame["time"] += np.arange(len(frame))
    for number, row in enumerate(frame.sample(frac=1, random_state=0).to_dict("records")):
        live.record(Answer(id=str(number), **row))
        live.recommend(row["student"])
    whole = school_of(frame)
    for student in live.each(whole.students()):
        chances = ({m.skill: m.chance for m in s.mastery(student)} for s in (live, whole))
        assert next(chances) == pytest.approx(next(chances))


def test_a_students_chance_follows_their_answers_while_the_survey_is_made_again():
    school, rng = school_of(quizzes(8, 1)), np.random.default_rng(0)
    first = school.survey()
    for number in range(150):
        before, right = school.mastery("s03")[0].chance, bool(rng.random() < 0.5)
        given = {"student": "s03", "problem": f"q{number % 30}", "assignment": "Quiz 1"}
        school.record(Answer(id=str(number), correct=right, **given))
        assert (school.mastery("s03")[0].chance - before) * (right - 0.5) > 0
    assert school.book.survey is not first


def test_the_federations_model_gives_a_new_class_its_difficulties():
    one = alder().where((alder().frame["student"] == "alder-001").to_numpy())
    known = {each.problem: each.right for each in School(None, alder()).questions()}

    def likeness(stored):
        survey = School(stored, one).survey()
        return np.corrcoef([known[item.problem] for item in survey.work.items], survey.ease)[0, 1]

    assert likeness(model()) > likeness(None) + 0.1


def test_a_class_stands_beside_earlier_and_other_classes():
    now = quizzes(20, 1)
    earlier = now.assign(student="e" + now["student"], time=now["time"] - 3e7, correct=True)
    few = now[:30].assign(student="f" + now["student"])
    first = school_of(pd.concat([now, earlier, few])).questions(now["student"])[0]
    assert (first.students, first.right) == (20, now["correct"][::10].mean())
    assert (first.earlier.students, first.earlier.right, first.others) == (20, 1, None)
