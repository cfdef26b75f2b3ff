"""Parses in a child process, so that a hang or crash in native code loses only one program."""

import atexit
import faulthandler
import marshal
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

from fedtutor_client.code.parsers import make_parse_function
from fedtutor_common.errors import Fault, SiteError

LIMIT_SECONDS = 1.0
"""The time limit for parsing one program. An ordinary program takes about a thousandth of it."""

_idle: dict[tuple[int, str, str], "_Child"] = {}


def parse(texts: Sequence[str], parser: str, language: str) -> list[bytes]:
    """Return the packed tree of each text, which is empty if the text could not be parsed."""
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
            # Blame the program only if it was the first that this child parsed. Otherwise, try it
            # again in a new child.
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
            # A parser's error messages quote the student's program.
            stderr=subprocess.DEVNULL,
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
    """Make this process exit after `seconds`, or cancel that if `seconds` is 0.

    Processor time is counted where the system can, so that a busy machine changes no result.
    """
    if sys.platform == "win32":
        faulthandler.dump_traceback_later(seconds or 1e6, exit=True)
    else:
        signal.setitimer(signal.ITIMER_PROF, seconds)


def _serve(parser: str, language: str) -> None:
    """Run the child: read texts from the parent, and write back their packed trees.

    When the parent closes the pipe, the child ends with an error whose message is discarded.
    """
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a parser prints must not get among the replies.

    def reply(tree: bytes) -> None:
        marshal.dump(tree, replies)
        replies.flush()

    pack = make_parse_function(parser, language)
    reply(b"")
    while True:
        for text in marshal.load(sys.stdin.buffer):
            _die_after(LIMIT_SECONDS)
            reply(pack(text))
        _die_after(0)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
