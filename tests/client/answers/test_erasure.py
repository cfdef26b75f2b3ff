"""Erased means gone from every file, or the erasure says that it is not finished."""

import os
import sqlite3
from contextlib import closing
from dataclasses import replace
from random import Random

import pytest

from fedtutor.simulation.training import in_process, train
from fedtutor.testing.course import semesters
from fedtutor_client.answers import erasure
from fedtutor_client.answers.journal import Journal
from fedtutor_client.answers.training_data import load_attempts, with_journal_and_edits
from fedtutor_client.answers.types import Answer, Erased
from fedtutor_client.code import cache
from fedtutor_client.folder import (
    CACHE_FOLDER,
    JOURNAL_FILE,
    LAST_EXPORT_FILE,
    MODEL_FILE,
    SiteHome,
)
from fedtutor_client.folder.copies import StoredAttemptsFile
from fedtutor_client.training.school_models import SchoolModels
from fedtutor_client.tutoring.course.lists import SchoolLists
from fedtutor_client.tutoring.school import School
from fedtutor_common.protocol.catalogue import Catalogue, Skill
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.runtime import files
from tests.support.small_course import quick_settings
from tests.support.tutoring import answer, holding, model, site_folder, table

WHO = "erased-student"
EXPORT = table(student=[WHO, "ann"], correct=True, skills="area")


@pytest.fixture(autouse=True)
def _short_wait(monkeypatch):
    monkeypatch.setattr(files, "SCRUB_WAIT_SECONDS", 0.01)


def test_an_erased_student_stays_erased_and_leaves_no_trace(tmp_path):
    with School(None, EXPORT, folder=tmp_path) as school:
        school.record(answer(WHO, "area", True, id="1", code="their own program"))
        school.correct_answer(WHO, "1", correct=False)
        school.erase(WHO)
        assert not holding(tmp_path, WHO, "their own program")
    assert (tmp_path / JOURNAL_FILE).stat().st_mode & 0o077 == 0
    assert with_journal_and_edits(EXPORT, tmp_path).ids("student") == ["ann"]
    school = School(None, EXPORT, folder=tmp_path)
    assert list(school.students()) == ["ann"]
    with pytest.raises(Erased):
        school.record(answer(WHO, "area", True))


@pytest.mark.slow
def test_no_copy_stays_behind_in_a_page_that_their_rows_once_shared(tmp_path):
    """SQLite's `secure_delete` alone leaves about one id in forty."""
    rng = Random(0)
    students = [f"student-{rng.random():.10f}" for _ in range(120)]
    with School(None, folder=tmp_path) as school:
        school.record_all(
            Answer(id=rng.random(), student=rng.choice(students), skills="a", correct=True)
            for _ in range(5000)
        )
        for student in students:
            assert school.erase(student) and not holding(tmp_path, student)


def test_while_another_process_reads_it_is_not_finished_and_any_later_start_finishes_it(tmp_path):
    with (
        School(None, EXPORT, folder=tmp_path) as school,
        closing(sqlite3.connect(tmp_path / JOURNAL_FILE)) as reader,
    ):
        school.record(answer(WHO, "area", True))
        reader.executescript("BEGIN; SELECT * FROM answers")
        with pytest.raises(erasure.ErasureUnfinished, match="another process is using the journal"):
            school.erase(WHO)
        assert list(school.students()) == ["ann"] and erasure.finish_erasure(tmp_path)
        reader.rollback()
        assert erasure.finish_erasure(tmp_path) is None and not holding(tmp_path, WHO)


def test_a_model_that_cannot_be_read_or_is_half_written_keeps_it_unfinished(tmp_path):
    school = School(None, EXPORT, folder=tmp_path)
    (damaged := tmp_path / MODEL_FILE).write_text(WHO)
    with pytest.raises(erasure.ErasureUnfinished, match=r"model\.safetensors is damaged"):
        school.erase(WHO)
    draft = damaged.rename(tmp_path / f".{MODEL_FILE}.x1y2")
    with pytest.raises(erasure.ErasureUnfinished, match="another process is using a model"):
        school.erase(WHO)
    os.utime(draft, (0, 0))
    assert school.erase(WHO) and not holding(tmp_path, WHO)


def test_it_reaches_the_schools_models_and_the_parse_cache(tmp_path):
    backend, export = in_process(semesters()), semesters()["semester-1"]
    train(backend, quick_settings("recommender"))
    stored = backend.sites["semester-1"].store.model
    gone, *others = stored.info.students
    SchoolModels(tmp_path).receive(stored)
    SchoolModels(tmp_path).promote()
    (state := tmp_path / "state" / stored.info.run).mkdir(parents=True)
    cache.save(tmp_path / CACHE_FOLDER, "reader", {cache.digest("program"): b"their tree"})

    before = School(stored, export, folder=tmp_path)
    before.erase(gone)
    copies = list(tmp_path.rglob("*.safetensors"))
    assert len(copies) == 2 and not state.exists() and not holding(tmp_path, gone, "their tree")
    for path in copies:
        after = School(ModelFile.load(path), export)
        assert all(after.problem_chances(s) == before.problem_chances(s) for s in others[:3])
    stored.save(tmp_path / MODEL_FILE)  # As a run that began before the erasure would.
    assert erasure.finish_erasure(tmp_path) is None and not holding(tmp_path, gone)


def test_it_reaches_the_copy_of_the_export_with_their_name_and_group(tmp_path):
    folder = site_folder(tmp_path, EXPORT)
    (folder / "export.csv").write_text(
        f"student_id,student_name,fedtutor_group,skill,correct\n{WHO},Mia,rare,a,1\nann,Ann,x,a,0\n"
    )
    os.utime(folder / "export.csv", (0, 0))
    school = School(None, load_attempts(SiteHome(folder)), folder=folder)
    assert school.snapshot.name_of(WHO) == "Mia"
    school.erase(WHO)
    for kept in (
        StoredAttemptsFile(folder / LAST_EXPORT_FILE).load().attempts,
        load_attempts(SiteHome(folder)),
    ):
        assert (kept.student_names, kept.ids("group")) == ({"ann": "Ann"}, ["x"])
    assert school.snapshot.names == {"ann": "Ann"}


def named(stored, old, new):
    """The model, as if it had been trained with another id for one skill."""
    known = stored.info.catalogue
    skills = {new if skill == old else skill: Skill() for skill in known.skills}
    catalogue = Catalogue(skills=skills, problems=dict.fromkeys(known.problems, ()))
    return replace(stored, info=stored.info.model_copy(update={"catalogue": catalogue}))


@pytest.mark.slow
@pytest.mark.parametrize("eraser", ["the server", "a process without the export"])
@pytest.mark.parametrize("source", ["export", "journal"])
def test_a_skill_or_problem_that_only_they_had_goes_with_them(tmp_path, source, eraser):
    stored, own = named(model(), "volume", "help-for-mia"), {"problem": "essay-by-mia"}
    stored.save(tmp_path / MODEL_FILE)
    export = table(student=["ann", WHO], correct=True, skills=["area", "help-for-mia"], problem="p")
    if source == "journal":
        export = export.where([True, False])
    school = School(stored, export, folder=tmp_path)
    school.record(answer(WHO, "help-for-mia" if source == "journal" else "area", False, **own))

    (school if eraser == "the server" else School(None, folder=tmp_path)).erase(WHO)
    school.store.do_background_work()
    assert not holding(tmp_path, "-mia")
    restarted = School(ModelFile.load(tmp_path / MODEL_FILE), export, folder=tmp_path)
    for each in school, restarted, School(stored, export, folder=tmp_path):
        shown = [*(step.skill for step in each.recommend("ann", 99)), *each.course.problems]
        assert "area" in shown and not [name for name in shown if "mia" in name or "erased" in name]

    # If another student turns out to have it, the model knows it again.
    school.record(answer("bob", "help-for-mia", True))
    school.reload_with(ModelFile.load(tmp_path / MODEL_FILE), export, SchoolLists())
    found, knowing, unknowing = (
        each.problem_chances("ann", ["new"], skills=["help-for-mia"])[0].chance
        for each in (school, *(School(m, export, folder=tmp_path) for m in (stored, model())))
    )
    assert found == pytest.approx(knowing) and found != pytest.approx(unknowing)
    stored.save(tmp_path / MODEL_FILE)
    assert erasure.finish_erasure(tmp_path) is None and MODEL_FILE in holding(
        tmp_path, "help-for-mia"
    )


def test_a_skill_goes_from_a_model_of_release_0_1_0_which_did_not_note_whose_it_was(tmp_path):
    stored = named(model(), "volume", "help-for-mia")
    info = stored.info.model_copy(update={"run": "20260101-020000-5f3a"})
    replace(stored, info=info).save(tmp_path / MODEL_FILE)
    with closing(Journal(tmp_path)) as journal:
        journal.erase(WHO, ())
    assert erasure.finish_erasure(tmp_path) is None
    School(
        ModelFile.load(tmp_path / MODEL_FILE), EXPORT, folder=tmp_path
    ).store.do_background_work()
    assert not holding(tmp_path, "-mia")
    assert "area" in ModelFile.load(tmp_path / MODEL_FILE).info.catalogue.skills


def test_a_skill_that_a_curriculum_links_to_others_stays(tmp_path):
    known = model().info.catalogue
    skills = known.skills | {"volume": Skill(prerequisites=("area",))}
    info = model().info.model_copy(
        update={"catalogue": Catalogue(skills=skills, problems=known.problems)}
    )
    school = School(replace(model(), info=info), EXPORT, folder=tmp_path)
    school.record(answer(WHO, "volume", True))
    school.erase(WHO)
    assert "volume" in school.course.skills
