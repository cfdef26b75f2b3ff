"""The files of an export, be it one file, a folder or a zip."""

import gzip
import io
import logging
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, Any

from bs4.dammit import UnicodeDammit

from fedtutor_client.data.parsing import limits
from fedtutor_client.data.parsing.choices import Choices
from fedtutor_common.errors import InputError

SAMPLE_BYTES = 16 << 20
_UNPACK = "if you trust it, unpack it"

logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # It warns about an empty file.


@dataclass(frozen=True)
class File:
    name: str
    """For messages."""
    path: PurePosixPath
    """Within the export."""
    opener: Callable[[], IO[bytes]]
    size: int
    on_disk: Path | None = None

    @property
    def unpacked(self) -> PurePosixPath:
        return self.path.with_suffix("") if self.path.suffix.lower() == ".gz" else self.path

    @property
    def suffix(self) -> str:
        return self.unpacked.suffix.lower()

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with self.opener() as raw:
                packed = raw.read(2) == b"\x1f\x8b"
                raw.seek(0)
                yield io.BufferedReader(_Unpacking(raw, self.name)) if packed else raw
        except (OSError, EOFError, zlib.error, zipfile.BadZipFile, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or f"it is damaged ({error}); export it again"
            raise InputError(f"Cannot read {self.name}: {cause}.") from None

    def encoding(self, given: str | None, choices: Choices) -> str:
        def guess() -> str:
            with self.open() as stream:
                start, line = stream.read(SAMPLE_BYTES), stream.readline(SAMPLE_BYTES)
            return encoding_of(start + line[: len(line) // 2 * 2])  # Whole characters only.

        return given or choices.within(str(self.path)).choose("encoding", guess, "utf-8")

    @contextmanager
    def text(self, encoding: str) -> Iterator[IO[str]]:
        """Bytes that `encoding` lacks are kept, as they matter only in a column that is used."""
        with self.open() as stream:
            yield io.TextIOWrapper(stream, encoding, errors="surrogateescape")


def encoding_of(content: bytes) -> str:
    return UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).original_encoding or "utf-8"


class _Unpacking(io.RawIOBase):
    def __init__(self, packed: IO[bytes], name: str) -> None:
        self._packed, self._name, self._stream = packed, name, gzip.GzipFile(fileobj=packed)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        limits.require_ratio(self._name, self._stream.tell(), self._packed.tell(), _UNPACK)
        return self._stream.readinto(buffer)


def files_in(path: Path) -> list[File]:
    """In natural order, so week 2 comes before week 10. Hidden files are left out."""
    if path.is_dir():
        inside = list(islice(filter(Path.is_file, path.rglob("*")), limits.MAX_FILES + 1))
        files = [_on_disk(file, file.relative_to(path)) for file in inside]
        limits.require_size(str(path), sum(file.size for file in files))
    elif not path.exists():
        raise InputError(f"{path} does not exist; check the path.")
    elif not path.is_file():
        raise InputError(f"{path} is neither a file nor a folder; save the data to a file.")
    elif path.suffix.lower() == ".zip":
        archive = open_archive(path, str(path))
        files = [_in_archive(path, archive, one) for one in archive.infolist() if not one.is_dir()]
    else:
        limits.require_size(str(path), path.stat().st_size)
        return [_on_disk(path, Path(path.name))]
    limits.require_count(str(path), len(files), limits.MAX_FILES, "files")
    hidden = (".", "~$", "__MACOSX")
    files = [file for file in files if not any(p.startswith(hidden) for p in file.path.parts)]
    return sorted(files, key=lambda file: natural_order(str(file.path)))


def open_archive(source: Path | IO[bytes], name: str) -> zipfile.ZipFile:
    """zipfile never yields more than the sizes that an archive declares."""
    try:
        archive = zipfile.ZipFile(source)
    except (zipfile.BadZipFile, NotImplementedError):
        raise InputError(f"{name} is damaged, or not what its name says; export again.") from None
    members = archive.infolist()
    if any(member.flag_bits & 0x61 or member.compress_type not in (0, 8) for member in members):
        raise InputError(f"{name} has a password or an unusual compression; unpack it first.")
    packed = sum(member.compress_size for member in members)
    limits.require_ratio(name, sum(member.file_size for member in members), packed, _UNPACK)
    return archive


def natural_order(text: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text.casefold()) + "\0" + text


def _in_archive(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> File:
    name, opener = member.filename.replace("\\", "/"), partial(archive.open, member)
    return File(f"{path}/{name}", PurePosixPath(name), opener, member.file_size)


def _on_disk(path: Path, within: Path) -> File:
    inside = PurePosixPath(within.as_posix())
    return File(str(path), inside, lambda: path.open("rb"), path.stat().st_size, path)
