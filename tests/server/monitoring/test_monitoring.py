"""The numbers and words that the coordinator serves, from a store filled by hand."""

import time
from contextlib import closing

import httpx
import pytest
from prometheus_client import CollectorRegistry

from fedtutor_common.errors import Fault, InputError
from fedtutor_common.scoring.verdicts import Decision
from fedtutor_server import monitoring
from fedtutor_server.jobs import control
from fedtutor_server.jobs.store import RunStore
from fedtutor_server.monitoring import views
from fedtutor_server.monitoring.collector import FederationCollector
from fedtutor_server.monitoring.state import StateReader
from fedtutor_server.training.results import SiteRound
from tests.support.recorded import Recorded, answered, scored


@pytest.fixture
def recorded(tmp_path):
    return Recorded(tmp_path)


@pytest.fixture
def watch(recorded):
    with closing(StateReader(recorded.folder)) as watch:
        yield watch


def samples(watch):
    registry = CollectorRegistry()
    registry.register(FederationCollector(watch))
    return {
        " ".join([sample.name.removeprefix("fedtutor_"), *sample.labels.values()]): sample.value
        for family in registry.collect()
        for sample in family.samples
    }


def overview(watch):
    with watch.read() as seen:
        return views.overview(seen, seen.active_run)


def test_metrics_add_up_over_runs_and_survive_a_restart(recorded, watch):
    assert samples(watch)["rounds_total"] == 0
    first = recorded.start()
    recorded.add_round(first, seconds=4, masking=0.5, north=answered(3))
    samples(watch)
    recorded.add_round(first, seconds=2, masking=0.25, west=SiteRound(fault=Fault.NOT_FINITE))
    recorded.finish(first, auc=0.75)
    assert samples(watch)["model_auc test"] == 0.75

    second = recorded.start(rounds=7)
    private = answered(0, auc=0.6, epsilon_spent=2, epsilon_limit=8)
    recorded.add_round(second, scored(0.7), seconds=2, masking=0, south=private)
    recorded.membership.record_presence(["north", "south"])
    found = samples(watch)
    expected = {
        "rounds_total": 3,
        "round_duration_seconds_bucket 2.5": 2,
        "round_duration_seconds_sum": 8,
        "round_stage_seconds_total training": 3 + 1 + 1,
        "round_stage_seconds_total masking": 0.75,
        "round_stage_seconds_total transport": 0.5 + 0.75 + 1,
        "runs finished": 1,
        "run_phase running": 1,
        "run_round": 1,
        "run_planned_rounds": 7,
        "model_auc validation": 0.7,
        "model_auc test": None,
        "constant_log_loss validation": 0.65,
        "site_up north": 1,
        "site_up west": 0,
        "site_rounds_total west": 2,
        "site_bytes_total north up": 120_000,
        "site_faults_total west not_finite": 1,
        "site_training_seconds north": 1,
        "site_training_seconds south": None,
        "site_validation_auc south": 0.6,
        "site_validation_auc north": None,
        "site_privacy_spent_epsilon south": 2,
        "site_privacy_limit_epsilon north": None,
    }
    assert {name: found.get(name) for name in expected} == expected
    with closing(StateReader(recorded.folder)) as restarted:
        assert samples(restarted) == found


def test_series_do_not_multiply_with_runs_and_leave_with_their_site(recorded, watch):
    def after_another_run():
        run = recorded.start()
        recorded.add_round(run)
        recorded.finish(run)
        return samples(watch).keys()

    assert after_another_run() == after_another_run()
    recorded.membership.revoke("west")
    assert not [name for name in samples(watch) if "west" in name]


def test_each_round_is_read_once_and_an_ended_run_never_again(recorded, watch, monkeypatch):
    read, rounds = [], RunStore.rounds

    def counted(*arguments, **options):
        found = rounds(*arguments, **options)
        read.extend(record.number for record in found)
        return found

    monkeypatch.setattr(RunStore, "rounds", counted)
    monkeypatch.setattr("fedtutor_server.jobs.store.ROUNDS_AT_ONCE", 2)
    run = recorded.start()
    for total in (5, 10):
        for _ in range(5):
            recorded.add_round(run)
        assert samples(watch)["rounds_total"] == total
    assert read == list(range(1, 11))
    recorded.finish(run)
    samples(watch)
    monkeypatch.setattr(RunStore, "runs", None)
    assert overview(watch)["run"]["phase"] == "finished"


def test_after_a_restart_an_ended_run_shows_the_same_without_its_rounds_being_read(
    recorded, watch, monkeypatch
):
    run, private = recorded.start(), answered(auc=0.6, epsilon_spent=2, epsilon_limit=8)
    for _ in range(12):
        recorded.add_round(run, north=private, west=SiteRound(fault=Fault.NO_CODE))
        samples(watch)
    recorded.store.end(run, "failed", "As recorded.")
    monkeypatch.setattr(RunStore, "rounds", lambda *_, **__: [])
    with closing(StateReader(recorded.folder)) as restarted:
        assert samples(restarted) == samples(watch)
        assert overview(restarted)["sites"] == overview(watch)["sites"]
        assert samples(restarted)["site_faults_total west no_code"] == 12


def test_the_current_model_its_uptake_and_who_sits_out_show(recorded, watch):
    first, second = recorded.start(), recorded.start()
    recorded.finish(first)
    recorded.store.update(first, receipts={"north": Decision.IN_USE, "south": Decision.HELD_BACK})
    recorded.finish(second, outcome="worse")
    recorded.store.update(second, sat_out={"west": Fault.CONTRADICTS_MODEL})
    seen = overview(watch)
    assert seen["run"]["headline"]["title"] == "The model was not adopted"
    assert [seen["model"][key] for key in ("name", "outcome", "taken_by")] == ["1", "better", 1]
    assert [site["state"] for site in seen["sites"]] == ["has_model", "online", "sits_out"]
    titles = [notice["title"] for notice in seen["notices"]]
    assert titles == ["west sits out", "south turned down run 1"]
    expected = {
        "current_model_run": 1,
        "current_model_verdict better": 1,
        "last_verdict worse": 1,
        "current_model_sites in_use": 1,
        "current_model_sites held_back": 1,
        "current_model_sites not_received": 1,
        "site_sitting_out west contradicts_model": 1,
    }
    assert samples(watch).items() >= expected.items()
    control.withdraw(recorded.store)
    assert overview(watch)["model"] is None and "current_model_run" not in samples(watch)


@pytest.mark.parametrize(
    ("curve", "title"),
    [
        ([(0.5, 0.7)], "Starting"),
        ([(0.5, 0.7), (0.6, 0.66)], "Learning"),
        ([(0.5, 0.7), *[(0.8, 0.5)] * 6], "Levelling off"),
        ([(0.5, 0.7), (0.8, 0.5), (0.77, 0.55)], "Getting worse"),
        ([(0.5, 0.7)] * 6, "No better than a constant guess"),
    ],
)
def test_the_headline(recorded, watch, curve, title):
    run = recorded.start()
    for auc, loss in curve:
        recorded.add_round(run, scored(auc, loss))
    assert overview(watch)["run"]["headline"]["title"] == title


def test_time_left_ignores_a_pause(recorded, watch):
    run, start = recorded.start(rounds=25), time.time() - 4000
    for offset in (0, 3, 6, 3600, 3603):
        recorded.add_round(run, ended_at=start + offset)
    assert overview(watch)["run"]["seconds_left"] == pytest.approx(20 * 3)


def test_a_score_comes_with_its_margin_and_one_that_is_too_uncertain_is_left_out(recorded, watch):
    run = recorded.start()
    for auc, margin in (0.75, 0.02), (0.9, 0.3), (0.76, 0.02):
        recorded.add_round(run, scored(auc).model_copy(update={"auc_margin": margin}))
    shown = overview(watch)["run"]
    assert (shown["best"]["auc"], shown["best"]["auc_margin"]) == (0.76, 0.02)
    assert shown["headline"]["title"] != "Getting worse"


def test_an_overdue_round_is_noticed(recorded, watch):
    run = recorded.start()
    recorded.store.update(run, created_at=1, started_at=1)
    recorded.add_round(run, seconds=60, ended_at=time.time() - 601)
    assert overview(watch)["notices"][0]["title"] == "No round has finished for 10 min"
    recorded.add_round(run, seconds=60, ended_at=time.time() - 70)
    assert overview(watch)["notices"] == []


def test_what_is_wrong_comes_worst_first(tmp_path):
    recorded = Recorded(tmp_path, "abcdefg", certificate_days=10)
    recorded.join("new")
    recorded.membership.record_presence("abc")
    refused, spent = SiteRound(fault=Fault.NO_CODE), answered(epsilon_spent=7.5, epsilon_limit=8)
    recorded.add_round(recorded.start(), a=refused, b=spent)
    with closing(StateReader(tmp_path)) as watch:
        assert [notice["title"] for notice in overview(watch)["notices"]] == [
            "a is left out",
            "The TLS certificate expires within 10 days",
            "d, e and 2 more sites are offline",
            "b will soon stop training",
            "new awaits approval",
        ]
        assert samples(watch)["site_blocked a no_code"] == 1


def test_a_runs_new_rows_and_its_model_are_served(recorded):
    run = recorded.start()
    for _ in range(3):
        recorded.add_round(run)
    with (
        monitoring.serving(recorded.folder, port=0) as link,
        httpx.Client(base_url=link.partition("?")[0], trust_env=False) as client,
    ):
        assert link.startswith("http://127.0.0.1:")
        assert client.get(link).status_code == 200
        added = client.get(f"api/runs/{run}/history?timings=2&scores=3").json()
        assert ([row["round"] for row in added["timings"]], added["scores"]) == ([3], [])
        assert client.get(f"api/runs/{run}/model").status_code == 404
        recorded.finish(run)
        assert client.get(f"api/runs/{run}/model").text == f"model of {run}"
        assert client.get("api/runs/other/model").status_code == 404


@pytest.mark.parametrize(("host", "open_metrics"), [("127.0.0.1", 200), ("0.0.0.0", 401)])
def test_each_token_opens_its_own_part(recorded, host, open_metrics):
    recorded.finish(run := recorded.start())
    with monitoring.serving(recorded.folder, host=host, port=0) as link:
        address, _, token = link.partition("?token=")
        tokens = monitoring.tokens(recorded.folder)
        assert token == tokens.dashboard

        def statuses(token):
            with httpx.Client(headers={"Authorization": f"Bearer {token}"}, trust_env=False) as one:
                paths = ("health", "metrics", "", "api/overview", f"api/runs/{run}/model")
                return [one.get(address + path).status_code for path in paths]

        assert statuses("none") == [200, open_metrics, 401, 401, 401]
        assert statuses(tokens.metrics) == [200, 200, 401, 401, 401]
        assert statuses(tokens.dashboard) == statuses(tokens.acting) == [200] * 5


def test_a_proxy_in_front_of_loopback_needs_the_token_too(recorded):
    with monitoring.serving(recorded.folder, port=0, public_url="https://watch.invalid/f") as link:
        token = monitoring.tokens(recorded.folder).dashboard
        assert link == f"https://watch.invalid/f/?token={token}"


def test_a_link_must_be_a_web_address(recorded):
    serving = monitoring.serving(recorded.folder, port=0, links={"Help": "javascript:void(0)"})
    with pytest.raises(InputError, match="not a web address"), serving:
        pass
