"""Recorded answers join the export, each once. What would not count is refused."""

import json
import time
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from fedtutor_client.answers import intake
from fedtutor_client.answers.export import Export
from fedtutor_client.answers.training_data import with_journal_and_edits
from fedtutor_client.answers.types import Answer, Conflict
from fedtutor_client.data.records import encode, site_catalogue
from fedtutor_client.data.table import LOCAL_PREFIX
from fedtutor_client.folder.export_files import no_answers
from fedtutor_client.tutoring.school import School
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.catalogue import Catalogue
from tests.support.exports import cells
from tests.support.tutoring import model, table

NOON = 1_700_000_000.0


def record(folder, export, *answers):
    base = {"student": "ann", "correct": True}
    with School(None, export, folder=folder) as school:
        return [school.record(Answer(**base | {"id": n} | a)) for n, a in enumerate(answers)]


def column(attempts, name, student="ann"):
    return [getattr(row, name) for row in Export(attempts).rows(student)]


def test_without_a_journal_the_export_is_untouched_and_none_is_made(tmp_path):
    export = table(student=["ann"], correct=[True], skills=["a"])
    assert with_journal_and_edits(export, tmp_path) is export
    assert not list(tmp_path.iterdir())


def test_answers_take_their_place_in_time(tmp_path):
    export = table(
        student=["zed", "ann", "ann"], correct=True, skills=[*"zac"], time=[NOON, NOON, NOON + 20]
    )
    later, between = {"skills": ["d"], "time": NOON + 30}, {"skills": ["b"], "time": NOON + 10}
    record(tmp_path, export, later, between, {"student": "new", "skills": ["a"]})
    merged = with_journal_and_edits(export, tmp_path)
    assert column(merged, "skills") == [*"abcd"]
    assert merged.frame["student"].tolist() == ["zed", *["ann"] * 4, "new"]


def test_a_retry_changes_nothing_and_a_reused_id_is_refused(tmp_path):
    export, sent = table(student=["zed"], correct=True, skills=["a"]), {"id": 7, "skills": ["a"]}
    assert record(tmp_path, export, sent, sent, sent | {"student": "zed"}) == [True, False, True]
    with pytest.raises(Conflict):
        record(tmp_path, export, sent | {"correct": False})
    assert column(with_journal_and_edits(export, tmp_path), "correct") == [True]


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
    assert len(with_journal_and_edits(before, tmp_path).frame) == 4
    assert len(with_journal_and_edits(whole, tmp_path).frame) == 4  # The third is not exported yet.


def test_a_like_answer_of_another_week_or_problem_is_not_a_copy(tmp_path):
    export = table(
        student="ann", correct=True, skills="a", problem=["p", "q"], time=[NOON - 7e5, NOON]
    )
    nobody = table(student=["zed"], correct=True, skills="a")
    record(tmp_path, nobody, {"skills": ["a"], "problem": "p", "time": NOON})
    assert len(with_journal_and_edits(export, tmp_path).frame) == 3


def test_a_copy_is_found_in_an_export_that_has_dropped_its_old_rows(tmp_path):
    def export(*times):
        return table(student="ann", correct=True, skills="a", time=times)

    record(tmp_path, export(*(NOON - 9e5 - n for n in (3, 2, 1))), {"skills": ["a"], "time": NOON})
    assert column(with_journal_and_edits(export(NOON + 3), tmp_path), "time") == [NOON + 3]


def test_an_earlier_answer_is_no_copy_when_the_export_gains_older_rows(tmp_path):
    whole = table(student="ann", correct=True, skills="a", time=[NOON - 9e5, NOON - 9000])
    record(tmp_path, whole.where([False, True]), {"skills": ["a"], "time": NOON})
    assert len(with_journal_and_edits(whole, tmp_path).frame) == 3


def test_a_copy_is_found_among_the_rows_of_a_day_without_clock_times(tmp_path):
    whole = table(student="ann", correct=True, skills="a", time=[NOON] * 3)
    before = whole.where([True, True, False])
    record(tmp_path, before, {"skills": ["a"], "time": NOON + 9000})
    assert [len(with_journal_and_edits(export, tmp_path).frame) for export in (before, whole)] == [
        3,
        3,
    ]


def test_an_answer_given_now_follows_an_export_in_a_time_zone_east_of_utc(tmp_path):
    now = time.time()
    export = table(student="ann", correct=True, skills=[*"bc"], time=[now + 3000, now + 3600])
    answers = {"skills": ["c"]}, {"skills": ["e"], "time": now}, {"skills": ["a"], "time": NOON}
    record(tmp_path, export, *answers)
    assert column(with_journal_and_edits(export, tmp_path), "skills") == [*"abcce"]


def test_without_times_an_answer_comes_before_the_rows_that_the_export_gains_later(tmp_path):
    whole = table(student="ann", correct=True, skills=[*"ac"])
    record(tmp_path, whole.where([True, False]), {"skills": ["b"]})
    assert column(with_journal_and_edits(whole, tmp_path), "skills") == [*"abc"]


@pytest.mark.parametrize(
    "other",
    [
        {"problem": "q"},
        {"problem": "new"},
        {"correct": False},
        {"time": NOON + 9e5},
        {"score": 0.5},
    ],
)
def test_the_id_of_a_different_row_of_the_export_is_refused(tmp_path, other):
    export = table(
        student="ann", correct=True, problem=[*"pq"], answer=[*"78"], score=1, time=[NOON, NOON]
    )
    same = {"id": "7", "problem": "p", "time": NOON + (9e5 if other == {"problem": "new"} else 0)}
    with pytest.raises(Conflict, match="The export has a different answer"):
        record(tmp_path, export, same | other)
    assert record(tmp_path, export, *[{"id": "7", "problem": "p"}] * 2) == [True, False]
    assert column(with_journal_and_edits(export, tmp_path), "answer") == ["7", "8"]


def test_an_answer_still_counts_when_a_later_export_gives_its_id_to_another(tmp_path):
    whole = table(student="ann", correct=False, problem=[*"pq"], answer=[*"67"], time=NOON)
    sent = {"id": "7", "problem": "p"}
    record(tmp_path, whole.where([True, False]), sent)
    assert column(with_journal_and_edits(whole, tmp_path), "answer") == ["6", "export-7", "7"]
    assert record(tmp_path, whole, sent) == [False]


def test_a_batch_is_stored_whole_or_not_at_all():
    def answers(*pairs):
        return [Answer(id=id, student="ann", skills="a", score=score) for id, score in pairs]

    school = School(None)
    assert school.record_all(answers((1, 1), (2, 0.9), (1, 1))) == [True, True, False]
    with pytest.raises(Conflict) as refusal:
        school.record_all(answers((3, 1), (4, 1), (3, 0)))
    assert refusal.value.index == 2
    assert school.record_all(answers((2, 0.9), (5, 0))) == [False, True]
    assert [row.correct for row in school.history("ann")] == [True, False, False]


def test_a_students_group_and_name_cover_their_recorded_answers(tmp_path):
    export = table(student=["ann", "zed"], correct=True, skills="a", group=["x", "y"])
    export = replace(export, student_names={"ann": "Ann Ng"})
    record(tmp_path, export, {"skills": ["b"]}, {"student": "new", "skills": ["b"]})
    merged = with_journal_and_edits(export, tmp_path)
    assert merged.frame["group"].tolist()[:3] == ["x", "x", "y"] and merged.ids("group") == [*"xy"]
    assert merged.student_names == {"ann": "Ann Ng"}


TEXT = st.text(max_size=6) | st.sampled_from(
    [
        *(r'["\ud83d"]', r'["a\u0000"]', r'["a\u0040b.org"]', '["", null, [1]]', "-", "a;b|c"),
        *("\u0344" * 400, "a" + "\u0344" * 250, ";".join(map(str, range(99))), "x" * 512, "NA"),
    ]
)
SENT = st.fixed_dictionaries(
    {"id": TEXT, "student": TEXT, "score": st.floats(0, 1), "skills": st.lists(TEXT, max_size=2)},
    optional={
        **dict.fromkeys(["problem", "assignment", "class", "code", "error"], TEXT),
        "time": st.floats(1e-3, 1.7e9),
        "compiled": st.booleans(),
    },
)


@pytest.mark.slow
@settings(max_examples=100)
@given(st.lists(SENT, max_size=4), st.sampled_from(["skills", "problem", None]))
@example([{"id": "1", "student": "s", "score": 0, "skills": [r'["\ud83d"]']}], "skills")
def test_whatever_is_accepted_counts_and_can_be_loaded_again(sent, column):
    export = table(student=["zed"], correct=True, **{column: "a"}) if column else no_answers()
    with TemporaryDirectory() as folder, School(model(), export, folder=Path(folder)) as school:
        accepted = len(export.frame)
        for each in sent:
            with suppress(InputError, ValidationError):
                accepted += school.record(Answer.model_validate(each))
        merged = with_journal_and_edits(export, Path(folder))
        assert len(merged.frame) == accepted
        catalogue = Catalogue.model_validate_json(site_catalogue(merged, "site").model_dump_json())
        assert len(encode(merged, catalogue, "site")) == accepted
        assert not any("@" in name and name.endswith(".org") for name in catalogue.skills)
        for student in school.students():
            json.dumps(list(map(asdict, school.mastery(student))), ensure_ascii=False).encode()


def test_no_more_skills_are_accepted_than_a_catalogue_can_hold(monkeypatch):
    monkeypatch.setattr(intake, "MAX_SKILLS", 2)
    with pytest.raises(InputError, match="up to 2 skills"):
        record(None, None, *({"skills": [skill]} for skill in "abac"))
    with pytest.raises(InputError, match="up to 32 skills"):
        record(None, None, {"skills": [";".join(map(str, range(33)))]})


def test_recorded_answers_take_the_exports_shape(tmp_path):
    question = f"{LOCAL_PREFIX}quiz/Q. 1"
    untagged = table(student=["zed"], correct=True, problem=question)
    record(tmp_path, untagged, {"problem": "quiz/Q. 1", "skills": ["a"]})
    merged = with_journal_and_edits(untagged, tmp_path)
    assert list(merged.frame) == [*untagged.frame, "answer"]
    assert site_catalogue(merged, "site") == site_catalogue(untagged, "site")
    with pytest.raises(InputError, match="give the problem"):
        record(tmp_path, untagged, {"id": "other", "skills": ["a"]})


def test_a_problem_brings_the_skills_that_the_export_gives_it(tmp_path):
    export = table(student=["zed"], correct=True, problem="p", skills="a")
    record(tmp_path, export, {"problem": "p"})
    assert column(with_journal_and_edits(export, tmp_path), "skills") == ["a"]


def test_no_question_text_or_address_becomes_a_shared_id(tmp_path):
    export = table(student=["zed"], correct=True, problem="p")
    address = "https://example.org/q/3"
    problems = "What is half of Mia's six apples?", "Solve:x+3=5", f"{address}?userid=4711", address
    record(tmp_path, export, *({"problem": problem} for problem in problems))
    shared = site_catalogue(with_journal_and_edits(export, tmp_path), "site").problems
    assert {problem for problem in shared if not problem.startswith("text-")} == {"p", address}
    with pytest.raises(ValueError, match="e-mail address"):
        record(tmp_path, export, {"problem": "essay by mia@example.org"})


def test_skills_may_be_sent_by_name_or_as_an_export_lists_them(tmp_path):
    export = table(student="zed", correct=True, skills=["k0", "Ratio; rates"])
    export.skill_names["k0"] = "Division"
    record(tmp_path, export, *({"skills": s} for s in ("DIVISION", "k0;new", ["Ratio; rates"])))
    assert cells(with_journal_and_edits(export, tmp_path), "skills")[2:] == [
        "k0",
        "k0+new",
        "Ratio; rates",
    ]
