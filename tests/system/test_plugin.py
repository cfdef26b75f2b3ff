"""The example package, installed apart, as a stranger's model and strategy would be."""

import os
import subprocess
import sys

import pytest

from fedtutor.demo.federation import LocalFederation
from fedtutor_client.data import generate
from fedtutor_common.errors import Fault
from tests.support.federation import until
from tests.support.manual import ROOT

pytestmark = pytest.mark.slow
EXAMPLE = ROOT / "examples" / "plugin"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    target = tmp_path_factory.mktemp("plugin")
    install = ["uv", "pip", "install", "--quiet", "--no-build-isolation", "--target", target]
    subprocess.run(
        [sys.executable, "-m", *install, "--python", sys.executable, EXAMPLE], check=True
    )
    return target


def test_it_is_short_and_passes_the_suites(installed):
    files = [*EXAMPLE.glob("*.*"), *EXAMPLE.glob("fedtutor_example/*.py")]
    assert sum(len(path.read_text().splitlines()) for path in files if path.is_file()) < 100
    pytest_line = ["pytest", "-q", "-p", "no:cacheprovider", "--import-mode=importlib", EXAMPLE]
    environment = os.environ | {"PYTHONPATH": str(installed)}
    done = subprocess.run(
        [sys.executable, "-m", *pytest_line], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


def test_it_trains_at_the_schools_that_allow_it(installed, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(installed))

    def train(*policies):
        for home, policy in zip(federation.sites.values(), policies, strict=True):
            (home.folder / "policy.toml").write_text(policy)
        start = ["run", "start", "--model", "pfa", "--strategy", "fedclip"]
        command = [sys.executable, "-m", "fedtutor", *start, "--dir", federation.server.folder]
        subprocess.run(command, check=True)
        return until(federation, federation.store.runs()[-1].id)

    model, strategy = 'models = ["pfa"]\n', 'strategies = ["fedclip"]\n'
    with LocalFederation(tmp_path, generate.schools(3, students=100).sites) as federation:
        first, second, _ = federation.sites
        refused = train(strategy, model, model + strategy)
        assert refused.phase == "failed"
        assert refused.faults == {
            first: Fault.MODEL_NOT_ALLOWED,
            second: Fault.STRATEGY_NOT_ALLOWED,
        }
        assert f"{first} does not allow this model in its policy" in refused.status
        assert "add it to `models` in policy.toml" in federation.log(first)
        run = train(*[model + strategy] * 3)
    assert (run.phase, len(run.delivered)) == ("finished", 3)
    assert run.result.test.auc > 0.6
