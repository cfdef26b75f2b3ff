"""Protects a site's part of a sum before it is masked. A gate and a simulation both run this.

A run has one of three forms of protection: none, the defaults, or a privacy budget.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.split import Role
from fedtutor_client.data.table import Attempts
from fedtutor_client.folder.changes import DataWarning
from fedtutor_client.privacy.arrivals import AnswerArrivals
from fedtutor_client.privacy.audit import Noise
from fedtutor_client.privacy.default_trainer import DefaultTrainer
from fedtutor_client.privacy.ledger_contribution import LedgerContribution
from fedtutor_client.privacy.protected_scores import FEWEST_ANSWERS_TO_SCORE, with_protected_scores
from fedtutor_client.privacy.sent_answers import AnswerHashes, SentAnswers
from fedtutor_client.training.local_trainer import Contribution, LocalTrainer
from fedtutor_client.training.own_ids import with_own_rows
from fedtutor_client.training.site import Site
from fedtutor_common.aggregation import noise
from fedtutor_common.aggregation.noise import NoiseSharing
from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.protocol.arrays import zeros
from fedtutor_common.protocol.messages import (
    ENOUGH_HELD_OUT_ANSWERS,
    MOST_HELD_OUT_COUNTED,
    CountHeldOut,
    CountNewStudents,
    CountStatistics,
    DeclareIds,
    FindCommonIds,
    IdDeclaration,
    ScoringTask,
    Setup,
    SiteReport,
    Sync,
    Task,
)
from fedtutor_common.scoring.fairness import GROUP_NOISE
from fedtutor_common.settings.run import RunSettings

if TYPE_CHECKING:
    from fedtutor_client.privacy.budget import Budget

PROGRAM_NOISE = 3.0
"""On a school's number of programs, and of those that do not parse."""


@dataclass(frozen=True)
class Protection:
    """No protection, for an exact run. The other two forms are its subclasses."""

    site: Site
    arrivals: AnswerArrivals
    """With the school's log of syncs, and the secret that it draws its noise from."""
    was_unmasked: Callable[[str], bool]
    order: str
    """The secret that seeds the order of training, together with the run's seed."""
    sends_evidence: bool
    """Whether the school's policy lets its answers go into the ledger."""

    def admitted(self, attempts: Attempts) -> tuple[Attempts, DataWarning | None]:
        """The school's answers that a run may use, and what is wrong with any of the others."""
        self.arrivals.note(attempts)
        return attempts, None

    def trainer(self, *arguments: Any) -> LocalTrainer:
        return LocalTrainer(*arguments)

    def declare(self, request: DeclareIds) -> IdDeclaration:
        return self.site.declare(request)

    def contribute(self, setup: Setup, task: Task, sharing: NoiseSharing) -> Contribution:
        """The site's protected part of a sum.

        Args:
            setup: The run's.
            task: What the coordinator asked for.
            sharing: The sites that share the sum's noise.
        """
        if isinstance(task, FindCommonIds):  # An exact run names every id.
            raise SiteError(Fault.BAD_MESSAGE)
        return self.site.contribute(setup, task)

    def noise_on(self, task: Task) -> Noise:
        """The noise that the site's part of `task` has, for the audit log."""
        return Noise.NONE

    def _synced(
        self, setup: Setup, task: CountNewStudents | Sync, share: float, *, sends: bool
    ) -> Contribution:
        """The school's part of a sync. If `sends` is false, it is only the school's share of the
        noise."""
        model = (trainer := self.site.trainer_for(setup)).model

        def answers() -> tuple[Cohort, AnswerHashes]:
            cohort = replace(trainer.cohort, counted=(False,) * len(setup.counts))
            return cohort, AnswerHashes.of(self.site.data_of(setup.run)[0])

        # Only what is public may go into a later stage, and not the school's own exact counts.
        room = {name: np.zeros(table.shape) for name, table in model.statistics.items()}
        contribution = LedgerContribution(
            setup,
            model.needed_statistics(),
            with_own_rows(setup.statistics, room),
            answers if sends else None,
            self._sent(setup),
            self.secret,
            share,
        )
        return Contribution(contribution.part(task), SiteReport())

    @property
    def secret(self) -> bytes:
        return self.arrivals.secret

    def _sent(self, setup: Setup) -> SentAnswers:
        own = [sync for sync in setup.syncs if self.site.name in sync.members]
        return SentAnswers(self.arrivals.sync_log, own, self.was_unmasked)

    def _with_noised_groups(self, part: Contribution, setup: Setup, share: float) -> Contribution:
        if (table := part.arrays.get("groups")) is None:
            return part
        seed = noise.seed_for(self.secret, setup.run, "groups", share)
        table = table + GROUP_NOISE * math.sqrt(share) * noise.gaussian(*table.shape, seed=seed)
        return replace(part, arrays=part.arrays | {"groups": table})


class DefaultProtection(Protection):
    """Counts go through the ledger, weights that few students use are not sent, and scores are
    noised."""

    def admitted(self, attempts: Attempts) -> tuple[Attempts, DataWarning | None]:
        return self.arrivals.admitted(attempts)

    def trainer(self, *arguments: Any) -> LocalTrainer:
        return DefaultTrainer(*arguments, sent=self._sent(arguments[2]), order=self.order)

    def declare(self, request: DeclareIds) -> IdDeclaration:
        if request.ids and not request.filters:
            raise SiteError(Fault.NOISE_REQUIRED)
        return self.site.declare(request).model_copy(update={"protection": "default"})

    def contribute(self, setup: Setup, task: Task, sharing: NoiseSharing) -> Contribution:
        if setup.shared_noise and self.site.name in setup.shared_noise.sites:
            raise SiteError(Fault.BAD_POLICY, "The privacy budget was turned off during a run.")
        match task:
            case CountNewStudents() | Sync():
                with self.site.working(setup):
                    return self._synced(setup, task, sharing.share(), sends=self.sends_evidence)
            case CountStatistics():
                return Contribution(zeros(task.layout(setup)), SiteReport())
            case CountHeldOut():
                with self.site.working(setup):
                    return self._held_out_counts(setup)
            case ScoringTask():
                return self._scored(setup, task, self.site.contribute(setup, task), sharing)
        return self.site.contribute(setup, task)

    def noise_on(self, task: Task) -> Noise:
        return Noise.NONE if isinstance(task, FindCommonIds | CountHeldOut) else Noise.DEFAULT

    def _held_out_counts(self, setup: Setup) -> Contribution:
        examples, heads = self.site.trainer_for(setup).examples, {}
        for name, role in ("validation", Role.VALIDATION), ("test", Role.TEST):
            is_scored = examples.size(role) >= FEWEST_ANSWERS_TO_SCORE
            heads[name] = is_scored * min(len(examples.students(role)), MOST_HELD_OUT_COUNTED)
            heads[f"{name} answers"] = is_scored * min(examples.size(role), ENOUGH_HELD_OUT_ANSWERS)
        return Contribution({name: np.array(count) for name, count in heads.items()}, SiteReport())

    def _scored(
        self, setup: Setup, task: ScoringTask, part: Contribution, sharing: NoiseSharing
    ) -> Contribution:
        seed, frame = (
            noise.seed_for(self.secret, setup.run, "scores"),
            self.site.trainer_for(setup).frame,
        )
        part = with_protected_scores(part, task, frame, seed)
        if (programs := part.arrays.get("programs")) is not None and programs.any():
            draws = noise.gaussian(len(programs), seed=noise.seed_for(seed, "programs"))
            part = replace(
                part, arrays=part.arrays | {"programs": programs + PROGRAM_NOISE * draws}
            )
        return self._with_noised_groups(part, setup, sharing.share())


@dataclass(frozen=True)
class BudgetedProtection(Protection):
    """Differential privacy for each student's whole record."""

    budget: "Budget"

    def trainer(self, *arguments: Any) -> LocalTrainer:
        # Its accountant takes seconds to import.
        from fedtutor_client.privacy.private_trainer import PrivateTrainer

        return PrivateTrainer(*arguments, budget=self.budget, secret=self.secret)

    def declare(self, request: DeclareIds) -> IdDeclaration:
        self.budget.admit(request.run)
        nothing = self.site.declare(request.model_copy(update={"ids": False}))
        attempts, split = self.site.data_of(request.run)
        training = int((split.of_students(attempts.ids("student")) == Role.TRAIN).sum())
        noise_requirement = self.budget.noise_requirement(request.run, request.settings, training)
        return nothing.model_copy(
            update={"noise_requirement": noise_requirement, "protection": "budget"}
        )

    def contribute(self, setup: Setup, task: Task, sharing: NoiseSharing) -> Contribution:
        """Beside schools without a budget, it adds its part of their noise."""
        if isinstance(task, FindCommonIds | CountHeldOut):
            return Contribution(zeros(task.layout(setup)), SiteReport())
        if isinstance(task, CountNewStudents | Sync):
            with self.site.working(setup):
                return self._synced(setup, task, sharing.share(), sends=False)
        self.budget.sharing = sharing
        part = self.site.contribute(setup, task)
        beside_others = "default" in setup.protections
        return self._with_noised_groups(part, setup, sharing.share() * beside_others)

    def noise_on(self, task: Task) -> Noise:
        return Noise.BUDGET


class ProtectionChooser:
    """Chooses the protection for each run of one site, and gives the site the matching trainer."""

    def __init__(
        self,
        site: Site,
        arrivals: AnswerArrivals,
        was_unmasked: Callable[[str], bool],
        *,
        order: str = "",
    ) -> None:
        self._given, self.sends_evidence = (site, arrivals, was_unmasked, order), True
        self.spend_from(None)

    def spend_from(self, budget: "Budget | None") -> None:
        """Turn differential privacy on or off."""

        def trainer(name: str, attempts: object, setup: Setup, *others: Any) -> LocalTrainer:
            return self.of(setup.settings).trainer(name, attempts, setup, *others)

        self.budget = budget
        self._given[0].use_trainer(trainer)

    def of(self, settings: RunSettings) -> Protection:
        given = *self._given, self.sends_evidence
        if self.budget:
            return BudgetedProtection(*given, self.budget)
        return DefaultProtection(*given) if settings.noised else Protection(*given)
