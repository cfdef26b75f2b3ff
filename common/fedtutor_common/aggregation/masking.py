"""Secure aggregation (Bonawitz et al., 2017): the coordinator learns a sum and none of its parts.

A site adds two kinds of mask to its part. Pairwise masks cancel in the sum, and the site's own mask
hides a part that arrives late. The secret behind each kind is split among all sites, so that a
majority can remove what is left when some drop out, revealing for each site only one of the two.
"""

import hashlib
import secrets
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import msgpack
import numpy as np
from Crypto.Protocol.SecretSharing import Shamir
from cryptography.exceptions import InvalidSignature, InvalidTag, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.masked_sums import Keys, Share, Shares
from fedtutor_common.protocol.messages import pack
from fedtutor_common.protocol.transport import load_public_key, public_pem

SECRET_BYTES = 16
OWN, PAIRWISE = range(2)
"""A site's two secrets, in the order in which their shares are kept."""

_SIGNING = ec.ECDSA(SHA256())
_NONCE = bytes(12)  # Each box has a key of its own.


@dataclass(frozen=True)
class Session:
    """What is public about one masked sum. Every mask and box depends on all of it."""

    participants: Mapping[str, Keys]
    id: bytes
    positions: Mapping[str, int]
    threshold: int
    """The fewest members of the sum, and the number of shares that rebuild a secret."""

    @classmethod
    def of(cls, request: Share) -> "Session":
        participants = request.participants
        return cls(
            participants,
            id=hashlib.sha256(pack(request)).digest(),
            positions={site: position for position, site in enumerate(participants, start=1)},
            threshold=max(
                [len(participants) // 2 + 1, *(keys.min_sites for keys in participants.values())]
            ),
        )

    def own_mask(self, secret: bytes, size: int) -> Array:
        return _stream(_derive(secret, "own mask", self.id), size)

    def pairwise_masks(self, site: str, secret: bytes, peers: Collection[str], size: int) -> Array:
        """What `site` adds for `peers`. Of each pair, one adds the mask and one subtracts it."""
        key, total = _pairwise_key(secret), np.zeros(size, np.uint64)
        for peer in peers:
            agreed = _agree(key, self.participants[peer].mask)
            mask = _stream(_derive(agreed, "pairwise mask", self.id), size)
            (np.add if site < peer else np.subtract)(total, mask, out=total)
        return total

    def unmask(
        self, total: Array, members: Collection[str], revealed: Mapping[str, Mapping[str, bytes]]
    ) -> Array:
        """The plain sum, from the members' masked one and the shares of `threshold` holders."""
        holders = list(revealed)[: self.threshold]
        for site in revealed[holders[0]]:
            shares = [(self.positions[holder], revealed[holder][site]) for holder in holders]
            secret = Shamir.combine(shares, False)
            if site in members:
                total = total - self.own_mask(secret, len(total))
            else:
                total = total + self.pairwise_masks(site, secret, members, len(total))
        return total


class Secrets:
    """A site's secrets for one sum, and the public `keys` that go with them."""

    def __init__(
        self,
        site: str,
        key: ec.EllipticCurvePrivateKey,
        *,
        min_sites: int,
        peers: tuple[str, ...] | None = None,
    ) -> None:
        self.site = site
        self.own, self.pairwise = (secrets.token_bytes(SECRET_BYTES) for _ in range(2))
        self.cipher = X25519PrivateKey.generate()
        unsigned = Keys(
            identity=public_pem(key),
            cipher=self.cipher.public_key().public_bytes_raw(),
            mask=_pairwise_key(self.pairwise).public_key().public_bytes_raw(),
            min_sites=min_sites,
            peers=peers,
            signature=b"",
        )
        signature = key.sign(_signed_text(site, unsigned), _SIGNING)
        self.keys = unsigned.model_copy(update={"signature": signature})


class Masker:
    """A site's side of one sum: `split`, `receive`, `mask` and `reveal`, in that order."""

    def __init__(self, own: Secrets, session: Session) -> None:
        if session.participants.get(own.site) != own.keys:
            raise SiteError(Fault.OUT_OF_STEP)
        if len(session.participants) < session.threshold:
            raise SiteError(Fault.TOO_FEW_SITES)
        distinct = {keys.identity for keys in session.participants.values()}
        if len(distinct) < len(session.participants) or not all(
            is_sound(site, keys) for site, keys in session.participants.items()
        ):
            raise SiteError(Fault.UNKNOWN_PEER)
        self._own, self.session = own, session
        self._agreed = {
            site: _agree(own.cipher, k.cipher) for site, k in session.participants.items()
        }
        self._held: dict[str, tuple[bytes, bytes]] | None = None
        self._masked = False

    @property
    def fewest_members(self) -> int:
        """No honest site helps to unmask this sum with fewer parts in it."""
        return self.session.threshold

    def split(self, *, bound_to: tuple[tuple[str, ...], ...] = ()) -> Shares:
        site, session = self._own.site, self.session
        holders = len(session.participants)
        own, pairwise = (
            [share for _, share in Shamir.split(session.threshold, holders, secret, False)]
            for secret in (self._own.own, self._own.pairwise)
        )
        boxes, checks = {}, {}
        for peer, first, second in zip(session.participants, own, pairwise, strict=True):
            boxes[peer] = self._box(peer, site, peer).encrypt(_NONCE, first + second, None)
            checks[peer] = check_of(first), check_of(second)
        return Shares(boxes=boxes, checks=checks, bound_to=bound_to)

    def receive(self, boxes: Mapping[str, bytes]) -> None:
        """A box that opens shows that its sender is live and was given the same session."""
        site, session = self._own.site, self.session
        if self._masked or site not in boxes or not boxes.keys() <= session.participants.keys():
            raise SiteError(Fault.OUT_OF_STEP)
        if len(boxes) < session.threshold:
            raise SiteError(Fault.TOO_FEW_SITES)
        try:
            opened = {p: self._box(p, p, site).decrypt(_NONCE, boxes[p], None) for p in boxes}
        except InvalidTag:
            raise SiteError(Fault.OUT_OF_STEP) from None
        self._held = {p: (both[:SECRET_BYTES], both[SECRET_BYTES:]) for p, both in opened.items()}

    def mask(self, part: Array) -> Array:
        if self._masked or self._held is None:
            raise SiteError(Fault.OUT_OF_STEP)
        self._masked = True
        site, session = self._own.site, self.session
        peers = self._held.keys() - {site}
        masks = session.pairwise_masks(site, self._own.pairwise, peers, len(part))
        masked: Array = part + masks + session.own_mask(self._own.own, len(part))
        return masked

    def reveal(self, members: Collection[str]) -> dict[str, bytes]:
        held, self._held = self._held, None
        if not self._masked:
            raise SiteError(Fault.OUT_OF_STEP)
        if held is None or self._own.site not in members or not set(members) <= held.keys():
            raise SiteError(Fault.OUT_OF_STEP)
        if len(set(members)) < self.session.threshold:
            raise SiteError(Fault.TOO_FEW_SITES)
        return {site: shares[OWN if site in members else PAIRWISE] for site, shares in held.items()}

    def _box(self, peer: str, sender: str, receiver: str) -> ChaCha20Poly1305:
        key = _derive(self._agreed[peer], "box", self.session.id, sender, receiver)
        return ChaCha20Poly1305(key)


def is_sound(site: str, keys: Keys) -> bool:
    """Whether the holder of `keys.identity` made these keys under this name."""
    try:
        load_public_key(keys.identity).verify(keys.signature, _signed_text(site, keys), _SIGNING)
    except (InvalidSignature, UnsupportedAlgorithm, ValueError):
        return False
    return True


def check_of(share: bytes) -> bytes:
    return hashlib.blake2b(share, digest_size=16, person=b"fedtutor share").digest()


def _signed_text(site: str, keys: Keys) -> bytes:
    signed = [site, keys.cipher, keys.mask, keys.min_sites, keys.peers]
    return bytes(msgpack.packb(["fedtutor sum keys", *signed]))


def _pairwise_key(secret: bytes) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(_derive(secret, "pairwise key"))


def _agree(key: X25519PrivateKey, public: bytes) -> bytes:
    return key.exchange(X25519PublicKey.from_public_bytes(public))


def _derive(secret: bytes, *purpose: str | bytes) -> bytes:
    return HKDF(SHA256(), 32, salt=None, info=msgpack.packb(["fedtutor", *purpose])).derive(secret)


def _stream(key: bytes, size: int) -> Array:
    cipher = Cipher(algorithms.ChaCha20(key, bytes(16)), mode=None).encryptor()
    return np.frombuffer(cipher.update(bytes(8 * size)), "<u8")
