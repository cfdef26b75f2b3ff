"""A site reads its export only once it is whole and in order."""

import re
import threading
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock

from fedtutor_client.data import generate
from fedtutor_client.data.exports.writing import write
from fedtutor_client.data.split import Role, Split
from fedtutor_client.folder import (
    LAST_EXPORT_FILE,
    SNAPSHOT_FILE,
    STORED_COPIES_LOCK_FILE,
    SiteHome,
    export_files,
)
from fedtutor_client.folder.changes import answers_digest, check_against_last_export, is_new
from fedtutor_client.folder.copies import StoredAttempts, StoredAttemptsFile
from fedtutor_client.training.stored_copies import rewrite_stored_copies
from fedtutor_common.errors import Fault, InputError
from tests.support.serving import ready, served, until
from tests.support.tutoring import model, site_folder

SCHOOL = generate.schools(1, students=20).sites["alder"]
TIME = SCHOOL.frame["time"].to_numpy()
STUDENT = SCHOOL.frame["student"].cat.codes.to_numpy()
LAST_WEEK = SCHOOL.where(np.quantile(TIME, 0.8) > TIME)


def nobody(student):
    return False


def with_cells(attempts, **columns):
    return replace(attempts, frame=attempts.frame.assign(**columns))


def shuffled(column):
    cells = SCHOOL.frame[column].sample(frac=1, random_state=0).reset_index(drop=True)
    return with_cells(SCHOOL, **{column: cells})


def without_times(attempts):
    return replace(attempts, frame=attempts.frame.drop(columns="time"))


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(export_files, "QUIET_SECONDS", 0)
    config = 'name = "alder"\nhost = "hub"\nport = 1\ndata = "export.csv"'
    (tmp_path / "site.toml").write_text(config)
    write(LAST_WEEK, tmp_path / "export.csv")
    return SiteHome(tmp_path)


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize(
    ("new", "fault"),
    [
        (SCHOOL, None),
        (SCHOOL.where(STUDENT > 0), None),
        (with_cells(SCHOOL, correct=SCHOOL.frame["correct"] ^ (TIME % 20 == 0)), None),
        (with_cells(SCHOOL, student=SCHOOL.frame["student"].map("new-{}".format)), None),
        (SCHOOL.where(STUDENT < 4), Fault.EXPORT_CUT_OFF),
        (SCHOOL.where(STUDENT < 17), Fault.EXPORT_CUT_OFF),
        (SCHOOL.where(np.quantile(TIME, 0.2) > TIME), Fault.EXPORT_CUT_OFF),
        (export_files.no_answers(), Fault.EXPORT_CUT_OFF),
        (with_cells(SCHOOL, correct=~SCHOOL.frame["correct"]), Fault.EXPORT_CHANGED),
        (with_cells(SCHOOL, correct=True), Fault.CONSTANT_OUTCOMES),
        (shuffled("student"), Fault.EXPORT_CHANGED),
        (shuffled("problem"), Fault.EXPORT_CHANGED),
        (shuffled("correct"), Fault.EXPORT_CHANGED),
    ],
)
def test_accidents_are_told_from_what_a_term_brings(new, fault, timed):
    doubt = check_against_last_export(new, LAST_WEEK if timed else without_times(LAST_WEEK))
    assert (doubt and doubt.fault) == fault


def test_the_last_fortnight_does_not_replace_the_term_but_a_new_year_may_be_small():
    latest = SCHOOL.where(np.quantile(TIME, 0.8) <= TIME)
    for few in latest, latest.where(latest.frame["student"].cat.codes.to_numpy() < 5):
        assert "keep both files in one folder" in check_against_last_export(few, LAST_WEEK).detail
    new_year = with_cells(latest, time=latest.frame["time"] + 45 * 86_400)
    assert check_against_last_export(new_year, LAST_WEEK) is None
    assert is_new(SCHOOL, LAST_WEEK).sum() == len(latest.frame)


def test_the_digest_ignores_the_order_of_rows():
    backwards = replace(SCHOOL, frame=SCHOOL.frame[::-1])
    assert answers_digest(backwards) == answers_digest(SCHOOL) != answers_digest(LAST_WEEK)


def test_a_copy_that_stalls_at_a_fifth_is_set_aside_also_after_a_restart(home, caplog):
    path, before = home.folder / "export.csv", home.read_export(nobody)
    write(SCHOOL, path)
    whole = path.read_bytes()
    for part in whole[: len(whole) // 5], whole[:10], b"":
        path.write_bytes(part)
        restarted = SiteHome(home.folder)
        pd.testing.assert_frame_equal(restarted.read_export(nobody).frame, before.frame)
        assert restarted.doubt
    assert "of 20 students. Mend the export" in caplog.text
    path.write_bytes(whole)
    assert len(restarted.read_export(nobody).frame) == len(SCHOOL.frame)
    assert restarted.doubt is None


def test_a_smaller_export_counts_once_a_person_accepts_it(home):
    home.read_export(nobody)
    write(SCHOOL.where(STUDENT < 10), home.folder / "export.csv")
    assert len(home.read_export(nobody).ids("student")) == 20
    assert len(SiteHome(home.folder, checks=False).read_export(nobody).ids("student")) == 10
    home.accept_export()
    assert len(home.read_export(nobody).ids("student")) == 10
    write(SCHOOL.where(STUDENT < 11), home.folder / "export.csv")
    assert len(home.read_export(nobody).ids("student")) == 11


def test_an_export_that_is_being_written_is_waited_for(home, monkeypatch):
    monkeypatch.setattr(export_files, "QUIET_SECONDS", 0.3)
    path = home.folder / "export.csv"
    header, *rows = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(header)

    def slowly():
        for start in range(0, len(rows), 300):
            with path.open("ab") as file:
                file.writelines(rows[start : start + 300])
            time.sleep(0.02)

    threading.Thread(target=slowly).start()
    assert len(home.read_export().frame) == len(LAST_WEEK.frame)


def test_a_school_may_have_no_answers_yet_but_not_a_missing_file(home):
    path = home.folder / "export.csv"
    path.write_text("")
    assert home.read_export().frame.empty and home.doubt is None
    path.unlink()
    with pytest.raises(InputError, match=r"export\.csv"):
        home.read_export()


def test_no_copy_of_the_export_keeps_an_erased_student(home):
    early, late, *others = SCHOOL.ids("student")
    named = replace(SCHOOL, student_names={late: "Ada", others[0]: "Bo"})
    split = Split(fixed={late: Role.TEST, others[0]: Role.VALIDATION})
    snapshot = StoredAttemptsFile(home.folder / SNAPSHOT_FILE)
    snapshot.save(StoredAttempts("run", named.where(STUDENT > 0), split))
    home.read_export(early.__eq__)

    def erase():
        def without(attempts):
            return attempts.where((attempts.frame["student"] != late).to_numpy())

        return rewrite_stored_copies(home.folder, model=lambda model: model, attempts=without)

    with FileLock(home.folder / STORED_COPIES_LOCK_FILE):
        assert not erase()
    assert erase()
    assert (
        StoredAttemptsFile(home.folder / LAST_EXPORT_FILE).load().attempts.ids("student") == others
    )
    left = snapshot.load()
    pd.testing.assert_frame_equal(left.attempts.frame, SCHOOL.where(STUDENT > 1).frame)
    assert (left.label, left.attempts.student_names) == ("run", {others[0]: "Bo"})
    assert left.split == Split(fixed={others[0]: Role.VALIDATION})


def test_a_stray_byte_never_brings_an_erased_student_back_under_another_id(home):
    export, is_erased = home.folder / "export.csv", "josé".__eq__
    content = "student,problem,correct,comment\njosé,p,1,\nann,p,0,\nann,q,1,".encode()
    export.write_bytes(content + b"\n")
    home.read_export(is_erased)
    export.write_bytes(content + b"caf\xe9\n")
    assert home.read_export(is_erased).ids("student") == ["ann"]
    assert "line 4 has a byte that is not UTF-8" in str(home.doubt)


@pytest.mark.slow
def test_the_teachers_server_keeps_every_student_through_a_stalled_copy_and_a_restart(home, caplog):
    def students(client):
        return set(re.findall(r"alder-\d+", client.get("/v1/students").text))

    folder = site_folder(home.folder, SCHOOL, model())
    rows = (folder / "export.csv").read_text().splitlines(keepends=True)
    for _ in range(2):
        with served(folder) as (client, _):
            ready(client)
            (folder / "export.csv").write_text("".join(rows[: len(rows) // 5]))
            until(lambda: "and the last one had" in caplog.text)
            assert students(client) == set(SCHOOL.ids("student"))


def test_a_corrected_answer_key_is_noticed_wherever_the_site_was_started(home):
    (home.folder / "export.csv").write_text("Name,Q1,Q2,Q3\nAda Wren,A,B,C\nBen Holt,A,C,D\n")
    (key := home.folder / "answers.csv").write_text("question,key\nQ1,A\nQ2,B\nQ3,C\n")
    with (home.folder / "site.toml").open("a") as config:
        config.write('\n[read]\nkey_file = "answers.csv"\n')
    export = SiteHome(home.folder).config.export(home.folder)
    before = export.state()
    assert export.read().frame["correct"].sum() == 4
    key.write_text("question,key\nQ1,A\nQ2,B|C\nQ3,C\n")
    assert export.state() != before
    assert export.read().frame["correct"].sum() == 5
