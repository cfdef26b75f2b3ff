"""Parsing in a child process, where native code that hangs or crashes costs only one program."""

import atexit
import faulthandler
import marshal
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

from fedtutor_client.code.parsers import packer
from fedtutor_common.errors import Fault, SiteError

LIMIT_SECONDS = 1.0
"""For one program. An ordinary one takes about a thousandth of that."""

_idle: dict[tuple[int, str, str], "_Child"] = {}


def parse(texts: Sequence[str], parser: str, language: str) -> list[bytes]:
    """The packed tree of each text: empty where there is none."""
    key = os.getpid(), parser, language  # A fork must not share its parent's pipes.
    trees: list[bytes] = []
    while len(trees) < len(texts):
        child = _idle.pop(key, None) or _Child(parser, language)
        try:
            child.send(texts[len(trees) :])
            while len(trees) < len(texts):
                trees.append(child.receive())
        except (EOFError, BrokenPipeError):
            child.stop()
            # Only a child that began on this very program proves that the program is at fault.
            if not child.answered:
                trees.append(b"")
        except BaseException:
            child.stop()
            raise
        else:
            if _idle.setdefault(key, child) is not child:
                child.stop()
    return trees


class _Child:
    def __init__(self, parser: str, language: str) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, parser, language],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # A parser's complaints quote the program.
            start_new_session=True,  # Ctrl-C is for the parent.
        )
        try:
            self.receive()
        except EOFError:
            self.stop()
            raise SiteError(
                Fault.INTERNAL, f"{parser} for {language} does not start; reinstall fedtutor."
            ) from None
        self.answered = False

    def send(self, texts: Sequence[str]) -> None:
        assert self._process.stdin
        marshal.dump(list(texts), self._process.stdin)
        self._process.stdin.flush()

    def receive(self) -> bytes:
        assert self._process.stdout
        tree: bytes = marshal.load(self._process.stdout)
        self.answered = True
        return tree

    def stop(self) -> None:
        with suppress(BrokenPipeError), self._process:
            self._process.kill()


@atexit.register
def _stop_idle_children() -> None:
    for (owner, _, _), child in _idle.items():
        if owner == os.getpid():
            child.stop()


def _die_after(seconds: float) -> None:
    """In processor time where there is such a timer, so that a busy machine changes no result."""
    if sys.platform == "win32":
        faulthandler.dump_traceback_later(seconds or 1e6, exit=True)
    else:
        signal.setitimer(signal.ITIMER_PROF, seconds)


def _serve(parser: str, language: str) -> None:
    """Ends, by an error that nobody sees, when the parent closes the pipe."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a parser prints must not get among the replies.

    def reply(tree: bytes) -> None:
        marshal.dump(tree, replies)
        replies.flush()

    pack = packer(parser, language)
    reply(b"")
    while True:
        for text in marshal.load(sys.stdin.buffer):
            _die_after(LIMIT_SECONDS)
            reply(pack(text))
        _die_after(0)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
