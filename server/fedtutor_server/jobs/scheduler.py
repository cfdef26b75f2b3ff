"""Retrains on the timetable: asks the schools for new answers, and queues a run if there are
any."""

import logging
import time

from fedtutor_common.errors import Fault, FedtutorError
from fedtutor_common.protocol.between_runs import AskForNewAnswers, NewAnswersReply
from fedtutor_server.aggregation.remote import Remote
from fedtutor_server.jobs import control
from fedtutor_server.jobs.store import RunStore
from fedtutor_server.jobs.timetable import RetrainingSchedule
from fedtutor_server.jobs.writing import RetryingWriter
from fedtutor_server.training.rounds import quorum_of

log = logging.getLogger(__name__)


class Scheduler:
    """Turns that pass while a run is under way, or the coordinator is down, become one turn."""

    def __init__(self, store: RunStore, sites: Remote, writer: RetryingWriter) -> None:
        self._store, self._sites, self._writer = store, sites, writer
        self._due_since: float | None = None

    def poll(self, grace_seconds: float) -> bool:
        """Call it while no run is open. A turn waits `grace_seconds` for absent schools.

        Returns whether a turn was taken.
        """
        next_turn = self._store.next_turn()
        if next_turn is None or time.time() < next_turn or not (due := self._store.schedule()):
            self._due_since = None
            return False
        self._due_since = self._due_since or time.monotonic()
        members, online = self._sites.members(), self._sites.online()
        in_grace = time.monotonic() < self._due_since + grace_seconds
        if len(online) < max(quorum_of(due.settings, len(members)), len(members) * in_grace):
            absent = ", ".join(site for site in members if site not in online) or "more schools"
            status = f"The turn that is due waits for {absent} to connect."
            if status != due.status:
                self._writer.write(lambda: self._store.update_schedule(due, status=status))
            return False

        last = self._store.last_finished()
        poll, seconds = (
            AskForNewAnswers(since=last.id if last else None),
            due.settings.round_timeout_seconds,
        )
        news, faults = self._sites.ask(dict.fromkeys(online, poll), NewAnswersReply, seconds)
        faults |= {site: each.sits_out for site, each in news.items() if each.sits_out}
        told = {each.has_new_answers for each in news.values()} - {None}
        # A school with a privacy budget does not say. If no other school does either, train.
        wanted = (
            True in told
            or not told
            or (last is not None and last.settings.model != due.settings.model)
        )
        self._writer.write(lambda: self._take_turn(due, wanted, faults))
        self._due_since = None
        return True

    def _take_turn(self, due: RetrainingSchedule, wanted: bool, faults: dict[str, Fault]) -> None:
        with self._store.transaction():
            if self._store.schedule() != due:  # It was changed or cancelled meanwhile.
                return
            status = "The last turn was skipped, as no school had new answers."
            if wanted:
                try:
                    status = f"The last turn queued run {control.retrain(self._store, due).name}."
                except FedtutorError as error:
                    status = f"The last turn could not queue a run. {error}"
            now = time.time()
            self._store.update_schedule(
                due,
                next_turn=due.timetable.turn_after(now),
                last_turn=now,
                status=status,
                sitting_out={} if wanted else {s: f for s, f in faults.items() if f.sits_out},
            )
        if status != due.status:
            log.info("%s", status)
