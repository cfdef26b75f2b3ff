"""Takes the syncs that are due, and keeps every connected school up with the ledger's totals."""

import logging
import time
from collections.abc import Sequence
from typing import Any

from fedtutor_common.aggregation.session import USUAL_MIN_SITES
from fedtutor_common.errors import Fault, FedtutorError
from fedtutor_common.protocol.run_names import SYNC_PREFIX, new_run_id
from fedtutor_server.aggregation.backend import NoQuorum
from fedtutor_server.aggregation.link import LinkError
from fedtutor_server.aggregation.remote import Remote
from fedtutor_server.jobs.backoff import Backoff
from fedtutor_server.jobs.store import RunStore
from fedtutor_server.jobs.sync_queue import SyncJob, SyncSchedule
from fedtutor_server.jobs.writing import RetryingWriter
from fedtutor_server.training import syncing
from fedtutor_server.training.ledger import revision_of

LONGEST_PAUSE_SECONDS = 600

log = logging.getLogger(__name__)


class SyncRunner:
    """All that a resume needs is in the store, so the process may be killed at any line."""

    def __init__(self, store: RunStore, schools: Remote, writer: RetryingWriter) -> None:
        self._store, self._schools, self._writer = store, schools, writer
        self._ledger, self._queue = store.ledger(writer.write), store.sync_queue
        self._published: dict[str, tuple[str, Backoff | None]] = {}
        """The revision last sent to each connected school and, if that failed, when to retry."""
        self._waiting_since: float | None = None
        self._retry, self._online = Backoff(LONGEST_PAUSE_SECONDS), list[str]()

    def poll(self, grace_seconds: float) -> bool:
        """A sync waits `grace_seconds` for absent schools. Returns whether one has ended."""
        self._queue_if_due()
        jobs = self._queue.open()
        ended = bool(jobs) and self._is_ready(jobs, grace_seconds) and self._sync(jobs)
        self._publish()
        return ended

    def _queue_if_due(self) -> None:
        """Nights that pass while the coordinator is down become one sync."""
        schedule, now = self._queue.schedule(), time.time()
        if schedule is None:
            self._writer.write(lambda: self._queue.set_schedule(SyncSchedule.of()))
        elif schedule.timetable and schedule.next_turn and now >= schedule.next_turn:
            later = schedule.model_copy(update={"next_turn": schedule.timetable.turn_after(now)})
            if len(self._schools.members()) >= USUAL_MIN_SITES and not self._queue.open():
                self._writer.write(self._queue.ask)
            self._writer.write(lambda: self._queue.set_schedule(later))

    def _is_ready(self, jobs: Sequence[SyncJob], grace_seconds: float) -> bool:
        self._waiting_since = self._waiting_since or time.monotonic()
        online = list(self._schools.online())
        absent = [site for site in self._schools.members() if site not in online]
        if absent and time.monotonic() < self._waiting_since + grace_seconds:
            self._set_status(
                jobs, f"Waiting for {', '.join(absent)} to connect, for a minute at most."
            )
            return False
        changed, self._online = online != self._online, online
        return changed or self._retry.has_elapsed

    def _sync(self, jobs: Sequence[SyncJob]) -> bool:
        self._set_status(jobs, "Summing the new answers.")
        members, number = self._schools.members(), jobs[-1].number
        absent = dict.fromkeys({*members} - {*self._schools.online()}, Fault.NO_REPLY)
        current, schedule = self._store.current(), self._store.schedule()
        curriculum = schedule.curriculum if schedule else None
        curriculum = curriculum or (self._store.curriculum_of(current) if current else None)
        before = len(self._ledger.counted())
        try:
            syncing.finish_interrupted(self._schools, self._ledger)
            sync_id = SYNC_PREFIX + new_run_id(number, time.time())
            outcome = syncing.sync(sync_id, self._schools, self._ledger, curriculum)
        except NoQuorum as shortfall:
            faults = absent | shortfall.faults
            status = str(
                NoQuorum(max(shortfall.needed, min(USUAL_MIN_SITES, len(members))), faults)
            )
            if not any(fault.temporary for fault in faults.values()):
                return self._end(jobs, status, failed=True, faults=faults)
            self._set_status(jobs, status, faults=faults)
            self._retry.extend()
            return False
        except LinkError:
            raise
        except Exception as error:  # The sync fails, since a restart would raise the same error.
            log.exception("Sync %d met an error.", number)
            unexpected = f"{type(error).__name__}; the coordinator's log has the detail."
            return self._end(
                jobs, str(error) if isinstance(error, FedtutorError) else unexpected, failed=True
            )
        self._publish()  # Before the sync ends, so that whoever waits finds the schools up to date.
        status = f"Summed the new answers of {len(outcome.members)} schools."
        if not outcome.members:
            was_finished = len(self._ledger.counted()) > before
            status = (
                "Finished an interrupted sync." if was_finished else "No school had new answers."
            )
        return self._end(jobs, status, schools=len(outcome.members), faults=absent | outcome.faults)

    def _publish(self) -> None:
        """A school is sent the totals again whenever it connects, as its folder may be restored."""
        if not self._ledger.has_entries():
            return
        revision, online = revision_of(self._ledger.counted()), self._schools.online()
        self._published = {
            site: sent
            for site, sent in self._published.items()
            if site in online and sent[0] == revision
        }
        pauses = {site: pause for site, (_, pause) in self._published.items()}
        due = [s for s in online if s not in pauses or ((pause := pauses[s]) and pause.has_elapsed)]
        faults = syncing.publish(self._schools, self._ledger, due) if due else {}
        for site in due:
            pause = (
                (pauses.get(site) or Backoff(LONGEST_PAUSE_SECONDS, 1)) if site in faults else None
            )
            if pause:
                pause.extend()
            self._published[site] = revision, pause

    def _set_status(self, jobs: Sequence[SyncJob], status: str, **changes: Any) -> None:
        def update() -> None:
            with self._store.transaction():
                for job in jobs:
                    self._queue.update(job.number, started=True, status=status, **changes)

        if changes or any(job.status != status for job in jobs):
            self._writer.write(update)

    def _end(self, jobs: Sequence[SyncJob], status: str, **changes: Any) -> bool:
        self._set_status(jobs, status, ended_at=time.time(), **changes)
        log.info("Sync %d has ended. %s", jobs[-1].number, status)
        self._waiting_since, self._retry = None, Backoff(LONGEST_PAUSE_SECONDS)
        return True
