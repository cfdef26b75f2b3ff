"""The weight of the network's correction, which is lower for students unlike those in training.

A step's *depth* is the number of the student's earlier answers. Early in a term, no training
student has many answers. The network has learned nothing about greater depths, so there its
correction fades and the estimator's chance is left. The correction also fades for a student who
takes problems out of order, as in a short check, if the training students did not.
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
from fedtutor_common.protocol.catalogue import UNSEEN

TABLE, ORDER = "depth", "order"
DEPTH_BAND_STARTS = np.array([0, 2, 3, 4, 6, 8, 11, 16, 23, 32, 45, 64, 90])
"""The depths at which the bands start. Beyond the last, a history's features hardly change."""
HALF_WEIGHT_FIRST_TRIES = 12_000
"""On a first try in a quiz, the correction has half weight if training had this many first tries at
that depth or beyond. The number is large because the estimator leaves little to correct there."""
HALF_WEIGHT_RETRIES = 80
"""On retries and programs, the correction has half weight if training had this many retries at that
depth or beyond. The number is small because the estimator leaves much to correct there."""
MOST_PLACES_AHEAD_IN_ORDER = 3
"""A problem is in order if it is at most this many places after the student's last problem. This
allows a student to skip a few."""
HALF_WEIGHT_OUT_OF_ORDER_SHARE = 0.6
"""The correction has half weight if a student's share of answers out of order is this far above the
training students' share."""


class HistoryLengthCounts(Statistic):
    """Counts how long the training students' histories are, and how often they keep to the order.

    For each depth in `DEPTH_BAND_STARTS`, `TABLE` has the training students who passed it, and
    their first tries and retries from that depth on. `ORDER` has their first tries in order and out
    of order. Neither table holds an outcome.
    """

    def tables(self) -> dict[str, Table]:
        return {TABLE: Table((len(DEPTH_BAND_STARTS), 3), blur=1.0), ORDER: Table((2,))}

    def count(self, cohort: Cohort, earlier: Arrays) -> Arrays:
        whole, rows = cohort.whole or (cohort.records, np.arange(len(cohort.records)))
        rows = rows[(cohort.roles == Role.TRAIN)[cohort.records.student]]
        depth = rows - whole.starts[whole.student[rows]]
        band = DEPTH_BAND_STARTS.searchsorted(depth, "right") - 1
        answers = answers_in(whole).rows
        is_first, question = answers["retry"][rows] == NONE, answers["question"]
        is_jump = is_out_of_order(question[rows], question[rows - 1] * (depth > 0))
        students = np.bincount(band, depth == DEPTH_BAND_STARTS[band], len(DEPTH_BAND_STARTS))
        tries = (np.bincount(band, kind, len(DEPTH_BAND_STARTS)) for kind in (is_first, ~is_first))
        return {
            TABLE: np.column_stack([students, *(each[::-1].cumsum()[::-1] for each in tries)]),
            ORDER: np.bincount(is_jump, is_first, 2),
        }


def is_out_of_order(problem: Array, last: Array) -> Array:
    """[N] whether each problem is out of order, as `MOST_PLACES_AHEAD_IN_ORDER` defines it.

    Args:
        problem: [N] each step's problem.
        last: [N] the problem of the student's previous answer, or `UNSEEN` if there is none.
    """
    is_next = (problem > last) & (problem <= last + MOST_PLACES_AHEAD_IN_ORDER)
    return np.asarray(~is_next & (problem != UNSEEN) & (last != UNSEEN))


def weight_by_problem_order(statistics: Mapping[str, Array], out_of_turn: Array) -> Array:
    """[N] the weight of the correction, from 0 to 1, given how often a student is out of order.

    Args:
        statistics: The federation's totals. If they have no counts in `ORDER`, the weight is 1.
        out_of_turn: [N] the share of the student's answers that were out of order.
    """
    counts = statistics.get(ORDER, np.zeros(2)).clip(min=0)
    usual = counts[1] / counts.sum() if counts.any() else 1
    ratio = (out_of_turn - usual).clip(min=0) / HALF_WEIGHT_OUT_OF_ORDER_SHARE
    return np.asarray(1 / (1 + ratio**10), np.float32)


def weight_by_history_length(
    statistics: Mapping[str, Array], depth: Array, in_a_quiz: Array
) -> Array:
    """[N] the weight of the correction, from 0 to 1, given the length of a student's history.

    Args:
        statistics: The federation's totals. If they have no counts in `TABLE`, the weight is 1.
        depth: [N] the number of the student's earlier answers.
        in_a_quiz: [N] whether the step is a first try by a student who has submitted no program.
    """
    if TABLE not in statistics or not statistics[TABLE].any():
        return np.ones(len(depth), np.float32)
    _, first_tries, retries = statistics[TABLE].clip(min=0).T
    ratio = np.where(
        in_a_quiz,
        np.interp(depth, DEPTH_BAND_STARTS, first_tries) / HALF_WEIGHT_FIRST_TRIES,
        np.interp(depth, DEPTH_BAND_STARTS, retries) / HALF_WEIGHT_RETRIES,
    )
    found: Array = (ratio**2 / (1 + ratio**2)).astype(np.float32)
    return found
