"""What every model offers. A model owns its features, its loss and the list of what it shares."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from fedtutor_client.records import Questions, Records
from fedtutor_client.split import Role, Split
from fedtutor_common.arrays import Array, Arrays, Layout
from fedtutor_common.catalogue import Catalogue
from fedtutor_common.settings import RunSettings

SMALLEST_BATCH = 256


@dataclass(frozen=True)
class Cohort:
    """A site's records, as one run sees them."""

    records: Records
    split: Split
    counted: tuple[bool, ...] = ()
    """For each sum of statistics so far, whether this site's exact counts are in it. Only then
    can a student be left out of a statistic by subtraction."""
    cache: Path | None = None
    """A folder for work that later runs can use again."""

    @cached_property
    def roles(self) -> Array:
        """[students]"""
        return self.split.of_students(self.records.students)


@dataclass(frozen=True)
class Batch:
    """P predictions to make. A model adds its inputs in a subclass."""

    rows: Array
    """[P] the attempt that each is about."""
    labels: Tensor
    """[P] 1.0 for a success."""


class Examples(ABC):
    """A cohort, prepared once for a model."""

    programs: tuple[int, int] = (0, 0)
    """Distinct programs that the model read, and how many of them did not parse."""

    @abstractmethod
    def students(self, role: Role) -> Array:
        """The students who have an example in `role`."""

    @abstractmethod
    def size(self, role: Role) -> int:
        """The number of predictions."""

    @abstractmethod
    def batches(
        self, role: Role, *, rng: np.random.Generator | None = None, students: Array | None = None
    ) -> Iterator[Batch]:
        """Each example once: shuffled for training if `rng` is given, else in batches to score."""

    def release(self) -> None:  # noqa: B027
        """Free what is large and can be worked out again."""


class Model(nn.Module, ABC):
    local: ClassVar[tuple[str, ...]] = ()
    """The parameters that never leave the site."""
    layers: ClassVar[tuple[str, ...]]
    """The modules that personalisation counts, from the output down."""
    predicts_mastery: ClassVar[bool] = False
    """Whether a chance is of doing well on a whole skill, and not of the next answer."""

    def __init__(self, settings: RunSettings, catalogue: Catalogue, students: Sequence[str]):
        super().__init__()
        self.settings, self.catalogue = settings, catalogue
        self.statistics: Arrays = {}
        """The federation's sums, under the names of `count_layouts`."""
        self.pretraining = False

    def count_layouts(self) -> tuple[Layout, ...]:
        """The sums needed before training. Each may build on those before it.

        In a table (two dimensions), the first column counts the students behind each row, and the
        coordinator zeroes the rows of fewer than three.
        """
        return ()

    def count(self, step: int, cohort: Cohort) -> Arrays:
        """This site's part of sum `step`. It adds up over students, and uses no held-out label."""
        return {}

    def leaning_to(self, cohort: Cohort, share: float) -> "tuple[Model, Examples] | None":
        """For a model whose counts are worth personalising: a twin with the same parameters, whose
        statistics lie `share` of the way from the federation's to this site's, and its examples."""
        return None

    @abstractmethod
    def examples(self, cohort: Cohort) -> Examples: ...

    @abstractmethod
    def forward(self, batch: Any) -> Tensor:
        """[P] log-odds of success."""

    def loss(self, batch: Any) -> Tensor:
        """A mean over the batch's predictions."""
        return nn.functional.binary_cross_entropy_with_logits(self(batch), batch.labels)

    @abstractmethod
    def observe(self, state: Any, records: Records) -> Any:
        """What is known of one student after `records`, all theirs, on top of `state`.

        None is the state of a new student. `state` is not changed, and the cost does not grow with
        the history behind it.
        """

    @abstractmethod
    def chances(self, state: Any, questions: Questions, *, time: float = np.nan) -> Array:
        """The chance of success if each of `questions` were the student's next, at `time`."""

    def observe_each(self, records: Records) -> list[Any]:
        """The state of each student in `records`. A model may do them all at once."""
        students = range(len(records.students))
        return [self.observe(None, records.of_students(n, n + 1)) for n in students]

    def chances_each(self, states: Sequence[Any], questions: Questions, times: Array) -> Array:
        """[students, questions]"""
        pairs = zip(states, times, strict=True)
        return np.array([self.chances(state, questions, time=time) for state, time in pairs])

    def batch_size(self, examples: int, steps: int) -> int:
        """For an epoch of about `steps` batches. Larger ones cost far less for each example."""
        return min(max(math.ceil(examples / steps), SMALLEST_BATCH), self.settings.batch_size)

    def shared_layout(self) -> Layout:
        return {n: tuple(p.shape) for n, p in self.named_parameters() if n not in self.local}

    def top_parameters(self, layers: int) -> dict[str, nn.Parameter]:
        prefixes = tuple(f"{layer}." for layer in self.layers[:layers])
        return {name: p for name, p in self.named_parameters() if name.startswith(prefixes)}

    def arrays(self) -> Arrays:
        """A copy of every parameter and buffer."""
        return {name: value.numpy(force=True).copy() for name, value in self.state_dict().items()}

    def load_arrays(self, arrays: Mapping[str, Array]) -> None:
        """Overwrite the named tensors and leave the others."""
        self.load_state_dict({n: torch.tensor(array) for n, array in arrays.items()}, strict=False)

    def tensor(self, array: Array) -> Tensor:
        """`array` on the model's device."""
        return torch.as_tensor(array, device=next(self.parameters()).device)
