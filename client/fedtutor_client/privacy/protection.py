"""What stands between a site's exact work and its mask. A gate and a simulation both run this."""

import hmac
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from fedtutor_client.data.split import Role
from fedtutor_client.folder.changes import digest
from fedtutor_client.privacy.blurring import Blur
from fedtutor_client.statistics.contract import tables_of
from fedtutor_client.training.learner import Contribution, Learner
from fedtutor_client.training.site import Site
from fedtutor_common.aggregation.noise import ALONE, Sharing
from fedtutor_common.aggregation.scores import TallyNoise
from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.protocol.arrays import zeros
from fedtutor_common.protocol.messages import (
    Breakdown,
    Census,
    Count,
    Declaration,
    Declare,
    Figure,
    Finish,
    Setup,
    Sift,
    SiteReport,
    Task,
)

if TYPE_CHECKING:
    from fedtutor_client.privacy.budget import Budget


class Protection:
    def __init__(self, site: Site, secret: bytes) -> None:
        """All noise that has to be the same when a sum is repeated is drawn from `secret`."""
        self._site, self._secret = site, secret
        self.budget: Budget | None = None
        site.store.secret = hmac.digest(secret, b"training", "sha256").hex()

    def spend_from(self, budget: "Budget | None") -> None:
        """Turn differential privacy on or off."""
        learner: Callable[..., Learner] = Learner
        if budget:
            # Its accountant takes seconds to import.
            from fedtutor_client.privacy.private_learner import PrivateLearner

            learner = partial(PrivateLearner, budget=budget, secret=self._secret)
        self.budget = budget
        self._site.learn_with(learner)

    def declare(self, request: Declare) -> Declaration:
        if budget := self.budget:
            budget.admit(request.run)
            nothing = self._site.declare(request.model_copy(update={"ids": False}))
            attempts, split = self._site.data_of(request.run)
            training = int((split.of_students(attempts.ids("student")) == Role.TRAIN).sum())
            pledge = budget.pledge(request.run, request.settings, training)
            return nothing.model_copy(update={"pledge": pledge})
        if not request.settings.noised:
            return self._site.declare(request)
        if request.ids and not request.sieves:
            raise SiteError(Fault.NOISE_REQUIRED)
        declaration = self._site.declare(request)
        attempts, split = self._site.data_of(request.run)
        answers = f"stamp {digest(attempts)} {split.digest} {split.fold}".encode()
        stamp = hmac.digest(self._secret, answers, "sha256")[:16].hex()
        return declaration.model_copy(update={"stamp": stamp})

    def contribute(self, setup: Setup, task: Task, sharing: Sharing) -> Contribution:
        budget, pledged = self.budget, setup.shared_noise.sites if setup.shared_noise else ()
        if budget is None and self._site.name in pledged:  # The others rely on its part.
            raise SiteError(Fault.BAD_POLICY, "The privacy budget was turned off during a run.")
        if budget and isinstance(task, Sift | Census):
            part = Contribution(zeros(task.layout(setup)), SiteReport())
            if isinstance(task, Sift) or not setup.edition:
                return part
            part = replace(part, arrays=zeros(Count().layout(setup)))
        else:
            if budget:
                budget.sharing = sharing
            part = self._site.contribute(setup, task)
        if isinstance(task, Sift) or not setup.settings.noised or (budget and not setup.edition):
            return part

        # Beside schools without a budget, one that has a budget adds its part for their sake.
        blur = Blur(self._secret, setup, sharing, sharing.share() if setup.edition else 1)
        tables = tables_of(self._site.learner_for(setup).model.needed_statistics())
        report = SiteReport(seconds=part.report.seconds, personalised=part.report.personalised)
        if isinstance(task, Finish):
            own, exact = Blur(self._secret, setup, ALONE, 1), part.report.quality
            quality = Breakdown(
                all_attempts=_figure(own, "tally", part, exact.all_attempts),
                first_attempts=_figure(own, "first_attempts", part, exact.first_attempts),
            )
            report = report.model_copy(update={"quality": quality})
        return replace(part, arrays=blur.part(task, part.arrays, tables), report=report)


def _figure(blur: Blur, name: str, part: Contribution, exact: Figure | None) -> Figure | None:
    """A site's own score leaves without a mask, so it gets the whole noise, drawn for it alone."""
    kind = TallyNoise.at_the_end()
    metrics = kind.measure(blur.tally(f"own {name}", part.arrays[name], kind))
    return Figure(metrics=metrics, students=exact.students) if metrics and exact else None
