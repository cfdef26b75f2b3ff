"""No accident puts a worse model in front of a teacher, and both sides are told of each one."""

import json
import re
import shutil
from contextlib import closing
from functools import cache, partial

import numpy as np
import pytest
from typer.testing import CliRunner

from fedtutor import cli
from fedtutor_client.data import generate
from fedtutor_client.data.split import Split
from fedtutor_client.folder import LAST_EXPORT_FILE, export_files
from fedtutor_client.privacy.audit import AuditLog
from fedtutor_client.scoring.judging import Judge
from fedtutor_client.training import screening
from fedtutor_client.training.stored_copies import rewrite_stored_copies
from fedtutor_common.errors import Fault
from fedtutor_common.protocol.between_runs import DataChecked, ModelReceipt, NewAnswersReply
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.protocol.transport import public_pem
from fedtutor_common.scoring.verdicts import Decision
from fedtutor_common.settings.loading import load_settings
from fedtutor_server.admin.membership import MemberStore
from fedtutor_server.jobs import control, runner
from tests.support.coordinated import (
    Coordinator,
    FolderLink,
    edited,
    multiply_updates,
    own_ids,
    shuffled_problems,
    swapped,
)

pytestmark = pytest.mark.slow

QUICK = {"rounds": 4, "finetune_epochs": 1, "tutor": {"hidden_size": 8, "steps": 16}}
FIRST = dict.fromkeys("abc", "1")
PRIVATE = "privacy.epsilon = 8.0"


@cache
def schools():
    return dict(zip("abcd", generate.schools(4, students=90).sites.values(), strict=True))


@pytest.fixture(scope="module", autouse=True)
def without_waiting():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "WAIT_FOR_ABSENT_SECONDS", 0)
        patch.setattr(export_files, "QUIET_SECONDS", 0)
        yield


@pytest.fixture(scope="module")
def trained(tmp_path_factory, without_waiting):
    link = FolderLink(tmp_path_factory.mktemp("trained"), {n: schools()[n] for n in "abc"})
    hub = Coordinator(link, **QUICK)
    assert hub.train().verdict.outcome == "better" and hub.in_use() == FIRST
    return link


@pytest.fixture
def hub(trained, tmp_path):
    """Three schools that use the model of run 1."""
    folder = shutil.copytree(trained.folder, tmp_path / "federation")
    return Coordinator(FolderLink(folder, dict(trained.data)), **QUICK)


def without_last(site, hundreds):
    """An export that differs a little from the first."""
    table = schools()[site]
    return table.where(np.arange(len(table.frame)) < len(table.frame) - 100 * hundreds)


def command(hub, folder, *words):
    with closing(MemberStore(hub.store.folder)) as members:
        for site, key in hub.link.keys.items():
            members.admit(site, public_pem(key))
    arguments = [*words, "--dir", str(hub.link.folder / folder)]
    done = CliRunner().invoke(cli.build(), arguments, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.mark.parametrize(
    ("spoil", "first_export", "fault", "words"),
    [
        (swapped, False, Fault.EXPORT_CHANGED, "now have the other outcome"),
        (swapped, True, Fault.CONTRADICTS_MODEL, "right and wrong are swapped"),
        (shuffled_problems, True, Fault.CONTRADICTS_MODEL, "ids are shuffled"),
        (lambda a: a.where(a.frame.index < 1300), False, Fault.EXPORT_CUT_OFF, "the last one had"),
    ],
)
def test_a_school_with_a_bad_export_sits_out(hub, spoil, first_export, fault, words):
    if first_export:
        (hub.link.folder / "c" / LAST_EXPORT_FILE).unlink()
    hub.link.export("c", spoil(schools()["c"]))
    run = hub.train(rounds=1)
    assert (run.sat_out, run.trainers) == ({"c": fault}, ("a", "b"))
    assert (run.verdict.outcome, hub.in_use()) == ("worse", FIRST)
    assert f"c sits out: it {fault.explanation}" in command(hub, "server", "run", "status")
    assert words in command(hub, "c", "site", "models")
    assert "check of the data: " + fault.replace("_", " ") in command(
        hub, "c", "site", "audit", "--run", "2"
    )


def test_a_week_of_swapped_answers_is_found_among_a_term_of_good_ones(hub):
    term, week = schools()["c"], swapped(schools()["d"])
    week = week.where(week.frame["student"].cat.codes.to_numpy() < 15)
    path = hub.link.folder / "c" / "export.csv"
    hub.link.export("c", week)
    added = path.read_text().partition("\n")[2]
    hub.link.export("c", term)
    path.write_text(path.read_text() + added)
    assert hub.train(rounds=1).sat_out == {"c": Fault.CONTRADICTS_MODEL}
    assert "this school's new answers" in command(hub, "c", "site", "models")


@pytest.mark.parametrize(
    ("spoil", "sat_out"), [(swapped, {"c": Fault.CONTRADICTS_MODEL}), (shuffled_problems, {})]
)
def test_a_school_can_accept_any_export_but_one_with_swapped_outcomes(hub, spoil, sat_out):
    hub.link.export("c", spoil(schools()["c"]))
    assert "Accepted" in command(hub, "c", "site", "accept")
    assert hub.train(rounds=1).sat_out == sat_out
    assert ("withdraw that model" in command(hub, "c", "site", "models")) == bool(sat_out)


def test_swapped_outcomes_that_get_past_the_checks_reach_no_other_school(hub, monkeypatch):
    monkeypatch.setattr(screening, "contradiction", lambda *_, **__: None)
    hub.link.export("c", swapped(schools()["c"]))
    command(hub, "c", "site", "accept")
    run = hub.train()
    assert (run.sat_out, run.verdict.outcome, hub.in_use()) == ({}, "worse", FIRST)


@pytest.mark.parametrize("checked", [True, False])
def test_an_update_times_100_is_kept_back_or_else_undone(hub, checked):
    multiply_updates(hub.link.sites["c"], 100, checked=checked)
    run = hub.train()
    assert hub.in_use() == FIRST or (checked and run.verdict.outcome != "worse")
    if checked:
        assert run.sat_out == {"c": Fault.HUGE_UPDATE}
        assert "would have wrecked the model" in command(hub, "c", "site", "models")
    else:
        assert "had to be undone" in command(hub, "server", "run", "status")
        assert "had to be undone" in command(hub, "a", "site", "models")


def test_a_run_that_is_stopped_early_or_of_a_worse_kind_is_not_adopted(hub):
    run = hub.queue(rounds=30, learning_rate=0.001)
    hub.until(run, lambda run: run.round == 1)
    control.stop(hub.store)
    assert "cut short" in hub.until(run).verdict.reason
    eligible = {"min_student_answers": 1, "min_skill_answers": 1}
    assert hub.train(model="recommender", recommender=eligible).verdict.outcome == "worse"
    assert (hub.store.current().name, hub.in_use()) == ("1", FIRST)
    assert command(hub, "a", "site", "promote", "2") == "The model of run 2 is in use.\n"
    assert command(hub, "a", "site", "rollback") == "The model of run 1 is in use.\n"


def test_a_school_is_not_served_a_model_that_knows_none_of_its_skills(hub):
    hub.link.approve("d", own_ids(schools()["d"]))
    hub.runner.work()
    assert hub.store.current().receipts["d"] == Decision.HELD_BACK and hub.in_use() == FIRST
    assert "d held it back" in command(hub, "server", "run", "status")
    assert "question or skill of 0%" in command(hub, "d", "site", "models")
    run = hub.train("1")
    assert (run.carried.new_skills, run.carried.new_problems, run.taken_by) == (
        14,
        168,
        tuple("abcd"),
    )
    assert "from run 1, with 14 new skills" in command(hub, "server", "run", "status")

    # Run 1 stands for a later one that the others adopt while d is away.
    first = hub.store.find("1")
    judge = Judge("d", hub.link.data["d"], Split())
    candidate, in_use = (ModelFile.load(hub.store.model_path(each.id)) for each in (first, run))
    assert not judge.decide(candidate, in_use, verdict=first.verdict, took_part=False)[0]


def test_a_school_with_no_answers_gets_the_model_on_approval_and_raises_no_quorum(hub):
    for site in "def":
        hub.link.approve(site, None)
    hub.runner.work()
    assert hub.in_use() == dict.fromkeys("abcdef", "1")
    stored = ModelFile.load(hub.link.folder / "d" / "model.safetensors")
    assert (stored.info.site, stored.info.name) == ("d", "1")
    assert stored.info.trained_at == pytest.approx(hub.store.current().started_at, abs=30)
    run = hub.train("1", rounds=1)
    assert run.sat_out == dict.fromkeys("def", Fault.NO_ANSWERS)
    assert run.taken_by == tuple("abcdef")


def test_a_withdrawal_reaches_a_school_that_was_away_and_one_that_promotes_by_hand_waits(hub):
    with (hub.link.folder / "b" / "site.toml").open("a") as config:
        config.write('promote = "by hand"\n')
    run = hub.train("1", rounds=1)
    assert run.receipts["b"] == Decision.AWAITING_PROMOTION
    assert hub.in_use() == {"a": "2", "b": "1", "c": "2"}
    assert "2 of 3 schools use it" in command(hub, "server", "run", "list")
    hub.link.offline = {"c"}
    command(hub, "server", "run", "withdraw")
    hub.runner.work()
    assert hub.in_use() == FIRST | {"c": "2"}
    hub.restart()
    hub.link.offline = set()
    hub.runner.work()
    assert hub.in_use() == FIRST
    states = json.loads(command(hub, "c", "site", "models", "--json"))["models"]
    assert [each["state"] for each in states] == ["in use", "withdrawn"]


def test_a_run_keeps_its_snapshot_across_a_restart_unless_a_student_is_erased(hub):
    run = hub.queue()
    hub.until(run, lambda run: run.round == 1)
    hub.link.export("a", schools()["d"])
    hub.link.restart("a")
    hub.restart()
    hub.until(run)
    np.testing.assert_equal(hub.weights(run), hub.weights(hub.store.find("1").id))

    run, gone = hub.queue(), schools()["b"].ids("student")[0]
    hub.until(run, lambda run: run.round == 1)
    rewrite_stored_copies(
        hub.link.folder / "b",
        model=lambda model: model,
        attempts=lambda table: table.where((table.frame["student"] != gone).to_numpy()),
    )
    hub.until(run, lambda run: run.round == 2)
    assert len(hub.link.sites["b"].trainer.cohort.records.students) == 89


def test_a_turn_is_skipped_until_a_school_has_new_answers(hub):
    def turn():
        hub.store.update_schedule(hub.store.schedule(), next_turn=0)
        hub.restart()
        assert hub.runner.work() and hub.store.next_turn() > 0
        return hub.store.next_run()

    control.schedule(
        hub.store, "week", None, lambda earlier: load_settings(None, earlier, rounds=1)
    )
    assert turn() is None and "no school had new answers" in command(
        hub, "server", "run", "schedule"
    )
    hub.link.export("c", swapped(schools()["c"]))
    assert turn() is None and "contradicts its last one" in command(hub, "server", "run", "list")
    hub.link.export("c", schools()["d"])
    run = hub.until(turn().id)
    assert (run.start_from, run.sat_out) == (hub.store.find("1").id, {})
    assert turn() is None


@pytest.mark.parametrize("export", ["swapped", "empty"])
def test_under_a_privacy_budget_no_check_or_decision_shows_outside(hub, export):
    tables = {"swapped": swapped(schools()["d"]), "empty": None}
    hub.link.approve("d", tables[export], PRIVATE)
    control.schedule(
        hub.store, "week", None, lambda earlier: load_settings(None, earlier, rounds=1)
    )
    hub.link.export("c", schools()["d"])
    hub.runner.work()
    run = hub.until(hub.store.next_run().id)
    assert (run.sat_out, run.trainers) == ({}, tuple("abcd"))
    assert hub.link.sent("d", NewAnswersReply) == [NewAnswersReply(has_new_answers=None)]
    assert hub.link.sent("d", DataChecked) == [DataChecked(sits_out=None)]
    assert hub.link.sent("d", ModelReceipt) == [ModelReceipt(decision=Decision.WITHHELD)] * 2
    refusals = [e.subject for e in AuditLog(hub.link.folder / "d").entries() if e.kind == "refusal"]
    assert refusals == ["needs_model"] * 2
    assert ("swapped" in command(hub, "d", "site", "models")) == (export == "swapped")


def test_of_three_schools_one_that_sits_out_or_is_away_costs_only_that_week(hub):
    def turn(week):
        hub.link.export("a", without_last("a", week))
        hub.store.update_schedule(hub.store.schedule(), next_turn=0)
        assert hub.runner.work()
        return hub.store.next_run().id

    hub.link.strict = True
    for site in "abc":
        hub.link.set_policy(site, "")
    one_round = partial(load_settings, None, rounds=1, exact=False)
    control.schedule(hub.store, "week", None, one_round)
    hub.link.export("c", swapped(schools()["c"]))
    assert hub.until(turn(1)).phase == "failed" and hub.in_use() == FIRST
    assert "c sits out: it has an export that contradicts" in command(
        hub, "server", "run", "status"
    )

    hub.link.export("c", schools()["c"])
    hub.link.offline = {"c"}
    run = hub.until(turn(2), lambda run: run.phase == "waiting")
    assert "c did not answer" in command(hub, "server", "run", "status")
    hub.link.offline = set()
    assert hub.until(run.id).trainers == tuple("abc") and hub.store.run(run.id).phase == "finished"


def test_a_new_years_export_of_the_same_size_trains_like_any_new_answers(hub):
    def moved(run):
        now, before = (hub.weights(each)["input.weight"] for each in (run.id, run.start_from))
        return np.linalg.norm(now - before)

    same_year = hub.train("1", rounds=1)
    for site, attempts in zip(
        "abc", generate.schools(3, students=90, seed=1).sites.values(), strict=True
    ):
        students = attempts.frame["student"].cat.rename_categories("new-{}".format)
        hub.link.export(site, edited(attempts, student=students))
    assert moved(hub.train("1", rounds=1)) > 0.5 * moved(same_year) > 0


def test_schools_with_no_question_in_common_get_verdicts_that_agree_with_their_figures(tmp_path):
    data = {name: own_ids(schools()[name], mark=name) for name in "abc"}
    hub = Coordinator(FolderLink(tmp_path, data, strict=True), exact=False, **QUICK)
    first, second = hub.train().verdict, hub.train("1").verdict
    new, earlier = re.search(r"log loss ([\d.]+) against ([\d.]+),", first.reason).groups()
    assert first.outcome == "better" and float(new) < float(earlier)
    assert second.outcome != "worse" and second.adopted
