import os
import stat
import sys
import time
from pathlib import Path

from fedtutor_common.runtime import children


def report_and_wait():
    print("a pipe" if stat.S_ISFIFO(os.fstat(0).st_mode) else repr(sys.stdin.read()), flush=True)
    time.sleep(600)


def test_a_child_ends_with_its_parents_pipe_and_has_no_thread_on_standard_input():
    """On Windows, importing numpy hangs while a thread reads a pipe that is standard input."""
    reading, writing = os.pipe()
    with os.fdopen(reading) as said, os.fdopen(writing, "wb") as output:
        child = children.spawn(
            "child",
            "test_children:report_and_wait",
            environment={"PYTHONPATH": str(Path(__file__).parent)},
            output=output,
        )
        line = said.readline()
    child.stdin.close()  # As when the parent is killed.
    assert (line, child.wait(60)) == ("''\n", 1)
