"""RecommenderNet: will this student succeed at this skill?

The network is Table 3 of the federated recommender paper. Here its three features leave out the
pair being predicted and every held-out pair, and the student's embedding stays at the site.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.records import EncodedQuestions, Records
from fedtutor_client.data.split import Role
from fedtutor_client.models.contract import Batch, Examples, Model
from fedtutor_client.statistics.contract import Statistic
from fedtutor_client.statistics.success_rates import (
    FEATURES,
    Eligibility,
    FeatureMoments,
    SkillAnswers,
    SkillRates,
    StudentSkillPairs,
    features_from,
    standardised,
)
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.settings.builtin.recommender import RecommenderOptions
from fedtutor_common.settings.run import RunSettings

EMBEDDING_SIZE = 10
SCORING_PAIRS = 65_536


@dataclass(frozen=True)
class PairBatch(Batch):
    student: Tensor
    skill: Tensor
    features: Tensor


@dataclass(frozen=True)
class StudentState:
    row: int
    """The student's row in the embedding table."""
    answers: Array
    """[skills] the number of answers on each skill."""
    right: Array
    """[skills] the number of right answers on each skill."""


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
    options: RecommenderOptions
    local = ("students.weight",)
    layers = ("output", "hidden2", "hidden1")
    by_skill = ("skills.weight",)

    def __init__(self, settings: RunSettings, catalogue: Catalogue, students: Sequence[str]):
        super().__init__(settings, catalogue, students)
        self._eligible = Eligibility(catalogue, self.options)
        self.skills = nn.Embedding(catalogue.skill_rows, EMBEDDING_SIZE)
        nn.init.normal_(self.skills.weight, std=0.05)
        self.hidden1 = nn.Linear(2 * EMBEDDING_SIZE + FEATURES, 32)
        self.hidden2 = nn.Linear(32, 16)
        self.output = nn.Linear(16, 1)
        # Row 0, held at zero, stands for any student whom the model has not seen.
        self._row_of = {student: row for row, student in enumerate(students, start=1)}
        blank = torch.zeros(len(students) + 1, EMBEDDING_SIZE)
        self.students = nn.Embedding.from_pretrained(blank, freeze=False, padding_idx=0)

    def needed_statistics(self) -> Sequence[Statistic]:
        eligible = self._eligible
        return [SkillAnswers(self.catalogue), SkillRates(eligible), FeatureMoments(eligible)]

    def examples(self, cohort: Cohort) -> PairExamples:
        pairs, roles, features = self._eligible.features(cohort, self.statistics)
        rows = np.array([self._row_of.get(name, 0) for name in cohort.records.students], np.int64)
        every = PairBatch(
            rows=pairs.first_row,
            labels=self.tensor(pairs.rate >= self.options.mastery_rate).float(),
            student=self.tensor(rows[pairs.student]),
            skill=self.tensor(pairs.skill),
            features=self._scaled(features),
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
        # Without a penalty, the embedding would learn the student's total over all pairs. One
        # feature is their mean over the other pairs, so the two would reveal each training label.
        penalty = self.options.student_penalty
        return errors + penalty * students.square().sum(-1) if penalty else errors

    def observe(self, state: StudentState | None, records: Records) -> StudentState:
        before = state or self._new_student(self._row_of.get(records.students[0], 0))
        pairs = StudentSkillPairs.of(records, self.catalogue.skill_rows)
        answers, right = before.answers.copy(), before.right.copy()
        answers[pairs.skill] += pairs.answers
        right[pairs.skill] += pairs.right
        return StudentState(before.row, answers, right)

    @torch.no_grad()
    def chances(
        self, state: StudentState | None, questions: EncodedQuestions, *, time: float = np.nan
    ) -> Array:
        state = state or self._new_student(0)
        position, skill = questions.each_skill()
        rates = state.right / np.maximum(state.answers, 1)
        own = np.c_[state.answers > 0, rates, state.answers]
        skill_rates = self.statistics["skill_rates"]
        features = features_from(own.sum(0) - own[skill], skill_rates[skill], skill_rates)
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

    def _scaled(self, features: Array) -> Tensor:
        return self.tensor(standardised(features, self.statistics["moments"])).float()
