"""What each release stored opens whole. `make.py` wrote the archives."""

import json
import re
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from fedtutor import School
from fedtutor.demo.federation import LocalFederation
from fedtutor_client import folder as site_folder
from fedtutor_client.answers.training_data import load_attempts
from fedtutor_client.connection.joining import read_invitation
from fedtutor_client.data.formats.statements import interpret
from fedtutor_client.folder import SiteHome
from fedtutor_client.folder.copies import StoredAttemptsFile
from fedtutor_client.platforms.moodle.progress import summary
from fedtutor_client.platforms.record_store import Cursor
from fedtutor_client.platforms.registry import Platforms
from fedtutor_client.privacy.audit import AuditLog, DpRelease
from fedtutor_client.training.run_notes import read_notes
from fedtutor_client.training.school_models import SchoolModels
from fedtutor_client.tutoring.classes import seen
from fedtutor_client.tutoring.classes.grants import Grant
from fedtutor_client.web.tokens import Tokens
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.runtime.addresses import free_port
from fedtutor_server import monitoring
from fedtutor_server.admin.act_log import ActLog
from fedtutor_server.admin.folder import ServerHome
from fedtutor_server.admin.membership import MemberStore
from fedtutor_server.jobs.store import RunStore
from tests.formats.make import MOODLE, PLATFORM, SITE, STORE, YEAR_2100, chances, push
from tests.support.federation import made_lenient, until
from tests.support.statements import answered, id_of

ARCHIVES = sorted(path.name for path in Path(__file__).parent.glob("*.tar.xz"))
since_0_2 = pytest.mark.parametrize("facts", ARCHIVES[1:], indirect=True)


@pytest.fixture(params=ARCHIVES)
def facts(request, tmp_path):
    with tarfile.open(Path(__file__).with_name(request.param)) as archive:
        archive.extractall(tmp_path, filter="data")
    return json.loads((tmp_path / "facts.json").read_text())


def test_each_model_predicts_what_it_did(facts, tmp_path):
    assert len(facts["chances"]) >= 7
    for model, then in facts["chances"].items():
        if model == "srcml-dkt":
            pytest.importorskip("srcml_caller")
        assert chances(tmp_path, model) == pytest.approx(then, abs=1e-4), model


def test_a_coordinator_keeps_its_members_runs_and_invitations(facts, tmp_path):
    home = ServerHome(tmp_path / "server")
    assert read_invitation(tmp_path / "later.invitation").coordinator == home.coordinator
    with closing(MemberStore(home.folder)) as members, closing(RunStore(home.folder)) as store:
        assert [site.state for site in members.sites()] == ["invited", "approved", "approved"]
        assert members.site(SITE).fingerprint == facts["fingerprint"]
        run = store.run(facts["finished"])
        assert (run.result.test.auc, len(store.rounds(run.id))) == (facts["auc"], 2)
        assert ModelFile.load(store.model_path(run.id)).info.settings == run.settings
        assert store.current() == store.find("1") == run and len(run.taken_by) == 2


def test_a_site_keeps_its_key_log_budget_answers_erasures_and_tokens(facts, tmp_path):
    home = SiteHome(tmp_path / "sites" / SITE)
    assert home.fingerprint == facts["fingerprint"]
    (kept,) = SchoolModels(home.folder).kept()
    assert (kept.run, kept.state) == (facts["finished"], "in use") and kept.trained_at
    students = load_attempts(home).ids("student")
    assert "recorded" in students and facts["erased"] not in students
    with closing(AuditLog(home.folder)) as audit_log, closing(Tokens(home.folder)) as tokens:
        assert len(list(audit_log.entries())) == facts["messages"]
        assert audit_log.releases() == [DpRelease(rate=0.5, noise=2.0, times=3)]
        assert tokens.grant(facts["token"]) == Grant(frozenset({"section-1"}))


@since_0_2
def test_a_coordinator_keeps_its_timetable_acts_and_dashboard_link(facts, tmp_path):
    folder = tmp_path / "server"
    with closing(RunStore(folder)) as store, closing(ActLog(folder)) as acts:
        schedule = store.schedule()
        assert (store.next_turn(), schedule.settings.rounds) == (YEAR_2100, 7)
        assert schedule.timetable.seconds == 7 * 86_400
        assert acts.latest(1)[0][1:] == ("root", "invite", "Invited later.")
    assert monitoring.tokens(folder).dashboard == facts["dashboard"]


@since_0_2
def test_a_site_keeps_its_platforms_and_what_they_and_its_teachers_sent(
    facts, tmp_path, monkeypatch
):
    folder = tmp_path / "sites" / SITE
    with closing(Platforms(folder)) as platforms:
        assert (platforms.registrations(), platforms.stores()) == (
            {"lms": PLATFORM},
            {"lrs": STORE},
        )
        assert platforms.signing_key()[1] == facts["lti key"]
    monkeypatch.setattr(seen, "_earliest", lambda: facts["marked at"] - seen.SEEN_SECONDS)
    with School.open(folder / "model.safetensors", folder / "export") as school:
        journal, ann = school.store.journal, interpret(answered(1, "ann")).student
        assert Cursor.of(journal, "lrs", STORE).read_until == 1000
        push(school, answered(5, "ann"))  # It was voided before it came.
        assert [row.answer for row in school.history(ann)] == [id_of(1)]
        assert school.snapshot.name_of(ann) == "Pupil ann"
        assert [row.correct for row in school.history("marked")] == [True]
        assert len(journal.of(["marked"], journal.position()).uses) == 1
        assert school.is_erased("gone") and journal.erased_names(["only theirs"])
        assert list(school.seen.of("marked")) == ["section-1"]


@pytest.mark.parametrize("facts", ARCHIVES[2:], indirect=True)
def test_a_site_keeps_what_it_read_from_a_moodle(facts, tmp_path):
    folder = tmp_path / "sites" / SITE
    with closing(Platforms(folder)) as platforms:
        assert platforms.followed()["moodle"] == MOODLE
    with School.open(folder / "model.safetensors", folder / "export") as school:
        (row,) = school.history("bo@school.example")
        assert (row.score, row.response, row.key) == (0.5, "5", "4")
        assert school.classes_of(MOODLE.account(7)) == {"M7"}
        assert school.uncounted(school.students()).unmarked == 1
        progress = "read up to 2001-09-09 01:46 UTC, 1 sitting"
        assert summary(school.store.journal, MOODLE) == (progress, "")


@since_0_2
def test_a_site_keeps_its_verdicts_its_copies_and_how_it_reads_its_export(facts, tmp_path):
    folder = tmp_path / "sites" / SITE
    assert [kept.reason for kept in SchoolModels(folder).kept()] == [facts["judged"]]
    assert read_notes(folder)[facts["finished"]].digest
    fixed = site_folder.read_json_file(folder / site_folder.CHOICES_FILE, site_folder.FixedChoices)
    assert json.loads(fixed.model_dump_json())["choices"] == facts["choices"]
    students = set(SiteHome(folder).read_export().ids("student")) - {facts["erased"]}
    for name in site_folder.LAST_EXPORT_FILE, site_folder.SNAPSHOT_FILE:
        assert set(StoredAttemptsFile(folder / name).load().attempts.ids("student")) == students


@pytest.mark.slow
def test_an_interrupted_run_finishes(facts, tmp_path):
    port = free_port()
    for config in tmp_path / "server" / "server.toml", *tmp_path.glob("sites/*/site.toml"):
        config.write_text(re.sub(r"(?m)^port = \d+", f"port = {port}", config.read_text()))
    federation = LocalFederation(tmp_path, {})
    federation.sites = {folder.name: SiteHome(folder) for folder in tmp_path.glob("sites/*")}
    with made_lenient(federation):  # The upgrade step for a pair of schools.
        run = until(federation, federation.store.runs()[-1].id)
    assert (run.phase, run.round, len(run.delivered)) == ("finished", 12, 2)


@pytest.mark.parametrize("facts", ARCHIVES[2:], indirect=True)
def test_a_site_keeps_its_teachers_files_changes_and_notes(facts, tmp_path):
    folder = tmp_path / "sites" / SITE
    with School.open(folder / "model.safetensors", folder / "export") as school:
        ann, *others = school.classes()["7A"]
        assert [*map(school.snapshot.name_of, [ann, *others])] == ["Ann Lee", "Di", "Ed"]
        assert [row.score for row in school.history(ann)] == [1, 1, 1, 0.5]
        first = school.questions([ann])
        assert any((each.name, each.skills) == ("Which is larger?", ("area",)) for each in first)
        assert [each.text for each in school.store.edit_log.edits("note")] == ["Ask again in May"]
