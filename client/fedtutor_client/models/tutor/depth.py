"""How far into a student's history the network was trained.

Early in a term, no training student has many answers. The network knows nothing of what lies
beyond, so there its correction fades and the estimator's chance is left.
"""

from collections.abc import Mapping

import numpy as np

from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.records import NONE
from fedtutor_client.data.split import Role
from fedtutor_client.estimation.evidence import answers_in
from fedtutor_client.statistics.contract import Statistic
from fedtutor_common.aggregation.statistics import Table
from fedtutor_common.protocol.arrays import Array, Arrays

TABLE = "depth"
EDGES = np.array([0, 2, 3, 4, 6, 8, 11, 16, 23, 32, 45, 64, 90])
"""Numbers of earlier answers. Beyond the last, the features of a history hardly change."""
HALF_TRUST_IN_A_QUIZ = 12_000
"""On a first try in a quiz, the estimator leaves little to correct. Half of the correction counts
there if training had this many first tries at that depth or beyond."""
HALF_TRUST_OTHERWISE = 80
"""On retries and programs it leaves much. The same holds there for this many retries."""


class Depth(Statistic):
    """For each of `EDGES`: the training students who passed it, and their first tries and their
    retries from there on. It holds no outcome."""

    def tables(self) -> dict[str, Table]:
        return {TABLE: Table((len(EDGES), 3), blur=1.0)}

    def count(self, cohort: Cohort, earlier: Arrays) -> Arrays:
        whole, rows = cohort.whole or (cohort.records, np.arange(len(cohort.records)))
        rows = rows[(cohort.roles == Role.TRAIN)[cohort.records.student]]
        depth = rows - whole.starts[whole.student[rows]]
        band = EDGES.searchsorted(depth, "right") - 1
        is_first = answers_in(whole).rows["retry"][rows] == NONE
        students = np.bincount(band, depth == EDGES[band], len(EDGES))
        tries = (np.bincount(band, kind, len(EDGES)) for kind in (is_first, ~is_first))
        return {TABLE: np.column_stack([students, *(each[::-1].cumsum()[::-1] for each in tries)])}


def trust(statistics: Mapping[str, Array], depth: Array, in_a_quiz: Array) -> Array:
    """[N] from 0 to 1, after `depth` earlier answers. It is 1 where the depths were not counted."""
    if TABLE not in statistics or not statistics[TABLE].any():
        return np.ones(len(depth), np.float32)
    _, first_tries, retries = statistics[TABLE].clip(min=0).T
    ratio = np.where(
        in_a_quiz,
        np.interp(depth, EDGES, first_tries) / HALF_TRUST_IN_A_QUIZ,
        np.interp(depth, EDGES, retries) / HALF_TRUST_OTHERWISE,
    )
    found: Array = (ratio**2 / (1 + ratio**2)).astype(np.float32)
    return found
