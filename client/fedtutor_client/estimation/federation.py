"""The evidence that schools sum: what is sent, its noise, and how a school reads the totals."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.records import Records
from fedtutor_client.data.split import Role
from fedtutor_client.estimation.evidence import (
    EVIDENCE,
    RETRY_KINDS,
    Answers,
    Evidence,
    answers_in,
    as_matrix,
    clip_to_feasible,
)
from fedtutor_client.estimation.filter import add_evidence
from fedtutor_client.statistics.contract import Statistic
from fedtutor_common.aggregation.statistics import (
    ANSWER_NOISE,
    HALF_A_STUDENT,
    USUAL_RATE,
    Bound,
    Table,
)
from fedtutor_common.protocol.arrays import Array, Arrays
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.syncs import EVIDENCE_COLUMNS, QUESTIONS, SKILLS

_SUMS = slice(1, 1 + EVIDENCE.itemsize // 8 - 2)
VARIANCE_COLUMN = EVIDENCE_COLUMNS - 1
"""Both tables have the number of students, `EVIDENCE` without its last two fields, and the variance
of the noise. What the school knows of partial marks stays at the school."""
NOISE = {
    QUESTIONS: {"marks": 1.0, "rest": 1.2, "rest_squared": 4.0, "rest_by_mark": 0.7},
    SKILLS: {"marks": 7.0},
}
"""In units of `ANSWER_NOISE`. docs/privacy.md derives from these how well an outcome is hidden."""
LARGEST_REST = 0.2
"""Shared rest scores are kept this near to zero, so that little noise can hide an outcome."""
USUAL_REST_VARIANCE = 0.015
TAKERS_REST_VARIANCE = 0.003
"""The variance, over questions, of the mean rest score of the students who answered each."""
BUDGET_NOISE = 5
"""Under a privacy budget, a question's row of this many answers counts half."""


class SharedEvidence(Statistic):
    """The evidence of the students with these `roles`, on the catalogue's skills and problems."""

    def __init__(self, catalogue: Catalogue, roles: Sequence[Role] = (Role.TRAIN,)) -> None:
        self._rows, self._roles = (catalogue.skill_rows, catalogue.problem_rows), roles

    def tables(self) -> dict[str, Table]:
        skills, problems = ((rows, EVIDENCE_COLUMNS) for rows in self._rows)
        table = partial(Table, student_column=0, variance_column=VARIANCE_COLUMN)
        return {
            SKILLS: table(skills, bound=_bound(16, 0.5, 1), by="skill", blur=_blur(SKILLS)),
            QUESTIONS: table(
                problems, bound=_bound(1, 2.5, 6), by="problem", blur=_blur(QUESTIONS)
            ),
        }

    def ready(self, cohort: Cohort) -> Array:
        """Other students' answers stay unsent, so that a sync with more `roles` can count them."""
        return np.asarray(np.isin(cohort.roles, self._roles)[cohort.records.student])

    def count(self, cohort: Cohort, earlier: Arrays) -> Arrays:
        chosen = np.flatnonzero(self.ready(cohort))
        records = cohort.records.take(chosen)
        answers = answers_in(records)
        if cohort.whole:  # A first try may have gone into an earlier sync.
            whole, rows = cohort.whole
            answers.rows["retry"] = answers_in(whole).rows["retry"][rows[chosen]]
        evidence = Evidence.empty(*self._rows).with_room_for(answers)
        add_evidence(evidence, answers, largest_rest=LARGEST_REST)
        tables = {
            SKILLS: _by_skill(records, answers, len(evidence.skills)),
            QUESTIONS: (evidence.questions["first_tries"], evidence.questions),
        }
        counted = {}
        for (name, (students, sums)), size in zip(tables.items(), self._rows, strict=True):
            counted[name] = table = np.zeros((size, EVIDENCE_COLUMNS))
            table[1:, 0], table[1:, _SUMS] = (
                students[1:size],
                as_matrix(sums)[1:size, : _SUMS.stop - 1],
            )
        return counted


def _by_skill(records: Records, answers: Answers, skills: int) -> tuple[Array, Array]:
    """Each skill's students, and its tries and marks. An answer is divided among its skills, so
    that however many it has, it moves the table by no more than 1."""
    row, skill = records.as_numbered_at_school().questions.each_skill()
    share, sums = 1 / np.bincount(row)[row], np.zeros(skills, EVIDENCE)
    cell = skill * (RETRY_KINDS + 1) + answers.rows["retry"][row] + 1
    for first, later, values in (
        ("first_tries", "retries", share),
        ("marks", "retry_marks", share * answers.rows["mark"][row]),
    ):
        totals = np.bincount(cell, values, skills * (RETRY_KINDS + 1)).reshape(skills, -1)
        sums[first], sums[later] = totals[:, 0], totals[:, 1:]
    pairs = np.unique(records.student[row] * np.int64(skills) + skill)
    return np.bincount(pairs % skills, minlength=skills), sums


def without_own_part(totals: Mapping[str, Array], own: Mapping[str, Array]) -> Arrays:
    """The other schools' part of the federation's `totals`. A row in which they have no student is
    withheld or all noise, and becomes zero."""
    others = {name: totals[name] - part for name, part in own.items()}
    return dict(totals) | {
        name: rows * (rows[:, :1] > HALF_A_STUDENT) for name, rows in others.items()
    }


def shrink_noisy_rows(table: Array, noise_in_answers: float) -> Array:
    """Scale each row down by its size: by half if it has `noise_in_answers` first tries."""
    tries = _sums(table)["first_tries"][:, None].clip(min=0)
    rows: Array = table * tries / (tries + noise_in_answers)
    return rows


def federation_evidence(statistics: Mapping[str, Array], *, noised: bool) -> Evidence:
    """A model's tables as the filter reads them. Without them, nothing is known."""
    if QUESTIONS not in statistics:
        return Evidence.empty()
    skills, questions = (_sums(statistics[name]) for name in (SKILLS, QUESTIONS))
    # A sum over many rows has little noise. Either table may be empty, as schools share either.
    of_skills, of_questions = (as_matrix(t).sum(0).view(EVIDENCE) for t in (skills, questions))
    overall = max(of_questions, of_skills, key=lambda sums: sums["first_tries"][0]).copy()
    for name in "rest", "rest_squared", "rest_by_mark":  # Only questions have them.
        mean = of_questions[name] / of_questions["first_tries"].clip(min=1)
        overall[name] = mean * overall["first_tries"]
    if noised:
        syncs = {name: statistics[name][:, VARIANCE_COLUMN] for name in NOISE}
        skills = _denoised_marks(skills, syncs[SKILLS].clip(min=1) * _variance(SKILLS, "marks"))
        questions = _denoised_questions(questions, overall[0], syncs[QUESTIONS])
    return Evidence(*map(clip_to_feasible, (overall, skills, questions)))


def _sums(table: Array) -> Array:
    sums = np.zeros(len(table), EVIDENCE)
    as_matrix(sums)[1:, : _SUMS.stop - 1] = table[1:, _SUMS]
    return sums


def _variance(table: str, field: str) -> float:
    return (ANSWER_NOISE * NOISE[table][field]) ** 2


def _denoised_marks(noised: Array, variance: Array) -> Array:
    """Scale each count and sum of marks to the number of noiseless answers that is as
    informative."""
    sums = np.zeros(len(noised), EVIDENCE)
    for count, marks in ("first_tries", "marks"), ("retries", "retry_marks"):
        size = noised[count].clip(min=0)
        worth = (size.T / (size.T + 4 * variance)).T  # A coin flip has a variance of a quarter.
        sums[count], sums[marks] = worth * size, worth * noised[marks]
    return sums


def _denoised_questions(noised: Array, overall: Array, syncs: Array) -> Array:
    """Like `_denoised_marks`, and also shrink rest scores towards the overall mean by their
    noise."""
    variance = {name: syncs.clip(min=1) * _variance(QUESTIONS, name) for name in NOISE[QUESTIONS]}
    sums = _denoised_marks(noised, variance["marks"])
    size, tries = noised["first_tries"].clip(min=1), sums["first_tries"]
    usual = overall["rest"] / max(overall["first_tries"], 1)
    belief = TAKERS_REST_VARIANCE / (TAKERS_REST_VARIANCE + variance["rest"] / size**2)
    rest = usual + belief * (noised["rest"] / size - usual)
    mark = (noised["marks"] / size).clip(0.05, 0.95)
    spread = size * USUAL_REST_VARIANCE
    worth = 1 / (1 + variance["rest_by_mark"] / (spread * mark * (1 - mark)))
    covariance = noised["rest_by_mark"] - rest * (noised["marks"] - USUAL_RATE * size)
    is_known = (tries > 0) & (syncs > 0)  # Schools with a budget send no rest scores.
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
    return np.hstack([students, as_matrix(sums)[0, : _SUMS.stop - 1], 0])


def _blur(table: str) -> Array:
    """The `Table.blur` of a table. Its first rows hide a student or a retry, and keep the mean
    marks."""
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
