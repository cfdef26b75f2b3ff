"""A coordinator's syncs and what they have gained, as `fedtutor run sync` prints them."""

import time
from collections.abc import Callable, Iterator, Sequence

from rich.table import Table

from fedtutor.reporting.federation import faults_cell
from fedtutor.reporting.progress import STORE_POLL_SECONDS
from fedtutor.reporting.terminal import console, format_time, number_table, text_table
from fedtutor_common.scoring.gain import NOT_MEASURED, GainHistory
from fedtutor_server.jobs.store import RunStore
from fedtutor_server.jobs.sync_queue import SyncJob
from fedtutor_server.jobs.sync_state import SyncState


def wait_for_sync(
    store: RunStore, number: int, check: Callable[[], object] = lambda: None
) -> SyncJob:
    """Wait for a sync to end, and print why if it is slow. `check` may raise to give up."""
    said, patient_until = "", time.monotonic() + 5
    while not (job := store.sync_queue.find(number)).ended_at:
        if job.status != said and time.monotonic() > patient_until:
            console(stderr=True).print(f"Sync {number}: {(said := job.status)}")
        check()
        time.sleep(STORE_POLL_SECONDS)
    return job


def sync_lines(state: SyncState) -> Iterator[str]:
    """The gain, the last sync and the next."""
    yield state.gain.total.in_words() if state.gain.total else NOT_MEASURED
    if last := state.last:
        yield f"Sync {last.number}, at {format_time(last.ended_at)}: {last.status}"
        yield from (f"{site} {fault.explanation}." for site, fault in sorted(last.faults.items()))
    yield timetable_line(state)


def timetable_line(state: SyncState) -> str:
    if state.schedule is None:
        return "Schools sync each night, once the coordinator has started."
    if state.schedule.timetable is None:
        return "Schools sync only on `fedtutor run sync`."
    return (
        f"Schools sync {state.schedule.timetable}, next at {format_time(state.schedule.next_turn)}."
    )


def syncs_table(jobs: Sequence[SyncJob]) -> Table:
    rows = (
        [
            str(job.number),
            format_time(job.asked_at),
            str(job.schools),
            "Withdrawn." if job.withdrawn else job.status,
            faults_cell(job.faults),
        ]
        for job in reversed(jobs)
    )
    return text_table(["Sync", "Asked", "Schools", "Outcome", "Stayed out"], rows)


def gain_table(history: GainHistory) -> Table:
    rows = (
        [
            str(monday),
            f"{gain.share:.1%} ± {gain.margin:.1%}",
            gain.federated.in_words("auc"),
            gain.alone.in_words("auc"),
            f"{gain.federated.predictions:,}",
        ]
        for monday, gain in history.weeks.items()
    )
    headings = "Week of", "Less error", "AUC with the federation", "Alone", "Answers"
    return number_table(headings, rows)
