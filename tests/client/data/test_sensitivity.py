"""With an export's choices fixed, one student's rows change how nobody else is read."""

import csv
import io
import json
import random
import tomllib
from contextlib import suppress

import openpyxl
import pandas as pd
import pytest
import tomli_w

from fedtutor_client.data.exports.reading import read
from fedtutor_client.data.formats.layouts import PLATFORMS
from fedtutor_client.data.options import ReadOptions
from fedtutor_common.errors import InputError
from tests.support.exports import GRADEBOOKS, SAMPLES, assert_same, saved


def sample(name):
    return (SAMPLES / name).read_text("utf-8-sig")


def gradebook(name):
    return (GRADEBOOKS / name).read_text()


def statement(student, **rest):
    actor = {"mbox": f"mailto:{student}@s.org"}
    whole = {"actor": actor, "verb": {"id": "answered"}, "object": {"id": "p"}}
    return json.dumps(whole | {"result": {"success": True}} | rest)


pytestmark = pytest.mark.slow

LONG = "student,problem,correct"
EVENTS = "Order,EventType,SubjectID,ProblemID,Score,ToolInstances,Code\n"
# An export, and the rows of one more student.
CASES = {
    "partial credit": (f"{LONG}\na,p,1\nb,p,0\n", "z,p,0.5\n"),
    "a score column": (f"{LONG},score\na,p,1,1\nb,p,0,0.5\n", "z,p,1,7\n"),
    "an empty column": (f"{LONG},skill,date\na,p,1,,\n", "z,p,1,k,2025-03-14\n"),
    "date order": (f"{LONG},date\na,p,1,1/2/2025\nb,p,1,1/13/2025\n", "z,p,1,2.1.2025\n"),
    "dates or order": (f"{LONG},timestamp\na,p,1,1700000000\n", "z,p,1,0\nz,p,1,400000000\n"),
    "a clock": (f"{LONG},date,time\na,p,1,2025-03-14,9:05\n", "z,p,1,2025-03-14,slow\n"),
    "thousands": (f'{LONG},order\na,p,1,"1,000"\na,q,1,20\n', "z,p,1,0.5\n"),
    "whole numbers": (f"{LONG}\na,1.0,1\nb,2.0,1\n", "z,2.5,1\n"),
    "NA": (f"{LONG},skill\na,p,1,1\nb,q,1,NA\n", "z,r,1,x\n"),
    "numbered": ("student,question,correct\na,Q1,1\n", "z,angles,1\n"),
    "header": ("Kid,Q1,Q2\na,1,0\n", "student,yes,no\n"),
    "a total": (f"{LONG}\nTotal,p,1\na,p,1\n", "z,p,1\n" * 6),
    "month names": (f"{LONG},date\na,p,1,14 listopada 2025\n", "z,p,1,1 studenoga 2025\n"),
    "repeats": (sample("row-per-skill-timed.csv"), "z,item-0,x,1,2025-03-14 09:00:00\n"),
    "assistments": ("order_id,user_id,skill_id,correct\n1,5,2,1\n", "007,6,x,0.5\n"),
    "datashop": (sample("datashop-study-trials.txt"), "9\tz\t\t\t\tcard-1\t1\ts\t1\t0.5\t\n"),
    "progsnap2": (EVENTS + "1,Run.Program,a,p,1,Java,x\n", "2,Submit,z,p,1,Python,y\n"),
    "progsnap2 order": (
        EVENTS + "1,Submit,a,p,1,,\n2,Submit,a,q,1,,\n3,Submit,a,p,0,,\n",
        "1,Submit,z,p,1,,\n1,Submit,z,q,1,,\n",
    ),
    "moodle": (sample("moodle-nl-cijfers.csv"), "Z,Z,,ok,-,14 mars 2025 9:00,1,1,0.5,Essay\n"),
    "canvas": (sample("canvas-ungraded-essay.csv"), 'Z,9,,"7b, c","4, 5",,,1,x,0,y,5,2,0,5\n'),
    "canvas-new-quizzes": (
        sample("canvas-new-quizzes.csv"),
        "Z,9,4,NA,,,1,700,choice,x,2,Graded,701,choice,x,0.5,Graded\n",
    ),
    "google-forms": (sample("google-forms-quiz.csv"), ",z@s.org,,x,2.00 / 4,,x,-- / 1,,x,,\n"),
    "microsoft-forms": (sample("microsoft-forms-quiz.csv"), "5,,,anonymous,Z,,x,3,,x,1,,x,0,\n"),
    "gradescope": (sample("gradescope-scores.csv"), "Z,Z,9,,1,6,Graded,4.3.2025 9:00,1,3,\n"),
    "blackboard": (sample("blackboard-by-user.csv"), "z,Z,Z,1,Why?,x,1,1,,2,Why?,x,4,1,\n"),
    "brightspace": (sample("brightspace-attempt-details.csv"), "9,,Z,Z,1.5,1,MC,,x,Checked,1,2\n"),
    "kahoot": (
        "Question Number,Question,Correct Answers,Player,Correct / Incorrect\n1,A?,x,a,Correct\n",
        "1,B?,x,z,0.5\n",
    ),
    "prairielearn": (
        sample("prairielearn-all-submissions.csv"),
        "z,,,,Student,H2,1,,,NA,1,1,x1,14 March 2025,0.5\n",
    ),
    "markbook": (sample("wide-markbook.csv"), "z,0.5,yes,1/3,9\n"),
    "markbook total": ("Elev,Vinkel,Brøk,Areal,I alt\na,1,1,0,2\nb,1,0,0,1\n", "z,0,0,0,1\n"),
    "markbook footer": ("Kid,Q1 /5,Q2 /5\na1,1,2\nb1,2,2\nc1,2,3\nAll,5,7\n", "z1,4,0\n"),
    "markbook key": (gradebook("key-row-letters.csv"), "Zed Zee,A,,C\n"),
    "markbook full marks": (gradebook("total-points-row.csv"), "z7,,6,1,0,7\n"),
    "gradebooks canvas": (gradebook("canvas-gradebook-namesakes.csv"), "Z,9,,,,12,EX,,1,1\n"),
    "gradebooks blackboard": (gradebook("blackboard-grade-centre.csv"), "Z,Z,z,9,,,1,Late,1,\n"),
    "gradebooks gradescope": (gradebook("gradescope-course-grades.csv"), "Z,Z,9,,3,20,,\n"),
    "gradebooks nbgrader": (gradebook("nbgrader-grades.csv"), "ps9,,,z,Z,Z,,1,0,1,2\n"),
    "zipgrade": (gradebook("zipgrade-two-versions.csv"), "Angles,,Z,Z,0,,,,,,,3,A,B,0,X\n"),
    "matrix": ("i1,i2\n1,0\n1,1\n", "0,0\n"),
    "xapi": (statement("a") + "\n", statement("z", result={"score": {"scaled": 0.5}}) + "\n"),
}
# Here the export with the student, or without, is refused when it is read with the other's choices.
REFUSED = {"a score column", "date order", "header", "markbook total", "gradescope"}
REFUSED |= {"markbook footer"}


def export(folder, head, *rows):
    name = "export.jsonl" if head.startswith("{") else "export.csv"
    return saved(folder, "".join([head, *rows]).encode(errors="surrogateescape"), name)


def as_stored(choices):
    text = tomli_w.dumps({"read": choices.model_dump(mode="json", exclude_defaults=True)})
    return ReadOptions.checked(tomllib.loads(text)["read"], "site.toml")


def assert_others_same(fewer, more):
    others = more.where(more.frame["student"].isin(fewer.ids("student")).to_numpy())
    pd.testing.assert_frame_equal(others.frame, fewer.frame, check_exact=True)
    for flag in ("format", "ordered_by", "language", "generated"):
        assert getattr(more, flag) == getattr(fewer, flag)


def compared(without, with_student):
    """How many of the two files could give the choices by which both are read."""
    count = 0
    for source, other in (without, with_student), (with_student, without):
        with suppress(InputError):
            attempts = read(source)
            assert_same(read(source, choices := as_stored(attempts.choices)), attempts)
            tables = {source: attempts, other: read(other, choices)}
            assert_others_same(tables[without], tables[with_student])
            count += 1
    return count


@pytest.mark.parametrize("case", CASES)
def test_adding_or_removing_an_awkward_student_changes_nobody_else(tmp_path, case):
    text, student = CASES[case]
    head, *rows = text.splitlines(keepends=True)
    without = export(tmp_path / "without", text)
    with_student = export(tmp_path / "with", head, *rows[:1], student, *rows[1:])
    assert compared(without, with_student) >= 2 - (case in REFUSED)


def test_every_platform_has_a_case():
    assert all(any(name in case for case in CASES) for name in PLATFORMS.split())


def test_the_choices_are_what_keeps_students_apart(tmp_path):
    text, student = CASES["microsoft-forms"]
    fewer, more = read(export(tmp_path, text)), read(export(tmp_path, text, student))
    with pytest.raises(AssertionError):
        assert_others_same(fewer, more)
    assert_others_same(fewer, read(export(tmp_path, text, student), fewer.choices))


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet"])
def test_typed_files(tmp_path, suffix):
    rows = [["student", "problem", "correct", "score"], ["a", 1, 1, None], ["z", 1.5, 0.5, 0.5]]
    for count in (2, 3):
        (path := tmp_path / str(count) / f"export{suffix}").parent.mkdir()
        if suffix == ".parquet":
            pd.DataFrame(rows[1:count], columns=rows[0]).to_parquet(path)
        else:
            book = openpyxl.Workbook()
            for row in rows[:count]:
                book.active.append(row)
            book.save(path)
    assert compared(tmp_path / "2", tmp_path / "3") == 2


def test_overlapping_exports_that_differ_in_their_choices(tmp_path):
    head = "student,skill,correct,date,order\n"
    for folder, extra in ("without", ""), ("with", "z,k,{},{},1\n"):
        for week, day in (1, "13/02/2025"), (2, "02/13/2025"):
            rows = f"a,k,1,{day},{3 - week}\n" + extra.format(week - 1, day)
            saved(tmp_path / folder, head + rows, f"{week}.csv")
    assert compared(tmp_path / "without", tmp_path / "with") == 2


def test_a_choice_that_was_not_fixed_is_not_made_from_later_data(tmp_path):
    choices = read(export(tmp_path, f"{LONG},date\na,p,1,2025-02-01\n")).choices
    with pytest.raises(InputError, match="--date-order"):
        read(export(tmp_path, f"{LONG},date\na,p,1,1/2/2025\nz,p,1,13/2/2025\n"), choices)


AWKWARD = [
    "",
    "-",
    "-1",
    "0",
    "0.5",
    "1",
    "2.0",
    "7",
    "NA",
    "x",
    "é",
    "1/2",
    "50%",
    "a@b.org",
    "Q1",
]
AWKWARD += ["13/1/2025", "1.2.25 9:00", "3 mai 2025", "1700000000", "1e999", "a;b", '"', "\n", "[1"]
MOST_TRIES = 300


@pytest.mark.parametrize("case", [case for case in CASES if case not in ("xapi", "matrix")])
def test_a_student_with_any_cells_is_read_or_refused_and_changes_nobody_else(tmp_path, case):
    text, student = CASES[case]
    delimiter, rng = "\t" if "\t" in text else ",", random.Random(case)
    without = export(tmp_path / "without", text)
    row = next(csv.reader([student.splitlines()[0]], delimiter=delimiter))
    names = [at for at, cell in enumerate(row) if cell.lower().startswith(("z", "stud", "6", "9"))]
    choices = (fewer := read(without)).choices
    read_rows = 0
    for _ in range(MOST_TRIES):
        cells = [
            c if at in names or rng.random() < 0.6 else rng.choice(AWKWARD)
            for at, c in enumerate(row)
        ]
        csv.writer(line := io.StringIO(), delimiter=delimiter, lineterminator="\n").writerow(cells)
        try:
            more = read(export(tmp_path / "with", text, line.getvalue()), choices)
        except InputError:
            continue
        assert_others_same(fewer, more)
        read_rows += cells != row
        if read_rows == 2:
            break
    assert read_rows == 2
