"""Answers recorded one by one give what a batch gives, with every model; erasure reaches far."""

import threading
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from fedtutor.simulation.training import in_process, train
from fedtutor.testing.course import semesters
from fedtutor_client.answers.export import Export
from fedtutor_client.answers.histories import Histories
from fedtutor_client.answers.rows import Entries
from fedtutor_client.answers.training_data import with_journal_and_edits
from fedtutor_client.answers.types import Answer
from fedtutor_client.data.split import Role, Split
from fedtutor_client.data.table import SKILL_SEPARATOR
from fedtutor_client.scoring.predictions import predict_held_out
from fedtutor_client.tutoring import snapshot
from fedtutor_client.tutoring.course.lists import SchoolLists
from fedtutor_client.tutoring.live_model import LiveModel
from fedtutor_client.tutoring.school import School
from fedtutor_client.tutoring.types import Level, NoModelYet
from fedtutor_common.errors import InputError
from fedtutor_common.settings.plugins import MODELS
from tests.support.exports import saved
from tests.support.small_course import quick_settings
from tests.support.tutoring import alder, answer, model, play, table

SITE = "semester-1"
ROUNDING = 2e-4
EVERY_MODEL = [
    name if name in ("tutor", "recommender") else pytest.param(name, marks=pytest.mark.slow)
    for name in MODELS.built_in
]


@cache
def trained(name):
    backend = in_process(semesters())
    train(backend, quick_settings(name))
    return backend.sites[SITE]


def sent(row):
    cells = row._asdict() | {"id": row.answer, "skills": row.skills.split(SKILL_SEPARATOR)}
    return Answer(**{name: cells[name] for name in Answer.model_fields if name in cells})


def chances(school, student):
    """Of each skill, and the model's own of a few problems."""
    skills = sorted(school.mastery(student), key=lambda mastery: mastery.skill)
    problems = school.problem_chances(student, sorted(school.course.problem_numbers)[:3])
    return [each.chance for each in (*skills, *problems)]


@pytest.mark.parametrize("name", EVERY_MODEL)
def test_live_predictions_equal_the_batch_that_training_scores(name):
    """The student is alone at the school, since `tutor` also learns from classmates."""
    site, export = trained(name), semesters()[SITE]
    student = export.frame["student"][site.trainer.predict(Role.TEST).rows[0]]
    export = export.where((export.frame["student"] == student).to_numpy())
    scored = predict_held_out(SITE, export, site.store.model, Split())
    batch = dict(zip(export.frame["answer"][scored.rows], scored.chances, strict=True))
    rows = Export(export).rows(student)
    earlier = export.where(~export.frame["answer"].isin([r.answer for r in rows[3:]]).to_numpy())
    live, whole = School(site.store.model, earlier), School(site.store.model, export)
    for row in rows[3:]:
        if name != "recommender":  # It scores whole (student, skill) pairs, not answers.
            asked = sent(row)
            (found,) = live.problem_chances(
                student, [row.problem], time=asked.time, skills=asked.skills
            )
            assert found.chance == pytest.approx(batch[row.answer], abs=ROUNDING)
        live.record(sent(row))
    np.testing.assert_allclose(chances(live, student), chances(whole, student), atol=ROUNDING)
    assert live.alerts(student) == whole.alerts(student)
    assert all(0 < chance < 1 for chance in chances(live, "new")) and live.recommend("new")


def test_late_and_repeated_answers_give_what_the_next_run_reads(tmp_path):
    student, school = "alder-001", School(model(), alder(), folder=tmp_path)
    exported = school.history(student)
    last, late = exported[-1], answer(student, "area", False)
    play(school, student, "volume", "01")
    school.record(late)
    school.record(
        answer(student, "x", last.correct, problem=last.problem, time=last.time, skills=[])
    )
    play(school, student, "volume", "1")
    batch = School(model(), with_journal_and_edits(alder(), tmp_path))
    assert len(batch.history(student)) == len(exported) + 4
    assert school.history(student) == batch.history(student)
    np.testing.assert_allclose(chances(school, student), chances(batch, student), atol=ROUNDING)


@pytest.mark.parametrize("order", [1, -1], ids=["in order", "newest first"])
def test_no_order_of_answers_has_a_history_read_again(monkeypatch, order):
    school, together = School(model(), alder()), School(model(), alder())
    chances(school, "alder-001")
    monkeypatch.delattr(Histories, "of")
    answers = [answer("alder-001", "area", number % 3 == 0) for number in range(30)]
    for each in answers[::order]:
        school.record(each)
    together.record_all(answers)
    found = (chances(each, "alder-001") for each in (school, together))
    np.testing.assert_allclose(*found, atol=1e-6)


def test_revised_answers_give_what_the_next_run_reads(tmp_path):
    student, school = "alder-001", School(model(), alder(), folder=tmp_path)
    play(school, student, "volume", "011")
    before, (first, *_, wrong, _, last) = chances(school, student), school.answers(student)
    school.correct_answer(student, first.id, correct=not first.correct)
    school.correct_answer(student, wrong.id, score=1)
    school.delete_answer(student, last.id)
    batch = School(model(), with_journal_and_edits(alder(), tmp_path))
    assert chances(school, student) != before and school.alerts(student) == batch.alerts(student)
    np.testing.assert_allclose(chances(school, student), chances(batch, student), atol=ROUNDING)


def test_a_read_sees_what_another_process_wrote_while_this_one_was_busy(tmp_path):
    school, found = School(None, folder=tmp_path), []

    def busy(_):
        School(None, folder=tmp_path).record(answer("ann", "area", True))
        reader.start()
        reader.join(0.05)
        return Entries()

    reader = threading.Thread(target=lambda: found.extend(school.history("ann")))
    school.store.write(busy)
    reader.join()
    assert len(found) == 1


def test_what_happens_while_a_new_model_loads_is_not_lost(monkeypatch):
    few = alder().where(alder().frame["student"].isin(["alder-001", "alder-002"]).to_numpy())
    school, begin = School(None, few), LiveModel.read_all_answers

    def interrupted(*arguments):
        monkeypatch.undo()
        begin(*arguments)
        play(school, "alder-001", "new-skill", "111")
        school.erase("alder-002")

    with pytest.raises(NoModelYet):
        school.model_in_use()
    monkeypatch.setattr(LiveModel, "read_all_answers", interrupted)
    school.reload_with(model(), few, SchoolLists())
    assert school.mastery("alder-001")[-1].right == 3
    assert list(school.students()) == ["alder-001"]


def test_without_skills_or_assignments_each_problem_stands_for_a_skill():
    gone = ["skills", "assignment", "code"]
    sites = {n: replace(a, frame=a.frame.drop(columns=gone)) for n, a in semesters().items()}
    school = School(train(in_process(sites), quick_settings("tutor")).model, sites[SITE])
    problem = sites[SITE].ids("problem")[0]
    school.record(Answer(id="1", student="ann", problem=problem, correct=True))
    assert [m.skill for m in school.mastery("ann") if m.level == Level.MASTERED] == [problem]


def test_a_roster_and_resources_as_people_write_them(tmp_path):
    roster, resources = tmp_path / "roster.csv", tmp_path / "resources.csv"
    roster.write_text("Year 7\n\nStudent ID;First name;Surname;Class\n007;Zoë;Ng;7b\n", "utf-8-sig")
    resources.write_text("Skill,Title,Link\narea,Tiles,https://example.org\narea,Page 4,\n")
    lists = SchoolLists.read(roster=roster, resources=resources)
    assert (lists.names, lists.classes) == ({"007": "Zoë Ng"}, (("007", "7b"),))
    assert [(r.id, r.url) for r in lists.resources] == [
        ("Tiles", "https://example.org"),
        ("Page 4", None),
    ]
    resources.write_text("skill,title,url\narea,Tiles,javascript:alert(1)\n")
    with pytest.raises(InputError, match="row 2: the link must start with https"):
        SchoolLists.read(resources=resources)


@pytest.mark.parametrize(
    "text",
    [
        "Student,ID,SIS User ID,Section\nZoë Ng,41,007,7b\n",
        "ID,Student,Name,Surname,Form\n1,007,Zoë,Ng,7b\n",
        "Username,Email,Pupil Name,Last name,Groups\n007,z@example.org,Zoë Ng,Ng,7b\n",
    ],
)
def test_a_rosters_ids_are_the_column_that_matches_the_export(tmp_path, text):
    export = table(student=["007"], correct=True, skills="a")
    lists = SchoolLists.read(export, roster=saved(tmp_path, text))
    assert (lists.names, lists.classes) == ({"007": "Zoë Ng"}, (("007", "7b"),))


@pytest.mark.parametrize("exported", ["007", "z@example.org"])
def test_a_roster_gives_each_students_other_ids(tmp_path, exported):
    export = table(student=[exported], correct=True, skills="a")
    text = "Student ID,Name,Email,Other ID\n007,Zoë,Z@example.org,7@lms\n008,Bo,b@example.org,\n"
    lists = SchoolLists.read(export, roster=saved(tmp_path, text))
    assert set(lists.other_ids[exported]) | {exported} >= {"z@example.org", "7@lms"}


def test_row_numbers_in_a_roster_are_not_taken_for_its_ids(tmp_path):
    export = table(student=["1", "2", "3", "101", "102"], correct=True, skills="a")
    roster = saved(tmp_path, "id,student_id,name\n1,101,A\n2,102,B\n3,201,New\n")
    assert SchoolLists.read(export, roster=roster).names == {"101": "A", "102": "B", "201": "New"}


@pytest.mark.parametrize("student", [4711, "Jose\u0301", " Ann@Example.org"])
def test_a_student_is_erased_under_the_id_that_they_were_recorded_with(student):
    school = School(model(), alder())
    school.record(answer(student, "area", True))
    assert len(school.history(student)) == 1
    assert school.erase(student) and len(school.students()) == 60


@pytest.mark.slow
def test_of_very_many_skills_only_the_usual_ones_and_a_students_own_are_predicted(monkeypatch):
    few = School(model(), alder())
    expected = {m.skill: m.chance for m in few.mastery("alder-001")}
    monkeypatch.setattr(snapshot, "MOST_SKILLS_OFFERED", 1)
    many = School(model(), alder())
    assert len(many.snapshot.recommendable_skills) < len(many.course.skills)
    assert {m.skill: m.chance for m in many.mastery("alder-001")} == pytest.approx(expected)
    for student in many.students():
        assert many.alerts(student) == few.alerts(student) and many.recommend(student)
    assert {step.skill for step in many.recommend("new", 99)} == many.snapshot.recommendable_skills
