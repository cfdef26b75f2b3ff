"""All that the round loop needs of a federation: ask these sites, return the sum."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from fedtutor_common.errors import Fault, FedtutorError
from fedtutor_common.protocol.arrays import Arrays
from fedtutor_common.protocol.messages import (
    BuildInitialModel,
    DeclareIds,
    IdDeclaration,
    InitialModel,
    Setup,
    SiteReport,
    Task,
)


@dataclass(frozen=True)
class SumResult:
    arrays: Arrays
    """The decoded sum, in the task's layout."""
    reports: dict[str, SiteReport]
    """One for each site that is in the sum."""
    faults: dict[str, Fault] = field(default_factory=dict)
    bytes_down: dict[str, int] = field(default_factory=dict)
    bytes_up: dict[str, int] = field(default_factory=dict)
    masking_seconds: float = 0
    """Spent on the exchanges of keys and shares around the sites' work."""
    noise: float = 0
    """The noise on the table of fairness in this sum, as a multiple of `GROUP_NOISE`."""


class NoQuorum(FedtutorError):
    """Too few sites answered. Nothing was unmasked, and the step can be tried again."""

    def __init__(self, needed: int, faults: dict[str, Fault]) -> None:
        causes = "; ".join(f"{site} {fault.explanation}" for site, fault in sorted(faults.items()))
        super().__init__(f"This step needs {needed} of the sites: {causes or 'admit more'}.")
        self.needed, self.faults = needed, faults


class SumLost(NoQuorum):
    """This sum was unmasked once before, and the sites repeat it only with the same members."""

    def __init__(self, members: Collection[str], present: Collection[str]) -> None:
        missing = [site for site in members if site not in present]
        super().__init__(len(members), dict.fromkeys(missing, Fault.NO_REPLY))

    def __str__(self) -> str:
        return (
            "A sum was interrupted, and only the same sites may repeat it; bring back "
            f"{', '.join(self.faults) or 'all of them'} or start a new run."
        )


class SumBackend(Protocol):
    """Each request raises `NoQuorum` when fewer than `quorum` sites answer it."""

    def online(self) -> Sequence[str]:
        """The members that can be asked now, sorted."""

    def add_up(self, sites: Sequence[str], setup: Setup, task: Task, *, quorum: int) -> SumResult:
        """Ask sites for their parts of a task, and return the sum.

        Args:
            sites: The names of the sites to ask.
            setup: The run's or the sync's.
            task: What each site computes.
            quorum: The fewest sites that must be in the sum.
        """


class Backend(SumBackend, Protocol):
    """A `SumBackend` that also has the two requests with which a run begins."""

    def members(self) -> Sequence[str]:
        """Every site that may take part, sorted."""

    def declare(
        self, sites: Sequence[str], request: DeclareIds, *, quorum: int
    ) -> dict[str, IdDeclaration]:
        """Ask each of `sites` for its skill and problem ids. At least `quorum` must answer."""

    def initial_model(self, sites: Sequence[str], request: BuildInitialModel) -> InitialModel:
        """Have any one of `sites` build the starting model."""
