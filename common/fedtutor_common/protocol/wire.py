"""Every message between the coordinator and a site, and the envelope that it travels in."""

from typing import Annotated, Literal, Self

import msgpack
from pydantic import Field, ValidationError

from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.protocol.arrays import RingVector
from fedtutor_common.protocol.messages import (
    Declaration,
    Declare,
    Deliver,
    Describe,
    Description,
    Receipt,
    RunId,
    Setup,
    SiteReport,
    Task,
    pack,
    unpack,
)
from fedtutor_common.protocol.transport import MAX_MESSAGE_BYTES, MAX_SITES, VERSION
from fedtutor_common.schema import Identifier, Schema, SiteName

PROTOCOL = "fedtutor/" + ".".join(VERSION.split(".")[:2])
"""Releases that differ only in their last number have the same messages and the same models."""

Bytes16 = Annotated[bytes, Field(strict=True, min_length=16, max_length=16)]
Bytes32 = Annotated[bytes, Field(strict=True, min_length=32, max_length=32)]
Box = Annotated[bytes, Field(strict=True, min_length=48, max_length=48)]
"""Two shares, encrypted for one peer."""
Members = Annotated[tuple[SiteName, ...], Field(max_length=MAX_SITES)]


class Advertise(Schema):
    """Make keys for one masked sum."""

    kind: Literal["advertise"] = "advertise"


class Keys(Schema):
    """A site's public keys for one masked sum, signed with its long-term key."""

    kind: Literal["keys"] = "keys"
    identity: bytes = Field(strict=True, max_length=512)
    """The long-term public key, as PEM."""
    cipher: Bytes32
    mask: Bytes32
    min_sites: int = Field(ge=2, le=MAX_SITES)
    peers: tuple[Identifier, ...] | None = Field(default=None, max_length=MAX_SITES)
    """The fingerprints that the site has pinned, which limit who can share its sum."""
    signature: bytes = Field(strict=True, max_length=256)


class Share(Schema):
    """Split the secrets behind your masks among `participants`."""

    kind: Literal["share"] = "share"
    run: RunId
    sums: tuple[Identifier, ...] = Field(min_length=1, max_length=2)
    """The task's `names`."""
    participants: dict[SiteName, Keys] = Field(max_length=MAX_SITES)


class Shares(Schema):
    kind: Literal["shares"] = "shares"
    boxes: dict[SiteName, Box]
    checks: dict[SiteName, tuple[Bytes16, Bytes16]]
    """A hash of each holder's two shares, so that a wrong one is known when it is revealed."""
    bound_to: tuple[Members, ...] = Field(max_length=2)
    """The members with whom this site has helped to unmask these sums before."""


class Contribute(Schema):
    kind: Literal["contribute"] = "contribute"
    setup: Identifier
    """The digest of the set-up."""
    task: Task
    boxes: dict[SiteName, Box] | None
    """From every site that shared its secrets. None asks for an unmasked part."""


class Part(Schema):
    kind: Literal["part"] = "part"
    vector: RingVector
    report: SiteReport


class Unmask(Schema):
    """The parts of `members` arrived in time."""

    kind: Literal["unmask"] = "unmask"
    session: Bytes32
    members: Members


class Revealed(Schema):
    kind: Literal["revealed"] = "revealed"
    shares: dict[SiteName, Bytes16]
    """Of each member's own mask, and of each other site's pairwise key. Never of both."""
    next_keys: Keys
    """These save the next sum an exchange."""


class Keep(Schema):
    kind: Literal["keep"] = "keep"
    setup: Identifier
    model: Deliver


class Refusal(Schema):
    kind: Literal["refusal"] = "refusal"
    fault: Fault


RequestBody = Declare | Describe | Advertise | Share | Contribute | Unmask | Keep
ReplyBody = Declaration | Description | Keys | Shares | Part | Revealed | Receipt | Refusal


class _Envelope(Schema):
    protocol: str = PROTOCOL

    def to_bytes(self) -> bytes:
        packed = pack(self)
        if len(packed) > MAX_MESSAGE_BYTES:
            raise SiteError(Fault.BAD_MESSAGE, "A message is too large; use a smaller model.")
        return packed

    @classmethod
    def from_bytes(cls, packed: bytes) -> Self:
        if len(packed) > MAX_MESSAGE_BYTES:
            raise SiteError(Fault.BAD_MESSAGE, "A message is too large.")
        try:
            values = unpack(packed)
            if not isinstance(values, dict) or "protocol" not in values:
                raise ValueError("there is no envelope")
            if values["protocol"] != PROTOCOL:
                raise SiteError(Fault.OTHER_VERSION)
            return cls.model_validate(values)
        except ValidationError as error:
            raise SiteError(Fault.BAD_MESSAGE, repr(error.errors()[0]["loc"])[:200]) from None
        except (ValueError, TypeError, msgpack.UnpackException):
            raise SiteError(Fault.BAD_MESSAGE) from None


class Request(_Envelope):
    body: Annotated[RequestBody, Field(discriminator="kind")]
    setup: Setup | None = None
    """For a site that may not have it."""


class Reply(_Envelope):
    body: Annotated[ReplyBody, Field(discriminator="kind")]
