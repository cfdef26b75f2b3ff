"""The model card, the school's report and a student's data, after a run on generated schools."""

import html
import json
import re
import shutil
from collections import Counter
from contextlib import closing
from dataclasses import replace
from functools import cache

import pytest
from typer.testing import CliRunner

from fedtutor import cli
from fedtutor.comparison.school_report import school_report
from fedtutor_client.answers.types import Answer
from fedtutor_client.data import generate
from fedtutor_client.data.split import Role, stable_hash
from fedtutor_client.folder import MODEL_FILE, SiteHome, export_files
from fedtutor_client.privacy.audit import AuditLog, ProtectionLabel
from fedtutor_client.privacy.audit_summary import CONTENT_DESCRIPTIONS, SentOfKind
from fedtutor_client.tutoring.school import School
from fedtutor_common.errors import Fault, InputError
from fedtutor_common.scoring.fairness import MEASURES, GroupEstimate, GroupFigures
from fedtutor_server import monitoring
from fedtutor_server.jobs import runner
from fedtutor_server.monitoring.card import model_card
from tests.support.browser import opened
from tests.support.coordinated import Coordinator, FolderLink, edited

pytestmark = pytest.mark.slow

MARKUP = "<img src=x>"


@cache
def schools():
    def grouped(attempts):
        group = attempts.frame["student"].map(lambda s: ("day", MARKUP)[stable_hash(s) % 7 < 3])
        return edited(attempts, group=group.astype(str).astype("category"))

    return dict(
        zip("abc", map(grouped, generate.schools(3, students=150).sites.values()), strict=True)
    )


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "WAIT_FOR_ABSENT_SECONDS", 0)
        patch.setattr(export_files, "QUIET_SECONDS", 0)
        link = FolderLink(tmp_path_factory.mktemp("trained"), dict(schools()), strict=True)
        hub = Coordinator(link, rounds=3, exact=False, groups=("day", MARKUP))
        assert hub.train().verdict.adopted
        yield hub


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(folder, *words):
    arguments = [*map(str, words), "--dir", str(folder)]
    return CliRunner().invoke(cli.build(), arguments, catch_exceptions=False).stdout.strip()


def text_of(path):
    assert "<img" not in path.read_text()
    return html.unescape(re.sub(r"<[^>]+>", " ", path.read_text().partition("<body>")[2]))


def test_the_card_states_the_runs_own_figures(hub, tmp_path):
    run = hub.store.current()
    text = text_of(tmp_path / command(hub.store.folder, "run", "card"))
    assert "Of 3 schools that received it, 3 said that they use it" in text
    assert f"{run.result.test.auc:.1%}" in text and f"{run.result.test.predictions:,}" in text
    assert f"knows {len(hub.store.catalogue(run.id).problems)} questions" in text
    trained_on = sum(site.trainer.examples.size(Role.TRAIN) for site in hub.link.sites.values())
    assert f"It learned from {trained_on:,} results of students' work at 3 schools" in text
    assert "Totals were blurred" in text and MARKUP in text

    unmasked = run.settings.changed(secure_aggregation=False)
    old = run.model_copy(
        update={"withdrawn": True, "basis": None, "result": None, "settings": unmasked}
    )
    page = model_card(old, None).html()
    assert "has withdrawn" in page and "not blurred" in page and "Masking was off" in page
    with pytest.raises(InputError, match="no model card"):
        model_card(run.model_copy(update={"phase": "running"}), None)


def test_the_report_accounts_for_every_message_and_sends_none(hub, tmp_path):
    folder = hub.link.folder / "a"
    with closing(AuditLog(folder)) as audit_log:
        entries = list(audit_log.entries())
        found = json.loads(command(folder, "site", "report", "--out", "r.html", "--json"))
        assert list(audit_log.entries()) == entries
    assert (found["messages"], found["bytes"]) == (len(entries), sum(e.bytes for e in entries))
    assert found["left"]["learning"]["protections"] == {"masked": 3}
    assert found["left"]["groups"]["protections"] == {"masked, shared noise": 1}
    compared = json.loads(command(folder, "site", "compare", "--out", "compared", "--json"))
    assert found["gain"]["gain"]["auc"] == pytest.approx(compared["gain"]["test"]["auc"])
    text = text_of(tmp_path / "r.html")
    assert "hub:9092" in text and "2 other schools: b and c" in text and MARKUP in text
    assert f"{compared['alone']['test']['auc']:.1%}" in text and "too few to tell" in text
    assert not re.search("tensor|tally|log loss|alder-", text)


def test_a_school_that_has_sent_nothing_gets_a_report_that_says_so(tmp_path):
    (tmp_path / "site.toml").write_text('name = "new"\nhost = "hub"\nport = 1\n')
    text = text_of(tmp_path / command(tmp_path, "site", "report"))
    assert "Nothing has left the school" in text and "no model in use" in text
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(InputError, match="--force"):
        command(tmp_path, "site", "report", "--out", "notes")


def test_each_document_fits_two_pages_at_its_longest(hub, tmp_path):
    names = tuple(
        f"The {number}th Community Secondary School of the Valley" for number in range(500)
    )
    figures = dict.fromkeys(MEASURES, GroupEstimate(value=0.15, low=0.11, high=0.22, noise=0))
    differs = dict.fromkeys(MEASURES, "lower")
    groups = tuple(
        GroupFigures(name=f"Speaks language {n} at home", students=1234, differs=differs, **figures)
        for n in range(32)
    )
    run, made = hub.store.current(), school_report(SiteHome(hub.link.folder / "a"))
    private = run.result.sites["a"].model_copy(update={"epsilon_spent": 3.0})
    longest = {
        "phase": "stopped",
        "note": "The data is generated: no school or student in it is real.",
        "trainers": names,
        "sat_out": dict.fromkeys(names, Fault.BAD_DATA),
        "verdict": run.verdict.model_copy(
            update={"new": run.result.test, "earlier": run.result.test}
        ),
        "result": run.result.model_copy(update={"groups": groups, "sites": {"a": private}}),
    }
    labels = {"masked, shared noise": 1000, "masked, noised": 1000, "unmasked": 10}
    sent = SentOfKind(0, 1e9, Counter({ProtectionLabel(name): n for name, n in labels.items()}))
    left = replace(
        made.left, kinds=dict.fromkeys(CONTENT_DESCRIPTIONS, sent), peers=set(names), budget=(3, 8)
    )
    documents = (
        model_card(run.model_copy(update=longest), run),
        replace(made, left=left, groups=groups).document(),
    )

    with monitoring.serving(hub.store.folder, port=0) as link, opened(link) as page:
        page.get_by_role("link", name="Model card").click()
        assert page.get_by_role("heading", level=1).inner_text() == "Model card: run 1"
        for document in documents:
            page.goto("about:blank")
            page.set_content(document.html())
            for paper in "A4", "Letter":
                pages = len(re.findall(rb"/Type /Page\b", page.pdf(format=paper)))
                assert pages == 2, (document.title, paper)


def test_a_students_data_has_all_of_theirs_and_nobody_elses(hub, tmp_path):
    folder = shutil.copytree(hub.link.folder / "a", tmp_path / "site")
    frame = schools()["a"].frame
    student, other, *_ = schools()["a"].ids("student")
    own = frame[frame["student"] == student]
    with School.open(folder / MODEL_FILE, folder / "export.csv") as school:
        for number in "12":
            school.record(Answer(id=number, student=student, problem="new", correct=True))
        school.delete_answer(student, "2")
        school.erase(other)
    (tmp_path / "roster.csv").write_text(
        f"student_id,name\n{student},First Pupil\nx,Second Pupil\n"
    )

    path = tmp_path / command(folder, "site", "export", student, "--roster", "roster.csv")
    held = json.loads(path.read_text())
    assert [answer["correct"] for answer in held["answers"]] == [*own["correct"], True]
    assert (held["names"], held["groups"]) == (["First Pupil"], [own["group"].iloc[0]])
    assert [answer["id"] for answer in held["answers_as_a_platform_sent_them"]] == ["1", "2"]
    assert held["corrections"][0]["deleted"] and held["estimates"]["mastery"]
    assert [each["student"] for each in held["estimates"]["attention"]] == [student]
    assert set(re.findall(r"alder-\d+|Second", path.read_text())) == {student}
    assert path.stat().st_mode & 0o077 == 0
    (folder / MODEL_FILE).unlink()
    command(folder, "site", "export", student, "--force")
    assert json.loads(path.read_text())["answers"] == held["answers"]
    for unknown, cause in (other, "was erased"), ("../nobody", "holds nothing under"):
        with pytest.raises(InputError, match=cause):
            command(folder, "site", "export", unknown)
