"""Answers recorded one by one give what a batch gives, with every model; erasure reaches far."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from fedtutor.simulation.training import in_process, train
from fedtutor.testing.course import semesters
from fedtutor_client.answers.journal import with_recorded
from fedtutor_client.answers.merging import Export
from fedtutor_client.code import cache as parse_cache
from fedtutor_client.data.split import Role
from fedtutor_client.data.table import SKILL_SEPARATOR
from fedtutor_client.training.store import SiteStore
from fedtutor_client.tutoring import course
from fedtutor_client.tutoring.lists import Lists
from fedtutor_client.tutoring.school import School
from fedtutor_client.tutoring.types import Answer, Level, NoModelYet
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.modelfile import ModelFile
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
    return [mastery.chance for mastery in school.mastery(student)]


@pytest.mark.parametrize("name", EVERY_MODEL)
def test_live_predictions_equal_the_batch_that_training_scores(name):
    site, export = trained(name), semesters()[SITE]
    scored = site.learner.predict(Role.TEST)
    batch = dict(zip(export.frame["answer"][scored.rows], scored.chances, strict=True))
    student = export.frame["student"][scored.rows[0]]
    rows = Export(export).rows(student)
    earlier = export.where(~export.frame["answer"].isin([r.answer for r in rows[3:]]).to_numpy())
    live, whole = School(site.store.model, earlier), School(site.store.model, export)
    for row in rows[3:]:
        if name != "recommender":  # It scores whole (student, skill) pairs, not answers.
            (found,) = live.problem_chances(student, [row.problem], time=sent(row).time)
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
    batch = School(model(), with_recorded(alder(), tmp_path))
    assert len(batch.history(student)) == len(exported) + 4
    assert school.history(student) == batch.history(student)
    np.testing.assert_allclose(chances(school, student), chances(batch, student), atol=ROUNDING)


def test_an_answer_in_order_never_rereads_the_history(monkeypatch):
    school = School(model(), alder())
    school.mastery("alder-001")
    monkeypatch.setattr(Export, "rows", None)
    play(school, "alder-001", "area", "111")
    assert school.recommend("alder-001")


def test_what_happens_while_a_new_model_loads_is_not_lost(monkeypatch):
    few = alder().where(alder().frame["student"].isin(["alder-001", "alder-002"]).to_numpy())
    school, load = School(None, few), School._load

    def interrupted(self, book, students):
        load(self, book, students)
        if "alder-002" in students:
            monkeypatch.undo()
            play(school, "alder-001", "new-skill", "111")
            school.erase("alder-002")

    with pytest.raises(NoModelYet):
        school.mastery("alder-001")
    monkeypatch.setattr(School, "_load", interrupted)
    school.take_up(model(), few, Lists())
    assert school.mastery("alder-001")[-1].level == Level.MASTERED
    assert list(school.students()) == ["alder-001"]


def test_without_skills_each_problem_stands_for_one():
    sites = {n: replace(a, frame=a.frame.drop(columns="skills")) for n, a in semesters().items()}
    school = School(train(in_process(sites), quick_settings("tutor")).model, sites[SITE])
    problem = sites[SITE].ids("problem")[0]
    school.record(Answer(id="1", student="ann", problem=problem, correct=True))
    assert [m.skill for m in school.mastery("ann") if m.level == Level.MASTERED] == [problem]


def test_erasure_reaches_the_schools_models_and_the_parse_cache(tmp_path):
    stored, export, store = (
        trained("recommender").store.model,
        semesters()[SITE],
        SiteStore(tmp_path),
    )
    gone, *others = stored.info.students
    store.save_model(stored)
    (state := tmp_path / "state" / stored.info.run).mkdir(parents=True)
    programs = [Export(export).rows(gone)[0].code, "theirs, and in no export any more"]
    parse_cache.save(store.cache, "reader", {parse_cache.digest(p): b"tree" for p in programs})

    before = School(stored, export, folder=tmp_path)
    before.erase(gone)
    copies = list(tmp_path.rglob("*.safetensors"))
    assert len(copies) == 2 and not state.exists()
    for path in copies:
        assert gone.encode() not in path.read_bytes()
        after = School(ModelFile.load(path), export)
        assert all(chances(after, other) == chances(before, other) for other in others[:3])
    with closing(sqlite3.connect(store.cache / parse_cache.FILE_NAME)) as database:
        assert not database.execute("SELECT digest FROM trees").fetchall()


def test_a_roster_and_resources_as_people_write_them(tmp_path):
    roster, resources = tmp_path / "roster.csv", tmp_path / "resources.csv"
    roster.write_text("Year 7\n\nStudent ID;First name;Surname;Class\n007;Zoë;Ng;7b\n", "utf-8-sig")
    resources.write_text("Skill,Title,Link\narea,Tiles,https://example.org\narea,Page 4,\n")
    lists = Lists.read(roster=roster, resources=resources)
    assert (lists.names, lists.classes) == ({"007": "Zoë Ng"}, (("007", "7b"),))
    assert [(r.id, r.url) for r in lists.resources] == [
        ("Tiles", "https://example.org"),
        ("Page 4", None),
    ]
    resources.write_text("skill,title,url\narea,Tiles,javascript:alert(1)\n")
    with pytest.raises(InputError, match="row 2: the link must start with https"):
        Lists.read(resources=resources)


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
    lists = Lists.read(export, roster=saved(tmp_path, text))
    assert (lists.names, lists.classes) == ({"007": "Zoë Ng"}, (("007", "7b"),))


def test_row_numbers_in_a_roster_are_not_taken_for_its_ids(tmp_path):
    export = table(student=["1", "2", "3", "101", "102"], correct=True, skills="a")
    roster = saved(tmp_path, "id,student_id,name\n1,101,A\n2,102,B\n3,201,New\n")
    assert Lists.read(export, roster=roster).names == {"101": "A", "102": "B", "201": "New"}


@pytest.mark.parametrize("student", [4711, "Jose\u0301", " Ann@Example.org"])
def test_a_student_is_erased_under_the_id_that_they_were_recorded_with(student):
    school = School(model(), alder())
    school.record(answer(student, "area", True))
    assert len(school.history(student)) == 1
    assert school.erase(student) and len(school.students()) == 60


def test_of_very_many_skills_only_the_usual_ones_and_a_students_own_are_predicted(monkeypatch):
    few = School(model(), alder())
    expected = {m.skill: m.chance for m in few.mastery("alder-001")}
    monkeypatch.setattr(course, "MOST_SKILLS_OFFERED", 1)
    many = School(model(), alder())
    assert len(many.course.offered) < len(many.course.skills)
    assert {m.skill: m.chance for m in many.mastery("alder-001")} == pytest.approx(expected)
    for student in many.each(many.students()):
        assert many.alerts(student) == few.alerts(student) and many.recommend(student)
    assert {step.skill for step in many.recommend("new", 99)} == many.course.offered.keys()
