"""A coordinator's syncs and what they have gained, as `fedtutor run sync` prints them."""

import time
from collections.abc import Callable, Iterator, Sequence

from rich.table import Table

from fedtutor.reporting.federation import format_time
from fedtutor.reporting.progress import POLL_SECONDS, console
from fedtutor_common.scoring.gain import NOT_MEASURED, GainHistory
from fedtutor_server.jobs.store import RunStore
from fedtutor_server.jobs.sync_queue import SyncJob
from fedtutor_server.jobs.sync_state import SyncState


def wait_for_sync(
    store: RunStore, number: int, check: Callable[[], object] = lambda: None
) -> SyncJob:
    """Until it ends, say why if it is held up. `check` may raise to say that it never will end."""
    said, patient_until = "", time.monotonic() + 5
    while not (job := store.sync_queue.find(number)).ended_at:
        if job.status != said and time.monotonic() > patient_until:
            console(stderr=True).print(f"Sync {number}: {(said := job.status)}")
        check()
        time.sleep(POLL_SECONDS)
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
    table = Table("Sync", "Asked", "Schools", "Outcome", "Stayed out", box=None, pad_edge=False)
    for job in reversed(jobs):
        out = (f"{site} ({f.replace('_', ' ')})" for site, f in sorted(job.faults.items()))
        outcome = "Withdrawn." if job.withdrawn else job.status
        cells = format_time(job.asked_at), str(job.schools), outcome, ", ".join(out)
        table.add_row(str(job.number), *cells)
    return table


def gain_table(history: GainHistory) -> Table:
    table = Table("Week of", box=None, pad_edge=False)
    for heading in "Less error", "AUC with the federation", "Alone", "Answers":
        table.add_column(heading, justify="right")
    for monday, gain in history.weeks.items():
        aucs = gain.federated.in_words("auc"), gain.alone.in_words("auc")
        share = f"{gain.share:.1%} ± {gain.margin:.1%}"
        table.add_row(str(monday), share, *aucs, f"{gain.federated.predictions:,}")
    return table
