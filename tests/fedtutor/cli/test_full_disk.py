"""A school's commands, where no file can grow."""

import resource
import signal
import subprocess
import sys

import pytest

from tests.support.tutoring import site_folder, table


def leave_no_room():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "said"), [("token maths --class 7a", "disk has room"), ("check", "not ready: disk")]
)
def test_a_full_disk_is_named_in_one_line(tmp_path, words, said):
    folder = site_folder(tmp_path, table(student=["ann"], correct=True, skills="a"))
    command = [sys.executable, "-B", "-m", "fedtutor", "site", *words.split(), "--dir", folder]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=leave_no_room)
    assert done.returncode == 1 and said in done.stderr and "Traceback" not in done.stderr
