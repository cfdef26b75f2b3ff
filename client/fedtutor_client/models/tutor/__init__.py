"""The default model: counted difficulty and running summaries of a history, read by a small net.

Counts add up across sites exactly, where averaging a learned table of problems would blur it.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.records import Questions, Records, look_up
from fedtutor_client.data.split import Role
from fedtutor_client.models.carrying import NEW, earlier_rows
from fedtutor_client.models.contract import Batch, Model
from fedtutor_client.models.rows import RowExamples
from fedtutor_client.models.sequences import SCORING_STEPS, mean_over_skills
from fedtutor_client.models.tutor import difficulty, features, history
from fedtutor_client.models.tutor.groups import run_of, table_rows
from fedtutor_client.models.tutor.history import History
from fedtutor_client.statistics.contract import Statistic
from fedtutor_client.statistics.skill_pairs import SkillPairs
from fedtutor_common.protocol.arrays import Array, Arrays
from fedtutor_common.protocol.catalogue import UNSEEN, Catalogue
from fedtutor_common.settings.run import RunSettings

HIDDEN_PROBLEMS = 0.03
"""The share of training answers whose problem is hidden, so that a bare skill can be asked."""
BLANKING = 16
MOST_BLANKED = 0.3
"""Training blanks `BLANKING / sqrt(answers in the federation)` of the inputs, and at most this."""
CHAPTER_SCALE = 0.3
"""Chapters are many and seldom seen, so they learn more slowly than the rest."""


@dataclass(frozen=True)
class TutorBatch(Batch):
    features: Tensor
    """[P, features], in units."""
    skills: Tensor
    chapters: Tensor


class Tutor(Model):
    layers = ("output", "hidden", "input")
    by_skill = ("skills.weight",)

    def __init__(self, settings: RunSettings, catalogue: Catalogue, students: Sequence[str]):
        super().__init__(settings, catalogue, students)
        self._rows = table_rows(catalogue)
        anything = history.blank(), look_up([(None, ())], catalogue), np.zeros(1)
        self.feature_names = list(features.of_next(self._no_counts(), *anything))
        width, hidden = len(self.feature_names), self.options.hidden_size
        self.skills = nn.Embedding(self._rows["skill"], hidden)
        self.chapters = nn.Embedding(self._rows["chapter"], hidden)
        self.input = nn.Linear(width, hidden)
        self.hidden = nn.Linear(hidden, hidden)
        self.output = nn.Linear(hidden + width, 1)
        for layer in self.skills, self.chapters, self.output:
            nn.init.zeros_(layer.weight)

    def moves_from(self, earlier: Catalogue, parameter: str) -> tuple[Array, int] | None:
        """New problems shift the chapters. Each takes the row that its middle known problem had."""
        if parameter != "chapters.weight":
            return super().moves_from(earlier, parameter)
        before = earlier_rows(self.catalogue.problem_index, earlier.problem_index)
        known, rows = np.flatnonzero(before != NEW), np.full(self._rows["chapter"], NEW)
        found, first, size = np.unique(run_of(known, "chapter"), True, return_counts=True)
        rows[found] = run_of(before[known[first + size // 2]], "chapter")
        return rows, table_rows(earlier)["chapter"]

    def needed_statistics(self) -> Sequence[Statistic]:
        return [features.Difficulty(self.catalogue), SkillPairs(self.catalogue)]

    def leaning_to(self, cohort: Cohort, share: float) -> tuple["Tutor", "Rows"]:
        """A problem is easier at a school that has just taught it, which only its counts show."""
        own, twin = features.Difficulty(self.catalogue).count(cohort, {}), copy.copy(self)
        for name, table in own.items():
            table += (1 - share) * (self.statistics[name] - any(cohort.counted) * table).clip(min=0)
        twin.statistics = self.statistics | own
        return twin, Rows(twin, replace(cohort, counted=(True,)))

    def examples(self, cohort: Cohort) -> "Rows":
        return Rows(self, cohort)

    def forward(self, batch: TutorBatch) -> Tensor:
        context = mean_over_skills(self.skills.weight, batch.skills)
        context = context.add(self.chapters(batch.chapters), alpha=CHAPTER_SCALE)
        hidden = nn.functional.silu(
            self.hidden(nn.functional.silu(self.input(batch.features) + context))
        )
        odds: Tensor = self.output(torch.cat([hidden, batch.features], 1))[:, 0]
        return odds

    def observe(self, state: History | None, records: Records) -> History:
        return features.observe(self.statistics, state or history.blank(), records)

    def observe_each(self, records: Records) -> list[History]:
        return list(features.observe_each(self.statistics, records))

    def chances(
        self, state: History | None, questions: Questions, *, time: float = np.nan
    ) -> Array:
        return self._chances(state or history.blank(), questions, np.array([time])).ravel()

    def chances_each(
        self, states: Sequence[History | None], questions: Questions, times: Array
    ) -> Array:
        known, size = [s or history.blank() for s in states], SCORING_STEPS // len(questions) + 1
        parts = (slice(start, start + size) for start in range(0, len(known), size))
        return np.concatenate(
            [self._chances(history.joined(known[p]), questions, times[p]) for p in parts]
        )

    @torch.no_grad()
    def _chances(self, state: History, questions: Questions, times: Array) -> Array:
        asked = features.of_next(self.statistics, state, questions, times)
        rows = np.tile(np.arange(len(questions)), len(times))
        batch = self.batch(rows, np.zeros(len(rows)), features.packed(asked), questions)
        chances: Array = self(batch).sigmoid().numpy(force=True)
        return chances.reshape(len(times), len(questions))

    def batch(
        self,
        rows: Array,
        labels: Array,
        packed: Array,
        questions: Questions,
        *,
        hide: int = 0,
        kept: float = 1.0,
    ) -> TutorBatch:
        """The first `hide` rows lose their problem. `kept` is the share of inputs not blanked."""
        chapters = run_of(questions.problem[rows], "chapter")
        chapters[:hide], packed[:hide, self._about_the_problem] = UNSEEN, 0
        return TutorBatch(
            rows,
            self.tensor(labels).float(),
            self.tensor(packed).float().mul_(1 / (kept * features.STEPS_PER_UNIT)),
            self.tensor(questions.skill_sets[questions.skill_set[rows]]),
            self.tensor(chapters),
        )

    @cached_property
    def _about_the_problem(self) -> Array:
        return np.array([not n.startswith(("skill", "student")) for n in self.feature_names])

    def _no_counts(self) -> Arrays:
        return {name: np.zeros((rows, difficulty.COLUMNS)) for name, rows in self._rows.items()}


class Rows(RowExamples):
    _model: Tutor

    def __init__(self, model: Tutor, cohort: Cohort) -> None:
        super().__init__(model, cohort)
        records = cohort.records
        self._features: Array | None = None
        self._features, unparsed = self._prepare()
        self.programs = len(records.programs), unparsed
        answers = max(*(model.statistics[n][:, 2].sum() for n in ("skill", "chapter")), 1)
        self._blanked = round(256 * min(BLANKING / math.sqrt(answers), MOST_BLANKED))

    @property
    def features(self) -> Array:
        if self._features is None:
            self._features, _ = self._prepare()
        return self._features

    def release(self) -> None:
        self._features = None

    def _prepare(self) -> tuple[Array, int]:
        model = self._model
        return features.of_cohort(model.statistics, self._cohort, len(model.feature_names))

    def training_batch_size(self) -> int:
        return self._model.batch_size(self.size(Role.TRAIN), self._model.options.steps)

    def batch(self, rows: Array, rng: np.random.Generator | None) -> TutorBatch:
        records = self._cohort.records
        labels, packed, hide, kept = records.correct[rows], self.features[rows], 0, 1.0
        if rng is not None:
            packed *= rng.integers(256, size=packed.shape, dtype=np.uint8) >= self._blanked
            hide, kept = rng.binomial(len(rows), HIDDEN_PROBLEMS), 1 - self._blanked / 256
        return self._model.batch(rows, labels, packed, records.questions, hide=hide, kept=kept)
