"""The shipped units, checked by systemd itself, with this environment's command in them."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from fedtutor import cli
from tests.support.manual import ROOT

UNITS = sorted((ROOT / "deploy" / "systemd").glob("*.service"))


@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.stem)
def test_a_unit_gives_its_command_the_folder_that_it_may_write(unit):
    text, command = unit.read_text(), typer.main.get_command(cli.build())
    for word in re.search(r"ExecStart=\S+ (.+)", text)[1].split():
        command = command.commands[word]
    variable = next(each.envvar for each in command.params if "--dir" in each.opts)
    assert f"{variable}=/var/lib/{re.search('StateDirectory=(.+)', text)[1]} " in text


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_accepts_the_units(tmp_path):
    for unit in UNITS:
        installed = str(Path(sys.executable).parent)
        (tmp_path / unit.name).write_text(unit.read_text().replace("/opt/fedtutor/bin", installed))
    command = ["systemd-analyze", "verify", *(tmp_path / unit.name for unit in UNITS)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, len(UNITS)) == (0, 3) and "fedtutor" not in done.stderr, done.stderr
