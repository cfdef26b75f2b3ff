"""`fedtutor demo` as a user runs it."""

import json
import os
import signal
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import psutil
import pytest

import fedtutor
from fedtutor.testing.course import edited, semesters
from fedtutor_client.data import generate
from fedtutor_client.data.exports.writing import write_sites
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_server.jobs.store import RunStore

pytestmark = pytest.mark.slow

FEDTUTOR = [sys.executable, "-m", "fedtutor"]


def command(*arguments, status=0):
    done = subprocess.run([*FEDTUTOR, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def processes_in(folder):
    """Every process that a command started there inherits its working directory."""
    return [
        p for p in psutil.process_iter(["cwd"]) if (p.info["cwd"] or "").startswith(str(folder))
    ]


def test_a_demo_and_a_simulation_give_the_same_model(tmp_path, monkeypatch):
    exports = list(write_sites(generate.schools(2, students=60).sites, tmp_path / "data").values())
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    (config := tmp_path / "run.toml").write_text("exact = true\nrounds = 3\nseed = 5\n")
    real = json.loads(command("demo", *exports, "--config", config, "--json").stdout)
    assert [process.pid for process in processes_in(tmp_path)] == [os.getpid()]
    simulated = fedtutor.simulate(*exports, config=config, out=tmp_path / "simulated")

    assert (real["rounds"], real["secure_aggregation"], real["constant"]["auc"]) == (3, True, 0.5)
    assert real["test"] == pytest.approx(simulated.as_json()["test"])
    assert real["test"]["auc"] > 0.6
    assert set(real["sites"]) == {path.stem for path in exports}
    ours = ModelFile.load(simulated.model_path)
    theirs = ModelFile.load(tmp_path / real["model_path"])
    assert ours.info.round == theirs.info.round > 0
    for name, weights in ours.weights.items():
        np.testing.assert_allclose(theirs.weights[name], weights, rtol=0, atol=1e-6)


def test_each_site_of_a_demo_keeps_its_language_and_one_without_code_is_named(tmp_path):
    java = semesters()["semester-1"]
    python = replace(edited(java, slice(None), code="def f(x):\n  return x"), language="python")
    sites = {"a": generate.schools(1, students=20).sites["alder"], "j": java, "p": python}
    given = *write_sites(sites, tmp_path / "data").values(), "--model", "code-dkt", "--rounds", 1
    (config := tmp_path / "run.toml").write_text("exact = true\nmin_sites = 2\n")
    given += "--config", config
    real = json.loads(command("demo", *given, "--out", tmp_path / "out", "--json").stdout)
    simulated = fedtutor.simulate(*given[1:3], model="code-dkt", rounds=1, exact=True)
    assert real["unparsed_programs"] == simulated.result.unparsed_programs < real["programs"]
    assert "a took no part" in real["note"]


def test_ctrl_c_leaves_no_process_behind_and_no_run_for_the_next_demo(tmp_path):
    arguments = ["demo", "--sites", "2", "--model", "dkt", "--rounds", "1000", "--out", "out"]
    demo = subprocess.Popen(
        [*FEDTUTOR, *arguments],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    said = ""
    while "round 1/" not in said:
        said += (line := demo.stderr.readline())
        assert line, said
    assert "generated" in said
    started = processes_in(tmp_path)
    assert len(started) >= 5
    os.killpg(demo.pid, signal.SIGINT)
    assert "Traceback" not in demo.communicate()[1]
    assert demo.returncode == 130
    assert psutil.wait_procs(started, timeout=30)[1] == []
    command("demo", "--sites", 2, "--rounds", 1, "--out", tmp_path / "out")
    with closing(RunStore(tmp_path / "out/server")) as store:
        assert [run.phase for run in store.runs()] == ["stopped", "finished"]


@pytest.mark.parametrize("name", ["demo", "simulate"])
def test_bad_input_gives_one_line_and_status_2(tmp_path, name):
    (tmp_path / "no-outcome.csv").write_text("student,skill\n1,a\n")
    (tmp_path / "run.toml").write_text("ronuds = 3\n")
    (tmp_path / "fine.csv").write_text("student,skill,correct\n1,a,1\n")
    (tmp_path / "five.toml").write_text("min_sites = 5\n")
    for arguments, cause in [
        ([tmp_path / "fine.csv", "--config", tmp_path / "five.toml"], "min_sites is 5"),
        ([tmp_path / "missing.csv"], "missing.csv"),
        ([tmp_path / "no-outcome.csv"], "correct"),
        ([tmp_path / "no-outcome.csv", "--config", tmp_path / "run.toml"], "'ronuds'"),
    ]:
        done = command(name, *arguments, "--out", tmp_path / "out", status=2)
        assert (done.stdout, done.stderr.count("\n")) == ("", 1)
        assert cause in done.stderr
