"""Reads each followed platform from a thread of its own, so that none holds up another."""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import NamedTuple

from fedtutor_client.answers.journal import Journal
from fedtutor_client.platforms.connection import PlatformFailed
from fedtutor_client.platforms.moodle.progress import summary
from fedtutor_client.platforms.moodle.reader import MoodleReader
from fedtutor_client.platforms.record_store import Cursor, StoreReader
from fedtutor_client.platforms.registry import Moodle, Platforms, RecordStore
from fedtutor_client.tutoring.school import School

REGISTRY_POLL_SECONDS = 1.0
"""How often the list of followed platforms is looked at."""
RETRY_SECONDS = 30.0

log = logging.getLogger(__name__)


class Status(NamedTuple):
    address: str
    progress: str
    trouble: str


def status(journal: Journal, name: str, source: RecordStore | Moodle) -> Status:
    """Return how far a followed platform has been read, and any current error."""
    trouble = journal.cursor(_trouble_key(name, source)) or ""
    if isinstance(source, Moodle):
        progress, lasting = summary(journal, source)
        return Status(source.address, progress, trouble or lasting)
    return Status(source.endpoint, str(Cursor.of(journal, name, source)), trouble)


@contextmanager
def following(school: School, platforms: Platforms) -> Iterator[None]:
    """While the context is open, read every followed platform, including any added meanwhile."""
    stop = threading.Event()
    running: dict[tuple[str, RecordStore | Moodle], threading.Event] = {}

    def start_and_stop_threads() -> None:
        wanted = platforms.followed().items()
        for ended in running.keys() - wanted:
            running.pop(ended).set()
        for name, source in wanted - running.keys():
            running[name, source] = own_stop = threading.Event()
            arguments = school, name, source, own_stop
            threading.Thread(target=_follow, args=arguments, name=name, daemon=True).start()

    def run() -> None:
        while not stop.is_set():
            try:
                start_and_stop_threads()
            except Exception as error:
                log.error("Cannot read which platforms are followed: %r", error)
                stop.wait(RETRY_SECONDS)
            stop.wait(REGISTRY_POLL_SECONDS)
        # Do not join these threads, so that one that hangs cannot block shutdown.
        for own_stop in running.values():
            own_stop.set()

    thread = threading.Thread(target=run, name="following", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _follow(school: School, name: str, source: RecordStore | Moodle, stop: threading.Event) -> None:
    reader: StoreReader | MoodleReader | None = None
    reported_trouble = None
    with ExitStack() as stack:
        while not stop.is_set():
            try:
                reader = reader or stack.enter_context(
                    closing(
                        MoodleReader(school, source, stop)
                        if isinstance(source, Moodle)
                        else StoreReader(school, name, source)
                    )
                )
                pause, trouble = reader.read(), ""
            except PlatformFailed as error:
                pause, trouble = RETRY_SECONDS, str(error)
            except Exception as error:  # For example a full disk. The cursor has not moved.
                pause, trouble = RETRY_SECONDS, f"Its answers cannot be stored ({error!r})."
            if trouble != reported_trouble and not stop.is_set():
                if trouble:
                    log.warning("Cannot read '%s'. %s It will be tried again.", name, trouble)
                elif reported_trouble:
                    log.info("'%s' can be read again.", name)
                with suppress(Exception):
                    school.store.journal.save_cursor(_trouble_key(name, source), trouble)
                    reported_trouble = trouble
            stop.wait(pause)


def _trouble_key(name: str, source: RecordStore | Moodle) -> str:
    return f"trouble {source.added_at} {name}"
