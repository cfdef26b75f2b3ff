"""The coordinator's side of masked sums."""

from collections.abc import Mapping, Sequence

from fedtutor_common.aggregation import masking
from fedtutor_common.errors import Fault
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.masked_sums import Advertise, Keys, Revealed, Share, Shares, Unmask
from fedtutor_common.protocol.messages import (
    Setup,
    SiteReport,
    Task,
)
from fedtutor_server.aggregation.backend import NoQuorum, SumLost
from fedtutor_server.aggregation.link import Link
from fedtutor_server.aggregation.peers import left_out
from fedtutor_server.aggregation.talk import Talk


class MaskedSums:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._next_keys: dict[str, Keys] = {}
        self._spoilers: dict[str, dict[str, Fault]] = {}
        """For the latest run: the sites whose refusal has cost the others a sum."""

    def add_up(
        self, talk: Talk, sites: Sequence[str], setup: Setup, task: Task, quorum: int
    ) -> tuple[Array, dict[str, SiteReport]]:
        """The plain total in fixed point, and the report of each site that is in it."""
        spoilers = self._spoilers.get(setup.run, {})
        talk.faults |= {site: spoilers[site] for site in sites if site in spoilers}
        sites = [site for site in sites if site not in spoilers]
        session, shares = self._share(talk, sites, setup, task, quorum)
        earlier = {members for reply in shares.values() for members in reply.bound_to}
        if earlier:  # A replay must have exactly the members that it had before.
            members = min(earlier)
            if len(earlier) > 1 or not set(members) <= shares.keys() or len(members) < quorum:
                raise SumLost(members, shares)
            if set(members) < shares.keys():
                talk.faults |= dict.fromkeys(shares.keys() - set(members), Fault.ROUND_REPLAYED)
                session, shares = self._share(talk, members, setup, task, quorum)
        needed = max(quorum, session.threshold)
        talk.require(shares, needed)

        boxes = {site: {sender: shares[sender].boxes[site] for sender in shares} for site in shares}
        total, parts = talk.collect(setup, task, boxes)
        if earlier and earlier != {tuple(sorted(parts))}:
            raise SumLost(min(earlier), parts)
        refused = {s: talk.faults[s] for s in shares.keys() - parts if not talk.faults[s].temporary}
        if refused and len(parts) < needed and len(sites) - len(refused) >= quorum:
            # The sites that refused may have raised the threshold or kept others out. Try without.
            self._spoilers = {setup.run: spoilers | refused}
            return self.add_up(talk, sites, setup, task, quorum)
        talk.require(parts, needed)

        def as_committed(holder: str, reply: Revealed) -> bool:
            kinds = {site: masking.OWN if site in parts else masking.PAIRWISE for site in shares}
            checks = {site: shares[site].checks[holder][kind] for site, kind in kinds.items()}
            return checks == {site: masking.check_of(share) for site, share in reply.shares.items()}

        unmask = Unmask(session=session.id, members=tuple(sorted(parts)))
        revealed = talk.ask(dict.fromkeys(parts, unmask), Revealed, fits=as_committed)
        self._next_keys |= {site: reply.next_keys for site, reply in revealed.items()}
        talk.require(revealed, session.threshold)
        return session.unmask(total, parts, {s: r.shares for s, r in revealed.items()}), parts

    def _share(
        self, talk: Talk, sites: Sequence[str], setup: Setup, task: Task, quorum: int
    ) -> tuple[masking.Session, dict[str, Shares]]:
        """Have the sites split their secrets, with keys from the last sum where there are any."""
        kept = {site: self._next_keys.pop(site) for site in sites if site in self._next_keys}
        keys = {site: keys for site, keys in kept.items() if masking.is_sound(site, keys)}
        asked = dict.fromkeys([site for site in sites if site not in keys], Advertise())
        keys |= talk.ask(asked, Keys, fits=masking.is_sound)
        if kept and left_out(keys):  # Kept keys may state a policy that has changed since.
            return self._share(talk, sorted(keys), setup, task, quorum)
        request = Share(
            run=setup.run,
            sums=task.names(setup),
            participants=self._participants(talk, keys, quorum),
        )
        shares = talk.ask(
            dict.fromkeys(request.participants, request),
            Shares,
            fits=lambda _, reply: (
                reply.boxes.keys() == reply.checks.keys() == request.participants.keys()
            ),
        )
        restarted = [site for site in kept if talk.faults.get(site) == Fault.OUT_OF_STEP]
        if restarted:
            return self._share(talk, sorted([*shares, *restarted]), setup, task, quorum)
        return masking.Session.of(request), shares

    def _participants(self, talk: Talk, keys: Mapping[str, Keys], quorum: int) -> dict[str, Keys]:
        """If a site demands a larger sum, wait for the absent sites that could make one."""
        out = left_out(keys)
        participants = {site: keys[site] for site in sorted(keys) if site not in out}
        lonely = [site for site in out if out[site] == Fault.TOO_FEW_SITES]
        talk.faults |= {site: out[site] for site in out if site not in lonely}
        wanted = max((keys[site].min_sites for site in lonely), default=0)
        away = set(self._link.members()) - set(self._link.online()) | talk.faults.keys()
        if len(participants) < quorum and 0 < wanted <= len(participants) + len(lonely) + len(away):
            raise NoQuorum(wanted, dict.fromkeys(away, Fault.NO_REPLY) | talk.faults)
        talk.faults |= out
        talk.require(participants, quorum)
        return participants
