"""What both ends of a connection agree on: keys, invitations, greetings, limits and pace."""

import hashlib
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Literal

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import AfterValidator, Field, StringConstraints

from fedtutor_common.runtime.addresses import join_address
from fedtutor_common.schema import Identifier, Schema, SiteName

VERSION = version("fedtutor")
MAX_MESSAGE_BYTES = 256 * 2**20
MAX_SITES = 2**10
"""In one sum."""
INVITATION_FORMAT = 1
MAX_INVITATION_BYTES = 2**20

FLOWER_ENVIRONMENT = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
}
"""Set before Flower is imported, whatever the user's environment says."""

GREETING, REQUEST = "query.greeting", "query.request"
"""The two types of Flower message. Each has one record, with `payload` and `signature`."""
RECORD = "fedtutor"
TTL_MARGIN_SECONDS = 60
"""A message lives this long past its deadline, as a SuperLink will not take an expired one."""

ALIVE_FILE = "alive"
"""Touched every few seconds in the folder of a coordinator or a site that is in working order."""

MemberState = Literal["invited", "pending", "approved", "revoked"]


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def private_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def public_pem(key: ec.EllipticCurvePrivateKey | ec.EllipticCurvePublicKey) -> bytes:
    public = key.public_key() if isinstance(key, ec.EllipticCurvePrivateKey) else key
    return public.public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )


def load_private_key(pem: bytes) -> ec.EllipticCurvePrivateKey:
    key = serialization.load_pem_private_key(pem, None)
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise ValueError("expected an elliptic-curve key")
    return key


def load_public_key(pem: bytes) -> ec.EllipticCurvePublicKey:
    key = serialization.load_pem_public_key(pem)
    if not isinstance(key, ec.EllipticCurvePublicKey) or key.curve.name != ec.SECP256R1.name:
        raise ValueError("expected a P-256 key")
    return key


def fingerprint(public_key: bytes) -> str:
    """128 bits of the SHA-256 of `public_pem`, in groups that can be read aloud."""
    return hashlib.sha256(public_key).digest()[:16].hex("-", 2)


def signed_part(recipient: bytes, message_type: str, payload: bytes) -> bytes:
    """The bytes that the coordinator signs. They name the recipient, so that a SuperLink cannot
    pass one site's message to another."""
    return recipient + message_type.encode() + hashlib.sha256(payload).digest()


def poll_interval(waited_seconds: float) -> float:
    """The seconds to sleep before the next poll. They grow with the time waited, up to one
    second."""
    return min(0.003 + waited_seconds / 6, 0.1 + waited_seconds / 100, 1.0)


def touch_alive_file(folder: Path) -> None:
    (folder / ALIVE_FILE).touch()


PublicKey = Annotated[
    str, AfterValidator(lambda pem: public_pem(load_public_key(pem.encode())).decode())
]
Version = Annotated[str, StringConstraints(pattern=r"^[0-9][0-9A-Za-z.+!-]{0,31}$")]


class Coordinator(Schema):
    """How a site finds its coordinator, and checks its identity."""

    host: str = Field(min_length=1)
    port: int = Field(ge=1, le=65535)
    authority: str
    """The certificates, in PEM, that the coordinator's own must lead to."""
    key: PublicKey
    """Signs every message to a site."""

    @property
    def address(self) -> str:
        return join_address(self.host, self.port)


class Invitation(Schema):
    """The one file that a coordinator sends a school."""

    format: int = INVITATION_FORMAT
    name: SiteName
    coordinator: Coordinator
    enrolment_key: str
    """A private key that can be used once, and only to register the site's own public key."""


class Greeting(Schema):
    """The coordinator's first message on each connection. It is sent again when it changes."""

    version: Version
    time: float
    state: MemberState
    problems: tuple[Identifier, ...] = ()
    """The problems to which the latest run's curriculum gives skills."""
    skills: tuple[Identifier, ...] = ()
    """The skills of the latest run. Only an approved site is told."""


class GreetingReply(Schema):
    """A site's answer to a greeting."""

    version: Version
    public_key: PublicKey
    working: bool
    """True from a site agent. False from `site join` and `site check`, which take no requests."""
