"""A site's work under DP-SGD (Abadi et al., 2016), with one student as one record.

Three things are computed from the data, each a sum over students of a bounded part, plus Gaussian
noise: the number of students, a few tables of counts, and gradients. A student's part depends only
on their own answers and on what the coordinator sent. All else is zero, or follows from these.

With shared noise, the school adds only its part of the noise, and the masked sum has the whole.
"""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.split import Role
from fedtutor_client.data.table import Attempts
from fedtutor_client.privacy.budget import Budget, DpWorkload, NoisePlan
from fedtutor_client.statistics.contract import in_stage, tables_of
from fedtutor_client.training.local_trainer import Contribution, LocalTrainer
from fedtutor_common.aggregation import noise
from fedtutor_common.aggregation.statistics import Bound
from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.protocol.arrays import Array, size_of, unflatten, zeros
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.messages import (
    Compare,
    CountStatistics,
    Finish,
    SiteReport,
    Train,
    Validate,
)
from fedtutor_common.settings.plugins import strategy_for

log = logging.getLogger(__name__)


class PrivateTrainer(LocalTrainer):
    def __init__(self, *arguments: Any, budget: Budget, secret: bytes) -> None:
        super().__init__(*arguments)
        if self.model.spec.privacy is None:
            raise SiteError(Fault.PRIVACY_UNSUPPORTED)
        self._budget, self._recipe, self._secret = budget, self.model.spec.privacy, secret
        asked = self.setup.shared_noise
        self._shared = asked if asked and self.site in asked.sites else None
        self._exact_cohort, uncounted = self.cohort, (False,) * len(self.cohort.counted)
        self.cohort = replace(self.cohort, counted=uncounted, isolated=True)
        self._tensors = [self.model.get_parameter(name) for name in self.setup.blueprint.weights]
        self._paid_for: set[str] = set()

    def count(self) -> Contribution:
        """A sum that is repeated gets the same noise, which costs nothing more."""
        arrays, even, share = (
            zeros(CountStatistics().layout(self.setup)),
            self._plan.count,
            self._share,
        )
        tables = tables_of(self.model.needed_statistics())
        arrays |= {name: np.array(tables[name].guess) for name in arrays if tables[name].guess}
        weights = [table.bound.weight for table in tables.values() if table.bound]
        for name, bound, exact in self._bounded(len(self.setup.counts)):
            release = even._replace(noise=even.noise * math.sqrt(np.mean(weights) / bound.weight))
            if name not in self._paid_for:
                self._budget.spend(self.setup.run, release)
                self._paid_for.add(name)
            spread = release.noise * bound.norm
            # Only an erasure changes a run's answers, so the number of students is in the seed.
            asked = self.setup.digest, name, spread, share, len(self.cohort.records.students)
            draws = noise.gaussian(*exact.shape, seed=noise.seed_for(self._secret, *asked))
            noised = exact + spread * math.sqrt(share) * draws
            arrays[name] = bound.rebuilt(noised, spread * share)
        return Contribution(arrays, SiteReport())

    def validate(self, task: Validate) -> Contribution:
        return Contribution(zeros(task.layout(self.setup)), SiteReport())

    def compare(self, task: Compare) -> Contribution:
        return Contribution(zeros(task.layout(self.setup)), SiteReport())

    def finish(self, task: Finish) -> Contribution:
        self.keep(task.weights, task.round)
        return Contribution(zeros(task.layout(self.setup)), SiteReport())

    def keep(self, weights: Array, round_number: int) -> bool:
        """Store the school's own model. An overflow is not reported, since a coordinator could
        choose weights that overflow on just one student."""
        isolated, stages = self.cohort, np.flatnonzero(self._exact_cohort.counted).tolist()
        try:
            # Nothing of this leaves, so the school's own copy may learn from all of its answers.
            sent = {n: b.rebuilt(a, 0) for stage in stages for n, b, a in self._bounded(stage)}
            self._use(replace(isolated, isolated=False, bounded_part=sent))
            return super().keep(weights, round_number)
        except SiteError as error:
            if error.fault != Fault.NOT_FINITE:
                raise
            log.warning("The model of run %s is not finite here, and was not kept.", self.setup.run)
            return False
        finally:
            self._use(isolated)

    def train(self, task: Train) -> Contribution:
        """With shared noise there is one step, and the update is linear in the noised sum."""
        settings, recipe, release = self.setup.settings, self._recipe, self._plan.round
        self.load(task.weights)
        students, estimate = self.examples.students(Role.TRAIN), self._students
        self._budget.spend(self.setup.run, release)

        batch, spread = release.rate * estimate, release.noise * recipe.clip
        wander = spread / batch * math.sqrt(settings.last_round * release.times)
        strategy = strategy_for(settings)
        wander *= strategy.amplification
        rate = min(recipe.learning_rate, recipe.drift / wander)
        rate *= 1 - (task.round - 1) / settings.last_round
        change = np.zeros(len(task.weights))
        for _ in range(release.times):
            self.load(task.weights + change)
            total = spread * math.sqrt(self._share) * noise.gaussian(len(change))
            for student in students[noise.uniform(len(students)) < release.rate]:
                total += self.gradient(student)
            gradient = total / batch
            # These steps are large, so the strategy may at most undo the drift so far.
            pull = rate * (strategy.site_step(gradient, change) - gradient)
            change -= rate * gradient + pull.clip(-abs(change), abs(change))
        examples = estimate / len(self._shared.sites) if self._shared else estimate
        arrays = {"examples": np.array(examples), "update": estimate * change}
        return Contribution(zeros(task.layout(self.setup)) | arrays, SiteReport())

    def load(self, weights: Array) -> None:
        """Load the shared weights. Local tensors stay untrained and dropout is off, since either
        could make one student's gradient depend on another's."""
        if len(weights) != size_of(self.setup.blueprint.weights):
            raise SiteError(Fault.TENSOR_NOT_SHARED)
        self.model.load_arrays(self._untrained | unflatten(weights, self.setup.blueprint.weights))
        self.model.eval()

    def gradient(self, student: int) -> Array:
        """The clipped gradient of one student's loss."""
        batches = list(self.examples.batches(Role.TRAIN, students=np.array([student])))
        weight = max(sum(len(batch.labels) for batch in batches), self._recipe.full_weight)
        with torch.backends.cudnn.flags(enabled=False):  # cuDNN has no gradients outside training.
            losses = [self.model.loss(batch) * (len(batch.labels) / weight) for batch in batches]
            parts = torch.autograd.grad(losses, self._tensors, materialize_grads=True)
        flat = torch.cat([part.reshape(-1) for part in parts]).numpy(force=True)
        return noise.clipped(flat, self._recipe.clip)

    def _own_catalogue(self, attempts: Attempts) -> Catalogue:
        """Rows for the school's own ids would make one student's gradient depend on the others."""
        return self.setup.catalogue

    def _use(self, cohort: Cohort) -> None:
        self.cohort = cohort
        vars(self).pop("examples", None)

    def _bounded(self, stage: int) -> Iterator[tuple[str, Bound, Array]]:
        """Each table that has a bound, with the sum of the students' bounded parts."""
        for statistic in in_stage(self.model.needed_statistics(), stage):
            tables = statistic.tables()
            bounds = {name: table.bound for name, table in tables.items() if table.bound}
            totals = {n: np.zeros((tables[n].shape[0], len(b.measure))) for n, b in bounds.items()}
            for student in range(len(self.cohort.records.students)) if bounds else ():
                own = statistic.part_of(student, self.cohort, self.model.statistics)
                for name, bound in bounds.items():
                    rows = np.flatnonzero(own[name].any(1))
                    totals[name][rows] += bound.bounded(own[name][rows])
            yield from ((name, bound, totals[name]) for name, bound in bounds.items())

    @cached_property
    def _plan(self) -> NoisePlan:
        work = DpWorkload.of(self.model, shared=self._shared is not None)
        own = self._budget.plan(self.setup.run, work)
        return work.plan(max(own.scale, self._shared.scale)) if self._shared else own

    @property
    def _share(self) -> float:
        """The share of the noise's variance that this school adds. It is 1 if the shared noise
        is too weak for its budget."""
        if self._shared is None or self._shared.scale < self._plan.scale:
            return 1
        colluders = self._budget.colluders(self._shared)
        return self._budget.sharing.share(colluders=colluders, among=self._shared.sites)

    @cached_property
    def _students(self) -> float:
        """How many train, roughly: here or, with shared noise, at all the schools that share it.

        It sets the size of a step, and the weight of the update.
        """
        release = self._plan.headcount
        if self._shared:
            return max(self._shared.students, release.noise * math.sqrt(len(self._shared.sites)))
        self._budget.spend(self.setup.run, release)
        noised = len(self.examples.students(Role.TRAIN)) + release.noise * noise.gaussian(1)[0]
        return max(float(noised), release.noise)
