"""What a school knows of each skill and problem: the federation's counts, plus its own."""

from collections.abc import Mapping

import numpy as np

from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.split import Role
from fedtutor_client.models.legacy_tutor.counting import (
    TABLES,
    Additions,
    Counter,
    Members,
    by_students,
    cell,
)
from fedtutor_client.models.legacy_tutor.difficulty import COLUMNS
from fedtutor_client.models.legacy_tutor.groups import (
    MOST_GROUPS,
    SPANS,
    Grouping,
    groupings,
    run_of,
)
from fedtutor_client.models.legacy_tutor.steadying import steadied
from fedtutor_client.models.legacy_tutor.traces import Traces
from fedtutor_common.protocol.arrays import Array, Arrays
from fedtutor_common.settings.run import RunSettings

FROZEN = "frozen"
"""Marks the statistics of a network from version 1, which was not trained for counts that move."""
NOISE_IN_ANSWERS = {"skill": 4 * (1.2 * 6) ** 2, "problem": 4 * (1.2 * 1.02) ** 2}
"""How many coin flips vary as much as the noise on a row's success rate."""


class Knowledge:
    """Counts by cell.

    Args:
        prior: Tables of counts that hold none of the answers to come.
    """

    def __init__(self, prior: Mapping[str, Array]) -> None:
        self.frozen = FROZEN in prior
        self.hashed_groups = {
            name: len(prior[name]) if name in prior else MOST_GROUPS
            for name in ("situation", "code")
        }
        self.prior, self.own = Traces(COLUMNS), Traces(COLUMNS, np.float64)
        for name, table in (_runs(prior) | dict(prior)).items():
            if name in TABLES:
                rows = np.flatnonzero(table.any(1))
                self.prior.add(cell(name, rows), table[rows])

    def now(self, groups: Mapping[str, Grouping]) -> Arrays:
        """By table, the counts of each membership."""
        members = Members.of(groups)
        return members.by_table(self.prior.at(members.cell) + self.own.at(members.cell))

    def learn(self, added: Additions, turn: Array) -> Array:
        """Take in answers by their `turn`. Returns the [M, COLUMNS] counts just before each."""
        members = added.members
        order, counts = turn[members.question].argsort(kind="stable"), self.prior.at(members.cell)
        if not self.frozen:
            counts[order] += self.own.add(members.cell[order], added.counts[order])
        return counts

    def unlearn(self, cells: Array, counts: Array) -> None:
        if not self.frozen:
            self.own.add(cells, -counts)


def without(totals: Mapping[str, Array], cohort: Cohort) -> Arrays:
    """The other schools' part of the federation's `totals`. A row in which they have no student is
    withheld or all noise, and becomes zero."""
    others = {name: totals[name].copy() for name in ("skill", "problem")}
    for students, records in by_students(cohort.records.as_numbered_at_school()):
        groups = {n: each for n, each in groupings(records.questions).items() if n in others}
        added = Counter().count(records, records.student, groups)
        trains = (cohort.roles[students] == Role.TRAIN)[records.student]
        for name, counts in added.members.by_table(added.counts).items():
            group = groups[name].group
            kept = trains[groups[name].question] & (group < len(others[name]))
            np.subtract.at(others[name], group[kept], counts[kept].astype(np.float64))
    return dict(totals) | {name: rows * (rows[:, :1] > 0.5) for name, rows in others.items()}


def weighed(prior: Mapping[str, Array], settings: RunSettings) -> Arrays:
    """A noised row tells less than its answers would, so it counts for as many as it is worth."""
    tables = dict(prior)
    if settings.noised and FROZEN not in prior:
        for name in tables.keys() & NOISE_IN_ANSWERS.keys():
            tables[name] = steadied(tables[name]) if name == "problem" else tables[name]
            tables[name] = discounted(tables[name], NOISE_IN_ANSWERS[name])
    return tables


def discounted(table: Array, noise_in_answers: float) -> Array:
    """A row of `noise_in_answers` answers counts half, and a much larger one nearly whole."""
    answers = np.maximum(table[:, 2:3], 0)
    rows: Array = table * answers / (answers + noise_in_answers)
    return rows


def _runs(prior: Mapping[str, Array]) -> Arrays:
    """The tables of neighbouring problems, which are not shared since they follow from this."""
    problems = prior.get("problem", np.zeros((1, COLUMNS)))
    tables = {}
    for name in SPANS:
        run = run_of(np.arange(len(problems)), name)
        tables[name] = np.add.reduceat(problems, np.flatnonzero(np.diff(run, prepend=-1)))
    return tables
