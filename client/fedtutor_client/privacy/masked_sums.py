"""A school's side of masked sums, under its policy. The gate sends and logs what this returns."""

from typing import Any

from cryptography.hazmat.primitives.asymmetric import ec

from fedtutor_client.privacy.audit import Ledger
from fedtutor_client.privacy.policy import Policy
from fedtutor_common.aggregation.masking import Masker, Secrets, Session
from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.protocol.masked_sums import (
    Advertise,
    Keys,
    MaskingReply,
    MaskingRequest,
    Revealed,
    Share,
    Unmask,
)
from fedtutor_common.protocol.messages import Setup
from fedtutor_common.protocol.transport import fingerprint
from fedtutor_common.protocol.wire import Contribute

Noted = tuple[MaskingReply, dict[str, Any]]
"""An answer, and what the audit log says of it."""


class MaskedSums:
    """The state of the one sum that is under way. It never sees a student's data."""

    def __init__(self, site: str, key: ec.EllipticCurvePrivateKey, ledger: Ledger) -> None:
        self._site, self._key, self._ledger = site, key, ledger
        self._secrets: Secrets | None = None
        self._sum: tuple[Share, Masker] | None = None

    def answer(self, request: MaskingRequest, policy: Policy) -> Noted:
        """Take one of the steps that come before or after the site's part."""
        match request:
            case Advertise():
                return self._new_keys(policy), {}
            case Share():
                return self._share(request, policy)
            case Unmask():
                return self._reveal(request, policy)

    def run_of(self, request: MaskingRequest) -> str | None:
        """The run that `request` belongs to, where that is known."""
        if isinstance(request, Share):
            return request.run
        return self._sum[0].run if self._sum and not isinstance(request, Advertise) else None

    def masker_for(self, request: Contribute, setup: Setup) -> Masker | None:
        """What will mask the part that `request` asks for, or None if it asks for no mask.

        Call it before computing the part, as it refuses a request that is out of step:

            masker = sums.masker_for(request, setup)
            vector = masker.mask(compute_part(masker.fewest_members))
        """
        if request.boxes is None:
            return None
        if self._sum is None:
            raise SiteError(Fault.OUT_OF_STEP)
        share, masker = self._sum
        if (share.run, share.sums) != (setup.run, request.task.names(setup)):
            raise SiteError(Fault.OUT_OF_STEP)
        masker.receive(request.boxes)
        return masker

    def _new_keys(self, policy: Policy) -> Keys:
        self._secrets = Secrets(
            self._site, self._key, min_sites=policy.min_sites, peers=policy.peers
        )
        return self._secrets.keys

    def _share(self, request: Share, policy: Policy) -> Noted:
        secrets, self._secrets, self._sum = self._secrets, None, None
        demands = policy.min_sites, policy.peers
        if secrets is None or (secrets.keys.min_sites, secrets.keys.peers) != demands:
            raise SiteError(Fault.OUT_OF_STEP)
        masker = Masker(secrets, Session.of(request))
        peers = self._peers(masker, policy)
        self._sum = request, masker
        shares = masker.split(bound_to=self._ledger.bound_to(request.run, request.sums))
        return shares, {"run": request.run, "subject": request.sums[0], "peers": peers}

    def _reveal(self, request: Unmask, policy: Policy) -> Noted:
        if self._sum is None or self._sum[1].session.id != request.session:
            raise SiteError(Fault.OUT_OF_STEP)
        (share, masker), self._sum = self._sum, None
        shares = masker.reveal(request.members)
        peers = {s: f for s, f in self._peers(masker, policy).items() if s in request.members}
        self._ledger.bind(share.run, share.sums, request.members)
        revealed = Revealed(shares=shares, next_keys=self._new_keys(policy))
        return revealed, {"run": share.run, "subject": share.sums[0], "peers": peers}

    def _peers(self, masker: Masker, policy: Policy) -> dict[str, str]:
        participants = masker.session.participants
        peers = {
            s: fingerprint(keys.identity) for s, keys in participants.items() if s != self._site
        }
        for site, found in peers.items():
            if policy.peers is not None and found not in policy.peers:
                raise SiteError(Fault.UNKNOWN_PEER, f"{site} has key {found}, which is not pinned.")
        return peers
