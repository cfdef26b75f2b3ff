"""Why a C program did not compile, read from its code."""

import pytest

from fedtutor_client.code import habits
from fedtutor_client.data.table import Attempts, typed
from fedtutor_client.tutoring.programs import compile_failures
from fedtutor_client.tutoring.school import School
from tests.support.classes import room_of, submissions


def main(body):
    return f"#define MOST 9\nint main() {{\n  int n = 2;\n  {body}\n  return n;\n}}\n"


@pytest.mark.parametrize(
    ("code", "habit"),
    [
        (main("for (int i = 0; i < n; i++) n--;"), habits.DECLARATION_IN_FOR),
        (main("n++; int k = 1; n += k;"), habits.DECLARATION_AFTER_STATEMENT),
        (main("int list[n]; list[0] = 1;"), habits.VARIABLE_LENGTH_ARRAY),
        (main("int k, list[MOST]; list[0] = 1;"), habits.UNUSED),
        (main("int twice(int k) { return 2 * k; }"), habits.NESTED_FUNCTION),
        (main("n++; // one more"), habits.DOUBLE_SLASH_COMMENT),
        ("int main() {\n  if (1) {\n  return 0;\n}", habits.UNMATCHED),
        ("int main() {\n\n\n  work(); }", habits.NO_RETURN),
    ],
)
def test_each_habit_is_found_with_its_line(code, habit):
    assert compile_failures.habits(code) == {habit: 3}


@pytest.mark.parametrize(
    "code",
    [
        main("enum side {IN, OUT}; size_t k; int l[MOST] = {1, 2}; int m = l[n]; k = m;"),
        main('puts("// for (int {"); if (n) { int k = 1; n = k; } /* int z; */'),
        *("", "}{", "{)}(", "f() { int; }"),
    ],
)
def test_sound_or_senseless_code_has_no_habit(code):
    assert compile_failures.habits(code) == {}


def room_where_compiled(body):
    working = {f"w{n}": [(main(f"{body} n = {n};"), 1)] for n in range(20)}
    broken = {
        name: [(main(f"for (int i = 0; i < n; i++) {name}();"), "")]
        for name in ("Ann", "Bea", "Cy")
    }
    frame = submissions(**broken, **working).sort_values("student").reset_index(drop=True)
    frame.loc[frame["correct"], "problem"] = "other"
    return room_of(School(None, Attempts(typed(frame), language="c")))


def test_a_habit_that_no_compiled_program_has_is_the_cause_on_any_exercise():
    room = room_where_compiled("")
    (group,) = room.mistakes(room.number_of("sum"), hide_names=True).groups
    assert (group.title, group.students) == (f"Does not compile. {habits.DECLARATION_IN_FOR}", 3)
    assert ">   for (int i = 0; i < n; i++) name" in group.excerpt and "Cy" not in str(group)
    assert "inside for (…)” stopped 3 of the 3 submissions" in room.compile_failure_findings[0].text


def test_a_habit_that_the_schools_compiler_accepts_is_no_cause():
    room = room_where_compiled("for (int i = 0; i < 2; i++) n++;")
    assert not room.compile_failure_findings and room.compile_failures_by_student["Ann"].total == 1
