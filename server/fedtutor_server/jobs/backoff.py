"""Pauses that grow, since asking again costs the sites work and perhaps privacy budget."""

import time
from dataclasses import dataclass


@dataclass
class Backoff:
    most_seconds: float
    seconds: float = 0.1
    until: float = 0

    def extend(self) -> None:
        self.seconds = min(2 * self.seconds, self.most_seconds)
        self.until = time.monotonic() + self.seconds

    @property
    def has_elapsed(self) -> bool:
        return time.monotonic() >= self.until
