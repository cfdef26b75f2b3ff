"""Stores an uploaded file on disk while it is read, since the readers need a path."""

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

_TEMPORARY_FOLDER = ".reading"


def checked_name(name: str) -> str:
    """Return `name`, or raise an error unless it is a valid file name on every system."""
    if re.search(r'[\x00-\x1f\x7f/\\:*?"<>|\ud800-\udfff]|^[.\s]|[.\s]$|^$', name):
        raise InputError(
            "A file's name may not begin or end with a dot or a space, "
            'or have any of / \\ : * ? " < > |; rename it.'
        )
    if len(name.encode()) > MOST_NAME_BYTES:
        raise InputError(f"A file's name may have up to {MOST_NAME_BYTES} bytes; shorten it.")
    return name


@contextmanager
def temporary_upload_folder(folder: Path, files: Mapping[str, bytes]) -> Iterator[Path]:
    """Write the files into a temporary folder, and yield that folder's path.

    The folder is deleted when the block ends. Its path is removed from the message of any input
    error that the block raises.

    Args:
        folder: The site's folder, inside which the temporary one is made.
        files: Each file's content, by its name.
    """
    for name, content in files.items():
        if _unpacked_size(content) > MOST_UNPACKED_BYTES:
            most = MOST_UNPACKED_BYTES >> 20
            raise InputError(f"{name} unpacks to over {most} MB; export a shorter period.")
    with FileLock(folder / f"{_TEMPORARY_FOLDER}.lock"):
        (folder / _TEMPORARY_FOLDER).mkdir(mode=0o700, exist_ok=True)
        with TemporaryDirectory(dir=folder / _TEMPORARY_FOLDER) as name:
            place = Path(name)
            for name, content in files.items():
                (place / checked_name(name)).write_bytes(content)
            try:
                yield place
            except Refusal as refusal:
                asked = refusal.clarification
                source, problem = (
                    strip_folder_from_message(t, place) for t in (asked.source, asked.problem)
                )
                raise type(refusal)(source, problem, asked.cells, asked.alternatives) from None
            except InputError as error:
                raise InputError(strip_folder_from_message(str(error), place)) from None


def strip_folder_from_message(text: str, place: Path) -> str:
    """Return a reader's message with the folder `place` removed from each path."""
    spellings = (str(place / "x")[:-1], repr(str(place / "x"))[1:-2], str(place))
    return re.sub("|".join(map(re.escape, spellings)), "", text)


def remove_leftover_uploads(folder: Path) -> bool:
    """Delete the temporary copies of uploads that a crash has left in the site's `folder`.

    Returns False, and deletes nothing, if an upload is being read right now.
    """
    if (folder / _TEMPORARY_FOLDER).exists():
        try:
            with (
                FileLock(folder / f"{_TEMPORARY_FOLDER}.lock", timeout=0),
                suppress(FileNotFoundError),
            ):
                shutil.rmtree(folder / _TEMPORARY_FOLDER)
        except Timeout:
            return False
    return True


def _unpacked_size(content: bytes) -> int:
    """Return the size in bytes after unpacking a gzip or zip file.

    For a damaged archive it returns the packed size, and the reader later reports the damage.
    """
    with suppress(
        OSError, EOFError, ValueError, zlib.error, zipfile.BadZipFile, NotImplementedError
    ):
        if content.startswith(b"\x1f\x8b"):
            return gzip.GzipFile(fileobj=io.BytesIO(content)).seek(MOST_UNPACKED_BYTES + 1)
        return sum(each.file_size for each in zipfile.ZipFile(io.BytesIO(content)).infolist())
    return len(content)
