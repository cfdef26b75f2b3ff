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

    def by_skill(self, values: Array, skill_rows: int) -> Array:
        """[skills, 2]: the number of pairs, and the sum of their `values`."""
        return np.stack([np.bincount(self.skill, w, skill_rows) for w in (None, values)], 1)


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
    predicts_mastery = True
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
        rows = self.catalogue.skill_rows
        if step == 0:
            pairs = Pairs.of(cohort.records, rows)
            return {"skill_answers": pairs.by_skill(pairs.answers, rows)}
        pairs, roles = self._eligible(cohort)
        trains = roles == Role.TRAIN
        if step == 1:
            return {"skill_rates": pairs.where(trains).by_skill(pairs.rate[trains], rows)}
        return {"moments": moments_of(self._pair_features(cohort, pairs, trains)[trains])}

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
        return self._logits(self.students(batch.student), batch)

    def loss(self, batch: PairBatch) -> Tensor:
        return self.losses(batch).mean()

    def losses(self, batch: PairBatch) -> Tensor:
        """[P] each pair's part of the loss."""
        students: Tensor = self.students(batch.student)
        errors = nn.functional.binary_cross_entropy_with_logits(
            self._logits(students, batch), batch.labels, reduction="none"
        )
        # Left free, an embedding learns the student's total, and the total less the mean of the
        # other pairs gives away each training label.
        penalty = self.settings.recommender.student_penalty
        return errors + penalty * students.square().sum(-1) if penalty else errors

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
        skill_rates = self.statistics["skill_rates"]
        features = _features(own.sum(0) - own[skill], skill_rates[skill], skill_rates)
        student = self.tensor(np.full(len(skill), state.row))
        batch = PairBatch(position, Tensor(), student, self.tensor(skill), self._scaled(features))
        chances: Array = np.bincount(position, self(batch).sigmoid().numpy(force=True))
        return chances / np.bincount(position)

    def _logits(self, students: Tensor, batch: PairBatch) -> Tensor:
        inputs = torch.cat([students, self.skills(batch.skill), batch.features], -1)
        logits: Tensor = self.output(self.hidden2(self.hidden1(inputs).relu()).relu())
        return logits.squeeze(-1)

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

    def _pair_features(self, cohort: Cohort, pairs: Pairs, trains: Array) -> Array:
        rates = self.statistics["skill_rates"]
        return pair_features(pairs, trains, rates, counted=cohort.counted[1])

    def _scaled(self, features: Array) -> Tensor:
        return self.tensor(standardised(features, self.statistics["moments"])).float()


def pair_features(pairs: Pairs, trains: Array, skill_rates: Array, *, counted: bool) -> Array:
    """[pairs, 3], each from the other training pairs. `counted`: they are in `skill_rates`."""
    own = np.c_[trains, trains * pairs.rate, trains * pairs.answers]
    totals = np.stack([np.bincount(pairs.student, column) for column in own.T], 1)
    classmates = np.maximum(skill_rates[pairs.skill] - counted * own[:, :2], 0)
    return _features(totals[pairs.student] - own, classmates, skill_rates)


def moments_of(features: Array) -> Array:
    moments: Array = np.r_[len(features), features.sum(0), (features**2).sum(0)]
    return moments


def standardised(features: Array, moments: Array) -> Array:
    mean, square = moments[1:].reshape(2, FEATURES) / max(moments[0], 1)
    scaled: Array = (features - mean) / np.sqrt(np.maximum(square - mean**2, 1e-4))
    return scaled


def _features(student: Array, skill: Array, skill_rates: Array) -> Array:
    """The student's mean, their log count and the skill's mean.

    `student` is (pairs, summed rates, answers) on other skills, and `skill` is (pairs, summed
    rates) of other students. Each mean starts from one pair at the federation's own rate.
    """
    pairs, rates = skill_rates.sum(0)
    prior = rates / pairs if pairs > 0 else 0.5
    student_mean, skill_mean = ((x[:, 1] + prior) / (x[:, 0] + 1) for x in (student, skill))
    return np.stack([student_mean, np.log1p(student[:, 2]), skill_mean], 1)
