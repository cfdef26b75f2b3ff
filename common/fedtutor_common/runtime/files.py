"""Stored files that a crash or a full disk cannot leave half written."""

import errno
import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from fedtutor_common.errors import InputError

BUSY_SECONDS = 30
"""How long a database waits for another connection's write."""
SCRUB_WAIT_SECONDS = 0.25
LEAST_FREE_BYTES = 2**20
DRAFT_SECONDS = 60
"""A draft that has not been written to for this long was left by a crash."""


def write_atomically(path: Path, content: bytes, *, mode: int = 0o600) -> None:
    """Afterwards `path` holds all of `content`, or what it held before."""
    with replacing(path, mode=mode) as file:
        file.write(content)


@contextmanager
def replacing(path: Path, *, mode: int = 0o600) -> Iterator[IO[bytes]]:
    """A draft to write to, which takes the place of `path` only if the block ends without error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.chmod(mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove_old_drafts(drafts: Iterable[Path]) -> bool:
    """Delete those of `drafts` that a crash left. Returns whether all are gone.

    `replacing` names a draft of `file` like `.file.*`.
    """
    found = list(drafts)
    for path in found:
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < time.time() - DRAFT_SECONDS:
                path.unlink()
    return not any(path.exists() for path in found)


def is_full_disk(error: Exception, folder: Path) -> bool:
    """Whether a write to `folder` failed for lack of room."""
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN):  # Its log's index could not grow.
        return shutil.disk_usage(folder).free < LEAST_FREE_BYTES
    return code == sqlite3.SQLITE_FULL


def require_disk_space(folder: Path) -> None:
    """Raise OSError unless a file can be written in `folder`. Only writing reveals a full quota."""
    with tempfile.TemporaryFile(dir=folder) as file:
        file.write(os.urandom(LEAST_FREE_BYTES))
        file.flush()
        os.fsync(file.fileno())


def require_absent(paths: Iterable[Path]) -> None:
    """Call it before a command writes where the user said, unless they gave --force."""
    for path in paths:
        if path.exists():
            raise InputError(f"{path} exists; choose another --out, or add --force to replace it.")


def write_result(
    out: Path | None, name: str, content: bytes, *, force: bool, mode: int = 0o644
) -> Path:
    """Write a command's result, and return the path.

    Args:
        out: The command's --out: a file, a folder, or None for the working directory.
        name: The file's name, unless `out` gives one.
        content: What to write.
        force: Whether to replace a file that has other content.
        mode: The file's permissions.
    """
    target = out / name if out and out.is_dir() else out or Path(name)
    if not (target.is_file() and target.read_bytes() == content):
        require_absent([] if force else [target])
        write_atomically(target, content, mode=mode)
    return target


def require_format(path: Path, found: int, known: int) -> None:
    """Refuse the file at `path` if its format, `found`, is newer than the `known` one."""
    if found > known:
        raise InputError(
            f"{path} has format {found}, and this release reads up to {known}; upgrade fedtutor."
        )


Migration = Sequence[str | Callable[[sqlite3.Connection], None]]
"""Statements, or functions that rewrite records, to be run in one transaction."""


def open_database(path: Path, migrations: Sequence[Migration]) -> sqlite3.Connection:
    """Open a SQLite file whose format version is the number of `migrations` applied to it.

    Released migrations never change; append a new one.
    Use the connection as a context manager for a transaction, from one thread at a time.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(path, timeout=BUSY_SECONDS, check_same_thread=False)
    database.execute("PRAGMA journal_mode = WAL")
    database.execute("PRAGMA synchronous = FULL")

    def version() -> int:
        return int(database.execute("PRAGMA user_version").fetchone()[0])

    require_format(path, version(), len(migrations))
    if version() < len(migrations):
        with database:
            database.execute("BEGIN IMMEDIATE")  # Another process may be migrating too.
            for migration in migrations[version() :]:
                for statement in migration:
                    if isinstance(statement, str):
                        database.execute(statement)
                    else:
                        statement(database)
            database.execute(f"PRAGMA user_version = {len(migrations)}")
    return database


def scrub(database: sqlite3.Connection) -> bool:
    """Remove every trace of deleted rows from a database's file and its write-ahead log.

    `secure_delete` is not enough: it misses the copies that are left when rows move between pages.
    Returns False at once if another connection is in the way. Call it again later.
    """

    def empty_the_log() -> bool:
        busy, *_ = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        return not busy

    database.execute(f"PRAGMA busy_timeout = {1000 * SCRUB_WAIT_SECONDS:.0f}")
    try:
        if not empty_the_log():  # Each VACUUM would add a copy of the whole file to the log.
            return False
        database.execute("VACUUM")
        return empty_the_log()
    finally:
        database.execute(f"PRAGMA busy_timeout = {1000 * BUSY_SECONDS}")
