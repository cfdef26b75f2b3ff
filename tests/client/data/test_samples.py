"""Made-up copies of the files that teachers have, and the advice that a refusal gives."""

import re
import shlex

import openpyxl
import pytest

from fedtutor.cli.reading import _options as from_flags
from fedtutor_client.data.exports.reading import check, read
from fedtutor_client.data.options import ReadOptions
from fedtutor_common.errors import InputError, NoAnswers
from tests.support.exports import SAMPLES, assert_same, cells, moment, read_text, saved

pytestmark = pytest.mark.slow

USUAL = 4, 12, 67
RESULTS = {
    "blackboard-by-question.csv": ("blackboard", 3, 5, 60),
    "blackboard-by-user.csv": ("blackboard", 3, 5, 60),
    "brightspace-attempt-details.csv": ("brightspace", *USUAL),
    "canvas-de.csv": ("canvas", 1, 2, 50),
    "canvas-new-quizzes.csv": ("canvas-new-quizzes", *USUAL),
    "canvas-ungraded-essay.csv": ("canvas", 4, 4, 75),
    "datashop-study-trials.txt": ("datashop-transactions", *USUAL),
    "google-forms-quiz.csv": ("google-forms", *USUAL),
    "gradescope-scores.csv": ("gradescope", *USUAL),
    "kahoot-report.xlsx": ("kahoot", *USUAL),
    "microsoft-forms-quiz.csv": ("microsoft-forms", *USUAL),
    "moodle-ca-qualificacions.csv": ("moodle", 4, 8, 50),
    "moodle-custom-numbers-grades.csv": ("moodle", *USUAL),
    "moodle-de-essay-Bewertungen.csv": ("moodle", 4, 7, 57),
    "moodle-de-idnumber-Bewertungen.csv": ("moodle", 2, 4, 75),
    "moodle-fr-essay-notes.csv": ("moodle", 4, 7, 57),
    "moodle-nl-cijfers.csv": ("moodle", 4, 8, 50),
    "moodle-skipped-grades.csv": ("moodle", *USUAL),
    "openedx-xapi.json": ("xapi", *USUAL),
    "prairielearn-all-submissions.csv": ("prairielearn", *USUAL),
    "row-per-skill-timed.csv": ("table", *USUAL),
    "wide-markbook.csv": ("markbook", *USUAL),
}
NOT_QUIZZES = ("datashop-transactions", "table", "xapi")


def counts(attempts):
    frame = attempts.frame
    return frame["student"].nunique(), len(frame), round(100 * frame["correct"].mean())


@pytest.mark.parametrize("name", RESULTS)
def test_students_answers_and_share_right(name):
    attempts = read(SAMPLES / name)
    assert (attempts.format, *counts(attempts)) == RESULTS[name]
    assert attempts.format in NOT_QUIZZES or attempts.frame["assignment"].notna().all()


@pytest.mark.parametrize(
    ("name", "when"),
    [
        ("moodle-nl-cijfers.csv", "10:05"),
        ("canvas-de.csv", "09:05"),
        ("google-forms-quiz.csv", "08:30"),
        ("microsoft-forms-quiz.csv", "09:30"),
        ("prairielearn-all-submissions.csv", "14:10"),
    ],
)
def test_the_time_is_that_of_handing_in(name, when):
    assert cells(read(SAMPLES / name), "time")[0] == moment(f"2025-03-14 {when}")


def test_a_submissions_score_is_not_out_of_the_questions_points():
    assert set(cells(read(SAMPLES / "prairielearn-all-submissions.csv"), "score")) == {0, 1}


def test_a_record_stores_reply_is_put_in_order_and_may_be_one_page_of_several():
    problems = cells(read(SAMPLES / "xapi-newest-first.json"), "problem")
    assert [problem[-1] for problem in problems] == [*"123"]
    assert "more pages" in str(check(SAMPLES / "xapi-more.json"))
    assert "more pages" not in str(check(SAMPLES / "xapi-newest-first.json"))


def test_blackboards_two_downloads_agree_and_shuffled_questions_are_known_by_their_text(tmp_path):
    names = "blackboard-by-user.csv", "blackboard-by-question.csv"
    wide, long = (read_text(tmp_path, (SAMPLES / name).read_bytes()) for name in names)
    assert_same(wide, long)
    assert sorted(wide.wording.values()) == ["Explain your method.", "Which number is prime?"]
    assert sorted(wide.wording) == wide.ids("problem")


def sample(name, *changes):
    text = (SAMPLES / name).read_text("utf-8-sig")
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return text


ANONYMOUS = re.sub(r"s\d@example.org,Pupil \d,", "anonymous,,", sample("microsoft-forms-quiz.csv"))
NO_PROBLEM = re.sub(r"(?m)^([^,]*),[^,]*", r"\1", sample("row-per-skill-timed.csv"))
POINTS = "Pupil,Q1,Q2,Q3\na,2,2,0\nb,2,0,0\nc,0,2,2\nd,2,2,2\n"
NAMESAKES = "Name,Login,Q1,Q2,Q3\nAl,a,1,1,0\nAl,b,1,0,0\nCy,c,0,1,1\nDi,d,1,1,1\n"
FOREIGN = "Kind,Aufgabe,richtig\n" + "".join(
    f"{kid},{n},{mark}\n"
    for kid, marks in zip("abcd", ("110", "100", "011", "111"), strict=True)
    for n, mark in enumerate(marks)
)


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        (sample("row-per-skill.csv"), ["--repeats merge"]),
        (sample("row-per-skill.csv"), ["--repeats keep"]),
        (NO_PROBLEM, ["--repeats merge"]),
        (NO_PROBLEM, ["--repeats keep"]),
        (POINTS, ["--max-score highest"]),
        (POINTS, ["--max-score 2"]),
        (NAMESAKES, ["--column student=Login"]),
        (ANONYMOUS, ["--column student=ID"]),
        (sample("wide-markbook.csv", "Total", "Topic"), ["--questions Q*"]),
        (sample("gradescope-scores.csv", "3/14/", "3/4/"), ["--date-order mdy"]),
        (sample("wide-markbook.csv", ",0,", ",-1,"), ["--minus-one wrong"]),
        (
            FOREIGN,
            ["--column student=Kind", "--column correct=richtig", "--column problem=Aufgabe"],
        ),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_the_option_that_a_refusal_advises_gives_the_right_table(tmp_path, text, steps):
    path, flags = saved(tmp_path, text), {"column": [], "questions": []}
    for step in steps:
        flag, value = shlex.split(step)
        meaning = value.partition("=")[0] + "=" if "=" in value else ""
        with pytest.raises(InputError, match=f"{flag} {meaning}"):
            read(path, from_flags(**flags))
        name = flag[2:].replace("-", "_")
        flags[name] = [*flags[name], value] if name in flags else value
    assert counts(read(path, from_flags(**flags))) == ((4, 24, 67) if "keep" in step else USUAL)


def test_a_sheet_can_be_picked_and_a_named_column_need_not_be_in_the_others():
    path = SAMPLES / "kahoot-report.xlsx"
    for options in {"sheet": "rawreportdata data"}, {"columns": {"student": "Player"}}:
        assert counts(read(path, ReadOptions(**options))) == USUAL
    with pytest.raises(InputError, match=r"--sheet one of .*'Final Scores'"):
        read(path, ReadOptions(sheet="Raw"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Timestamp,Email Address,Score,Why?,How?\n3/14/2025,a@s.org,2 / 3,x,y\n", "Google Form"),
        ("Abschnitt,x,y,Zeit,Versuch,11: a,1.0,r,f,P\nA,1,,,1,x,1,1,0,1\n", "anonymous quiz"),
    ],
)
def test_a_refusal_names_the_format(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_text(tmp_path, text)


@pytest.mark.parametrize("name", [name for name in RESULTS if name.endswith(".csv")])
def test_a_header_alone_is_an_export_without_answers_yet(tmp_path, name):
    with pytest.raises(NoAnswers):
        read_text(tmp_path, sample(name).splitlines()[0])


@pytest.mark.parametrize(
    ("header", "date"),
    [
        ("Pyt. {} /1,00", "14 marca 2025  10:05"),
        ("В. {} /1,00", "пятница, 14 марта 2025, 10:05"),  # noqa: RUF001
        ("Q:{} /1.00", "2025年 03月 14日 10:05"),
        ("{}. k. /1,00", "2025. március 14., 10:05"),
        ("K. {} /1,00", "14. maaliskuuta 2025 10:05"),
        ("Q. {} /1.00", "14 tháng 3 2025  10:05 AM"),
        ("P. {} /1,00", "14 de març de 2025  10:05"),
    ],
)
def test_moodle_in_any_language_never_merges_namesakes_or_a_department(tmp_path, header, date):
    lines = [f"a;b;c;d;e;f;g;h;Ocena/2,00;{header.format(1)};{header.format(2)}"]
    lines += [f"Lee;Al;{login};7B;ok;{date};{date};5 min;1;1;-" for login in ("al1", "al2")]
    lines += [f"Lee;Bo;bo;7B;...;{date};-;-;-;1;-", "Razem;;;;;;;;1;1;0"]
    attempts = read_text(tmp_path, "\n".join(lines))
    assert counts(attempts) == (2, 4, 50)
    assert set(cells(attempts, "time")) == {moment("2025-03-14 10:05")}


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["mar. 14 janv. 2025 13:05"], "2025-01-14 13:05"),
        (["2025/03/14 오후 1:05:00 GMT+0"], "2025-03-14 13:05"),
        (["2025/03/14 1:05:00 p. m. GMT+1"], "2025-03-14 12:05"),
        (["2025-03-14 08:05:00-05 (CDT)"], "2025-03-14 13:05"),
        (["14 listopada 2025", "1 grudnia 2025"], "2025-11-14"),
        (["14. listopada 2025.", "1. studenoga 2025."], "2025-10-14"),
    ],
)
def test_dates_in_other_languages(tmp_path, written, meant):
    text = "student,skill,correct,date\n" + "".join(f"a,k,1,{day}\n" for day in written)
    assert cells(read_text(tmp_path, text), "time")[0] == moment(meant)


def test_forms_in_other_languages_with_questions_that_carry_no_marks(tmp_path):
    google = "Zeit,Nutzername,Summe,Name,Name [Punkte],Name [Feedback],A?,A? [Punkte],A? [Feedback]"
    google += '\n2025/03/14 9:30:00 AM MEZ,a@s.de,"1,00 / 2",Al,-- / 0,,x,"1,00 / 2",\n'
    attempts = read_text(tmp_path, google)
    assert (cells(attempts, "score"), attempts.student_names) == ([0.5], {"a@s.de": "Al"})
    changes = "Points - ", "Punkte \u2013 ", "Completion time", "Ende", "Email", "Adresse"
    assert counts(read_text(tmp_path, sample("microsoft-forms-quiz.csv", *changes))) == USUAL


def test_a_new_quiz_leaves_out_what_is_not_graded(tmp_path):
    text = sample("canvas-new-quizzes.csv", "702,choice,this,0,Graded", "702,essay,So,0,Not Graded")
    assert counts(read_text(tmp_path, text)) == (4, 10, 80)


def test_a_column_that_looks_like_marks_is_read_or_reported(tmp_path):
    text = sample("moodle-skipped-grades.csv", "Q. 3 /1.00", "Q. 3/4 /1.00")
    assert any("Q. 3/4" in note for note in read_text(tmp_path, text).notes)
    text = sample("canvas-ungraded-essay.csv", "501: Pick", "Pick")
    assert any("Pick the even number" in note for note in read_text(tmp_path, text).notes)
    with pytest.raises(InputError, match="full marks"):
        read_text(tmp_path, sample("canvas-de.csv", "12: b,5.0", "12: b,five", "y,0.0", "y,3.0"))


def test_a_row_of_totals_does_not_raise_the_highest_mark(tmp_path):
    text = sample("microsoft-forms-quiz.csv") + "Sum,,,,,8,,3,,,3,,,2,\n"
    assert counts(read_text(tmp_path, text)) == USUAL


@pytest.mark.parametrize(
    "text",
    [
        "Name,Q1 /2,Q2/4,Q3 (1),Total /7,%\nAl,2,1,abs,3,43\nClass average,2,1,,3,43\n",
        "Term 2\nSurname,First name,1,2,3,Comment\nOut of,,2,4,1,\n,Al,2,1,,Good\n",
        "Schüler;A1;A2;A3;Gesamt\nAl;✓;1/4;;\n",
        "Name,Age,Angles,Ratios,Area,Remark\nAl,12,yes,25%,-,Good\n",
    ],
)
def test_mark_books(tmp_path, text):
    attempts = read_text(tmp_path, text)
    assert (attempts.format, cells(attempts, "student", "score")) == (
        "markbook",
        [("Al", 1), ("Al", 0.25)],
    )


def test_a_total_in_any_language_is_no_question(tmp_path):
    attempts = read_text(tmp_path, "Elev,Vinkel,Brøk,Areal,I alt\na,1,1,0,2\nb,0,1,0,1\n")
    assert counts(attempts) == (2, 6, 50)
    assert any("I alt" in note for note in attempts.notes)


def test_a_bare_matrix_has_a_student_in_each_row(tmp_path):
    assert counts(read_text(tmp_path, "i1,i2\n1,0\n1,0\n1,1\n")) == (3, 6, 67)
    assert read_text(tmp_path, '"",i1,i2\n7,1,0\n8,1,0\n').ids("student") == ["7", "8"]


def test_each_quiz_of_a_mark_book_has_its_own_questions(tmp_path):
    attempts = read_text(tmp_path, "Student,Quiz,Q1,Q2\na,X,1,0\na,Y,0,0\n")
    assert cells(attempts, "problem") == ["@X/Q. 1", "@X/Q. 2", "@Y/Q. 1", "@Y/Q. 2"]
    book = openpyxl.Workbook()
    book.active.append(["Marks are provisional"])
    for title in "XY":
        sheet = book.create_sheet(title)
        sheet.append(["Student", "Q1", "Q2"])
        sheet.append(["a", 1, 0])
    book.save(tmp_path / "7B.xlsx")
    assert read(tmp_path / "7B.xlsx").ids("assignment") == ["7B/X", "7B/Y"]


def test_rows_for_each_skill_are_one_answer_and_a_second_try_is_another(tmp_path):
    rows = [f"a,p,{skill},0,2025-03-14 09:00\n" for skill in "xyxy"]
    attempts = read_text(tmp_path, "student,problem,skill,correct,timestamp\n" + "".join(rows))
    assert cells(attempts, "skills") == ["x+y", "x+y"]
    steps = "student,problem,skill,correct\na,p,x,1\na,p,y,0\nb,p,x,1\nb,p,y,1\n"
    assert len(read_text(tmp_path, steps).frame) == 4


def test_a_quiz_that_names_only_skills_and_was_handed_in_at_once_is_no_repeat(tmp_path):
    rows = [f"s{n},k{k},{int(k != n % 5)},2025-03-14 09:00\n" for n in range(20) for k in range(5)]
    attempts = read_text(tmp_path, "student,skill,correct,timestamp\n" + "".join(rows))
    assert counts(attempts) == (20, 100, 80)


def test_of_a_row_for_each_option_the_chosen_one_is_the_answer(tmp_path):
    text = "student,problem,option,selected,correct\na,p,A,no,1\na,p,B,yes,0\n"
    assert cells(read_text(tmp_path, text), "correct") == [False]
