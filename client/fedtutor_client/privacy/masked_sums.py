"""A school's side of masked sums, under its policy. The gate sends and logs what this returns."""

from collections.abc import Collection

from cryptography.hazmat.primitives.asymmetric import ec

from fedtutor_client.privacy.audit import AuditFields, AuditLog
from fedtutor_client.privacy.policy import Policy
from fedtutor_common.aggregation.masking import Masker, Secrets
from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.protocol.masked_sums import (
    AdvertiseKeys,
    KeyOffer,
    MaskingReply,
    MaskingRequest,
    Recover,
    Recovered,
    Revealed,
    ShareSecrets,
    SumPlan,
    Unmask,
)
from fedtutor_common.protocol.messages import Setup
from fedtutor_common.protocol.wire import Contribute


class MaskedSumParticipant:
    """Holds a school's keys and masks for the one sum that is under way."""

    def __init__(self, site: str, key: ec.EllipticCurvePrivateKey, audit_log: AuditLog) -> None:
        self._site, self._key, self._audit_log = site, key, audit_log
        self._offered: tuple[KeyOffer, Secrets] | None = None
        self._masker: Masker | None = None

    def answer(self, request: MaskingRequest, policy: Policy) -> tuple[MaskingReply, AuditFields]:
        """Take one of the steps that come before or after the site's part."""
        match request:
            case AdvertiseKeys():
                return self._new_offer(policy), {}
            case ShareSecrets():
                return self._share(request, policy)
            case Recover() | Unmask():
                return self._reveal(request, policy)

    def run_of(self, request: MaskingRequest) -> str | None:
        """The run that `request` belongs to, where that is known."""
        match request:
            case ShareSecrets():
                return request.plan.run
            case Recover() | Unmask() if self._masker:
                return self._masker.session.plan.run
        return None

    def masker_for(self, request: Contribute, setup: Setup) -> Masker | None:
        """What will mask the part that `request` asks for, or None if it asks for no mask.

        Call it before computing the part, as it refuses a request that is out of step:

            masker = sums.masker_for(request, setup)
            vector = masker.mask(compute_part(masker.fewest_members))
        """
        if request.boxes is None:
            return None
        if (masker := self._masker) is None:
            raise SiteError(Fault.OUT_OF_STEP)
        plan = masker.session.plan
        if (plan.run, plan.sums) != (setup.run, request.task.names(setup)):
            raise SiteError(Fault.OUT_OF_STEP)
        masker.receive(request.boxes)
        return masker

    def _new_offer(self, policy: Policy) -> KeyOffer:
        secrets = Secrets(self._site, self._key)
        offer = KeyOffer(keys=secrets.keys, min_sites=policy.min_sites, peers=policy.peers)
        self._offered = offer, secrets
        return offer

    def _share(self, request: ShareSecrets, policy: Policy) -> tuple[MaskingReply, AuditFields]:
        offered, self._offered, self._masker = self._offered, None, None
        if offered is None:
            raise SiteError(Fault.OUT_OF_STEP)
        (offer, secrets), plan = offered, request.plan
        if (offer.min_sites, offer.peers) != (policy.min_sites, policy.peers):
            raise SiteError(Fault.OUT_OF_STEP)  # The coordinator then asks for a new offer.
        notes = self._admit(plan, policy)
        self._masker = Masker(secrets, request)
        notes["peers"] = {
            peer: f for peer, f in notes["peers"].items() if peer in request.neighbourhood
        }
        return self._masker.split(bound_to=self._audit_log.bound_to(plan.run, plan.sums)), notes

    def _reveal(
        self, request: Recover | Unmask, policy: Policy
    ) -> tuple[MaskingReply, AuditFields]:
        if self._masker is None or self._masker.session.id != request.session:
            raise SiteError(Fault.OUT_OF_STEP)
        plan, shares = self._masker.session.plan, self._masker.reveal(request.absent)
        notes = self._admit(plan, policy, absent=set(request.absent))
        if isinstance(request, Recover):
            return Recovered(shares={s: shares[s] for s in shares.keys() & request.absent}), notes
        self._masker = None
        self._audit_log.bind(plan.run, plan.sums, [self._site, *notes["peers"]])
        return Revealed(shares=shares, next_offer=self._new_offer(policy)), notes

    def _admit(self, plan: SumPlan, policy: Policy, absent: Collection[str] = ()) -> AuditFields:
        """Refuse a sum that the policy does not allow, or else return its notes for the log."""
        if plan.min_sites < policy.min_sites:
            raise SiteError(Fault.OUT_OF_STEP)
        peers = {site: found for site, found in plan.participants.items() if site != self._site}
        pinned = set(peers.values() if policy.peers is None else policy.peers)
        for site, found in peers.items():
            if found not in pinned:
                raise SiteError(Fault.UNKNOWN_PEER, f"{site} has key {found}, which is not pinned.")
        present = {site: found for site, found in peers.items() if site not in absent}
        return {"run": plan.run, "subject": plan.sums[0], "peers": present}
