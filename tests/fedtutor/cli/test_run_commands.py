"""`fedtutor run`, on a coordinator's folder with no coordinator running."""

import json

import pytest
from typer.testing import CliRunner

from fedtutor import cli
from fedtutor_common.errors import InputError
from fedtutor_server.admin.folder import ServerHome
from fedtutor_server.jobs.store import RunStore


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return RunStore(ServerHome.create(tmp_path / "fedtutor-server", "localhost", 9092).folder)


def run(*arguments):
    done = CliRunner().invoke(cli.build(), ["run", *arguments], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def with_a_model(store, *arguments):
    run_id = json.loads(run("start", "--json", *arguments))["id"]
    store.update(run_id, phase="finished")
    store.model_path(run_id).parent.mkdir(exist_ok=True)
    store.model_path(run_id).write_bytes(run_id.encode())
    return run_id


def test_runs_are_queued_listed_and_stopped_in_order(store):
    assert "No runs yet" in run("list")
    first = json.loads(run("start", "--model", "dkt", "--rounds", "7", "--json"))["id"]
    run("start")
    listed = json.loads(run("list", "--json"))["runs"]
    assert [(each["model"], each["phase"]) for each in listed] == [
        ("dkt", "queued"),
        ("tutor", "queued"),
    ]
    assert "queued, round 0/7" in run("status", first)
    run("stop")
    assert [each.stop_requested for each in store.runs()] == [True, False]


def test_a_run_from_another_inherits_its_settings(store):
    earlier = with_a_model(store, "--model", "dkt", "--seed", "9")
    run("start", "--from", earlier, "--rounds", "2")
    later = store.runs()[-1]
    assert later.start_from == earlier
    assert (later.settings.model, later.settings.seed, later.settings.rounds) == ("dkt", 9, 2)
    with pytest.raises(InputError, match="trained `dkt`"):
        run("start", "--from", earlier, "--model", "tutor")


def test_export_takes_the_latest_run_that_has_a_model(store, tmp_path):
    trained = with_a_model(store)
    queued = json.loads(run("start", "--json"))["id"]
    assert (tmp_path / run("export").strip()).read_text() == trained
    with pytest.raises(InputError, match="has no model"):
        run("export", queued)
    with pytest.raises(InputError, match="no run 'nonsense'"):
        run("export", "nonsense")
