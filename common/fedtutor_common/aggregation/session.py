"""Who masks with whom in one sum, and how many it takes to unmask it.

The participants are placed in a ring, in an order that is new for each sum. Each masks with its
nearest neighbours on both sides, whose number grows with the logarithm of the ring's size (Bell
et al., 2020). With up to 61 participants, all are neighbours. A site's neighbourhood includes
the site itself.
"""

import hashlib
import math
from collections.abc import Collection

from fedtutor_common.protocol.masked_sums import SumPlan
from fedtutor_common.protocol.messages import pack

OWN, PAIRWISE = range(2)
"""A site's two secrets, in the order in which their shares are kept."""

USUAL_MIN_SITES = 3
"""The fewest sites in a masked sum, unless all of their policies allow two."""
SPARE_SHARE = 0.2
"""The share of the participants that may drop out without the sum having to start again."""
FEWEST_COLLUDERS = 8
"""At least this many schools, or else all the others, must collude to unmask one school's part."""


def neighbourhood_size(participants: int) -> int:
    return min(participants, 2 * math.ceil(5 * math.log2(participants)) + 1)


def thresholds(participants: int, min_sites: int) -> tuple[int, int]:
    """The numbers of shares that rebuild a site's own secret, and its pairwise secret.

    Every member's own secret is rebuilt, so it is the pairwise one that hides a member's part.

        >>> thresholds(7, min_sites=3)
        (4, 6)
    """
    neighbourhood = neighbourhood_size(participants)
    own = max(neighbourhood // 2 + 1, min_sites - (participants - neighbourhood))
    return own, max(own, min(neighbourhood - 1, FEWEST_COLLUDERS))


def fewest_members(participants: int, min_sites: int, *, spare_share: float = SPARE_SHARE) -> int:
    """The fewest parts with which a sum may be unmasked, if `spare_share` of them may be
    missing.

    >>> [fewest_members(participants, min_sites=3) for participants in (3, 4, 9, 50)]
    [3, 3, 8, 40]
    """
    spare = math.ceil(round(participants * spare_share, 9))
    majority = participants // 2 + 1
    return max(participants - spare, majority, min_sites, *thresholds(participants, min_sites))


class MaskingSession:
    """What is public about one masked sum. Every mask and box depends on its whole plan."""

    def __init__(self, plan: SumPlan) -> None:
        count = len(plan.participants)
        self.plan, self.id = plan, hashlib.sha256(pack(plan)).digest()
        self.thresholds = thresholds(count, plan.min_sites)
        lowest = fewest_members(count, plan.min_sites, spare_share=1)
        self.fewest_members = max(plan.fewest_members, lowest)
        ring = sorted(
            plan.participants, key=lambda s: hashlib.sha256(self.id + s.encode()).digest()
        )
        self._size, self._twice_round = neighbourhood_size(count), ring * 2
        self._starts = {
            site: (place - self._size // 2) % count if self._size < count else 0
            for place, site in enumerate(ring)
        }

    def neighbourhood(self, site: str) -> list[str]:
        """`site` and its neighbours, in the order of their shares of its secrets."""
        return self._twice_round[self._starts[site] : self._starts[site] + self._size]

    def can_rebuild(self, secret: int, sites: Collection[str], holders: Collection[str]) -> bool:
        """Whether `holders` have enough shares to rebuild one secret of each of `sites`.

        Args:
            secret: `OWN` or `PAIRWISE`.
            sites: The secrets' owners.
            holders: The sites that will reveal their shares.
        """
        present, needed = set(holders), self.thresholds[secret]
        return all(len(present.intersection(self.neighbourhood(site))) >= needed for site in sites)

    def can_close(self, members: Collection[str], dropped: Collection[str] = ()) -> bool:
        """Whether `members` can unmask their sum, after the `dropped` sites shared secrets and
        left."""
        return (
            len(members) >= self.fewest_members
            and self.can_rebuild(OWN, members, members)
            and self.can_rebuild(PAIRWISE, dropped, members)
        )
