"""The statistics that a run trains on: the ledger's totals, and what sites count for it alone."""

from collections.abc import Sequence

import numpy as np

from fedtutor_common.aggregation.ledger_rows import LedgerTable
from fedtutor_common.aggregation.statistics import (
    FEWEST_STUDENTS_PER_ROW,
    HALF_A_STUDENT,
    suppress_small_rows,
)
from fedtutor_common.protocol.arrays import Array, flatten, zeros
from fedtutor_common.protocol.catalogue import UNSEEN
from fedtutor_common.protocol.messages import CountNewStudents, CountStatistics, Setup, Sync
from fedtutor_common.protocol.syncs import FEWEST_NEW_STUDENTS, GAIN
from fedtutor_server.aggregation.backend import NoQuorum, SumBackend
from fedtutor_server.training.ledger import Ledger, SyncRequest

LEAST_GROWTH, ALWAYS_ENOUGH = 0.25, 10
"""Each sync adds noise to a row, which outweighs a few new students. So a row waits until its
new students are this share of those that it has, or at least this many."""


def with_next_counts(
    setup: Setup,
    backend: SumBackend,
    ledger: Ledger,
    sites: Sequence[str],
    quorum: int,
    *,
    keep_rare: bool,
) -> Setup:
    """`setup`, with the next stage of the model's statistics summed.

    Args:
        setup: The run's, with the earlier stages.
        backend: Takes the sums.
        ledger: Under the default protection, new answers are added to it, and its totals are used.
        sites: The sites to ask.
        quorum: The fewest sites that must answer.
        keep_rare: Whether to keep the rows of very few students, for a model that is not shared.
    """
    layout = CountStatistics().layout(setup)
    tables = zeros(layout)
    if "default" in setup.protections:
        sites = sync(setup, backend, ledger, sites, quorum)
        tables = {name: _total(setup, name, ledger) for name in layout}
        setup = setup.changed(syncs=ledger.records())
    if setup.protections != ("default",):
        total = backend.add_up(sites, setup, CountStatistics(), quorum=quorum)
        tables, sites = {n: tables[n] + total.arrays[n] for n in layout}, sorted(total.reports)
    # Under a budget, a row's count of students is mostly noise.
    if not (keep_rare or setup.shared_noise):
        # A ledger's row had enough students, but noise may leave its count near zero.
        fewest = HALF_A_STUDENT if "default" in setup.protections else FEWEST_STUDENTS_PER_ROW
        for name in layout.keys() & (columns := setup.blueprint.student_columns).keys():
            tables[name] = suppress_small_rows(tables[name], columns[name], fewest)
    return setup.changed(
        counts=(*setup.counts, flatten(tables, layout)), counted=(*setup.counted, tuple(sites))
    )


def sync(
    setup: Setup, backend: SumBackend, ledger: Ledger, sites: Sequence[str], quorum: int
) -> Sequence[str]:
    """Add to the ledger what `sites` have not sent before. Returns those that took part.

    It can be called again after any failure, and then counts nothing twice.
    """
    name, records = setup.sync_name, {each.name: each for each in ledger.records()}
    begun = ledger.unfinished().get(name)
    if (earlier := records.pop(name, None)) and not begun:
        return earlier.members
    if setup.trains:  # Otherwise each school was told its own when the sync was opened.
        setup = setup.changed(syncs=tuple(records.values()))
    if begun:
        task = begun.task
    else:
        sites, task = _request_for_ready_rows(setup, backend, ledger, sites, quorum)
        if not task.rows:
            return sites
        ledger.begin(name, sites, SyncRequest(catalogue=setup.catalogue, task=task))
    try:
        total = backend.add_up(sites, setup, task, quorum=quorum)
    except NoQuorum:
        if setup.trains and not begun:  # The run may be given up, and then nothing repeats it.
            ledger.abandon(name)
        raise
    tables = {table: LedgerTable.of(setup, table) for table in task.rows}
    sums = {n: table.named(task.rows[n], total.arrays[n]) for n, table in tables.items()}
    gain = None if setup.trains else sums.pop(GAIN)
    by_key = {tables[n].key: rows for n, rows in sums.items()}
    ledger.complete(name, members := sorted(total.reports), by_key, gain)
    return members


def _request_for_ready_rows(
    setup: Setup, backend: SumBackend, ledger: Ledger, sites: Sequence[str], quorum: int
) -> tuple[Sequence[str], Sync]:
    """The sites that answered, and the request for the rows that have enough new students."""
    rows = {
        table: np.arange(setup.blueprint.rows_in(table))
        for table in CountStatistics().layout(setup)
    }
    if CountNewStudents().layout(setup):
        new_students = backend.add_up(sites, setup, CountNewStudents(), quorum=quorum)
        sites = sorted(new_students.reports)
        for name, students in new_students.arrays.items():
            so_far = _total(setup, name, ledger)[:, setup.blueprint.student_columns[name]]
            enough = np.clip(LEAST_GROWTH * so_far, FEWEST_STUDENTS_PER_ROW, ALWAYS_ENOUGH)
            enough = enough.clip(min=FEWEST_NEW_STUDENTS.get(name, 0))
            rows[name] = np.flatnonzero(students.round() >= enough)
    rows |= {n: rows[n][rows[n] != UNSEEN] for n in rows.keys() & setup.blueprint.rows_by.keys()}
    return sites, Sync(
        rows={name: tuple(each.tolist()) for name, each in rows.items() if len(each)}
    )


def _total(setup: Setup, name: str, ledger: Ledger) -> Array:
    table = LedgerTable.of(setup, name)
    return table.total(ledger.parts(table.key))
