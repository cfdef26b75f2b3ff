"""The Docker sections of docs/coordinating.md and docs/joining.md, word for word."""

import json
import os
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from fedtutor_client.data import generate
from fedtutor_client.data.exports.writing import write
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.runtime.addresses import free_port
from tests.support.containers import engine, project
from tests.support.manual import ROOT, blocks
from tests.support.network import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.containers, pytest.mark.timeout(1800)]


def steps(page):
    """Each block of commands. The first block's `export` holds for the later ones."""
    first, *rest = blocks(page, section="With Docker")
    return [first, *(first.partition("\n")[0] + "\n" + block for block in rest)]


def typed(block, machine, school="north"):
    """Run a block in a shell, with a home folder and a compose project for each machine."""
    docker_config = os.environ.get("DOCKER_CONFIG", str(Path.home() / ".docker"))
    own = {
        "HOME": machine.home,
        "COMPOSE_PROJECT_NAME": machine.name,
        "DOCKER_CONFIG": docker_config,
    }
    done = subprocess.run(
        ["bash", "-ec", block.replace("north", school)],
        cwd=ROOT,
        env=machine.environment | own,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, f"{block}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def test_two_schools_on_their_own_networks_get_a_model_and_one_survives_being_cut_off(tmp_path):
    set_up, invite, approve, train = steps("coordinating.md")
    join, edit_policy, check_and_start, fetch = steps("joining.md")
    exports = dict(
        zip(["north", "south"], generate.schools(2, students=40).sites.values(), strict=True)
    )
    with ExitStack() as stack:

        def machine(name, file, **variables):
            made = stack.enter_context(project(file, **variables))
            made.home = tmp_path / name
            (made.home / "exports").mkdir(parents=True)
            return made

        schools = {
            name: machine(name, "deploy/school.yml", FEDTUTOR_DATA=tmp_path / name / "exports")
            for name in exports
        }
        ports = {"FEDTUTOR_PORT": free_port(), "FEDTUTOR_DASHBOARD_PORT": free_port()}
        hub = machine("hub", "deploy/coordinator.yml", FEDTUTOR_ADDRESS="127.0.0.1", **ports)
        typed(set_up, hub)
        server, networks = hub.containers()["server"], {}

        for name, school in schools.items():
            export = school.home / "exports" / "answers.csv"
            write(exports[name], export)
            export.chmod(0o644)
            # In place of the internet, the coordinator alone is plugged into each school's network.
            school.compose("create", "site")
            (networks[name],) = engine().networks.list(names=[f"{school.name}_default"])
            networks[name].connect(server, aliases=["hub.example.org"])

            typed(invite, hub, name)
            (hub.home / f"{name}.invitation").rename(school.home / f"{name}.invitation")
            fingerprint = re.search(r"Fingerprint: (\S+)", typed(join, school, name))[1]
            assert fingerprint in typed(approve, hub, name)
            typed(edit_policy, school, name)
            policy = school.home / "policy.toml"
            assert "# min_sites = 3" in policy.read_text()
            policy.write_text("min_sites = 2\n" + policy.read_text())  # A pair must each consent.
            typed(edit_policy.strip().rpartition("\n")[2], school, name)
            typed(check_and_start, school, name)
            assert not school.containers()["site"].ports

        assert "secure aggregation on" in typed(train, hub)
        for name, school in schools.items():
            assert "masked" in typed(fetch, school, name)
            model = ModelFile.load(school.home / "model.safetensors")
            assert model.info.site == name and model.info.round > 0

        def run(*arguments):
            status, (output, errors) = server.exec_run(
                ["fedtutor", "run", *arguments, "--json"], demux=True
            )
            assert status == 0, errors
            return json.loads(output)

        run("start", "--model", "dkt", "--rounds", "60")
        wait_for(lambda: run("status")["round"] >= 1)
        networks["south"].disconnect(server)
        waiting = wait_for(lambda: (now := run("status"))["phase"] == "waiting" and now)
        assert waiting["faults"] == {"south": "no_reply"}
        networks["south"].connect(server, aliases=["hub.example.org"])
        assert run("status", "--wait")["phase"] == "finished"
