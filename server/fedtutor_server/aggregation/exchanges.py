"""Asking many sites at once over a `Link`, and checking what they answer.

Requests are packed as they are sent and parts are added up as they arrive, so the memory that a
step needs does not grow with the number of sites times the size of the model.
"""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping

import numpy as np

from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.protocol.arrays import Array, size_of
from fedtutor_common.protocol.masked_sums import Boxes
from fedtutor_common.protocol.messages import Setup, SiteReport, Task
from fedtutor_common.protocol.wire import (
    Contribute,
    ReplyBody,
    ReplyEnvelope,
    ReplyT,
    RequestBody,
    RequestEnvelope,
    SiteRefusal,
    SumPart,
)
from fedtutor_server.aggregation.backend import NoQuorum
from fedtutor_server.aggregation.link import Link


class StepExchanges:
    """The requests and replies of one step, with their bytes and each missing site's fault."""

    def __init__(self, link: Link, setups: dict[str, str], timeout_seconds: float) -> None:
        """`setups` has the digest of the set-up that each site was sent last. It is updated in
        place."""
        self._link, self._setups, self._timeout_seconds = link, setups, timeout_seconds
        self.faults: dict[str, Fault] = {}
        self.bytes_down: Counter[str] = Counter()
        self.bytes_up: Counter[str] = Counter()
        self.working_seconds = 0.0

    def require(self, answered: Collection[str], needed: int) -> None:
        """Raise `NoQuorum` if fewer than `needed` sites have `answered`."""
        if len(answered) < needed:
            raise NoQuorum(needed, {s: f for s, f in self.faults.items() if s not in answered})

    def collect(
        self, setup: Setup, task: Task, boxes: Mapping[str, Boxes | None]
    ) -> tuple[Array, dict[str, SiteReport]]:
        """The sum of the parts that the sites in `boxes` send, and the report beside each part."""
        size, started = size_of(task.layout(setup)), time.perf_counter()
        total, reports = np.zeros(size, np.uint64), {}
        asked = {s: Contribute(setup=setup.digest, task=task, boxes=boxes[s]) for s in boxes}
        for site, part in self._answers(asked, SumPart, setup, lambda _, p: len(p.vector) == size):
            total += part.vector
            reports[site] = part.report
        self.working_seconds += time.perf_counter() - started
        return total, {site: reports[site] for site in asked if site in reports}

    def ask(
        self,
        questions: Mapping[str, RequestBody],
        kind: type[ReplyT],
        setup: Setup | None = None,
        *,
        fits: Callable[[str, ReplyT], bool] = lambda site, answer: True,
    ) -> dict[str, ReplyT]:
        """Send requests, and return the valid replies. Every other site gets an entry in `faults`.

        Args:
            questions: The request for each site.
            kind: The class of a valid reply.
            setup: Sent with the request to each site that does not have it.
            fits: A further check of a site's reply.
        """
        answers = dict(self._answers(questions, kind, setup, fits))
        return {site: answers[site] for site in questions if site in answers}

    def _answers(
        self,
        questions: Mapping[str, RequestBody],
        kind: type[ReplyT],
        setup: Setup | None,
        fits: Callable[[str, ReplyT], bool],
    ) -> Iterator[tuple[str, ReplyT]]:
        for _ in range(2):  # The second time is for the sites that have lost their set-up.
            for site, reply in self._exchange(questions, setup):
                if isinstance(reply, SiteRefusal):
                    self.faults[site] = reply.fault
                elif not isinstance(reply, kind):
                    self.faults[site] = Fault.BAD_MESSAGE
                elif not fits(site, reply):
                    self.faults[site] = Fault.WRONG_SHAPE if kind is SumPart else Fault.BAD_MESSAGE
                else:
                    del self.faults[site]
                    yield site, reply
            questions = {
                s: q for s, q in questions.items() if self.faults.get(s) == Fault.NEEDS_SETUP
            }
            for site in questions:
                self._setups.pop(site, None)

    def _exchange(
        self, questions: Mapping[str, RequestBody], setup: Setup | None
    ) -> Iterator[tuple[str, ReplyBody]]:
        if not questions:
            return
        self.faults |= dict.fromkeys(questions, Fault.NO_REPLY)
        requests = _Packed()
        for site, question in questions.items():
            news = setup if setup and self._setups.get(site) != setup.digest else None
            requests.unpacked[site] = RequestEnvelope(body=question, setup=news)
            if news:
                self._setups[site] = news.digest
        for site, reply in self._link.exchange(requests, self._timeout_seconds):
            self.bytes_up[site] += len(reply)
            yield site, _read(reply)
        self.bytes_down.update(requests.sizes)


class _Packed(Mapping[str, bytes]):
    """Each site's request, which is packed when it is looked up."""

    def __init__(self) -> None:
        self.unpacked: dict[str, RequestEnvelope] = {}
        self.sizes: dict[str, int] = {}

    def __getitem__(self, site: str) -> bytes:
        packed = self.unpacked[site].to_bytes()
        self.sizes[site] = len(packed)
        return packed

    def __contains__(self, site: object) -> bool:
        return site in self.unpacked

    def __iter__(self) -> Iterator[str]:
        return iter(self.unpacked)

    def __len__(self) -> int:
        return len(self.unpacked)


def _read(reply: bytes) -> ReplyBody:
    try:
        return ReplyEnvelope.from_bytes(reply).body
    except SiteError as error:
        return SiteRefusal(fault=error.fault)
