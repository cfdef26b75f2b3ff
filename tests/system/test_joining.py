"""The commands of a coordinator and of a school, against a real coordinator."""

import json
import socket
import ssl
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from fedtutor import cli
from fedtutor.demo.federation import COORDINATOR, LocalFederation
from fedtutor_client.answers.training_data import load_attempts
from fedtutor_client.connection import check
from fedtutor_client.data.exports.writing import write
from fedtutor_client.folder import SiteHome
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.messages import Blueprint, Setup
from fedtutor_common.runtime.addresses import free_port
from fedtutor_common.settings.loading import load_settings
from fedtutor_server.training.rounds import TrainingState
from tests.support.gated import answers
from tests.support.institution import institution_certificate
from tests.support.network import relay
from tests.support.serving import until
from tests.support.teaching import book, opened_school, text_of

pytestmark = pytest.mark.slow


@pytest.fixture
def fedtutor(monkeypatch, capsys, tmp_path):
    """The command line, run in a folder of the school's."""
    monkeypatch.chdir(tmp_path)
    write(answers(30), tmp_path / "answers.csv")

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["fedtutor", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        out, error = capsys.readouterr()
        assert ended.value.code == status, out + error
        assert error.count("\n") == (status != 0), error
        return out if status == 0 or "--json" in arguments else error

    return run


@pytest.fixture(scope="module")
def coordinator(tmp_path_factory):
    with LocalFederation(tmp_path_factory.mktemp("federation"), {}) as federation:
        yield federation


@pytest.fixture
def hub(coordinator, monkeypatch):
    monkeypatch.setenv("FEDTUTOR_SERVER_DIR", str(coordinator.server.folder))
    return coordinator


@pytest.fixture
def school(hub, fedtutor, tmp_path):
    """Approved, and not running."""
    name = tmp_path.name[-20:].strip("_")
    fedtutor("server", "invite", name, "--out", "invitation")
    fedtutor("site", "join", "invitation", "answers.csv")
    fedtutor("server", "approve", name)
    return SiteHome(tmp_path / "fedtutor-site")


def failures(fedtutor):
    checks = json.loads(fedtutor("site", "check", "--json", status=1))["checks"]
    return {c["subject"]: f"{c['detail']}; {c['remedy']}" for c in checks if c["remedy"]}


@contextmanager
def edited(path, old, new):
    before = path.read_text()
    assert str(old) in before
    path.write_text(before.replace(str(old), str(new)))
    yield
    path.write_text(before)


def test_a_school_joins_is_approved_and_is_revoked_with_no_restart(hub, fedtutor, tmp_path):
    def listed():
        sites = json.loads(fedtutor("server", "sites", "--json"))["sites"]
        return next(site for site in sites if site["name"] == "St Mary's")

    fedtutor("server", "invite", "St Mary's")
    joined = fedtutor("site", "join", "St-Mary-s.invitation", "answers.csv")
    home = SiteHome(tmp_path / "fedtutor-site")
    assert home.fingerprint in joined and listed()["fingerprint"] == home.fingerprint
    assert home.fingerprint in failures(fedtutor)["approval"]
    secret = (home.folder / "site.key").read_bytes().splitlines()[2]
    assert not any(secret in p.read_bytes() for p in hub.folder.rglob("*") if p.is_file())

    again = "site", "join", "St-Mary-s.invitation", "answers.csv"
    assert "has been used" in fedtutor(*again, "--dir", "elsewhere", status=1)
    assert home.fingerprint in fedtutor(*again, "--date-order", "dmy")
    assert home.config.read.date_order == "dmy"

    hub.sites[home.name] = home
    hub.start(home.name)
    hub.wait_until(lambda: "waiting to be approved" in hub.log(home.name))
    fedtutor("server", "approve", "St Mary's", "--fingerprint", home.fingerprint)
    hub.wait_until(lambda: "ready to train" in hub.log(home.name) and listed()["online"])
    assert "FAIL" not in fedtutor("site", "check")
    assert "Lost the connection" not in hub.log(home.name)
    assert "already running" in fedtutor(*again, status=1)

    fedtutor("server", "revoke", "St Mary's")
    hub.wait_until(lambda: "Lost the connection" in hub.log(home.name))
    hub.stop(home.name)
    assert "new invitation" in failures(fedtutor)["approval"]
    fedtutor("server", "invite", "St Mary's")
    assert home.fingerprint not in fedtutor(*again)
    assert listed()["state"] == "pending" and home.config.read.date_order == "dmy"


def test_bad_input_to_join_gets_one_line_and_does_not_use_the_invitation_up(
    hub, fedtutor, tmp_path
):
    fedtutor("server", "invite", "west")
    (tmp_path / "bare.csv").write_text("skill,correct\nfractions,1\n")
    for arguments, cause in [
        (["absent.invitation", "answers.csv"], "Cannot read absent.invitation"),
        (["answers.csv", "west.invitation"], "is not an invitation"),
        (["west.invitation", "absent.csv"], "absent.csv"),
        (["west.invitation", "bare.csv"], "student"),
        (["west.invitation", "answers.csv", "--proxy", "socks5://127.0.0.1:1"], "proxy"),
    ]:
        assert cause in fedtutor("site", "join", *arguments, status=2)
    assert "`fedtutor site join`" in fedtutor("site", "check", status=2)
    assert hub.membership.site("west").state == "invited"


def test_check_names_each_fault_and_its_remedy(hub, school, fedtutor, tmp_path, monkeypatch):
    config, port = school.folder / "site.toml", hub.server.config.port
    with edited(config, port, free_port()):
        assert "allow outbound TCP" in failures(fedtutor)["port"]
    with edited(config, "127.0.0.1", "localhost"):
        assert "set `host`" in failures(fedtutor)["TLS"]
    other = institution_certificate(tmp_path / "other").authority.read_text()
    with edited(school.folder / "authority.pem", hub.server.coordinator.authority, other):
        assert "TLS inspection" in failures(fedtutor)["TLS"]
    with edited(config, "answers.csv", "moved.csv"):
        assert "moved.csv" in failures(fedtutor)["data"]
    with edited(config, "port =", "prot = 1\nport ="):
        assert "did you mean 'port'" in fedtutor("site", "check", status=2)
    with edited(school.folder / "policy.toml", "# min_group", "min_grope"):
        assert "min_group" in failures(fedtutor)["policy"]

    def no_such_name(*_, **__):
        raise socket.gaierror

    ahead = SimpleNamespace(**vars(check.agent.time) | {"time": lambda: check.time.time() + 100})
    for subject, remedy, patch in [
        ("name lookup", "DNS", (socket, "getaddrinfo", no_such_name)),
        ("version", "install version", (check, "VERSION", "9.9.9")),
        ("clock", "time synchronisation", (check.agent, "time", ahead)),
    ]:
        with monkeypatch.context() as patched:
            patched.setattr(*patch)
            assert remedy in failures(fedtutor)[subject]


def test_check_compares_the_skills_with_the_latest_runs(hub, school, fedtutor):
    def trained_on(*skills, **problems):
        catalogue = Catalogue(skills={skill: {} for skill in skills}, problems=problems)
        blueprint = Blueprint(weights={}, counts=())
        with hub.store.transaction():  # The live runner must never see it open.
            run = hub.store.queue(load_settings())
            hub.store.end(run.id, "stopped", "")
            setup = Setup(
                run=run.id, settings=run.settings, catalogue=catalogue, blueprint=blueprint
            )
            hub.store.save_setup(setup, TrainingState(weights=b"", best_weights=b""))

    trained_on("Fractions")
    assert "'Fractions' where this site has 'k0'" in failures(fedtutor)["skills"]
    trained_on("Fractions", "k0", "k1")
    assert "2 of this site's 4 are among the federation's 3" in fedtutor("site", "check")
    trained_on("Fractions", p0=["Fractions"], p1=[])
    assert "curriculum has 1 of this site's 8 problems" in fedtutor("site", "check")


def test_a_school_connects_through_its_proxy(hub, fedtutor, monkeypatch):
    for name in "no_proxy", "NO_PROXY":
        monkeypatch.delenv(name, raising=False)
    fedtutor("server", "invite", "east")
    with relay(hub.server.config.port, proxy=True) as proxy:
        address = f"http://pupil:secret@127.0.0.1:{proxy.port}"
        fedtutor("site", "join", "east.invitation", "answers.csv", "--proxy", address)
        assert proxy.heads
        fedtutor("server", "approve", "east")
        report = fedtutor("site", "check")
        assert f"Through 127.0.0.1:{proxy.port}" in report and "secret" not in report
        for head in proxy.heads:
            assert head.startswith(f"CONNECT {hub.server.coordinator.address} ")
            assert "Basic cHVwaWw6c2VjcmV0" in head
        proxy.status = "403 Forbidden"
        assert "403 Forbidden" in failures(fedtutor)["proxy"]


def test_a_school_that_began_alone_joins_with_its_files_links_and_key(hub, fedtutor, tmp_path):
    with opened_school(tmp_path / "fedtutor-site") as school:
        teacher, home = school.colleague("Kim", "7A"), SiteHome(school.folder)
        teacher.put("week 1.csv", book(*(f"Pupil {n},1,0,{n % 2}" for n in range(12))))
        assert "no federation" in fedtutor("site", "check", status=2)
        fedtutor("server", "invite", "late", "--out", "invitation")
        assert home.fingerprint in fedtutor("site", "join", "invitation")
        checked = fedtutor("site", "check", "--json", status=1)  # It is not approved yet.
        assert "36 answers of 12 students" in checked
        fedtutor("server", "approve", "late")
        hub.sites["late"] = SiteHome(home.folder)
        hub.start("late")
        try:
            hub.wait_until(lambda: "ready to train" in hub.log("late"))
            until(lambda: "It is connected now" in text_of(school.get("school")))
            assert (
                "late has joined" in (said := text_of(school.get("school"))) and "approved" in said
            )
        finally:
            hub.stop("late")
        assert len(teacher.students()) == len(load_attempts(home).ids("student")) == 12


def test_a_folder_has_one_coordinator(hub):
    second = LocalFederation(hub.folder, {})
    second.start(COORDINATOR)
    assert second.processes[COORDINATOR].wait(120) == 1
    assert "already running" in hub.log(COORDINATOR)
    second.close()
    assert (hub.server.folder / "alive").exists()


def served_certificate(port):
    try:
        return ssl.get_server_certificate(("127.0.0.1", port), timeout=10)
    except OSError:
        return None


def test_an_institutions_certificate_is_renewed_while_the_coordinator_runs(
    fedtutor, tmp_path, monkeypatch
):
    monkeypatch.setenv("FEDTUTOR_SERVER_DIR", str(tmp_path / "server"))
    tls, port = institution_certificate(tmp_path / "issued"), free_port()
    files = "--certificate", tls.certificate, "--key", tls.key
    fedtutor("server", "init", "localhost", "--port", port, *files, "--authority", tls.authority)
    fedtutor("server", "invite", "north")
    assert "ask if the coordinator is running" in fedtutor(
        "site", "join", "north.invitation", "answers.csv", status=1
    )
    with LocalFederation(tmp_path, {}) as federation:
        fedtutor("site", "join", "north.invitation", "answers.csv")
        fedtutor("server", "approve", "north")
        before = served_certificate(port)
        institution_certificate(tmp_path / "issued")
        assert "authority has changed" not in fedtutor("server", "renew", *files)
        federation.wait_until(lambda: served_certificate(port) not in (None, before))
        home = SiteHome(tmp_path / "fedtutor-site")
        federation.wait_until(lambda: not any(finding.remedy for finding in check.check(home)))
