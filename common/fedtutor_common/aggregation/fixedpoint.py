"""How every sum is encoded, masked or not: fixed point in the integers modulo 2**64.

Integer sums are exact in any order, so a simulation, a federation and a resumed federation all
get the same bits.
"""

import numpy as np

from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.transport import MAX_SITES

SCALE = 2.0**24
LIMIT = 2.0**63 / SCALE / MAX_SITES
"""One site's values stay below this (about 5e8), so that no sum of sites can wrap around."""


def encode(values: Array) -> Array:
    if not np.isfinite(values).all():
        raise SiteError(Fault.NOT_FINITE)
    if np.abs(values).max(initial=0) >= LIMIT:
        raise SiteError(Fault.OUT_OF_RANGE)
    encoded: Array = np.rint(values.astype(np.float64) * SCALE).astype(np.int64).view(np.uint64)
    return encoded


def decode(total: Array) -> Array:
    return total.view(np.int64) / SCALE
