"""`fedtutor run`, on a coordinator's folder with no coordinator running."""

import gc
import json

import pytest
from typer.testing import CliRunner

from fedtutor import cli
from fedtutor_common.errors import InputError
from fedtutor_common.scoring.verdicts import Verdict
from fedtutor_server.admin.folder import ServerHome
from fedtutor_server.jobs.store import RunStore

pytestmark = pytest.mark.slow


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
    verdict = Verdict(outcome="better", adopted=True, reason="As recorded.")
    store.update(run_id, phase="finished", verdict=verdict)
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


def test_export_takes_the_current_model(store, tmp_path):
    trained = with_a_model(store)
    queued = json.loads(run("start", "--json"))["id"]
    assert (tmp_path / run("export").strip()).read_text() == trained
    with pytest.raises(InputError, match="has no model"):
        run("export", queued)
    with pytest.raises(InputError, match="no run 'nonsense'"):
        run("export", "nonsense")


def test_export_takes_a_runs_number_and_replaces_no_other_file(store, tmp_path):
    first, second = with_a_model(store), with_a_model(store)
    assert run("export", "1") == run("export", "1") == "run-1.safetensors\n"
    assert run("export", first) == "run-1.safetensors\n"
    with pytest.raises(InputError, match="exists"):
        run("export", "--out", "run-1.safetensors")
    assert (tmp_path / "run-1.safetensors").read_text() == first
    run("export", "--out", "run-1.safetensors", "--force")
    assert (tmp_path / "run-1.safetensors").read_text() == second


def test_a_withdrawal_makes_the_model_before_it_current(store):
    first, _ = with_a_model(store), with_a_model(store)
    assert "Run 1 is the current model" in run("withdraw")
    assert "Current model: run 1" in run("list") and "better (withdrawn)" in run("list")
    assert json.loads(run("status", first, "--json"))["current"]
    assert "no current model" in run("withdraw")
    with pytest.raises(InputError, match="no current model"):
        run("withdraw")


def test_a_schedule_takes_the_current_models_settings_and_can_be_shown_and_ended(store):
    with_a_model(store, "--model", "dkt", "--seed", "9")
    assert "every week on Sunday at 02:00" in run("schedule", "--every", "sun", "--at", "2:00")
    assert (store.schedule().settings.model, store.schedule().settings.seed) == ("dkt", 9)
    assert json.loads(run("schedule", "--json"))["schedule"]["next_turn"] == store.next_turn()
    with pytest.raises(InputError, match="how often"):
        run("schedule", "--rounds", "3")
    assert "Nothing is scheduled" in run("schedule", "--off")


def test_restoring_a_backup_does_not_undo_a_withdrawal(store, tmp_path):
    def server(*arguments):
        assert CliRunner().invoke(cli.build(), ["server", *arguments]).exit_code == 0

    with_a_model(store), with_a_model(store)
    server("backup", "backup.zip")
    run("withdraw")
    store.close()
    gc.collect()  # Closes the stores that the commands have left open.
    server("restore", "backup.zip")
    assert json.loads(run("list", "--json"))["current"] == "1"
