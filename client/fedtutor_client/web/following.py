"""Follows the school's record stores, page by page, from a cursor that outlasts any outage.

A pass reads every statement since some moment. The moment moves only when a pass has ended, so a
store may give its pages in any order. Passes overlap, which costs nothing but time: a statement
that is stored already changes nothing.
"""

import json
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import urlencode, urljoin, urlsplit

import httpx

from fedtutor_client.answers import statements
from fedtutor_client.answers.journal import Journal
from fedtutor_client.answers.types import Refused
from fedtutor_client.data.formats.statements import Answered, Voiding
from fedtutor_client.tutoring.school import School
from fedtutor_client.web.platforms import Platforms, RecordStore, origin
from fedtutor_client.web.xapi import VERSION, VERSION_HEADER
from fedtutor_common.errors import FedtutorError
from fedtutor_common.runtime.addresses import is_loopback

POLL_SECONDS = 15.0
TIMEOUT_SECONDS = 30.0
PAGE_SIZE = 500
MOST_PAGE_BYTES = 32 * 2**20
OVERLAP_SECONDS = 300
"""A store may show a statement a little after it has stored it."""
LONG_OVERLAP_SECONDS = 7 * 86_400
LONG_OVERLAP_EVERY_SECONDS = 6 * 3600
"""Ralph takes `since` to mean when an answer was given, and so would hide one that came late."""

log = logging.getLogger(__name__)


class StoreFailed(FedtutorError):
    """`status` is that of the store's reply, if it refused."""

    def __init__(self, reason: str, status: int | None = None) -> None:
        super().__init__(reason)
        self.status = status


class Cursor(NamedTuple):
    added_at: float = 0
    read_until: float = 0
    """When the newest statement of the finished passes was stored."""
    more: str | None = None
    """The next page of a pass that is under way."""
    newest: float = 0
    """What `read_until` will be when that pass ends."""
    looked_back_at: float = 0
    trouble: str = ""

    @classmethod
    def of(cls, journal: Journal, name: str, store: RecordStore) -> "Cursor":
        saved = cls(**json.loads(journal.cursor(name) or "{}"))
        return saved if saved.added_at == store.added_at else cls(store.added_at)

    def __str__(self) -> str:
        state = "nothing read yet"
        if self.more:
            state = "reading"
        elif self.read_until:
            state = f"read up to {datetime.fromtimestamp(self.read_until, UTC):%Y-%m-%d %H:%M} UTC"
        return f"{state}. {self.trouble}".strip()


def connect(store: RecordStore) -> httpx.Client:
    return httpx.Client(
        auth=(store.user, store.password),
        headers={VERSION_HEADER: VERSION},
        timeout=TIMEOUT_SECONDS,
        trust_env=not is_loopback(urlsplit(store.endpoint).hostname or ""),
    )


def first_page(store: RecordStore, since: float = 0) -> str:
    query = {"ascending": "true", "limit": str(PAGE_SIZE)}
    if since > 0:
        query["since"] = datetime.fromtimestamp(since, UTC).isoformat(timespec="seconds")
    return f"{store.endpoint}/statements?{urlencode(query)}"


def fetch(client: httpx.Client, address: str) -> tuple[list[Any], str | None]:
    """A page's statements, and the address of the next page. Raises `StoreFailed`."""
    body = bytearray()
    try:
        with client.stream("GET", address) as reply:
            if (status := reply.status_code) != 200:
                remedy = {401: "user and password", 403: "user's rights"}.get(status, "address")
                hint = f"; check the {remedy}" if status < 500 else ""
                raise StoreFailed(f"It replied with status {status}{hint}.", status)
            for piece in reply.iter_bytes():
                body += piece
                if len(body) > MOST_PAGE_BYTES:
                    raise StoreFailed(f"It sent a page of over {MOST_PAGE_BYTES >> 20} MiB.")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise StoreFailed(f"It cannot be reached ({error or type(error).__name__}).") from None
    try:
        page = json.loads(body)
        found, more = page["statements"], page.get("more") and urljoin(address, page["more"])
    except (ValueError, RecursionError, LookupError, TypeError):
        found = None
    if not isinstance(found, list):
        raise StoreFailed("Its reply is not a page of xAPI statements; check the address.")
    if more and origin(more) != origin(address):  # The password would go there too.
        raise StoreFailed("It names another server for its next page.")
    return found, more or None


class _Reader:
    """Reads one store into the school."""

    def __init__(self, school: School, name: str, store: RecordStore) -> None:
        self._school, self._name, self.store = school, name, store
        self._cursor = Cursor.of(school.store.journal, name, store)
        self._client, self._asked, self._last_refusal = connect(store), set[str](), ""
        self.due_at = 0.0

    def close(self) -> None:
        self._client.close()

    def step(self) -> None:
        """Read one page, and say in `due_at` when to read the next."""
        self.due_at = time.monotonic() + POLL_SECONDS
        try:
            self._read_page()
        except StoreFailed as error:
            # A link to a page may have expired, and stores say so in many ways.
            lost = error.status not in (None, 401, 403, 408, 429, 502, 503, 504)
            more = None if lost else self._cursor.more
            self._save(self._cursor._replace(more=more, trouble=str(error)))
        else:
            self.due_at = 0 if self._cursor.more else self.due_at

    def _read_page(self) -> None:
        cursor, now = self._cursor, time.time()
        if (address := cursor.more) is None:
            self._asked.clear()
            overlap = OVERLAP_SECONDS
            if now - cursor.looked_back_at > LONG_OVERLAP_EVERY_SECONDS:
                overlap, cursor = LONG_OVERLAP_SECONDS, cursor._replace(looked_back_at=now)
            address = first_page(self.store, cursor.read_until - overlap)
        found, more = fetch(self._client, address)
        self._asked.add(address)
        self._take(found)
        if more in self._asked:
            raise StoreFailed("Its pages lead in a circle.", 200)
        newest = max([cursor.newest, *(min(_stored_at(each), now) for each in found)])
        until = cursor.read_until if more else newest
        self._save(cursor._replace(read_until=until, more=more, newest=newest, trouble=""))

    def _take(self, found: list[Any]) -> None:
        """Nobody can mend a statement in a store, so one that is refused holds up no other."""
        meant, refusals = dict[int, Answered | Voiding](), []
        for index, statement in enumerate(statements.identified(found)):
            try:
                if each := statements.meaning(statement, index):
                    meant[index] = each
            except Refused as refusal:
                refusals.append(str(refusal))
        while True:
            try:
                statements.store(self._school.store.write, meant)
                break
            except Refused as refusal:
                refusals.append(str(refusal))
                if refusal.index is None:
                    raise
                del meant[refusal.index]
        if refusals and refusals[0] != self._last_refusal:
            self._last_refusal = refusals[0]
            text = "Left out %d statements of the record store '%s'. The first: %s"
            log.warning(text, len(refusals), self._name, refusals[0])

    def _save(self, cursor: Cursor) -> None:
        if cursor != self._cursor:
            self._school.store.journal.save_cursor(self._name, json.dumps(cursor._asdict()))
        if cursor.trouble and cursor.trouble != self._cursor.trouble:
            text = "Cannot read the record store '%s'. %s It will be tried again."
            log.warning(text, self._name, cursor.trouble)
        elif self._cursor.trouble and not cursor.trouble:
            log.info("The record store '%s' can be read again.", self._name)
        self._cursor = cursor


def _stored_at(statement: Any) -> float:
    with suppress(ValueError, TypeError, AttributeError, OverflowError):
        moment = datetime.fromisoformat(statement.get("stored") or statement.get("timestamp"))
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return 0


@contextmanager
def following(school: School, platforms: Platforms) -> Iterator[None]:
    """Follow from a thread every store that `platforms` has, or gains meanwhile."""
    stop, readers = threading.Event(), dict[str, _Reader]()

    def step() -> None:
        stores = platforms.stores()
        for name in [name for name, reader in readers.items() if stores.get(name) != reader.store]:
            readers.pop(name).close()
        for name, store in stores.items():
            if name not in readers:
                readers[name] = _Reader(school, name, store)
            if readers[name].due_at <= time.monotonic():
                readers[name].step()

    def run() -> None:
        pause = 0.0
        while not stop.wait(pause):
            try:
                step()
                pause = min(POLL_SECONDS, 1) * all(reader.due_at for reader in readers.values())
            except Exception as error:  # Such as a full disk. The cursor has not moved.
                pause = POLL_SECONDS
                if not stop.is_set():
                    log.error("Cannot store a record store's statements: %r", error)
        for reader in readers.values():
            reader.close()

    thread = threading.Thread(target=run, name="record stores", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(1)  # A store that hangs does not hold up the end.
