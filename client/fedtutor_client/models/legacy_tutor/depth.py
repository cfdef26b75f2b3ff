"""How far into a student's history the network was trained.

Early in a term, no training student has many answers. The network knows nothing of what lies
beyond, so there its correction fades and the plain estimate is left.
"""

from collections.abc import Mapping

import numpy as np

from fedtutor_client.models.legacy_tutor import features
from fedtutor_common.protocol.arrays import Array

TABLE = "depth"
EDGES = np.unique(np.rint(np.sqrt(2) ** np.arange(21)))
"""Each band of depths begins at one of these numbers of earlier answers."""
_WIDTHS = np.gradient(EDGES)
HALF, HALF_FOR_A_RETRY = 3000, 100
"""The training answers at a depth or beyond with which half of the correction counts there. The
plain estimate is poor on a further try at a known problem, so there fewer will do."""


def trust(statistics: Mapping[str, Array], packed: Array, new_problem: Array) -> Array:
    """[N] from 0 to 1. It is 1 where the depths were not counted."""
    if TABLE not in statistics or not statistics[TABLE].any():
        return np.ones(len(packed), np.float32)
    beyond = (np.maximum(statistics[TABLE][:, 0], 0) * _WIDTHS)[::-1].cumsum()[::-1]
    tried, answered = (
        packed[:, [features.names().index(f"{kind} {each}") for each in ("right", "wrong")]]
        for kind in ("problem", "student")
    )
    depth = np.expm1(answered * (2 / features.STEPS_PER_UNIT)).sum(1)
    answers, retry = np.interp(depth, EDGES, beyond), tried.any(1) & ~new_problem
    found: Array = answers / (answers + np.where(retry, HALF_FOR_A_RETRY, HALF))
    return found.astype(np.float32)
