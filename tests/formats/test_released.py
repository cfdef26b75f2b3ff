"""What each release stored opens whole. `make.py` wrote the archives."""

import json
import re
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from fedtutor.demo.federation import LocalFederation
from fedtutor_client.answers.journal import load_attempts
from fedtutor_client.connection.joining import read_invitation
from fedtutor_client.folder import SiteHome
from fedtutor_client.privacy.audit import Ledger, Release
from fedtutor_client.training.school_models import SchoolModels
from fedtutor_client.web.tokens import Grant, Tokens
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.runtime.addresses import free_port
from fedtutor_server.admin.folder import ServerHome
from fedtutor_server.admin.membership import Membership
from fedtutor_server.jobs.store import RunStore
from tests.formats.make import SITE, chances
from tests.support.federation import made_lenient, until


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda path: path.name)
def facts(request, tmp_path):
    with tarfile.open(request.param) as archive:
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
    with closing(Membership(home.folder)) as members, closing(RunStore(home.folder)) as store:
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
    assert (kept.name, kept.state) == (facts["finished"], "in use") and kept.trained_at
    students = load_attempts(home).ids("student")
    assert "recorded" in students and facts["erased"] not in students
    with closing(Ledger(home.folder)) as ledger, closing(Tokens(home.folder)) as tokens:
        assert len(list(ledger.entries())) == facts["messages"]
        assert ledger.releases() == [Release(rate=0.5, noise=2.0, times=3)]
        assert tokens.grant(facts["token"]) == Grant(frozenset({"section-1"}))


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
