"""Which problem to show next."""

from dataclasses import replace

import pytest

from fedtutor_client.answers.types import Erased, Refused
from fedtutor_client.tutoring.school import School
from fedtutor_client.tutoring.students.next_problems import TARGET_CHANCE
from tests.support.tutoring import alder, answer, model, play, table


@pytest.fixture(scope="module")
def school():
    with School(model(), alder()) as school:
        yield school


def usable(school, student, skill):
    chances, flagged = school.problem_chances(student), flagged_in(school)
    return [each for each in chances if skill in each.skills and each.problem not in flagged]


def flagged_in(school):
    return {each.problem for each in school.questions() if each.flags}


def test_on_one_skill_it_is_the_untried_problems_in_the_order_of_their_fit():
    school = School(None, alder())
    for student in "alder-001", "alder-030", "nobody":
        on_area = usable(school, student, "area")
        on_area.sort(key=lambda each: (each.answers, abs(each.chance - TARGET_CHANCE)))
        found = school.next_problems(student, 4, [school.course.skill_name("area").upper()])
        assert [each.problem for each in found] == [each.problem for each in on_area[:4]]
        assert f"{int(100 * found[0].chance)}%" in found[0].reason


def test_a_strong_student_gets_a_harder_problem_than_a_weak_one(school):
    play(school, "strong", "area", "11111111")
    play(school, "weak", "area", "00000000")
    picks = [school.next_problems(who, 1, ["area"])[0].problem for who in ("strong", "weak")]
    for_strong, for_weak = school.problem_chances("nobody", picks)
    assert for_strong.chance < for_weak.chance


def test_it_follows_the_advice_and_gives_its_reason(school):
    play(school, "stuck", "divide", "0000")
    step, found = school.recommend("stuck")[0], school.next_problems("stuck")
    assert found[0].skill == step.skill and step.reason in found[0].reason
    assert len({each.problem for each in found}) == 3


def test_no_problem_comes_again_until_all_have_been_tried(school):
    known = {each.problem for each in usable(school, "keen", "area")}
    school.record(answer("other", "area", True, problem="brand-new"))
    shown = []
    for _ in range(len(known) + 2):
        (last,) = school.next_problems("keen", 1, ["area"])
        school.record(answer("keen", "area", True, problem=last.problem))
        shown.append(last.problem)
    assert set(shown[:-1]) == known | {"brand-new"} and "tried once" in last.reason


def test_an_unknown_skill_and_an_erased_student_are_refused(school):
    with pytest.raises(Refused, match="no such skill"):
        school.next_problems("alder-001", skills=["juggling"])
    school.erase("gone")
    with pytest.raises(Erased):
        school.next_problems("gone")


def test_a_solved_program_is_not_offered_again():
    tries = {"problem": ["loop", "sort", "sort", "sum"], "correct": [True, False, False, True]}
    export = table(student=["ann"] * 3 + ["bob"], skills="c", code="int x;", **tries)
    with School(None, export) as school:
        assert [each.problem for each in school.next_problems("ann")] == ["sum", "sort"]


def test_a_question_that_everybody_gets_wrong_is_not_offered():
    frame = alder().frame
    planted = frame["problem"].value_counts().index[0]
    (skill,) = set(frame.loc[frame["problem"] == planted, "skills"])
    frame = frame.assign(correct=frame["correct"] & (frame["problem"] != planted))
    with School(None, replace(alder(), frame=frame)) as school:
        offered = [each.problem for each in school.next_problems("new", 100, [skill])]
        assert planted in flagged_in(school) and offered and planted not in offered
