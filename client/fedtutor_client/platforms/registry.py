"""The platforms whose users sign in by LTI, and those that the school follows."""

import re
import threading
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from pydantic import AfterValidator, Field

from fedtutor_client.data.formats.statements import student_id_of_actor
from fedtutor_client.folder.tokens_file import open_tokens_file
from fedtutor_common.errors import InputError
from fedtutor_common.runtime.addresses import is_loopback
from fedtutor_common.schema import Identifier, Schema

StudentId = Literal["account", "email", "user-id", "sourced-id", "custom"]
"""Which field of a platform's user is their student id at the school. "account" is the id that xAPI
statements give them."""

_ADDRESS = re.compile(r"https?://([A-Za-z0-9.-]+|\[[0-9A-Fa-f:]+\])(:\d{1,5})?([/?][!-~]*)?")


def _checked_address(address: str) -> str:
    if not _ADDRESS.fullmatch(address):
        raise ValueError("give an address such as https://lms.example.org")
    if address.startswith("http:") and not is_loopback(urlsplit(address).hostname or ""):
        raise ValueError("students' data would cross the network unencrypted; use https")
    return address


Address = Annotated[str, AfterValidator(_checked_address)]
BaseAddress = Annotated[Address, AfterValidator(lambda address: address.rstrip("/"))]


def origin(address: str) -> str:
    """Return the URL's scheme, host and port, as a browser writes them."""
    parts = urlsplit(address.lower())
    usual = ":443" if parts.scheme == "https" else ":80"
    return f"{parts.scheme}://{parts.netloc.removesuffix(usual)}"


class Tool(Schema):
    """The school's server, in its role as an LTI tool."""

    address: BaseAddress
    """The URL at which browsers reach the school's server."""


class Registration(Tool):
    """What the school and one platform have agreed for LTI."""

    issuer: Address
    client_id: Identifier
    deployments: tuple[Identifier, ...] = Field(min_length=1)
    login_url: Address
    token_url: Address
    keys_url: Address
    origins: tuple[Address, ...] = ()
    """Further URLs at which the platform runs."""
    student_id: StudentId = "account"
    courses: dict[Identifier, Identifier] = {}
    """Maps a course's id to the school's class. The platform is not asked for the roster of a
    course that is listed here."""

    @property
    def source(self) -> str:
        """The name of this platform in the journal's roster entries."""
        return f"{self.issuer} {self.client_id}"

    @property
    def every_origin(self) -> list[str]:
        return sorted(set(map(origin, (self.issuer, self.login_url, *self.origins))))


class RecordStore(Schema):
    endpoint: BaseAddress
    """The part of the store's URL before `/statements`."""
    user: str
    password: str = Field(repr=False)
    added_at: float
    """When the store was added. A store that is added again is read again from its start."""


class Moodle(Schema):
    address: BaseAddress
    token: str = Field(repr=False)
    student_id: Literal["email", "username", "sourced-id"] = "email"
    """The field of a Moodle user that the school's exports and roster use as the student id."""
    added_at: float

    def account(self, user: int) -> str:
        """Return the student id that this Moodle's xAPI statements and LTI launches give a user."""
        return student_id_of_actor({"account": {"homePage": self.address, "name": str(user)}})


class Platforms:
    """The database of a site's LTI registrations and followed platforms.

    A running server sees each change at once. Threads and processes may share it.
    """

    def __init__(self, folder: Path) -> None:
        self._database, self._lock = open_tokens_file(folder), threading.Lock()

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def registrations(self) -> dict[str, Registration]:
        rows = self._run("SELECT * FROM registrations ORDER BY name")
        return {name: Registration.model_validate_json(text) for name, text in rows}

    def stores(self) -> dict[str, RecordStore]:
        rows = self._run("SELECT * FROM stores ORDER BY name")
        return {name: RecordStore.model_validate_json(text) for name, text in rows}

    def followed(self) -> dict[str, RecordStore | Moodle]:
        rows = self._run("SELECT * FROM moodles ORDER BY name")
        return {name: Moodle.model_validate_json(text) for name, text in rows} | self.stores()

    def register(self, name: str, new: Registration) -> None:
        for other, old in self.registrations().items():
            if other != name and (old.issuer, old.client_id) == (new.issuer, new.client_id):
                raise InputError(f"'{other}' has this issuer and client id; change that one.")
        self._run("REPLACE INTO registrations VALUES (?, ?)", name, new.model_dump_json())

    def follow(self, name: str, new: RecordStore | Moodle) -> None:
        for other, old in self.followed().items():
            is_same = isinstance(old, Moodle) and old.address == getattr(new, "address", None)
            if other != name and is_same:
                raise InputError(f"This Moodle is followed as '{other}'; give that name.")
            if other == name and not is_same and Moodle in (type(old), type(new)):
                raise InputError(f"'{name}' is another platform; --remove it, or give a new name.")
        table = "moodles" if isinstance(new, Moodle) else "stores"
        self._run(f"REPLACE INTO {table} VALUES (?, ?)", name, new.model_dump_json())

    def unregister(self, name: str) -> None:
        if not self._run("DELETE FROM registrations WHERE name = ? RETURNING name", name):
            raise InputError(f"There is no platform '{name}'; `fedtutor site lti` lists them.")

    def unfollow(self, name: str) -> None:
        if name not in self.followed():
            raise InputError(
                f"No '{name}' is followed; `fedtutor site follow` lists those that are."
            )
        for table in "stores", "moodles":
            self._run(f"DELETE FROM {table} WHERE name = ?", name)

    def signing_key(self) -> tuple[str, str]:
        """Return the private and public key, in PEM, with which the school asks for a roster.

        The key is generated on first use.
        """
        pem, query = serialization.Encoding.PEM, "SELECT pem FROM signing_key"
        if not self._run(query):
            new = rsa.generate_private_key(public_exponent=65537, key_size=2048).private_bytes(
                pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
            )
            self._run("INSERT OR IGNORE INTO signing_key VALUES (1, ?)", new.decode())
        ((private,),) = self._run(query)
        key = serialization.load_pem_private_key(
            private.encode(),
            None,
            unsafe_skip_rsa_key_validation=True,  # This method generated the key.
        )
        public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
        return private, public.decode()

    def _run(self, statement: str, *values: object) -> list[Any]:
        with self._lock, self._database:
            return self._database.execute(statement, values).fetchall()
