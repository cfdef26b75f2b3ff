"""`site backup`, `site restore`, and the same for a coordinator."""

import io
import json
import os
import shutil
import signal
import sqlite3
import threading
import zipfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from filelock import FileLock

from fedtutor_client.answers.erasure import ErasureUnfinished
from fedtutor_client.answers.training_data import load_attempts
from fedtutor_client.backup import SITE
from fedtutor_client.folder import AUDIT_FILE, JOURNAL_FILE, MODEL_FILE, TOKENS_FILE, SiteHome
from fedtutor_client.platforms.registry import Platforms, RecordStore
from fedtutor_client.privacy.audit import AuditLog, DpRelease
from fedtutor_client.tutoring.school import School
from fedtutor_client.web.tokens import Tokens
from fedtutor_common.errors import FedtutorError, InputError
from fedtutor_common.protocol import transport
from fedtutor_common.runtime import backups
from fedtutor_common.runtime.files import write_atomically
from fedtutor_common.settings.loading import load_settings
from fedtutor_server.admin.folder import ServerHome
from fedtutor_server.admin.membership import MemberStore
from fedtutor_server.jobs.store import RunStore
from tests.support.commands import run
from tests.support.interrupted import interrupted
from tests.support.tutoring import answer, export, holding, model, site_folder, table

pytestmark = pytest.mark.slow
EXPORT = table(student=["ann", "erased-later"], correct=True, skills="area")
ROUND = DpRelease(rate=0.5, noise=2.0, times=1)


def restored(kind, backup, folder, *flags):
    return json.loads(run(kind, "restore", backup, "--dir", folder, "--json", *flags).stdout)


def spend(folder):
    with closing(AuditLog(folder)) as audit_log, audit_log.spending("run", ROUND):
        return audit_log.releases()


@pytest.fixture
def site(tmp_path):
    """A site, its backup, and a teacher's token. Since the backup, much has happened."""
    folder = site_folder(tmp_path / "site", EXPORT, model())
    (folder / "policy.toml").write_text("min_sites = 2")
    with School(None, load_attempts(SiteHome(folder)), folder=folder) as school:
        with closing(Tokens(folder)) as tokens:
            token = tokens.issue("former", ["7b"])
        school.record_all(answer(student, "area", False) for student in school.students())
        spend(folder)
        run("site", "backup", backup := tmp_path / "site.zip", "--dir", folder)
        school.erase("erased-later")
        school.record(answer("new", "area", True))
    with closing(Tokens(folder)) as tokens:
        tokens.revoke("former")
    spend(folder)
    (folder / "policy.toml").write_text("min_sites = 5")
    return folder, backup, token


def state(folder, token):
    students = load_attempts(SiteHome(folder)).frame["student"].tolist()
    with closing(Tokens(folder)) as tokens, closing(AuditLog(folder)) as audit_log:
        return students, bool(tokens.grant(token)), audit_log.releases()[0].times


def test_a_restore_mends_the_folder_and_undoes_nothing_that_matters(site):
    folder, backup, token = site
    key, stored = ((folder / name).read_bytes() for name in ("site.key", MODEL_FILE))
    (folder / "site.key").write_text("damaged")
    (folder / MODEL_FILE).unlink()
    export(table(student=["ann", "bob", "erased-later"], correct=True, skills="area"), folder)
    (folder / "notes.txt").write_text("mine")
    for _ in range(2):
        assert restored("site", backup, folder)["unknown"] == []
        assert not holding(folder, "erased-later")
        assert state(folder, token) == (["ann", "ann", "bob", "new"], False, 2)
    assert ((folder / "site.key").read_bytes(), (folder / MODEL_FILE).read_bytes()) == (key, stored)
    assert (folder / "policy.toml").read_text() == "min_sites = 5"
    assert (folder / "notes.txt").exists()
    assert {path.stat().st_mode & 0o077 for path in (backup, folder / "site.key")} == {0}


def test_an_erased_student_does_not_come_back_in_the_backups_model(site):
    folder, backup, _ = site
    info = model().info.model_copy(update={"students": ("ann", "gone-since")})
    replace(model(), info=info).save(folder / MODEL_FILE)
    run("site", "backup", backup, "--dir", folder, "--force")
    with School(None, folder=folder) as school:
        school.erase("gone-since")
    restored("site", backup, folder)
    assert not holding(folder, "gone-since")


def test_into_an_empty_folder_it_says_what_cannot_be_known(site, tmp_path):
    _, backup, token = site
    piped = run("site", "restore", "-", "--dir", tmp_path / "new", input=backup.read_bytes())
    unknown = piped.stdout.partition("Cannot be known:")[2]
    assert all(word in unknown for word in ("erased", "privacy budget", "former", "policy.toml"))
    assert state(tmp_path / "new", token) == (["ann"] * 2 + ["erased-later"] * 2, True, 1)


@pytest.mark.parametrize(
    ("file", "word"), [(JOURNAL_FILE, "erased"), (AUDIT_FILE, "budget"), (TOKENS_FILE, "revoked")]
)
def test_a_damaged_database_is_replaced_and_named(site, file, word):
    folder, backup, token = site
    (folder / file).write_bytes((folder / file).read_bytes()[:5000])
    (unknown,) = restored("site", backup, folder)["unknown"]
    assert word in unknown and state(folder, token)


def test_databases_that_were_lost_and_began_afresh_are_joined_with_the_backups(site):
    folder, backup, token = site
    run("site", "backup", backup, "--dir", folder, "--force")
    for file in JOURNAL_FILE, AUDIT_FILE:
        (folder / file).unlink()
    with School(None, folder=folder) as school, closing(AuditLog(folder)) as audit_log:
        school.erase("new")
        with audit_log.spending("another run", ROUND):
            pass
    assert len(restored("site", backup, folder)["unknown"]) == 2
    assert state(folder, token) == (["ann", "ann"], False, 3)
    restored("site", backup, folder)
    assert state(folder, token) == (["ann", "ann"], False, 3)


def test_what_is_refused_changes_nothing(site, tmp_path):
    folder, backup, token = site
    before, other = state(folder, token), site_folder(tmp_path / "other", EXPORT)
    with School(None, folder=folder), pytest.raises(FedtutorError, match="stop it"):
        restored("site", backup, folder)
    with FileLock(folder / "site.lock"), pytest.raises(FedtutorError, match="stop it"):
        restored("site", backup, folder)
    packed = backup.read_bytes()
    (tmp_path / "cut.zip").write_bytes(packed[:-100])
    (tmp_path / "flipped.zip").write_bytes(packed[:999] + bytes([packed[999] ^ 1]) + packed[1000:])
    (tmp_path / "results").mkdir()
    (tmp_path / "results" / MODEL_FILE).write_text("mine")
    refusals = {
        ("site", "restore", tmp_path / "cut.zip", "--dir", folder): "damaged",
        ("site", "restore", tmp_path / "flipped.zip", "--dir", folder): "damaged",
        ("site", "restore", backup, "--dir", other): "another key",
        ("site", "restore", backup, "--dir", tmp_path / "results"): "would be replaced",
        ("server", "restore", backup, "--dir", folder): "backup of a site",
        ("site", "backup", backup, "--dir", folder): "exists",
        ("site", "backup", folder / "inside.zip", "--dir", folder): "elsewhere",
    }
    for words, cause in refusals.items():
        with pytest.raises(InputError, match=cause):
            run(*words)
    assert state(folder, token) == before and backup.read_bytes() == packed


def test_a_backup_is_of_one_moment_while_the_folder_changes(site, tmp_path):
    folder, stop = site[0], threading.Event()

    def work():
        with School(None, folder=folder) as school:
            while not stop.is_set():
                school.record_all([answer("busy", "area", True) for _ in range(7)])
                write_atomically(folder / "later" / "file", b"x" * 100_000)

    (worker := threading.Thread(target=work)).start()
    try:
        while not (folder / "later" / "file").exists():
            assert worker.is_alive()
        backups.back_up(SITE, folder, packed := io.BytesIO())
    finally:
        stop.set()
        worker.join()
    zipfile.ZipFile(packed).extractall(tmp_path / "copy")
    assert [path.stat().st_size for path in (tmp_path / "copy" / "later").iterdir()] == [100_000]
    with closing(sqlite3.connect(tmp_path / "copy" / JOURNAL_FILE)) as journal:
        (busy,) = journal.execute("SELECT count(*) FROM answers WHERE student = 'busy'").fetchone()
    assert busy and busy % 7 == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("command", ["backup", "restore"])
def test_an_interrupted_backup_or_restore_keeps_no_copy_from_erasure(site, command, number):
    folder, backup, _ = site
    file = backup if command == "restore" else backup.with_name("cut.zip")
    interrupted(number, "site", command, file, "--dir", folder)
    left = [path for path in folder.parent.rglob(".*") if path.suffix != ".lock"]
    assert bool(left) == (number == signal.SIGKILL)
    with School(None, folder=folder) as school:
        school.erase("ann")
    assert not any(map(Path.is_dir, left)) and not holding(folder, "erased-later")
    for draft in filter(Path.exists, left):
        os.utime(draft, (0, 0))
    run("site", "backup", backup.with_name("cut.zip"), "--dir", folder)
    assert not any(map(Path.exists, left))


def test_an_erasure_is_not_finished_while_a_backup_has_its_copies(site):
    folder = site[0]
    (folder / backups.COPYING).mkdir()
    with FileLock(folder / f"{backups.COPYING}.lock"), School(None, folder=folder) as school:  # noqa: SIM117
        with pytest.raises(ErasureUnfinished, match="a backup's copies"):
            school.erase("ann")


@pytest.mark.parametrize("store_lost", [False, True])
def test_a_run_made_and_withdrawn_since_the_backup_stays_so(tmp_path, store_lost):
    folder, backup = tmp_path / "server", tmp_path / "server.zip"
    ServerHome.create(folder, "localhost", 9092)
    with closing(RunStore(folder)) as store:
        first = store.queue(load_settings())
    run("server", "backup", backup, "--dir", folder)
    if store_lost:
        (folder / "runs.sqlite").unlink()
    with closing(RunStore(folder)) as store:
        later = store.update(store.queue(load_settings()).id, withdrawn=True)
    assert restored("server", backup, folder)["unknown"] == []
    with closing(RunStore(folder)) as store:
        assert store.runs() == [first, later] and store.withdrawn() == (later.id,)
        assert store.queue(load_settings()).name == "3"


def test_a_revoked_school_stays_revoked_and_one_approved_since_stays_approved(tmp_path):
    folder, backup = tmp_path / "server", tmp_path / "server.zip"
    home = ServerHome.create(folder, "localhost", 9092)

    def states(place):
        with closing(MemberStore(place)) as members:
            return {site.name: site.state for site in members.sites()}

    with closing(MemberStore(folder)) as members:
        members.admit("north", transport.public_pem(transport.new_key()))
        home.invite("east")
        backup.write_bytes(run("server", "backup", "-", "--dir", folder).stdout_bytes)
        for name in "north", "east":
            members.revoke(name)
        members.admit("south", transport.public_pem(transport.new_key()))
    shutil.rmtree(folder / "tls")
    assert restored("server", backup, folder)["unknown"] == []
    assert states(folder) == {"east": "revoked", "north": "revoked", "south": "approved"}
    assert ServerHome(folder).coordinator.authority.startswith("-----BEGIN")

    (unknown,) = restored("server", backup, tmp_path / "new")["unknown"]
    assert "revoked" in unknown and unknown.endswith("east, north.")
    assert ServerHome(tmp_path / "new").coordinator == home.coordinator


def test_a_removed_platform_stays_removed_or_the_restore_names_it(tmp_path):
    folder, backup = site_folder(tmp_path / "site", EXPORT), tmp_path / "site.zip"
    store = RecordStore(endpoint="https://lrs.example", user="u", password="p", added_at=1)
    with closing(Platforms(folder)) as platforms:
        platforms.follow("old store", store)
        run("site", "backup", backup, "--dir", folder)
        platforms.unfollow("old store")
    assert "old store" not in json.dumps(restored("site", backup, folder))
    with closing(Platforms(folder)) as platforms:
        assert not platforms.stores()
    assert "in use: old store" in json.dumps(restored("site", backup, tmp_path / "elsewhere"))
