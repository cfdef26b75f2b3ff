"""Short checks for one student, and short quizzes for a class."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from fedtutor import Answer, Refused, School
from fedtutor_client.tutoring.course.lists import SchoolLists
from fedtutor_common.protocol.catalogue import Catalogue
from tests.support.classes import attempts_of, quizzes, school_of


@pytest.fixture
def school():
    """Three skills of twenty questions. The odd ones are a toss of a coin, and tell nothing."""
    frame = quizzes(150, 6, spread=1.5)
    number = frame["problem"].str[1:].astype(int)
    frame.loc[number % 2 == 1, "correct"] = np.random.default_rng(1).random(len(frame) // 2) < 0.6
    return school_of(frame.assign(skills="skill " + (number // 20).astype(str)))


def check(school, student, count, **more):
    return school.next_problems(student, count, purpose="check", **more)


def test_a_check_takes_telling_questions_from_each_skill_and_differs_between_students(school):
    checks = [check(school, f"new {n}", 6) for n in range(20)]
    assert all([*Counter(each.skill for each in own).values()] == [2, 2, 2] for own in checks)
    assert all(int(each.problem[1:]) % 2 == 0 for own in checks for each in own)
    assert len({tuple(each.problem for each in own) for own in checks}) > 15
    assert check(school, "new 0", 6) == checks[0]


def test_a_check_repeats_nothing_and_says_when_enough_is_known(school):
    asked = []
    while not (problem := check(school, "new", 1, skills=["skill 1"])[0]).enough_known:
        asked.append(problem.problem)
        school.record(Answer(id=asked[-1], student="new", problem=asked[-1], correct=True))
    assert 2 <= len(asked) == len({*asked}) <= 12
    assert not check(school, "new", 1)[0].enough_known
    assert check(school, "new", 1)[0].skill != "skill 1"


def test_among_limits_either_purpose(school):
    for purpose in "check", "practice":
        found = school.next_problems("new", 9, purpose=purpose, among=["q1", "q42"])
        assert {each.problem for each in found} == {"q1", "q42"}
    assert [each.problem for each in check(school, "s10", 9, among=["q1", "unheard"])] == [
        "unheard"
    ]
    assert check(school, "s10", 3) == [] == check(School(None), "new", 3)
    with pytest.raises(Refused, match="practice or check"):
        school.next_problems("new", purpose="exam")


def test_a_short_quiz_is_even_over_skills(school):
    found = school.short_quiz(["s10", "s20", "new"], ["skill 0", "skill 2"], 6)
    assert Counter(each.skills for each in found) == {("skill 0",): 3, ("skill 2",): 3}
    assert [each.chance for each in found] == sorted((each.chance for each in found), reverse=True)
    assert {each.met for each in found} == {2}


def test_a_banks_question_is_found_by_its_wording_and_new_ones_are_asked_first():
    frame = quizzes(30, 1)
    attempts = attempts_of(frame.assign(response=np.where(frame["correct"], "56", "54")))
    bank = {
        "times": {
            "wording": "<p>What is <b>7 times 8</b>?</p>",
            "html": True,
            "options": [54, 56],
            "key": "B",
        },
        "new": {"wording": "What is 9 times 9?", "key": 81},
    }
    questions = {id: question | {"skills": ["tables"]} for id, question in bank.items()}
    plan = Catalogue.model_validate({"skills": {"tables": {}}, "questions": questions})
    school = School(
        None, replace(attempts, wording={"q0": "what is 7 TIMES 8 ?"}), SchoolLists(plan)
    )
    first = next(each for each in school.questions() if each.problem == "q0")
    assert (first.name, first.skills, first.key) == ("What is 7 times 8?", ("tables",), "56")
    assert [each.problem for each in school.short_quiz(school.students(), count=1)] == ["new"]
    assert {each.problem for each in school.short_quiz(school.students())} == {"new", "q0"}
