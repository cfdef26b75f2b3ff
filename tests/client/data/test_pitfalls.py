"""Exports that would be easy to misread without anyone noticing."""

import openpyxl
import pytest

from fedtutor_client.data.exports.reading import read
from fedtutor_client.data.records import site_catalogue
from fedtutor_common.errors import InputError
from tests.support.exports import cells, moment, read_text, saved


@pytest.mark.parametrize(
    ("header", "number"), [("Question", "1"), ("Item", "1"), ("Question ID", "Q1")]
)
def test_numbers_that_start_again_in_each_quiz_are_different_questions(tmp_path, header, number):
    text = f"Student,Quiz,{header},Correct\na,Angles,{number},1\na,Ratios,{number},0\n"
    skills = saved(tmp_path, "quiz,question,skill\nAngles,1,x\nRatios,1,y\n", "skills.csv")
    assert cells(read_text(tmp_path, text, skills_file=skills), "problem", "skills") == [
        ("@Angles/Q. 1", "x"),
        ("@Ratios/Q. 1", "y"),
    ]


@pytest.mark.parametrize(("header", "second"), [("problem", "2"), ("problem_id", "1")])
def test_the_numbers_of_a_question_bank_are_shared(tmp_path, header, second):
    text = f"student,quiz,{header},correct\na,Angles,1,1\na,Ratios,{second},0\n"
    assert cells(read_text(tmp_path, text), "problem") == ["1", second]


@pytest.mark.parametrize(("second", "kept"), [("1100", 8), ("1010", 4)])
def test_a_skill_and_a_bare_date_make_a_copy_only_if_the_whole_day_recurs(tmp_path, second, kept):
    for name, outcomes in ("1.csv", "1010"), ("2.csv", second):
        rows = [f"{s},frac,{o},2025-03-14\n" for s, o in zip("aabb", outcomes, strict=True)]
        saved(tmp_path, "student,skill,correct,date\n" + "".join(rows), name)
    assert len(read(tmp_path).frame) == kept


def test_letter_case_in_an_address_does_not_make_two_students(tmp_path):
    text = "email,skill,correct\nAnn@School.org,a,1\nann@school.org,a,0\nBo,a,1\nbo,a,1\n"
    assert read_text(tmp_path, text).ids("student") == ["Bo", "ann@school.org", "bo"]


def test_question_text_without_spaces_is_hashed_and_kept_for_the_teacher(tmp_path):
    question = "次の分数のうち最も大きいものを選びなさい"
    attempts = read_text(tmp_path, f"student,problem,correct\na,{question},1\na,भिन्न-1,1\n")
    digest, name = cells(attempts, "problem")
    assert (digest[:5], name, attempts.wording) == ("text-", "भिन्न-1", {digest: question})
    assert question not in site_catalogue(attempts, "site").model_dump_json()


@pytest.mark.parametrize("copy", [" (1)", " - Kopie", " copy 2"])
def test_a_german_moodle_export_and_a_second_copy_of_it(tmp_path, copy):
    text = (
        "Nachname;Vorname;E-Mail-Adresse;Status;Begonnen;Beendet;"
        "Bewertung/2,00;F 1 /1,00;F 2 /1,00\n"
        "A;B;a@s.de;Beendet;14. März 2025 09:00;Freitag, 14. März 2025, 09:10;1,00;1,00;0,00\n"
        "C;D;c@s.de;In Bearbeitung;14. März 2025 09:00;-;-;0,00;-\n"
    )
    for suffix in "", copy:
        saved(tmp_path, text, f"MA7-Winkel-Bewertung{suffix}.csv")
    assert cells(read(tmp_path), "problem", "correct", "time") == [
        ("@MA7-Winkel/Q. 1", True, moment("2025-03-14 09:10")),
        ("@MA7-Winkel/Q. 2", False, moment("2025-03-14 09:10")),
    ]


@pytest.mark.parametrize("written", ["3 février 2025, 09:10", "lunes, 3 de febrero de 2025 09:10"])
def test_months_in_other_languages(tmp_path, written):
    attempts = read_text(tmp_path, f'student,skill,correct,date\na,b,1,"{written}"\n')
    assert cells(attempts, "time") == [moment("2025-02-03 09:10")]


def test_a_pasted_no_break_space_is_a_space(tmp_path):
    text = "student,problem,correct\nAnn\xa0Lee,Unit\xa01,1\nAnn Lee,Unit 1,0\n"
    assert set(cells(read_text(tmp_path, text), "student", "problem")) == {("Ann Lee", "Unit 1")}


def test_a_clock_with_a_dot_orders_the_day(tmp_path):
    text = "Student,Skill,Correct,Date,Time\na,b,1,14/03/2025,13.05\na,b,0,14/03/2025,09.05\n"
    assert cells(read_text(tmp_path, text), "correct") == [False, True]


def test_dates_that_may_start_with_the_year_are_not_guessed(tmp_path):
    text = "Student,Skill,Correct,Date\na,b,1,25/03/14\na,b,0,25/04/02\n"
    with pytest.raises(InputError, match=r"row 2.*may start with the year"):
        read_text(tmp_path, text)
    assert cells(read_text(tmp_path, text, date_order="ymd"), "correct") == [True, False]


def test_a_score_far_above_full_marks_is_refused_and_extra_credit_is_not(tmp_path):
    text = "student,skill,score,out_of\na,b,6,5\n"
    assert cells(read_text(tmp_path, text), "correct") == [True]
    with pytest.raises(InputError, match=r"row 3.*far above full marks"):
        read_text(tmp_path, text + "a,b,80,5\n")


def test_a_grade_beside_an_outcome_is_a_school_year(tmp_path):
    attempts = read_text(tmp_path, "Student,Grade,Topic,Correct\na,1,b,\na,1,b,no\n")
    assert (cells(attempts, "correct"), attempts.dropped) == ([False], {"no outcome": 1})


def test_a_sheet_of_answers_whose_students_are_not_found_is_not_passed_over(tmp_path):
    book = openpyxl.Workbook()
    for title, header in ("7A", "Student"), ("7B", "Name"):
        sheet = book.create_sheet(title)
        sheet.append([header, "Skill", "Correct"])
        sheet.append(["a", "b", 1])
    book.save(tmp_path / "term.xlsx")
    with pytest.raises(InputError, match="'7B' has no column for the student"):
        read(tmp_path / "term.xlsx")


def test_a_canvas_student_in_two_sections_is_not_a_third_class(tmp_path):
    rows = ['A,1,"7A, 7B","4, 5",x,1,1,0', "B,2,7A,4,x,1,1,0", 'C,3,"Maths, set 1",6,x,1,1,0']
    text = "\n".join(["name,id,section,section_id,101: a,1.0,n correct,n incorrect", *rows])
    assert cells(read_text(tmp_path, text), "class") == ["7A", "7A", "Maths, set 1"]


def test_datashop_problems_of_two_units_differ_and_both_exports_name_them_alike(tmp_path):
    steps = "Problem Hierarchy\tFirst Attempt\na\tQ1\ts\tUnit 1\tcorrect\na\tQ1\ts\tUnit 2\thint\n"
    transactions = "Level (Unit)\tOutcome\na\tQ1\ts\t1\tCORRECT\na\tQ1\ts\t2\tHINT\n"
    for text in steps, transactions:
        attempts = read_text(tmp_path, f"Anon Student Id\tProblem Name\tStep Name\t{text}")
        assert cells(attempts, "problem") == ["Unit 1/Q1/s", "Unit 2/Q1/s"]


@pytest.mark.parametrize(("header", "full"), [("correct", 1), ("score", 100)])
def test_an_outcome_of_minus_one_is_not_guessed(tmp_path, header, full):
    text = f"student,skill,{header}\na,b,{full}\na,b,-1\n"
    with pytest.raises(InputError, match=r"row 3.*--minus-one wrong .*--minus-one blank"):
        read_text(tmp_path, text, max_score=full)
    for meaning, kept in ("wrong", [True, False]), ("blank", [True]):
        attempts = read_text(tmp_path, text, max_score=full, minus_one=meaning)
        assert cells(attempts, "correct") == kept
    assert attempts.dropped == {"no outcome": 1}


def test_milliseconds_since_a_students_first_answer_are_an_order_and_no_dates(tmp_path):
    rows = zip([2_000_000_000, 0, 900_000_000, 400_000_000], "dacb", strict=True)
    text = "student,timestamp,skill,correct\n" + "".join(f"s,{t},{k},1\n" for t, k in rows)
    attempts = read_text(tmp_path, text)
    assert (attempts.ordered_by, cells(attempts, "skills")) == ("order", [*"abcd"])


def test_a_zero_among_unix_times_is_no_time(tmp_path):
    text = "student,Timestamp (UTC),skill,correct\na,1700000000,b,1\na,0,b,0\n"
    assert cells(read_text(tmp_path, text), "time") == [1.7e9, None]


def test_numbers_between_spaces_are_skills_and_marks_for_no_skill_are_none(tmp_path):
    listed = ("131 7", "Unit 7", "noskill", ".", "[-1]")
    rows = "".join(f"a,p{n},{tags},1\n" for n, tags in enumerate(listed))
    attempts = read_text(tmp_path, "student,problem,tags,correct\n" + rows)
    assert cells(attempts, "skills") == ["131+7", "Unit 7", None, None, None]


def test_of_two_spellings_of_a_header_the_usual_one_is_taken(tmp_path):
    text = "problemlogid,problem_log_id,user_id,problem_id,correct\n1,2,a,p,1\n"
    assert cells(read_text(tmp_path, text), "answer") == ["2"]


def test_progsnap2_with_a_column_correct_and_a_table_of_labels_beside_it(tmp_path):
    events = "EventType,Order,SubjectID,ProblemID,Correct\nSubmit,1,a,p,FALSE\nSubmit,2,a,p,TRUE\n"
    saved(tmp_path, events, "Data/MainTable.csv")
    saved(tmp_path, "SubjectID,ProblemID,Label\na,p,True\n", "early.csv")
    attempts = read(tmp_path)
    assert cells(attempts, "correct") == [False, True]
    assert any("early.csv" in note for note in attempts.notes)
