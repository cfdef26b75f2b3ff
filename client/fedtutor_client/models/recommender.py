"""RecommenderNet: will this student succeed at this skill?

The network is Table 3 of the federated recommender paper. Here its three features leave out the
pair being predicted and every held-out pair, and the student's embedding stays at the site.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from fedtutor_client.models.contract import Batch, Cohort, Examples, Model
from fedtutor_client.records import Questions, Records
from fedtutor_client.split import Role
from fedtutor_common.arrays import Array, Arrays, Layout
from fedtutor_common.catalogue import UNSEEN, Catalogue
from fedtutor_common.settings import RunSettings

EMBEDDING_SIZE = 10
FEATURES = 3
SCORING_PAIRS = 65_536


@dataclass(frozen=True)
class Pairs:
    """Each (student, skill) that has answers."""

    student: Array
    skill: Array
    answers: Array
    right: Array
    first_row: Array

    @classmethod
    def of(cls, records: Records, skill_rows: int) -> "Pairs":
        rows, skills = records.questions.each_skill()
        rows, skills = rows[skills != UNSEEN], skills[skills != UNSEEN]
        keys = records.student[rows].astype(np.int64) * skill_rows + skills
        pairs, first, pair, answers = np.unique(
            keys, return_index=True, return_inverse=True, return_counts=True
        )
        right = np.bincount(pair, records.correct[rows], len(pairs))
        return cls(pairs // skill_rows, pairs % skill_rows, answers, right, rows[first])

    def where(self, keep: Array) -> "Pairs":
        return Pairs(*(column[keep] for column in vars(self).values()))

    @property
    def rate(self) -> Array:
        rate: Array = self.right / self.answers
        return rate


@dataclass(frozen=True)
class PairBatch(Batch):
    student: Tensor
    skill: Tensor
    features: Tensor


@dataclass(frozen=True)
class StudentState:
    row: int
    answers: Array
    """[skills], like `right`."""
    right: Array


class PairExamples(Examples):
    def __init__(self, every: PairBatch, student: Array, roles: Array, batch_size: int) -> None:
        self.every, self.student, self.roles, self._batch_size = every, student, roles, batch_size

    def students(self, role: Role) -> Array:
        return np.unique(self.student[self.roles == role])

    def size(self, role: Role) -> int:
        return int((self.roles == role).sum())

    def batches(
        self, role: Role, *, rng: np.random.Generator | None = None, students: Array | None = None
    ) -> Iterator[PairBatch]:
        chosen = np.flatnonzero(self.roles == role)
        if students is not None:
            chosen = chosen[np.isin(self.student[chosen], students)]
        if rng:
            rng.shuffle(chosen)
        size = self._batch_size if rng else SCORING_PAIRS
        for start in range(0, len(chosen), size):
            yield PairBatch(
                *(part[chosen[start : start + size]] for part in vars(self.every).values())
            )


class Recommender(Model):
    local = ("students.weight",)
    layers = ("output", "hidden2", "hidden1")

    def __init__(self, settings: RunSettings, catalogue: Catalogue, students: Sequence[str]):
        super().__init__(settings, catalogue, students)
        self.skills = nn.Embedding(catalogue.skill_rows, EMBEDDING_SIZE)
        nn.init.normal_(self.skills.weight, std=0.05)
        self.hidden1 = nn.Linear(2 * EMBEDDING_SIZE + FEATURES, 32)
        self.hidden2 = nn.Linear(32, 16)
        self.output = nn.Linear(16, 1)
        # Row 0, held at zero, is any student whom the model has not met.
        self._row_of = {student: row for row, student in enumerate(students, start=1)}
        blank = torch.zeros(len(students) + 1, EMBEDDING_SIZE)
        self.students = nn.Embedding.from_pretrained(blank, freeze=False, padding_idx=0)

    def count_layouts(self) -> tuple[Layout, ...]:
        """Answers for the filter, then success rates, then the features' moments."""
        rows = self.catalogue.skill_rows
        return (
            {"skill_answers": (rows, 2)},
            {"skill_rates": (rows, 2)},
            {"moments": (1 + 2 * FEATURES,)},
        )

    def count(self, step: int, cohort: Cohort) -> Arrays:
        if step == 0:
            pairs = Pairs.of(cohort.records, self.catalogue.skill_rows)
            return {"skill_answers": self._by_skill(pairs, pairs.answers)}
        pairs, roles = self._eligible(cohort)
        trains = roles == Role.TRAIN
        if step == 1:
            return {"skill_rates": self._by_skill(pairs.where(trains), pairs.rate[trains])}
        features = self._pair_features(cohort, pairs, trains)[trains]
        return {"moments": np.r_[len(features), features.sum(0), (features**2).sum(0)]}

    def examples(self, cohort: Cohort) -> PairExamples:
        pairs, roles = self._eligible(cohort)
        rows = np.array([self._row_of.get(name, 0) for name in cohort.records.students], np.int64)
        every = PairBatch(
            rows=pairs.first_row,
            labels=self.tensor(pairs.rate >= self.settings.recommender.mastery_rate).float(),
            student=self.tensor(rows[pairs.student]),
            skill=self.tensor(pairs.skill),
            features=self._scaled(self._pair_features(cohort, pairs, roles == Role.TRAIN)),
        )
        return PairExamples(every, pairs.student, roles, self.settings.batch_size)

    def forward(self, batch: PairBatch) -> Tensor:
        inputs = torch.cat(
            [self.students(batch.student), self.skills(batch.skill), batch.features], -1
        )
        logits: Tensor = self.output(self.hidden2(self.hidden1(inputs).relu()).relu())
        return logits.squeeze(-1)

    def loss(self, batch: PairBatch) -> Tensor:
        # Left free, an embedding learns the student's total, and the total less the mean of the
        # other pairs gives away each training label.
        size: Tensor = self.students(batch.student).square().sum(-1).mean()
        return super().loss(batch) + self.settings.recommender.student_penalty * size

    def observe(self, state: StudentState | None, records: Records) -> StudentState:
        before = state or self._new_student(self._row_of.get(records.students[0], 0))
        pairs = Pairs.of(records, self.catalogue.skill_rows)
        answers, right = before.answers.copy(), before.right.copy()
        answers[pairs.skill] += pairs.answers
        right[pairs.skill] += pairs.right
        return StudentState(before.row, answers, right)

    @torch.no_grad()
    def chances(
        self, state: StudentState | None, questions: Questions, *, time: float = np.nan
    ) -> Array:
        state = state or self._new_student(0)
        position, skill = questions.each_skill()
        rates = state.right / np.maximum(state.answers, 1)
        own = np.c_[state.answers > 0, rates, state.answers]
        features = self._features(own.sum(0) - own[skill], self.statistics["skill_rates"][skill])
        student = self.tensor(np.full(len(skill), state.row))
        batch = PairBatch(position, Tensor(), student, self.tensor(skill), self._scaled(features))
        chances: Array = np.bincount(position, self(batch).sigmoid().numpy(force=True))
        return chances / np.bincount(position)

    def _new_student(self, row: int) -> StudentState:
        return StudentState(row, *np.zeros((2, self.catalogue.skill_rows)))

    def _eligible(self, cohort: Cohort) -> tuple[Pairs, Array]:
        """The pairs that pass the paper's two filters, and their roles."""
        limits, names = self.settings.recommender, cohort.records.students
        pairs = Pairs.of(cohort.records, self.catalogue.skill_rows)
        active = np.bincount(pairs.student, pairs.answers) >= limits.min_student_answers
        common = self.statistics["skill_answers"][:, 1] >= limits.min_skill_answers
        pairs = pairs.where(active[pairs.student] & common[pairs.skill])
        skills = ["", *self.catalogue.skills]
        keys = zip(pairs.student.tolist(), pairs.skill.tolist(), strict=True)
        return pairs, cohort.split.by_hash(
            f"{names[student]}\n{skills[skill]}" for student, skill in keys
        )

    def _by_skill(self, pairs: Pairs, values: Array) -> Array:
        rows = self.catalogue.skill_rows
        return np.stack([np.bincount(pairs.skill, w, rows) for w in (None, values)], 1)

    def _pair_features(self, cohort: Cohort, pairs: Pairs, trains: Array) -> Array:
        own = np.c_[trains, trains * pairs.rate, trains * pairs.answers]
        totals = np.stack([np.bincount(pairs.student, column) for column in own.T], 1)
        classmates = self.statistics["skill_rates"][pairs.skill] - cohort.counted[1] * own[:, :2]
        return self._features(totals[pairs.student] - own, np.maximum(classmates, 0))

    def _features(self, student: Array, skill: Array) -> Array:
        """The student's mean, their log count and the skill's mean.

        `student` is (pairs, summed rates, answers) on other skills, and `skill` is (pairs, summed
        rates) of other students. Each mean starts from one pair at the federation's own rate.
        """
        pairs, rates = self.statistics["skill_rates"].sum(0)
        prior = rates / pairs if pairs > 0 else 0.5
        student_mean, skill_mean = ((x[:, 1] + prior) / (x[:, 0] + 1) for x in (student, skill))
        return np.stack([student_mean, np.log1p(student[:, 2]), skill_mean], 1)

    def _scaled(self, features: Array) -> Tensor:
        moments = self.statistics["moments"]
        mean, square = moments[1:].reshape(2, FEATURES) / max(moments[0], 1)
        return self.tensor((features - mean) / np.sqrt(np.maximum(square - mean**2, 1e-4))).float()
