"""ASSISTments, DataShop, Moodle, Canvas and xAPI, in made-up files of their layouts."""

import json

import pytest

from fedtutor_client.data.exports.reading import read
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.records import site_catalogue
from fedtutor_common.errors import InputError
from tests.support.exports import assert_same, cells, moment, read_text, saved

ASSISTMENTS = "order_id,user_id,problem_id,correct,skill_id,skill_name,answer_id\n"
ROWS = "100,5,31,0,2,Circles,9\n99,5,30,1,2,Circles,9\n101,5,32,1,,,9\n"


def test_the_three_assistments_releases_give_one_table(tmp_path):
    further = "100,5,31,0,37,,9\n100,5,31,0,70,,9\n"
    corrected = read_text(tmp_path, ASSISTMENTS + ROWS + further)
    assert cells(corrected, "answer", "skills") == [("99", "2"), ("100", "2+37+70"), ("101", None)]
    assert (corrected.format, corrected.skill_names) == ("assistments", {"2": "Circles"})
    assert sum(corrected.dropped.values()) == 2
    assert_same(read_text(tmp_path, ASSISTMENTS + ROWS + further + ROWS), corrected)
    collapsed = ROWS.replace("0,2,", "0,2_37_70,")
    assert_same(read_text(tmp_path, ASSISTMENTS + collapsed), corrected)


def test_rows_stay_apart_without_an_order_id_or_when_asked(tmp_path):
    bare = read_text(tmp_path, "user_id,skill_id,skill_name,correct\n" + "5,2,Circles,1\n" * 3)
    assert (len(bare.frame), bare.ordered_by) == (3, "file order")
    assert len(read(saved(tmp_path, ASSISTMENTS + ROWS * 2), merge_repeats=False).frame) == 6


def tabs(text):
    return text.replace("|", "\t")


STEPS = tabs("""\
Sample|Anon Student Id|Problem Name|Step Name|Step Start Time|First Transaction Time|\
First Attempt|KC (Single-KC)|KC (Fine)|KC (Coarse)
All|s1|EG4|R1C1|2007-05-18 20:21:07|2007-05-18 20:21:30|hint|one|add; carry~~read|sums
All|s1|EG4|3x+2=5|2007-05-18 20:20:00||correct|one||sums
Unit 1|s1|EG4|R1C1|2007-05-18 20:21:07|2007-05-18 20:21:30|hint|one|add; carry~~read|sums
""")


def test_datashop_steps(tmp_path):
    attempts = read_text(tmp_path, STEPS, "steps.txt")
    assert cells(attempts, "correct", "skills") == [(True, None), (False, "add; carry+read")]
    equation, named = cells(attempts, "problem")
    assert (equation[:9], named) == ("EG4/text-", "EG4/R1C1")
    assert attempts.dropped == {"also in another export": 1}
    assert read_text(tmp_path, STEPS, columns={"skills": "KC (Coarse)"}).skills == ["sums"]


def test_datashop_transactions_keep_first_attempts(tmp_path):
    text = tabs("""\
Anon Student Id|Time|Student Response Type|Problem Name|Step Name|Attempt At Step|Outcome|\
Input|KC (Default)|KC (Default)
s1|2007-05-18 20:21:01|ATTEMPT|P|a|1|INCORRECT|"5|k1|k2
s1|2007-05-18 20:21:02|ATTEMPT|P|a|2|CORRECT|6|k1|k2
s1|2007-05-18 20:21:03|HINT_REQUEST|P|b|1|||k1|
s1|2007-05-18 20:21:04|ATTEMPT|P|c|1|CORRECT|7"||k3
s1|2007-05-18 20:21:05|ATTEMPT|P||||done||
""")
    attempts = read_text(tmp_path, text, "tx.txt")
    assert cells(attempts, "problem", "correct", "skills") == [
        ("P/a", False, "k1+k2"),
        ("P/b", False, "k1"),
        ("P/c", True, "k3"),
    ]
    assert (attempts.format, sum(attempts.dropped.values())) == ("datashop-transactions", 2)


MOODLE = """\
Surname,"First name","Email address",State,"Started on",Completed,Grade/10,"Q. 1 /2.50","Q. 2 /1"
One,Pupil,One@school.example,Finished,"2 May 2025  9:00 AM","2 May 2025  9:30 AM",9,2.50,-0.25
One,Pupil,one@school.example,Finished,"1 May 2025  1:00 PM","1 May 2025  1:30 PM",2,1.25,-
Two,Pupil,,Finished,"1 May 2025  1:00 PM","1 May 2025  1:40 PM",5,"Requires grading",1.00
Three,Pupil,three@school.example,"In progress","1 May 2025  1:00 PM",-,-,-,-
"Overall average",,,,,,5.3,1.9,0.4
"""


def test_moodle_grades(tmp_path):
    attempts = read_text(tmp_path, MOODLE, "M7-Angles-grades (1).csv")
    assert cells(attempts, "student", "problem", "correct", "score", "time") == [
        ("Pupil Two", "@M7-Angles/Q. 2", True, 1, moment("2025-05-01 13:40")),
        ("one@school.example", "@M7-Angles/Q. 1", False, 0.5, moment("2025-05-01 13:30")),
        ("one@school.example", "@M7-Angles/Q. 2", False, 0, moment("2025-05-01 13:30")),
        ("one@school.example", "@M7-Angles/Q. 1", True, 1, moment("2025-05-02 09:30")),
        ("one@school.example", "@M7-Angles/Q. 2", False, 0, moment("2025-05-02 09:30")),
    ]
    assert attempts.dropped == {"a total or an average": 2, "quiz not finished": 2, "no outcome": 1}
    assert list(site_catalogue(attempts, "elm").problems) == [
        "elm/M7-Angles/Q. 1",
        "elm/M7-Angles/Q. 2",
    ]


def test_moodle_responses_have_no_marks(tmp_path):
    with pytest.raises(InputError, match="download the Grades report"):
        read_text(tmp_path, "Last name,First name,Grade/10.00,Question 1,Response 1\nA,B,1,x,y\n")


def test_a_skills_file_tells_quizzes_apart(tmp_path):
    for quiz in ("Angles", "Ratios"):
        saved(tmp_path, MOODLE, f"M7-{quiz}-grades.csv")
    text = "Quiz,Question,Skill\nangles,Q1,acute\nAngles,1,obtuse\nRatios,Q. 2 /1,rates\nX,Q1,x\n"
    options = ReadOptions(skills_file=saved(tmp_path, text, "skills.csv"))
    attempts = read(tmp_path, options)
    assert dict(cells(attempts, "problem", "skills")) == {
        "@M7-Angles/Q. 1": "acute+obtuse",
        "@M7-Angles/Q. 2": None,
        "@M7-Ratios/Q. 1": None,
        "@M7-Ratios/Q. 2": "rates",
    }
    assert "'x/Q. 1'" in attempts.notes[-1]
    for text, message in (("Q. 1,acute", "add a quiz column"), ("p9,acute", "lists none")):
        saved(tmp_path, f"question,skill\n{text}\n", "skills.csv")
        with pytest.raises(InputError, match=message):
            read(tmp_path, options)


def test_a_skills_file_wins_over_tags_and_may_quote_a_question(tmp_path):
    listed = saved(tmp_path, "question,skill\nWhat is 2+2?,adding\n", "skills.csv")
    text = "student,question,skill,correct\na,What is 2+2?,old,1\na,p2,own,1\na,p3,,1\n"
    attempts = read_text(tmp_path, text, skills_file=listed)
    assert cells(attempts, "skills") == ["adding", "own", None]


CANVAS = """\
name,id,sis_id,section,submitted,attempt,"41: Who is
taller, Ann?",1.0,42: 2+2,1.0,43: Read this,0.0,n correct,n incorrect,score
Pupil One,007,S1,7B,2025-04-09 03:30:00 UTC,2,Ann,1.0,,,,0.0,1,0,1.0
Pupil One,007,S1,7B,2025-04-09 03:20:00 UTC,1,Bo,0.0,4,0.5,,0.0,0,2,0.5
"""


def test_canvas_student_analysis(tmp_path):
    attempts = read_text(tmp_path, CANVAS, "Heights Quiz Student Analysis Report.csv")
    assert cells(attempts, "problem", "score") == [
        ("@canvas/41", 0),
        ("@canvas/42", 0.5),
        ("@canvas/41", 1),
    ]
    assert set(cells(attempts, "student", "class", "assignment")) == {("007", "7B", "Heights")}
    assert (attempts.format, attempts.dropped) == ("canvas", {"no outcome": 3})


def statement(id, verb="answered", activity="https://lms.example/q/1", **rest):
    return {
        "id": id,
        "actor": {"name": "Pupil One", "mbox": "mailto:One@school.example"},
        "verb": {"id": f"http://adlnet.gov/expapi/verbs/{verb}"},
        "object": {"id": activity, "definition": {"description": {"en": "What is 2+2?"}}},
        "timestamp": f"2025-04-0{id}T10:00:00+01:00",
    } | rest


STATEMENTS = [
    statement("3", result={"score": {"raw": 3, "min": 2, "max": 6}}),
    statement("1", result={"success": True}),
    statement("1", result={"success": True}),
    statement("2", "attempted"),
    statement("4", result={"success": False}),
    statement("5", "voided", "4"),
    statement("6"),
    statement(
        "7",
        activity="https://lms.example/q/2?user=u123",
        actor={"account": {"homePage": "https://lms.example/", "name": "u123"}},
        result={"score": {"scaled": 1}},
    ),
]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(STATEMENTS, indent=1),
        json.dumps({"statements": STATEMENTS, "more": ""}).encode("utf-8-sig"),
        "\n".join(map(json.dumps, STATEMENTS)),
    ],
    ids=["list", "reply", "lines"],
)
def test_xapi_statements(tmp_path, text):
    attempts = read_text(tmp_path, text, "statements.json")
    assert cells(attempts, "student", "correct", "score", "time") == [
        ("one@school.example", True, None, moment("2025-04-01 09:00")),
        ("one@school.example", False, 0.25, moment("2025-04-03 09:00")),
        ("u123@lms.example", True, 1, moment("2025-04-07 09:00")),
    ]
    assert "u123" not in site_catalogue(attempts, "elm").model_dump_json()
    assert len(attempts.frame) + sum(attempts.dropped.values()) == len(STATEMENTS)


def test_a_bad_statement_is_named(tmp_path):
    for bad in ({"actor": {}}, statement("2", result={"success": True}, timestamp="soon")):
        with pytest.raises(InputError, match="statement 2"):
            read_text(tmp_path, json.dumps([statement("1", "attempted"), bad]), "a.json")
