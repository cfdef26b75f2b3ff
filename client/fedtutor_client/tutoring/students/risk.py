"""Each student's chance of being in the weakest fifth from now on, from their estimated ability.

The risk depends only on results. Missed work and being stuck are reasons to list a student, but on
real records they add nothing to what the results predict.
"""

from statistics import NormalDist

import numpy as np

from fedtutor_client.estimation.filter import estimate
from fedtutor_client.estimation.parameters import PARAMETERS
from fedtutor_client.tutoring.answer_table import AnswerTable
from fedtutor_client.tutoring.snapshot import Snapshot
from fedtutor_common.protocol.arrays import Array

LOW_ABILITY = -0.5
"""The ability, in log-odds, below which are about a fifth of the students who answer the same
questions."""
ABILITY_CHANGE_VARIANCE = 0.15
"""The variance of the change in a student's ability over the rest of a term."""


def risks(snapshot: Snapshot, table: AnswerTable) -> Array:
    """Return each student's chance of being in the weakest fifth, by their number in `table`.

    One extra entry at the end is the chance for a student who has no answers.
    """
    weights, counted = snapshot.suspicions.weights, np.ones(len(table.students), bool)
    evidence = snapshot.totals.submissions, snapshot.federation
    known, latest, _ = estimate(table.submissions, *evidence, counted=counted, weights=weights)
    # The latest ability gives little weight to the start of the term, which also predicts the end
    # of the term. So it is averaged with an estimate from the whole term.
    usual, slope = known["mean_mark"], known["discrimination"]
    above_usual, information = (
        np.bincount(table.student, weights[table.question] * each, len(table.students))
        for each in (slope * (table.mark - usual), slope**2 * usual * (1 - usual))
    )
    precision = information + 1 / PARAMETERS.ability_variance
    whole_term = np.column_stack([above_usual / precision, 1 / precision])
    abilities = [*((latest + whole_term) / 2).tolist(), (0, PARAMETERS.ability_variance)]
    return np.array(
        [
            NormalDist(mean, (var + ABILITY_CHANGE_VARIANCE) ** 0.5).cdf(LOW_ABILITY)
            for mean, var in abilities
        ]
    )


def other_students_mean_marks(snapshot: Snapshot, table: AnswerTable) -> Array:
    """Return, for each row of `table` that is a first try, the mean mark on that question of other
    students at this school and at other schools."""
    counted, marks = np.ones(len(table.students), bool), np.zeros(len(table))
    evidence = snapshot.totals.outcomes, snapshot.federation_outcomes
    found = estimate(table.outcomes, *evidence, counted=counted)
    marks[table.outcome_rows] = found.predictions["mean_mark"]
    return marks
