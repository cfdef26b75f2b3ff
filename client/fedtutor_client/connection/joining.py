"""From an invitation to a site's folder. The site's key is made here, and never leaves."""

import json
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric import ec

from fedtutor_client.connection import agent, network
from fedtutor_client.connection.flower import KeyRefused, Unreachable
from fedtutor_client.folder import (
    CONFIG_FILE,
    PENDING_KEY_FILE,
    SiteConfig,
    SiteHome,
    proxy_for,
)
from fedtutor_client.privacy import policy
from fedtutor_common.errors import FedtutorError, InputError
from fedtutor_common.protocol import transport
from fedtutor_common.protocol.transport import Coordinator, Invitation, MemberState
from fedtutor_common.runtime.files import require_format, write_atomically
from fedtutor_common.schema import overlay

REGISTRATION_SECONDS = 10
"""A coordinator takes a moment to accept an invitation that it has only just written."""


def read_invitation(path: Path) -> Invitation:
    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
            stated = json.loads(file.read(transport.MAX_INVITATION_BYTES))
        require_format(path, stated["format"], transport.INVITATION_FORMAT)
        invitation = Invitation.model_validate(stated)
        transport.load_private_key(invitation.enrolment_key.encode())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (KeyError, TypeError, ValueError):
        raise InputError(
            f"{path} is not an invitation; give the file from `fedtutor server invite` first, "
            "then the export."
        ) from None
    return invitation


def join(invitation: Invitation, folder: Path, **settings: Any) -> tuple[SiteHome, MemberState]:
    """Safe to run again: after a failure, with other `settings`, or with a fresh invitation.

    What site.toml says stays, unless `settings` say otherwise.
    """
    coordinator = invitation.coordinator
    address = {"name": invitation.name, "host": coordinator.host, "port": coordinator.port}
    earlier = SiteHome(folder) if (folder / CONFIG_FILE).exists() else None
    kept = earlier.config.model_dump() if earlier else {}
    config = SiteConfig.checked(overlay(kept, address | settings), "Site")
    # A school that began alone keeps its key, so that its backups are still its own.
    own_key = earlier.key if earlier and not earlier.has_joined else None
    earlier = None if own_key else earlier
    if earlier and (earlier.name, earlier.coordinator.key) != (config.name, coordinator.key):
        raise InputError(
            f"{folder} holds {earlier.name} of the federation at {earlier.coordinator.address}; "
            "give this invitation another --dir."
        )
    attempts = config.export(folder).read()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with agent.exclusively(folder, wait_seconds=0):
        try:
            key, state = _admitted_key(invitation, earlier, own_key, proxy_for(config), folder)
        except KeyRefused:
            raise FedtutorError(
                "The coordinator refuses this invitation: it has been used, replaced or revoked. "
                "Ask for a new one."
            ) from None
        except Unreachable as error:
            failed = [f for f in network.probe(coordinator, proxy_for(config)) if f.remedy]
            raise FedtutorError(str(failed[0] if failed else error)) from None
        policy.write_default(folder)
        home = SiteHome.create(folder, config, coordinator, key)
        home.fix_choices(attempts)
    for draft in folder.glob(PENDING_KEY_FILE.format("*")):
        draft.unlink()
    return home, state


def _admitted_key(
    invitation: Invitation,
    earlier: SiteHome | None,
    own_key: ec.EllipticCurvePrivateKey | None,
    proxy: str | None,
    folder: Path,
) -> tuple[ec.EllipticCurvePrivateKey, MemberState]:
    coordinator = invitation.coordinator
    once = transport.load_private_key(invitation.enrolment_key.encode())
    # Written before it is handed in, so a join that breaks off does not lose a registered key.
    draft = folder / PENDING_KEY_FILE.format(transport.fingerprint(transport.public_pem(once)))
    if not draft.exists():
        write_atomically(draft, transport.private_pem(own_key or transport.new_key()))
    key = transport.load_private_key(draft.read_bytes())

    def state_of(key: ec.EllipticCurvePrivateKey) -> MemberState:
        with agent.connected(coordinator, key, proxy, folder) as connection:
            return agent.exchange_greetings(connection, key).greeting.state

    for known in [earlier.key, key] if earlier else [key]:
        with suppress(KeyRefused):
            return known, state_of(known)
    give_up_at = time.monotonic() + REGISTRATION_SECONDS
    while True:
        try:
            _hand_in(key, once, coordinator, proxy, folder)
            return key, state_of(key)
        except KeyRefused:
            if time.monotonic() > give_up_at:
                raise
            time.sleep(0.3)


def _hand_in(
    key: ec.EllipticCurvePrivateKey,
    once: ec.EllipticCurvePrivateKey,
    coordinator: Coordinator,
    proxy: str | None,
    folder: Path,
) -> None:
    """Register `key` with the invitation's key, `once`. The coordinator confirms by refusing
    `once`."""
    with agent.connected(coordinator, once, proxy, folder) as connection:
        agent.exchange_greetings(connection, key)
        deadline = time.monotonic() + agent.GREETING_SECONDS
        with suppress(KeyRefused):
            while connection.beat() and time.monotonic() < deadline:
                time.sleep(0.1)
