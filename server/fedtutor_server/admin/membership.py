"""Who belongs to the federation. Commands change it here, and a running coordinator follows.

A site is `invited`, is `pending` once it has handed in its own key, and is then `approved`.
"""

import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from fedtutor_common.errors import InputError
from fedtutor_common.protocol.transport import MemberState, fingerprint
from fedtutor_common.runtime.files import open_database
from fedtutor_common.schema import SiteName

MEMBERS_FILE = "members.sqlite"
PRESENCE_SECONDS = 5
"""How often a running coordinator records who is connected."""

_MIGRATIONS = [
    [
        """CREATE TABLE sites (name TEXT PRIMARY KEY COLLATE NOCASE, state TEXT NOT NULL,
        public_key BLOB NOT NULL UNIQUE, version TEXT, connected INTEGER, last_seen REAL)""",
        "CREATE TABLE retired_keys (public_key BLOB PRIMARY KEY)",
    ]
]


@dataclass(frozen=True)
class MemberSite:
    name: str
    state: MemberState
    public_key: bytes
    """The invitation's one-time key while the site is `invited`, and then its own."""
    version: str | None
    online: bool
    last_seen: float | None

    @property
    def fingerprint(self) -> str | None:
        return None if self.state == "invited" else fingerprint(self.public_key)


class MemberStore:
    """Use one instance from one thread at a time. Any number of processes may open the folder."""

    def __init__(self, folder: Path) -> None:
        self._database = open_database(folder / MEMBERS_FILE, _MIGRATIONS)

    def close(self) -> None:
        self._database.close()

    def sites(self) -> list[MemberSite]:
        """In every state, sorted by name."""
        recent = time.time() - 4 * PRESENCE_SECONDS
        rows = self._database.execute("SELECT * FROM sites ORDER BY name COLLATE BINARY")
        return [
            MemberSite(name, state, key, version, bool(connected and seen > recent), seen)
            for name, state, key, version, connected, seen in rows
        ]

    def approved(self) -> list[str]:
        return [site.name for site in self.sites() if site.state == "approved"]

    def site(self, name: str) -> MemberSite:
        if site := self._named(name):
            return site
        raise InputError(f"There is no site {name!r}; see `fedtutor server sites`.")

    def invite(self, name: str, enrolment_key: bytes) -> str:
        """An earlier invitation under this name stops working. Returns the name as first spelt."""
        try:
            TypeAdapter(SiteName).validate_python(name)
        except ValidationError:
            raise InputError(
                f"{name!r} cannot name a site; use up to 63 letters, digits, spaces and .'&()-_"
            ) from None
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            if known := self._named(name):
                if known.state in ("pending", "approved"):
                    raise InputError(f"{name} has already joined; revoke it to invite it afresh.")
                name = known.name
                self._retire_key(name)
            self._database.execute(
                "REPLACE INTO sites (name, state, public_key) VALUES (?, 'invited', ?)",
                (name, enrolment_key),
            )
        return name

    def enrol(self, enrolment_key: bytes, public_key: bytes) -> bool:
        """Replace an invitation's key by the site's own. False if either key was used before."""
        with self._database:
            row = self._database.execute(
                "UPDATE OR IGNORE sites SET state = 'pending', public_key = :own "
                "WHERE public_key = :once AND state = 'invited' AND :own != :once "
                "AND :own NOT IN retired_keys",
                {"own": public_key, "once": enrolment_key},
            )
            if row.rowcount:
                self._database.execute("INSERT INTO retired_keys VALUES (?)", (enrolment_key,))
        return bool(row.rowcount)

    def approve(self, name: str, *, expected_fingerprint: str | None = None) -> MemberSite:
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            site = self.site(name)
            if site.state == "invited":
                raise InputError(f"{site.name} has not run `fedtutor site join` yet.")
            if site.state == "revoked":
                raise InputError(f"{site.name} was revoked; invite it afresh.")
            if expected_fingerprint and expected_fingerprint.strip().lower() != site.fingerprint:
                raise InputError(
                    f"{site.name} joined with the key {site.fingerprint}, which is not the one "
                    "given; if the school confirms its own, revoke the site and invite it afresh."
                )
            self._database.execute("UPDATE sites SET state = 'approved' WHERE name = ?", (name,))
        return self.site(name)

    def admit(self, name: str, public_key: bytes) -> None:
        """Approve a key that came through no invitation. A known key stays as it is."""
        with self._database:
            self._database.execute(
                "REPLACE INTO sites (name, state, public_key) SELECT :name, 'approved', :key "
                "WHERE :key NOT IN (SELECT public_key FROM sites)",
                {"name": name, "key": public_key},
            )

    def revoke(self, name: str) -> MemberSite:
        query = "UPDATE sites SET state = 'revoked', connected = 0 WHERE name = ?"
        with self._database:
            self._database.execute(query, (self.site(name).name,))
        return self.site(name)

    def record_version(self, name: str, version: str) -> None:
        with self._database:
            self._database.execute("UPDATE sites SET version = ? WHERE name = ?", (version, name))

    def record_presence(self, connected: Collection[str]) -> None:
        with self._database:
            self._database.execute("UPDATE sites SET connected = 0 WHERE connected")
            self._database.executemany(
                "UPDATE sites SET connected = 1, last_seen = ? WHERE name = ?",
                [(time.time(), name) for name in connected],
            )

    def _named(self, name: str) -> MemberSite | None:
        """The site with this name, ignoring case. SQLite's NOCASE covers only the letters A to
        Z."""
        alike = [site for site in self.sites() if site.name.lower() == name.lower()]
        return min(alike, key=lambda site: site.name != name, default=None)

    def _retire_key(self, name: str) -> None:
        """Never accept this site's key again, since a SuperLink cannot register a key twice."""
        query = "REPLACE INTO retired_keys SELECT public_key FROM sites WHERE name = ?"
        self._database.execute(query, (name,))
