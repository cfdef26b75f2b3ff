"""The manual's commands, as typed but for the host and ports. test_guide.py has Docker's."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from fedtutor_client.data import generate
from fedtutor_client.data.exports.writing import write
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.runtime.addresses import free_port
from tests.support.manual import blocks
from tests.support.network import wait_for

pytestmark = pytest.mark.slow
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


def typed(commands, folder, **variables):
    done = subprocess.run(
        ["bash", "-ec", commands],
        cwd=folder,
        env=ENVIRONMENT | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, f"{commands}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def run_python(page, folder):
    return typed('python -c "$PROGRAM"', folder, PROGRAM=blocks(page, "python")[0])


def lines(page, section=None):
    found = "".join(blocks(page, section=section)).replace("\\\n", "").splitlines()
    return [line.partition(" #")[0].strip() for line in found]


@pytest.fixture
def left_running():
    """Starts a command that never ends, and waits until it has said `words`."""
    with ExitStack() as stack:

        def start(line, folder, words):
            log = folder / f"{line.split()[2]}.log"
            output = stack.enter_context(log.open("w"))
            process = stack.enter_context(
                subprocess.Popen(
                    line.split(), cwd=folder, env=ENVIRONMENT, stdout=output, stderr=output
                )
            )
            stack.callback(process.terminate)
            wait_for(lambda: process.poll() is not None or words in log.read_text())
            assert words in log.read_text()

        yield start


def test_data_formats(tmp_path):
    said = typed("".join(blocks("data.md")), tmp_path)
    assert blocks("data.md", "text")[0] in said and "site-2" in said
    assert "generated" in run_python("data.md", tmp_path)


def test_experiments(tmp_path):
    said = typed("".join(blocks("models.md", section="Experiments")), tmp_path)
    assert [Path(page).exists() for page in re.findall(r"Report: (.+)", said)] == [True, True]
    assert 0.5 < float(run_python("models.md", tmp_path).split()[0]) < 1


def test_coordinating_joining_and_teaching(tmp_path, left_running):
    init, start, invite, approve, train, export = lines("coordinating.md", "With pip")
    join, check, take_part = lines("joining.md", "With pip")
    typed(init.replace("hub.example.org", f"127.0.0.1 --port {free_port()}"), tmp_path)
    left_running(f"{start} --dashboard-port 0", tmp_path, "Dashboard:")
    exports = generate.schools(3, students=40).sites.values()
    for name, attempts in zip(["north", "east", "south"], exports, strict=True):
        school = tmp_path / name
        write(attempts, school / "answers.csv")
        typed(invite.replace("north", name), tmp_path)
        shutil.move(tmp_path / f"{name}.invitation", school)
        joined = typed(join.replace("north", name), school)
        fingerprint = re.search(r"Fingerprint: (\S+)", joined)[1]
        typed(approve.replace("north", name).replace(approve.split()[-1], fingerprint), tmp_path)
        assert "FAIL" not in typed(check, school)
        left_running(take_part, school, "ready to train")
    assert "secure aggregation on" in typed(train, tmp_path)
    assert ModelFile.load(tmp_path / typed(export, tmp_path).strip()).info.round > 0

    shutil.copy(school / "answers.csv", school / "export.csv")
    for line in lines("teaching.md"):
        assert typed(line, school)
    assert typed("fedtutor report fedtutor-site/model.safetensors export.csv", school)
    port, (serve, teachers_token, *requests) = str(free_port()), blocks("serving.md")
    left_running(f"{serve.strip()} --port {port}", school, "Serving the model")
    assert typed(teachers_token, school)
    script = "".join(requests).replace("8470", port).replace("curl ", "curl -fsS -w '\\n' ")
    recorded, steps, batch, erased = map(
        json.loads, filter(None, typed(script, school, no_proxy="*").splitlines())
    )
    assert (recorded, len(steps), batch) == ({"new": True}, 3, [recorded] * 2)
    assert erased == {"known": True}
    assert len(run_python("serving.md", school).splitlines()) == 3
    site_backup, server_backup = lines("backups.md")[:2]
    assert "Wrote" in typed(site_backup, school) and "Wrote" in typed(server_backup, tmp_path)
