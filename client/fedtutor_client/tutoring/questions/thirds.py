"""How the strongest and the weakest third of each question's students did on it."""

import numpy as np

from fedtutor_client.estimation.filter import REST_PRIOR
from fedtutor_client.tutoring.answer_table import AnswerTable
from fedtutor_common.protocol.arrays import Array

FEWEST_STUDENTS_FOR_THIRDS = 9
SCORE_STEPS = 2**20
"""Scores are rounded to multiples of one over this, so that nearly equal scores are tied."""


def rest_scores(table: AnswerTable, counts: Array) -> Array:
    """Return the rest score for each row of `table.efforts`.

    It is the student's mark minus the question's mean mark, averaged over their *other* questions.

    Args:
        table: The answers.
        counts: [problems] whether each question is included in the scores.
    """
    student, question, mark = (
        table.student_problem_rows[c].to_numpy() for c in ("student", "question", "credit")
    )
    takers, weight = np.bincount(question, minlength=len(counts)), counts[question]
    above_mean = weight * (
        mark - (np.bincount(question, mark, len(counts)) / takers.clip(1))[question]
    )
    others = np.bincount(student, weight)[student] - weight
    score: Array = (np.bincount(student, above_mean)[student] - above_mean) / (others + REST_PRIOR)
    return score


def thirds(table: AnswerTable, score: Array) -> Array:
    """Return [2, problems] the mean mark of each question's strongest third and weakest third.

    The means are NaN for a question with too few students. Students who are tied at the boundary of
    a third each count partly towards it.

    Args:
        table: The answers.
        score: The rest score for each row of `table.efforts`, by which students are ranked.
    """
    question, mark = (
        table.student_problem_rows[name].to_numpy() for name in ("question", "credit")
    )
    takers = np.bincount(question, minlength=len(table.course.problems))
    keys = (question.astype(np.int64) << 32) + np.rint((score + 1) * SCORE_STEPS).astype(np.int64)
    keys, tie, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    question, means = keys >> 32, np.bincount(tie, mark) / sizes
    end, third = sizes.cumsum() - (takers.cumsum() - takers)[question], takers[question] / 3
    places = (end - 2 * third).clip(0, sizes), (third - (end - sizes)).clip(0, sizes)
    found = np.array([np.bincount(question, each * means / third, len(takers)) for each in places])
    return np.where(takers >= FEWEST_STUDENTS_FOR_THIRDS, found.round(9), np.nan)
