"""The statistics that a run trains on: the ledger's totals, and what sites count for it alone."""

from collections.abc import Sequence

import numpy as np

from fedtutor_common.aggregation.ledger_rows import LedgerTable
from fedtutor_common.aggregation.statistics import FEWEST_IN_A_ROW, without_thin_rows
from fedtutor_common.protocol.arrays import flatten, zeros
from fedtutor_common.protocol.catalogue import UNSEEN
from fedtutor_common.protocol.messages import Census, Count, Setup, Sync
from fedtutor_server.aggregation.backend import Backend, NoQuorum, SumLost
from fedtutor_server.training.ledger import Ledger


def with_next_counts(
    setup: Setup,
    backend: Backend,
    ledger: Ledger,
    sites: Sequence[str],
    quorum: int,
    *,
    keep_rare: bool,
) -> Setup:
    layout = Count().layout(setup)
    tables = zeros(layout)
    if "default" in setup.protections:
        sites = sync(setup, backend, ledger, sites, quorum)
        tables = {name: ledger.total(LedgerTable.of(setup, name)) for name in layout}
        setup = setup.changed(syncs=ledger.records())
    if setup.protections != ("default",):
        total = backend.add_up(sites, setup, Count(), quorum=quorum)
        tables, sites = {n: tables[n] + total.arrays[n] for n in layout}, sorted(total.reports)
    if not (keep_rare or setup.shared_noise):  # Under a budget, thinness is mostly noise.
        # The ledger's rows have passed a census, but noise may leave one with no student.
        fewest = 0.5 if "default" in setup.protections else FEWEST_IN_A_ROW
        for name in layout.keys() & (columns := setup.blueprint.student_columns).keys():
            tables[name] = without_thin_rows(tables[name], columns[name], fewest)
    return setup.changed(
        counts=(*setup.counts, flatten(tables, layout)), counted=(*setup.counted, tuple(sites))
    )


def sync(
    setup: Setup, backend: Backend, ledger: Ledger, sites: Sequence[str], quorum: int
) -> Sequence[str]:
    """Add to the ledger what `sites` have not sent before. Returns those that took part.

    It can be called again after any failure, and then counts nothing twice.
    """
    name, state = setup.sync_name, ledger.state_of(setup.sync_name)
    if state not in (None, "begun"):
        return next(each.members for each in ledger.records() if each.name == name)
    setup = setup.changed(syncs=tuple(each for each in ledger.records() if each.name != name))
    rows = {table: np.arange(setup.blueprint.rows_in(table)) for table in Count().layout(setup)}
    if Census().layout(setup):
        census = backend.add_up(sites, setup, Census(), quorum=quorum)
        sites = sorted(census.reports)
        rows |= {n: np.flatnonzero(s.round() >= FEWEST_IN_A_ROW) for n, s in census.arrays.items()}
    rows |= {n: rows[n][rows[n] != UNSEEN] for n in rows.keys() & setup.blueprint.rows_by.keys()}
    task = Sync(rows={table: tuple(each.tolist()) for table, each in rows.items() if len(each)})
    if not task.rows:
        return sites
    if state is None:
        ledger.begin(name, sites)
    try:
        total = backend.add_up(sites, setup, task, quorum=quorum)
    except NoQuorum as shortfall:
        if state is None and not isinstance(shortfall, SumLost):
            ledger.abandon(name)
        raise
    tables = {table: LedgerTable.of(setup, table) for table in task.rows}
    sums = {each.key: each.named(task.rows[n], total.arrays[n]) for n, each in tables.items()}
    ledger.complete(name, members := sorted(total.reports), sums)
    return members
