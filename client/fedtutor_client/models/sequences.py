"""Batches for the models that read a student's attempts in order and predict each next one."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from torch import Tensor, nn

from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.records import NONE, EncodedQuestions
from fedtutor_client.data.split import Role
from fedtutor_client.models.contract import Batch, Examples, Model
from fedtutor_common.protocol.arrays import Array

TRAINING_WINDOW_STEPS = 200
"""Training cuts a history into windows of this many steps. Scoring reads it whole."""
SCORING_STEPS = 16_384
"""About how many predictions a batch holds in scoring."""

Features = TypeVar("Features")


@dataclass(frozen=True)
class SequenceBatch(Batch, Generic[Features]):
    """Sequences of consecutive attempts, concatenated. Attempt `rows[i]` follows `rows[i] - 1`."""

    mask: Tensor
    """[sequences, longest sequence] true at the P real steps, and false at the padding."""
    features: Features
    """The features of the whole site, to be indexed by an attempt's row."""

    def rows_with_first_attempts(self) -> tuple[Array, Array]:
        """Return `rows` with the attempt before each sequence inserted, and a mask of those."""
        lengths = self.mask.sum(1).numpy(force=True)
        starts = lengths.cumsum() - lengths
        is_first = np.insert(np.zeros(len(self.rows), bool), starts, True)
        return np.insert(self.rows, starts, self.rows[starts] - 1), is_first


class Sequences(Examples, Generic[Features]):
    """Examples that predict every answer but a student's first, batched by similar length.

    Args:
        model: The model that will read the batches.
        cohort: The site's answers.
        features: What each batch carries as its `features`.
        windows: Whether training cuts histories into windows of `TRAINING_WINDOW_STEPS` steps. If
            false, training reads each history whole, as scoring does.
    """

    def __init__(
        self, model: Model, cohort: Cohort, features: Features, *, windows: bool = True
    ) -> None:
        self._model, self._cohort, self.features = model, cohort, features
        self._window = TRAINING_WINDOW_STEPS if windows else len(cohort.records)
        self._steps = np.diff(cohort.records.starts) - 1

    def students(self, role: Role) -> Array:
        return np.flatnonzero((self._cohort.roles == role) & (self._steps > 0))

    def size(self, role: Role) -> int:
        return int(self._steps[self.students(role)].sum())

    def batches(
        self, role: Role, *, rng: np.random.Generator | None = None, students: Array | None = None
    ) -> Iterator[SequenceBatch[Features]]:
        chosen = self.students(role) if students is None else students
        first, length = self._cohort.records.starts[chosen] + 1, self._steps[chosen]
        size = self._model.batch_size(self.size(role), self._model.options.steps)
        for rows, mask in sequence_batches(first, length, rng, size=size, window=self._window):
            labels = self._model.tensor(self._cohort.records.correct[rows]).float()
            yield SequenceBatch(rows, labels, self._model.tensor(mask), self.features)


def sequence_batches(
    first: Array, length: Array, rng: np.random.Generator | None, *, size: int, window: int
) -> Iterator[tuple[Array, Array]]:
    """Yield the `rows` and `mask` of each batch, as in `SequenceBatch`.

    Args:
        first: [histories] the first row to predict in each history.
        length: [histories] the number of rows to predict in each.
        rng: If given, histories are cut into windows and shuffled, for training.
        size: About how many steps a training batch holds.
        window: The most steps in a window.
    """
    if rng is None:
        groups = _groups(np.argsort(length, kind="stable"), length, SCORING_STEPS)
    else:
        first, length = _windows(first, length, window)
        order = np.argsort(length * rng.uniform(0.85, 1.15, len(length)))
        groups = _groups(order, length, size)
        groups = [groups[index] for index in rng.permutation(len(groups))]
    for group in groups:
        offsets = np.arange(length[group].max())
        mask = offsets < length[group, None]
        yield (first[group, None] + offsets)[mask], mask


def run_lstm(lstm: nn.LSTM, inputs: Tensor, mask: Tensor) -> Tensor:
    """Run the LSTM over each sequence, which gives [P, hidden] from [P, inputs].

    Padding comes after the real steps, so it changes nothing.
    """
    return unpadded(lstm(padded(inputs, mask))[0], mask)


def padded(steps: Tensor, mask: Tensor) -> Tensor:
    """[runs, longest run, width] from [P, width], with zeros where `mask` is false."""
    places = mask.flatten().nonzero().squeeze(1)
    rows = steps.new_zeros(mask.numel(), steps.shape[1]).index_copy(0, places, steps)
    return rows.view(*mask.shape, -1)


def unpadded(runs: Tensor, mask: Tensor) -> Tensor:
    """The inverse of `padded`."""
    return runs.flatten(0, 1).index_select(0, mask.flatten().nonzero().squeeze(1))


def skills_at(questions: EncodedQuestions, rows: Array | slice = np.s_[:]) -> Array:
    """[rows, most skills in one question] each question's skills, padded with `NONE`."""
    skills: Array = questions.skill_sets.take(questions.skill_set[rows], 0)
    return skills


def mean_over_skills(table: Tensor, skills: Tensor) -> Tensor:
    """[N, width]: the mean row of `table` for each of the [N, K] sets of skills."""
    present = (skills != NONE).to(table.dtype)
    shares = present / present.sum(1, keepdim=True)
    return nn.functional.embedding_bag(
        skills.clamp(min=0), table, mode="sum", per_sample_weights=shares
    )


def _windows(first: Array, length: Array, window: int) -> tuple[Array, Array]:
    """Cut histories into windows, and return each window's first row and length."""
    pieces = -(-length // window)
    owner = np.repeat(np.arange(len(length)), pieces)
    offset = (np.arange(len(owner)) - (np.cumsum(pieces) - pieces)[owner]) * window
    return first[owner] + offset, np.minimum(length[owner] - offset, window)


def _groups(order: Array, length: Array, steps: int) -> list[Array]:
    """Cut `order` into groups of about `steps` steps, each padded to at most twice that."""
    groups, start, real, longest = [], 0, 0, 0
    for index, run in enumerate(length[order].tolist()):
        longest = max(longest, run)
        if real and (real >= steps or longest * (index - start + 1) > 2 * steps):
            groups.append(order[start:index])
            start, real, longest = index, 0, run
        real += run
    return [*groups, order[start:]] if real else groups
