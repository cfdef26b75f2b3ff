"""When the alerts about programs fire, and when they clear."""

import pandas as pd
import pytest

from fedtutor import Answer, School
from fedtutor_client.tutoring.programs.messages import error_summary, normalise_error
from fedtutor_client.tutoring.types import Signal
from tests.support.classes import school_of, submissions


def signals(*results, **others):
    """Each result is a score, or a compiler's message."""
    school = school_of(submissions(ann=[("x", result) for result in results], **others))
    return [alert.signal for alert in school.alerts("ann")]


def test_a_problem_whose_first_answer_has_no_code_alerts_live_as_after_a_restart(tmp_path):
    with School(None, folder=tmp_path) as live:
        live.record(Answer(id="0", student="ann", problem="sum", correct=False))
        for number in "123":
            sent = {"code": "int x", "error": "';' expected", "compiled": False}
            live.record(Answer(id=number, student="ann", problem="sum", correct=False, **sent))
        with School(None, folder=tmp_path) as restarted:
            assert [alert.signal for alert in live.alerts("ann")] == [Signal.SAME_ERROR]
            assert live.alerts("ann") == restarted.alerts("ann")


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
    assert error_summary(messages[0]) == shown


def test_resubmitting_without_progress():
    assert signals(0.5, 0.5, 0.25) == []
    assert signals(0.5, 0.5, 0.25, 0.5) == [Signal.NO_PROGRESS]
    assert signals(0.5, 0.5, 0.25, 0.5, 0.75) == signals(0.5, 0.5, 0.25, 0.5, 1) == []
    assert signals(0.1, 0.2, 0.3, 0.4, 0.5) == []


def test_no_alert_is_on_an_exercise_that_was_solved_or_has_a_flag():
    assert signals(1, 0.5, 0.5, 0.5, 0.5) == []
    failing = submissions(**{f"s{number}": [("x", 0.5)] * 4 for number in range(12)})
    solved = [failing.assign(problem=name, correct=True, score=1) for name in ("a", "b")]
    assert school_of(failing[:8]).alerts("s0")
    assert not school_of(pd.concat([failing, *solved])).alerts("s0")


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("line 3: error: ';' expected.", "';' expected"),
        ("line 3: error: '.class' expected", "'.class' expected"),
        ("line 3: error: 'else' without 'if'", "'else' without 'if'"),
        ("error: cannot find symbol: method jane(int)", "cannot find symbol: method …"),
        ("error: variable x might not have been set", "variable … might not have been set"),
        ("a.c:3:5: error: 'janes_total' undeclared", "'…' undeclared"),
    ],
)
def test_the_kind_of_a_message_has_none_of_the_students_names(message, kind):
    assert normalise_error(message) == kind
