"""The coordinator's TLS certificate: from the federation's own authority, or the institution's."""

import ipaddress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509 import verification
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedtutor_common.errors import InputError
from fedtutor_common.protocol.transport import load_private_key, new_key, private_pem
from fedtutor_common.runtime.files import write_atomically

AUTHORITY_FILE = "tls/authority.pem"
AUTHORITY_KEY_FILE = "tls/authority.key"
SERVER_FILE = "tls/server.pem"
"""The private key and its chain in one file, so that they are replaced together."""
LOCAL_FILE = "tls/local.pem"
"""The key and certificate by which the SuperLink and the ServerApp know each other on loopback."""

AUTHORITY_LIFE = timedelta(days=20 * 365)
SERVER_LIFE = timedelta(days=365)
RENEW_BEFORE = timedelta(days=30)


def expires_at(folder: Path) -> float:
    """When the coordinator's certificate stops being valid, in seconds since 1970."""
    return _chain(folder / SERVER_FILE)[0].not_valid_after_utc.timestamp()


def is_own_authority(folder: Path) -> bool:
    """Whether the sites trust an authority whose key is here."""
    if not (folder / AUTHORITY_KEY_FILE).exists():
        return False
    key = load_private_key((folder / AUTHORITY_KEY_FILE).read_bytes())
    return key.public_key() == _chain(folder / AUTHORITY_FILE)[0].public_key()


def make_authority(folder: Path) -> None:
    key, name = new_key(), _name("fedtutor federation authority")
    usage = x509.KeyUsage(
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=True,
        encipher_only=False,
        decipher_only=False,
    )
    certificate = (
        _draft(name, key, AUTHORITY_LIFE)
        .issuer_name(name)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(usage, critical=True)
        .sign(key, hashes.SHA256())
    )
    write_atomically(folder / AUTHORITY_KEY_FILE, private_pem(key))
    write_atomically(folder / AUTHORITY_FILE, _pem([certificate]), mode=0o644)


def issue(folder: Path, host: str, *, life: timedelta = SERVER_LIFE) -> None:
    """A new key and certificate from the federation's authority, which the sites already trust."""
    signer = load_private_key((folder / AUTHORITY_KEY_FILE).read_bytes())
    key = new_key()
    certificate = (
        _draft(_name("fedtutor coordinator"), key, life)
        .issuer_name(_chain(folder / AUTHORITY_FILE)[0].subject)
        .add_extension(x509.SubjectAlternativeName([_subject(host)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
        .sign(signer, hashes.SHA256())
    )
    write_atomically(folder / SERVER_FILE, private_pem(key) + _pem([certificate]))


def ensure_loopback_certificate(folder: Path) -> None:
    """Make `LOCAL_FILE`, whose certificate signs itself, unless it is there."""
    if (folder / LOCAL_FILE).exists():
        return
    key, name = new_key(), _name("fedtutor loopback")
    certificate = (
        _draft(name, key, AUTHORITY_LIFE)
        .issuer_name(name)
        .add_extension(x509.SubjectAlternativeName([_subject("127.0.0.1")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    write_atomically(folder / LOCAL_FILE, private_pem(key) + _pem([certificate]))


def renew_if_due(folder: Path, host: str) -> None:
    due = (datetime.now(UTC) + RENEW_BEFORE).timestamp() > expires_at(folder)
    if due and is_own_authority(folder):
        issue(folder, host)


def install(folder: Path, host: str, *, certificate: Path, key: Path, authority: Path) -> None:
    """Use the institution's certificate, after checking that sites would accept it.

    Args:
        folder: The coordinator's folder.
        host: The name or address that the certificate must have.
        certificate: A PEM file of the certificate, followed by its chain.
        key: A PEM file of its private key.
        authority: A PEM file of the root that sites will trust.
    """
    chain, roots = _chain(certificate), _chain(authority)
    try:
        private = serialization.load_pem_private_key(_read(key), None)
    except (TypeError, ValueError):
        raise InputError(f"{key} is not a PEM private key without a passphrase.") from None
    if private.public_key() != chain[0].public_key():
        raise InputError(f"{key} is not the key of the first certificate in {certificate}.")
    policy = (
        verification.PolicyBuilder()
        .store(verification.Store(roots))
        .extension_policies(  # An internal authority need not follow the public web's rules.
            ca_policy=verification.ExtensionPolicy.permit_all().require_present(
                x509.BasicConstraints, verification.Criticality.AGNOSTIC, None
            ),
            ee_policy=verification.ExtensionPolicy.permit_all().require_present(
                x509.SubjectAlternativeName, verification.Criticality.AGNOSTIC, None
            ),
        )
    )
    try:
        policy.build_server_verifier(_subject(host)).verify(chain[0], chain[1:])
    except verification.VerificationError as error:
        raise InputError(
            f"Sites would refuse {certificate}: it must be in date, name {host}, and be followed "
            f"by its chain up to a root in {authority} ({error})."
        ) from None
    key_pem = private.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    write_atomically(folder / AUTHORITY_FILE, _pem(roots), mode=0o644)
    write_atomically(folder / SERVER_FILE, key_pem + _pem(chain))


def _draft(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, life: timedelta
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + life)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _subject(host: str) -> x509.DNSName | x509.IPAddress:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _pem(chain: list[x509.Certificate]) -> bytes:
    return b"".join(each.public_bytes(serialization.Encoding.PEM) for each in chain)


def _chain(path: Path) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(_read(path))
    except ValueError:
        raise InputError(f"{path} holds no certificate in PEM form.") from None


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
