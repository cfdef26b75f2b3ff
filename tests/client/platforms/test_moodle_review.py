"""One question of a review at a time."""

import pytest

from fedtutor_client.platforms.moodle.review import questions_in
from tests.support.moodle import ICON, chosen, essay, menu, paired, question, typed


def read(*questions):
    return questions_in({"questions": [q | {"slot": n} for n, q in enumerate(questions, 1)]})


def dragged(*words, placed):
    homes = "".join(
        f'<span class="draghome choice{n} group1">{w}</span>' for n, w in enumerate(words, 1)
    )
    place = '<span class="place1 drop group1"><span class="accesshide">Blank 1</span></span>'
    number = words.index(placed) + 1
    field = f'<input type="hidden" class="placeinput place1 group1" value="{number}" />'
    return f'<div class="qtext">The {place}{ICON} is on top</div><div>{homes}</div>{field}'


def picture(sitting, id):
    place = f"question/questiontext/{sitting}/1/{id}"
    return f'Shaded? <img src="https://lms.example/pluginfile.php/9/{place}/a.png">'


def cloze(response):
    feedback = '<a class="feedbacktrigger" data-content="Correct">Correct</a>'
    field = f'<input type="text" value="{response}" />'
    return f'Six sevens are <span class="subquestion">{field}{feedback}</span> now'


@pytest.mark.parametrize(
    ("type", "one", "other", "wording", "response"),
    [
        (
            "shortanswer",
            typed("<p>Is 2<sup>3</sup> &lt; 9?</p>", "<yes>"),
            typed("Is 2<sup>3</sup> &lt; 9?", ""),
            "Is 2^3 < 9?",
            "<yes>",
        ),
        ("calculated", typed("Twice 2.5?", "5"), typed("Twice 14?", "3"), "Twice 2.5?", "5"),
        (
            "multichoice",
            chosen("Most?", "xy", "y"),
            chosen("Most?", "yx", "x"),
            "Most?\n• x\n• y",
            "y",
        ),
        (
            "multichoice",
            chosen("All?", "zxy", *"zy", kind="checkbox"),
            chosen("All?", "xyz", kind="checkbox"),
            "All?\n• z\n• x\n• y",
            "y; z",
        ),
        (
            "match",
            paired("Pair", {"b": "1", "a": "2"}, "12"),
            paired("Pair", {"a": "", "b": ""}, "21"),
            "Pair",
            "a -> 2; b -> 1",
        ),
        (
            "gapselect",
            f"It is {menu('pq', 'q')} now",
            f"It is {menu('qp', '')} now",
            "It is ___ now",
            "q",
        ),
        ("multianswer", cloze(41), cloze(42), "Six sevens are ___ now", "41"),
        (
            "ddwtos",
            dragged("lid", "pan", placed="pan"),
            dragged("pan", "lid", placed="lid"),
            "The ___ is on top",
            "pan",
        ),
        (
            "essay",
            essay("Why?", '<div class="qtext">So <b>it</b> is</div>'),
            essay("Why?", ""),
            "Why?",
            "So it is",
        ),
        ("shortanswer", typed(picture(5, 70), "1"), typed(picture(6, 70), "2"), "Shaded?", "1"),
    ],
)
def test_a_question_is_the_same_for_everyone_whatever_they_put(type, one, other, wording, response):
    (first,), (second,) = (read(question(each, 1, type=type, key="4")) for each in (one, other))
    assert (first.wording, first.response, first.key) == (wording, response, "4")
    assert first.identity == second.identity


def test_the_key_of_a_matching_question_is_written_like_a_right_response():
    shown = paired("Pair", {"1/4": "25%", "0,5": "half, or 50%"}, ["25%", "half, or 50%"])
    for key in "1/4 → 25%, 0,5 → half, or 50%", "0,5 → half, or 50%, 1/4 → 25%":
        (found,) = read(question(shown, 1, type="match", key=key))
        assert found.key == found.response == "0,5 -> half, or 50%; 1/4 -> 25%"


def test_questions_that_a_random_slot_may_draw_are_told_apart():
    shown = [typed("Half of 8?", ""), typed("Half of 6?", ""), chosen("Unit?", ["1/5", "2/5"])]
    shown += [chosen("Unit?", ["1/7", "3/7"]), typed(picture(5, 70), ""), typed(picture(5, 71), "")]
    assert len({read(question(each, 1))[0].identity for each in shown}) == len(shown)
    assert len({each.identity for each in read(*[question(shown[0], 1)] * 2)}) == 2


@pytest.mark.parametrize(
    ("shown", "most", "state", "mode", "mark"),
    [
        ("1,50", 2, "mangrpartial", "deferredfeedback", 0.75),
        ("0.33", 0.3333333, "gradedright", "deferredfeedback", 1),
        ("-0.33", 1, "gradedwrong", "deferredfeedback", 0),
        ("", 1, "gaveup", "deferredfeedback", 0),
        ("", 1, "needsgrading", "manualgraded", None),
        ("0.00", 0, None, "deferredfeedback", None),
        ("1", 1, "gradedpartial", "deferredfeedback", 0.75),
        ("0.67", 1, "gradedright", "interactive", 0.67),
        ("1.00", 1, "gradedpartial", "adaptive", 1),
        ("0.50", 1, "gradedwrong", "adaptive", 0.5),
        ("3.00", 1, "gradedright", "deferredcbm", 1),
    ],
)
def test_a_mark_is_a_share_of_full_marks(shown, most, state, mode, mark):
    text = question("Read this.", "", type="description", most=0)
    (found,) = read(text, question(typed("Q", ""), shown, most=most, state=state, mode=mode))
    assert (found.slot, found.mark) == (2, mark)
