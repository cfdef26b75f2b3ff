"""The one way out of a school. Every reply passes the policy and is written to the audit log."""

import errno
import hmac
import logging
import sqlite3
import time
from pathlib import Path

import numpy as np
from cryptography.hazmat.primitives.asymmetric import ec

from fedtutor_client.estimation.ledger_evidence import LedgerEvidence
from fedtutor_client.models.building import upgraded_to_installed_version
from fedtutor_client.privacy.arrivals import AnswerArrivals
from fedtutor_client.privacy.audit import AuditEntry, AuditFields, AuditLog, Noise, ProtectionLabel
from fedtutor_client.privacy.disclosure import disclosed
from fedtutor_client.privacy.masked_sums import MaskedSumParticipant
from fedtutor_client.privacy.policy import Policy, Privacy
from fedtutor_client.privacy.protection import Protection, ProtectionChooser
from fedtutor_client.privacy.school_sync import SchoolSync
from fedtutor_client.privacy.sync_log import SyncLog
from fedtutor_client.training.live_site import LiveSite
from fedtutor_client.training.site import count_parameters
from fedtutor_common.aggregation import fixedpoint, noise
from fedtutor_common.aggregation.noise import ALONE, NoiseSharing
from fedtutor_common.errors import Fault, InputError, SiteError
from fedtutor_common.protocol.arrays import Arrays, Layout, flatten
from fedtutor_common.protocol.between_runs import (
    AskForNewAnswers,
    CheckData,
    DataChecked,
    DeliverModel,
    ModelReceipt,
    NewAnswersReply,
)
from fedtutor_common.protocol.masked_sums import MaskingRequest
from fedtutor_common.protocol.messages import (
    BuildInitialModel,
    Compare,
    CountHeldOut,
    CountNewStudents,
    CountStatistics,
    DeclareIds,
    FindCommonIds,
    IdDeclaration,
    Setup,
    SiteReport,
    Sync,
    Task,
    Train,
)
from fedtutor_common.protocol.modelfile import ModelFile, SharedModel
from fedtutor_common.protocol.syncs import DeclareCommonIds, OpenSync, Publish
from fedtutor_common.protocol.wire import (
    Contribute,
    ReplyBody,
    ReplyEnvelope,
    RequestEnvelope,
    SiteRefusal,
    SumPart,
)
from fedtutor_common.scoring.verdicts import Decision
from fedtutor_common.settings.run import RunSettings

log = logging.getLogger(__name__)

AuditedReply = tuple[ReplyBody, AuditFields]


def noise_secret(key: ec.EllipticCurvePrivateKey) -> bytes:
    """The secret that seeds a site's noise. It is derived from the site's key, so a backup has
    it."""
    number = key.private_numbers().private_value.to_bytes(66)
    return hmac.digest(number, b"fedtutor noise", "sha256")


def shuffle_secret(key: ec.EllipticCurvePrivateKey) -> str:
    """The secret that seeds the order in which a site trains on its examples."""
    return noise.seed_for(noise_secret(key), "training").hex()


class Gate:
    """Answers the coordinator's requests, within the school's policy.

    Args:
        site: Does the work on the school's answers.
        folder: The site's folder, which has its policy and its logs.
        key: The site's private key.
        coordinator: Its address, for the audit log.
    """

    def __init__(
        self, site: LiveSite, *, folder: Path, key: ec.EllipticCurvePrivateKey, coordinator: str
    ) -> None:
        Policy.load(folder)  # Report a mistake in it now, not at the first request.
        self._site, self._folder, self._coordinator = site, folder, coordinator
        self._audit_log = AuditLog(folder)
        self._sums = MaskedSumParticipant(site.name, key, self._audit_log)
        self._setups: dict[str, tuple[Setup, int]] = {}
        """The latest set-up by its digest, with the size of its model."""
        self._privacy: Privacy | None = None
        held, was_unmasked = LedgerEvidence.load(folder), self._audit_log.was_unmasked
        arrivals = AnswerArrivals(site.name, folder, SyncLog(folder), noise_secret(key), held)
        self._protections = ProtectionChooser(
            site, arrivals, was_unmasked, order=shuffle_secret(key)
        )
        self._syncs = SchoolSync(arrivals, site.newest_answers, site.split, was_unmasked)

    def handle(self, request: bytes) -> bytes:
        """Never raises. A failure leaves as a fixed code, as its text might quote a record."""
        run = None
        try:
            asked = RequestEnvelope.from_bytes(request)
            run = self._run_of(asked)
            return self._send(*self._answer(asked, self._policy()))
        except Exception as error:
            refusal = SiteRefusal(fault=_fault_of(error))
            unforeseen = refusal.fault == Fault.INTERNAL
            routine = refusal.fault in (Fault.NEEDS_SETUP, Fault.NEEDS_MODEL)
            level = logging.DEBUG if routine else logging.WARNING
            log.log(level, "Refused a request (%s): %s", refusal.fault, error, exc_info=unforeseen)
        try:
            return self._send(refusal, {"run": run, "subject": refusal.fault.value})
        except (OSError, sqlite3.Error):
            log.exception("The audit log cannot be written, so only refusals leave.")
            return ReplyEnvelope(body=refusal).to_bytes()

    def _release(self, request: Contribute, setup: Setup, policy: Policy) -> AuditedReply:
        """All that is computed from students' answers leaves through here."""
        task, masker = request.task, self._sums.masker_for(request, setup)
        masked = masker is not None
        if not masked and not policy.allow_unmasked:
            raise SiteError(Fault.MASKING_REQUIRED)

        if isinstance(task, Compare) and not _usable(task.current, policy):
            task = task.model_copy(update={"current": None})
        sharing = ALONE
        if masker:
            sharing = NoiseSharing(tuple(masker.session.plan.participants), masker.fewest_members)
        if setup.trains:
            arrays, report, added = self._part_of_a_run(setup, task, sharing, policy)
        elif masked and self._sends_evidence(policy):
            arrays, report = self._syncs.contribute(setup, task, sharing.share()), SiteReport()
            added = Noise.NONE if isinstance(task, FindCommonIds) else Noise.DEFAULT
        else:
            raise SiteError(Fault.OUT_OF_STEP if masked else Fault.MASKING_REQUIRED)

        vector = fixedpoint.encode(flatten(arrays, task.layout(setup)))
        if masker:
            vector = masker.mask(vector)
        return SumPart(vector=vector, report=report), {
            "run": setup.run,
            "subject": task.names(setup)[0],
            "task": task.kind,
            "protection": ProtectionLabel.of(masked=masked, noise=added),
            "tensors": _tensors(request, setup),
            "figures": report,
        }

    def _part_of_a_run(
        self, setup: Setup, task: Task, sharing: NoiseSharing, policy: Policy
    ) -> tuple[Arrays, SiteReport, Noise]:
        """The site's part of the sum, the report that may go with it, and the noise it has."""
        protection = self._protection_for(setup.settings, policy)
        part = protection.contribute(setup, task, sharing)
        if isinstance(task, Train) and not self._protections.budget:
            self._site.check_update(setup, task, part)
        arrays, report = part.arrays, part.report
        if not isinstance(task, FindCommonIds):
            report = disclosed(part, self._site.trainer_for(setup), min_group=policy.min_group)
        if budget := self._protections.budget:  # Seconds of work would show the number of answers.
            report = SiteReport(epsilon_spent=budget.spent(), epsilon_limit=budget.limit)
        elif sharing is ALONE:
            if len(self._site.data_of(setup.run)[0].ids("student")) < policy.min_group:
                raise SiteError(Fault.GROUP_TOO_SMALL)
            # Without a mask, a tally shows as much as a figure, so it is withheld when that is.
            shown = _shown_unmasked(task, arrays, report, policy)
            arrays = {n: a if shown.get(n, True) else np.zeros_like(a) for n, a in arrays.items()}
        return arrays, report, protection.noise_on(task)

    def _sends_evidence(self, policy: Policy) -> bool:
        return policy.send_evidence and not policy.privacy

    def _send(self, answer: ReplyBody, notes: AuditFields) -> bytes:
        reply = ReplyEnvelope(body=answer).to_bytes()
        self._audit_log.record(
            AuditEntry(
                time=time.time(), to=self._coordinator, kind=answer.kind, bytes=len(reply), **notes
            )
        )
        return reply

    def _answer(self, request: RequestEnvelope, policy: Policy) -> AuditedReply:
        match body := request.body:
            case AskForNewAnswers():
                news = (
                    NewAnswersReply(has_new_answers=None)
                    if self._protections.budget
                    else self._site.new_answers_reply(body.since)
                )
                said = {True: "new answers", False: "no new answers", None: "withheld"}
                return news, self._code_fields(None, news.sits_out or said[news.has_new_answers])
            case CheckData():
                self._protection_for(body.settings, policy)
                fault = self._site.check_data(body.run, _usable(body.current, policy)).sat_out
                return DataChecked(sits_out=fault), self._code_fields(
                    body.run, fault or "takes part"
                )
            case DeclareIds():
                return _audited_declaration(
                    self._protection_for(body.settings, policy).declare(body), body.run
                )
            case OpenSync():
                opened = self._syncs.open(body, sends=self._sends_evidence(policy))
                has = "new answers" if opened.has_new_answers else "no new answers"
                code = opened.fault or (has if opened.sends else "only receives")
                return opened, self._code_fields(body.sync, code)
            case DeclareCommonIds():
                return _audited_declaration(self._syncs.declare_common_ids(body), body.sync)
            case Publish():
                return self._syncs.receive(body), {"subject": "other schools' evidence"}
            case BuildInitialModel():
                policy.admit(body.settings)
                count_parameters(body.settings, body.catalogue, limit=policy.limits.parameters)
                if not _usable(body.earlier, policy):
                    body = body.model_copy(update={"earlier": None})
                return self._site.initial_model(body), {
                    "run": body.run,
                    "subject": "starting model",
                }
            case Contribute():
                return self._release(body, self._admitted(body, request.setup, policy), policy)
            case DeliverModel():
                decision = self._decision(body, policy)
                return ModelReceipt(decision=decision), self._code_fields(
                    self._run_of(request), decision or ""
                )
            case _:
                return self._sums.answer(body, policy)

    def _protection_for(self, settings: RunSettings, policy: Policy) -> Protection:
        """Refuse settings that the policy does not allow, or else set the site to follow them."""
        policy.admit(settings)
        protection = self._protections.of(settings)
        self._site.admitted = protection.admitted
        return protection

    def _decision(self, request: DeliverModel, policy: Policy) -> Decision | None:
        self._site.models.withdraw(request.withdrawn)
        if (offer := request.offer) is None:
            return None
        # Under a budget, which models the school still has depends on its data.
        if self._protections.budget and offer.model is None:
            raise SiteError(Fault.NEEDS_MODEL)
        shared = _admitted_model(offer.model, policy) if offer.model else None
        decision = self._site.receive_offer(offer, shared)
        return Decision.WITHHELD if self._protections.budget else decision

    def _code_fields(self, run: str | None, code: str) -> AuditFields:
        """What the audit log says of an answer that is one fixed code."""
        notes = {"run": run, "subject": code.replace("_", " ")}
        label = {} if self._protections.budget else {"protection": ProtectionLabel.FIXED_CODE}
        return notes | label

    def _run_of(self, request: RequestEnvelope) -> str | None:
        match body := request.body:
            case CheckData() | DeclareIds() | BuildInitialModel():
                return body.run
            case OpenSync() | DeclareCommonIds():
                return body.sync
            case DeliverModel():
                return body.offer.run if body.offer else None
            case Contribute() if body.setup in self._setups:
                return self._setups[body.setup][0].run
            case _ if isinstance(body, MaskingRequest):
                return self._sums.run_of(body)
        return request.setup.run if request.setup else None

    def _policy(self) -> Policy:
        """Read the policy file again, and apply any change to the privacy budget."""
        try:
            policy = Policy.load(self._folder)
        except InputError as error:
            raise SiteError(Fault.BAD_POLICY, str(error)) from None
        self._protections.sends_evidence = policy.send_evidence
        if policy.privacy != self._privacy:
            from fedtutor_client.privacy.budget import Budget

            budget = Budget(self._audit_log, policy.privacy) if policy.privacy else None
            self._protections.spend_from(budget)
            self._privacy, self._site.has_budget = policy.privacy, budget is not None
        return policy

    def _admitted(self, request: Contribute, sent: Setup | None, policy: Policy) -> Setup:
        if sent and not sent.trains:
            self._setups = {request.setup: (sent, 0)}
        elif sent:
            policy.admit(sent.settings)  # Counting builds the model, which runs its code.
            size = count_parameters(sent.settings, sent.catalogue, limit=policy.limits.parameters)
            self._setups = {request.setup: (sent, size)}
        if request.setup not in self._setups:
            raise SiteError(Fault.NEEDS_SETUP)
        setup, parameters = self._setups[request.setup]
        if setup.trains:
            policy.admit(setup.settings)
        if isinstance(task := request.task, CountNewStudents | Sync | CountStatistics):
            stages = setup.blueprint.counts[len(setup.counts) :]
            if not stages or (isinstance(task, Sync) and task.rows.keys() - stages[0].keys()):
                raise SiteError(Fault.TENSOR_NOT_SHARED)
        elif (
            not isinstance(task, FindCommonIds | CountHeldOut)
            and task.round > setup.settings.last_round
        ):
            raise SiteError(Fault.TOO_MUCH_WORK)
        if parameters > policy.limits.parameters:
            raise SiteError(Fault.TOO_MUCH_WORK)
        return setup


def _audited_declaration(declaration: IdDeclaration, run: str) -> AuditedReply:
    ids = declaration.catalogue
    added = Noise.BUDGET if declaration.noise_requirement else Noise.NONE
    return declaration, {
        "run": run,
        "subject": f"{len(ids.skills)} skill ids and {len(ids.problems)} problem ids",
        "ids": len(ids.skills) + len(ids.problems),
        "protection": ProtectionLabel.of(masked=False, noise=added),
    }


def _shown_unmasked(
    task: Task, arrays: Arrays, report: SiteReport, policy: Policy
) -> dict[str, object]:
    """For each array that may have to be withheld, whether it may be shown."""
    if not isinstance(task, Compare):
        quality = report.quality
        tallies = {"tally": quality.all_attempts, "first_attempts": quality.first_attempts}
        return {**tallies, "groups": False}
    # Subtracting the validation tally from these would show the test students' tally.
    enough = arrays["gap"][0] >= policy.min_group
    return {"tally": False, "earlier_tally": False, "gap": enough, "objecting": enough}


def _admitted_model(sent: SharedModel, policy: Policy) -> ModelFile:
    """As the installed version of its model reads it, if the policy lets it run here."""
    policy.admit_model(sent.info.settings)
    try:
        stored = upgraded_to_installed_version(sent.unpacked())
    except InputError as error:
        raise SiteError(Fault.OTHER_VERSION, str(error)) from None
    count_parameters(stored.info.settings, stored.info.catalogue, limit=policy.limits.parameters)
    return stored


def _usable(sent: SharedModel | None, policy: Policy) -> ModelFile | None:
    """An earlier model that cannot run here must not keep the school out of a new run."""
    try:
        return _admitted_model(sent, policy) if sent else None
    except SiteError as error:
        log.warning("An earlier model is left out of this run. %s", error)
        return None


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
