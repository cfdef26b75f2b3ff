"""Deep knowledge tracing (Piech et al., 2015)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from fedtutor_client.models.contract import Cohort, Model
from fedtutor_client.models.sequences import SequenceBatch, Sequences, mean_over_skills, recur
from fedtutor_client.records import NONE, Questions, Records
from fedtutor_common.arrays import Array
from fedtutor_common.catalogue import Catalogue
from fedtutor_common.settings import RunSettings

State = tuple[Tensor, Tensor] | None


class Dkt(Model):
    layers = ("output", "lstm")

    def __init__(self, settings: RunSettings, catalogue: Catalogue, students: Sequence[str]):
        super().__init__(settings, catalogue, students)
        hidden = settings.tracing.hidden_size
        self.answers = nn.Embedding(2 * catalogue.skill_rows, 64)
        self.lstm = nn.LSTM(64, hidden, batch_first=True)
        self.output = nn.Linear(hidden, catalogue.skill_rows)

    def examples(self, cohort: Cohort) -> Sequences[Records]:
        return Sequences(self, cohort, cohort.records)

    def forward(self, batch: SequenceBatch[Records]) -> Tensor:
        states = recur(self.lstm, self._inputs(batch.features, batch.rows - 1), batch.mask)
        return self._read_out(states, batch.features.questions, batch.rows)

    @torch.no_grad()
    def observe(self, state: State, records: Records) -> State:
        after: State = self.lstm(self._inputs(records, np.arange(len(records))), state)[1]
        return after

    @torch.no_grad()
    def chances(self, state: State, questions: Questions, *, time: float = np.nan) -> Array:
        hidden = state[0] if state else torch.zeros(1, self.lstm.hidden_size)
        return self._read_out(hidden, questions, np.arange(len(questions))).sigmoid().numpy()

    def _inputs(self, records: Records, rows: Array) -> Tensor:
        skills = records.questions.skill_sets[records.questions.skill_set[rows]]
        answers = np.where(skills == NONE, NONE, 2 * skills + records.correct[rows, None])
        return mean_over_skills(self.answers.weight, self.tensor(answers))

    def _read_out(self, states: Tensor, questions: Questions, rows: Array) -> Tensor:
        skills = self.tensor(questions.skill_sets[questions.skill_set[rows]])
        bias = mean_over_skills(self.output.bias[:, None], skills)[:, 0]
        return (states * mean_over_skills(self.output.weight, skills)).sum(1) + bias
