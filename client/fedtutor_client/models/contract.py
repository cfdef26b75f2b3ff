"""What every model offers. A model owns its features, its loss and the list of what it shares."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.records import Questions, Records
from fedtutor_client.data.split import Role, Split
from fedtutor_client.models.carrying import earlier_rows, moved
from fedtutor_client.models.tracking import Tracker
from fedtutor_client.statistics.contract import Statistic, layouts, tables_of
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.arrays import Array, Arrays, Layout
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.messages import Blueprint
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.settings.plugins import spec_for
from fedtutor_common.settings.run import RunSettings

SMALLEST_BATCH = 256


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
    decay_factor: float = 1.0
    """What multiplies the run's `weight_decay` in training on these."""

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


class Model(nn.Module, ABC):
    """A torch module that predicts answers. docs/extending.md walks through writing one.

    Its shared weights must follow from `settings` and `catalogue` alone, so that every site builds
    the same. `fedtutor.testing.ModelSuite` checks this and the rest of the contract.

    Args:
        settings: The run's settings. The model's own options become `self.options`.
        catalogue: The federation's skills and problems.
        students: The ids of this site's students, for a model that keeps a row for each.

    Example:
        >>> from fedtutor_client.models.dkt import Dkt
        >>> class CautiousDkt(Dkt):
        ...     def loss(self, batch):
        ...         return super().loss(batch) + 0.01 * self(batch).square().mean()
    """

    local: ClassVar[tuple[str, ...]] = ()
    """The parameters that never leave the site."""
    layers: ClassVar[tuple[str, ...]]
    """The modules that personalisation counts, from the output down."""
    by_skill: ClassVar[tuple[str, ...]] = ()
    """The parameters whose first axis runs over the catalogue's skills. See `carried_over`."""
    by_problem: ClassVar[tuple[str, ...]] = ()
    """The same for problems."""

    def __init__(self, settings: RunSettings, catalogue: Catalogue, students: Sequence[str]):
        super().__init__()
        self.settings, self.catalogue, self.spec = settings, catalogue, spec_for(settings)
        self.options: Any = self.spec.options.checked(settings.options, settings.model)
        self.statistics: Arrays = {}
        """The federation's totals, under the names of the tables of `needed_statistics`."""
        self.answers_until: float | None = None
        """As in `ModelInfo`."""
        self.pretraining = False

    @classmethod
    def upgraded(cls, stored: ModelFile) -> ModelFile:
        """A file that an earlier version of this model stored, as this version would store it."""
        raise InputError(
            f"The model of run {stored.info.run} is from an earlier version of "
            f"{stored.info.settings.model}, which this one cannot read; train it again."
        )

    def carried_over(self, earlier: Self) -> Arrays | None:
        """This untrained model's shared weights, with all that `earlier` has learned in them.

        A run that starts `--from` another calls it, and may have new skills and problems. The rows
        of `by_skill` and `by_problem` move with their ids, and new ids keep their untrained rows.
        Every other parameter is copied whole. None if one of those has another shape.

        Args:
            earlier: A trained model of this kind and version, with its own catalogue.

        Example:
            >>> class Pfa(Model):
            ...     by_skill = ("skills.weight",)
        """
        fresh, trained, carried = self.arrays(), earlier.arrays(), {}
        for name in self.shared_layout():
            found = trained.get(name)
            if found is not None and (moves := self.moves_from(earlier.catalogue, name)):
                found = moved(fresh[name], found, *moves)
            if found is None or found.shape != fresh[name].shape:
                return None
            carried[name] = found
        return carried

    def moves_from(self, earlier: Catalogue, parameter: str) -> tuple[Array, int] | None:
        """Each row's place under the `earlier` catalogue, or `NEW`, and how many rows that had.

        None for a parameter that does not depend on the catalogue. Override it for a table whose
        rows are groups of ids.
        """
        own = self.catalogue
        if parameter in self.by_skill:
            return earlier_rows(own.skill_index, earlier.skill_index), earlier.skill_rows
        if parameter in self.by_problem:
            return earlier_rows(own.problem_index, earlier.problem_index), earlier.problem_rows
        return None

    def needed_statistics(self) -> Sequence[Statistic]:
        """What the federation sums before training."""
        return ()

    def kept_statistics(self, cohort: Cohort) -> Arrays:
        """What the school's own copy stores of `statistics`."""
        return self.statistics

    @abstractmethod
    def examples(self, cohort: Cohort) -> Examples:
        """The cohort's answers in the form that `forward` reads. It is called once for a run."""

    @abstractmethod
    def forward(self, batch: Any) -> Tensor:
        """[P] log-odds of success, for one of the batches of `examples`."""

    def loss(self, batch: Any) -> Tensor:
        """A mean over the batch's predictions."""
        return nn.functional.binary_cross_entropy_with_logits(self(batch), batch.labels)

    def tracker(self) -> Tracker:
        """What follows a school between runs. This one follows each student alone."""
        return EachAlone(self)

    def observe(self, state: Any, records: Records) -> Any:
        """What is known of one student after `records`, all theirs, on top of `state`.

        None is the state of a new student. `state` is not changed, and the cost does not grow with
        the history behind it. A model that has its own `tracker` needs neither this nor `chances`.
        """
        raise NotImplementedError

    def chances(self, state: Any, questions: Questions, *, time: float = np.nan) -> Array:
        """The chance of success if each of `questions` were the student's next, at `time`."""
        raise NotImplementedError

    def batch_size(self, examples: int, steps: int) -> int:
        """For an epoch of about `steps` batches. Larger ones cost far less for each example."""
        return min(max(math.ceil(examples / steps), SMALLEST_BATCH), self.settings.batch_size)

    def blueprint(self) -> Blueprint:
        """The shapes of all that the model shares."""
        statistics = self.needed_statistics()
        tables = tables_of(statistics)
        columns = {name: table.student_column for name, table in tables.items()}
        return Blueprint(
            weights=self.shared_layout(),
            counts=layouts(statistics),
            student_columns={name: at for name, at in columns.items() if at is not None},
            rows_by={name: table.by for name, table in tables.items() if table.by},
        )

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
        return torch.as_tensor(array, device=self._first_parameter.device)

    @cached_property
    def _first_parameter(self) -> Tensor:
        """Finding it takes longer than making a tensor does. It moves when the model does."""
        return next(self.parameters())


class EachAlone(Tracker):
    """The tracker of a model with `observe` and `chances`. Answers wait until they are needed."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._states: dict[str, Any] = {}
        self._waiting: dict[str, list[Records]] = {}

    def add(self, records: Records) -> None:
        for number, student in enumerate(records.students):
            self._waiting.setdefault(student, []).append(records.of_students(number, number + 1))

    def forget(self, student: str) -> None:
        self._states.pop(student, None)
        self._waiting.pop(student, None)

    def chances(self, students: Sequence[str], questions: Questions, times: Array) -> Array:
        chances = np.empty((len(students), len(questions)))
        for row, student, time in zip(chances, students, times, strict=True):
            for records in self._waiting.pop(student, ()):
                self._states[student] = self._model.observe(self._states.get(student), records)
            row[:] = self._model.chances(self._states.get(student), questions, time=time)
        return chances

    def replay(self, records: Records, wanted: Array) -> Array:
        """The examples of a held-out student give the same chances, and far faster."""
        model, chances = self._model, np.full(len(records), np.nan)
        rows = np.flatnonzero(np.isin(records.student, records.student[wanted]))
        if len(rows) and not model.spec.predicts_mastery:
            own = records.take(rows)
            split = Split(fixed=dict.fromkeys(own.students, Role.TEST))
            cohort = Cohort(own, split, (False,) * len(model.blueprint().counts))
            with torch.no_grad():
                for batch in model.examples(cohort).batches(Role.TEST):
                    chances[rows[batch.rows]] = model(batch).sigmoid().numpy(force=True)
        state, read = None, 0
        for row in np.flatnonzero(wanted & np.isnan(chances)).tolist():
            if read <= (first := records.starts[records.student[row]]):
                state, read = None, first
            if read < row:
                state, read = model.observe(state, records.take(np.arange(read, row))), row
            question = records.questions.take(slice(row, row + 1))
            chances[row] = model.chances(state, question, time=records.time[row])[0]
        self.add(records)
        found: Array = chances[wanted]
        return found
