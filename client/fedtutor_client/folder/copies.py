"""A table of attempts that a site keeps on its disk. It holds student data."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from filelock import FileLock

from fedtutor_client.data.split import Role, Split
from fedtutor_client.data.table import LOCAL_PREFIX, Attempts, typed
from fedtutor_common.runtime.files import require_format, write_atomically

FORMAT = 1
_METADATA_KEY = b"fedtutor"


@dataclass(frozen=True)
class StoredAttempts:
    label: str
    """Says what this is a copy of, such as a run's id."""
    attempts: Attempts
    split: Split = field(default_factory=Split)


class StoredAttemptsFile:
    """One `StoredAttempts`, as an Arrow file that several processes may use."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, FileLock(path.with_suffix(".lock"))

    def label(self) -> str | None:
        """Return the copy's label without reading its table, or None if there is no copy."""
        if not self._path.exists():
            return None
        with pa.OSFile(str(self._path)) as file:
            return str(_read_metadata(pa.ipc.open_file(file).schema, self._path)["label"])

    def state(self) -> tuple[int, int]:
        """Return a value that changes whenever the file is written."""
        found = self._path.stat() if self._path.exists() else None
        return (found.st_ino, found.st_mtime_ns) if found else (0, 0)

    def load(self) -> StoredAttempts | None:
        return unpack(self._path.read_bytes(), self._path) if self._path.exists() else None

    def save(self, copy: StoredAttempts) -> None:
        """Write the copy. Fixed roles are saved only for the students in its table."""
        with self._lock:
            write_atomically(self._path, pack(copy))

    def rewrite(self, change: Callable[[Attempts], Attempts]) -> bool:
        """Replace the stored table by `change(table)`, and return whether it was replaced.

        Nothing is written if there is no copy, or if `change` returns its argument.
        """
        with self._lock:
            copy = self.load()
            if copy is None or (changed := change(copy.attempts)) is copy.attempts:
                return False
            write_atomically(self._path, pack(replace(copy, attempts=changed)))
            return True


def pack(copy: StoredAttempts) -> bytes:
    """Return the copy as the bytes of an Arrow file."""
    attempts, split = copy.attempts, copy.split
    if fixed := split.fixed:
        split = replace(split, fixed={s: fixed[s] for s in attempts.ids("student") if s in fixed})
    # Unused skill names and question texts are left out, since one may name the only student who
    # had it.
    titles, texts = attempts.skill_names, attempts.wording
    problems = {
        *attempts.ids("problem"),
        *(p.removeprefix(LOCAL_PREFIX) for p in attempts.ids("problem")),
    }
    attempts = replace(
        attempts,
        skill_names={skill: titles[skill] for skill in attempts.skills if skill in titles},
        wording={problem: text for problem, text in texts.items() if problem in problems},
    )
    # The reader's notes are left out, since they may quote a student's row.
    names = {each.name for each in fields(attempts)} - {"frame", "notes", "choices"}
    stored = {
        "format": FORMAT,
        "label": copy.label,
        "attempts": {name: getattr(attempts, name) for name in sorted(names)},
        "split": {each.name: getattr(split, each.name) for each in fields(split)},
    }
    table = pa.Table.from_pandas(attempts.frame, preserve_index=False)
    table = table.replace_schema_metadata({_METADATA_KEY: json.dumps(stored)})
    packed, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_file(packed, table.schema, options=options) as writer:
        writer.write_table(table)
    return bytes(packed.getvalue())


def unpack(content: bytes, source: Path) -> StoredAttempts:
    """Return the copy that `pack` turned into `content`. `source` is the path for messages."""
    table = pa.ipc.open_file(content).read_all()
    stored = _read_metadata(table.schema, source)
    split = stored["split"]
    roles = split["fixed"] and {s: Role(role) for s, role in split["fixed"].items()}
    attempts = Attempts(typed(table.to_pandas()), **stored["attempts"])
    return StoredAttempts(stored["label"], attempts, Split(**split | {"fixed": roles}))


def _read_metadata(schema: pa.Schema, source: Path) -> dict[str, Any]:
    stored: dict[str, Any] = json.loads(schema.metadata[_METADATA_KEY])
    require_format(source, stored["format"], FORMAT)
    return stored
