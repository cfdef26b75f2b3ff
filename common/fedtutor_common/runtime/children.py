"""Child processes that cannot outlive their parent, even one that is killed outright.

A child holds the reading end of a pipe from its parent. However the parent ends, the operating
system closes the pipe, and a thread in the child then ends the child.
"""

import os
import pkgutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO

Child = subprocess.Popen[bytes]
WAIT_FOR_EXIT_SECONDS = 5


def spawn(
    name: str,
    function: str,
    *arguments: object,
    environment: Mapping[str, str] | None = None,
    output: IO[bytes] | None = None,
) -> Child:
    """Start a Python function in a child process. Ctrl-C reaches only the parent.

    Args:
        name: What the child sees as `sys.argv[0]`.
        function: Such as "package.module:main".
        arguments: The rest of its `sys.argv`.
        environment: Variables to add to the parent's.
        output: The file for its standard output and error. By default, the parent's.
    """
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, function, name, *map(str, arguments)],
        env={**os.environ, **(environment or {})},
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=output,
        start_new_session=True,
    )


def stop(children: Iterable[Child], *, grace_seconds: float = WAIT_FOR_EXIT_SECONDS) -> None:
    """Ask them all to end, and kill those that do not."""
    children = list(children)
    for child in children:
        child.terminate()
    deadline = time.monotonic() + grace_seconds
    for child in children:
        try:
            child.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            child.kill()
        child.communicate()


def exit_on_sigterm() -> None:
    """Raise `SystemExit` on SIGTERM, so that `finally` blocks run.

    Without a handler, the first process of a container ignores the signal.
    """
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))


def _end_with_parent() -> None:
    """The pipe is first moved off standard input. On Windows, a library such as numpy hangs as it
    loads if another thread is reading from there."""
    pipe = os.dup(0)
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)

    def wait() -> None:
        os.read(pipe, 1)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


if __name__ == "__main__":
    _end_with_parent()
    target, sys.argv = sys.argv[1], sys.argv[2:]
    pkgutil.resolve_name(target)()
