"""The files of an export, be it one file, a folder or a zip, and the limits on their size."""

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

from fedtutor_common.errors import InputError

MAX_BYTES = 16 << 30
MAX_ROWS = 50_000_000
MAX_FILES = 2_000_000
MAX_EXPANSION = 200
"""Of packed data, once it is past `SMALL_BYTES`. Real exports stay below 50."""
SMALL_BYTES = 64 << 20
SAMPLE_BYTES = 8 << 20

logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # It warns about an empty file.


@dataclass(frozen=True)
class File:
    name: str
    """For messages."""
    path: PurePosixPath
    """Within the export."""
    opener: Callable[[], IO[bytes]]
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

    def sample(self, encoding: str | None) -> tuple[str, str]:
        """The start of the file, decoded."""
        with self.open() as stream:
            start = stream.read(SAMPLE_BYTES)
        if len(start) == SAMPLE_BYTES:
            start = start[: start.rfind(b"\n")]
        return decode(start, encoding)

    @contextmanager
    def text(self, encoding: str) -> Iterator[IO[str]]:
        """Bytes that `encoding` lacks are kept, as they matter only in a column that is used."""
        with self.open() as stream:
            yield io.TextIOWrapper(stream, encoding, errors="surrogateescape")


def decode(content: bytes, encoding: str | None) -> tuple[str, str]:
    """The text, and the encoding in which it was read."""
    # One export's files may differ, and text in another encoding is hardly ever valid UTF-8.
    given = ["utf-8"] * (not content.isascii()) + [encoding] if encoding else []
    text = UnicodeDammit(content, given, user_encodings=["utf-8", "cp1252"])
    return text.unicode_markup or "", text.original_encoding or "utf-8"


class _Unpacking(io.RawIOBase):
    def __init__(self, packed: IO[bytes], name: str) -> None:
        self._packed, self._name, self._stream = packed, name, gzip.GzipFile(fileobj=packed)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        require_size(self._name, self._stream.tell(), packed=self._packed.tell())
        return self._stream.readinto(buffer)


def files_in(path: Path) -> list[File]:
    """In natural order, so week 2 comes before week 10. Hidden files are left out."""
    if path.is_dir():
        inside = list(islice(filter(Path.is_file, path.rglob("*")), MAX_FILES + 1))
        files = [_on_disk(file, file.relative_to(path)) for file in inside]
        require_size(str(path), sum(file.stat().st_size for file in inside))
    elif not path.exists():
        raise InputError(f"{path} does not exist; check the path.")
    elif not path.is_file():
        raise InputError(f"{path} is neither a file nor a folder; save the data to a file.")
    elif path.suffix.lower() == ".zip":
        archive = open_archive(path, str(path))
        files = [_in_archive(path, archive, one) for one in archive.infolist() if not one.is_dir()]
    else:
        require_size(str(path), path.stat().st_size)
        return [_on_disk(path, Path(path.name))]
    require_count(str(path), len(files), MAX_FILES, "files")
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
    if any(member.flag_bits & 1 or member.compress_type not in (0, 8) for member in members):
        raise InputError(f"{name} has a password or an unusual compression; unpack it first.")
    packed = sum(member.compress_size for member in members)
    require_size(name, sum(member.file_size for member in members), packed=packed)
    return archive


def require_size(name: str, size: int, *, packed: int | None = None, most: int = MAX_BYTES) -> None:
    if size > most:
        raise InputError(f"{name} holds over {most >> 30} GiB; export a shorter period.")
    if packed is not None and size > max(SMALL_BYTES, MAX_EXPANSION * packed):
        raise InputError(
            f"{name} unpacks to over {MAX_EXPANSION} times its size; if you trust it, unpack it."
        )


def require_count(name: str, count: int, most: int = MAX_ROWS, what: str = "rows") -> None:
    if count > most:
        raise InputError(f"{name} has over {most:,} {what}; export a shorter period.")


def natural_order(text: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text.casefold()) + "\0" + text


def _in_archive(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> File:
    name = member.filename.replace("\\", "/")
    return File(f"{path}/{name}", PurePosixPath(name), partial(archive.open, member))


def _on_disk(path: Path, within: Path) -> File:
    return File(str(path), PurePosixPath(within.as_posix()), lambda: path.open("rb"), path)
