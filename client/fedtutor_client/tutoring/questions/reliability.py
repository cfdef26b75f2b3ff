"""The internal consistency of a quiz. Only first tries count, and questions have equal weight."""

import numpy as np
import pandas as pd

from fedtutor_client.tutoring.answer_table import AnswerTable
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import UNSEEN

FEWEST_STUDENTS_FOR_CORRELATION = 3
MAX_QUESTIONS_FOR_ALPHA = 500
NO_VARIANCE = 1e-12


def quiz_of_problem(table: AnswerTable) -> tuple[Array, list[str]]:
    """Return each problem's quiz number, and the quizzes' titles.

    The questions that are in no quiz form one quiz with a blank title.
    """
    titles = np.array([each.assignment or "" for each in table.course.problems], object)
    quiz, distinct = pd.factorize(titles)
    return quiz, distinct.tolist()


def item_rest(table: AnswerTable) -> Array:
    """Return each problem's item-rest correlation within its quiz, or NaN where there is none.

    A student's rest score here is their mark minus the question's mean mark, averaged over the
    quiz's other questions that they answered. If every student answered every question, the result
    is the usual corrected item-total correlation.
    """
    efforts, count = (
        table.student_problem_rows[table.student_problem_rows["question"] != UNSEEN],
        len(table.course.problems),
    )
    student, question, mark = (efforts[c].to_numpy() for c in ("student", "question", "credit"))
    sitting = pd.factorize((quiz_of_problem(table)[0][question] << 32) + student)[0]

    def centred(values: Array) -> Array:
        means = np.bincount(question, values, count) / np.bincount(question, None, count).clip(1)
        return np.asarray(values - means[question])

    mark, others = centred(mark), np.bincount(sitting)[sitting] - 1
    rest = (np.bincount(sitting, mark)[sitting] - mark) / others.clip(1)
    question, mark, rest = (each[others > 0] for each in (question, mark, rest))
    mark, rest = centred(mark), centred(rest)
    both, of_mark, of_rest = (
        np.bincount(question, each, count) for each in (mark * rest, mark**2, rest**2)
    )
    is_known = np.bincount(question, minlength=count) >= FEWEST_STUDENTS_FOR_CORRELATION
    is_known &= np.minimum(of_mark, of_rest) > NO_VARIANCE
    correlation = both / np.sqrt(of_mark * of_rest).clip(NO_VARIANCE)
    return np.where(is_known, correlation.clip(-1, 1), np.nan)


def cronbach_alpha(student: Array, question: Array, mark: Array) -> float | None:
    """Return Cronbach's alpha of one quiz's first tries, or None if it cannot be computed.

    Only the questions that at least half of the students answered are used, and the result is None
    if they have under half of the answers. Each covariance is among the students who answered both
    questions.

    Args:
        student: [first tries] the number of the student.
        question: [first tries] the number of the question.
        mark: [first tries] the mark, from 0 to 1.
    """
    (row, students), (column, _) = pd.factorize(student), pd.factorize(question)
    is_common = 2 * np.bincount(column) >= len(students)
    size, kept = int(is_common.sum()), is_common[column]
    if not 2 <= size <= MAX_QUESTIONS_FOR_ALPHA or kept.mean() < 0.5:
        return None
    marks, answered = np.zeros((2, len(students), size))
    cells = row[kept], (is_common.cumsum() - 1)[column[kept]]
    marks[cells], answered[cells] = mark[kept], 1
    both, sums = answered.T @ answered, marks.T @ answered
    if both.min() < FEWEST_STUDENTS_FOR_CORRELATION:
        return None
    covariance = (marks.T @ marks - sums * sums.T / both) / (both - 1)
    if covariance.sum() < NO_VARIANCE:
        return None
    return float(size / (size - 1) * (1 - covariance.trace() / covariance.sum()))
