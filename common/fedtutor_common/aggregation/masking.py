"""Secure aggregation (Bonawitz et al., 2017): the coordinator learns a sum and none of its parts.

A site adds two kinds of mask to its part. Pairwise masks, one for each neighbour, cancel in the
sum. The site's own mask hides a part that arrives late. The secret behind each kind is split into
shares, which are sent to the neighbours in encrypted boxes. They reveal one of the two secrets and
never both: the own secret of a site whose part is in the sum, and the pairwise secret of one that
dropped out.

A site does not hand over its own secret, although that would save rebuilding it. A coordinator
could then tell it that its part had arrived, tell its neighbours the opposite, and get both.
"""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache

import msgpack
import numpy as np
from cryptography.exceptions import InvalidSignature, InvalidTag, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedtutor_common.aggregation import secret_sharing
from fedtutor_common.aggregation.secret_sharing import SECRET_BYTES
from fedtutor_common.aggregation.session import OWN, PAIRWISE, MaskingSession
from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.masked_sums import Boxes, MaskingKeys, SecretShares, ShareSecrets
from fedtutor_common.protocol.transport import MAX_SITES, fingerprint, load_public_key, public_pem

_SIGNING = ec.ECDSA(SHA256())
_NONCE = bytes(12)  # A fixed nonce is safe, since each key encrypts only one box.
_identity = lru_cache(maxsize=MAX_SITES)(load_public_key)

_Mask = tuple[np.ufunc, bytes]
"""Whether to add or to subtract a random stream, and the stream's key."""


class Secrets:
    """A site's secrets for one sum, and the public `keys` that go with them."""

    def __init__(self, site: str, key: ec.EllipticCurvePrivateKey) -> None:
        self.site, self.own, self.pairwise = (
            site,
            secret_sharing.new_secret(),
            secret_sharing.new_secret(),
        )
        self.cipher = X25519PrivateKey.generate()
        cipher = self.cipher.public_key().public_bytes_raw()
        mask = _pairwise_key(self.pairwise).public_key().public_bytes_raw()
        signature = key.sign(_signed_text(site, cipher, mask), _SIGNING)
        self.keys = MaskingKeys(
            identity=public_pem(key), cipher=cipher, mask=mask, signature=signature
        )


class Masker:
    """A site's side of one sum: `split`, `receive`, `mask` and `reveal`, in that order.

    It checks only its neighbours' keys. Every other participant has neighbours that check it.
    """

    def __init__(self, secrets: Secrets, request: ShareSecrets) -> None:
        site, participants, neighbourhood = (
            secrets.site,
            request.plan.participants,
            request.neighbourhood,
        )
        self.session = session = MaskingSession(request.plan)
        if neighbourhood.get(site) != secrets.keys or site not in participants:
            raise SiteError(Fault.OUT_OF_STEP)
        if neighbourhood.keys() != set(session.neighbourhood(site)):
            raise SiteError(Fault.OUT_OF_STEP)
        if len(participants) < session.fewest_members:
            raise SiteError(Fault.TOO_FEW_SITES)
        if len(set(participants.values())) < len(participants) or not all(
            fingerprint(keys.identity) == participants[peer] and has_valid_signature(peer, keys)
            for peer, keys in neighbourhood.items()
        ):
            raise SiteError(Fault.UNKNOWN_PEER)
        self._secrets, self._neighbourhood = secrets, neighbourhood
        self._agreed = {
            peer: _agree(secrets.cipher, keys.cipher) for peer, keys in neighbourhood.items()
        }
        self._held: dict[str, tuple[bytes, bytes]] = {}
        self._masked = False
        self._absent: frozenset[str] | None = None

    @property
    def fewest_members(self) -> int:
        """No honest site helps to unmask this sum with fewer parts in it."""
        return self.session.fewest_members

    def split(self, *, bound_to: tuple[tuple[str, ...], ...] = ()) -> SecretShares:
        """Split both secrets among the neighbourhood. `bound_to` is copied into the reply."""
        secrets, session = self._secrets, self.session
        own, pairwise = (
            secret_sharing.split(
                secret, holders=len(self._neighbourhood), threshold=session.thresholds[kind]
            )
            for kind, secret in ((OWN, secrets.own), (PAIRWISE, secrets.pairwise))
        )
        boxes, checks = {}, {}
        for peer, first, second in zip(
            session.neighbourhood(secrets.site), own, pairwise, strict=True
        ):
            boxes[peer] = self._box(peer, secrets.site, peer).encrypt(_NONCE, first + second, None)
            checks[peer] = share_checksum(first), share_checksum(second)
        return SecretShares(boxes=boxes, checks=checks, bound_to=bound_to)

    def receive(self, boxes: Boxes) -> None:
        """Decrypt the neighbours' shares. A box decrypts only if its sender has the same plan."""
        site = self._secrets.site
        if self._masked or site not in boxes or not boxes.keys() <= self._neighbourhood.keys():
            raise SiteError(Fault.OUT_OF_STEP)
        self._require_enough_without(self._neighbourhood.keys() - boxes.keys())
        try:
            opened = {p: self._box(p, p, site).decrypt(_NONCE, boxes[p], None) for p in boxes}
        except InvalidTag:
            raise SiteError(Fault.OUT_OF_STEP) from None
        self._held = {p: (both[:SECRET_BYTES], both[SECRET_BYTES:]) for p, both in opened.items()}

    def mask(self, part: Array) -> Array:
        """Add this sum's masks to `part`, which is in fixed point. It can be called only once."""
        if self._masked or not self._held:
            raise SiteError(Fault.OUT_OF_STEP)
        self._masked = True
        secrets, session = self._secrets, self.session
        peers = {peer: self._neighbourhood[peer] for peer in self._held if peer != secrets.site}
        masks = _pairwise_masks(session, secrets.site, secrets.pairwise, peers)
        return _with_masks(part, [(np.add, _own_key(session, secrets.own)), *masks])

    def reveal(self, absent: Collection[str]) -> dict[str, bytes]:
        """A share of each member's own secret, and of each `absent` site's pairwise secret.

        If it is asked again, it must be with the same sites absent.
        """
        absent = frozenset(absent)
        unheard = self._neighbourhood.keys() - self._held.keys()
        if (
            not self._masked
            or self._absent not in (None, absent)
            or self._secrets.site in absent
            or not unheard <= absent <= self.session.plan.participants.keys()
        ):
            raise SiteError(Fault.OUT_OF_STEP)
        self._require_enough_without(absent)
        self._absent = absent
        return {
            site: both[PAIRWISE if site in absent else OWN] for site, both in self._held.items()
        }

    def _require_enough_without(self, absent: Collection[str]) -> None:
        members = self.session.plan.participants.keys() - absent
        enough_neighbours = self.session.can_rebuild(OWN, [self._secrets.site], members)
        if len(members) < self.fewest_members or not enough_neighbours:
            raise SiteError(Fault.TOO_FEW_SITES)

    def _box(self, peer: str, sender: str, receiver: str) -> ChaCha20Poly1305:
        key = _derive(self._agreed[peer], "box", self.session.id, sender, receiver)
        return ChaCha20Poly1305(key)


def unmask(
    session: MaskingSession,
    total: Array,
    members: Mapping[str, MaskingKeys],
    dropped: Collection[str],
    revealed: Mapping[str, Mapping[str, bytes]],
) -> Array:
    """Remove the masks from a sum.

    Args:
        session: The sum's public plan.
        total: The sum of the members' masked parts.
        members: The keys of each site whose part is in `total`.
        dropped: The sites that shared their secrets and then sent no part.
        revealed: The shares, by their holder and then by their owner. There must be enough for
            `MaskingSession.can_rebuild`.
    """

    def rebuilt(kind: int, site: str) -> bytes:
        holders = enumerate(session.neighbourhood(site))
        shares = [(i, revealed[h][site]) for i, h in holders if site in revealed.get(h, ())]
        return secret_sharing.combine(dict(shares[: session.thresholds[kind]]))

    masks: list[_Mask] = [(np.subtract, _own_key(session, rebuilt(OWN, s))) for s in members]
    for site in dropped:
        peers = {peer: members[peer] for peer in session.neighbourhood(site) if peer in members}
        masks += _pairwise_masks(session, site, rebuilt(PAIRWISE, site), peers)
    return _with_masks(total, masks)


def has_valid_signature(site: str, keys: MaskingKeys) -> bool:
    """Whether the holder of `keys.identity` made these keys under this name."""
    text = _signed_text(site, keys.cipher, keys.mask)
    try:
        _identity(keys.identity).verify(keys.signature, text, _SIGNING)
    except (InvalidSignature, UnsupportedAlgorithm, ValueError):
        return False
    return True


def share_checksum(share: bytes) -> bytes:
    return hashlib.blake2b(share, digest_size=16, person=b"fedtutor share").digest()


def _own_key(session: MaskingSession, secret: bytes) -> bytes:
    return _derive(secret, "own mask", session.id)


def _pairwise_masks(
    session: MaskingSession, site: str, secret: bytes, peers: Mapping[str, MaskingKeys]
) -> Iterator[_Mask]:
    """The masks of `site` with each peer. In each pair, one adds and the other subtracts."""
    key = _pairwise_key(secret)
    for peer, keys in peers.items():
        agreed = _derive(_agree(key, keys.mask), "pairwise mask", session.id)
        yield np.add if site < peer else np.subtract, agreed


def _with_masks(vector: Array, masks: Iterable[_Mask]) -> Array:
    vector, zeros, stream = vector.copy(), bytes(vector.nbytes), bytearray(vector.nbytes)
    for apply, key in masks:
        cipher = Cipher(algorithms.ChaCha20(key, bytes(16)), mode=None)
        cipher.encryptor().update_into(zeros, stream)
        apply(vector, np.frombuffer(stream, "<u8"), out=vector)
    return vector


def _signed_text(site: str, cipher: bytes, mask: bytes) -> bytes:
    return bytes(msgpack.packb(["fedtutor sum keys", site, cipher, mask]))


def _pairwise_key(secret: bytes) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(_derive(secret, "pairwise key"))


def _agree(key: X25519PrivateKey, public: bytes) -> bytes:
    return key.exchange(X25519PublicKey.from_public_bytes(public))


def _derive(secret: bytes, *purpose: str | bytes) -> bytes:
    return HKDF(SHA256(), 32, salt=None, info=msgpack.packb(["fedtutor", *purpose])).derive(secret)
