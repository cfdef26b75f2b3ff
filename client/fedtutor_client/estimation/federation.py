"""The evidence that schools sum: what is sent, its noise, and how a school reads the totals."""

from collections.abc import Mapping

import numpy as np

from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.split import Role
from fedtutor_client.estimation.evidence import (
    EVIDENCE,
    RETRY_KINDS,
    Evidence,
    answers_in,
    as_matrix,
    make_possible,
)
from fedtutor_client.estimation.filter import add_evidence
from fedtutor_client.statistics.contract import Statistic
from fedtutor_common.aggregation.statistics import ANSWER_NOISE, USUAL_RATE, Bound, Table
from fedtutor_common.protocol.arrays import Array, Arrays
from fedtutor_common.protocol.catalogue import UNSEEN, Catalogue

SKILLS, QUESTIONS = "skill evidence", "question evidence"
"""The names of the two tables in a model's statistics."""
COLUMNS = 1 + EVIDENCE.itemsize // 8 - 2
"""Of both tables: the number of students, and then `EVIDENCE` without its last two fields. What the
school knows of partial marks stays at the school."""
NOISE = {
    QUESTIONS: {"marks": 1.03, "rest": 1.0, "rest_squared": 0.5, "rest_by_mark": 1.0},
    SKILLS: {"marks": 6.0, "rest": 8.0, "rest_squared": 4.0, "rest_by_mark": 8.0},
}
"""In units of `ANSWER_NOISE`. An outcome moves its own marks by 1, and the rest scores of the
student's other answers a little."""
USUAL_REST_VARIANCE = 0.02
TAKERS_REST_VARIANCE = 0.003
"""Of the mean rest score of a question's takers, from one question to another."""
BUDGET_NOISE = 15
"""Under a privacy budget, a question's row of this many answers counts half."""


class SharedEvidence(Statistic):
    """The evidence of the training students, on each of the catalogue's skills and problems."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._rows = catalogue.skill_rows, catalogue.problem_rows

    def tables(self) -> dict[str, Table]:
        skills, problems = ((rows, COLUMNS) for rows in self._rows)
        return {
            SKILLS: Table(skills, 0, _bound(16, 0.5, 1), by="skill", blur=_blur(SKILLS)),
            QUESTIONS: Table(problems, 0, _bound(1, 2.5, 6), by="problem", blur=_blur(QUESTIONS)),
        }

    def count(self, cohort: Cohort, earlier: Arrays) -> Arrays:
        records = cohort.records.take(
            np.flatnonzero((cohort.roles == Role.TRAIN)[cohort.records.student])
        )
        answers = answers_in(records)
        evidence = Evidence.empty(*self._rows).with_room_for(answers)
        add_evidence(evidence, answers)
        row, skill = records.as_numbered_at_school().questions.each_skill()
        pairs = np.unique(records.student[row] * np.int64(len(evidence.skills)) + skill)
        students = np.bincount(pairs % len(evidence.skills), minlength=len(evidence.skills))
        students[UNSEEN] = 0
        tables = {
            SKILLS: (students, evidence.skills),
            QUESTIONS: (evidence.questions["first_tries"], evidence.questions),
        }
        return {
            name: np.column_stack([first, as_matrix(sums)])[:rows, :COLUMNS]
            for (name, (first, sums)), rows in zip(tables.items(), self._rows, strict=True)
        }


def without_own_part(totals: Mapping[str, Array], own: Mapping[str, Array]) -> Arrays:
    """The other schools' part of the federation's `totals`. A row in which they have no student is
    withheld or all noise, and becomes zero."""
    others = {name: totals[name] - part for name, part in own.items()}
    return dict(totals) | {name: rows * (rows[:, :1] > 0.5) for name, rows in others.items()}


def discounted(table: Array, noise_in_answers: float) -> Array:
    """A row of `noise_in_answers` first tries counts half, and a much larger one nearly whole."""
    tries = _sums(table)["first_tries"][:, None].clip(min=0)
    rows: Array = table * tries / (tries + noise_in_answers)
    return rows


def federation_evidence(statistics: Mapping[str, Array], *, noised: bool) -> Evidence:
    """A model's tables as the filter reads them. Without them, nothing is known."""
    if QUESTIONS not in statistics:
        return Evidence.empty()
    skills, questions = (_sums(statistics[name]) for name in (SKILLS, QUESTIONS))
    # A sum over many rows has little noise. Either table may be empty, as schools share either.
    overall = max(skills, questions, key=lambda table: table["first_tries"].sum())
    overall = as_matrix(overall).sum(0).view(EVIDENCE)
    if noised:
        skills = _denoised(skills, overall[0], NOISE[SKILLS])
        questions = _denoised(questions, overall[0], NOISE[QUESTIONS])
    return Evidence(*map(make_possible, (overall, skills, questions)))


def _sums(table: Array) -> Array:
    sums = np.zeros(len(table), EVIDENCE)
    as_matrix(sums)[1:, : COLUMNS - 1] = table[1:, 1:]
    return sums


def _denoised(noised: Array, overall: Array, noise: Mapping[str, float]) -> Array:
    """Each sum counts for as many answers as it is worth. The remainder is what is usual."""
    variance = {name: (ANSWER_NOISE * spread) ** 2 for name, spread in noise.items()}
    sums = np.zeros(len(noised), EVIDENCE)
    for count, marks in ("first_tries", "marks"), ("retries", "retry_marks"):
        size = noised[count].clip(min=0)
        worth = size / (size + 4 * variance["marks"])  # A coin flip has a variance of a quarter.
        sums[count], sums[marks] = worth * size, worth * noised[marks]
    size, tries = noised["first_tries"].clip(min=1), sums["first_tries"]
    usual = overall["rest"] / max(overall["first_tries"], 1)
    belief = TAKERS_REST_VARIANCE / (TAKERS_REST_VARIANCE + variance["rest"] / size**2)
    rest = usual + belief * (noised["rest"] / size - usual)
    mark = (noised["marks"] / size).clip(0.05, 0.95)
    spread = size * USUAL_REST_VARIANCE
    worth = 1 / (1 + variance["rest_by_mark"] / (spread * mark * (1 - mark)))
    covariance = noised["rest_by_mark"] - rest * (noised["marks"] - USUAL_RATE * size)
    is_known = tries > 0
    sums["rest"] = tries * rest
    sums["rest_squared"] = tries * rest**2 + is_known * worth * spread
    sums["rest_by_mark"] = (
        rest * (sums["marks"] - USUAL_RATE * tries) + is_known * worth * covariance
    )
    return sums


def _row(students: float = 0, **values: float | Array) -> Array:
    sums = np.zeros(1, EVIDENCE)
    for name, value in values.items():
        sums[name] = value
    return np.append(students, as_matrix(sums)[0, : COLUMNS - 1])


def _blur(table: str) -> Array:
    """The first draws hide a student or a retry, and leave the mean marks as they are."""
    return np.array(
        [
            _row(students=1, first_tries=1, marks=USUAL_RATE),
            *(_row(retries=kind, retry_marks=USUAL_RATE * kind) for kind in np.eye(RETRY_KINDS)),
            *(_row(retry_marks=NOISE[table]["marks"] * kind) for kind in np.eye(RETRY_KINDS)),
            *(_row(**{name: spread}) for name, spread in NOISE[table].items()),
        ]
    )


def _bound(answers: int, norm: float, weight: float, size: float = 0.2) -> Bound:
    """Under differential privacy, only first tries and their marks are counted.

    A student counts for at most `answers` in a row, and for a length of `norm` in such units.
    """
    return Bound(
        measure=np.array([_row(first_tries=size), _row(first_tries=-USUAL_RATE, marks=1)]),
        rebuild=np.array(
            [_row(students=1 / answers, first_tries=1, marks=USUAL_RATE) / size, _row(marks=1)]
        ),
        cap=size * answers,
        norm=norm * answers,
        damping=3 * size,
        weight=weight,
    )
