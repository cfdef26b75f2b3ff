"""A corrected or deleted answer stays so, whichever way it came and whatever is exported next."""

from contextlib import suppress

import pytest

from fedtutor_client.answers.training_data import with_journal_and_edits
from fedtutor_client.answers.types import Answer, Conflict, NoSuchAnswer
from fedtutor_client.tutoring.school import School
from fedtutor_common.errors import InputError
from tests.support.tutoring import table

NOON = 1_700_000_000.0
SENT = Answer(id="sent", student="ann", problem="q", correct=False, time=NOON + 60, code="secret")
SHAPES = pytest.mark.parametrize(
    "shape",
    [{"answer": ["1", "2", "sent"]}, {"answer": [*"123"]}, {"time": [NOON, NOON, NOON + 60]}, {}],
    ids=["same ids", "other ids", "times", "neither"],
)


def exports(shape, last=False):
    """Before and after the export has gained a copy of `SENT`, whose outcome there is `last`."""
    whole = table(student="ann", problem=[*"ppq"], correct=[False, False, last], **shape)
    return whole.where([True, True, False]), whole


def outcomes(export, folder):
    return with_journal_and_edits(export, folder).frame["correct"].tolist()


@SHAPES
def test_an_exported_answer_is_corrected_or_deleted_in_later_exports_too(tmp_path, shape):
    before, after = exports(shape)
    with School(None, before, folder=tmp_path) as school:
        first, second = school.answers("ann")
        school.correct_answer("ann", second.id, correct=True)
        assert outcomes(after, tmp_path) == [False, True, False]
        school.delete_answer("ann", first.id)
        assert [answer.id for answer in school.answers("ann")] == [second.id]
    assert outcomes(after, tmp_path) == [True, False]


@SHAPES
@pytest.mark.parametrize("regraded_there_too", [False, True])
def test_a_corrected_answer_counts_once_when_its_copy_arrives(tmp_path, shape, regraded_there_too):
    before, after = exports(shape, regraded_there_too)
    with School(None, before, folder=tmp_path) as school:
        school.record(SENT)
        school.correct_answer("ann", "sent", score=1)
        assert not school.record(SENT)
    assert outcomes(before, tmp_path) == outcomes(after, tmp_path) == [False, False, True]


@SHAPES
def test_neither_a_retry_nor_the_export_brings_a_deleted_answer_back(tmp_path, shape):
    before, after = exports(shape)
    with School(None, before, folder=tmp_path) as school:
        school.record(SENT)
        for _ in range(2):
            school.delete_answer("ann", "sent")
        assert not school.record(SENT)
        with pytest.raises(NoSuchAnswer):
            school.correct_answer("ann", "sent", correct=True)
    assert outcomes(before, tmp_path) == outcomes(after, tmp_path) == [False, False]
    assert b"secret" not in (tmp_path / "journal.sqlite").read_bytes()


def test_an_answer_with_two_ids_is_deleted_by_either(tmp_path):
    before, after = exports({"answer": [*"123"]})
    School(None, before, folder=tmp_path).record(SENT)
    School(None, after, folder=tmp_path).delete_answer("ann", "3")
    assert outcomes(before, tmp_path) == outcomes(after, tmp_path) == [False, False]


def test_the_id_of_a_deleted_row_cannot_be_used_for_an_answer_that_would_not_count(tmp_path):
    before, after = exports({"answer": ["1", "2", "sent"]})
    School(None, after, folder=tmp_path).delete_answer("ann", "sent")
    with pytest.raises(Conflict, match="corrected or deleted"):
        School(None, before, folder=tmp_path).record(SENT)


def test_a_new_outcome_leaves_no_score_that_contradicts_it():
    school = School(None, table(student=["ann"], problem="p", correct=False, score=0.4, answer="1"))
    marks = {"correct": True}, {"score": 0.7}, {"correct": True, "score": 0.7}
    found = []
    for mark in marks:
        school.correct_answer("ann", "1", **mark)
        found += [(answer.correct, answer.score) for answer in school.answers("ann")]
    assert found == [(True, 1), (False, 0.7), (True, 0.7)]
    with pytest.raises(InputError, match="`correct`, `score`, or both"):
        school.correct_answer("ann", "1")
    with pytest.raises(NoSuchAnswer):
        school.delete_answer("bob", "1")


def test_a_student_whose_only_answer_is_deleted_is_gone_from_the_table(tmp_path):
    export = table(student=["ann"], problem="p", correct=False, answer="1")
    school = School(None, export, folder=tmp_path)
    school.delete_answer("ann", "1")
    assert school.students() == {} and with_journal_and_edits(export, tmp_path).ids("student") == []


def tries(outcomes, hours=None):
    """Ann's answers to one question, without ids."""
    times = {"time": [NOON + 3600 * each for each in hours]} if hours else {}
    return table(student="ann", problem="q", correct=[each == "1" for each in outcomes], **times)


@pytest.mark.parametrize(
    ("before", "deleted", "after", "left"),
    [
        (("01",), [0], ("1",), "1"),
        (("01",), [0], ("10",), "10"),
        (("00",), [0], ("0",), "0"),
        (("001",), [1], ("0010",), "010"),
        (("0001",), [0, 1], ("001",), "01"),
        (("0",), [0], ("1",), "1"),
        (("01", [0, 0]), [0], ("1", [0]), "1"),
        (("01", [0, 0.1]), [0], ("01", [1, 1.1]), "1"),
        (("010", [0, 1, 2]), [0], ("010", [1, 2, 3]), "10"),
        (("011", [0, 1, 2]), [1], ("011", [-1, 0, 1]), "01"),
        (("01", [0, 0.1]), [0], ("11", [0, 0.1]), "1"),
        (("00", [0, 1]), [1], ("0", [1]), ""),
        (("00", [0, 1]), [0], ("0", [1]), "0"),
    ],
)
def test_a_deletion_stays_with_its_row_and_passes_to_no_other(
    tmp_path, before, deleted, after, left
):
    with School(None, tries(*before), folder=tmp_path) as school:
        ids = [school.answers("ann")[place].id for place in deleted]
        for id in ids:
            school.delete_answer("ann", id)
    with School(None, tries(*after), folder=tmp_path) as school, suppress(NoSuchAnswer):
        school.delete_answer("ann", ids[0])  # A retry.
    assert outcomes(tries(*after), tmp_path) == [each == "1" for each in left]


def test_an_exported_rows_id_with_another_question_and_no_time_is_refused(tmp_path):
    school = School(None, table(student=["ann"], problem="p", correct=True, answer="1", time=NOON))
    with pytest.raises(Conflict):
        school.record(Answer(id="1", student="ann", problem="not exported", correct=True))
