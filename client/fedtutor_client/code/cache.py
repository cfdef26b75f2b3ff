"""A cache of parsed programs. A site keeps it on disk; without a folder it is kept in memory."""

import hashlib
import logging
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

from fedtutor_common.runtime.files import open_database, scrub

FILE_NAME = "programs.sqlite"
MEMORY_PROGRAMS = 200_000

_MIGRATIONS = [
    ["CREATE TABLE trees (digest BLOB, reader TEXT, tree BLOB, UNIQUE (digest, reader))"]
]
_log = logging.getLogger(__name__)
_memory: dict[tuple[bytes, str], bytes] = {}


def digest(program: str) -> bytes:
    return hashlib.sha256(program.encode(errors="replace")).digest()


def load(folder: Path | None, reader: str, digests: Sequence[bytes]) -> list[bytes | None]:
    """Return the cached tree for each digest, or None where there is none.

    Args:
        folder: The folder of the cache's file, or None for the cache in memory.
        reader: A text that identifies everything that a tree depends on besides the program's text,
            such as the parser and its version.
        digests: The hash of each program's text.
    """
    if folder is None:
        return [_memory.get((key, reader)) for key in digests]
    query = "SELECT max(tree) FROM trees WHERE digest = ? AND reader = ?"
    try:
        with _open(folder) as database:
            return [database.execute(query, (key, reader)).fetchone()[0] for key in digests]
    except sqlite3.DatabaseError as error:
        _log.warning("Cannot read %s (%s); it is safe to delete.", folder / FILE_NAME, error)
        return [None] * len(digests)


def save(folder: Path | None, reader: str, trees: Mapping[bytes, bytes]) -> None:
    """Store packed `trees`, which are keyed by digest. `folder` and `reader` are as for loading."""
    if folder is None:
        if len(_memory) > MEMORY_PROGRAMS:
            _memory.clear()
        _memory.update({(key, reader): tree for key, tree in trees.items()})
        return
    rows = [(key, reader, tree) for key, tree in trees.items()]
    try:
        with _open(folder) as database, database:
            database.executemany("INSERT OR REPLACE INTO trees VALUES (?, ?, ?)", rows)
    except sqlite3.DatabaseError as error:  # A damaged file or a full disk costs only time.
        _log.warning("Cannot write %s (%s); it is safe to delete.", folder / FILE_NAME, error)


def erase_all(folder: Path | None) -> bool:
    """Erase every cached program from memory and from `folder`.

    Returns False if another connection is using the database, so that traces may remain on disk.
    """
    _memory.clear()
    if folder is None or not (folder / FILE_NAME).exists():
        return True
    with _open(folder) as database:
        with database:
            database.execute("DELETE FROM trees")
        return scrub(database)


def _open(folder: Path) -> closing[sqlite3.Connection]:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return closing(open_database(folder / FILE_NAME, _MIGRATIONS))
