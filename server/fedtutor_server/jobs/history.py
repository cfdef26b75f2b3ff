"""What is recorded of a run, for the terminal, the dashboard and Prometheus."""

from typing import Literal

from fedtutor_common.errors import Fault
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.run_names import run_name
from fedtutor_common.schema import Schema
from fedtutor_common.scoring.verdicts import Decision, Verdict
from fedtutor_common.settings.run import RunSettings
from fedtutor_server.training.results import RunResult, WarmStart

Phase = Literal["queued", "running", "waiting", "finished", "stopped", "failed"]
ENDED: tuple[Phase, ...] = ("finished", "stopped", "failed")


class TrainingBasis(Schema):
    """What a run trained on, and how. It is kept for the model card."""

    skills: int
    problems: int
    noised: bool
    synced_until: float = 0
    """The time of the last sync that its totals were read after."""


class Run(Schema):
    id: str
    settings: RunSettings
    curriculum: Catalogue | None = None
    """Without one, it has that of the run that it starts from."""
    start_from: str | None = None
    """The id of the run whose model this one continues."""
    note: str = ""
    """Shown with the run, such as that its data is generated."""
    scheduled: bool = False
    created_at: float
    started_at: float | None = None
    ended_at: float | None = None
    phase: Phase = "queued"
    status: str = ""
    """One line on what the run is doing, whom it waits for, or why it failed."""
    faults: dict[str, Fault] = {}
    """Why sites are missing from the current step."""
    stop_requested: bool = False
    round: int = 0
    examples: int = 0
    """The most that one round has trained on. It is 0 where that is not known."""
    best_round: int = 0
    basis: TrainingBasis | None = None
    """None until it has a catalogue, and for a run of release 0.1.0, whose sums had no noise."""
    carried: WarmStart | None = None
    """What it took over from the run that it starts from."""
    sat_out: dict[str, Fault] = {}
    """The schools that found something wrong with their own data or work, and what."""
    result: RunResult | None = None
    verdict: Verdict | None = None
    trainers: tuple[str, ...] = ()
    """The schools whose answers went into the model."""
    receipts: dict[str, Decision | Fault] = {}
    """What each school last said that it did with the model, or why it refused it."""
    withdrawn: bool = False
    pruned: bool = False
    """Its model file was deleted, to keep the folder small."""

    @property
    def name(self) -> str:
        return run_name(self.id)

    @property
    def delivered(self) -> tuple[str, ...]:
        """The schools that have received the model."""
        return tuple(s for s, receipt in self.receipts.items() if isinstance(receipt, Decision))

    @property
    def taken_by(self) -> tuple[str, ...]:
        """The schools that have said that they use it."""
        return tuple(s for s, receipt in self.receipts.items() if receipt == Decision.IN_USE)
