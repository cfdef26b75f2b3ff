"""What is recorded of a run, for the terminal, the dashboard and Prometheus."""

from typing import Literal

from fedtutor_common.errors import Fault
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.schema import Schema
from fedtutor_common.settings.run import RunSettings
from fedtutor_server.training.results import Result

Phase = Literal["queued", "running", "waiting", "finished", "stopped", "failed"]
ENDED: tuple[Phase, ...] = ("finished", "stopped", "failed")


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
