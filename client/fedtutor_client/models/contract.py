"""The interface of every model. A model defines its features, its loss and what it shares."""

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
from fedtutor_client.data.records import EncodedQuestions, Records
from fedtutor_client.data.split import Role, Split
from fedtutor_client.models.tracking import Tracker
from fedtutor_client.models.weight_transfer import earlier_rows, with_trained_rows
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
    """[P] the row of the attempt that each prediction is about."""
    labels: Tensor
    """[P] 1.0 for a success."""


class Examples(ABC):
    """A cohort, prepared once for a model."""

    programs: tuple[int, int] = (0, 0)
    """How many distinct programs the model read, and how many of them did not parse."""
    decay_factor: float = 1.0
    """The run's `weight_decay` is multiplied by this in training on these examples."""

    @abstractmethod
    def students(self, role: Role) -> Array:
        """The students who have an example in `role`."""

    @abstractmethod
    def size(self, role: Role) -> int:
        """The number of predictions in `role`."""

    @abstractmethod
    def batches(
        self, role: Role, *, rng: np.random.Generator | None = None, students: Array | None = None
    ) -> Iterator[Batch]:
        """Yield each example of `role` once, in batches.

        Args:
            role: Whether to take the training, validation or test examples.
            rng: Shuffles the examples into training batches. Without it, the batches are for
                scoring.
            students: Take only these students' examples. They are numbered as in `students`.
        """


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
    """The names of the modules that personalisation counts as layers, from the output down."""
    by_skill: ClassVar[tuple[str, ...]] = ()
    """The parameters whose first axis runs over the catalogue's skills. See `carried_over`."""
    by_problem: ClassVar[tuple[str, ...]] = ()
    """The parameters whose first axis runs over the catalogue's problems."""

    def __init__(self, settings: RunSettings, catalogue: Catalogue, students: Sequence[str]):
        super().__init__()
        self.settings, self.catalogue, self.spec = settings, catalogue, spec_for(settings)
        self.options: Any = self.spec.options.checked(settings.options, settings.model)
        self.statistics: Arrays = {}
        """The federation's totals, under the names of the tables of `needed_statistics`."""
        self.answers_until: float | None = None
        """See `ModelInfo.answers_until`."""
        self.pretraining = False

    @classmethod
    def upgraded(cls, stored: ModelFile) -> ModelFile:
        """Convert a file that an earlier version of this model stored to this version's form."""
        raise InputError(
            f"The model of run {stored.info.run} is from an earlier version of "
            f"{stored.info.settings.model}, which this one cannot read; train it again."
        )

    def carried_over(self, earlier: Self) -> Arrays | None:
        """Return this untrained model's shared weights, filled in from the trained `earlier`.

        A run that starts `--from` another calls it, and may have new skills and problems. The rows
        of `by_skill` and `by_problem` move with their ids, and new ids keep their untrained rows.
        Every other parameter is copied whole. Returns None if such a parameter has another shape.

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
                found = with_trained_rows(fresh[name], found, *moves)
            if found is None or found.shape != fresh[name].shape:
                return None
            carried[name] = found
        return carried

    def moves_from(self, earlier: Catalogue, parameter: str) -> tuple[Array, int] | None:
        """Return each row's place under the `earlier` catalogue, and how many rows that had.

        The place of a new id is `NO_EARLIER_ROW`. Returns None for a parameter that does not
        depend on the catalogue. Override this for a table whose rows are groups of ids.

        Args:
            earlier: The catalogue of the model that the run starts from.
            parameter: A name from `shared_layout`.
        """
        own = self.catalogue
        if parameter in self.by_skill:
            return earlier_rows(own.skill_index, earlier.skill_index), earlier.skill_rows
        if parameter in self.by_problem:
            return earlier_rows(own.problem_index, earlier.problem_index), earlier.problem_rows
        return None

    def needed_statistics(self) -> Sequence[Statistic]:
        """The statistics that the federation must sum for this model before training."""
        return ()

    def kept_statistics(self, cohort: Cohort) -> Arrays:
        """The part of `statistics` that is stored with the school's own copy of the model."""
        return self.statistics

    @abstractmethod
    def examples(self, cohort: Cohort) -> Examples:
        """The cohort's answers in the form that `forward` reads. It is called once for a run."""

    @abstractmethod
    def forward(self, batch: Any) -> Tensor:
        """[P] log-odds of success, for one of the batches of `examples`."""

    def loss(self, batch: Any) -> Tensor:
        """The mean loss over the batch's predictions."""
        return nn.functional.binary_cross_entropy_with_logits(self(batch), batch.labels)

    def tracker(self) -> Tracker:
        """Return a tracker, which keeps predictions up to date with a school's answers.

        The default one tracks each student independently, with `observe` and `chances`.
        """
        return PerStudentTracker(self)

    def observe(self, state: Any, records: Records) -> Any:
        """Return one student's state after the answers in `records`.

        The cost does not grow with the length of the student's earlier history. A model that has
        its own `tracker` needs neither this method nor `chances`.

        Args:
            state: The student's state before these answers, or None for a new student. It is not
                changed.
            records: Answers of that student only.
        """
        raise NotImplementedError

    def chances(self, state: Any, questions: EncodedQuestions, *, time: float = np.nan) -> Array:
        """Return the chance of success on each of `questions`, if it were the student's next.

        Args:
            state: What `observe` returned, or None for a new student.
            questions: The questions to predict.
            time: When the student would answer, in seconds since the epoch, or NaN if unknown.
        """
        raise NotImplementedError

    def batch_size(self, examples: int, steps: int) -> int:
        """Return the batch size that divides this many `examples` into about `steps` batches.

        It is raised to `SMALLEST_BATCH`, because larger batches cost far less for each example, and
        then capped at the run's `batch_size`.
        """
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
        """The parameters, by name, of the given number of layers nearest to the output."""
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
        """A parameter from which to read the device. It moves when the model does.

        It is cached because finding it takes longer than making a tensor does.
        """
        return next(self.parameters())


class PerStudentTracker(Tracker):
    """Tracks each student independently, through the model's `observe` and `chances`.

    A student's answers are queued until that student's chances are asked for.
    """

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

    def chances(self, students: Sequence[str], questions: EncodedQuestions, times: Array) -> Array:
        chances = np.empty((len(students), len(questions)))
        for row, student, time in zip(chances, students, times, strict=True):
            for records in self._waiting.pop(student, ()):
                self._states[student] = self._model.observe(self._states.get(student), records)
            row[:] = self._model.chances(self._states.get(student), questions, time=time)
        return chances

    def replay(self, records: Records, wanted: Array) -> Array:
        """Score the students as held-out examples where possible, and the rest answer by answer.

        Both ways give the same chances, and the first is far faster.
        """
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
