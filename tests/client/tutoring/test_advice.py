"""Diagnosis, the adaptive loop, resources and a class's findings."""

import pytest

from fedtutor_client.tutoring.classes.classroom import Classroom, student_labels
from fedtutor_client.tutoring.course.lists import SchoolLists
from fedtutor_client.tutoring.school import School
from fedtutor_client.tutoring.types import Level, Move, Resource
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.catalogue import Catalogue, Skill
from tests.support.tutoring import CURRICULUM, alder, model, play

RESOURCES = (
    Resource("video", "multiply", "A video"),
    Resource("game", "Multiplication", "A game", "https://example.org/game"),
)


@pytest.fixture
def school():
    return School(None, None, SchoolLists(CURRICULUM, RESOURCES))


def best(school, student="ann"):
    step = school.recommend(student)[0]
    return step.move, step.skill


def test_a_new_student_starts_where_nothing_comes_first(school):
    steps = school.recommend("new")
    assert {step.skill for step in steps} == {"multiply", "negatives", "place-value"}
    assert {(m.level, m.answers) for m in school.mastery("new")} == {(Level.NOT_STARTED, 0)}
    assert school.students() == {}


def test_go_to_the_prerequisite_and_return_when_it_improves(school):
    play(school, "ann", "multiply", "10")
    play(school, "ann", "divide", "0000")
    (alert,) = school.alerts("ann")
    assert (alert.subject, alert.gap.skill, alert.gap.hypothesis) == ("divide", "multiply", False)
    assert school.recommend("ann")[0].reason == (
        "Stuck on Division. It builds on Multiplication, which is not mastered yet (1 of 2 right)."
    )
    assert best(school) == (Move.PREREQUISITE, "multiply")
    play(school, "ann", "multiply", "111111")
    assert best(school) == (Move.RETURN, "divide")
    play(school, "ann", "divide", "1" * 8)
    assert not school.alerts("ann") and best(school)[0] in (Move.START, Move.REVIEW)


def test_an_alert_stays_but_is_no_longer_recent_once_the_student_has_moved_on(school):
    play(school, "ann", "multiply", "0" * 8)
    play(school, "ann", "negatives", "1" * 9)
    assert school.alerts("ann")[0].recent
    play(school, "ann", "negatives", "1")
    assert not school.alerts("ann")[0].recent


def test_review_goes_to_the_thinnest_evidence_so_no_skill_is_starved(school):
    for skill in CURRICULUM.skills:
        play(school, "ann", skill, "111" if skill == "place-value" else "1111")
    assert best(school) == (Move.REVIEW, "place-value")
    play(school, "ann", "place-value", "11")
    assert best(school)[1] != "place-value"


def test_something_else_is_offered_when_the_prerequisite_does_not_improve(school):
    play(school, "ann", "divide", "0000")
    play(school, "ann", "multiply", "000000")
    steps = school.recommend("ann")
    assert steps[0].move == Move.ALTERNATIVE and steps[0].skill in ("negatives", "place-value")
    assert (steps[1].move, steps[1].skill) == (Move.EXPLAIN_AGAIN, "multiply")
    play(school, "ann", steps[0].skill, "11111")
    assert best(school)[1] == "multiply"


def test_a_break_is_never_on_another_skill_at_which_the_student_is_stuck(school):
    play(school, "ann", "divide", "0000")
    play(school, "ann", "multiply", "111111")
    play(school, "ann", "negatives", "000000")
    assert best(school)[0] == Move.ALTERNATIVE and best(school)[1] not in ("divide", "negatives")


def test_the_gap_is_traced_down_through_skills_on_which_the_student_is_stuck(school):
    for skill in ("multiply", "divide", "fractions"):
        play(school, "ann", skill, "0000")
    gap = school.alerts("ann")[0].gap
    assert gap.skill == "multiply" and "through Division" in gap.reason


def test_without_a_curriculum_a_gap_is_a_hypothesis():
    school = School(None, alder())
    link = school.hypotheses()[0]
    play(school, "ann", link.prerequisite, "0" * 6)
    play(school, "ann", link.skill, "0" * 6)
    assert school.alerts("ann")[0].gap.hypothesis
    step = school.recommend("ann")[0]
    assert step.hypothesis and "may build" in step.reason
    assert School(model(), alder(), SchoolLists(CURRICULUM)).hypotheses() == []


def test_a_skill_that_the_model_has_not_met_is_still_followed(school):
    school.mastery("bob")
    play(school, "ann", "geometry", "1" * 6)
    found = school.mastery("ann")[-1]
    assert (found.skill, found.level, found.answers) == ("geometry", Level.MASTERED, 6)
    assert school.mastery("bob")[-1].level == Level.NOT_STARTED


def test_a_curriculum_can_regroup_the_models_problems():
    problems = {"area-01": ("shapes",), "volume-01": ("shapes",)}
    curriculum = Catalogue(skills={"shapes": Skill()}, problems=problems)
    school = School(model(), alder(), SchoolLists(curriculum))
    shapes = school.mastery("alder-001")[0]
    parts = school.problem_chances("alder-001", list(problems))
    assert shapes.skill == "shapes" and {part.skills for part in parts} == {("shapes",)}
    assert shapes.answers == sum(part.answers for part in parts) == parts[0].skill_answers


def offers(school, student):
    step = next(step for step in school.recommend(student, 20) if step.skill == "multiply")
    return [(resource.id, resource.helped, resource.tried) for resource in step.resources]


def test_resources_are_ranked_by_what_helped_similar_students(school):
    results = {("00", "game"): "111", ("00", "video"): "001"}
    results |= {("11", "game"): "000", ("11", "video"): "110"}
    for (before, resource), after in results.items():
        for student in (f"{before} {resource} {number}" for number in range(2)):
            play(school, student, "multiply", before)
            school.record_use(student, resource)
            school.record_use(student, resource)
            play(school, student, "multiply", after)
    play(school, "weak", "multiply", "000")
    play(school, "strong", "multiply", "11")
    assert offers(school, "weak") == [("game", 2, 2), ("video", 0, 2)]
    assert offers(school, "strong") == [("video", 2, 2), ("game", 0, 2)]

    school.record_use("weak", "game")
    school.erase("00 game 0")
    assert offers(school, "weak") == [("video", 0, 2), ("game", 1, 1)]
    school.reload_with(model(), None, SchoolLists(CURRICULUM, RESOURCES))
    assert offers(school, "weak") == [("video", 0, 2), ("game", 1, 1)]
    with pytest.raises(InputError, match="no resource 'book'"):
        school.record_use("weak", "book")


def test_a_finding_counts_the_students_and_their_commonest_gap():
    roster = tuple((f"s{number}", "7b") for number in range(20))
    school = School(None, None, SchoolLists(CURRICULUM, classes=roster))
    for student, known in (("s0", "negatives"), ("s1", "negatives"), ("s2", "multiply")):
        play(school, student, known, "11111111")
        play(school, student, "multiply" if known == "negatives" else "negatives", "00")
        play(school, student, "expressions", "00000")
    room = Classroom(school, "7b", student_labels(school, school.classes()["7b"], hide_names=False))
    assert [finding.text for finding in room.findings] == [
        "15% (3 of 20) are struggling with Evaluating expressions; "
        "the commonest gap is Multiplication (2 of them)."
    ]
