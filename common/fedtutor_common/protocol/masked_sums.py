"""The messages that come before and after the sites' parts in a masked sum."""

from typing import Annotated, Literal

from pydantic import Field

from fedtutor_common.protocol.messages import RunId
from fedtutor_common.protocol.transport import MAX_SITES
from fedtutor_common.schema import Identifier, Schema, SiteName

Bytes16 = Annotated[bytes, Field(strict=True, min_length=16, max_length=16)]
Bytes32 = Annotated[bytes, Field(strict=True, min_length=32, max_length=32)]
Box = Annotated[bytes, Field(strict=True, min_length=48, max_length=48)]
"""Two shares, encrypted for one peer."""
Boxes = dict[SiteName, Box]
"""From every site that shared its secrets."""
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


MaskingRequest = Advertise | Share | Unmask
MaskingReply = Keys | Shares | Revealed
