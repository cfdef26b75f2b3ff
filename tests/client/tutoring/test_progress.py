"""When a flag fires, and when it clears."""

from itertools import product
from math import prod

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtutor_client.answers.rows import Row
from fedtutor_client.tutoring.messages import gist
from fedtutor_client.tutoring.progress import MODEL_WEIGHT, Practice, Progress
from fedtutor_client.tutoring.types import Level, Signal


def practice(outcomes, goal=3):
    made = Practice(goal, first=0)
    for position, outcome in enumerate(outcomes):
        made.add(outcome == "1", position)
    return made


@pytest.mark.parametrize(
    ("outcomes", "level"),
    [
        ("00", Level.TOO_LITTLE_EVIDENCE),
        ("101", Level.PRACTISING),
        ("000", Level.STRUGGLING),
        ("000111", Level.MASTERED),
        ("1110", Level.MASTERED),
        ("11100", Level.PRACTISING),
        ("111000", Level.STRUGGLING),
    ],
)
def test_levels(outcomes, level):
    assert practice(outcomes).level(0.1) == level


def test_one_solution_masters_a_problem_that_stands_for_its_skill():
    assert practice("0001", goal=1).level(0.1) == Level.MASTERED
    assert practice("000", goal=1).level(0.1) == Level.STRUGGLING


@given(st.text("01", max_size=30), st.integers(0, 5), st.integers(0, 5))
def test_a_flag_clears_on_recovery_and_one_slip_does_not_raise_it(past, before, after):
    for outcomes in (past + "111", past + "111" + "1" * before + "0" + "1" * after):
        assert practice(outcomes).level(0.0) == Level.MASTERED
    assert practice("1" * before + "0" + "1" * after).level(0.0) != Level.STRUGGLING


@pytest.mark.parametrize("outcomes", ["000", "0101", "00110", "010011"])
def test_risk_equals_a_sum_over_every_future(outcomes):
    p = (MODEL_WEIGHT * 0.55 + outcomes.count("1")) / (MODEL_WEIGHT + len(outcomes))
    expected = sum(
        prod(p if outcome == "1" else 1 - p for outcome in future)
        for future in product("01", repeat=10 - len(outcomes))
        if "111" not in outcomes + "".join(future)
    )
    assert practice(outcomes).risk(0.55) == pytest.approx(expected)


def signals(*submissions):
    """Each is a score, or a compiler's message."""
    progress = Progress()
    for result in submissions:
        error = result if isinstance(result, str) else None
        score = 0 if error else result
        row = Row("ann", score == 1, "p", score=score, code="x", compiled=not error, error=error)
        progress.add(row, ())
    return [alert.signal for alert in progress.programming_alerts()]


def test_the_same_error_three_times_running_whatever_its_line():
    errors = ["line 3: error: ';' expected", "line 9: error: ';' expected"] * 2
    assert signals(*errors[:2]) == []
    assert signals(*errors[:3]) == [Signal.SAME_ERROR]
    assert signals(*errors, 0.0) == []  # It compiles now.


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("ex1.c:{n}:5: error: no x", "no x"),
        (
            "a.c: In function 'main':\na.c:2:1: warning: odd\na.c:{n}:5: error: no x\n  {n} | x;",
            "no x",
        ),
        (r"C:\Users\Jane Smith\Main.java:{n}: error: missing return", "missing return"),
        ("SyntaxError: invalid syntax (main.py, line {n})", "SyntaxError: invalid syntax"),
        (
            "A.java:{n}: error: cannot find symbol\n  hasError = x;\n  symbol:   variable x",
            "cannot find symbol: variable x",
        ),
        ("ValueError: '12:30:45' is no date", "ValueError: '12:30:45' is no date"),
        ("ParseError: bad input on line {n}", "ParseError: bad input"),
        ('Traceback:\n  File "/home/js/a.py", line {n}\n    y\nNameError: no y', "NameError: no y"),
    ],
)
def test_an_error_is_known_and_shown_without_its_place(message, shown):
    messages = [message.format(n=n) for n in range(3)]
    assert signals(*messages) == [Signal.SAME_ERROR]
    assert gist(messages[0]) == shown


def test_resubmitting_without_progress():
    assert signals(0.5, 0.5, 0.25) == []
    assert signals(0.5, 0.5, 0.25, 0.5) == [Signal.NO_PROGRESS]
    assert signals(0.5, 0.5, 0.25, 0.5, 0.75) == signals(0.5, 0.5, 0.25, 0.5, 1) == []
    assert signals(0.1, 0.2, 0.3, 0.4, 0.5) == []
