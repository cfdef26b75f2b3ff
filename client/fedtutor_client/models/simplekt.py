"""simpleKT (Liu et al., 2023): a question attends to the student's earlier answers.

This is the paper's variant with one number for a problem's difficulty, in one block. In place of
position embeddings, attention falls off with distance (Press et al., 2022). So the window can slide
along a history of any length.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.records import EncodedQuestions, Records
from fedtutor_client.models.contract import Model
from fedtutor_client.models.dkt import Dropout, small_embedding
from fedtutor_client.models.sequences import (
    TRAINING_WINDOW_STEPS,
    SequenceBatch,
    Sequences,
    mean_over_skills,
    padded,
    unpadded,
)
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.settings.builtin.baselines import SimpleKtOptions
from fedtutor_common.settings.run import RunSettings


class SimpleKt(Model):
    """A student's state is the keys and values of their last `TRAINING_WINDOW_STEPS` answers."""

    options: SimpleKtOptions
    layers = ("output", "feed_forward", "mix")
    by_skill = ("skills.weight", "variations.weight")
    by_problem = ("difficulties.weight",)

    def __init__(self, settings: RunSettings, catalogue: Catalogue, students: Sequence[str]):
        super().__init__(settings, catalogue, students)
        width = self.options.heads * self.options.head_size
        self.skills, self.variations = (nn.Embedding(catalogue.skill_rows, width) for _ in range(2))
        self.difficulties, self.outcomes = (
            small_embedding(catalogue.problem_rows, 1),
            nn.Embedding(2, width),
        )
        nn.init.zeros_(self.difficulties.weight)
        self.key, self.value, self.mix = (nn.Linear(width, width) for _ in range(3))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.dropout = Dropout(self.options.dropout)
        self.feed_forward = self._two_layers(width, width, width)
        self.output = self._two_layers(2 * width, width, 1)

    def examples(self, cohort: Cohort) -> Sequences[Records]:
        return Sequences(self, cohort, cohort.records)

    def forward(self, batch: SequenceBatch[Records]) -> Tensor:
        records, (rows, is_first) = batch.features, batch.rows_with_first_attempts()
        questions, keys, values = self._encoded(records.questions.take(rows), records.correct[rows])
        mask = nn.functional.pad(batch.mask, (1, 0), value=True)
        keys, values, recalled = padded(keys, mask), padded(values, mask), []
        steps = torch.arange(mask.shape[1], device=mask.device)
        for start in range(1, mask.shape[1], TRAINING_WINDOW_STEPS):
            now, past = (
                slice(start, start + TRAINING_WINDOW_STEPS),
                slice(max(start - TRAINING_WINDOW_STEPS, 0), start + TRAINING_WINDOW_STEPS),
            )
            distance = steps[now, None] - steps[past]
            recalled.append(self._attend(keys[:, now], keys[:, past], values[:, past], distance))
        asked = questions.index_select(0, self.tensor(np.flatnonzero(~is_first)))
        return self._log_odds(asked, unpadded(torch.cat(recalled, 1), batch.mask))

    @torch.no_grad()
    def observe(self, state: Tensor | None, records: Records) -> Tensor:
        new = torch.stack(self._encoded(records.questions, np.array(records.correct))[1:])
        return (new if state is None else torch.cat([state, new], 1))[
            :, -TRAINING_WINDOW_STEPS:
        ].clone()

    @torch.no_grad()
    def chances(
        self, state: Tensor | None, questions: EncodedQuestions, *, time: float = np.nan
    ) -> Array:
        asked, queries, _ = self._encoded(questions, np.zeros(len(questions), bool))
        recalled = torch.zeros_like(asked)
        if state is not None and state.shape[1]:
            distance = torch.arange(state.shape[1], 0, -1, device=state.device)[None]
            recalled = self._attend(queries[None], state[:1], state[1:], distance)[0]
        return self._log_odds(asked, recalled).sigmoid().numpy(force=True)

    def _encoded(
        self, questions: EncodedQuestions, correct: Array
    ) -> tuple[Tensor, Tensor, Tensor]:
        """[N, width] each: the question, its key (which is also its query), and its value."""
        sets, chosen = self.tensor(questions.skill_sets), self.tensor(questions.skill_set)
        skills, variations = (
            mean_over_skills(each.weight, sets).index_select(0, chosen)
            for each in (self.skills, self.variations)
        )
        asked = skills.addcmul(self.difficulties(self.tensor(questions.problem)), variations)
        return (
            asked,
            self.key(asked),
            self.value(skills + self.outcomes(self.tensor(correct).long())),
        )

    def _attend(self, queries: Tensor, keys: Tensor, values: Tensor, distance: Tensor) -> Tensor:
        """Return what each query reads from the earlier answers by attention.

        Queries, keys and values are [sequences, steps, width]. `distance` is [queries, keys], in
        answers.
        """
        heads = self.options.heads
        slopes = 2 ** torch.linspace(0, -6, heads, device=distance.device)[None, :, None, None]
        bias = (-slopes * distance).masked_fill(
            (distance < 1) | (distance > TRAINING_WINDOW_STEPS), -torch.inf
        )
        by_head = (
            each.unflatten(2, (heads, -1)).transpose(1, 2) for each in (queries, keys, values)
        )
        query, key, value = by_head
        recalled = nn.functional.scaled_dot_product_attention(query, key, value, attn_mask=bias)
        return recalled.transpose(1, 2).flatten(2)

    def _log_odds(self, asked: Tensor, recalled: Tensor) -> Tensor:
        hidden = self.norms[0](asked + self.dropout(self.mix(recalled)))
        hidden = self.norms[1](hidden + self.dropout(self.feed_forward(hidden)))
        log_odds: Tensor = self.output(torch.cat([hidden, asked], 1))[:, 0]
        return log_odds

    def _two_layers(self, inputs: int, hidden: int, outputs: int) -> nn.Sequential:
        first, second = nn.Linear(inputs, hidden), nn.Linear(hidden, outputs)
        return nn.Sequential(first, nn.ReLU(), Dropout(self.options.dropout), second)
