"""The default model: counted difficulty and running summaries of a history, read by a small net."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from fedtutor_client.models.contract import Batch, Cohort, Examples, Model
from fedtutor_client.models.sequences import SCORING_STEPS, mean_over_skills
from fedtutor_client.models.tutor import difficulty, history
from fedtutor_client.models.tutor.groups import Grouping, groupings, sizes
from fedtutor_client.models.tutor.history import History
from fedtutor_client.records import Questions, Records, look_up
from fedtutor_client.split import Role
from fedtutor_common.arrays import Array, Arrays, Layout
from fedtutor_common.catalogue import UNSEEN, Catalogue
from fedtutor_common.settings import RunSettings

CHUNK_ANSWERS = 50_000
SMALLEST_BATCH = 32


@dataclass(frozen=True)
class Answers(Batch):
    features: Tensor
    skills: Tensor


class Tutor(Model):
    layers = ("output", "hidden", "input")

    def __init__(self, settings: RunSettings, catalogue: Catalogue, students: Sequence[str]):
        super().__init__(settings, catalogue, students)
        self.feature_names = list(self._ask(None, look_up([(None, ())], catalogue), np.nan))
        width, hidden = len(self.feature_names), settings.tutor.hidden_size
        self.skills = nn.Embedding(catalogue.skill_rows, hidden)
        self.input = nn.Linear(width, hidden)
        self.hidden = nn.Linear(hidden, hidden)
        self.output = nn.Linear(hidden + width, 1)
        nn.init.zeros_(self.skills.weight)
        nn.init.zeros_(self.output.weight)

    def count_layouts(self) -> tuple[Layout, ...]:
        return ({name: (rows, difficulty.COLUMNS) for name, rows in sizes(self.catalogue).items()},)

    def count(self, step: int, cohort: Cohort) -> Arrays:
        tables = {name: np.zeros(shape) for name, shape in self.count_layouts()[0].items()}
        for students, _, part in _chunks(cohort.records):
            trains = cohort.roles[students] == Role.TRAIN
            parts = difficulty.contributions(groupings(part.questions), part.student, part.correct)
            for name, (group, own, pair) in parts.items():
                kept = np.zeros(len(group), bool)
                kept[pair] = trains[part.student[groupings(part.questions)[name].question]]
                kept &= group != UNSEEN
                np.add.at(tables[name], group[kept], own[kept])
        return tables

    def examples(self, cohort: Cohort) -> "Rows":
        features = np.empty((len(cohort.records), len(self.feature_names)), np.float16)
        for students, rows, part in _chunks(cohort.records):
            groups = groupings(part.questions)
            counts = self._counts(groups)
            if cohort.counted and cohort.counted[0]:
                trains = (cohort.roles[students] == Role.TRAIN)[part.student]
                parts = difficulty.contributions(groups, part.student, part.correct)
                for name, (_, own, pair) in parts.items():
                    inside = trains[groups[name].question] & (counts[name][:, 0] > 0)
                    counts[name] -= own[pair] * inside[:, None]
            known = _describe(groups, counts)
            met, _ = history.advance(history.blank(), part, groups, _ease(known))
            features[rows] = _matrix(known | history.describe(met, part.time))
        return Rows(self, cohort, features)

    def forward(self, batch: Answers) -> Tensor:
        return self._log_odds(batch.features, batch.skills)

    def observe(self, state: History | None, records: Records) -> History:
        groups = groupings(records.questions)
        known = _describe(groups, self._counts(groups))
        return history.advance(state or history.blank(), records, groups, _ease(known))[1]

    @torch.no_grad()
    def chances(
        self, state: History | None, questions: Questions, *, time: float = np.nan
    ) -> Array:
        features = self.tensor(_matrix(self._ask(state, questions, time))).float()
        skills = self.tensor(questions.skill_sets[questions.skill_set])
        return self._log_odds(features, skills).sigmoid().numpy(force=True)

    def _ask(self, state: History | None, questions: Questions, time: float) -> Arrays:
        groups = groupings(questions)
        met = history.recall(state or history.blank(), groups, len(questions))
        past = history.describe(met, np.full(len(questions), time))
        return _describe(groups, self._counts(groups)) | past

    def _counts(self, groups: dict[str, Grouping]) -> Arrays:
        return {
            name: self.statistics[name][each.group]
            if name in self.statistics
            else np.zeros((len(each.group), difficulty.COLUMNS))
            for name, each in groups.items()
        }

    def _log_odds(self, features: Tensor, skills: Tensor) -> Tensor:
        first = nn.functional.silu(
            self.input(features) + mean_over_skills(self.skills.weight, skills)
        )
        second = nn.functional.silu(self.hidden(first))
        odds: Tensor = self.output(torch.cat([second, features], 1))[:, 0]
        return odds


class Rows(Examples):
    """Answers in any order. A student's first is trained on, for new students, but never scored."""

    def __init__(self, model: Tutor, cohort: Cohort, features: Array) -> None:
        self._model, self._cohort, self.features = model, cohort, features
        self._lengths = np.diff(cohort.records.starts)

    def students(self, role: Role) -> Array:
        return np.flatnonzero((self._cohort.roles == role) & (self._lengths > 1))

    def size(self, role: Role) -> int:
        return int((self._lengths[self.students(role)] - 1).sum())

    def batches(
        self, role: Role, *, rng: np.random.Generator | None = None, students: Array | None = None
    ) -> Iterator[Answers]:
        records, model = self._cohort.records, self._model
        chosen, skipped = self.students(role) if students is None else students, int(rng is None)
        lengths = self._lengths[chosen] - skipped
        shifts = records.starts[chosen] + skipped - (np.cumsum(lengths) - lengths)
        rows, size = np.repeat(shifts, lengths) + np.arange(lengths.sum()), SCORING_STEPS
        if rng is not None:
            rng.shuffle(rows)
            share = self.size(role) // model.settings.tutor.steps
            size = min(max(share, SMALLEST_BATCH), model.settings.batch_size)
        for part in np.array_split(rows, math.ceil(len(rows) / size)) if len(rows) else ():
            skills = records.questions.skill_sets[records.questions.skill_set[part]]
            labels, features = records.correct[part], self.features[part]
            yield Answers(
                part,
                model.tensor(labels).float(),
                model.tensor(features).float(),
                model.tensor(skills),
            )


def _describe(groups: dict[str, Grouping], counts: Arrays) -> Arrays:
    return difficulty.describe(
        {name: each.mean(counts[name]).astype(np.float32) for name, each in groups.items()}
    )


def _ease(known: Arrays) -> Array:
    ease: Array = (
        known["problem ease for form"] + known["skill ease"] - known["skill ease for form"]
    )
    return ease


def _matrix(features: Arrays) -> Array:
    """Half precision, which is how a site holds millions of rows."""
    return torch.from_numpy(np.array(list(features.values()), np.float32)).T.half().numpy()


def _chunks(records: Records) -> Iterator[tuple[slice, slice, Records]]:
    """Whole students, about `CHUNK_ANSWERS` answers at a time: which students, rows and records."""
    marks = np.searchsorted(records.starts, np.arange(0, len(records), CHUNK_ANSWERS))
    edges = np.unique([*marks, len(records.students)]).tolist()
    for first, last in zip(edges, edges[1:], strict=False):
        starts, asked = records.starts[first : last + 1], records.questions
        rows = slice(starts[0], starts[-1])
        part = Records(
            records.students[first:last],
            starts - starts[0],
            Questions(asked.problem[rows], asked.skill_set[rows], asked.skill_sets),
            *(
                getattr(records, n)[rows]
                for n in ("correct", "time", "score", "compiled", "program")
            ),
            records.programs,
        )
        yield slice(first, last), rows, part
