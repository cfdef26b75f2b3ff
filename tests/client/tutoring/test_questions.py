"""How questions are doing, and their flags."""

import numpy as np
import pandas as pd
import pytest

from fedtutor import School
from fedtutor_client.tutoring.types import Flag, Level
from tests.support.classes import model_of, quizzes, school_of
from tests.support.tutoring import alder, model


def test_efforts_by_hand():
    frame = pd.DataFrame(
        {"student": [*"aaaaab"], "problem": [*"pqppqp"], "correct": [c == "1" for c in "001011"]}
    )
    efforts = school_of(frame).snapshot.all_answers.student_problem_rows
    assert efforts[["first", "solved", "tries", "place"]].to_numpy().tolist() == [
        [False, True, 2, 0],
        [False, True, 2, 1],
        [True, True, 1, 0],
    ]


def test_a_question_that_only_strong_students_took_is_not_taken_for_easy():
    frame = quizzes(200, 4, spread=1.2)
    rng, last = np.random.default_rng(1), frame[frame["problem"] == "q39"]
    strong, weak = last[140:].assign(problem="strong"), last[:60].assign(problem="weak")
    is_right = rng.logistic(size=120) < np.tile(np.linspace(-1, 1, 60), 2)  # Half of each are.
    extra = pd.concat([strong, weak]).assign(correct=is_right)
    weak, strong = school_of(pd.concat([frame, extra])).problem_chances("new", ["weak", "strong"])
    assert weak.chance > strong.chance + 0.25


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
    frame["correct"] = frame["correct"].mask(frame["problem"] == "q3", frame.index // 40 % 3 == 0)
    elsewhere = quizzes(300, 4, spread=0.3, seed=1)
    is_third = elsewhere["problem"] == "q3"

    def third(share_elsewhere):
        right = np.random.default_rng(0).random(len(elsewhere)) < share_elsewhere
        stored = model_of(elsewhere.assign(correct=elsewhere["correct"].mask(is_third, right)))
        return next(each for each in school_of(frame, stored).questions() if each.problem == "q3")

    assert not third(0.35).flags
    found = third(0.85)
    assert found.flags and f"Other schools get {found.federation:.0%}." in found.note


def test_no_flag_contradicts_the_thirds_beside_it():
    flagged = []
    for seed in range(20):
        frame = quizzes(25, 4, seed=seed)
        frame["correct"] ^= frame.index % 10 == 0
        flagged += [q for q in school_of(frame).questions() if Flag.MISKEYED in q.flags]
    assert len(flagged) > 40 and all(each.strong <= each.weak for each in flagged)


def test_thirds_by_hand():
    # By q1 and q2, three students are strong, and six are tied for the three weakest places.
    marks = {"q0": "110100001", "q1": "111000000", "q2": "111000000"}
    rows = [(f"s{n}", q, c == "1") for q, own in marks.items() for n, c in enumerate(own)]
    first = school_of(pd.DataFrame(rows, columns=["student", "problem", "correct"])).questions()[0]
    assert (first.strong, first.weak) == pytest.approx((2 / 3, 2 / 6))


def test_no_student_is_blamed_for_a_miskeyed_or_broken_question():
    frame = faulty()
    is_faulty = frame["problem"].isin(["q3", "q5"])
    school, sound = school_of(frame), school_of(frame[~is_faulty])
    for student in "s00", "s60", "s119":
        flipped = frame["correct"] ^ (is_faulty & (frame["student"] == student))
        schools = school, school_of(frame.assign(correct=flipped)), sound
        own, otherwise, without = ([m.chance for m in s.mastery(student)] for s in schools)
        # Such questions still blur how well the others are seen to tell students apart.
        assert own == otherwise and own == pytest.approx(without, abs=0.02)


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
    assert (last.right, last.answers) == (3, 3) and last.chance >= 0.5
    assert last.level != Level.STRUGGLING


def test_without_skills_each_quiz_is_a_topic():
    school = school_of(quizzes(20, 3))
    assert [(m.name, m.answers) for m in school.mastery("s19")] == [
        (f"Quiz {number}", 10) for number in (1, 2, 3)
    ]
    assert (
        school.course.word_for_skill == "topic"
        and school.mastery("s19")[0].level != Level.STRUGGLING
    )


def test_the_federations_model_gives_a_new_class_its_difficulties():
    one = alder().where((alder().frame["student"] == "alder-001").to_numpy())
    known = {each.problem: each.right for each in School(None, alder()).questions()}

    def likeness(stored):
        found = School(stored, one).next_problems("new", 100, one.skills)
        return np.corrcoef([(known[q.problem], q.chance) for q in found], rowvar=False)[0, 1]

    assert likeness(model()) > likeness(None) + 0.1


def test_a_class_stands_beside_earlier_and_other_classes():
    now = quizzes(20, 1)
    earlier = now.assign(student="e" + now["student"], time=now["time"] - 3e7, correct=True)
    few = now[:30].assign(student="f" + now["student"])
    first = school_of(pd.concat([now, earlier, few])).questions(now["student"])[0]
    assert (first.students, first.right) == (20, now["correct"][::10].mean())
    assert (first.earlier.students, first.earlier.right, first.others) == (20, 1, None)
