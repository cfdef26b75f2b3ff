"""The file that an invitation is written to."""

import hashlib
import re
from contextlib import closing
from pathlib import Path

from pydantic import ValidationError

from fedtutor_common.protocol.transport import MAX_INVITATION_BYTES, Invitation
from fedtutor_common.runtime.files import replacing, require_absent
from fedtutor_server.admin.folder import ServerHome
from fedtutor_server.admin.membership import MemberStore


def file_name(home: ServerHome, name: str) -> str:
    """`North-High.invitation`, with a few more letters if another school's name would give that."""
    with closing(MemberStore(home.folder)) as membership:
        others = [site.name for site in membership.sites() if site.name.lower() != name.lower()]
    stem = _stem(name)
    if stem.lower() in {_stem(other).lower() for other in others}:
        stem += "-" + hashlib.sha256(name.lower().encode()).hexdigest()[:6]
    return f"{stem}.invitation"


def write(home: ServerHome, name: str, path: Path, *, force: bool = False) -> Invitation:
    """Invite the school `name`. If `path` cannot be written, an earlier invitation stays good.

    Without `force`, the only file that it replaces is the invitation that this one cancels.
    """
    if not force and not _invites(path, home, name):
        require_absent([path])
    with replacing(path) as file:
        invitation = home.invite(name)
        file.write(invitation.model_dump_json(indent=2).encode())
    return invitation


def _stem(name: str) -> str:
    return re.sub(r"\W+", "-", name).strip("-")


def _invites(path: Path, home: ServerHome, name: str) -> bool:
    if not path.is_file() or path.stat().st_size > MAX_INVITATION_BYTES:
        return False
    try:
        earlier = Invitation.model_validate_json(path.read_bytes())
    except ValidationError:
        return False
    return (earlier.name.lower(), earlier.coordinator.key) == (name.lower(), home.coordinator.key)
