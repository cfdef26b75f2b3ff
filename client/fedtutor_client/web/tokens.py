"""Who may use the school's service. Only a token's hash is stored."""

import hashlib
import json
import secrets
from collections.abc import Collection
from pathlib import Path

from fedtutor_client.folder.tokens_file import open_tokens_file
from fedtutor_client.tutoring.classes.grants import Grant
from fedtutor_common.errors import InputError


class Tokens:
    """A platform's token does everything, or only sends. A teacher's reads their classes."""

    def __init__(self, folder: Path) -> None:
        self._database = open_tokens_file(folder)

    def close(self) -> None:
        self._database.close()

    def issue(self, name: str, classes: Collection[str] | None) -> str:
        """It does everything if `classes` is None, and only sends if there are none. It replaces
        any token of that name."""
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
    classes = None if scope is None else frozenset(json.loads(scope))
    return Grant(classes, writes=not classes)


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
