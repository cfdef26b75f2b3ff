"""What is recorded of a run, for the terminal, the dashboard and Prometheus."""

from typing import Literal

from fedtutor_common.catalogue import Catalogue
from fedtutor_common.errors import Fault
from fedtutor_common.messages import SiteReport
from fedtutor_common.metrics import Metrics
from fedtutor_common.schema import Schema
from fedtutor_common.settings import RunSettings

Phase = Literal["queued", "running", "waiting", "finished", "stopped", "failed"]
ENDED: tuple[Phase, ...] = ("finished", "stopped", "failed")


class SiteRound(Schema):
    """One site's part in one round. It has a report or a fault."""

    report: SiteReport | None = None
    fault: Fault | None = None
    bytes_down: int = 0
    bytes_up: int = 0


class Round(Schema):
    number: int
    ended_at: float
    seconds: float
    masking_seconds: float
    """What is left of `seconds` after this and the slowest site's work is transport."""
    sites: dict[str, SiteRound]


class Validation(Schema):
    """The quality of the model that round `round` ended with. Round 0 is the starting model.

    It usually rides on the next round's sum, so it is known one round later.
    """

    round: int
    metrics: Metrics
    constant: Metrics


class Result(Schema):
    """The selected model on test data. A figure is None where no site released a score."""

    rounds: int
    best_round: int
    test: Metrics | None
    constant: Metrics | None
    first_attempts: Metrics | None
    sites: dict[str, SiteReport]
    programs: int
    unparsed_programs: int


class Run(Schema):
    id: str
    settings: RunSettings
    curriculum: Catalogue | None = None
    start_from: str | None = None
    """The id of the run whose model this one continues."""
    note: str = ""
    """Shown with the run, such as that its data is generated."""
    created_at: float
    started_at: float | None = None
    ended_at: float | None = None
    phase: Phase = "queued"
    status: str = ""
    """One line on what the run is doing, whom it waits for, or why it failed."""
    faults: dict[str, Fault] = {}
    """Why sites are missing from the step at hand."""
    stop_requested: bool = False
    round: int = 0
    best_round: int = 0
    result: Result | None = None
    delivered: tuple[str, ...] = ()
    """The sites that hold the selected model."""
    undelivered: tuple[str, ...] = ()
    """The sites that are owed it, and are sent it when they are back."""
