"""The database of a school's tokens and platform settings, including a key and passwords."""

import sqlite3
from pathlib import Path

from fedtutor_client.folder import TOKENS_FILE
from fedtutor_common.runtime.files import open_database

_MIGRATIONS = [
    ["CREATE TABLE tokens (name TEXT PRIMARY KEY, digest BLOB UNIQUE NOT NULL, classes TEXT)"],
    [
        "CREATE TABLE registrations (name TEXT PRIMARY KEY, settings TEXT NOT NULL)",
        "CREATE TABLE stores (name TEXT PRIMARY KEY, settings TEXT NOT NULL)",
        "CREATE TABLE signing_key (one INTEGER PRIMARY KEY CHECK (one = 1), pem TEXT NOT NULL)",
    ],
    ["CREATE TABLE moodles (name TEXT PRIMARY KEY, settings TEXT NOT NULL)"],
    ["ALTER TABLE tokens ADD COLUMN edits INTEGER NOT NULL DEFAULT 0"],
]


def open_tokens_file(folder: Path) -> sqlite3.Connection:
    """Open the tokens database in the site's `folder`, and make it readable by its owner only."""
    path = folder / TOKENS_FILE
    if not path.exists():
        path.touch(mode=0o600)
    elif path.stat().st_mode & 0o077:  # An earlier release made it.
        for each in folder.glob(f"{TOKENS_FILE}*"):
            each.chmod(0o600)
    database = open_database(path, _MIGRATIONS)
    database.execute("PRAGMA secure_delete = ON")
    return database
