"""Asking many sites at once over a `Link`, and checking what they answer."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

import numpy as np

from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.protocol.arrays import Array, size_of
from fedtutor_common.protocol.masked_sums import (
    Boxes,
)
from fedtutor_common.protocol.messages import (
    Setup,
    SiteReport,
    Task,
)
from fedtutor_common.protocol.wire import (
    Contribute,
    Part,
    Refusal,
    Reply,
    ReplyBody,
    Request,
    RequestBody,
)
from fedtutor_server.aggregation.backend import NoQuorum
from fedtutor_server.aggregation.link import Link

A = TypeVar("A", bound=ReplyBody)


class Talk:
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
        self, setup: Setup, task: Task, boxes: Mapping[str, Boxes | None]
    ) -> tuple[Array, dict[str, SiteReport]]:
        size, started = size_of(task.layout(setup)), time.perf_counter()
        asked = {s: Contribute(setup=setup.digest, task=task, boxes=boxes[s]) for s in boxes}
        parts = self.ask(asked, Part, setup, fits=lambda _, part: len(part.vector) == size)
        self.working_seconds += time.perf_counter() - started
        total = sum((part.vector for part in parts.values()), np.zeros(size, np.uint64))
        return total, {site: part.report for site, part in parts.items()}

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
