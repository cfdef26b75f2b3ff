"""Which sites can share a masked sum, given what each one's policy demands of the others."""

from collections import Counter
from collections.abc import Mapping

from fedtutor_common.errors import Fault
from fedtutor_common.protocol.masked_sums import Keys
from fedtutor_common.protocol.transport import fingerprint


def left_out(keys: Mapping[str, Keys]) -> dict[str, Fault]:
    """The sites that must sit out, with the reason, so that all the others accept each other."""
    out = _strangers(keys)
    lonely = [s for s in keys if s not in out and keys[s].min_sites > len(keys) - len(out)]
    if not lonely:
        return out
    rest = {
        site: own for site, own in keys.items() if site not in lonely
    }  # Their pins no longer count.
    return dict.fromkeys(lonely, Fault.TOO_FEW_SITES) | left_out(rest)


def _strangers(keys: Mapping[str, Keys]) -> dict[str, Fault]:
    """The site with the most clashes goes first. In a tie, one that pins its peers stays."""
    prints = {site: fingerprint(own.identity) for site, own in keys.items()}
    refused = {
        (site, other)
        for site, own in keys.items()
        if own.peers is not None
        for other in keys
        if other != site and prints[other] not in own.peers
    }
    out = {}
    while refused:
        clashes = Counter(site for pair in set(map(frozenset, refused)) for site in pair)
        refusing = {site for site, _ in refused}
        _, unwanted, worst = max((n, site not in refusing, site) for site, n in clashes.items())
        out[worst] = Fault.NOT_PINNED if unwanted else Fault.UNKNOWN_PEER
        refused = {pair for pair in refused if worst not in pair}
    return out
