"""Lists and opens the files of an export, which may be one file, a folder or a zip."""

import gzip
import io
import json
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

from fedtutor_client.data.clarification import Alternative, Refusal
from fedtutor_client.data.parsing import limits
from fedtutor_client.data.parsing.choices import Choices
from fedtutor_common.errors import InputError

_UNPACK_REMEDY = "if you trust it, unpack it"
_BEYOND_ASCII = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}")
"""Matches a UTF-8 character of two or three bytes."""
_ACCENT_IN_UTF_8 = re.compile(rb"[\xc3-\xc5][\x80-\xbf]")


@dataclass(frozen=True)
class File:
    """One file of an export, on disk or inside a zip."""

    name: str
    """The name that messages use for the file."""
    path: PurePosixPath
    """The file's path within the export."""
    opener: Callable[[], IO[bytes]]
    size: int
    on_disk: Path | None = None

    @property
    def path_without_gz(self) -> PurePosixPath:
        """The path without a `.gz` ending."""
        return self.path.with_suffix("") if self.path.suffix.lower() == ".gz" else self.path

    @property
    def suffix(self) -> str:
        return self.path_without_gz.suffix.lower()

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with self.opener() as raw:
                packed = raw.read(2) == b"\x1f\x8b"
                raw.seek(0)
                yield io.BufferedReader(_SizeLimitedGzipReader(raw, self.name)) if packed else raw
        except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
            cause = getattr(error, "strerror", None) or f"it is damaged ({error}); export it again"
            raise InputError(f"Cannot read {self.name}: {cause}.") from None

    def encoding(self, given: str | None, choices: Choices) -> str:
        """Return the encoding that a byte-order mark states, or else `given`, or else UTF-8."""
        choices.applied.add("encoding")
        with self.open() as stream:
            stated = json.detect_encoding(stream.read(4))
        return given if given and stated == "utf-8" else stated

    def utf8(self, encoding: str) -> bytes:
        """Return the whole text, converted from `encoding` to UTF-8.

        This is the one place where an export's bytes are decoded.
        """
        with self.open() as stream:
            content = stream.read()
        try:
            text = content.decode(encoding)
        except UnicodeError as error:
            raise self._undecodable(content, encoding, getattr(error, "start", 0)) from None
        if encoding in ("cp1252", "iso8859-1") and _ACCENT_IN_UTF_8.search(content):
            # These two encodings accept nearly any byte. They would read José as JosÃ©, who would
            # count as another student.
            remedy = "save every file as UTF-8, and leave out --encoding"
            raise Refusal(self.name, f"it has UTF-8 in it, and is not {encoding}; {remedy}")
        return content if encoding.startswith("utf-8") else text.encode()

    def text(self, encoding: str) -> IO[str]:
        return io.TextIOWrapper(io.BytesIO(self.utf8(encoding)), "utf-8-sig")

    def _undecodable(self, content: bytes, encoding: str, at: int) -> Refusal:
        if b"\0" in content[:1000] and not encoding.startswith(("utf-16", "utf-32")):
            return Refusal(self.name, "it is not a text table; give it its true extension")
        line = content.count(b"\n", 0, at) + 1
        problem = f"line {line} has a byte that is not {encoding.removesuffix('-sig').upper()}"
        if encoding == "utf-8" and not _BEYOND_ASCII.search(content):
            windows = "every file is in Windows-1252, as Excel saves CSV in the West"
            alternatives = [
                Alternative(condition=windows, options={"encoding": "cp1252"}),
                Alternative(condition="every file is in another encoding", needs="encoding"),
            ]
            return Refusal(self.name, f"{problem}; save it as CSV UTF-8", alternatives=alternatives)
        # No other encoding is offered: it would accept the stray byte, but garble accented names.
        return Refusal(self.name, f"{problem}; correct that line, or save the file again as UTF-8")


class _SizeLimitedGzipReader(io.RawIOBase):
    def __init__(self, packed: IO[bytes], name: str) -> None:
        self._packed, self._name, self._stream = packed, name, gzip.GzipFile(fileobj=packed)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        limits.require_safe_expansion(
            self._name, self._stream.tell(), self._packed.tell(), _UNPACK_REMEDY
        )
        return self._stream.readinto(buffer)


def files_in(path: Path) -> list[File]:
    """Return the files of an export, leaving out hidden files.

    They are in natural order, so `week 2` comes before `week 2 (1)` and `week 10`.
    """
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
    return sorted(
        files, key=lambda file: natural_order(f"{file.path.with_suffix('')}\0{file.path.suffix}")
    )


def open_archive(source: Path | IO[bytes], name: str) -> zipfile.ZipFile:
    """Open a zip, and refuse one that is damaged, has a password or unpacks to too much.

    Checking the declared sizes is enough, since zipfile never yields more than those.
    """
    try:
        archive = zipfile.ZipFile(source)
    except (zipfile.BadZipFile, NotImplementedError):
        raise InputError(f"{name} is damaged, or not what its name says; export again.") from None
    members = archive.infolist()
    if any(member.flag_bits & 0x61 or member.compress_type not in (0, 8) for member in members):
        raise InputError(f"{name} has a password or an unusual compression; unpack it first.")
    packed = sum(member.compress_size for member in members)
    limits.require_safe_expansion(
        name, sum(member.file_size for member in members), packed, _UNPACK_REMEDY
    )
    return archive


def natural_order(text: str) -> str:
    """Return a sort key that ignores letter case and compares numbers by their value."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text.casefold()) + "\0" + text


def _in_archive(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> File:
    name, opener = member.filename.replace("\\", "/"), partial(archive.open, member)
    return File(f"{path}/{name}", PurePosixPath(name), opener, member.file_size)


def _on_disk(path: Path, within: Path) -> File:
    inside = PurePosixPath(within.as_posix())
    return File(str(path), inside, lambda: path.open("rb", buffering=0), path.stat().st_size, path)
