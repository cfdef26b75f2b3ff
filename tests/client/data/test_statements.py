"""One xAPI statement at a time, as Moodle's plug-in and Open edX send them."""

from datetime import UTC, datetime

import pytest

from fedtutor_client.data.formats.statements import Answered, Voiding, interpret


def activity(id, kind, **texts):
    definition = {which: {"en": text} for which, text in texts.items()}
    return {"id": id, "definition": {"type": f"http://adlnet.gov/{kind}", **definition}}


def statement(verb, result, **context):
    return {
        "id": "s1",
        "actor": {"name": "Al Lee", "account": {"homePage": "https://LMS.example", "name": "7"}},
        "verb": {"id": f"https://w3id.org/xapi/verbs/{verb}"},
        "object": activity("https://lms.example/q/1", "x", description="<p>Is 2 &lt; 3?</p>"),
        "result": result,
        "context": context,
        "timestamp": "2025-03-14T10:00:00+01:00",
    }


@pytest.mark.parametrize("relation", ["parent", "grouping"])
def test_moodles_quiz_is_the_assignment_and_its_sitting_is_not(relation):
    related = [activity("a?attempt=1", "attempt"), activity("v", "assessment", name="Angles")]
    sent = statement("answered", {"success": True}, contextActivities={relation: related})
    assert interpret(sent) == Answered(
        id="s1",
        student="7@lms.example",
        name="Al Lee",
        problem="https://lms.example/q/1",
        wording="Is 2 < 3?",
        assignment="Angles",
        correct=True,
        score=None,
        time=datetime(2025, 3, 14, 9, tzinfo=UTC),
        stored=None,
    )


def test_an_open_edx_problem_of_several_parts_is_one_answer_with_its_score():
    whole = interpret(statement("evaluated", {"success": True, "score": {"raw": 1, "max": 2}}))
    assert (whole.correct, whole.score) == (False, 0.5)
    assert interpret(statement("evaluated", {"success": True}, statement={"id": "s1"})) is None


def test_other_statements():
    assert interpret(statement("voided", None)) == Voiding("https://lms.example/q/1")
    assert interpret(statement("attempted", {"success": True})) is None
    assert interpret(statement("answered", {"response": "An essay"})) is None
    for bad in (None, [], {"verb": {}}, statement("answered", {"success": "perhaps"})):
        with pytest.raises(ValueError, match="not xAPI"):
            interpret(bad)
