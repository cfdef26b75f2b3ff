"""The one way out of a school. Every reply passes the policy and is written to the audit log."""

import errno
import logging
import sqlite3
import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from cryptography.hazmat.primitives.asymmetric import ec

from fedtutor_client.privacy.audit import Entry, Ledger
from fedtutor_client.privacy.disclosure import disclosed
from fedtutor_client.privacy.masked_sums import MaskedSums
from fedtutor_client.privacy.policy import Policy, Privacy
from fedtutor_client.training.learner import Learner
from fedtutor_client.training.site import Site, count_parameters
from fedtutor_common.aggregation import fixedpoint
from fedtutor_common.errors import Fault, InputError, SiteError
from fedtutor_common.protocol.arrays import Layout, flatten
from fedtutor_common.protocol.masked_sums import MaskingRequest
from fedtutor_common.protocol.messages import Count, Declare, Describe, Setup, SiteReport, Train
from fedtutor_common.protocol.wire import Contribute, Keep, Part, Refusal, Reply, ReplyBody, Request

if TYPE_CHECKING:
    from fedtutor_client.privacy.budget import Budget

log = logging.getLogger(__name__)

Noted = tuple[ReplyBody, dict[str, Any]]
"""An answer, and what the audit log says of it."""


class Gate:
    def __init__(
        self, site: Site, *, folder: Path, key: ec.EllipticCurvePrivateKey, coordinator: str
    ) -> None:
        Policy.load(folder)  # Report a mistake in it now, not at the first request.
        self._site, self._folder, self._coordinator = site, folder, coordinator
        self._ledger = Ledger(folder)
        self._sums = MaskedSums(site.name, key, self._ledger)
        self._setups: dict[str, tuple[Setup, int]] = {}
        """The latest set-up by its digest, with the size of its model."""
        self._privacy: Privacy | None = None
        self._budget: Budget | None = None

    def handle(self, request: bytes) -> bytes:
        """Never raises. A failure leaves as a fixed code, as its text might quote a record."""
        run = None
        try:
            asked = Request.from_bytes(request)
            run = self._run_of(asked)
            return self._send(*self._answer(asked, self._policy()))
        except Exception as error:
            refusal = Refusal(fault=_fault_of(error))
            unforeseen = refusal.fault == Fault.INTERNAL
            level = logging.DEBUG if refusal.fault == Fault.NEEDS_SETUP else logging.WARNING
            log.log(level, "Refused a request (%s): %s", refusal.fault, error, exc_info=unforeseen)
        try:
            return self._send(refusal, {"run": run, "subject": refusal.fault.value})
        except (OSError, sqlite3.Error):
            log.exception("The audit log cannot be written, so only refusals leave.")
            return Reply(body=refusal).to_bytes()

    def _release(self, request: Contribute, setup: Setup, policy: Policy) -> Noted:
        """All that is computed from students' answers leaves through here."""
        task, masker = request.task, self._sums.masker_for(request, setup)
        masked = masker is not None
        if not masked and not policy.allow_unmasked:
            raise SiteError(Fault.MASKING_REQUIRED)

        part = self._site.contribute(setup, task)
        learner, arrays = self._site.learner_for(setup), part.arrays
        report = disclosed(part, learner, min_group=policy.min_group)
        if budget := self._budget:  # The seconds of work would show the number of answers.
            report = SiteReport(epsilon_spent=budget.spent(), epsilon_limit=budget.limit)
        elif not masked:
            if len(learner.cohort.records.students) < policy.min_group:
                raise SiteError(Fault.GROUP_TOO_SMALL)
            # Without a mask, a tally shows as much as a figure, so it is withheld when that is.
            quality = report.quality
            shown = {"tally": quality.all_attempts, "first_attempts": quality.first_attempts}
            arrays = {n: a if shown.get(n, True) else np.zeros_like(a) for n, a in arrays.items()}

        vector = fixedpoint.encode(flatten(arrays, task.layout(setup)))
        if masker:
            vector = masker.mask(vector)
        return Part(vector=vector, report=report), {
            "run": setup.run,
            "subject": task.names(setup)[0],
            "protection": ("masked" if masked else "unmasked") + (", noised" if budget else ""),
            "tensors": _tensors(request, setup),
            "figures": report,
        }

    def _send(self, answer: ReplyBody, notes: dict[str, Any]) -> bytes:
        reply = Reply(body=answer).to_bytes()
        self._ledger.record(
            Entry(
                time=time.time(), to=self._coordinator, kind=answer.kind, bytes=len(reply), **notes
            )
        )
        return reply

    def _answer(self, request: Request, policy: Policy) -> Noted:
        match body := request.body:
            case Declare():
                policy.admit(body.settings)
                if self._budget:
                    self._budget.admit(body.run)
                    body = body.model_copy(update={"ids": False})
                declaration = self._site.declare(body)
                ids = declaration.catalogue
                return declaration, {
                    "run": body.run,
                    "subject": f"{len(ids.skills)} skill ids and {len(ids.problems)} problem ids",
                    "protection": "unmasked",
                }
            case Describe():
                policy.admit(body.settings)
                count_parameters(body.settings, body.catalogue, limit=policy.limits.parameters)
                return self._site.describe(body), {"run": body.run, "subject": "untrained model"}
            case Contribute():
                return self._release(body, self._admitted(body, request.setup, policy), policy)
            case Keep():
                setup = self._admitted(body, request.setup, policy)
                return self._site.receive(setup, body.model), {"run": setup.run}
            case _:
                return self._sums.answer(body, policy)

    def _run_of(self, request: Request) -> str | None:
        match body := request.body:
            case Declare() | Describe():
                return body.run
            case Contribute() | Keep() if body.setup in self._setups:
                return self._setups[body.setup][0].run
            case _ if isinstance(body, MaskingRequest):
                return self._sums.run_of(body)
        return request.setup.run if request.setup else None

    def _policy(self) -> Policy:
        """As the file is now, with the site set to learn as it says."""
        try:
            policy = Policy.load(self._folder)
        except InputError as error:
            raise SiteError(Fault.BAD_POLICY, str(error)) from None
        if policy.privacy != self._privacy:
            from fedtutor_client.privacy.budget import Budget
            from fedtutor_client.privacy.private_learner import PrivateLearner

            budget = Budget(self._ledger, policy.privacy) if policy.privacy else None
            self._site.learn_with(partial(PrivateLearner, budget=budget) if budget else Learner)
            self._privacy, self._budget = policy.privacy, budget
        return policy

    def _admitted(self, request: Contribute | Keep, sent: Setup | None, policy: Policy) -> Setup:
        if sent:
            policy.admit(sent.settings)  # Counting builds the model, which runs its code.
            size = count_parameters(sent.settings, sent.catalogue, limit=policy.limits.parameters)
            self._setups = {request.setup: (sent, size)}
        if request.setup not in self._setups:
            raise SiteError(Fault.NEEDS_SETUP)
        setup, parameters = self._setups[request.setup]
        policy.admit(setup.settings)
        step = request.task if isinstance(request, Contribute) else request.model
        if isinstance(step, Count):
            if len(setup.counts) == len(setup.blueprint.counts):
                raise SiteError(Fault.TENSOR_NOT_SHARED)
        elif step.round > setup.settings.last_round:
            raise SiteError(Fault.TOO_MUCH_WORK)
        if parameters > policy.limits.parameters:
            raise SiteError(Fault.TOO_MUCH_WORK)
        return setup


def _tensors(request: Contribute, setup: Setup) -> Layout:
    """The task's layout, with an update given as the tensors that it is made of."""
    layout = request.task.layout(setup)
    if not isinstance(request.task, Train):
        return layout
    update = {f"update/{name}": shape for name, shape in setup.blueprint.weights.items()}
    return update | {name: shape for name, shape in layout.items() if name != "update"}


def _fault_of(error: Exception) -> Fault:
    if isinstance(error, SiteError):
        return error.fault
    if isinstance(error, InputError):
        return Fault.BAD_DATA
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Fault.DISK_FULL
    if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
        return Fault.DISK_FULL
    return Fault.INTERNAL
