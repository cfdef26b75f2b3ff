"""The record of what people have done to a federation, by command or from the dashboard."""

import time
from pathlib import Path
from typing import NamedTuple

from fedtutor_common.runtime.files import open_database

ACTS_FILE = "acts.sqlite"

_MIGRATIONS = [
    ["CREATE TABLE acts (time REAL, by TEXT, act TEXT, what TEXT, PRIMARY KEY (time, what))"]
]


class ActRecord(NamedTuple):
    time: float
    by: str
    """The account that gave the command, or the address that the dashboard was asked from."""
    act: str
    """The name of the command, such as "approve"."""
    what: str
    """A sentence."""


class ActLog:
    """Use one instance from one thread at a time. Nothing is ever taken out of the record."""

    def __init__(self, folder: Path) -> None:
        self._database = open_database(folder / ACTS_FILE, _MIGRATIONS)

    def close(self) -> None:
        self._database.close()

    def add(self, by: str, act: str, what: str) -> None:
        with self._database:
            row = ActRecord(time.time(), by, act, what)
            self._database.execute("INSERT OR IGNORE INTO acts VALUES (?, ?, ?, ?)", row)

    def latest(self, count: int = -1) -> list[ActRecord]:
        """Newest first. The default is all."""
        rows = self._database.execute("SELECT * FROM acts ORDER BY time DESC LIMIT ?", (count,))
        return [ActRecord(*row) for row in rows]
