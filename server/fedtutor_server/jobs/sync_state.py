"""The state of a federation's syncs, for the commands, the dashboard and Prometheus."""

from dataclasses import dataclass
from typing import Any

from fedtutor_common.aggregation.ledger_rows import published_tables
from fedtutor_common.errors import Fault
from fedtutor_common.protocol.syncs import QUESTIONS
from fedtutor_common.scoring.gain import GainHistory
from fedtutor_server.jobs.store import RunStore
from fedtutor_server.jobs.sync_queue import SyncJob, SyncSchedule
from fedtutor_server.training.ledger import revision_of

RECENT_SYNCS = 14


@dataclass(frozen=True)
class SyncState:
    """As of one moment.

    Attributes:
        turns: The latest, newest first.
        revision: Of the ledger, from which `gain` and `questions` were read.
        questions: The number on which the ledger has evidence.
    """

    jobs: list[SyncJob]
    schedule: SyncSchedule | None
    revision: str
    gain: GainHistory
    questions: int

    @classmethod
    def of(cls, store: RunStore, earlier: "SyncState | None" = None) -> "SyncState":
        """The ledger is read again only if it has changed since `earlier`."""
        ledger, jobs = store.ledger(), store.sync_queue
        now = jobs.latest(RECENT_SYNCS), jobs.schedule(), revision_of(ledger.counted())
        if earlier and earlier.revision == now[-1]:
            return cls(*now, earlier.gain, earlier.questions)
        parts = ledger.parts(published_tables()[QUESTIONS].key)
        return cls(*now, GainHistory.of(ledger.gains()), len({i for p in parts for i in p.ids}))

    @property
    def last(self) -> SyncJob | None:
        """The latest that has ended."""
        return next((job for job in self.jobs if job.ended_at), None)

    @property
    def faults(self) -> dict[str, Fault]:
        """Why a connected school's answers stayed out of the last sync."""
        faults = self.last.faults if self.last else {}
        return {s: f for s, f in faults.items() if f not in (Fault.NO_REPLY, Fault.NO_ANSWERS)}

    def as_json(self) -> dict[str, Any]:
        schedule = self.schedule if self.schedule and self.schedule.timetable else None
        return {
            "gain": self.gain.as_json(),
            "questions": self.questions,
            "timetable": schedule and str(schedule.timetable),
            "next_turn": schedule and schedule.next_turn,
            "syncs": [job.model_dump(mode="json") for job in self.jobs],
        }
