"""One sum of statistics. A census comes first, so that a thin row's outcomes are never summed."""

from collections.abc import Sequence

import numpy as np

from fedtutor_common.aggregation.statistics import FEWEST_STUDENTS, without_thin_rows
from fedtutor_common.protocol.arrays import Arrays, flatten
from fedtutor_common.protocol.messages import Census, Count, Setup
from fedtutor_server.aggregation.backend import Backend


def with_next_counts(
    setup: Setup, backend: Backend, sites: Sequence[str], quorum: int, *, keep_rare: bool
) -> Setup:
    stamps: Arrays = {}
    if setup.settings.noised and setup.edition and Census().layout(setup):
        census = backend.add_up(sites, setup, Census(), quorum=quorum)
        sites = sorted(census.reports)
        for name, (students, stamp) in ((n, rows.T) for n, rows in census.arrays.items()):
            stamps[name] = np.where(students.round() >= FEWEST_STUDENTS, stamp, 0)
    total = backend.add_up(sites, setup, Count(stamps=stamps), quorum=quorum)
    tables = dict(total.arrays)
    for name, column in () if keep_rare else setup.blueprint.student_columns.items():
        if name in stamps:  # Noise may leave a row with no student, which models read as withheld.
            tables[name] = without_thin_rows(tables[name], column, fewest=1)
        elif name in tables and not setup.shared_noise:  # Under a budget, thinness is mostly noise.
            tables[name] = without_thin_rows(tables[name], column)
    grown = {
        "counts": (*setup.counts, flatten(tables, Count().layout(setup))),
        "counted": (*setup.counted, tuple(sorted(total.reports))),
    }
    return Setup(**{name: getattr(setup, name) for name in Setup.model_fields} | grown)
