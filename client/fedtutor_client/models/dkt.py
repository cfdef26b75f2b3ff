"""Deep knowledge tracing (Piech et al., 2015), and the backbone of the models that add code."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from fedtutor_client.code.programs import ParsedPrograms, read_programs
from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.records import NONE, EncodedQuestions, Records
from fedtutor_client.models.contract import Model
from fedtutor_client.models.sequences import (
    SequenceBatch,
    Sequences,
    mean_over_skills,
    run_lstm,
    skills_at,
)
from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.settings.builtin.tracing import TracingOptions
from fedtutor_common.settings.run import RunSettings

NODE_ROWS = 1024
"""Rows in a hashed table of node labels, of which a language has two or three hundred."""

State = tuple[Tensor, Tensor] | None
Code = TypeVar("Code")


@dataclass(frozen=True)
class AttemptFeatures(Generic[Code]):
    records: Records
    code: Code
    """The model's representation of `records.programs`."""


class Output(nn.Module):
    """The output layer, whose weights for a skill are a common vector plus the skill's own.

    A rare or unseen skill therefore falls back on the common vector.
    """

    def __init__(self, hidden: int, skills: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(hidden) / hidden**0.5 / 2)
        self.bias = nn.Parameter(torch.zeros(1))
        self.skills = nn.Parameter(torch.zeros(skills, hidden + 1))

    def forward(self, states: Tensor, skills: Tensor) -> Tensor:
        own = mean_over_skills(self.skills, skills)
        return (states * (self.weight + own[:, :-1])).sum(1) + self.bias + own[:, -1]


class Dropout(nn.Dropout):
    """Dropout that draws one random byte a value, and so is faster than torch's.

    `benchmarks.dropout` measures the difference.
    """

    def forward(self, values: Tensor) -> Tensor:
        if not self.training:
            return values
        words = values.new_empty(-(-values.numel() // 8), dtype=torch.int64).random_(-(2**63), None)
        draws, dropped = words.view(torch.uint8)[: values.numel()], int(256 * self.p)
        kept = (draws >= dropped).view_as(values).to(values.dtype)
        return values * kept.mul_(256 / (256 - dropped))


class Dkt(Model):
    options: TracingOptions
    layers = ("output", "lstm")
    by_skill = ("answers.weight", "output.skills")

    def __init__(self, settings: RunSettings, catalogue: Catalogue, students: Sequence[str]):
        super().__init__(settings, catalogue, students)
        hidden = self.options.hidden_size
        self.answers = small_embedding(2 * catalogue.skill_rows, hidden)
        self.outcomes = small_embedding(2, hidden)
        self.lstm = nn.LSTM(hidden + self.code_width, hidden, batch_first=True)
        self.dropout = Dropout(self.options.dropout)
        self.output = Output(hidden, catalogue.skill_rows)

    @property
    def code_width(self) -> int:
        return 0

    def examples(self, cohort: Cohort) -> Sequences[AttemptFeatures[Any]]:
        return Sequences(self, cohort, AttemptFeatures(cohort.records, None))

    def forward(self, batch: SequenceBatch[AttemptFeatures[Any]]) -> Tensor:
        states = run_lstm(self.lstm, self.inputs(batch.features, batch.rows - 1), batch.mask)
        skills = skills_at(batch.features.records.questions, batch.rows)
        logits: Tensor = self.output(self.dropout(states), self.tensor(skills))
        return logits

    @torch.no_grad()
    def observe(self, state: State, records: Records) -> State:
        if len(records):
            inputs = self.inputs(self.observed(records), np.arange(len(records)))
            state = self.lstm(inputs, state)[1]
        return state

    @torch.no_grad()
    def chances(self, state: State, questions: EncodedQuestions, *, time: float = np.nan) -> Array:
        hidden = state[0] if state else self.output.skills.new_zeros(1, self.lstm.hidden_size)
        skills = self.tensor(skills_at(questions))
        logits: Tensor = self.output(hidden, skills)
        return logits.sigmoid().numpy(force=True)

    def observed(self, records: Records) -> AttemptFeatures[Any]:
        """Return the features of the answers that were passed to `observe`."""
        return AttemptFeatures(records, None)

    def inputs(self, features: AttemptFeatures[Any], rows: Array) -> Tensor:
        """[rows, inputs] what the LSTM reads of each attempt."""
        return self.answer_vectors(features.records, rows)

    def answer_vectors(self, records: Records, rows: Array) -> Tensor:
        """[rows, hidden] the embedding of each attempt's skills and outcome."""
        skills, correct = skills_at(records.questions, rows), records.correct[rows, None]
        answers = self.tensor(np.where(skills == NONE, NONE, 2 * skills + correct))
        outcomes: Tensor = self.outcomes(self.tensor(correct[:, 0].astype(np.int64)))
        return mean_over_skills(self.answers.weight, answers) + outcomes


class DktWithCode(Dkt, Generic[Code]):
    """DKT whose LSTM also reads a vector for each attempt's program, or zeros if it has none."""

    @abstractmethod
    def represent(self, programs: ParsedPrograms) -> Code: ...

    @abstractmethod
    def code_vectors(self, features: AttemptFeatures[Code], rows: Array) -> Tensor:
        """[rows, code_width] the vector of each attempt's program."""

    def parse(self, records: Records, cache: Path | None) -> ParsedPrograms:
        return read_programs(records.programs, records.language, cache=cache)

    def programs_of(self, cohort: Cohort) -> ParsedPrograms:
        if not cohort.records.programs or cohort.records.language is None:
            raise SiteError(
                Fault.NO_CODE,
                f"{self.settings.model} needs students' code in Java, Python or C; name its "
                "--language, or choose a model such as dkt if the data has no such code.",
            )
        return self.parse(cohort.records, cohort.cache)

    def examples(self, cohort: Cohort) -> Sequences[AttemptFeatures[Code]]:
        programs = self.programs_of(cohort)
        examples = Sequences(
            self, cohort, AttemptFeatures(cohort.records, self.represent(programs))
        )
        examples.programs = programs.total_and_unparsed_counts
        return examples

    def observed(self, records: Records) -> AttemptFeatures[Code]:
        """Parse only the programs that these answers use, as `records` may list a whole site's."""
        used = np.unique(records.program[records.program != NONE])
        program = np.where(records.program == NONE, NONE, np.searchsorted(used, records.program))
        own = replace(records, program=program, programs=[records.programs[i] for i in used])
        return AttemptFeatures(own, self.represent(self.parse(own, None)))

    def inputs(self, features: AttemptFeatures[Code], rows: Array) -> Tensor:
        code = self.dropout(self.code_vectors(features, rows))
        return torch.cat([super().inputs(features, rows), code], 1)

    def bucket(self, hashes: Array) -> Tensor:
        """Return each hash's row in a table of `options.buckets` rows."""
        return self.tensor((hashes % self.options.buckets).astype(np.int64))


def small_embedding(rows: int, width: int) -> nn.Embedding:
    """Make an embedding with small initial weights, so that a row never trained adds little."""
    embedding = nn.Embedding(rows, width)
    nn.init.normal_(embedding.weight, std=0.1)
    return embedding
