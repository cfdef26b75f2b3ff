"""Which problem to show next."""

import pytest

from fedtutor_client.answers.types import Erased, Refused
from fedtutor_client.tutoring.next_problems import AIM, next_problems
from fedtutor_client.tutoring.school import School
from tests.support.tutoring import alder, answer, model, play


@pytest.fixture(scope="module")
def school():
    with School(model(), alder()) as school:
        yield school


def test_on_one_skill_it_is_the_untried_problems_in_the_order_of_their_fit(school):
    for student in "alder-001", "alder-030", "nobody":
        on_area = [each for each in school.problem_chances(student) if "area" in each.skills]
        on_area.sort(key=lambda each: (each.answers, abs(each.chance - AIM)))
        found = next_problems(school, student, 4, [school.course.name("area").upper()])
        assert [each.problem for each in found] == [each.problem for each in on_area[:4]]
        assert f"{found[0].chance:.0%}" in found[0].reason


def test_a_strong_student_gets_a_harder_problem_than_a_weak_one(school):
    play(school, "strong", "area", "11111111")
    play(school, "weak", "area", "00000000")
    picks = [next_problems(school, who, 1, ["area"])[0].problem for who in ("strong", "weak")]
    for_strong, for_weak = school.problem_chances("nobody", picks)
    assert for_strong.chance < for_weak.chance


def test_it_follows_the_advice_and_gives_its_reason(school):
    play(school, "stuck", "divide", "0000")
    step, found = school.recommend("stuck")[0], next_problems(school, "stuck")
    assert found[0].skill == step.skill and step.reason in found[0].reason
    assert len({each.problem for each in found}) == 3


def test_no_problem_comes_again_until_all_have_been_tried(school):
    known = {each.problem for each in school.problem_chances("keen") if "area" in each.skills}
    school.record(answer("other", "area", True, problem="brand-new"))
    shown = []
    for _ in range(len(known) + 2):
        (last,) = next_problems(school, "keen", 1, ["area"])
        school.record(answer("keen", "area", True, problem=last.problem))
        shown.append(last.problem)
    assert set(shown[:-1]) == known | {"brand-new"} and "tried once" in last.reason


def test_an_unknown_skill_and_an_erased_student_are_refused(school):
    with pytest.raises(Refused, match="no such skill"):
        next_problems(school, "alder-001", skills=["juggling"])
    school.erase("gone")
    with pytest.raises(Erased):
        next_problems(school, "gone")
