"""The coordinator's side of finding the ids that sites have in common."""

import math
from collections.abc import Sequence

import numpy as np

from fedtutor_common.errors import FedtutorError
from fedtutor_common.protocol.bloom_filters import MOST_FILTERS, BloomFilter, FilterShape
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.messages import Blueprint, DeclareIds, FindCommonIds, Setup
from fedtutor_server.aggregation.backend import SumBackend

CERTAINTY_BITS = 32
"""An id that only one site has passes all filters with a chance of 2 to the minus this."""
FIRST_HASHES = 1, 3
"""The hashes of the first two filters. They are few, so that most ids which only one site has
are dropped before they have marked many cells."""
CELLS_PER_MARK = 1.5
FEWEST_CELLS = 64


def with_id_filters(
    request: DeclareIds, backend: SumBackend, sites: Sequence[str], quorum: int
) -> DeclareIds:
    """`request`, with the Bloom filters that only common ids pass. An exact run needs none."""
    if not (request.ids and request.settings.noised):
        return request
    nothing = Blueprint(weights={}, counts=())
    setup = Setup(
        run=request.run, settings=request.settings, catalogue=Catalogue(), blueprint=nothing
    )
    return request.model_copy(update={"filters": build_id_filters(setup, backend, sites, quorum)})


def build_id_filters(
    setup: Setup, backend: SumBackend, sites: Sequence[str], quorum: int
) -> tuple[BloomFilter, ...]:
    """Bloom filters that pass only the ids which two of `sites` have, and the catalogue lacks."""
    total = backend.add_up(sites, setup, FindCommonIds(), quorum=quorum)
    most = float(total.arrays["ids"])
    ids, bits, filters = most / len(total.reports), 0.0, list[BloomFilter]()
    for step in range(MOST_FILTERS):
        sites = sorted(total.reports)
        hashes = FIRST_HASHES[step] if step < 2 else math.ceil(1.2 * (CERTAINTY_BITS - bits))
        cells = max(math.ceil(CELLS_PER_MARK * hashes * ids), FEWEST_CELLS)
        filter_shape = FilterShape(hashes=hashes, cells=cells, counter_bits=len(sites).bit_length())
        total = backend.add_up(
            sites,
            setup,
            FindCommonIds(filter_shape=filter_shape, filters=tuple(filters)),
            quorum=quorum,
        )
        counts = filter_shape.counts(total.arrays["cells"])
        filters.append(
            BloomFilter(filter_shape=filter_shape, shared=np.packbits(counts > 1).tobytes())
        )
        full, shared = float(np.mean(counts > 0)), float(np.mean(counts > 1))
        if not shared or (bits := bits - hashes * math.log2(full)) >= CERTAINTY_BITS:
            return tuple(filters)
        # Estimate the ids that still pass, from the marked cells that are shared.
        marks = -math.log1p(-full) * cells * shared / full if full < 1 else math.inf
        ids = min(marks / hashes, most)
    raise FedtutorError("The sites' ids cannot be told apart; give the run a --curriculum.")
