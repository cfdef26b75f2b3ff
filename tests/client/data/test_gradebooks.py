"""Whole gradebooks, sheets with a key, and the questions that a refusal asks."""

import json
import pickle
import shlex
import shutil

import openpyxl
import pytest
from typer.testing import CliRunner

from fedtutor.cli import data as commands
from fedtutor_client.data import Clarification, ReadOptions, Refusal, check, read, write
from fedtutor_client.tutoring.course.lists import SchoolLists
from fedtutor_common.errors import InputError
from tests.support.exports import GRADEBOOKS, SAMPLES, assert_same, cells, moment, read_text, saved

USUAL = 4, 12, 67
RESULTS = {
    "absent-a.csv": ("markbook", *USUAL),
    "blackboard-grade-centre.csv": ("blackboard-gradebook", *USUAL),
    "canvas-gradebook-namesakes.csv": ("canvas-gradebook", *USUAL),
    "canvas-gradebook.csv": ("canvas-gradebook", *USUAL),
    "github-classroom-grades.csv": ("github-classroom", *USUAL),
    "gradescope-course-grades.csv": ("gradescope-gradebook", *USUAL),
    "header-points-two-lines.csv": ("markbook", *USUAL),
    "key-above-header.csv": ("markbook", *USUAL),
    "key-row-letters.csv": ("markbook", *USUAL),
    "key-row-with-true-false.xlsx": ("markbook", *USUAL),
    "matrix-no-header.csv": ("markbook", *USUAL),
    "moodle-saved-by-r.csv": ("moodle", 4, 15, 67),
    "nbgrader-grades.csv": ("nbgrader", *USUAL),
    "py-irt.jsonlines": ("py-irt", *USUAL),
    "roll-no.csv": ("markbook", *USUAL),
    "stacked-header-footer.xlsx": ("markbook", *USUAL),
    "three-line-varied.csv": ("three-line", *USUAL),
    "three-line.csv": ("three-line", *USUAL),
    "total-points-row.csv": ("markbook", *USUAL),
    "zipgrade-two-versions.csv": ("zipgrade", *USUAL),
    "M7-Fractions-grades.csv": ("moodle", 12, 84, 54),
}


def counts(attempts):
    frame = attempts.frame
    return frame["student"].nunique(), len(frame), round(100 * frame["correct"].mean())


def text_of(name, *changes):
    text = (GRADEBOOKS / name).read_text("utf-8-sig")
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return text


@pytest.mark.parametrize("max_score", [None, "highest"])
@pytest.mark.parametrize("name", RESULTS)
def test_students_answers_and_share_at_full_marks(name, max_score):
    attempts = read(GRADEBOOKS / name, ReadOptions(max_score=max_score))
    assert (attempts.format, *counts(attempts)) == RESULTS[name]
    assert_same(read(GRADEBOOKS / name, attempts.choices), attempts)


def test_the_mean_mark_counts_partial_credit():
    summary = check(GRADEBOOKS / "M7-Fractions-grades.csv")
    assert summary.mean_mark == pytest.approx(0.579, abs=5e-4)
    assert check(GRADEBOOKS / "canvas-gradebook.csv").mean_mark == pytest.approx(0.8)
    assert check(GRADEBOOKS / "three-line.csv").mean_mark == pytest.approx(2 / 3)


FORM_KEY = "question,key\nA square has four sides,true\nNine is prime,F\nTen is odd,False\n"
# For each file: a value for the advice that needs one, and what each piece of advice must give.
ADVICE = {
    "totals-after-marks.csv": (10, {"--max-score highest": USUAL, "--max-score N": USUAL}),
    "M7 Grades.csv": (10, {"--max-score highest": (12, 21, 14), "--max-score N": (12, 21, 14)}),
    "code-2-means-dont-know.csv": (
        2,
        {"--code 2=wrong": USUAL, "--code 2=blank": (4, 9, 89), "--max-score N": (4, 12, 25)},
    ),
    "long-no-header.csv": (
        None,
        {"--header-row 0 --column student=A --column problem=B --column correct=D": USUAL},
    ),
    "ednet-kt1": (None, {"--column student=@file": USUAL}),
    "forms-linked-sheet.csv": (FORM_KEY, {"--key-file FILE": USUAL}),
}


def data_check(*arguments):
    return CliRunner().invoke(commands.app, ["check", *map(str, arguments), "--json"])


@pytest.mark.parametrize("name", ADVICE)
def test_every_piece_of_advice_gives_the_table_that_it_promises(tmp_path, name):
    """Both as a page would follow it, and as it is typed from the message."""
    path, (value, expected) = GRADEBOOKS / name, ADVICE[name]
    value = saved(tmp_path, value) if isinstance(value, str) else value
    refused = data_check(path)
    asked = Clarification.model_validate(json.loads(refused.stdout)["clarification"])
    assert [str(one).partition(" if ")[0] for one in asked.alternatives] == [*expected]
    for answer, (flags, result) in zip(asked.alternatives, expected.items(), strict=True):
        assert counts(read(path, answer.applied_to(ReadOptions(), value))) == result
        assert f"{flags} if " in str(refused.exception)
        typed = [value if word in ("N", "FILE") else word for word in shlex.split(flags)]
        said = json.loads(data_check(path, *typed).stdout)
        assert (said["students"], said["attempts"], round(100 * said["correct_share"])) == result


def test_advice_to_change_or_replace_the_file_gives_the_right_table(tmp_path):
    changes = {
        "forms-linked-sheet.csv": ("row named KEY", ",KEY,,True,False,False\n"),
        "totals-after-marks.csv": ("row named 'Out of'", ",Out of,10,10,10,,,,,\n"),
    }
    for name, (advice, row) in changes.items():
        with pytest.raises(Refusal, match=advice):
            read(GRADEBOOKS / name)
        assert counts(read_text(tmp_path, text_of(name) + row)) == USUAL
    for name, advice, better in (
        ("forms-linked-sheet.csv", "Download responses", SAMPLES / "google-forms-quiz.csv"),
        ("moodle-responses-de.csv", "the Grades report", SAMPLES / "moodle-skipped-grades.csv"),
    ):
        with pytest.raises(Refusal, match=advice):
            read(GRADEBOOKS / name)
        assert counts(read(better)) == USUAL
    with pytest.raises(Refusal, match="with Percentage"):
        read(GRADEBOOKS / "M7 Grades.csv")
    head = (
        "First name,Last name,Email address,Quiz: A (Real),Quiz: A (Percentage),Quiz: A (Feedback)"
    )
    text = (
        f"{head},Course total (Real),Course total (Percentage),Last downloaded from this course\n"
    )
    attempts = read_text(tmp_path, text + "A,B,a@s.org,15.00,75.00 %,Good,15,75.00 %,1799086957\n")
    assert (cells(attempts, "student", "score"), [*attempts.wording.values()]) == (
        [("a@s.org", 0.75)],
        ["Quiz: A"],
    )


def test_a_refusal_shows_the_cells_at_fault_and_survives_a_journey_between_processes(tmp_path):
    with pytest.raises(Refusal) as caught:
        read_text(tmp_path, text_of("absent-a.csv", "A,A,A", "DNS,4,DNS"))
    asked = pickle.loads(pickle.dumps(caught.value)).clarification
    assert [(cell.row, cell.column, cell.text) for cell in asked.cells] == [
        (6, "Q1 /5", "DNS"),
        (6, "Q3 /5", "DNS"),
    ]
    results = [
        read(tmp_path / "export.csv", one.applied_to(ReadOptions())) for one in asked.alternatives
    ]
    assert [cells(one, "score")[12:] for one in results] == [
        pytest.approx(marks) for marks in ([0.8], [0, 0.8, 0], [1, 0.8, 1])
    ]


def test_a_code_may_stand_for_a_mark_in_any_layout(tmp_path):
    grades = {"A": "100%", "B": "3", "": "wrong"}
    text = "Name,Q1 /4,Q2 /4\nAl Lee,a,B\nBo Wu,B,\n"
    assert cells(read_text(tmp_path, text, codes=grades), "score") == [1, 0.75, 0.75, 0]
    text = "student,problem,correct\na,p,2.0\na,q,skip\n"
    assert cells(read_text(tmp_path, text, codes={"2": "right", "SKIP": "blank"}), "correct") == [
        True
    ]


@pytest.mark.parametrize(
    ("name", "changes", "missing"),
    [
        ("canvas-gradebook.csv", ["7B,10.00,10.00,4.00", "7B,EX,,N/A"], 3),
        (
            "blackboard-grade-centre.csv",
            ["24,10.00,10.00,4.00", "24,,In Progress,Needs Grading(4)"],
            3,
        ),
        ("gradescope-course-grades.csv", ["4.0,10.0,2025-03-15 09:30:00 -0700", "0.0,10.0,"], 1),
        ("github-classroom-grades.csv", ["2025-03-15 09:30:00 UTC,4", ",0"], 2),
    ],
)
def test_work_that_was_never_handed_in_is_missing_and_not_wrong(tmp_path, name, changes, missing):
    attempts = read_text(tmp_path, text_of(name, *changes))
    assert (len(attempts.frame), min(cells(attempts, "score"))) == (
        12 - missing,
        pytest.approx(0.4),
    )


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("key-row-letters.csv", ["ANSWER KEY", "ANSWER\xa0KEY"]),
        ("key-above-header.csv", [",,b,d,a,", ",,b,d,a,Set on Monday"]),
        ("total-points-row.csv", ["Total points,5", "Total\xa0 points,5E+00"]),
        ("gradescope-course-grades.csv", ["Max Points", "MAX POINTS"]),
    ],
)
def test_labels_as_people_type_them(tmp_path, name, changes):
    assert counts(read_text(tmp_path, text_of(name, *changes))) == USUAL


def test_one_word_among_moodles_marks_is_asked_about_and_loses_no_column(tmp_path):
    with pytest.raises(Refusal, match="'late' is not a mark"):
        read_text(tmp_path, text_of("M7 Grades.csv", ",3.89,", ",late,"), max_score=10)


def test_canvas_rows_that_are_no_students_and_work_that_carries_no_points(tmp_path):
    posting = ",,,,,Manual Posting,,,,\n    Points Possible,,,,,10.00,10.00,0.00"
    text = text_of(
        "canvas-gradebook-namesakes.csv", "    Points Possible,,,,,10.00,10.00,10.00", posting
    )
    attempts = read_text(tmp_path, text + f'"Student, Test",99,,{"ab" * 20},7B,1,1,1,1,1\n')
    assert (attempts.ids("student"), len(attempts.frame)) == (["900", "901", "902", "903"], 8)


def test_canvas_attendance_is_no_question(tmp_path):
    attempts = read_text(tmp_path, text_of("canvas-gradebook.csv", "Lab 1", "Roll Call Attendance"))
    assert len(attempts.ids("problem")) == 2
    assert "Roll Call Attendance" in attempts.notes[-1]


@pytest.mark.parametrize("places", [range(1, 8), range(7, -1, -1)])
def test_a_moodle_report_without_its_people_never_makes_students_of_other_cells(tmp_path, places):
    rows = [line.split(",") for line in text_of("moodle-saved-by-r.csv").splitlines()]
    with pytest.raises(InputError, match="--column student="):
        read_text(tmp_path, "".join(",".join(row[at] for at in places) + "\n" for row in rows))


def test_a_whole_tests_answers_in_one_cell_are_not_marked_as_one_question(tmp_path):
    text = "ID,Responses\nKEY,ABCDABCD\ns1,ABCDABCA\ns2,BBCDABCD\n"
    with pytest.raises(InputError, match="give each question a column"):
        read_text(tmp_path, text, questions=["Responses"])


def test_blackboards_tab_separated_xls(tmp_path):
    text = text_of("blackboard-grade-centre.csv", ",", "\t").encode("utf-16")
    assert counts(read_text(tmp_path, text, "gc_MA7_fullgc_2025-03-14-09-30-00.xls")) == USUAL


def test_each_piece_of_work_has_its_own_time_and_a_penalty_is_no_mark(tmp_path):
    attempts = read(GRADEBOOKS / "gradescope-course-grades.csv")
    assert cells(attempts, "time")[:2] == [moment("2025-03-13 16:30"), moment("2025-03-14 16:30")]
    late = text_of("nbgrader-grades.csv", "9.0,0.0,9.0,9.0", "9.0,9.0,0.0,9.0")
    assert counts(read_text(tmp_path, late)) == USUAL


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("canvas-gradebook.csv", "2025-03-07T0900_Grades-M7", "2025-03-14T0900_Grades-M7"),
        ("blackboard-grade-centre.csv", "gc_M7_fullgc_2025-03-07", "gc_M7_fullgc_2025-03-14"),
        ("gradescope-course-grades.csv", "M7_grades", "M7_grades (1)"),
    ],
)
def test_a_later_download_of_a_gradebook_stands(tmp_path, name, first, second):
    saved(tmp_path, text_of(name, ",4.0", ",10.0"), f"{first}.csv")
    saved(tmp_path, text_of(name), f"{second}.csv")
    attempts = read(tmp_path)
    assert (counts(attempts), attempts.ids("assignment")) == (USUAL, ["M7"])


def test_zipgrade_keeps_classes_versions_and_responses():
    attempts = read(GRADEBOOKS / "zipgrade-two-versions.csv")
    assert cells(attempts, "class", "assignment", "problem", "response", "key")[2:4] == [
        ("7A", "Angles", "@Angles (version 1)/Q. 3", "D", "C"),
        ("7A", "Angles", "@Angles (version 2)/Q. 1", "C", "C"),
    ]
    assert attempts.ids("class") == ["7A", "7B"]


def test_moodles_other_reports_do_not_stop_a_folder(tmp_path):
    for path in GRADEBOOKS.glob("M7-*"):
        shutil.copy(path, tmp_path)
    attempts = read(tmp_path)
    assert counts(attempts) == (12, 84, 54)
    assert "completestats.csv" in attempts.notes[-1]
    assert "responses.csv" not in attempts.notes[-1]


SHEET = text_of("key-row-letters.csv", "ANSWER KEY,B,D,A\n", "")


@pytest.mark.parametrize(
    "key",
    [
        "question,key\nQ3,A\n1,B\n2,D\n",
        "Q1,Q2,Q3\nB,D,A\n",
        "Name,Q1,Q2,Q3\nKEY,B,D,A\n",
        "B,D,A\n",
        "BDA\n",
        "Key\nB\nD\nA\n",
        "1;B\n2;D\n3;A\n",
    ],
)
def test_a_key_in_a_second_file(tmp_path, key):
    expected = read_text(tmp_path, text_of("key-row-letters.csv"), "Quiz 1.csv")
    given = read_text(tmp_path, SHEET, "Quiz 1.csv", key_file=saved(tmp_path, key))
    assert_same(given, expected)
    saved(tmp_path / "term", SHEET, "Quiz 1.csv")
    saved(tmp_path / "term", key, "Quiz 1 key.csv")
    assert_same(read(tmp_path / "term"), expected)


def test_one_quizs_key_never_marks_another(tmp_path):
    saved(tmp_path, SHEET, "Quiz 10.csv")
    saved(tmp_path, "B,D,A\n", "Quiz 1 key.csv")
    with pytest.raises(Refusal, match="no key"):
        read(tmp_path)


def test_a_key_on_another_sheet_of_the_workbook(tmp_path):
    book = openpyxl.Workbook()
    for line in SHEET.splitlines():
        book.active.append(line.split(","))
    book.create_sheet("Answer key").append(["B", "D", "A"])
    book.save(tmp_path / "quiz.xlsx")
    assert counts(read(tmp_path / "quiz.xlsx")) == USUAL


def test_responses_are_marked_by_their_meaning_and_kept_as_written(tmp_path):
    text = "ID,Q1,Q2,Q3,Q4,Q5,Q6 /4\nKEY,BD,0.125,A|C,TRUE,None,\n"
    text += 's1,"d, b",.125,c,T,none,3\ns2,B,=1/8,AC,F,,4\n'
    attempts = read_text(tmp_path, text)
    assert cells(attempts, "score") == [1, 1, 1, 1, 1, 0.75, 0, 0, 0, 0, 1]
    assert cells(attempts, "response", "key")[:2] == [("d, b", "BD"), (".125", "0.125")]
    write(attempts, tmp_path / "again.csv")
    assert "'=1/8" in (tmp_path / "again.csv").read_text()
    assert_same(read(tmp_path / "again.csv"), attempts)


def test_each_version_of_a_test_has_its_own_key_and_questions(tmp_path):
    text = "ID,Version,Q1,Q2\nKEY,A,B,C\nKEY,B,C,B\ns1,A,B,B\ns2,B,B,B\n"
    assert cells(read_text(tmp_path, text), "problem", "correct") == [
        ("@export (version A)/Q. 1", True),
        ("@export (version A)/Q. 2", False),
        ("@export (version B)/Q. 1", False),
        ("@export (version B)/Q. 2", True),
    ]
    with pytest.raises(Refusal, match="'C' is a version that has no key"):
        read_text(tmp_path, text + "s3,C,A,A\n")
    with pytest.raises(Refusal, match="a second key"):
        read_text(tmp_path, text.replace("Version", "Room"))


def test_a_table_of_responses_is_marked_by_its_keys_unless_it_has_outcomes(tmp_path):
    text = "student,problem,chosen,key\na,p,B,B\na,q,A,BD\n"
    assert cells(read_text(tmp_path, text), "response", "correct") == [("B", True), ("A", False)]
    text = "student,problem,put,wanted,correct\na,p,1/2,0.5,1\n"
    attempts = read_text(tmp_path, text, columns={"response": "put", "key": "wanted"})
    assert cells(attempts, "response", "key", "correct") == [("1/2", "0.5", True)]


@pytest.mark.parametrize(
    ("path", "pattern", "problems"),
    [
        (SAMPLES / "moodle-skipped-grades.csv", "Q. 2*", 1),
        (SAMPLES / "blackboard-by-user.csv", "*prime*", 1),
        (GRADEBOOKS / "canvas-gradebook.csv", "Lab*", 2),
        (GRADEBOOKS / "nbgrader-grades.csv", "ps1", 1),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_questions_can_be_picked_from_a_platforms_export(path, pattern, problems):
    assert len(read(path, ReadOptions(questions=[pattern])).ids("problem")) == problems


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("canvas-gradebook.csv", {"questions": ["Lab*", "Essay"]}),
        ("canvas-gradebook.csv", {"columns": {"score": "Final Score"}}),
        ("canvas-gradebook.csv", {"sheet": "7B"}),
        ("canvas-gradebook.csv", {"key_file": GRADEBOOKS / "ednet-kt1/questions.csv"}),
        ("three-line.csv", {"questions": ["1"]}),
        ("py-irt.jsonlines", {"columns": {"student": "subject_id"}}),
        ("py-irt.jsonlines", {"header_row": 2}),
    ],
)
def test_an_option_that_cannot_be_followed_is_refused(name, options):
    with pytest.raises(InputError, match="remove"):
        read(GRADEBOOKS / name, ReadOptions(**options))


def test_an_option_that_nothing_calls_for_yet_is_pointed_out():
    options = {"max_score": 5, "codes": {"DNS": "blank"}, "rows": {"All": "ignore"}}
    options |= {"date_order": "dmy", "minus_one": "blank", "language": "c", "skill_separator": ","}
    notes = read(GRADEBOOKS / "roll-no.csv", ReadOptions(**options)).notes
    assert sum("has no effect" in note for note in notes) == len(options)


def test_three_lines_give_skills_in_order_and_other_variants_are_refused(tmp_path):
    attempts = read_text(tmp_path, "3\n7,7,20,\n0,1,1,\n")
    assert cells(attempts, "skills", "correct") == [("7", False), ("7", True), ("20", True)]
    for text in "3\n1,2,3\n4,5,6\n1,0,1\n2\n1,2\n4,5\n0,1\n", "3\n1,2,3\n1,0,1\n2\n1,2\n":
        with pytest.raises(InputError, match=r"from line 4.*three lines"):
            read_text(tmp_path, text)


@pytest.mark.parametrize(
    ("name", "group"),
    [
        ("roster-class-case.csv", "7B"),
        ("roster-name-surname.csv", "1"),
        ("roster-upper-case-ids.csv", "1"),
    ],
)
def test_rosters(name, group):
    lists = SchoolLists.read(read(SAMPLES / "wide-markbook.csv"), roster=GRADEBOOKS / name)
    assert lists.names == {"p0": "Ada Wren", "p1": "Ben Holt", "p2": "Cy Marsh", "p3": "Di Pike"}
    assert lists.classes == tuple((student, group) for student in lists.names)


def test_a_roster_never_merges_ids_that_differ_only_in_letter_case(tmp_path):
    export = read_text(tmp_path, "student,skill,correct\nab,k,1\nAB,k,1\ncd,k,1\n")
    roster = saved(tmp_path, "Code,name\nAb,One\ncd,Two\nCD,Three\n", "roster.csv")
    assert SchoolLists.read(export, roster=roster).names == {
        "Ab": "One",
        "cd": "Two",
        "CD": "Three",
    }
