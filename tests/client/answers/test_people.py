"""One student has one record, whichever of their ids an answer comes under."""

from dataclasses import replace

import pytest

from fedtutor_client.answers.people import SCHOOL_ROSTER_SOURCE
from fedtutor_client.answers.rosters import RosterStudent
from fedtutor_client.answers.training_data import with_journal_and_edits
from fedtutor_client.answers.types import Conflict
from fedtutor_client.tutoring.course.lists import SchoolLists
from fedtutor_client.tutoring.school import School
from tests.support.tutoring import answer, holding, model, table

EXPORT = replace(
    table(
        student=["ann@school.example", "bob@school.example"], correct=True, skills="area", time=1e9
    ),
    student_names={"ann@school.example": "Ann Ng", "bob@school.example": "Bob Li"},
)
ANN = "ann@school.example"


def counts(school, export=EXPORT):
    """The answers of each student. They are the same live, after a restart and for training."""
    folder = school.store.journal.folder
    live = {student: len(own) for student, own in school.snapshot.tables.items()}
    with School(None, export, folder=folder) as again:
        assert live == {student: len(own) for student, own in again.snapshot.tables.items()}
    assert live == with_journal_and_edits(export, folder).frame["student"].value_counts().to_dict()
    return live


def test_linked_ids_are_one_record_and_a_corrected_roster_parts_them(tmp_path):
    school = School(model(), EXPORT, SchoolLists(classes=(("7@lms", "7a"),)), folder=tmp_path)
    school.record(early := answer("7@lms", "area", False))
    school.problem_chances(ANN)
    school.store.store_roster(SCHOOL_ROSTER_SOURCE, {ANN: RosterStudent(["7@lms"])})
    school.record(answer("7@lms", "area", False))
    assert counts(school) == {ANN: 3, "bob@school.example": 1}
    assert school.mastery("7@lms") == school.mastery(ANN) and school.classes_of(ANN) == {"7a"}
    assert school.problem_chances(ANN) == School(model(), EXPORT, folder=tmp_path).problem_chances(
        ANN
    )
    assert not school.record(early.model_copy(update={"student": ANN}))
    with pytest.raises(Conflict):
        school.record(early.model_copy(update={"student": ANN, "correct": True}))
    school.delete_answer(ANN, early.id)
    school.store.store_roster(SCHOOL_ROSTER_SOURCE, {ANN: RosterStudent()})
    assert counts(school) == {ANN: 1, "bob@school.example": 1, "7@lms": 1}


def test_a_record_keeps_its_id_when_an_export_comes_later(tmp_path):
    with School(None, folder=tmp_path) as school:
        school.store.store_roster("lms", {"7@lms": RosterStudent([ANN])})
        school.record(answer("7@lms", "area", False))
    school = School(None, EXPORT, folder=tmp_path)
    assert counts(school) == {"7@lms": 2, "bob@school.example": 1}
    assert school.snapshot.name_of("7@lms") == "Ann Ng"


def test_two_exported_ids_of_one_student_are_joined_in_time_order(tmp_path):
    export = table(student=[*"aamz"], correct=True, skills=[*"prsq"], time=[1, 3, 1, 2])
    school = School(None, export, folder=tmp_path)
    school.store.store_roster(SCHOOL_ROSTER_SOURCE, {"a": RosterStudent(["z"])})
    assert [row.skills for row in school.history("z")] == [*"pqr"]
    assert counts(school, export) == {"a": 3, "m": 1}


def test_an_id_that_two_accounts_have_links_neither_until_it_is_mended(tmp_path):
    school = School(None, EXPORT, folder=tmp_path)
    school.store.store_roster("lms", {"7@lms": RosterStudent([ANN]), "8@lms": RosterStudent([ANN])})
    assert [school.record_id(id) for id in ("7@lms", "8@lms")] == ["7@lms", "8@lms"]
    school.store.store_roster(
        "lms", {"7@lms": RosterStudent(["new@school.example"]), "8@lms": RosterStudent([ANN])}
    )
    assert [school.record_id(id) for id in ("7@lms", "8@lms")] == ["7@lms", ANN]
    school.store.store_roster("lms", {"8@lms": RosterStudent(["married@school.example"])})
    assert school.record_id("married@school.example") == ANN


@pytest.mark.parametrize("erased", [ANN, "7@lms"])
@pytest.mark.parametrize("linked_first", [True, False])
def test_an_erasure_covers_every_id_that_is_or_becomes_linked(tmp_path, erased, linked_first):
    school, roster = (
        School(None, EXPORT, folder=tmp_path),
        {"7@lms": RosterStudent([ANN], classes=["M7"])},
    )
    school.record(answer("7@lms", "area", False))
    school.store.store_roster("lms", roster if linked_first else {})
    school.erase(erased)
    school.store.store_roster("lms", roster)
    school.store.do_background_work()
    assert counts(school) == {"bob@school.example": 1} and [*school.students()] == [*counts(school)]
    assert not holding(tmp_path, ANN, "7@lms")


def test_a_namesake_from_another_source_is_held_back_until_the_roster_decides(tmp_path):
    school = School(None, EXPORT, folder=tmp_path)
    names = {"7@lms": "Ng, Ann", "8@lms": "Bob Li", "ann2@school.example": "Ann Ng"}
    school.record_all(answer(id, "area", False) for id in names)
    school.store.store_roster("lms", {id: RosterStudent(name=name) for id, name in names.items()})
    assert counts(school) == dict.fromkeys([*EXPORT.ids("student"), "ann2@school.example"], 1)
    assert school.uncounted([ANN]).doubles == {"7@lms": ANN}
    school.store.store_roster(
        SCHOOL_ROSTER_SOURCE, {ANN: RosterStudent(), "7@lms": RosterStudent()}
    )
    school.erase("bob@school.example")
    assert counts(school) == dict.fromkeys([ANN, "7@lms", "ann2@school.example"], 1)
    assert not holding(tmp_path, "8@lms")
