"""The coordinator's side of finding the ids that sites have in common."""

import math
from collections.abc import Sequence

import numpy as np

from fedtutor_common.errors import FedtutorError
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.messages import Blueprint, Declare, Setup, Sift
from fedtutor_common.protocol.sieves import MOST_SIEVES, Mesh, Sieve
from fedtutor_server.aggregation.backend import Sums

CERTAINTY_BITS = 32
"""An id that only one site has passes all sieves once in two to this power."""
FIRST_HASHES = 1, 3
"""Few, so that most ids of one site alone drop out before they have marked many cells."""
CELLS_PER_MARK = 1.5
FEWEST_CELLS = 64


def sifted(request: Declare, backend: Sums, sites: Sequence[str], quorum: int) -> Declare:
    """`request`, with the sieves that let only common ids through, if its run calls for them."""
    if not (request.ids and request.settings.noised):
        return request
    nothing = Blueprint(weights={}, counts=())
    setup = Setup(
        run=request.run, settings=request.settings, catalogue=Catalogue(), blueprint=nothing
    )
    return request.model_copy(update={"sieves": sieves_for(setup, backend, sites, quorum)})


def sieves_for(setup: Setup, backend: Sums, sites: Sequence[str], quorum: int) -> tuple[Sieve, ...]:
    """They let through only the ids that two of `sites` have, and that the catalogue lacks."""
    total = backend.add_up(sites, setup, Sift(), quorum=quorum)
    most = float(total.arrays["ids"])
    ids, bits, sieves = most / len(total.reports), 0.0, list[Sieve]()
    for step in range(MOST_SIEVES):
        sites = sorted(total.reports)
        hashes = FIRST_HASHES[step] if step < 2 else math.ceil(1.2 * (CERTAINTY_BITS - bits))
        cells = max(math.ceil(CELLS_PER_MARK * hashes * ids), FEWEST_CELLS)
        mesh = Mesh(hashes=hashes, cells=cells, counter_bits=len(sites).bit_length())
        total = backend.add_up(sites, setup, Sift(mesh=mesh, sieves=tuple(sieves)), quorum=quorum)
        counts = mesh.counts(total.arrays["cells"])
        sieves.append(Sieve(mesh=mesh, shared=np.packbits(counts > 1).tobytes()))
        full, shared = float(np.mean(counts > 0)), float(np.mean(counts > 1))
        if not shared or (bits := bits - hashes * math.log2(full)) >= CERTAINTY_BITS:
            return tuple(sieves)
        # Those still in play: the ids that would fill so many cells, less those that were alone.
        marks = -math.log1p(-full) * cells * shared / full if full < 1 else math.inf
        ids = min(marks / hashes, most)
    raise FedtutorError("The sites' ids cannot be told apart; give the run a --curriculum.")
