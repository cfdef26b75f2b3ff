"""Copy a site's or a coordinator's folder into one zip file while it runs, and put it back."""

import json
import os
import shutil
import sqlite3
import time
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import IO, NamedTuple

from cryptography.hazmat.primitives.serialization import load_pem_private_key
from filelock import FileLock, Timeout

from fedtutor_common.errors import FedtutorError, InputError
from fedtutor_common.runtime.files import BUSY_SECONDS, require_format

FORMAT = 1
MANIFEST = "fedtutor-backup.json"
COPYING = ".backing-up"
STAGING = ".restoring"
"""These two are inside the folder, where `remove_leftovers` finds them after a crash."""
DATABASE_SUFFIX = ".sqlite"
MOST_PASSES = 5

_PASSING = ("*.lock", "*.log", "*.sqlite-wal", "*.sqlite-shm", "*.sqlite-journal", ".*", "*/.*")
"""Patterns for temporary files, which are never copied."""


class RestoreNote(NamedTuple):
    """A sentence for whoever restores: what was kept, or else what cannot be known."""

    text: str
    known: bool = True


class KeptOnRestore(NamedTuple):
    """Something that a restore must not undo.

    Args:
        file: Where it is kept, relative to the folder.
        carry: Takes the folder that is being replaced, or None if `file` is missing or damaged
            there, and the unpacked backup. It changes the backup, and says what it did.

    Example:
        >>> kept = KeptOnRestore("token", keep_current_file("token", "it has been replaced"))
    """

    file: str
    carry: Callable[[Path | None, Path], Iterable[RestoreNote]]


@dataclass(frozen=True)
class FolderKind:
    """What a backup needs to know about a site's folder, or a coordinator's."""

    name: str
    config_file: str
    key_file: str
    """The private key, which says whose a folder is."""
    own: Sequence[str]
    """Patterns for the product's files. A restore replaces no other file."""
    passing: Sequence[str]
    """Patterns for further files that are never copied."""
    carried: Sequence[KeptOnRestore]


class Restored(NamedTuple):
    made_at: float
    notes: list[RestoreNote]


def back_up(kind: FolderKind, folder: Path, out: IO[bytes]) -> int:
    """Write a zip of `folder` to `out`, and return its number of files."""
    with FileLock(folder / f"{COPYING}.lock"), _scratch(folder / COPYING) as copy:
        made_at, names = time.time(), _copy(kind, folder, copy)
        with zipfile.ZipFile(
            out, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
        ) as archive:
            facts = {"format": FORMAT, "kind": kind.name, "made_at": made_at}
            archive.writestr(MANIFEST, json.dumps(facts))
            for name in names:
                archive.write(copy / name, name)
    return len(names)


def restore(kind: FolderKind, backup: IO[bytes], folder: Path, *, force: bool = False) -> Restored:
    """Put a backup into `folder`, with all of `kind.carried` carried over from what is there.

    Nothing in `folder` changes until that is done. Files that the backup lacks stay.

    Args:
        force: Go on even if `folder` is somebody else's.
    """
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _stopped(folder), _scratch(folder / STAGING) as staged:
        made_at, owner = _unpack(kind, backup, staged), _key_in(kind, folder)
        if not force:
            _require_same_owner(kind, folder, staged)
        notes: list[RestoreNote] = []
        for name in _names(kind, staged):
            if not _matches(name, kind.own) and (folder / name).exists():
                (staged / name).unlink()
        for file, carry in kind.carried:
            # In a folder that is otherwise whole, a file that neither has was never needed.
            if not owner or (folder / file).exists() or (staged / file).exists():
                notes += carry(folder if _is_readable(folder / file) else None, staged)
        for name in _names(kind, staged):
            (folder / name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            for log in ("-wal", "-shm") if name.endswith(DATABASE_SUFFIX) else ():
                # SQLite would apply it to the new file.
                (folder / f"{name}{log}").unlink(missing_ok=True)
            with (staged / name).open("rb+") as file_to_move:
                os.fsync(file_to_move.fileno())
            shutil.move(staged / name, folder / name)
    return Restored(made_at, notes)


def remove_leftovers(folder: Path) -> bool:
    """Delete the copies of a backup or a restore that was killed. False if one is under way."""
    for name in COPYING, STAGING:
        if (folder / name).exists():
            try:
                with FileLock(folder / f"{name}.lock", timeout=0), suppress(FileNotFoundError):
                    shutil.rmtree(folder / name)
            except Timeout:
                return False
    return True


@contextmanager
def _scratch(place: Path) -> Iterator[Path]:
    """An empty folder for the length of the block. The caller holds its lock."""
    shutil.rmtree(place, ignore_errors=True)
    try:
        place.mkdir(mode=0o700)
        yield place
    finally:
        shutil.rmtree(place, ignore_errors=True)


def keep_current_file(
    file: str, unknown: str
) -> Callable[[Path | None, Path], Iterator[RestoreNote]]:
    """A `carry` that keeps the folder's `file`, and not the backup's.

    If the folder has lost the file, the restore notes "Whether " followed by `unknown`.
    """

    def carry(present: Path | None, staged: Path) -> Iterator[RestoreNote]:
        if present:
            (staged / file).unlink(missing_ok=True)
        elif (staged / file).exists():
            yield RestoreNote(f"Whether {unknown}", known=False)

    return carry


@contextmanager
def with_backup_attached(present: Path, staged: Path, name: str) -> Iterator[sqlite3.Connection]:
    """Restore the folder's own database, and let the caller merge the backup's into it.

    It yields a transaction in which the backup's database is attached as `backup`. Both databases
    must have been migrated.

    Args:
        present: The folder that is being replaced.
        staged: The unpacked backup.
        name: The database's file name.
    """
    earlier = (staged / name).replace(staged / f".{name}")
    copy_database(present / name, staged / name)
    with closing(sqlite3.connect(staged / name)) as database:
        database.execute("ATTACH ? AS backup", (str(earlier),))
        with database:
            yield database


def _copy(kind: FolderKind, folder: Path, target: Path) -> list[str]:
    """Copy the folder again until no file but a database has changed during a pass.

    Other files are only ever replaced whole, and the databases are copied first. So even if the
    folder keeps changing, each file is whole, and none is older than a database that refers to
    it.
    """
    copied: dict[str, object] = {}

    def state(name: str) -> object:
        with suppress(FileNotFoundError):
            stat = (folder / name).stat()
            return stat.st_ino, stat.st_size, stat.st_mtime_ns
        return None

    def files() -> dict[str, object]:
        return {n: state(n) for n in _names(kind, folder) if not n.endswith(DATABASE_SUFFIX)}

    for _ in range(MOST_PASSES):
        before = files()
        databases = [name for name in _names(kind, folder) if name.endswith(DATABASE_SUFFIX)]
        for name in databases:
            copy_database(folder / name, target / name)
        copied, earlier = files(), copied
        for name in [name for name, now in copied.items() if earlier.get(name) != now]:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                shutil.copy2(folder / name, target / name)
            except FileNotFoundError:
                del copied[name]
        if before == files():
            break
    return sorted([*databases, *copied])


def copy_database(source: Path, target: Path) -> None:
    """Copy a consistent snapshot of a database, with no trace of its deleted rows."""
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    target.touch(mode=0o600)
    try:
        with closing(sqlite3.connect(source, timeout=BUSY_SECONDS)) as database:
            database.execute("VACUUM INTO ?", (str(target),))
    except sqlite3.DatabaseError as error:
        raise FedtutorError(f"Cannot copy {source}: {error}.") from None


def _names(kind: FolderKind, folder: Path) -> list[str]:
    def fail(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    walk = os.walk(folder, onerror=fail, followlinks=True)
    paths = (Path(place, file) for place, _, files in walk for file in files)
    names = (path.relative_to(folder).as_posix() for path in paths if path.is_file())
    return sorted(name for name in names if not _matches(name, (*_PASSING, *kind.passing)))


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)


def _unpack(kind: FolderKind, backup: IO[bytes], staged: Path) -> float:
    """Returns when it was made. `extract` keeps every path inside `staged`."""
    try:
        with zipfile.ZipFile(backup) as archive:
            facts = json.loads(archive.read(MANIFEST))
            require_format(Path("The backup"), facts["format"], FORMAT)
            if facts["kind"] != kind.name:
                raise InputError(f"This is the backup of a {facts['kind']}, not of a {kind.name}.")
            for entry in archive.infolist():
                if entry.filename != MANIFEST and not entry.is_dir():
                    mode = 0o600 | (entry.external_attr >> 16 & 0o044)
                    Path(archive.extract(entry, staged)).chmod(mode)
            return float(facts["made_at"])
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError):
        raise InputError("The backup is damaged, or is not one that fedtutor made.") from None


def _require_same_owner(kind: FolderKind, folder: Path, staged: Path) -> None:
    if (key := _key_in(kind, folder)) and key != _key_in(kind, staged):
        raise InputError(
            f"{folder} holds a {kind.name} with another key; give another --dir, or add --force "
            f"if it is the same {kind.name} and should have its earlier key back."
        )
    if not any((folder / name).exists() for name in (kind.key_file, kind.config_file)):
        for name in _names(kind, staged):
            if _matches(name, kind.own) and (folder / name).exists():
                raise InputError(
                    f"{folder} holds no {kind.name}, and its {name} would be replaced; "
                    "give another --dir, or add --force."
                )


def _key_in(kind: FolderKind, folder: Path) -> object:
    """The public half, or None if the key is missing or damaged."""
    with suppress(OSError, ValueError, TypeError):
        return load_pem_private_key((folder / kind.key_file).read_bytes(), None).public_key()
    return None


def _is_readable(path: Path) -> bool:
    if not (path.is_file() and path.stat().st_size):
        return False
    if path.suffix != DATABASE_SUFFIX:
        return True
    with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(path)) as database:
        return bool(database.execute("PRAGMA integrity_check(1)").fetchone() == ("ok",))
    return False


@contextmanager
def _stopped(folder: Path) -> Iterator[None]:
    """Refuse if any process holds one of the folder's locks or has one of its databases open."""
    in_use = FedtutorError(f"Something is running in {folder}; stop it, and restore again.")
    with ExitStack() as locks:
        try:
            for path in {*folder.glob("*.lock"), folder / f"{STAGING}.lock"}:
                locks.enter_context(FileLock(path, timeout=0))
        except Timeout:
            raise in_use from None
        for path in folder.glob(f"*{DATABASE_SUFFIX}"):
            try:
                with closing(sqlite3.connect(path, timeout=0)) as database:
                    database.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
            except sqlite3.DatabaseError as error:  # A damaged database does not stop a restore.
                if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                    raise in_use from None
        yield
