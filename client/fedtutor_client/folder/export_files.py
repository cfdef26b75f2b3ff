"""The files of a school's export, which another program may be writing at any moment."""

import hashlib
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from fedtutor_client.data.exports.reading import read
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.table import Attempts, typed
from fedtutor_common.errors import NoAnswers

QUIET_SECONDS = 1.0
"""An export that has not changed for this long is taken to be completely written."""


def no_answers(language: str | None = None) -> Attempts:
    """Return a table of attempts that has no rows."""
    return Attempts(typed(pd.DataFrame(columns=["student", "correct"])), language=language)


@dataclass(frozen=True)
class ExportFiles:
    path: Path | None
    """A file or a folder. None at a school that has no export."""
    options: ReadOptions

    def paths(self) -> list[Path]:
        """Return the paths of the export's files, and of any skills file or answer key."""
        named = filter(None, (self.path, *self.options.side_files().values()))
        return [file for path in named for file in _files_in(path)]

    def read(self) -> Attempts:
        """Read the export. An empty file or folder, or a header alone, gives an empty table."""
        path = self.path
        if path is None or (path.exists() and not any(f.stat().st_size for f in _files_in(path))):
            return no_answers(self.options.language)
        try:
            return read(path, self.options)
        except NoAnswers:
            return no_answers(self.options.language)

    def state(self) -> str:
        """Return a digest that changes whenever one of the files is written to."""
        return _digest(self._stats())

    def state_once_quiet(self, wait_seconds: float) -> str:
        """Wait up to `wait_seconds` until nothing writes to the files, and return their `state`."""
        give_up_at = time.monotonic() + wait_seconds
        while True:
            stats = self._stats()
            written_at = max((stat.st_mtime for stat in stats), default=0)
            # A file server's clock may be ahead, so no pause is longer than the quiet time.
            pause = min(written_at + QUIET_SECONDS - time.time(), QUIET_SECONDS)
            if pause <= 0:
                return _digest(stats)
            time.sleep(pause)
            if _digest(stats) == self.state() or time.monotonic() > give_up_at:
                return _digest(stats)

    def _stats(self) -> list[os.stat_result]:
        stats = []
        for path in self.paths():
            with suppress(OSError):  # Reading will say what is wrong with it.
                stats.append(path.stat())
        return stats


def _files_in(path: Path) -> list[Path]:
    return sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]


def _digest(stats: list[os.stat_result]) -> str:
    return hashlib.sha256(repr([(s.st_size, s.st_mtime_ns) for s in stats]).encode()).hexdigest()
