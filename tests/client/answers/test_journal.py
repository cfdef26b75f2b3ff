"""Recorded answers join the export, each once, and erased students leave it."""

import time

import pytest

from fedtutor_client.answers.journal import with_recorded
from fedtutor_client.answers.merging import Export
from fedtutor_client.data.records import declare
from fedtutor_client.data.table import LOCAL_PREFIX
from fedtutor_client.folder import JOURNAL_FILE
from fedtutor_client.tutoring.school import School
from fedtutor_client.tutoring.types import Answer, Conflict, Erased
from fedtutor_common.errors import InputError
from tests.support.exports import cells
from tests.support.tutoring import table

NOON = 1_700_000_000.0


def record(folder, export, *answers):
    base = {"student": "ann", "correct": True}
    with School(None, export, folder=folder) as school:
        return [school.record(Answer(**base | {"id": n} | a)) for n, a in enumerate(answers)]


def column(attempts, name, student="ann"):
    return [getattr(row, name) for row in Export(attempts).rows(student)]


def test_without_a_journal_the_export_is_untouched_and_none_is_made(tmp_path):
    export = table(student=["ann"], correct=[True], skills=["a"])
    assert with_recorded(export, tmp_path) is export
    assert not list(tmp_path.iterdir())


def test_answers_take_their_place_in_time(tmp_path):
    export = table(
        student=["zed", "ann", "ann"], correct=True, skills=[*"zac"], time=[NOON, NOON, NOON + 20]
    )
    later, between = {"skills": ["d"], "time": NOON + 30}, {"skills": ["b"], "time": NOON + 10}
    record(tmp_path, export, later, between, {"student": "new", "skills": ["a"]})
    merged = with_recorded(export, tmp_path)
    assert column(merged, "skills") == [*"abcd"]
    assert merged.frame["student"].tolist() == ["zed", *["ann"] * 4, "new"]


def test_a_retry_changes_nothing_and_a_reused_id_is_refused(tmp_path):
    export, sent = table(student=["zed"], correct=True, skills=["a"]), {"id": 7, "skills": ["a"]}
    assert record(tmp_path, export, sent, sent, sent | {"student": "zed"}) == [True, False, True]
    with pytest.raises(Conflict):
        record(tmp_path, export, sent | {"correct": False})
    assert column(with_recorded(export, tmp_path), "correct") == [True]


@pytest.mark.parametrize(
    "extra",
    [
        {"answer": ["x", "0", "1"]},
        {"answer": ["x", "y", "z"]},
        {"time": [NOON - 9, NOON, NOON + 5]},
        {"time": [NOON - 9, NOON + 3600, NOON + 3600]},
        {},
    ],
    ids=["same ids", "other ids", "same times", "the quiz's time", "neither"],
)
def test_an_answer_that_also_arrives_in_an_export_counts_once(tmp_path, extra):
    whole = table(student=["ann"] * 3, correct=True, skills="a", **extra)
    before = whole.where(whole.frame.index.to_numpy() < 1)
    record(tmp_path, before, *({"skills": ["a"], "time": NOON + wait} for wait in (0.4, 5.4, 9)))
    assert len(with_recorded(before, tmp_path).frame) == 4
    assert len(with_recorded(whole, tmp_path).frame) == 4  # The third is not exported yet.


def test_a_like_answer_of_another_week_or_problem_is_not_a_copy(tmp_path):
    export = table(
        student="ann", correct=True, skills="a", problem=["p", "q"], time=[NOON - 7e5, NOON]
    )
    nobody = table(student=["zed"], correct=True, skills="a")
    record(tmp_path, nobody, {"skills": ["a"], "problem": "p", "time": NOON})
    assert len(with_recorded(export, tmp_path).frame) == 3


def test_a_copy_is_found_in_an_export_that_has_dropped_its_old_rows(tmp_path):
    def export(*times):
        return table(student="ann", correct=True, skills="a", time=times)

    record(tmp_path, export(*(NOON - 9e5 - n for n in (3, 2, 1))), {"skills": ["a"], "time": NOON})
    assert column(with_recorded(export(NOON + 3), tmp_path), "time") == [NOON + 3]


def test_an_earlier_answer_is_no_copy_when_the_export_gains_older_rows(tmp_path):
    whole = table(student="ann", correct=True, skills="a", time=[NOON - 9e5, NOON - 9000])
    record(tmp_path, whole.where([False, True]), {"skills": ["a"], "time": NOON})
    assert len(with_recorded(whole, tmp_path).frame) == 3


def test_a_copy_is_found_among_the_rows_of_a_day_without_clock_times(tmp_path):
    whole = table(student="ann", correct=True, skills="a", time=[NOON] * 3)
    before = whole.where([True, True, False])
    record(tmp_path, before, {"skills": ["a"], "time": NOON + 9000})
    assert [len(with_recorded(export, tmp_path).frame) for export in (before, whole)] == [3, 3]


def test_an_answer_given_now_follows_an_export_in_a_time_zone_east_of_utc(tmp_path):
    now = time.time()
    export = table(student="ann", correct=True, skills=[*"bc"], time=[now + 3000, now + 3600])
    answers = {"skills": ["c"]}, {"skills": ["e"], "time": now}, {"skills": ["a"], "time": NOON}
    record(tmp_path, export, *answers)
    assert column(with_recorded(export, tmp_path), "skills") == [*"abcce"]


def test_recorded_answers_take_the_exports_shape(tmp_path):
    question = f"{LOCAL_PREFIX}quiz/Q. 1"
    untagged = table(student=["zed"], correct=True, problem=question)
    record(tmp_path, untagged, {"problem": "quiz/Q. 1", "skills": ["a"]})
    merged = with_recorded(untagged, tmp_path)
    assert list(merged.frame) == [*untagged.frame, "answer"]
    assert declare(merged, "site") == declare(untagged, "site")
    with pytest.raises(InputError, match="give the problem"):
        record(tmp_path, untagged, {"id": "other", "skills": ["a"]})


def test_a_problem_brings_the_skills_that_the_export_gives_it(tmp_path):
    export = table(student=["zed"], correct=True, problem="p", skills="a")
    record(tmp_path, export, {"problem": "p"})
    assert column(with_recorded(export, tmp_path), "skills") == ["a"]


def test_an_erased_student_stays_erased_and_leaves_no_trace(tmp_path):
    who = "erased-student"
    export = table(student=[who, "ann"], correct=True, skills="a")
    record(tmp_path, export, {"student": who, "skills": ["a"], "code": "their own program"})
    with School(None, export, folder=tmp_path) as school:
        school.erase(who)
        stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert who.encode() not in stored and b"their own program" not in stored
    assert (tmp_path / JOURNAL_FILE).stat().st_mode & 0o077 == 0
    assert with_recorded(export, tmp_path).ids("student") == ["ann"]
    assert list(School(None, export, folder=tmp_path).students()) == ["ann"]
    with pytest.raises(Erased):
        record(tmp_path, export, {"student": who, "skills": ["a"]})


def test_no_question_text_or_address_becomes_a_shared_id(tmp_path):
    export = table(student=["zed"], correct=True, problem="p")
    address = "https://example.org/q/3"
    problems = "What is half of Mia's six apples?", "Solve:x+3=5", f"{address}?userid=4711", address
    record(tmp_path, export, *({"problem": problem} for problem in problems))
    shared = declare(with_recorded(export, tmp_path), "site").problems
    assert {problem for problem in shared if not problem.startswith("text-")} == {"p", address}
    with pytest.raises(ValueError, match="e-mail address"):
        record(tmp_path, export, {"problem": "essay by mia@example.org"})


def test_skills_may_be_sent_by_name_or_as_an_export_lists_them(tmp_path):
    export = table(student="zed", correct=True, skills=["k0", "Ratio; rates"])
    export.skill_names["k0"] = "Division"
    record(tmp_path, export, *({"skills": s} for s in ("DIVISION", "k0;new", ["Ratio; rates"])))
    assert cells(with_recorded(export, tmp_path), "skills")[2:] == ["k0", "k0+new", "Ratio; rates"]
