"""Which sites can share a masked sum, given what each one's policy demands of the others."""

from collections.abc import Mapping

from fedtutor_common.errors import Fault
from fedtutor_common.protocol.masked_sums import KeyOffer
from fedtutor_common.protocol.transport import fingerprint


def incompatible_sites(offers: Mapping[str, KeyOffer]) -> dict[str, Fault]:
    """The sites that must sit out, with the reason, so that all the others accept each other."""
    out = _pinning_conflicts(offers)
    too_few_peers = {
        s for s in offers if s not in out and offers[s].min_sites > len(offers) - len(out)
    }
    if not too_few_peers:
        return out
    # The pins of those that sit out no longer count.
    rest = {site: offer for site, offer in offers.items() if site not in too_few_peers}
    return dict.fromkeys(sorted(too_few_peers), Fault.TOO_FEW_SITES) | incompatible_sites(rest)


def _pinning_conflicts(offers: Mapping[str, KeyOffer]) -> dict[str, Fault]:
    """The sites to leave out because of pinned keys.

    The site with the most conflicts is left out first. In a tie, a site that pins its peers
    stays.
    """
    prints = {site: fingerprint(offer.keys.identity) for site, offer in offers.items()}
    refuses: dict[str, set[str]] = {site: set() for site in offers}
    clashes: dict[str, set[str]] = {site: set() for site in offers}
    for site, offer in offers.items():
        if offer.peers is not None:
            pinned = {*offer.peers, prints[site]}
            refuses[site] = {other for other in offers if prints[other] not in pinned}
            clashes[site] |= refuses[site]
            for other in refuses[site]:
                clashes[other].add(site)
    out = {}
    while any(clashes.values()):
        worst = max(clashes, key=lambda site: (len(clashes[site]), not refuses[site], site))
        out[worst] = Fault.UNKNOWN_PEER if refuses[worst] else Fault.NOT_PINNED
        for other in clashes.pop(worst):
            clashes[other].remove(worst)
            refuses[other].discard(worst)
    return out
