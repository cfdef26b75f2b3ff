"""Read a file that came in a request. The readers need a path, so it is on the disk meanwhile."""

import gzip
import io
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock, Timeout

from fedtutor_client.data.clarification import Refusal
from fedtutor_common.errors import InputError

MOST_FILE_BYTES = 20 * 2**20
MOST_UNPACKED_BYTES = 200 * 2**20
MOST_NAME_BYTES = 150

_READING = ".reading"


def checked_name(name: str) -> str:
    """`name`, if a file may have it on any system."""
    if re.search(r'[\x00-\x1f\x7f/\\:*?"<>|\ud800-\udfff]|^[.\s]|[.\s]$|^$', name):
        raise InputError(
            "A file's name may not begin or end with a dot or a space, "
            'or have any of / \\ : * ? " < > |; rename it.'
        )
    if len(name.encode()) > MOST_NAME_BYTES:
        raise InputError(f"A file's name may have up to {MOST_NAME_BYTES} bytes; shorten it.")
    return name


@contextmanager
def on_disk(folder: Path, files: Mapping[str, bytes]) -> Iterator[Path]:
    """A place inside the site's `folder` that has `files` under their names, for the length of the
    block. An error from the block names the files without that place."""
    for name, content in files.items():
        if _unpacked_size(content) > MOST_UNPACKED_BYTES:
            most = MOST_UNPACKED_BYTES >> 20
            raise InputError(f"{name} unpacks to over {most} MB; export a shorter period.")
    with FileLock(folder / f"{_READING}.lock"):
        (folder / _READING).mkdir(mode=0o700, exist_ok=True)
        with TemporaryDirectory(dir=folder / _READING) as name:
            place = Path(name)
            for name, content in files.items():
                (place / checked_name(name)).write_bytes(content)
            try:
                yield place
            except Refusal as refusal:
                asked = refusal.clarification
                source, problem = (without_place(t, place) for t in (asked.source, asked.problem))
                raise type(refusal)(source, problem, asked.cells, asked.alternatives) from None
            except InputError as error:
                raise InputError(without_place(str(error), place)) from None


def without_place(text: str, place: Path) -> str:
    """A reader's message, with each file under its name alone."""
    spellings = (str(place / "x")[:-1], repr(str(place / "x"))[1:-2], str(place))
    return re.sub("|".join(map(re.escape, spellings)), "", text)


def remove_unread(folder: Path) -> bool:
    """Delete what a crash has left of a file that was being read. False if one is being read."""
    if (folder / _READING).exists():
        try:
            with FileLock(folder / f"{_READING}.lock", timeout=0), suppress(FileNotFoundError):
                shutil.rmtree(folder / _READING)
        except Timeout:
            return False
    return True


def _unpacked_size(content: bytes) -> int:
    """The reader says what is wrong with a damaged archive."""
    with suppress(
        OSError, EOFError, ValueError, zlib.error, zipfile.BadZipFile, NotImplementedError
    ):
        if content.startswith(b"\x1f\x8b"):
            return gzip.GzipFile(fileobj=io.BytesIO(content)).seek(MOST_UNPACKED_BYTES + 1)
        return sum(each.file_size for each in zipfile.ZipFile(io.BytesIO(content)).infolist())
    return len(content)
