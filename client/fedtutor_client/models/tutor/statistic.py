"""The two tables that the schools of a federation sum for `tutor`."""

import numpy as np

from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.split import Role
from fedtutor_client.models.tutor.counting import Counter, by_students
from fedtutor_client.models.tutor.difficulty import COLUMNS
from fedtutor_client.models.tutor.groups import groupings
from fedtutor_client.statistics.contract import Statistic
from fedtutor_common.aggregation.statistics import ANSWER_NOISE, USUAL_RATE, Bound, Table
from fedtutor_common.protocol.arrays import Array, Arrays
from fedtutor_common.protocol.catalogue import Catalogue


class Difficulty(Statistic):
    """How the training students did on each of the catalogue's skills and problems."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue

    def tables(self) -> dict[str, Table]:
        skills, problems = self._catalogue.skill_rows, self._catalogue.problem_rows
        return {
            "skill": Table((skills, COLUMNS), 0, SKILL_BOUND, by="skill", blur=SKILL_BLUR),
            "problem": Table(
                (problems, COLUMNS), 0, PROBLEM_BOUND, by="problem", blur=PROBLEM_BLUR
            ),
        }

    def count(self, cohort: Cohort, earlier: Arrays) -> Arrays:
        tables = {name: np.zeros(table.shape) for name, table in self.tables().items()}
        for students, records in by_students(cohort.records.as_numbered_at_school()):
            groups = {n: each for n, each in groupings(records.questions).items() if n in tables}
            added = Counter().count(records, records.student, groups)
            trains = (cohort.roles[students] == Role.TRAIN)[records.student]
            for name, counts in added.members.by_table(added.counts).items():
                group = groups[name].group
                kept = trains[groups[name].question] & (group < len(tables[name]))
                np.add.at(tables[name], group[kept], counts[kept].astype(np.float64))
        return tables


def bound(*, answers: int, norm: float, size: float = 0.2, weight: float = 1) -> Bound:
    """Under differential privacy, only answers, right answers and expected ones are counted.

    A student counts for at most `answers` in a row, and for a length of `norm` in such units.
    """
    usual, each = USUAL_RATE, 1 / answers
    return Bound(
        measure=np.array([[0, 0, size, 0, 0], [0, 0, -usual, 1, 0], [0, 0, -usual, 0, 1]]),
        rebuild=np.array(
            [
                np.array([each, each * usual, 1, usual, usual]) / size,
                [0, each, 0, 1, 0],
                np.eye(5)[4],
            ]
        ),
        cap=size * answers,
        norm=norm * answers,
        damping=3 * size,
        weight=weight,
    )


def blur(*, right: float, first: float, expected: float) -> Array:
    """Noise for a row, of which only `right` moves its success rate.

    An outcome adds 1 to the right answers, and at a first try also to the first ones. Against half
    of the right answers, the first ones then move by a half either way, which `first` must hide.
    """
    usual = USUAL_RATE
    return np.array(
        [
            [1, usual, 1, usual, usual],  # A student with one answer.
            [0, 0, 1, usual, usual],  # A further try.
            [0, right / 2, 0, right, 0],
            [0, first, 0, 0, 0],
            [0, 0, 0, 0, expected],
        ]
    )


SKILL_BOUND, SKILL_BLUR = bound(answers=16, norm=0.5), blur(right=6, first=4, expected=10)
PROBLEM_BOUND, PROBLEM_BLUR = (
    bound(answers=2, norm=1.25, weight=6),
    blur(right=1.02, first=3, expected=3.5),
)
NOISE_IN_ANSWERS = {
    name: 4 * float(np.square(ANSWER_NOISE * each[2:, 3]).sum())
    for name, each in {"skill": SKILL_BLUR, "problem": PROBLEM_BLUR}.items()
}
"""How many coin flips vary as much as the noise on a row's success rate."""
