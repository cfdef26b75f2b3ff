"""The readers against slow references, over generated files."""

import csv
import io
import json
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedtutor_client.data.exports.reading import read
from fedtutor_client.data.exports.summary import summarise
from fedtutor_client.data.exports.writing import write
from fedtutor_client.data.table import COLUMNS
from fedtutor_common.errors import InputError
from tests.support import exports
from tests.support.exports import assert_same, cells, read_text, saved

IDS = st.text("ab07 é,;|\"'=-_[]~", min_size=1, max_size=5).map(lambda text: " ".join(text.split()))
NAMES = st.sampled_from(["007", "7", "NA", "Zoë", "a,b", 'say "hi"', "x;y", "=1+1"])
MOMENTS = st.datetimes(datetime(2001, 1, 1), datetime(2035, 1, 1)).map(
    lambda moment: moment.replace(microsecond=0, tzinfo=UTC)
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("exports")


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


@given(
    rows=st.lists(st.tuples(NAMES, NAMES, st.booleans(), MOMENTS), min_size=1, max_size=12),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
    newline=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    words=st.sampled_from([("0", "1"), ("no", "Yes"), ("FALSE", "TRUE"), ("0,0", "1,0")]),
    dates=st.sampled_from(["%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y %H:%M:%S", "%b %d, %Y %I:%M:%S %p"]),
    title=st.sampled_from([[], [["Results"], []]]),
)
def test_any_way_to_save_rows_gives_those_rows(
    folder, rows, delimiter, quoting, newline, encoding, words, dates, title
):
    lines = [*title, ["Student", "Problem ID", "Correct", "Timestamp"]]
    lines += [[who, f"p {what}", words[right], at.strftime(dates)] for who, what, right, at in rows]
    text = table(lines, delimiter=delimiter, quoting=quoting, lineterminator=newline)
    expected = [(who, f"p {what}", right, at.timestamp()) for who, what, right, at in rows]
    given = {"encoding": encoding} if encoding == "cp1252" else {}
    attempts = read_text(folder, text.encode(encoding), **given)
    found = cells(attempts, "student", "problem", "correct", "time")
    assert found == sorted(expected, key=lambda row: (row[0], row[3]))


@given(st.lists(st.tuples(st.integers(0, 12), st.sampled_from(["", "1", "2", "30"])), min_size=1))
def test_assistments_rows_merge_as_a_dictionary_would(folder, rows):
    skills = defaultdict(set)
    lines = [["order_id", "user_id", "problem_id", "correct", "skill_id"]]
    for order, skill in rows:
        skills[str(order % 3), order] |= {skill} - {""}
        lines.append([order, order % 3, order % 5, order % 2, skill])
    attempts = read_text(folder, table([*lines, [99, 9, 1, 1, 1]]))
    assert cells(attempts, "student", "answer", "skills")[:-1] == [
        (user, str(order), "+".join(sorted(tags)) or None)
        for (user, order), tags in sorted(skills.items())
    ]
    assert sum(attempts.dropped.values()) == len(rows) - len(skills)


@given(
    st.lists(
        st.tuples(
            IDS,
            IDS,
            st.lists(IDS, max_size=3).map(json.dumps),
            IDS,
            st.sampled_from(["", "0", "0.1", "1"]),
            st.just("") | st.datetimes(datetime(1960, 1, 1), datetime(2100, 1, 1)),
            st.text('a\n "', max_size=4),
        ),
        max_size=8,
    )
)
def test_writing_loses_nothing_and_reading_counts_every_row(folder, rows):
    header = ["student", "problem_id", "skills", "class", "score", "timestamp", "source_code"]
    attempts = read_text(folder, table([header, ["s", "p", "k", "c", 1, "", ""], *rows]))
    assert len(attempts.frame) + sum(attempts.dropped.values()) == len(rows) + 1
    assert all(attempts.frame[name].dtype == COLUMNS[name] for name in attempts.frame)
    write(attempts, folder / "again.csv")
    assert_same(read(folder / "again.csv"), attempts)


SAMPLES = {
    "plain.csv": "student,skill,correct,score,date\na,k,1,1,2025-01-31\nb,k;j,no,.5,13/1/2025 9:00",
    "quiz.csv": "Surname,First name,State,Completed,Q. 1 /2\nA,B,Finished,1 May 2025,2\n",
    "canvas.csv": "name,id,submitted,4: Why?,1.0,n correct,n incorrect\nA,1,2025-01-01,x,1,1,0\n",
    "steps.txt": "Anon Student Id\tProblem Name\tStep Name\tOutcome\tKC (A)\na\tp\ts\tHINT\tk\n",
    "MainTable.csv": "Order,EventID,EventType,SubjectID,ProblemID,Score\n1,1,Submit,a,p,1\n",
    **{path.name: path.read_bytes() for path in sorted(exports.SAMPLES.iterdir())},
    "xapi.json": '[{"actor":{"mbox":"a"},"verb":{"id":"answered"},"object":{"id":"p"},'
    '"result":{"score":{"raw":1,"max":2}}}]',
}


@pytest.mark.parametrize("name", SAMPLES)
@settings(max_examples=10)
@given(
    st.lists(
        st.tuples(st.floats(0, 1), st.integers(0, 9), st.sampled_from(b'",\t\n\0\xff 9-/[')),
        max_size=3,
    )
)
def test_a_damaged_file_is_read_or_refused_but_never_crashes(folder, name, damage):
    content = bytearray(
        SAMPLES[name] if isinstance(SAMPLES[name], bytes) else SAMPLES[name].encode()
    )
    for where, length, byte in damage:
        start = int(where * len(content))
        content[start : start + length] = [byte]
    with suppress(InputError):
        assert summarise(read(saved(folder, bytes(content), name))).attempts > 0
