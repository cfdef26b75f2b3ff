"""Mark books as teachers keep them."""

import csv
import io
import random
import statistics

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedtutor_client.data import ReadOptions, Refusal, read
from fedtutor_common.errors import InputError
from tests.support.exports import GRADEBOOKS, assert_same, cells, read_text, saved

NAMES = [
    f"{a} {b}" for a in ("Ada", "Ben", "Cy", "Di", "Ed") for b in ("Wren", "Holt", "Marsh", "Pike")
]


def marks_of(students, questions, seed, most=5):
    """Strong students do better on every question."""
    rng = random.Random(seed)
    levels = [rng.uniform(0.2, 1) for _ in range(students)]
    return [
        [max(0, min(most, round(most * rng.gauss(level, 0.25)))) for _ in range(questions)]
        for level in levels
    ]


MARKS = marks_of(len(NAMES), 4, seed=1)


def book(head, row, foot=""):
    """`row` is a format, in which `marks` are a student's four marks."""
    lines = [
        row.format(
            n=n,
            name=name,
            marks=",".join(map(str, m)),
            m=m,
            sum=sum(m),
            mean=sum(m) / 4,
            first=sum(m[:2]),
            last=sum(m[2:]),
            weighted=round(0.13 * m[0] + 0.2 * m[1] + 0.33 * sum(m[2:]), 2),
        )
        for n, (name, m) in enumerate(zip(NAMES, MARKS, strict=True), 1)
    ]
    return "\n".join([*filter(None, [head]), *lines, foot])


def of_columns(statistic):
    return ",".join(str(round(statistic(column), 2)) for column in zip(*MARKS, strict=True))


HEAD, PLAIN = "Name,Q1,Q2,Q3,Q4", "{name},{marks}"
STATING = {
    "stacked": book(
        "Example College\nSubject:,Physics,Class:,7B\n\n"
        "Sr No,Roll No,Name of Student,UT1,,UT2,,Total\n"
        ",,,Q1,Q2,Q1,Q2,\n,,CO Mapping,CO1,CO1,CO2,CO3,\n,,Max Marks,5,5,5,5,20",
        "{n},21CS{n:03},{name},{marks},{sum}",
        ",,No of students above 60%,9,9,9,9\n,,Level,3,2,1,3\n\n,Signature,,,HOD",
    ),
    "numbers under groups": book("Name,Test A,,Test B,\n,1,2,1,2\n,5,5,5,5", PLAIN),
    "above the header": book(f",5,5,5,5\n{HEAD}", PLAIN),
    "above topics": book(f"Max marks,5,5,5,5\nTopic,sums,sums,area,area\n{HEAD}", PLAIN),
    "in brackets below": book(f"{HEAD}\n,(5),(5),(5),(5)", PLAIN),
    "in the header": book("Name,Q1(5),Q2 - 5 marks,Q3 [out of 5],Q4/5", PLAIN),
    "Brightspace": book(
        ",".join(
            ["Name", *(f"Lab {n} Points Grade <Numeric MaxPoints:5 Weight:9>" for n in "1234")]
        ),
        PLAIN,
    ),
    "after weights": book(f"{HEAD}\nWeight,10%,20%,30%,40%\nPoints,5,5,5,5", PLAIN),
    "at the bottom": book(HEAD, PLAIN, "Max,5,5,5,5"),
    "numbered": book("Kid,1,2,3,4,\nMarks,5,5,5,5,20", PLAIN + ",{sum}"),
    "German": book(
        "Nr,Kind,A1,A2,A3,A4,Punkte\n,erreichbar,5,5,5,5,20",
        "{n},{name},{marks},{sum}",
        f",Schnitt,{of_columns(statistics.mean)}",
    ),
}
NOT_STATING = {
    "no header": book("", "{n},{name},{marks},{sum}"),
    "a total first": book("Pupil,Ergebnis,Angles,Ratios,Area,Graphs", "{name},{sum},{marks}"),
    "subtotals": book(
        "Name,Q1,Q2,Part1,Q3,Q4,Part2,Exam",
        "{name},{m[0]},{m[1]},{first},{m[2]},{m[3]},{last},{sum}",
    ),
    "weighted": book("Pupil,Angles,Ratios,Area,Graphs,NF,Fin", PLAIN + ",{mean},{weighted}"),
    "a total named like a question": book(HEAD + ",Q5", PLAIN + ",{sum}"),
    "a Unix time": book(HEAD + ",T1", PLAIN + ",17000001{n:02}"),
    "a remark": book(HEAD + ",Level", PLAIN + ",Average"),
    "dates": book("Name,3/9/2024,10/9/2024,17/9/2024,24/9/2024", PLAIN),
    "exams": book("Name,HW1,HW2,HW Avg,Midterm,Final", "{name},{m[0]},{m[1]},1,{m[2]},{m[3]}"),
    "extremes": book(HEAD, PLAIN, f"Max,{of_columns(max)}\nMin,{of_columns(min)}"),
    "a sum under a name": book(HEAD, PLAIN, f"I alt,{of_columns(sum)}"),
}


@pytest.mark.parametrize("name", [*STATING, *NOT_STATING])
def test_only_the_students_marks_are_read(tmp_path, name):
    options = {} if name in STATING else {"max_score": "highest"}
    attempts = read_text(tmp_path, (STATING | NOT_STATING)[name], **options)
    found = {}
    for student, score in cells(attempts, "student", "score"):
        found.setdefault(attempts.student_names.get(student, student), []).append(round(5 * score))
    assert found == dict(zip(NAMES, MARKS, strict=True))
    assert_same(read(tmp_path / "export.csv", attempts.choices), attempts)


def test_stacked_names_are_joined_and_students_go_by_their_roll_numbers():
    attempts = read(GRADEBOOKS / "stacked-header-footer.xlsx")
    assert [attempts.wording[one] for one in attempts.frame["problem"][:3]] == [
        "UT1 Q1",
        "UT1 Q2",
        "UT2 Q1",
    ]
    assert attempts.student_names["101"] == "Ada Wren"
    assert read(GRADEBOOKS / "moodle-saved-by-r.csv").ids("student") == ["z0", "z1", "z2", "z3"]
    totals = read(GRADEBOOKS / "totals-after-marks.csv", ReadOptions(max_score=10))
    assert totals.ids("student") == ["E0", "E1", "E2", "E3"]


LETTERS = "Ada Wren,B,D\nBen Holt,B,C\nCy Marsh,A,D\n"


@pytest.mark.parametrize(
    ("text", "options", "advice", "students"),
    [
        (book(f"{HEAD}\nMaks,5,5,5,5", PLAIN), {}, "--row Maks=full-marks", 20),
        (book(HEAD, PLAIN, "Maks,5,5,5,5"), {"max_score": "highest"}, "--row Maks=full-marks", 20),
        (book(HEAD, PLAIN, "\nLevel,3,2,2,3"), {"max_score": 5}, "--row Level=ignore", 20),
        (book(HEAD, PLAIN, "Gus Ash,99,1,1,1"), {"max_score": "highest"}, "--code 99=blank", 21),
        ("ID,Note,Q1,Q2\nz9,Maks,5,5\nz1,,5,2\nz2,,1,5\n", {}, "--row z9=full-marks", 2),
        ("ID,Q1,Q2,Note\nz9,5,5,Maks\nz1,5,2,\nz2,1,5,\n", {}, "--row z9=full-marks", 2),
        (f"Name,Q1,Q2\nFasit,B,D\n{LETTERS}", {}, "--row Fasit=key", 3),
        ("ID,Q1,Q2\n0000,B,D\n1001,B,C\n1002,A,D\n", {}, "--row 'id 0000=key'", 2),
        ("Student,ID,Q1,Q2\nAl Lee,1,1,0\nAl Lee,2,0,0\n", {}, "--column student=ID", 2),
        ("Roll No,Name,Q1,Q2\n1,Al Lee,1,0\n1,Bo Wu,0,0\n", {}, "--column student=Name", 2),
        ("sex,i1,i2\nm,1,0\nm,0,0\nw,1,1\nm,1,1\nw,0,1\n", {}, "--column student=", 5),
        ("student,item,response\na,p,1\nb,p,0\n", {}, "--column correct=response", 2),
        (
            "1,7,1\n1,8,0\n2,7,0\n2,8,0\n",
            {},
            "--header-row 0 --column student=A --column problem=B --column correct=C",
            2,
        ),
    ],
    ids=lambda value: value if str(value).startswith("--") else "",
)
def test_what_is_ambiguous_is_asked(tmp_path, text, options, advice, students):
    with pytest.raises(Refusal) as caught:
        read_text(tmp_path, text, **options)
    likeliest = caught.value.clarification.alternatives[0]
    assert str(likeliest).startswith(f"{advice} if ")
    answered = likeliest.applied_to(ReadOptions(**options))
    assert len(read(tmp_path / "export.csv", answered).ids("student")) == students


def test_a_key_with_a_name_like_a_students_can_be_picked(tmp_path):
    with pytest.raises(Refusal, match="no key") as caught:
        read_text(tmp_path, f"Name,Q1,Q2\nMs Oak,B,D\n{LETTERS}")
    options = caught.value.clarification.alternatives[1].applied_to(ReadOptions())
    assert cells(read(tmp_path / "export.csv", options), "correct") == [1, 1, 1, 0, 0, 1]


def test_response_times_beside_right_and_wrong_are_asked_about(tmp_path):
    with pytest.raises(Refusal, match="may be times") as caught:
        read_text(tmp_path, "ID,Q1,Q2,RT1,RT2\na1,1,0,31.5,12.2\na2,0,1,8.4,40.1\n")
    answers = caught.value.clarification.alternatives
    tables = [read(tmp_path / "export.csv", one.applied_to(ReadOptions())) for one in answers]
    assert [len(table.ids("problem")) for table in tables] == [2, 4]


@pytest.mark.parametrize("head", ["", "Name,Aciertos,Q1,Q2,Q3\n"])
def test_the_score_of_the_keys_own_row_is_no_question(tmp_path, head):
    text = "KEY,3,B,D,A\nAda Wren,2,B,D,B\nBen Holt,1,B,C,B\nCy Marsh,3,B,D,A\n"
    assert cells(read_text(tmp_path, head + text), "correct") == [1, 1, 0, 1, 0, 0, 1, 1, 1]


def test_a_scanners_marks_keep_its_versions_apart(tmp_path):
    text = "ZipGrade Id,Num Correct,Key Version,Q1,Q2\n1,1,A,1,0\n2,2,B,1,1\n"
    assert len(read_text(tmp_path, text).ids("problem")) == 4


def test_roll_numbers_that_start_again_in_each_class_are_not_merged(tmp_path):
    for name, people in ("7A.csv", NAMES[:3]), ("7B.csv", NAMES[3:6]):
        rows = "".join(f"{n},{person},1,0\n" for n, person in enumerate(people, 1))
        saved(tmp_path, "Roll No,Name,Q1,Q2\n" + rows, name)
    with pytest.raises(Refusal, match="'1' is 'Ada Pike'") as caught:
        read(tmp_path)
    options = caught.value.clarification.alternatives[0].applied_to(ReadOptions())
    assert read(tmp_path, options).ids("student") == sorted(NAMES[:6])


def test_students_who_look_like_labels_stay_students(tmp_path):
    text = "Name,Q1 /5,Q2 /5\nMax,1,4\nMin,5,2\nSum Wong,0,3\nAl Key,2,2\nBo,5,5\n"
    assert len(read_text(tmp_path, text).ids("student")) == 5


@pytest.mark.parametrize("order", [None, sum, lambda marks: -sum(marks)])
def test_a_plain_class_is_never_asked_about_and_loses_nothing(tmp_path, order):
    for seed in range(10):
        marks = marks_of(8 + seed, 3 + seed % 4, seed, most=2 + seed)
        head = ["Name", *(f"Topic {letter}" for letter in "abcdef"[: len(marks[0])])]
        rows = [
            [name, *own]
            for name, own in zip(NAMES, sorted(marks, key=order) if order else marks, strict=False)
        ]
        attempts = read_text(tmp_path, as_csv([head, *rows]), max_score=2 + seed)
        assert len(attempts.frame) == len(marks) * len(marks[0])


def test_a_class_in_which_few_sat_each_question_is_read_whole(tmp_path):
    text = (
        "Name,M1,M2,S7,Essay\nAl A,,,,\nBo B,0,0,,\nCy C,,,,\nDi D,0,1,,\nEd E,,,0,0\nFe F,,,1,\n"
    )
    assert len(read_text(tmp_path, text).frame) == 7


def as_csv(rows):
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue()


TOTALS = {
    "sum": lambda marks, most: sum(marks),
    "mean": lambda marks, most: round(statistics.mean(marks), 2),
    "percent": lambda marks, most: round(100 * sum(marks) / most / len(marks), 1),
    "time": lambda marks, most: 1_700_000_000 + 61 * sum(marks),
}
FOOTERS = [sum, lambda marks: round(statistics.mean(marks), 2), max, min, len, statistics.median]
TITLES = [["Example School"], ["Term 2, all classes"], ["Class:", "7B"], ["Year", 2025], []]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("books")


@pytest.mark.slow
@settings(max_examples=60)
@given(
    students=st.integers(4, len(NAMES)),
    questions=st.integers(3, 6),
    most=st.sampled_from([1, 2, 5, 10, 100]),
    seed=st.integers(0, 10_000),
    identity=st.sampled_from(["Name", "Roll No", "Elev", "student_id"]),
    names=st.sampled_from(["Q{}", "Task {}", "{}"]),
    totals=st.lists(
        st.tuples(
            st.sampled_from([*TOTALS]), st.sampled_from(["Total", "NF", "Ergebnis", "Z", ""])
        ),
        max_size=3,
        unique_by=lambda total: total[1],
    ),
    footers=st.lists(
        st.tuples(
            st.sampled_from(FOOTERS),
            st.sampled_from(["Average", "No. of students", "Alle", "Klasse", ""]),
            st.booleans(),
        ),
        max_size=3,
    ),
    titles=st.lists(st.sampled_from(TITLES), max_size=3),
    full_marks=st.sampled_from([None, "", "Out of", "Points Possible", "Total", "Maks", "Max"]),
    max_score=st.sampled_from([None, "highest"]),
)
def test_totals_footers_titles_and_full_marks_give_the_same_table_or_a_refusal(
    folder,
    students,
    questions,
    most,
    seed,
    identity,
    names,
    totals,
    footers,
    titles,
    full_marks,
    max_score,
):
    marks = marks_of(students, questions, seed, most)
    marks[1] = [most] * questions  # So that the highest marks are full marks.
    people = {"Roll No": range(101, 200), "student_id": [f"s{n}" for n in range(99)]}.get(
        identity, NAMES
    )
    head = [identity, *map(names.format, range(1, questions + 1))]
    rows = [[person, *own] for person, own in zip(people, marks, strict=False)]
    clean = read_text(folder, as_csv([head, *rows]), max_score=most)

    rows = rows if full_marks is None else [[full_marks, *[most] * questions], *rows]
    rows = [[*row, *(TOTALS[kind](row[1:], most) for kind, _ in totals)] for row in rows]
    for statistic, label, after_gap in footers:
        rows += [[]] * after_gap + [[label, *map(statistic, zip(*marks, strict=True))]]
    text = as_csv([*titles, head + [name for _, name in totals], *rows])
    options = ReadOptions(max_score=max_score)
    try:
        attempts = read(saved(folder, text), options)
    except InputError:
        # A refusal is allowed only where something is left unsaid.
        is_plain = full_marks in ("Out of", "Points Possible") and names != "{}"
        assert not is_plain or any(label in ("Alle", "Klasse") for _, label, _ in footers)
    else:
        assert_same(attempts, clean)


def test_one_chosen_question_needs_no_known_header_for_the_students(tmp_path):
    attempts = read_text(tmp_path, "Who,Q1\nann,1\nbob,0\ncy,1\n", questions=["Q1"])
    assert cells(attempts, "student", "correct") == [("ann", True), ("bob", False), ("cy", True)]
