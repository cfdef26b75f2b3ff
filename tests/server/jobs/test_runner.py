"""The queue of runs, against real gates behind a link in memory."""

import numpy as np
import pytest

from fedtutor_client.privacy.audit import AuditLog
from fedtutor_common.errors import Fault
from fedtutor_common.protocol.transport import fingerprint, public_pem
from fedtutor_common.protocol.wire import ReplyEnvelope, SiteRefusal
from fedtutor_server.aggregation.link import LinkError
from fedtutor_server.jobs import runner as running
from fedtutor_server.monitoring.acts import Acts
from tests.support.coordinated import Coordinator
from tests.support.gated import MemoryLink, answers

pytestmark = pytest.mark.slow


def refuse(hub, sites, fault):
    refusal = ReplyEnvelope(body=SiteRefusal(fault=fault)).to_bytes()
    hub.link.tamper = lambda site, kind, reply: (
        refusal if site in sites and kind == "contribute" else reply
    )


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr(running, "WAIT_FOR_ABSENT_SECONDS", 0)
    link = MemoryLink(tmp_path, {name: answers(30, seed=seed) for seed, name in enumerate("abc")})
    return Coordinator(link, model="dkt", rounds=3, patience=0, tracing={"hidden_size": 4})


def test_a_restart_after_every_step_changes_nothing(hub):
    calm, shaken = hub.queue(strategy="fedadam"), hub.queue(strategy="fedadam")
    assert hub.until(calm).delivered == ("a", "b", "c")
    assert hub.store.run(shaken).phase == "queued"
    while hub.runner.work():
        hub.restart()
    assert hub.store.run(shaken).result.test == hub.store.run(calm).result.test
    np.testing.assert_equal(hub.weights(shaken), hub.weights(calm))


def test_runs_queued_within_a_second_have_ids_in_order(hub):
    queued = [hub.queue() for _ in range(8)]
    assert queued == sorted(queued)


def test_a_run_gives_every_member_time_to_connect(hub, monkeypatch):
    monkeypatch.setattr(running, "WAIT_FOR_ABSENT_SECONDS", 600)
    hub.link.offline = {"c"}
    run = hub.queue(rounds=1)
    assert not hub.runner.work()
    assert hub.store.run(run).status.startswith("Waiting for c to connect")
    hub.link.offline = set()
    hub.until(run)
    assert hub.store.rounds(run)[0].sites.keys() == {"a", "b", "c"}


def test_without_a_quorum_a_run_waits_and_says_for_whom(hub):
    run = hub.queue()
    hub.until(run, lambda run: run.round == 1)
    hub.link.offline = {"b", "c"}
    waiting = hub.until(run, lambda run: run.phase == "waiting")
    assert waiting.faults == {"b": Fault.NO_REPLY, "c": Fault.NO_REPLY}
    assert "needs 2" in waiting.status and "b did not answer" in waiting.status
    hub.link.offline = set()
    finished = hub.until(run)
    assert (finished.phase, finished.round, finished.faults) == ("finished", 3, {})


def test_a_site_that_missed_the_end_gets_the_model_while_a_later_run_goes_on(hub):
    hub.link.offline = {"c"}
    first = hub.until(hub.queue(rounds=1))
    assert first.delivered == ("a", "b")
    later = hub.queue()
    hub.until(later, lambda run: run.round == 1)
    hub.restart()
    hub.link.offline = set()
    hub.runner.work()
    assert hub.holds("c", first.id) and hub.store.run(first.id).delivered == ("a", "b", "c")
    assert hub.until(later).delivered == ("a", "b", "c")


def test_a_stopped_run_validates_its_last_round_and_keeps_its_best_model(hub):
    run = hub.queue(rounds=50)
    hub.until(run, lambda run: run.round == 2)
    hub.store.update(run, stop_requested=True)
    stopped = hub.until(run)
    assert (stopped.phase, stopped.round, stopped.result.rounds) == ("stopped", 2, 2)
    assert [scored.round for scored in hub.store.validations(run)] == [0, 1, 2]
    assert hub.holds("a", run)


def test_a_run_stops_even_with_every_site_away_and_delivers_later(hub):
    run = hub.queue(rounds=50)
    hub.until(run, lambda run: run.round == 1)
    hub.link.offline = set("abc")
    hub.store.update(run, stop_requested=True)
    stopped = hub.until(run)
    assert (stopped.phase, stopped.best_round, stopped.result) == ("stopped", 1, None)
    hub.link.offline = set()
    assert hub.until(run, lambda run: run.delivered).delivered == ("a", "b", "c")


def test_a_queued_run_stops_without_waiting_for_its_turn(hub):
    first, second = hub.queue(), hub.queue()
    hub.until(first, lambda run: run.round == 1)
    hub.store.update(second, stop_requested=True)
    assert hub.until(second).phase == "stopped"
    assert hub.store.run(first).round == 1 and not hub.store.model_path(second).exists()


def test_a_run_starts_from_an_earlier_runs_model(hub):
    first = hub.until(hub.queue(rounds=2))
    second = hub.until(hub.queue(first.id, rounds=1))
    best = hub.store.validations(first.id)[first.best_round].metrics
    assert hub.store.validations(second.id)[0].metrics == best


def test_lasting_refusals_fail_a_run_only_when_they_rule_out_the_quorum(hub):
    hub.link.set_policy("a", 'models = ["tutor"]')
    assert hub.until(hub.queue(rounds=1)).phase == "finished"
    hub.link.set_policy("b", 'models = ["tutor"]')
    failed = hub.until(hub.queue())
    assert failed.phase == "failed" and "b does not allow this model" in failed.status


def test_a_school_that_refuses_does_not_raise_the_threshold_for_the_others(hub):
    hub.link.set_policy("c", 'models = ["tutor"]\nmin_sites = 3')
    run = hub.until(hub.queue())
    assert (run.phase, run.delivered) == ("finished", ("a", "b"))
    assert {r.sites["c"].fault for r in hub.store.rounds(run.id)} == {Fault.MODEL_NOT_ALLOWED}
    assert hub.link.kinds.count("contribute") == 7  # Six sums, of which the first is repeated.
    refusals = [e for e in AuditLog(hub.link.folder / "c").entries() if e.kind == "refusal"]
    assert {entry.run for entry in refusals} == {run.id}


def test_a_new_school_that_the_others_have_not_pinned_is_left_out_until_they_do(hub):
    def pin(sites):
        peers = [fingerprint(public_pem(hub.link.keys[site])) for site in sites]
        for site in "ab":
            hub.link.set_policy(site, f"peers = {peers}")

    pin("ab")
    hub.link.offline, run = {"c"}, hub.queue()
    hub.until(run, lambda run: run.round == 1)
    hub.link.offline = set()
    hub.until(run, lambda run: run.round == 2)
    pin("abc")
    assert hub.until(run).phase == "finished"
    assert [r.sites["c"].fault for r in hub.store.rounds(run, after=1)] == [Fault.NOT_PINNED, None]


def test_a_lost_policy_file_is_not_the_default_policy_and_the_run_waits_for_it(hub):
    run = hub.queue(min_sites=3)
    hub.until(run, lambda run: run.round == 1)
    (hub.link.folder / "a" / "policy.toml").unlink()
    assert hub.until(run, lambda run: run.phase == "waiting").faults == {"a": Fault.BAD_POLICY}
    hub.link.set_policy("a", "")
    assert hub.until(run).phase == "finished"


def test_a_run_that_fails_midway_can_still_be_exported(hub):
    run = hub.queue(rounds=9)
    hub.until(run, lambda run: run.best_round > 0)
    refuse(hub, "ab", Fault.BAD_DATA)
    assert hub.until(run).phase == "failed"
    assert hub.weights(run) and not hub.holds("c", run)


def test_spent_budgets_end_a_run_with_its_best_model(hub):
    run = hub.queue(rounds=9)
    hub.until(run, lambda run: run.round == 2)
    refuse(hub, "ab", Fault.BUDGET_SPENT)
    ended = hub.until(run, lambda run: run.delivered)
    assert (ended.phase, ended.round) == ("finished", 2)
    assert "privacy budgets are spent" in ended.status and hub.holds("a", run)


def test_a_broken_transport_does_not_fail_the_run(hub):
    def broken(*_):
        raise LinkError

    run, hub.link.tamper = hub.queue(), broken
    with pytest.raises(LinkError):
        hub.runner.work()
    assert hub.store.run(run).phase == "running"


def test_a_run_with_no_school_approved_says_that_three_are_needed(tmp_path):
    hub = Coordinator(MemoryLink(tmp_path, {}))
    assert "needs 3" in hub.until(hub.queue(), lambda run: run.phase == "waiting").status


def test_a_run_can_be_withdrawn_with_its_evidence(hub):
    run = hub.train(model="tutor", tracing=None, exact=False, rounds=1)
    assert hub.store.ledger().counted() == [f"{run.id}/sync-0"]
    Acts(hub.store.folder, "a test").withdraw(run.name, evidence=True)
    assert hub.store.ledger().counted() == []
