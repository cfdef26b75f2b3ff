"""`tutor` between runs: each answer updates its student, its question and its skills at once."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from fedtutor_client.data.records import EncodedQuestions, Records
from fedtutor_client.models.legacy_tutor import features
from fedtutor_client.models.legacy_tutor.counting import Additions, by_turns
from fedtutor_client.models.legacy_tutor.knowledge import Knowledge, weighed
from fedtutor_client.models.legacy_tutor.network import Network
from fedtutor_client.models.legacy_tutor.numbering import FirstAnswerOrder
from fedtutor_client.models.sequences import SCORING_STEPS
from fedtutor_client.models.tracking import Tracker
from fedtutor_common.protocol.arrays import Array

NEW_STUDENT = 0
"""The number of everyone who has no answers."""


class SchoolTracker(Tracker):
    def __init__(self, model: Network) -> None:
        self._model, self._knowledge = model, Knowledge(weighed(model.statistics, model.settings))
        self._reader = features.Reader(self._knowledge)
        self._numbers: dict[str, int] = {}
        self._order = FirstAnswerOrder(model.catalogue)
        self._memory = model.tensor(np.zeros((2, 1, model.options.memory_size), np.float32))
        """[2, students, memory size] the state of the recurrent part."""

    def add(self, records: Records) -> None:
        self.replay(records, np.zeros(len(records), bool))

    def forget(self, student: str) -> None:
        if number := self._numbers.get(student):
            self._reader.forget(number)
            self._memory[:, number] = 0

    @torch.no_grad()
    def replay(self, records: Records, wanted: Array) -> Array:
        records, chances = self._order.answered(records), np.empty(len(records))
        for rows, part in by_turns(records, np.arange(len(records))):
            numbers = self._numbered(part.students)
            packed = self._reader.read(part, numbers[part.student], partial(self._learn, part))
            remember = partial(self._advance, self._model.tensor(numbers), np.diff(part.starts))
            odds = self._model.log_odds(self._model.inputs(packed, part.questions), remember)
            chances[rows] = odds.sigmoid().numpy(force=True)
        found: Array = chances[wanted]
        return found

    @torch.no_grad()
    def chances(self, students: Sequence[str], questions: EncodedQuestions, times: Array) -> Array:
        numbers = np.array([self._numbers.get(student, NEW_STUDENT) for student in students], int)
        questions, chances = self._order.asked(questions), np.empty(len(students) * len(questions))
        for start in range(0, len(chances), SCORING_STEPS):
            pairs = np.arange(start, min(start + SCORING_STEPS, len(chances)))
            student, question = np.divmod(pairs, len(questions))
            asked, number = questions.take(question), numbers[student]
            packed = features.packed(self._reader.ask(asked, number, times[student]))
            remember = partial(self._peek, self._model.tensor(number))
            odds = self._model.log_odds(self._model.inputs(packed, asked), remember)
            chances[pairs] = odds.sigmoid().numpy(force=True)
        return chances.reshape(len(students), len(questions))

    def _numbered(self, students: Sequence[str]) -> Array:
        numbers = [self._numbers.setdefault(each, len(self._numbers) + 1) for each in students]
        if len(self._numbers) >= self._memory.shape[1]:
            self._memory = torch.nn.functional.pad(self._memory, (0, 0, 0, len(self._numbers)))
        return np.array(numbers)

    def _learn(self, records: Records, added: Additions) -> Array:
        """An answer that the model's own counts hold already is not counted again."""
        if (until := self._model.answers_until) is not None:
            held = self._knowledge.prior.at(added.members.cell).any(1)
            again = held & ~(records.time > until)[added.members.question]
            added = replace(added, counts=added.counts * ~again[:, None])
        return self._knowledge.learn(added, records.time_rank)

    def _advance(self, numbers: Tensor, lengths: Array, steps: Tensor) -> Tensor:
        """Run each student's memory on over their steps, and keep where it ends."""
        if len(steps) == len(numbers):
            self._memory[:, numbers] = state = torch.stack(self._step(numbers, steps))
            return state[0]
        # Packed by hand, since torch would first pad every student to the longest history.
        longest_first = np.argsort(-lengths, kind="stable")
        place = np.arange(len(steps)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        order = np.lexsort((np.repeat(longest_first.argsort(), lengths), place))
        tensor = self._model.tensor
        runs = PackedSequence(steps[tensor(order)], torch.from_numpy(np.bincount(place)))
        numbers = numbers[tensor(longest_first)]
        seen, ends = self._model.memory(runs, self._memory[:, numbers].split(1))
        self._memory[:, numbers] = torch.cat(ends)
        outputs: Tensor = seen.data[tensor(order.argsort())]
        return outputs

    def _peek(self, numbers: Tensor, steps: Tensor) -> Tensor:
        return self._step(numbers, steps)[0]

    def _step(self, numbers: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
        """One step for each student. A call to the whole module would cost far more."""
        state = self._memory[:, numbers].unbind()
        return torch.lstm_cell(steps, state, *self._model.memory.parameters())
