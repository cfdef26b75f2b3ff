"""Responses, from each platform that exports them."""

import csv
from pathlib import Path

import pytest

from fedtutor_client.data import read
from fedtutor_client.data.bank.options import canonical_response

HERE = Path(__file__).parent
GRADES, RESPONSES = "M7-Fractions-grades.csv", "M7-Fractions-responses.csv"


def rows_of(name):
    with (HERE / "gradebooks" / name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def moodle(folder, responses, name=RESPONSES):
    for file_name, rows in (GRADES, rows_of(GRADES)), (name, responses):
        with (folder / file_name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)
    return read(folder)


def given(attempts, student="s2@example.invalid", column="response"):
    own = attempts.frame[attempts.frame["student"] == student]
    return own[column].astype(object).fillna("").tolist()


BEN = ["2/4", "False", "", "1.8", "3/6; 2/4", "1/5 -> 25%; 1/4 -> 20%; 1/2 -> 50%"]


def test_moodles_responses_join_their_grades_in_any_order(tmp_path):
    header, *rows = rows_of(RESPONSES)
    attempts = moodle(tmp_path, [[*row, ""] for row in (header, *rows[::-1])])
    assert given(attempts) == BEN
    assert given(attempts, column="key")[:4] == ["3/4", "False", "denominator", "0.125"]
    first = attempts.frame[attempts.frame["problem"].str.endswith("Q. 1")]
    assert ((first["response"] == "3/4") == first["correct"]).all()
    assert [*attempts.wording.values()][:2] == [
        "What is 1/2 + 1/4?\n• 1/8\n• 2/4\n• 2/6\n• 3/4",
        "One third is larger than one half.",
    ]


@pytest.mark.parametrize("kept", [(1,), (0, 1), (1, 2), (0, 1, 2)])
def test_a_report_in_another_language_may_lack_columns(tmp_path, kept):
    header, *rows = rows_of(RESPONSES)
    header[:2], header[8:] = (
        ["Nachname", "Vorname"],
        [f"{word} {n}" for n in range(1, 7) for word in ("Frage", "Antwort", "Richtige Antwort")],
    )
    places = [*range(8), *(at for at in range(8, 26) if (at - 8) % 3 in kept)]
    cut = [[row[at] for at in places] for row in (header, *rows)]
    attempts = moodle(tmp_path, cut, "M7-Fractions-Antworten (1).csv")
    assert given(attempts) == BEN
    assert ("key" in attempts.frame, bool(attempts.wording)) == (2 in kept, 0 in kept)


def test_a_missing_sitting_a_regrade_and_a_random_question(tmp_path):
    header, _, ben, *rows = rows_of(RESPONSES)
    ben[7], ben[11] = "5.00", "A square has four sides."
    attempts = moodle(tmp_path, [header, ben, *rows])
    assert given(attempts) == BEN and given(attempts, "s1@example.invalid") == [""] * 6
    assert "\x1eM7-Fractions/Q. 2" not in attempts.wording
    assert "lacks 1 of the sittings" in attempts.notes[-1]


def test_another_quizs_responses_are_not_taken(tmp_path):
    assert "response" not in moodle(tmp_path, rows_of(RESPONSES), "M7-Angles-responses.csv").frame


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("canvas-de.csv", ["x", "y"]),
        ("canvas-new-quizzes.csv", ["this"] * 2),
        ("google-forms-quiz.csv", ["this"] * 2),
        ("microsoft-forms-quiz.csv", ["this"] * 2),
        ("blackboard-by-user.csv", ["7", "I halved it."]),
        ("blackboard-by-question.csv", ["7", "I halved it."]),
    ],
)
def test_other_platforms(name, first):
    assert read(HERE / "samples" / name).frame["response"].tolist()[:2] == first


@pytest.mark.parametrize(
    ("equal", "other", "options"),
    [
        ([".125", "0.125", "0,1250"], "1.25", ()),
        (["BD", "d, b", "D B"], "B", ()),
        (["3/6; 2/4", "2/4;3/6;", "2/4[,]3/6"], "2/4", ()),
        (["Denominator", " denominator"], "numerator", ()),
        (["red,blue", "Blue; red", "AC"], "red", ("red", "green", "blue")),
        (["A"], "B", ("B", "A")),
    ],
)
def test_equal_responses(equal, other, options):
    (same,) = {canonical_response(each, options) for each in equal}
    assert same != canonical_response(other, options)
