"""Who may use the school's service. Only a token's hash is stored."""

import hashlib
import json
import secrets
import sqlite3
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fedtutor_client.folder import TOKENS_FILE
from fedtutor_common.errors import InputError
from fedtutor_common.runtime.files import open_database

_MIGRATIONS = [
    ["CREATE TABLE tokens (name TEXT PRIMARY KEY, digest BLOB UNIQUE NOT NULL, classes TEXT)"],
    [
        "CREATE TABLE registrations (name TEXT PRIMARY KEY, settings TEXT NOT NULL)",
        "CREATE TABLE stores (name TEXT PRIMARY KEY, settings TEXT NOT NULL)",
        "CREATE TABLE signing_key (one INTEGER PRIMARY KEY CHECK (one = 1), pem TEXT NOT NULL)",
    ],
]


def open_tokens_file(folder: Path) -> sqlite3.Connection:
    """It also holds the school's platforms, with a key and passwords that only its owner reads."""
    path = folder / TOKENS_FILE
    if not path.exists():
        path.touch(mode=0o600)
    elif path.stat().st_mode & 0o077:  # An earlier release made it.
        for each in folder.glob(f"{TOKENS_FILE}*"):
            each.chmod(0o600)
    database = open_database(path, _MIGRATIONS)
    database.execute("PRAGMA secure_delete = ON")
    return database


class Enrolment(NamedTuple):
    """A course on a platform, with the learners that the platform lists for it."""

    title: str
    students: frozenset[str]


@dataclass(frozen=True)
class Grant:
    classes: frozenset[str] | None = None
    """None is the whole school."""
    writes: bool = False
    enrolment: Enrolment | None = None
    """A class of its own. Teachers choose its title, so that opens no class of the same name."""

    def covers(self, classes: Collection[str]) -> bool:
        return self.classes is None or not self.classes.isdisjoint(classes)


class Tokens:
    """A platform's token does everything. A teacher's reads about their classes."""

    def __init__(self, folder: Path) -> None:
        self._database = open_tokens_file(folder)

    def close(self) -> None:
        self._database.close()

    def issue(self, name: str, classes: Collection[str] | None) -> str:
        """For a platform if `classes` is None. It replaces any token of that name."""
        token = secrets.token_urlsafe(24)
        scope = None if classes is None else json.dumps(sorted(classes))
        with self._database:
            statement = "INSERT OR REPLACE INTO tokens VALUES (?, ?, ?)"
            self._database.execute(statement, (name, _digest(token), scope))
        return token

    def revoke(self, name: str) -> None:
        with self._database:
            if not self._database.execute("DELETE FROM tokens WHERE name = ?", (name,)).rowcount:
                raise InputError(f"There is no token '{name}'; `fedtutor site token` lists them.")

    def listed(self) -> dict[str, Grant]:
        rows = self._database.execute("SELECT name, classes FROM tokens ORDER BY name")
        return {name: _grant(scope) for name, scope in rows}

    def grant(self, token: str) -> Grant | None:
        query = "SELECT classes FROM tokens WHERE digest = ?"
        row = self._database.execute(query, (_digest(token),)).fetchone()
        return _grant(row[0]) if row else None


def _grant(scope: str | None) -> Grant:
    return Grant(writes=True) if scope is None else Grant(frozenset(json.loads(scope)))


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
