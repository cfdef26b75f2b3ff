"""Groups of failing submissions, and what they show of a student's code."""

from dataclasses import asdict

from benchmarks.program_mistakes import recovery
from fedtutor_client.data import generate, read
from fedtutor_client.data.exports.writing import write
from fedtutor_client.tutoring.mistakes import Sign
from fedtutor_client.tutoring.school import School
from tests.support.classes import room_of, school_of, submissions
from tests.support.exports import saved


def loop(name, sign="<", start="int", end=";", comment=""):
    return (
        f"int {name} = 0;{comment}\nfor ({start} i = 0; i {sign} n; i++)\n"
        f"  {name} += i;\nreturn {name}{end}\n"
    )


def groups(school, name="", **more):
    return room_of(school, name).mistakes(0, **{"hide_names": False} | more)


def test_groups_by_message_and_by_edit_with_their_sizes_and_a_fix():
    missing = "line 4: error: ';' expected"
    found = groups(
        school_of(
            submissions(
                ann=[(loop("a", "<="), 0.5), (loop("a", "<="), 0.5), (loop("a"), 1)],
                bob=[(loop("b", "<=", end=""), missing), (loop("b", "<="), 0.5), (loop("b"), 1)],
                cat=[(loop("c", end=""), f"{missing}."), (loop("c"), 1), (loop("c", ">"), 0)],
                dan=[(loop("d", end=""), missing)],
            )
        )
    )
    assert found.failing == 6
    assert [(g.title, g.students, g.submissions, g.fixed) for g in found.groups] == [
        ("';' expected", 3, 3, 2),
        ("Fixed by changing `<=` to `<`", 2, 3, 2),
    ]
    assert (found.groups[1].student, found.groups[1].example) == ("ann", loop("a", "<="))
    assert found.groups[1].fix.splitlines()[1:3] == [
        "- for (int i = 0; i <= n; i++)",
        "+ for (int i = 0; i < n; i++)",
    ]


def test_without_messages_or_fixes_the_code_itself_explains():
    working = {f"w{number}": [(loop("x", start=""), 1)] for number in range(20)}
    broken = {f"b{number}": [(loop("x"), "")] for number in range(4)}
    (group,) = groups(school_of(submissions(**working, **broken))).groups
    assert (group.sign, group.students, group.fix) == (Sign.CODE, 4, None)
    assert group.title.startswith("Does not compile. Has `") and "int`" in group.title


def named():
    def history(name):
        code = {"name": f"{name}Total", "comment": f' print("{name} 20251234"); // by {name}'}
        return [(loop(sign="<=", **code), 0.5), (loop(**code), 1)]

    return submissions(ann=history("Zoë"), bob=history("Quentin"))


def test_hidden_names_do_not_show_through_code():
    school = school_of(named())
    assert "// by Zoë" in groups(school).groups[0].example
    (group,) = groups(school, hide_names=True).groups
    text = str(asdict(group))
    assert not any(word in text for word in ("Zo", "Quentin", "20251234", "ann", "bob"))
    assert "+ for (int i = 0; i < n; i++)" in group.fix


def test_a_fix_from_another_class_is_masked_and_an_erased_students_is_gone():
    frame = named()
    frame = frame.assign(**{"class": frame["student"]}).drop(index=1)
    frame.loc[0, "code"] = loop("mine", "<=")
    school = school_of(frame)
    (group,) = groups(school, "ann").groups
    assert (group.students, group.student) == (1, "ann")
    assert "i < n" in group.fix and "Quentin" not in group.fix
    school.erase("bob")
    assert groups(school, "ann").groups == []


def test_failed_tests_are_read_from_events_and_survive_a_copy(tmp_path):
    lines = ["EventID,ParentEventID,EventType,SubjectID,ProblemID,TestID,ExecutionResult,Code"]
    for who in "ab":
        lines.append(f"{who},,Submit,{who},p,,,return {who};")
        results = {"t10": "TestFailed", "t1": "Success", "t2": "Error"}
        lines += [f"{who}{t},{who},Run.Test,{who},p,{t},{end}," for t, end in results.items()]
    attempts = read(saved(tmp_path, "\n".join(lines), "MainTable.csv"))
    for copy in tmp_path / "copy.csv", tmp_path / "copy":
        write(attempts, copy)
        assert read(copy).frame["failed"].tolist() == ["t2, t10"] * 2
    assert [group.title for group in groups(School(None, attempts)).groups] == [
        "Failed tests: t2, t10"
    ]


def test_the_groups_recover_the_bugs_planted_in_the_generated_course():
    recovered, planted, purity = recovery(generate.course(1, students=70).sites["semester-1"])
    assert planted > 15 and recovered >= 0.9 * planted and purity > 0.95
