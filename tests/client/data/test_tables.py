"""Plain tables, as people save them."""

import gzip
import io
import zipfile

import openpyxl
import pandas as pd
import pytest

from fedtutor_client.data import ReadOptions, Refusal
from fedtutor_client.data.exports.reading import read
from fedtutor_client.data.exports.writing import write
from fedtutor_client.data.parsing import limits
from fedtutor_common.errors import InputError
from tests.support.exports import assert_same, cells, moment, read_text, saved

CLEAN = """\
student_id,problem_id,skill,correct,score,timestamp
Zoë,p2,Brüche,0,0.5,2025-03-14 09:05:00
007,p1,Área,1,1,2025-03-02 14:00:00
Zoë,p1,Área,1,1,2025-03-13 13:30:00
7,p1,Área,0,0,2025-03-02 08:00:00
"""
HEAD = "student,problem,correct\n"


def test_a_clean_table(tmp_path):
    attempts = read_text(tmp_path, CLEAN)
    assert cells(attempts, "student", "problem", "skills", "correct", "score", "time") == [
        ("007", "p1", "Área", True, 1, moment("2025-03-02 14:00")),
        ("7", "p1", "Área", False, 0, moment("2025-03-02 08:00")),
        ("Zoë", "p1", "Área", True, 1, moment("2025-03-13 13:30")),
        ("Zoë", "p2", "Brüche", False, 0.5, moment("2025-03-14 09:05")),
    ]
    assert (attempts.format, attempts.ordered_by, attempts.dropped) == ("table", "time", {})


SAVED = {
    "semicolons": CLEAN.replace(",", ";").replace("0.5", "0,5"),
    "tabs": CLEAN.replace(",", "\t"),
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.replace("student_id", '"student_id"').encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "decomposed": CLEAN.replace("ë", "e\u0308", 1),
    "gzip": gzip.compress(CLEAN.encode()),
    "headers": CLEAN.replace("student_id,problem_id", " Student ID ,QUESTIONID"),
    "words": CLEAN.replace("a,1,", "a,TRUE,").replace("a,0,", "a,No,"),
    "percent": CLEAN.replace("0.5", "50%"),
    "blank rows": CLEAN.replace("\n0", "\n\n,,,,,\n   \n0") + "\n\n",
    "title": "Term 2, all classes\n\nsep=,\n" + CLEAN,
    "spaces": CLEAN.replace(",", " ,\xa0"),
    "spare cells": CLEAN.replace(":00\n", ":00,,\n", 2),
    "no last newline": CLEAN.rstrip(),
    "totals": CLEAN + "Total,,,2,2.5,\n",
    "wide digits": CLEAN.replace("0.5", "\uff10.\uff15"),
    "joined exports": CLEAN.replace("\n7,", "\n" + CLEAN.splitlines()[0] + "\n7,"),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_table(tmp_path, how):
    assert_same(read_text(tmp_path, SAVED[how]), read_text(tmp_path, CLEAN))


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet"])
def test_typed_files_give_the_clean_table(tmp_path, name):
    frame = pd.read_csv(io.StringIO(CLEAN), dtype={"student_id": str}, parse_dates=["timestamp"])
    frame["correct"] = frame["correct"] == 1
    if name.endswith("parquet"):
        frame.assign(skill=frame["skill"].map(lambda skill: [skill])).to_parquet(tmp_path / name)
    else:
        with pd.ExcelWriter(tmp_path / name) as book:
            pd.DataFrame({"Read me": ["Marks are provisional"]}).to_excel(book, sheet_name="Notes")
            frame.to_excel(book, sheet_name="Answers", startrow=2, startcol=1, index=False)
    assert_same(read(tmp_path / name), read_text(tmp_path, CLEAN))


@pytest.mark.parametrize(
    "written",
    [
        "2025-03-14T13:05:00Z",
        "2025-03-14T15:05:00.000+02:00",
        "2025-03-14 08:05:00 -0500",
        "2025-03-14 13:05:00 UTC",
        "2025/3/14 13:05",
        "14/03/2025 13:05",
        "3/14/25 1:05 PM",
        "14.03.2025, 13:05:00",
        "14 March 2025  1:05 PM",
        "Friday, March 14, 2025 at 1:05\u202fp.m.",
        "14-Mar-25 13:05",
        "Fri Mar 14 13:05:00 2025",
        "20250314T130500Z",
        "20250314130500",
        "1741957500",
        "1741957500000",
        "45730.5451388889",
    ],
)
def test_date_spellings(tmp_path, written):
    text = f'student,problem,correct,timestamp\na,p,1,"{written}"\na,p,0,\n'
    assert cells(read_text(tmp_path, text), "time") == [moment("2025-03-14 13:05"), None]


def test_an_unclear_date_is_settled_by_its_column_or_by_the_user(tmp_path):
    text = "student,problem,correct,date,time\na,p,1,01/02/2025,12:10 AM\n"
    with pytest.raises(InputError, match=r"row 2, column 'date'.*--date-order"):
        read_text(tmp_path, text)
    told, later = read_text(tmp_path, text, date_order="mdy"), text + "a,p,1,13/02/2025,9:00\n"
    assert cells(told, "time") == [moment("2025-01-02 00:10")]
    assert cells(read_text(tmp_path, later), "time")[0] == moment("2025-02-01 00:10")


def test_ids_stay_text(tmp_path):
    names = ["007", "1.0", "1e3", "7", "NA", "None", "TRUE", "null"]
    attempts = read_text(tmp_path, HEAD + "".join(f"{name},{name},1\n" for name in names))
    assert cells(attempts, "student") == cells(attempts, "problem") == names


def test_numbers_that_r_or_pandas_saved_with_gaps(tmp_path):
    for gap, end in (("NA", ""), ("", ".0")):
        text = f"student,skill,correct\na,1{end},1\na,{gap},1\na,20{end},0\n"
        attempts = read_text(tmp_path, text)
        assert (attempts.skills, attempts.dropped) == (["1", "20"], {"no problem or skill": 1})


def test_every_row_is_kept_or_counted(tmp_path):
    attempts = read_text(tmp_path, HEAD + "a,p,1\n,p,1\nb,p,\nc,,1\n\na,p\nTotal: 6\na,q,0\n")
    assert cells(attempts, "problem") == ["p", "q"]
    assert attempts.dropped == {
        "no student": 1,
        "no outcome": 3,
        "no problem or skill": 1,
        "blank row": 1,
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (HEAD, "has no answers"),
        ("pupil no,problem,correct\na,p,1\n", "no column for the student.*--column student="),
        ("student,correct\na,1\n", "no column for the problem or the skill"),
        ("Title\n" + HEAD + "a,p,1\n\na,p,maybe\n", "row 5, column 'correct': 'maybe'"),
        (HEAD + "a,p,2\n", "row 2, column 'correct'"),
        (HEAD + "a,p,1\nSmith, Ann,p,1\n", "row 3: 4 cells under a header of 3"),
        (HEAD + 'a,p,1\na,"p,1\nb,p,1\n', "row 3: a quotation mark"),
        ('student,problem,correct,note\na,p,1,"5 in\nb,p,1,\n', "row 2: a quotation mark"),
        (HEAD + 'a,"p,1\nb,q,1\nc,"r,1\n', "row 2.*stray quotation mark"),
        ("student,problem,correct,Correct \na,p,1,0\n", "columns 3 .* and 4"),
        ("student,problem,score\na,p,1\na,p,7\n", "row 3.*--max-score"),
        (HEAD + "1.23457E+11,p,1\n", "a spreadsheet has rounded"),
        (HEAD + "a,ann@school.example,1\n", "e-mail address"),
        ("student,problem,correct,time\na,p,1,12.5\n", "may be a duration"),
        ("student,problem,correct,time\na,p,1,09:15\n", "row 2.*is not a date"),
        ("student,problem,correct,date\na,p,1,31/1/2025\na,p,1,1/30/2025\n", "row 3.*not a date"),
        ("student,problem,correct,event_id\na,p,1,5\na,p,0,5\n", "rows 2 and 3.*two outcomes"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0", "not a text table"),
        (gzip.compress(CLEAN.encode())[:-20], "damaged"),
    ],
)
def test_bad_input_names_its_cause_in_one_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message) as caught:
        read_text(tmp_path, text)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("name", ["a.xlsx", "a.xls", "a.parquet", "a.zip", "a.json"])
def test_a_file_that_is_not_what_its_name_says(tmp_path, name):
    with pytest.raises(InputError, match=name):
        read_text(tmp_path, CLEAN, name)


def test_the_user_names_columns_and_full_marks(tmp_path):
    text = "Kid;Aufgabe;Punkte;time\na;p;4;12\na;q;1,0;7\na;r;-1;9\n"
    columns = {"student": "kid", "problem": "Aufgabe", "score": "Punkte", "time": ""}
    attempts = read_text(tmp_path, text, columns=columns, max_score=4, minus_one="wrong")
    assert cells(attempts, "correct", "score") == [(True, 1), (False, 0.25), (False, 0)]


def test_other_encodings_are_given(tmp_path):
    text = (HEAD + "Иван,p,1\n").encode("cp1251")
    assert cells(read_text(tmp_path, text, encoding="cp1251"), "student") == ["Иван"]


def test_a_given_encoding_wins_where_the_bytes_are_utf_8_too(tmp_path):
    text = (HEAD + "卢平,p,1\n").encode("gbk")
    assert cells(read_text(tmp_path, text, encoding="gbk"), "student") == ["卢平"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-be", "utf-16-le"])
def test_a_byte_order_mark_wins_over_a_given_encoding(tmp_path, encoding):
    text = ("\ufeff" + HEAD + "卢平,p,1\n").encode(encoding)
    assert read_text(tmp_path, text, encoding="cp1252").ids("student") == ["卢平"]


def test_windows_1252_is_never_guessed_and_the_advice_reads_it(tmp_path):
    with pytest.raises(Refusal, match=r"line 2 has a byte that is not UTF-8.*--encoding") as caught:
        read_text(tmp_path, CLEAN.encode("cp1252"))
    options = caught.value.clarification.alternatives[0].applied_to(ReadOptions())
    assert_same(read(tmp_path / "export.csv", options), read_text(tmp_path, CLEAN))


def test_a_stray_byte_is_refused_without_advice_that_would_change_an_id(tmp_path):
    text = "student,problem,correct,comment\njosé,p,1,\nann,p,0,".encode() + b"caf\xe9\n"
    with pytest.raises(Refusal, match=r"line 3 has a byte that is not UTF-8; correct") as caught:
        read_text(tmp_path, text)
    assert not caught.value.clarification.alternatives
    assert "--encoding" not in str(caught.value)
    with pytest.raises(Refusal, match="has UTF-8 in it"):
        read_text(tmp_path, text, encoding="cp1252")


def test_several_skills_in_a_cell(tmp_path):
    lists = ["b; a", "a|b", "a~~b", "['a', 'b']", "Mean, median", "Solve |x| = 2"]
    text = "student,skills,correct\n" + "".join(f's,"{cell}",1\n' for cell in lists)
    assert cells(read_text(tmp_path, text), "skills") == ["a+b"] * 4 + lists[4:]


@pytest.mark.parametrize("escaped", [r"\ud83d", r"a\u0000", r"a\u0040b.org"])
def test_escapes_in_a_list_of_skills_smuggle_nothing_in(tmp_path, escaped):
    attempts = read_text(tmp_path, f'student,skills,correct\ns,"[""{escaped}""]",1\n')
    assert attempts.skills == [f'["{escaped}"]']


def test_question_text_never_becomes_an_id(tmp_path):
    text = "student,question,correct\na,What is 2+2?,1\nb,What  is 2+2?,0\nb,Name Ann Lee,1\n"
    first, second, third = cells(read_text(tmp_path, text), "problem")
    assert first == second != third
    assert first.startswith("text-")
    assert third.startswith("text-")


def test_numbered_questions_belong_to_their_quiz(tmp_path):
    text = "student,quiz,question,correct\na,Angles,Q1,1\na,Ratios,Question 1,0\n"
    assert cells(read_text(tmp_path, text), "problem") == ["@Angles/Q. 1", "@Ratios/Q. 1"]


def test_order_is_numeric_and_a_row_without_time_keeps_its_place(tmp_path):
    text = 'student,problem,correct,order\na,p10,1,10\na,p9,1,9\na,p1000,1,"1,000"\n'
    assert cells(read_text(tmp_path, text), "problem") == ["p9", "p10", "p1000"]
    text = "student,problem,correct,date\na,p2,1,2025-02-02\na,p3,1,\na,p1,1,2025-02-01\n"
    assert cells(read_text(tmp_path, text), "problem") == ["p1", "p2", "p3"]


@pytest.mark.parametrize("packed", [False, True])
def test_overlapping_exports_count_each_answer_once(tmp_path, packed):
    head = "student,problem,correct,date\n"
    files = {
        "week 10.csv": head + "a,p,1,2025-01-06\na,p,1,2025-01-06\nb,q,0,2025-03-10\n",
        "week 2.csv": head + "a,p,0,2025-01-06\n",  # Marked again since.
        "README.txt": "Exported each Friday.",
        "logo.png": "",
    }
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for name, text in files.items():
            archive.write(saved(tmp_path / "all", text, name), name)
    attempts = read(tmp_path / ("all.zip" if packed else "all"))
    assert cells(attempts, "student", "correct") == [("a", True), ("a", True), ("b", False)]
    assert attempts.dropped == {"also in another export": 1}
    assert "README.txt" in attempts.notes[-1]


def test_files_that_each_count_from_one_follow_each_other(tmp_path):
    for week in (1, 2):
        text = f"student,problem,correct,order\na,w{week}b,1,2\na,w{week}a,1,1\n"
        saved(tmp_path, text, f"{week}.csv")
    assert cells(read(tmp_path), "problem") == ["w1a", "w1b", "w2a", "w2b"]


def test_a_broken_table_in_a_folder_is_not_passed_over(tmp_path):
    saved(tmp_path, CLEAN)
    saved(tmp_path, "student,problem\na,p\n", "b.csv")
    with pytest.raises(InputError, match=r"b\.csv has no column for the outcome"):
        read(tmp_path)


def test_cells_and_row_numbers_survive_short_rows_in_a_long_file(tmp_path):
    text = "student,problem,correct,source_code\r\n"
    text += "".join(f's{n % 3},p{n},1,"a\r\n""{n}""\nb"\r\ns9,p\r\n' for n in range(40_000))
    found = dict(cells(read_text(tmp_path, text), "problem", "code"))
    assert found == {f"p{n}": f'a\n"{n}"\nb' for n in range(40_000)}
    with pytest.raises(InputError, match="row 80002,"):
        read_text(tmp_path, text + "s,p,perhaps,\n")


def test_a_column_that_stops_being_tidy_is_read_as_text(tmp_path):
    text = "student,problem,correct,event_id,date\na,p,1,7,2025-01-20\na,p,0,007,13 Jan 2025\n"
    assert cells(read_text(tmp_path, text), "answer", "time") == [
        ("007", moment("2025-01-13")),
        ("7", moment("2025-01-20")),
    ]


def test_times_that_begin_to_repeat_late_in_a_file(tmp_path):
    seconds = [*range(2000), *[50] * 2000]
    rows = (f"a,b,1,14/03/2025\u202f9:{n // 60:02}:{n % 60:02}\n" for n in seconds)
    attempts = read_text(tmp_path, "student,skill,correct,date\n" + "".join(rows))
    assert cells(attempts, "time") == [moment("2025-03-14 09:00") + n for n in sorted(seconds)]


def test_a_stray_cell_far_out_in_a_workbook_is_refused_before_it_is_loaded(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1000000"] = "student", "x"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="delete stray cells"):
        read(tmp_path / "a.xlsx")


def test_a_written_id_is_never_a_formula(tmp_path):
    attempts = read_text(tmp_path, "student,skill,correct,event_id\n=A1,@x,1,-1+2\n")
    write(attempts, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines()[1] == "'=A1,'@x,1,'-1+2"
    assert_same(read(tmp_path / "out.csv"), attempts)


@pytest.mark.parametrize("name", ["bomb.csv.gz", "bomb.zip", "bomb.xlsx"])
def test_a_bomb_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "EXPANSION_CHECK_FROM_BYTES", 1 << 16)
    content, packed = (HEAD + "a,p,1\n" * 400_000).encode(), io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", content)
    with pytest.raises(InputError, match="unpacks to over 200 times"):
        read_text(tmp_path, gzip.compress(content) if "gz" in name else packed.getvalue(), name)
