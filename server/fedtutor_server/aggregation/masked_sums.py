"""The coordinator's side of masked sums.

A sum is planned to need nearly all of its participants. If too many drop out, it starts again
among those that stayed. That reveals nothing, since the first attempt is never unmasked.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from fedtutor_common.aggregation import masking
from fedtutor_common.aggregation.session import (
    OWN,
    PAIRWISE,
    SPARE_SHARE,
    MaskingSession,
    fewest_members,
)
from fedtutor_common.errors import Fault
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.masked_sums import (
    AdvertiseKeys,
    KeyOffer,
    MaskingKeys,
    Recover,
    Recovered,
    Revealed,
    SecretShares,
    ShareSecrets,
    SumPlan,
    Unmask,
)
from fedtutor_common.protocol.messages import (
    CountNewStudents,
    CountStatistics,
    Setup,
    SiteReport,
    Sync,
    Task,
)
from fedtutor_common.protocol.transport import fingerprint
from fedtutor_server.aggregation.backend import NoQuorum, SumLost
from fedtutor_server.aggregation.exchanges import StepExchanges
from fedtutor_server.aggregation.link import Link
from fedtutor_server.aggregation.peers import incompatible_sites

Summed = tuple[Array, dict[str, SiteReport], SumPlan]
"""The plain total in fixed point, the report of each site that is in it, and the sum's plan."""


class MaskedSumCoordinator:
    """Takes one masked sum after another, and keeps the keys that sites offer for the next."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._offers: dict[str, KeyOffer] = {}
        self._refusing: dict[str, dict[str, Fault]] = {}
        """For the latest run, the sites whose refusal made a sum fail. They are not asked again."""

    def add_up(
        self, exchanges: StepExchanges, sites: Sequence[str], setup: Setup, task: Task, quorum: int
    ) -> Summed:
        """The sum of `task` over at least `quorum` of `sites`. It raises `NoQuorum` otherwise."""
        # A sum of counts needs every participant, so none adds noise to cover for dropouts.
        whole = setup.settings.noised and isinstance(
            task, CountNewStudents | Sync | CountStatistics
        )
        spare_share = 0 if whole else SPARE_SHARE
        while True:
            refusing = self._refusing.get(setup.run, {})
            exchanges.faults |= {site: refusing[site] for site in sites if site in refusing}
            sites = [site for site in sites if site not in refusing]
            attempt = _Attempt(
                self._link, self._offers, exchanges, setup, task, quorum, spare_share
            )
            try:
                return attempt.add_up(sites)
            except _TooFewStayed as short:
                if short.refused and len(sites) - len(short.refused) >= quorum:
                    # The sites that refused may also have kept others out. Try without them.
                    self._refusing = {setup.run: refusing | short.refused}
                else:
                    exchanges.require(short.stayed, max(quorum, short.plan.min_sites))
                    sites, spare_share = sorted(short.stayed), 0 if whole else 1


@dataclass
class _TooFewStayed(Exception):
    """The plan cannot be carried out, and nothing has been unmasked."""

    plan: SumPlan
    stayed: Collection[str]
    refused: dict[str, Fault] = field(default_factory=dict)
    """The sites that would refuse their parts again."""


@dataclass
class _Attempt:
    link: Link
    offers: dict[str, KeyOffer]
    """Unused keys, which the sites made at the end of an earlier sum."""
    exchanges: StepExchanges
    setup: Setup
    task: Task
    quorum: int
    spare_share: float

    def add_up(self, sites: Sequence[str]) -> Summed:
        exchanges = self.exchanges
        session, keys, shares = self._share(sites)
        earlier = {members for reply in shares.values() for members in reply.bound_to}
        if earlier:  # A replay must have exactly the members that it had before.
            members = min(earlier)
            if len(earlier) > 1 or not set(members) <= shares.keys() or len(members) < self.quorum:
                raise SumLost(members, shares)
            if set(members) < shares.keys():
                exchanges.faults |= dict.fromkeys(
                    shares.keys() - set(members), Fault.ROUND_REPLAYED
                )
                session, keys, shares = self._share(members)
        if not session.can_close(shares):
            raise _TooFewStayed(session.plan, shares)

        boxes = {
            site: {s: shares[s].boxes[site] for s in session.neighbourhood(site) if s in shares}
            for site in shares
        }
        total, reports = exchanges.collect(self.setup, self.task, boxes)
        if earlier and earlier != {tuple(sorted(reports))}:
            raise SumLost(min(earlier), reports)
        dropped = shares.keys() - reports.keys()
        if not session.can_close(reports, dropped):
            refused = {s: exchanges.faults[s] for s in dropped if not exchanges.faults[s].temporary}
            raise _TooFewStayed(session.plan, reports, refused)

        revealed = self._reveal(session, shares, reports.keys(), dropped)
        members_keys = {site: keys[site] for site in reports}
        return (
            masking.unmask(session, total, members_keys, dropped, revealed),
            reports,
            session.plan,
        )

    def _share(
        self, sites: Sequence[str]
    ) -> tuple[MaskingSession, dict[str, MaskingKeys], dict[str, SecretShares]]:
        """Have the sites split their secrets, with offers from the last sum where there are any."""

        def is_sound(site: str, offer: KeyOffer) -> bool:
            return masking.has_valid_signature(site, offer.keys)

        exchanges = self.exchanges
        kept = {site: self.offers.pop(site) for site in sites if site in self.offers}
        offers = {site: offer for site, offer in kept.items() if is_sound(site, offer)}
        asked = dict.fromkeys([site for site in sites if site not in offers], AdvertiseKeys())
        offers |= exchanges.ask(asked, KeyOffer, fits=is_sound)
        out = incompatible_sites(offers)
        if kept and out:  # A kept offer may state a policy that has changed since.
            return self._share(sorted(offers))
        session = MaskingSession(self._plan(offers, out))
        keys = {site: offers[site].keys for site in session.plan.participants}
        neighbourhoods = {
            site: {peer: keys[peer] for peer in session.neighbourhood(site)} for site in keys
        }
        shares = exchanges.ask(
            {
                site: ShareSecrets(plan=session.plan, neighbourhood=neighbourhoods[site])
                for site in keys
            },
            SecretShares,
            fits=lambda s, reply: (
                reply.boxes.keys() == reply.checks.keys() == neighbourhoods[s].keys()
            ),
        )
        restarted = [site for site in kept if exchanges.faults.get(site) == Fault.OUT_OF_STEP]
        if restarted:
            return self._share(sorted([*shares, *restarted]))
        return session, keys, shares

    def _plan(self, offers: Mapping[str, KeyOffer], out: Mapping[str, Fault]) -> SumPlan:
        """If a site demands a larger sum, wait for the absent sites that could make one."""
        exchanges, inside = self.exchanges, sorted(offers.keys() - out.keys())
        too_few_peers = [site for site in out if out[site] == Fault.TOO_FEW_SITES]
        exchanges.faults |= {site: out[site] for site in out if site not in too_few_peers}
        if too_few_peers and len(inside) < self.quorum:
            wanted = max(offers[site].min_sites for site in too_few_peers)
            away = set(self.link.members()) - set(self.link.online()) | exchanges.faults.keys()
            if wanted <= len(inside) + len(too_few_peers) + len(away):
                raise NoQuorum(wanted, dict.fromkeys(away, Fault.NO_REPLY) | exchanges.faults)
        exchanges.faults |= out
        if too_few_peers and not inside:
            raise NoQuorum(
                max(self.quorum, min(offers[s].min_sites for s in too_few_peers)), exchanges.faults
            )
        exchanges.require(inside, self.quorum)
        min_sites = max(offers[site].min_sites for site in inside)
        fewest = fewest_members(len(inside), min_sites, spare_share=self.spare_share)
        return SumPlan(
            run=self.setup.run,
            sums=self.task.names(self.setup),
            participants={site: fingerprint(offers[site].keys.identity) for site in inside},
            min_sites=min_sites,
            fewest_members=max(fewest, self.quorum),
        )

    def _reveal(
        self,
        session: MaskingSession,
        shares: Mapping[str, SecretShares],
        members: Collection[str],
        dropped: Collection[str],
    ) -> dict[str, dict[str, bytes]]:
        """Enough shares for `masking.unmask`, by holder and then by owner."""

        def as_committed(holder: str, reply: Recovered | Revealed) -> bool:
            owners = dropped if isinstance(reply, Recovered) else shares
            checks = {
                site: shares[site].checks[holder][OWN if site in members else PAIRWISE]
                for site in session.neighbourhood(holder)
                if site in owners
            }
            return checks == {
                site: masking.share_checksum(share) for site, share in reply.shares.items()
            }

        exchanges, absent = (
            self.exchanges,
            tuple(s for s in session.plan.participants if s not in members),
        )
        held: dict[str, dict[str, bytes]] = {}
        if dropped and session.thresholds[PAIRWISE] > session.thresholds[OWN]:
            # Recovery needs more sites than unmasking, so try it while the sum can still start
            # again.
            recover = dict.fromkeys(members, Recover(session=session.id, absent=absent))
            held = {
                s: r.shares for s, r in exchanges.ask(recover, Recovered, fits=as_committed).items()
            }
            if not session.can_rebuild(PAIRWISE, dropped, held):
                raise _TooFewStayed(session.plan, held)

        unmask = dict.fromkeys(members, Unmask(session=session.id, absent=absent))
        revealed = exchanges.ask(unmask, Revealed, fits=as_committed)
        self.offers |= {site: reply.next_offer for site, reply in revealed.items()}
        held |= {site: reply.shares for site, reply in revealed.items()}
        if not (
            session.can_rebuild(OWN, members, revealed)
            and session.can_rebuild(PAIRWISE, dropped, held)
        ):
            exchanges.require(revealed, max(session.thresholds[OWN], len(revealed) + 1))
        return held
