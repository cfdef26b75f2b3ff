"""Who is in which class now."""

from dataclasses import replace

import pytest

from fedtutor_client.tutoring.course.lists import SchoolLists
from fedtutor_client.tutoring.school import School
from fedtutor_common.errors import InputError
from tests.support.tutoring import answer, model, table

DAY = 86_400


def export(*rows):
    """Each row is a student, a class and a day."""
    students, classes, days = zip(*sorted(rows, key=lambda row: (row[0], row[2])), strict=True)
    times = [1e9 + day * DAY for day in days]
    return table(student=students, correct=True, skills="a", time=times, **{"class": classes})


def members(school, name):
    found = {student for student, own in school.students().items() if name in own}
    assert found == {student for student in school.students() if name in school.classes_of(student)}
    return found


def test_without_a_roster_a_student_is_in_the_latest_class_that_their_answers_name():
    school = School(None, export(("ann", "c0", 1), ("ann", "c1", 2), ("ann", None, 3)))
    assert school.classes_of("ann") == {"c1"}
    school.record(moved := answer("ann", "a", True, class_name="c2"))
    assert school.classes_of("ann") == {"c2"}
    school.delete_answer("ann", moved.id)
    assert school.students() == {"ann": {"c1"}}


def test_a_roster_with_classes_decides_alone(caplog):
    answers = export(("ann", "c0", 1), ("left", "c0", 1))
    school = School(
        None, answers, SchoolLists(classes=(("ann", "c1"), ("ann", "art"), ("new", "c0")))
    )
    school.record(answer("ann", "a", True, class_name="c0"))
    assert school.students() == {"ann": {"c1", "art"}, "left": set(), "new": {"c0"}}
    assert "no class to 1 of the export's students" in caplog.text
    assert members(School(None, answers, SchoolLists(names={"ann": "Ann"})), "c0") == {
        "ann",
        "left",
    }


def test_a_new_roster_counts_even_if_the_rest_cannot_be_taken_up():
    school = School(None, None, SchoolLists(classes=(("ann", "c0"),)))
    with pytest.raises(InputError, match="lacks some of its tensors"):
        school.reload_with(
            replace(model(), weights={}), None, SchoolLists(classes=(("ann", "c1"),))
        )
    assert school.students() == {"ann": {"c1"}}


def test_a_class_stays_known_when_the_copy_in_the_export_has_none(tmp_path):
    sent = answer("ann", "a", True, class_name="c1")
    School(None, folder=tmp_path).record(sent)
    copy = table(student=["ann"], correct=True, skills="a", answer=sent.id)
    assert School(None, copy, folder=tmp_path).classes_of("ann") == {"c1"}


LAST_YEAR = [(f"old-{n}", "7b", day) for n in range(8) for day in (0, 300)]


@pytest.mark.parametrize(
    ("newcomers", "returning", "present"),
    [(6, 0, 6), (6, 1, 7), (2, 0, 10), (6, 7, 14)],
    ids=["the next year", "with a repeater", "two new pupils are first back", "with one absent"],
)
def test_a_name_that_has_passed_to_other_students_loses_those_who_left(
    newcomers, returning, present
):
    new = [(f"new-{n}", "7b", 365) for n in range(newcomers)]
    back = [(f"old-{n}", "7b", 366) for n in range(returning)]
    assert len(members(School(None, export(*LAST_YEAR, *new, *back)), "7b")) == present


def test_an_answer_without_a_class_does_not_bring_a_student_back_into_their_former_one():
    new = [(f"new-{n}", "7b", 365) for n in range(6)]
    school = School(None, export(*LAST_YEAR, *new))
    school.record_all(answer(f"old-{n}", "a", True) for n in range(8))
    assert members(school, "7b") == {student for student, _, _ in new}
