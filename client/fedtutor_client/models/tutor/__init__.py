"""The default model: counted difficulty and running summaries of a history, read by a small net.

Counts add up across sites exactly, where averaging a learned table of problems would blur it.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from fedtutor_client.code.ragged import spans
from fedtutor_client.models.contract import Batch, Cohort, Examples, Model
from fedtutor_client.models.sequences import SCORING_STEPS, mean_over_skills
from fedtutor_client.models.tutor import difficulty, features, history
from fedtutor_client.models.tutor.groups import run_of, table_rows
from fedtutor_client.models.tutor.history import History
from fedtutor_client.records import Questions, Records, look_up
from fedtutor_client.split import Role
from fedtutor_client.tutoring import prerequisites
from fedtutor_common.arrays import Array, Arrays, Layout
from fedtutor_common.catalogue import UNSEEN, Catalogue
from fedtutor_common.settings import RunSettings

HIDDEN_PROBLEMS = 0.03
"""The share of training answers whose problem is hidden, so that a bare skill can be asked."""
BLANKING = 16
MOST_BLANKED = 0.3
"""Training blanks `BLANKING / sqrt(answers in the federation)` of the inputs, and at most this."""
CHAPTER_SCALE = 0.3
"""Chapters are many and seldom seen, so they learn more slowly than the rest."""


@dataclass(frozen=True)
class Answers(Batch):
    features: Tensor
    """[P, features], in units."""
    skills: Tensor
    chapters: Tensor


class Tutor(Model):
    layers = ("output", "hidden", "input")

    def __init__(self, settings: RunSettings, catalogue: Catalogue, students: Sequence[str]):
        super().__init__(settings, catalogue, students)
        self._rows = table_rows(catalogue)
        anything = history.blank(), look_up([(None, ())], catalogue), np.zeros(1)
        self.feature_names = list(features.of_next(self._no_counts(), *anything))
        width, hidden = len(self.feature_names), settings.tutor.hidden_size
        self.skills = nn.Embedding(self._rows["skill"], hidden)
        self.chapters = nn.Embedding(self._rows["chapter"], hidden)
        self.input = nn.Linear(width, hidden)
        self.hidden = nn.Linear(hidden, hidden)
        self.output = nn.Linear(hidden + width, 1)
        for layer in self.skills, self.chapters, self.output:
            nn.init.zeros_(layer.weight)

    def count_layouts(self) -> tuple[Layout, ...]:
        tables: Layout = {name: (rows, difficulty.COLUMNS) for name, rows in self._rows.items()}
        return (tables | prerequisites.layout(self.catalogue),)

    def count(self, step: int, cohort: Cohort) -> Arrays:
        tables = self._no_counts()
        features.count(tables, cohort)
        if prerequisites.layout(self.catalogue):
            tables[prerequisites.TABLE] = prerequisites.count(
                cohort.records, cohort.roles == Role.TRAIN, self.catalogue.skill_rows
            )
        return tables

    def leaning_to(self, cohort: Cohort, share: float) -> tuple["Tutor", "Rows"]:
        """A problem is easier at a school that has just taught it, which only its counts show."""
        own, twin = self._no_counts(), copy.copy(self)
        features.count(own, cohort)
        for name, table in own.items():
            table += (1 - share) * (self.statistics[name] - any(cohort.counted) * table).clip(min=0)
        twin.statistics = self.statistics | own
        return twin, Rows(twin, replace(cohort, counted=(True,)))

    def examples(self, cohort: Cohort) -> "Rows":
        return Rows(self, cohort)

    def forward(self, batch: Answers) -> Tensor:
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
    ) -> Answers:
        """The first `hide` rows lose their problem. `kept` is the share of inputs not blanked."""
        chapters = run_of(questions.problem[rows], "chapter")
        chapters[:hide], packed[:hide, self._about_the_problem] = UNSEEN, 0
        return Answers(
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


class Rows(Examples):
    """Answers in any order. A student's first is trained on, for new students, but not scored."""

    def __init__(self, model: Tutor, cohort: Cohort) -> None:
        self._model, self._cohort, records = model, cohort, cohort.records
        self._features: Array | None = None
        self._features, unparsed = self._prepare()
        self.programs = len(records.programs), unparsed
        answers = max(*(model.statistics[n][:, 2].sum() for n in ("skill", "chapter")), 1)
        self._blanked = round(256 * min(BLANKING / math.sqrt(answers), MOST_BLANKED))
        self._first = records.starts[:-1] + (cohort.roles != Role.TRAIN)
        self._lengths = records.starts[1:] - self._first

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

    def students(self, role: Role) -> Array:
        return np.flatnonzero((self._cohort.roles == role) & (self._lengths > 0))

    def size(self, role: Role) -> int:
        return int(self._lengths[self._cohort.roles == role].sum())

    def batches(
        self, role: Role, *, rng: np.random.Generator | None = None, students: Array | None = None
    ) -> Iterator[Answers]:
        records, settings = self._cohort.records, self._model.settings
        chosen = self.students(role) if students is None else students
        rows, size = spans(self._first[chosen], self._lengths[chosen]), SCORING_STEPS
        if rng is not None:
            rng.shuffle(rows)
            size = self._model.batch_size(self.size(role), settings.tutor.steps)
        for part in np.array_split(rows, math.ceil(len(rows) / size)) if len(rows) else ():
            labels, packed, hide, kept = records.correct[part], self.features[part], 0, 1.0
            if rng is not None:
                packed *= rng.integers(256, size=packed.shape, dtype=np.uint8) >= self._blanked
                hide, kept = rng.binomial(len(part), HIDDEN_PROBLEMS), 1 - self._blanked / 256
            yield self._model.batch(part, labels, packed, records.questions, hide=hide, kept=kept)
