"""Groups of failing submissions, and what they show of a student's code."""

from dataclasses import asdict

from benchmarks.program_mistakes import recovery
from fedtutor_client.data import generate, read
from fedtutor_client.data.exports.writing import write
from fedtutor_client.tutoring.programs.mistakes import Sign
from fedtutor_client.tutoring.school import School
from tests.support.classes import room_of, school_of, submissions
from tests.support.exports import saved


def loop(name, sign="<", start="int", end=";", comment=""):
    return (
        f"int {name} = 0;{comment}\nfor ({start} i = 0; i {sign} n; i++)\n"
        f"  {name} += i;\nreturn {name}{end}\n"
    )


def groups(school, name="", **more):
    return room_of(school, name).mistakes(1, **{"hide_names": False} | more)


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


def test_those_who_have_yet_to_make_an_edit_join_those_who_made_it():
    bare, ended = 'print("%d", x);', 'print("%d\\n", x);'
    working = {f"w{number}": [(ended, 1)] for number in range(20)}
    mended = {name: [(bare, 0), (ended, 1)] for name in "ab"}
    waiting = {name: [(bare, 0)] for name in "cdef"}
    (group,) = groups(school_of(submissions(**working, **mended, **waiting))).groups
    assert (group.title, group.students, group.fixed) == ("Fixed by adding `\\n` in a string", 6, 2)


def test_a_missing_case_is_not_one_with_cases_in_the_wrong_order():
    pair, triple = "if (a == b) return c;\n", "if (a == b && b == c) return 0;\n"
    ordered = {name: [(pair + triple, 0.5), (triple + pair, 1)] for name in "ab"}
    added = {name: [(pair, 0.5), (triple + pair, 1)] for name in "cd"}
    assert {group.title for group in groups(school_of(submissions(**ordered, **added))).groups} == {
        "Fixed by putting the cases in another order",
        "Fixed by adding a case, with its own `if`",
    }


def test_the_typical_fix_is_one_that_solved_the_exercise():
    frame = submissions(
        ann=[("return n;", 0.2), ("if (n == 7) return 1;\nreturn n;", 0.4)],
        bob=[("return n + n;", 0.2), ("if (n < 0) return 0;\nreturn n + n;", 1)],
    )
    assert "n < 0" in groups(school_of(frame)).groups[0].fix


def test_like_messages_are_one_group_and_a_change_that_fails_too_is_no_fix():
    def history(name, *messages):
        return [(loop(name, sign), text) for sign, text in zip(("<", "<="), messages, strict=True)]

    frame = submissions(
        ann=history("a", "not a statement", "incompatible types: int cannot be a boolean"),
        bob=history("b", "unreachable statement", "incompatible types: char cannot be an int"),
        cat=history("c", "illegal start", "')' expected, maybe a missing delimiter or brace?"),
        dan=[(loop("d"), "')' expected")],
    )
    assert {group.title for group in groups(school_of(frame)).groups} == {
        "incompatible types: …",
        "')' expected",
    }


def test_a_verdict_is_put_in_words_and_a_wrong_answer_explains_nothing():
    frame = submissions(**{name: [(f"return {ord(name)};", 0)] for name in "abcd"})
    frame["failed"] = ["Time Limit Exceeded, Wrong Answer", "Time Limit Exceeded"] + [
        "Wrong Answer"
    ] * 2
    slow, wrong = groups(school_of(frame)).groups
    assert (slow.title, slow.students) == ("Runs too long, perhaps in an endless loop", 2)
    assert (wrong.sign, wrong.fix) == (Sign.UNEXPLAINED, None)
