"""The round loop's backend for a real federation: sums over a `Link`, masked unless told not to."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeVar

import numpy as np

from fedtutor_common.aggregation import fixedpoint, masking
from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.protocol.arrays import Array, size_of, unflatten
from fedtutor_common.protocol.messages import (
    Declaration,
    Declare,
    Deliver,
    Describe,
    Description,
    Receipt,
    Setup,
    Task,
)
from fedtutor_common.protocol.wire import (
    Advertise,
    Contribute,
    Keep,
    Keys,
    Part,
    Refusal,
    Reply,
    ReplyBody,
    Request,
    RequestBody,
    Revealed,
    Share,
    Shares,
    Unmask,
)
from fedtutor_common.settings.run import RunSettings
from fedtutor_server.aggregation.backend import NoQuorum, SumLost, Total
from fedtutor_server.aggregation.link import Link
from fedtutor_server.aggregation.peers import left_out

A = TypeVar("A", bound=ReplyBody)


class Remote:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._setups: dict[str, str] = {}
        """The digest of the set-up that each site was sent last."""
        self._next_keys: dict[str, Keys] = {}
        self._spoilers: dict[str, dict[str, Fault]] = {}
        """For the latest run: the sites whose refusal has cost the others a sum."""

    def members(self) -> Sequence[str]:
        return self._link.members()

    def online(self) -> Sequence[str]:
        return self._link.online()

    def declare(
        self, sites: Sequence[str], request: Declare, *, quorum: int
    ) -> dict[str, Declaration]:
        talk = self._talk(request.settings)
        declared = talk.ask(dict.fromkeys(sites, request), Declaration)
        talk.require(declared, quorum)
        return declared

    def describe(self, sites: Sequence[str], request: Describe) -> Description:
        talk = self._talk(request.settings)
        for site in sites:
            if described := talk.ask({site: request}, Description):
                return described[site]
        raise NoQuorum(1, talk.faults)

    def deliver(self, sites: Sequence[str], setup: Setup, request: Deliver) -> list[str]:
        """Returns the sites that now hold the model."""
        keep = Keep(setup=setup.digest, model=request)
        return list(self._talk(setup.settings).ask(dict.fromkeys(sites, keep), Receipt, setup))

    def add_up(self, sites: Sequence[str], setup: Setup, task: Task, *, quorum: int) -> Total:
        talk, started = self._talk(setup.settings), time.perf_counter()
        if setup.settings.secure_aggregation:
            total, parts = self._masked_sum(talk, sites, setup, task, quorum)
            masking_seconds = time.perf_counter() - started - talk.working_seconds
        else:
            total, parts = talk.collect(setup, task, dict.fromkeys(sites))
            talk.require(parts, quorum)
            masking_seconds = 0
        return Total(
            unflatten(fixedpoint.decode(total), task.layout(setup)),
            reports={site: part.report for site, part in parts.items()},
            faults={site: fault for site, fault in talk.faults.items() if site not in parts},
            bytes_down=dict(talk.bytes_down),
            bytes_up=dict(talk.bytes_up),
            masking_seconds=masking_seconds,
        )

    def _masked_sum(
        self, talk: "_Talk", sites: Sequence[str], setup: Setup, task: Task, quorum: int
    ) -> tuple[Array, dict[str, Part]]:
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
            return self._masked_sum(talk, sites, setup, task, quorum)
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
        self, talk: "_Talk", sites: Sequence[str], setup: Setup, task: Task, quorum: int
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

    def _participants(
        self, talk: "_Talk", keys: Mapping[str, Keys], quorum: int
    ) -> dict[str, Keys]:
        """If a site demands a larger sum, wait for the absent sites that could make one."""
        out = left_out(keys)
        participants = {site: keys[site] for site in sorted(keys) if site not in out}
        lonely = [site for site in out if out[site] == Fault.TOO_FEW_SITES]
        talk.faults |= {site: out[site] for site in out if site not in lonely}
        wanted = max((keys[site].min_sites for site in lonely), default=0)
        away = set(self.members()) - set(self.online()) | talk.faults.keys()
        if len(participants) < quorum and 0 < wanted <= len(participants) + len(lonely) + len(away):
            raise NoQuorum(wanted, dict.fromkeys(away, Fault.NO_REPLY) | talk.faults)
        talk.faults |= out
        talk.require(participants, quorum)
        return participants

    def _talk(self, settings: RunSettings) -> "_Talk":
        return _Talk(self._link, self._setups, settings.round_timeout_seconds)


class _Talk:
    """The exchanges of one step, with what they cost and why each missing site fell out."""

    def __init__(self, link: Link, setups: dict[str, str], timeout_seconds: float) -> None:
        self._link, self._setups, self._timeout_seconds = link, setups, timeout_seconds
        self.faults: dict[str, Fault] = {}
        self.bytes_down: Counter[str] = Counter()
        self.bytes_up: Counter[str] = Counter()
        self.working_seconds = 0.0

    def require(self, answered: Collection[str], needed: int) -> None:
        if len(answered) < needed:
            raise NoQuorum(needed, {s: f for s, f in self.faults.items() if s not in answered})

    def collect(
        self, setup: Setup, task: Task, boxes: Mapping[str, dict[str, bytes] | None]
    ) -> tuple[Array, dict[str, Part]]:
        size, started = size_of(task.layout(setup)), time.perf_counter()
        asked = {s: Contribute(setup=setup.digest, task=task, boxes=boxes[s]) for s in boxes}
        parts = self.ask(asked, Part, setup, fits=lambda _, part: len(part.vector) == size)
        self.working_seconds = time.perf_counter() - started
        return sum((part.vector for part in parts.values()), np.zeros(size, np.uint64)), parts

    def ask(
        self,
        questions: Mapping[str, RequestBody],
        kind: type[A],
        setup: Setup | None = None,
        *,
        fits: Callable[[str, A], bool] = lambda site, answer: True,
    ) -> dict[str, A]:
        """The good answers. Every other site gets an entry in `faults`."""
        replies = self._exchange(questions, setup)
        lacking = [site for site in replies if replies[site] == Refusal(fault=Fault.NEEDS_SETUP)]
        for site in lacking:
            self._setups.pop(site, None)
        replies |= self._exchange({site: questions[site] for site in lacking}, setup)
        answers: dict[str, A] = {}
        for site, reply in replies.items():
            if isinstance(reply, Refusal):
                self.faults[site] = reply.fault
            elif not isinstance(reply, kind):
                self.faults[site] = Fault.BAD_MESSAGE
            elif not fits(site, reply):
                self.faults[site] = Fault.WRONG_SHAPE if kind is Part else Fault.BAD_MESSAGE
            else:
                answers[site] = reply
                self.faults.pop(site, None)
        return answers

    def _exchange(
        self, questions: Mapping[str, RequestBody], setup: Setup | None
    ) -> dict[str, ReplyBody]:
        requests = {}
        for site, question in questions.items():
            news = setup if setup and self._setups.get(site) != setup.digest else None
            requests[site] = Request(body=question, setup=news).to_bytes()
            self.bytes_down[site] += len(requests[site])
            if news:
                self._setups[site] = news.digest
        replies = self._link.exchange(requests, self._timeout_seconds) if requests else {}
        self.bytes_up.update({site: len(reply) for site, reply in replies.items()})
        return {site: _read(replies.get(site)) for site in questions}


def _read(reply: bytes | None) -> ReplyBody:
    if reply is None:
        return Refusal(fault=Fault.NO_REPLY)
    try:
        return Reply.from_bytes(reply).body
    except SiteError as error:
        return Refusal(fault=error.fault)
