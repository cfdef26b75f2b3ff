"""A run's rounds, added up for each site. With hundreds of sites, the rounds are slow to read."""

from collections import Counter, deque
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from pydantic import TypeAdapter

from fedtutor_common.errors import Fault
from fedtutor_common.protocol.messages import SiteReport, SiteScore
from fedtutor_server.training.results import Round, SiteRound

RECENT_ROUNDS = 10


class Timing(NamedTuple):
    """Where a round's seconds went. The three stages add up to the round."""

    round: int
    ended_at: float
    training: float
    """The slowest site's own work."""
    masking: float
    transport: float

    @classmethod
    def of(cls, record: Round) -> "Timing":
        masking = min(record.masking_seconds, record.seconds)
        reported = [part.report.seconds for part in record.sites.values() if part.report]
        training = min(max(reported, default=0), record.seconds - masking)
        transport = record.seconds - masking - training
        return cls(record.number, record.ended_at, training, masking, transport)

    @property
    def seconds(self) -> float:
        return self.training + self.masking + self.transport


@dataclass
class SiteSummary:
    """One site in one run."""

    rounds: int = 0
    missed: Counter[Fault] = field(default_factory=Counter)
    fault: Fault | None = None
    """Why it missed the last round that it was asked for."""
    bytes_down: int = 0
    bytes_up: int = 0
    seconds: deque[float] = field(default_factory=lambda: deque(maxlen=RECENT_ROUNDS))
    validation: SiteScore | None = None
    tested: bool = False
    test: SiteScore | None = None
    epsilon_spent: float | None = None
    epsilon_limit: float | None = None

    def add(self, part: SiteRound) -> None:
        self.bytes_down += part.bytes_down
        self.bytes_up += part.bytes_up
        self.fault = part.fault
        if part.fault:
            self.missed[part.fault] += 1
        if report := part.report:
            self.rounds += 1
            if report.seconds:  # Under differential privacy, a site keeps its time to itself.
                self.seconds.append(report.seconds)
            self.validation = report.quality.all_attempts or self.validation
            self._spend(report)

    def finish(self, report: SiteReport) -> None:
        self.fault, self.tested, self.test = None, True, report.quality.all_attempts
        self._spend(report)

    def _spend(self, report: SiteReport) -> None:
        self.epsilon_spent, self.epsilon_limit = report.epsilon_spent, report.epsilon_limit


@dataclass
class RoundsSummary:
    timings: list[Timing] = field(default_factory=list)
    sites: dict[str, SiteSummary] = field(default_factory=dict)

    @property
    def last_round(self) -> int:
        return self.timings[-1].round if self.timings else 0

    def add(self, record: Round) -> None:
        self.timings.append(Timing.of(record))
        for name, part in record.sites.items():
            self.sites.setdefault(name, SiteSummary()).add(part)

    def to_json(self) -> bytes:
        return _adapter().dump_json(self)

    @staticmethod
    def from_json(stored: bytes) -> "RoundsSummary":
        return _adapter().validate_json(stored)


@cache
def _adapter() -> TypeAdapter[RoundsSummary]:
    return TypeAdapter(RoundsSummary)
