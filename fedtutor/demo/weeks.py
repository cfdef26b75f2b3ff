"""A demo's last weeks of term. Each school's export grows by a week, and the schools then sync."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fedtutor.reporting.syncs import gain_table, wait_for_sync
from fedtutor.reporting.terminal import console, print_table
from fedtutor_common.durations import WEEK_SECONDS
from fedtutor_common.errors import FedtutorError
from fedtutor_common.scoring.gain import NOT_MEASURED
from fedtutor_server.jobs.store import RunStore
from fedtutor_server.jobs.sync_state import SyncState

if TYPE_CHECKING:
    from fedtutor_client.data.table import Attempts

WEEKS = 4
WEEKS_BEFORE = 6
"""The weeks of the generated term that the first run trains on. The last sync adds all the rest."""


def write_term(attempts: "Attempts", export: Path, *, holds_back: bool) -> None:
    """Write a school's generated term. If it `holds_back` its last weeks, `play` adds them."""
    from fedtutor_client.data.exports.writing import write
    from fedtutor_client.data.generate.simulated_student import TERM_START

    shutil.rmtree(_week(export, 1).parent, ignore_errors=True)
    for week in range(WEEKS if holds_back else 0):
        is_past = attempts.frame["time"] < TERM_START + (WEEKS_BEFORE + week) * WEEK_SECONDS
        write(attempts.where(is_past.to_numpy()), _week(export, week) if week else export)
    write(attempts, _week(export, WEEKS) if holds_back else export)


def play(
    store: RunStore, exports: Sequence[Path], check: Callable[[], object] = lambda: None
) -> None:
    """Sync after each week that `write_term` has held back from the schools' `exports`."""
    for week in range(1, WEEKS + 1):
        if waiting := [export for export in exports if _week(export, week).exists()]:
            for export in waiting:
                _week(export, week).replace(export)
            job = wait_for_sync(store, store.sync_queue.ask().number, check)
            if job.failed:
                raise FedtutorError(job.status)
            console(stderr=True).print(f"Week {WEEKS_BEFORE + week} of term: {job.status}")


def print_gain(store: RunStore) -> None:
    gain = SyncState.of(store).gain
    console().print()
    console().print(gain.total.in_words() if gain.total else NOT_MEASURED, style="bold")
    if gain.weeks:
        print_table(gain_table(gain))


def _week(export: Path, week: int) -> Path:
    return export.parent / "weeks-to-come" / f"{week}.csv"
