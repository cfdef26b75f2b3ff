"""Who may use the school's service. Only a token's hash is stored."""

import hashlib
import json
import secrets
from collections.abc import Collection
from pathlib import Path

from fedtutor_client.folder.tokens_file import open_tokens_file
from fedtutor_client.tutoring.classes.grants import Grant
from fedtutor_common.errors import InputError

ADMIN_NAME = "the school's link"
"""The name under which the record of acts lists the admin token. No other token may have it."""


class Tokens:
    """The tokens that a school has issued.

    A platform's token may do everything, or only send answers. A teacher's token reads their
    classes, and may also be allowed to edit them.
    """

    def __init__(self, folder: Path) -> None:
        self._database = open_tokens_file(folder)

    def close(self) -> None:
        self._database.close()

    def issue(self, name: str, classes: Collection[str] | None, *, edits: bool = False) -> str:
        """Make and return a new token.

        Args:
            name: Whose token it is. Any earlier token of that name is replaced.
            classes: The classes that it may read. With None it may do everything, and with an empty
                collection it may only send answers.
            edits: Whether a teacher may also add files and make changes.
        """
        if name == ADMIN_NAME:
            raise InputError(f"The name {name!r} is taken; choose another.")
        token = secrets.token_urlsafe(24)
        scope = None if classes is None else json.dumps(sorted(classes))
        with self._database:
            statement = "INSERT OR REPLACE INTO tokens VALUES (?, ?, ?, ?)"
            self._database.execute(statement, (name, _digest(token), scope, edits))
        return token

    def revoke(self, name: str) -> None:
        with self._database:
            if not self._database.execute("DELETE FROM tokens WHERE name = ?", (name,)).rowcount:
                raise InputError(f"There is no token '{name}'; `fedtutor site token` lists them.")

    def listed(self) -> dict[str, Grant]:
        rows = self._database.execute("SELECT name, classes, edits FROM tokens ORDER BY name")
        return {row[0]: _grant(*row) for row in rows}

    def grant(self, token: str) -> Grant | None:
        query = "SELECT name, classes, edits FROM tokens WHERE digest = ?"
        row = self._database.execute(query, (_digest(token),)).fetchone()
        return _grant(*row) if row else None


def _grant(name: str, scope: str | None, edits: int) -> Grant:
    classes = None if scope is None else frozenset(json.loads(scope))
    return Grant(classes, writes=not classes, edits=bool(edits) or classes is None, name=name)


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
