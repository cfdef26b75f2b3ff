"""Reads an xAPI record store page by page, with a saved cursor that survives any outage.

A pass reads every statement since a start time. The start time advances only when a pass has ended,
so a store may give its pages in any order. Passes overlap, which is harmless: a statement that is
already stored changes nothing.
"""

import json
import logging
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import urlencode, urljoin

from fedtutor_client.answers import statements
from fedtutor_client.answers.journal import Journal
from fedtutor_client.answers.types import Refused
from fedtutor_client.platforms.connection import Connection, PlatformFailed
from fedtutor_client.platforms.registry import RecordStore, origin
from fedtutor_client.platforms.xapi import VERSION, VERSION_HEADER
from fedtutor_client.tutoring.school import School
from fedtutor_common.durations import WEEK_SECONDS

RECORD_STORE_POLL_SECONDS = 15.0
STATEMENTS_PER_PAGE = 500
OVERLAP_SECONDS = 300
"""How far passes overlap, because a store may list a statement a little after it has stored it."""
LONG_OVERLAP_SECONDS = WEEK_SECONDS
LONG_OVERLAP_EVERY_SECONDS = 6 * 3600
"""How often a pass uses the long overlap. The Ralph record store compares `since` with when an
answer was given, not when it was stored, so a short overlap would miss an answer that came late."""

log = logging.getLogger(__name__)


class Cursor(NamedTuple):
    """How far one record store has been read. Times are Unix times in seconds."""

    added_at: float = 0
    read_until: float = 0
    """When the newest statement of the finished passes was stored."""
    more: str | None = None
    """The URL of the next page, while a pass is under way."""
    newest: float = 0
    """What `read_until` will be when that pass ends."""
    looked_back_at: float = 0
    """When the last pass with the long overlap began."""

    @classmethod
    def of(cls, journal: Journal, name: str, store: RecordStore) -> "Cursor":
        """Load the saved cursor, or return a new one if the store has since been added again."""
        fields = json.loads(journal.cursor(name) or "{}")
        saved = cls(**{field: fields[field] for field in fields.keys() & cls._fields})
        return saved if saved.added_at == store.added_at else cls(store.added_at)

    def __str__(self) -> str:
        if self.more or not self.read_until:
            return "reading" if self.more else "nothing read yet"
        return f"read up to {datetime.fromtimestamp(self.read_until, UTC):%Y-%m-%d %H:%M} UTC"


def connect(store: RecordStore) -> Connection:
    credentials = store.user, store.password
    return Connection(store.endpoint, auth=credentials, headers={VERSION_HEADER: VERSION})


def first_page(store: RecordStore, since: float = 0) -> str:
    """Return the URL of the first page of statements since a Unix time, or of all if it is 0."""
    query = {"ascending": "true", "limit": str(STATEMENTS_PER_PAGE)}
    if since > 0:
        query["since"] = datetime.fromtimestamp(since, UTC).isoformat(timespec="seconds")
    return f"{store.endpoint}/statements?{urlencode(query)}"


def fetch(connection: Connection, address: str) -> tuple[list[Any], str | None]:
    """Return a page's statements and the URL of the next page. Raises `PlatformFailed`."""
    status, _, body = connection.ask(address)
    if status != 200:
        remedy = {401: "user and password", 403: "user's rights"}.get(status, "address")
        hint = f"; check the {remedy}" if status < 500 else ""
        raise PlatformFailed(f"It replied with status {status}{hint}.", status)
    try:
        page = json.loads(body)
        found, more = page["statements"], page.get("more") and urljoin(address, page["more"])
    except (ValueError, RecursionError, LookupError, TypeError):
        found = None
    if not isinstance(found, list):
        raise PlatformFailed("Its reply is not a page of xAPI statements; check the address.")
    if more and origin(more) != origin(address):  # The password would go there too.
        raise PlatformFailed("It names another server for its next page.")
    return found, more or None


class StoreReader:
    """Copies the answers in one record store into the school's journal."""

    def __init__(self, school: School, name: str, store: RecordStore) -> None:
        self._school, self._name, self.store = school, name, store
        self._cursor = Cursor.of(school.store.journal, name, store)
        self._connection, self._asked, self._last_refusal = connect(store), set[str](), ""

    def close(self) -> None:
        self._connection.close()

    def read(self) -> float:
        """Read one page. Returns the seconds until the next is due."""
        try:
            self._read_page()
        except PlatformFailed as error:
            # A link to a page may have expired, and stores say so in many ways.
            if error.status not in (None, 401, 403, 408, 429, 502, 503, 504):
                self._cursor = self._cursor._replace(more=None)
            raise
        return 0 if self._cursor.more else RECORD_STORE_POLL_SECONDS

    def _read_page(self) -> None:
        cursor, now = self._cursor, time.time()
        if (address := cursor.more) is None:
            self._asked.clear()
            overlap = OVERLAP_SECONDS
            if now - cursor.looked_back_at > LONG_OVERLAP_EVERY_SECONDS:
                overlap, cursor = LONG_OVERLAP_SECONDS, cursor._replace(looked_back_at=now)
            address = first_page(self.store, cursor.read_until - overlap)
        found, more = fetch(self._connection, address)
        self._asked.add(address)
        self._store_statements(found)
        if more in self._asked:
            raise PlatformFailed("Its pages lead in a circle.", 200)
        newest = max([cursor.newest, *(min(_stored_at(each), now) for each in found)])
        until = cursor.read_until if more else newest
        self._save(cursor._replace(read_until=until, more=more, newest=newest))

    def _store_statements(self, found: list[Any]) -> None:
        """Store a page's statements, skipping each one that is refused.

        Nobody can correct a statement in a record store, so a bad one must not block the others.
        """
        meant, refusals = dict[int, statements.ParsedStatement](), []
        for index, statement in enumerate(statements.with_statement_ids(found)):
            try:
                if each := statements.parse_statement(statement, index):
                    meant[index] = each
            except Refused as refusal:
                refusals.append(str(refusal))
        while True:
            try:
                statements.store(self._school.store.write, meant, statements.lacking_ids(found))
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
        self._cursor = cursor


def _stored_at(statement: Any) -> float:
    with suppress(ValueError, TypeError, AttributeError, OverflowError):
        moment = datetime.fromisoformat(statement.get("stored") or statement.get("timestamp"))
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return 0
