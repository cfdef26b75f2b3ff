"""For each pair of skills, how the students fared who took one before the other.

A student's form on a skill is their success on its first few answers, less their mean over all
skills. The teacher's pages infer prerequisites from this table.
"""

import numpy as np

from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.records import NONE, Records
from fedtutor_client.data.split import Role
from fedtutor_client.statistics.contract import Statistic
from fedtutor_common.aggregation.statistics import Table
from fedtutor_common.protocol.arrays import Array, Arrays
from fedtutor_common.protocol.catalogue import UNSEEN, Catalogue

TABLE = "skill_pairs"
COLUMNS = 4
"""Of the students who took A before B: their number, summed form on A, on B, and its product.
The row of A with itself counts all who took A."""
MOST_SHARED_SKILLS = 200
"""The table grows with the square of the skills. Above this, each school uses its own sums."""
FIRST_ANSWERS = 5


class SkillPairs(Statistic):
    def __init__(self, catalogue: Catalogue) -> None:
        self._rows, self._fits = catalogue.skill_rows, len(catalogue.skills) <= MOST_SHARED_SKILLS

    def tables(self) -> dict[str, Table]:
        return {TABLE: Table((self._rows**2, COLUMNS), student_column=0)} if self._fits else {}

    def count(self, cohort: Cohort, earlier: Arrays) -> Arrays:
        trains = cohort.roles == Role.TRAIN
        return {name: count_pairs(cohort.records, trains, self._rows) for name in self.tables()}


def count_pairs(records: Records, students: Array, skill_rows: int) -> Array:
    """The table for the `students` whose entry is true.

    Answers with several skills are left out: they would tie those skills to each other.
    """
    sets = records.questions.skill_sets
    skill = np.where((sets != NONE).sum(1) == 1, sets[:, 0], UNSEEN)[records.questions.skill_set]
    rows = np.flatnonzero((skill != UNSEEN) & students[records.student])
    keys = records.student[rows].astype(np.int64) * skill_rows + skill[rows]
    order = np.argsort(keys, kind="stable")
    keys, starts, answers = np.unique(keys[order], return_index=True, return_counts=True)
    right = np.r_[0, np.cumsum(records.correct[rows[order]])]
    used = np.minimum(answers, FIRST_ANSWERS)
    success = (right[starts + used] - right[starts]) / used

    table = np.zeros((skill_rows, skill_rows, COLUMNS))
    in_time = np.argsort(order[starts])
    for own in np.split(in_time, np.flatnonzero(np.diff(keys[in_time] // skill_rows)) + 1):
        if len(own) > 1:
            skills, form = keys[own] % skill_rows, success[own] - success[own].mean()
            a, b = np.triu_indices(len(own))
            cells = np.ones(len(a)), form[a], form[b], form[a] * form[b]
            table[skills[a], skills[b]] += np.column_stack(cells)
    return table.reshape(-1, COLUMNS)
