"""What a school's working programs tell a teacher: who is near to one, and what they practise."""

import pandas as pd
import pytest

from tests.support.classes import room_of, school_of, submissions

LOOP = "int s = 0; for (int i = 0; i < a.length; i++) { s += a[i]; } return s;"


def method(body):
    return f"int sum(int[] a) {{ {body} }}"


def solvers(count, body=LOOP):
    return {f"w{n}": [(method(body.replace("s = 0", f"s = {n}")), 1)] for n in range(count)}


def unsolved():
    own_names = method(LOOP.replace("<", "<=").replace(" s", " total")) + " // mine"
    return {
        "near": [(method("return 0;"), 0), (own_names, 0)],
        "lost": [(method("return 0;"), 0)] * 3,
        "begun": [(method("return 0;"), 0)],
        "no code": [(None, 0)],
    }


def closeness(**histories):
    room = room_of(school_of(submissions(**histories)))
    found = room.distances(room.number_of("sum")).values()
    return {each.student: (each.closeness, each.tokens) for each in found}


def test_the_last_program_is_set_beside_the_nearest_working_one():
    found = closeness(**solvers(5), **unsolved())
    assert found.pop("near") == ("nearly there", 1)
    assert {name: each[0] for name, each in found.items()} == {"lost": "lost", "begun": "between"}


def test_few_working_programs_call_nobody_lost_and_none_give_no_distance():
    assert closeness(**solvers(4), **unsolved())["lost"][0] == "between"
    assert closeness(**unsolved()) == {}


@pytest.mark.parametrize(
    ("body", "topics"),
    [
        (LOOP, ("Arrays and lists", "Loops")),
        ("while (x) { if (y) { for (;;) {} } }", ("Loops", "Nested loops")),
        ("while (x) {} while (y) {}", ("Loops",)),
        ("if (x && y) return 1;", ("Boolean logic", "Conditions")),
        ("return 1 + 2;", ("Expressions",)),
    ],
)
def test_without_skills_an_exercise_is_on_the_constructs_of_most_solutions(body, topics):
    frame = submissions(**solvers(3, body), odd=[(method("try {} finally {}"), 1)], **unsolved())
    assert school_of(frame.assign(assignment="Lab")).course.problems[1].skills == topics


def test_given_skills_win_and_too_few_solutions_leave_the_assignment():
    few = submissions(**solvers(2)).assign(assignment="Lab")
    assert school_of(few).course.problems[1].skills == ("Lab",)
    tagged = pd.concat([submissions(**solvers(3)), few.assign(problem="z", skills="sums")])
    assert set(school_of(tagged).course.skill_numbers) == {"sums"}
