"""The messages that come before and after the sites' parts in a masked sum.

A sum takes three exchanges: `ShareSecrets`, `Contribute` and `Unmask`. `AdvertiseKeys` comes first
for a site that left no keys at the end of the last sum. `Recover` comes before `Unmask` in a small
sum from which a site has dropped out.
"""

from typing import Annotated, Literal

from pydantic import Field

from fedtutor_common.protocol.run_names import RunId
from fedtutor_common.protocol.transport import MAX_SITES
from fedtutor_common.schema import Identifier, Schema, SiteName

Bytes16 = Annotated[bytes, Field(strict=True, min_length=16, max_length=16)]
Bytes32 = Annotated[bytes, Field(strict=True, min_length=32, max_length=32)]
Boxes = dict[SiteName, Annotated[bytes, Field(strict=True, min_length=48, max_length=48)]]
"""Each box holds a share of both of a site's secrets, encrypted for one neighbour."""
Sites = Annotated[tuple[SiteName, ...], Field(max_length=MAX_SITES)]
SiteCount = Annotated[int, Field(ge=2, le=MAX_SITES)]


class MaskingKeys(Schema):
    """A site's public keys for one masked sum, signed with its long-term key."""

    identity: bytes = Field(strict=True, max_length=512)
    """The long-term public key, as PEM."""
    cipher: Bytes32
    mask: Bytes32
    signature: bytes = Field(strict=True, max_length=256)


class AdvertiseKeys(Schema):
    """Make keys for one masked sum."""

    kind: Literal["advertise"] = "advertise"


class KeyOffer(Schema):
    """A site's keys, and what its policy demands of the sum that they are used in."""

    kind: Literal["keys"] = "keys"
    keys: MaskingKeys
    min_sites: SiteCount
    peers: tuple[Identifier, ...] | None = Field(default=None, max_length=MAX_SITES)
    """The fingerprints that the site has pinned, which limit who can share its sum."""


class SumPlan(Schema):
    """What every participant is told about a sum. Keys depend on it, so all must get the same
    plan."""

    run: RunId
    sums: tuple[Identifier, ...] = Field(min_length=1, max_length=2)
    """The task's `names`."""
    participants: dict[SiteName, Identifier] = Field(min_length=1, max_length=MAX_SITES)
    """Each site's fingerprint, by its name."""
    min_sites: SiteCount
    """The highest `min_sites` in any participant's policy."""
    fewest_members: SiteCount


class ShareSecrets(Schema):
    """Split the secrets behind your masks among your neighbourhood."""

    kind: Literal["share"] = "share"
    plan: SumPlan
    neighbourhood: dict[SiteName, MaskingKeys] = Field(max_length=MAX_SITES)
    """The site and its neighbours."""


class SecretShares(Schema):
    kind: Literal["shares"] = "shares"
    boxes: Boxes
    checks: dict[SiteName, tuple[Bytes16, Bytes16]]
    """A hash of each holder's two shares, so that a wrong one is known when it is revealed."""
    bound_to: tuple[Sites, ...] = Field(max_length=2)
    """The members with whom this site has helped to unmask these sums before."""


class Recover(Schema):
    """Help to remove the masks that were agreed with the `absent`. This unmasks nothing yet."""

    kind: Literal["recover"] = "recover"
    session: Bytes32
    absent: Sites


class Recovered(Schema):
    kind: Literal["recovered"] = "recovered"
    shares: dict[SiteName, Bytes16]
    """Of each absent neighbour's pairwise secret."""


class Unmask(Schema):
    """The parts of all participants but the `absent` arrived in time."""

    kind: Literal["unmask"] = "unmask"
    session: Bytes32
    absent: Sites


class Revealed(Schema):
    kind: Literal["revealed"] = "revealed"
    shares: dict[SiteName, Bytes16]
    """Of each member's own secret, and of each absent site's pairwise secret. Never of both."""
    next_offer: KeyOffer
    """The site's keys for the next sum, which then needs no `AdvertiseKeys`."""


MaskingRequest = AdvertiseKeys | ShareSecrets | Recover | Unmask
MaskingReply = KeyOffer | SecretShares | Recovered | Revealed
