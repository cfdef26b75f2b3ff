"""Runs a backup or a restore, and sends it a signal once it has made its copies."""

import subprocess
import sys

_PROGRAM = """
import os, sys, zipfile
from fedtutor.cli import main
from fedtutor_common.runtime import backups
number = int(sys.argv.pop(1))
zipfile.ZipFile.write = backups._require_same_owner = lambda *_: os.kill(os.getpid(), number)
main()
"""


def interrupted(number, *words):
    command = [sys.executable, "-c", _PROGRAM, *map(str, (int(number), *words))]
    assert subprocess.run(command).returncode in (-number, 128 + number)
