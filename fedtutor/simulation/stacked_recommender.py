"""Many small sites of `recommender`, trained as one tensor program.

Each parameter gets a leading axis of sites, and `torch.func.vmap` runs the model's own loss along
it. Every site sees the batches, and takes the steps, that `LocalTrainer` would give it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from fedtutor.simulation.in_process import totals_on_test_data
from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.records import NONE, EncodedQuestions, Records, encode
from fedtutor_client.data.split import Role, Split
from fedtutor_client.data.table import Attempts
from fedtutor_client.models.building import build
from fedtutor_client.models.recommender import PairBatch, PairExamples, Recommender
from fedtutor_client.scoring.predictions import Predictions, predict
from fedtutor_client.statistics.contract import count_stage
from fedtutor_client.training.local_trainer import TRAINING, site_rng
from fedtutor_client.training.loop import Optimizer
from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.protocol.arrays import Array, size_of, unflatten
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.messages import (
    CountStatistics,
    Finish,
    Setup,
    SiteReport,
    Task,
    Train,
    Validate,
)
from fedtutor_common.scoring.metrics import TALLY_SIZE, tally
from fedtutor_common.settings.plugins import strategy_for
from fedtutor_server.aggregation.backend import SumResult

STUDENTS = "students.weight"
WEIGHTS_AT_ONCE = {"cpu": 2**19, "cuda": 2**25}
"""Sites train in groups with about this many weights, which bounds the memory."""


class RecommenderStack:
    """The `Stack` that the model's specification names."""

    def __init__(
        self, data: Mapping[str, Attempts], catalogue: Catalogue, split: Split, device: str
    ) -> None:
        self._data, self._split, self._device = data, split, device
        self._records = _end_to_end([encode(each, catalogue, site) for site, each in data.items()])
        self._stacked: tuple[Setup, StackedSites] | None = None

    def add_up(self, sites: Sequence[str], setup: Setup, task: Task) -> SumResult:
        if isinstance(task, CountStatistics):
            # Counts add up over students, so those of the pooled table are the sites' sum.
            model, cohort = self._model(setup)
            needed, stage = model.needed_statistics(), len(setup.counts)
            tables = count_stage(needed, stage, cohort, setup.statistics)
            return SumResult(tables, dict.fromkeys(sites, SiteReport()))
        if self._stacked is None or self._stacked[0] is not setup:
            model, cohort = self._model(setup)
            starts = np.cumsum([0, *(len(each.ids("student")) for each in self._data.values())])
            self._stacked = (
                setup,
                StackedSites(model, model.examples(cohort), [*self._data], starts),
            )
        if isinstance(task, Finish):
            self._stacked[1].start_from(task.weights, task.round)
            return totals_on_test_data(self._data, self.test_predictions())
        assert isinstance(task, Train | Validate)
        return self._stacked[1].answer(sites, task)

    def test_predictions(self) -> dict[str, Predictions]:
        assert self._stacked
        scored = self._stacked[1].predict(Role.TEST)
        starts = np.cumsum([0, *(len(attempts.frame) for attempts in self._data.values())])
        site = np.searchsorted(starts, scored.rows, side="right") - 1
        cuts = np.searchsorted(site, np.arange(1, len(self._data)))
        columns = scored.rows - starts[site], scored.chances, scored.labels
        parts = map(Predictions, *(np.split(column, cuts) for column in columns))
        return dict(zip(self._data, parts, strict=True))

    def _model(self, setup: Setup) -> tuple[Recommender, Cohort]:
        model = build(setup.settings, setup.catalogue, self._records.students).to(self._device)
        model.statistics = setup.statistics
        cohort = Cohort(self._records, self._split, (True,) * len(setup.counts))
        return cast(Recommender, model), cohort


class StackedSites:
    """Site i has students `starts[i]` to `starts[i + 1]`; student s has row s + 1 of the model."""

    anchors_students = False
    """Whether the strategy's site step applies to the students' embeddings too."""

    def __init__(
        self, model: Recommender, examples: PairExamples, sites: Sequence[str], starts: Array
    ) -> None:
        self.model, self.examples, self.sites, self.starts = model, examples, list(sites), starts
        # By position, because two sites may use one id for different students.
        examples.every = replace(examples.every, student=model.tensor(examples.student + 1))
        self.index = {site: index for index, site in enumerate(sites)}
        self.embeddings = {0: model.students.weight.detach().clone()}
        """All the students' rows, after each round that may yet be asked for."""
        self._layout = model.shared_layout()
        self._pairs = np.flatnonzero(examples.roles == Role.TRAIN)
        self._first_pair = np.searchsorted(examples.student[self._pairs], starts)
        self.sizes = np.diff(self._first_pair)
        """[sites] training pairs."""

    def answer(self, sites: Sequence[str], task: Train | Validate) -> SumResult:
        """The sum over `sites`, which are all of them if the task validates."""
        self.start_from(task.weights, task.round - 1 if isinstance(task, Train) else task.round)
        arrays = {"tally": np.zeros(TALLY_SIZE)}
        if not isinstance(task, Train) or task.validates:
            scored = self.predict(Role.VALIDATION)
            arrays["tally"] = tally(scored.chances, scored.labels)
        if isinstance(task, Train):
            chosen = np.array([self.index[site] for site in sites])
            arrays["examples"] = np.array(self.sizes[chosen].sum(), float)
            arrays["update"] = self.train(chosen, task)
        return SumResult(arrays, dict.fromkeys(sites, SiteReport()))

    @torch.no_grad()
    def start_from(self, weights: Array, round_number: int) -> None:
        self.model.load_arrays(unflatten(weights, self._layout))
        self.model.students.weight.copy_(self.embeddings[round_number])

    def predict(self, role: Role) -> Predictions:
        return predict(self.model, self.examples, role)

    def train(self, chosen: Array, task: Train) -> Array:
        """The sum of each chosen site's change in the shared weights, times its examples."""
        needed = (0, task.best_round, task.round - 1)
        self.embeddings = {number: self.embeddings[number] for number in needed}
        self.embeddings[task.round] = self.embeddings[task.round - 1].clone()

        chosen = chosen[self.sizes[chosen] > 0]
        chosen = chosen[np.argsort(-self.sizes[chosen], kind="stable")]
        device = self.model.students.weight.device.type
        at_once = max(1, WEIGHTS_AT_ONCE[device] // size_of(self._layout))
        update = np.zeros(size_of(self._layout))
        for start in range(0, len(chosen), at_once):
            update += self._train_group(chosen[start : start + at_once], task.round)
        if not (np.isfinite(update).all() and self.embeddings[task.round].isfinite().all()):
            raise SiteError(Fault.NOT_FINITE)
        return update

    def _train_group(self, group: Array, round_number: int) -> Array:
        """`group` is in falling order of size, so the sites still at work are always its first."""
        model, settings, embedding = self.model, self.model.settings, self.embeddings[round_number]
        students = self.starts[group + 1] - self.starts[group]
        places = np.arange(students.max() + 1)
        owned = (places > 0) & (places <= students[:, None])
        rows = model.tensor(np.where(owned, self.starts[group, None] + places, 0))
        shared = {name: model.get_parameter(name).detach() for name in self._layout}
        first = {name: w.expand(len(group), *w.shape) for name, w in shared.items()}
        first[STUDENTS] = embedding[rows]
        trained = {n: w.clone(memory_format=torch.contiguous_format) for n, w in first.items()}
        working = {name: nn.Parameter(weights) for name, weights in trained.items()}
        optimizer = Optimizer(working.values(), settings)
        strategy = strategy_for(settings)
        anchored = first if self.anchors_students else shared

        for pairs, shares in self._steps(group, round_number):
            _keep_first(len(pairs), optimizer)
            gradients = torch.autograd.grad(
                self._losses(working, pairs, group), list(working.values()), model.tensor(shares)
            )
            for (name, weights), gradient in zip(working.items(), gradients, strict=True):
                weights.grad = gradient.contiguous()
                if strategy.has_site_step and name in anchored:
                    drift = weights.data - first[name][: len(pairs)]
                    weights.grad = strategy.site_step(weights.grad, drift)
            optimizer.step()

        is_owned = model.tensor(owned)
        embedding[rows[is_owned]] = trained[STUDENTS][is_owned]
        sizes = model.tensor(self.sizes[group]).float()
        sums = [sizes @ trained[name].sub_(shared[name]).flatten(1) for name in shared]
        return torch.cat(sums).numpy(force=True)

    def _steps(self, group: Array, round_number: int) -> Iterator[tuple[Array, Array]]:
        """[sites at work, batch] pairs, and each one's share of its site's loss (0 is padding)."""
        settings, sizes = self.model.settings, self.sizes[group]
        width, epochs = settings.batch_size, settings.local_epochs
        batches = -(-sizes // width)
        # Within a single batch the order does not matter, so most sites need no shuffle.
        shuffled = [self._shuffled(site, round_number) for site in group[batches > 1]]
        order = np.concatenate([self._pairs, *shuffled])
        ends = len(self._pairs) + epochs * np.cumsum(sizes)
        begins = np.where(batches > 1, ends - epochs * sizes, self._first_pair[group])
        for step in range(epochs * batches[0]):
            at_work = np.count_nonzero(step < epochs * batches)
            epoch, batch = np.divmod(step, batches[:at_work])
            size = sizes[:at_work]
            start = begins[:at_work] + np.where(size > width, epoch * size + batch * width, 0)
            length = np.minimum(size - batch * width, width)[:, None]
            places = np.arange(length.max())
            shares = ((places < length) / length).astype(np.float32)
            yield order[start[:, None] + np.minimum(places, length - 1)], shares

    def _shuffled(self, site: int, round_number: int) -> Array:
        """The site's training pairs, in the order of each of its epochs."""
        settings = self.model.settings
        rng = site_rng(settings.seed, self.sites[site], round_number, TRAINING)
        rng.integers(2**63)  # `fit` spends the first number on seeding dropout.
        pairs = self._pairs[self._first_pair[site] : self._first_pair[site + 1]]
        return np.concatenate([rng.permutation(pairs) for _ in range(settings.local_epochs)])

    def _losses(self, weights: dict[str, nn.Parameter], pairs: Array, group: Array) -> Tensor:
        every, index, losses = self.examples.every, self.model.tensor(pairs), _Losses(self.model)
        student = self.examples.student[pairs] - self.starts[group[: len(pairs)], None] + 1

        def at_one_site(own: dict[str, Tensor], *columns: Tensor) -> Tensor:
            named = {f"model.{name}": tensor for name, tensor in own.items()}
            batch = PairBatch(pairs, *columns)
            result: Tensor = torch.func.functional_call(losses, named, batch, tie_weights=False)
            return result

        columns = every.labels[index], self.model.tensor(student), every.skill[index]
        result: Tensor = torch.func.vmap(at_one_site)(
            dict(weights), *columns, every.features[index]
        )
        return result


class _Losses(nn.Module):
    """`functional_call` can reach only a module's `forward`."""

    def __init__(self, model: Recommender) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: PairBatch) -> Tensor:
        return self.model.losses(batch)


def _keep_first(sites: int, optimizer: Optimizer) -> None:
    """Narrow the optimiser to views of the first sites. The others' weights stay as they are."""
    for weights in optimizer.param_groups[0]["params"]:
        if len(weights) > sites:
            weights.grad, weights.data = None, weights.data[:sites]
            state = optimizer.state.get(weights, {})
            state.update({name: moment[:sites] for name, moment in state.items() if moment.ndim})


def _end_to_end(parts: Sequence[Records]) -> Records:
    """The sites' students, one after another, with the columns that `recommender` reads."""
    sets = [part.questions.skill_sets for part in parts]
    first_set = np.cumsum([0, *map(len, sets)])
    skill_sets = np.full((first_set[-1], max(table.shape[1] for table in sets)), NONE, np.int32)
    for first, table in zip(first_set, sets, strict=False):
        skill_sets[first : first + len(table), : table.shape[1]] = table
    skill_set = [p.questions.skill_set + first for p, first in zip(parts, first_set, strict=False)]
    correct = np.concatenate([part.correct for part in parts])
    unknown, absent = (np.broadcast_to(value, len(correct)) for value in (np.nan, NONE))
    return Records(
        students=[student for part in parts for student in part.students],
        starts=np.r_[0, np.concatenate([np.diff(part.starts) for part in parts]).cumsum()],
        questions=EncodedQuestions(absent, np.concatenate(skill_set), skill_sets),
        correct=correct,
        time=unknown,
        score=unknown,
        compiled=unknown,
        program=absent,
    )
