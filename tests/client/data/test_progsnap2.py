import shutil

import pytest

from fedtutor_client.data.exports.reading import read
from fedtutor_client.data.options import ReadOptions
from fedtutor_common.errors import InputError
from tests.support.exports import assert_same, cells, moment, saved

MAIN = """\
Order,EventID,ParentEventID,EventType,SubjectID,ToolInstances,AssignmentID,ProblemID,\
CodeStateID,ServerTimestamp,Score,Compile.Result,CompileMessageData
1,e1,,Run.Program,a,Java 8; Lab,4.0,p,c2,2025-02-25T02:31:00,1.0,,
2,e2,e1,Compile,a,Java 8; Lab,4.0,p,c2,2025-02-25T02:31:00,,Warning,
3,e3,,Run.Program,a,Java 8; Lab,4.0,p,c1,2025-02-25T02:30:00,0.0,,
4,e4,e3,Compile,a,Java 8; Lab,4.0,p,,2025-02-25T02:30:00,,Error,
5,e5,e4,Compile.Error,a,Java 8; Lab,4.0,p,,2025-02-25T02:30:00,,,first
6,e6,e4,Compile.Error,a,Java 8; Lab,4.0,p,,2025-02-25T02:30:00,,,second
7,e7,,Run.Program,a,Java 8; Lab,4.0,q,c2,2025-02-25T02:32:00,,,
8,e8,,Run.Program,UNKNOWN,Java 8; Lab,4.0,q,c2,2025-02-25T02:32:00,1,,
9,e9,,Run.Program,a,Java 8; Lab,4.0,q,../../secret,2025-02-25T02:33:00,0.5,,
"""
CODE = {"c1": " int f() {\n  return 1\n}\n", "c2": 'int f() { return "1"; }'}
STATES = 'CodeStateID,Code\nc1,"{}"\nc2,"{}"\n'.format(
    *(c.replace('"', '""') for c in CODE.values())
)


def data_set(folder, main=MAIN, states="CodeStates/CodeStates.csv", **metadata):
    saved(folder, main, "MainTable.csv")
    if states:
        saved(folder, STATES, states)
    if metadata:
        lines = [f"{name},{value}\n" for name, value in {"Property": "Value", **metadata}.items()]
        saved(folder, "".join(lines), "DatasetMetadata.csv")
    return folder


def test_submissions_take_what_their_compile_events_say(tmp_path):
    attempts = read(data_set(tmp_path))
    assert cells(attempts, "answer", "correct", "score", "compiled", "error", "code") == [
        ("e3", False, 0, False, "first", CODE["c1"]),
        ("e1", True, 1, True, None, CODE["c2"]),
        ("e9", False, 0.5, None, None, None),
    ]
    assert (attempts.language, attempts.ordered_by) == ("java", "time")
    assert attempts.ids("assignment") == ["4"]
    assert attempts.dropped == {"another kind of event": 4, "no outcome": 1, "no student": 1}


@pytest.mark.parametrize("states", ["CodeStates.csv", "LinkTables/CodeStates.csv", None])
def test_code_is_found_wherever_it_is_shipped(tmp_path, states):
    expected = read(data_set(tmp_path / "usual"))
    folder = data_set(tmp_path / "zipped" / "Spring", states=states)
    saved(tmp_path, "not for reading", "zipped/secret/Main.java")
    if not states:
        saved(folder, CODE["c1"].replace("\n", "\r\n"), "CodeStates/c1/src/Main.java")
        saved(folder, b"\xca\xfe\xba\xbe", "CodeStates/c1/Main.class")
        saved(folder, CODE["c2"], "CodeStates/a/c2/Main.java")
    archive = shutil.make_archive(tmp_path / "set", "zip", tmp_path / "zipped")
    for path in (folder, folder / "MainTable.csv", archive):
        assert_same(read(path), expected)


@pytest.mark.parametrize(
    ("scope", "columns", "first"),
    [("Global", "", "e1"), ("Restricted", "SubjectID", "e1"), ("Restricted", "ProblemID", "e3")],
)
def test_order_decides_only_if_it_covers_a_student(tmp_path, scope, columns, first):
    folder = data_set(tmp_path, EventOrderScope=scope, EventOrderScopeColumns=columns)
    assert cells(read(folder), "answer")[0] == first


def test_an_order_that_restarts_for_each_problem_is_not_interleaved(tmp_path):
    rows = ["2,Submit,a,q,1", "1,Submit,a,q,0", "1,Submit,a,p,0", "2,Submit,a,p,1"]
    main = "\n".join(["Order,EventType,SubjectID,ProblemID,Score", *rows])
    found = cells(read(data_set(tmp_path, main)), "problem", "correct")
    assert found == [("q", False), ("q", True), ("p", False), ("p", True)]


def test_a_submit_without_a_score_takes_the_mean_of_its_tests(tmp_path):
    main = """\
EventID,EventType,SubjectID,ProblemID,ExecutionID,ExecutionResult,ClientTimestamp,ClientTimezone
1,Run.Program,a,p,,Success,2025-01-01T09:00:00,-0500
2,Submit,a,p,x,,2025-01-01T10:00:00,-0500
3,Run.Test,a,p,x,Success,2025-01-01T10:00:00,-0500
4,Run.Test,a,p,x,TestFailed,2025-01-01T10:00:00,-0500
5,Submit,a,p,y,,2025-01-01T11:00:00,-0500
"""
    attempts = read(data_set(tmp_path, main))
    assert cells(attempts, "answer", "score", "time") == [("2", 0.5, moment("2025-01-01 15:00"))]


def test_the_language_is_given_where_the_data_does_not_say(tmp_path):
    folder = data_set(tmp_path, MAIN.replace("Java 8", "JavaScript"))
    assert read(folder).language is None
    assert read(folder, ReadOptions(language="c")).language == "c"


@pytest.mark.slow
def test_enormous_and_binary_programs_are_read(tmp_path):
    binary = bytes(range(128)).replace(b'"', b"")
    table = b'CodeStateID,Code\nc1,"' + b"x = 1;\n" * 800_000 + b'"\nc2,"' + binary + b'"\n'
    saved(data_set(tmp_path), table, "CodeStates/CodeStates.csv")
    huge, odd, _ = cells(read(tmp_path), "code")
    assert (len(huge), odd[0]) == (5_600_000, "\0")


def test_what_cannot_be_traced_is_refused(tmp_path):
    with pytest.raises(InputError, match="no column 'Score'"):
        read(data_set(tmp_path, MAIN.replace("Score", "X-Mark")))
    with pytest.raises(InputError, match="Git"):
        read(data_set(tmp_path, CodeStateRepresentation="Git"))
