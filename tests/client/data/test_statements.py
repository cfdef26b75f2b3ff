"""One xAPI statement at a time, as Moodle's plug-in and Open edX send them."""

from datetime import UTC, datetime

import pytest

from fedtutor_client.data.formats.statements import Answered, Unmarked, Voiding, interpret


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
        response="",
        stored=None,
    )


def test_an_open_edx_problem_of_several_parts_is_one_answer_with_its_score():
    whole = interpret(statement("evaluated", {"success": True, "score": {"raw": 1, "max": 2}}))
    assert (whole.correct, whole.score) == (False, 0.5)
    assert interpret(statement("evaluated", {"success": True}, statement={"id": "s1"})) is None


def test_other_statements():
    assert interpret(statement("voided", None)) == Voiding("https://lms.example/q/1")
    assert interpret(statement("attempted", {"success": True})) is None
    essay = interpret(statement("answered", {"response": "An essay"}))
    assert essay == Unmarked("s1", "7@lms.example", None)
    for bad in (None, [], {"verb": {}}, statement("answered", {"success": "perhaps"})):
        with pytest.raises(ValueError, match="not xAPI"):
            interpret(bad)


def test_a_mark_counts_whatever_success_says():
    passed = interpret(statement("answered", {"success": True, "score": {"raw": 3, "max": 4}}))
    assert (passed.correct, passed.score) == (False, 0.75)


@pytest.mark.parametrize(
    ("user", "address", "is_kept"),
    [
        ("1234", "question/question.php?cmid=1234&id=5", True),
        ("1234", "question/1234", True),
        ("7", "xblock/block-v1:edX+DemoX+Demo_Course+type@problem+block@d2e35c1d294b4ba0", True),
        ("1234", "question?id=5&userid=1234", False),
        ("1234", "users/1234/question/5", False),
        ("mia.ng", "sittings/mia.ng/5", False),
        ("7", "q/What+is+half+of+Mia+s+apples", False),
    ],
)
def test_only_an_address_with_a_person_or_a_sentence_becomes_a_digest(user, address, is_kept):
    sent = statement("answered", {"success": True})
    sent["actor"]["account"]["name"], sent["object"]["id"] = user, f"https://lms.example/{address}"
    assert (interpret(sent).problem == sent["object"]["id"]) == is_kept


def test_half_a_character_is_refused_in_an_id_and_dropped_from_a_name():
    sent = statement("answered", {"success": True})
    sent["actor"]["name"] = "Al \ud83d"
    assert interpret(sent).name == "Al"
    sent["actor"]["account"]["name"] = "jos\udce9"
    with pytest.raises(ValueError, match="a broken character"):
        interpret(sent)
