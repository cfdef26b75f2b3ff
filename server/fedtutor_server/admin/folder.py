"""The coordinator's folder: its public address, its keys and its certificate."""

import re
from contextlib import closing
from functools import cached_property
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple, Self

import tomli_w
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import Field, field_validator

from fedtutor_common.errors import InputError
from fedtutor_common.protocol import transport
from fedtutor_common.runtime.files import require_format, write_atomically
from fedtutor_common.schema import Schema, read_toml
from fedtutor_server.admin import certificates
from fedtutor_server.admin.membership import MemberStore

FORMAT = 1
CONFIG_FILE = "server.toml"
KEY_FILE = "coordinator.key"


class ServerConfig(Schema):
    format: int = FORMAT
    host: str
    port: int = Field(ge=1, le=65535)

    @field_validator("host")
    @classmethod
    def _is_a_bare_host(cls, host: str) -> str:
        try:
            return str(ip_address(host))
        except ValueError:
            if not re.fullmatch(
                r"([a-zA-Z0-9][a-zA-Z0-9-]{0,62}\.)*[a-zA-Z][a-zA-Z0-9-]{0,62}", host
            ):
                raise ValueError("give a host name or an IP address, without a port") from None
            return host.lower()


class InstitutionCertificate(NamedTuple):
    certificate: Path
    key: Path
    authority: Path


class ServerHome:
    def __init__(self, folder: Path) -> None:
        path = folder / CONFIG_FILE
        if not path.is_file():
            raise InputError(
                f"There is no coordinator in {folder}; run `fedtutor server init`, or give --dir."
            )
        stated = read_toml(path)
        require_format(path, stated.get("format", FORMAT), FORMAT)
        self.folder, self.config = folder, ServerConfig.checked(stated, str(path))

    @classmethod
    def create(
        cls, folder: Path, host: str, port: int, tls: InstitutionCertificate | None = None
    ) -> Self:
        if (folder / CONFIG_FILE).exists():
            raise InputError(
                f"{folder} already holds a coordinator; `fedtutor server renew` changes its "
                "certificate, and --dir names another folder."
            )
        tls_files = (
            certificates.AUTHORITY_FILE,
            certificates.AUTHORITY_KEY_FILE,
            certificates.SERVER_FILE,
        )
        for name in KEY_FILE, *tls_files:
            if (folder / name).exists():
                raise InputError(f"{folder / name} is in the way; move it, or give another --dir.")
        config = ServerConfig.checked({"host": host, "port": port}, "Address")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if tls:
            certificates.install(folder, config.host, **tls._asdict())
        else:
            certificates.make_authority(folder)
            certificates.issue(folder, config.host)
        write_atomically(folder / KEY_FILE, transport.private_pem(transport.new_key()))
        write_atomically(folder / CONFIG_FILE, tomli_w.dumps(config.model_dump()).encode())
        return cls(folder)

    @cached_property
    def key(self) -> ec.EllipticCurvePrivateKey:
        """Signs the messages to the sites. Unlike the certificate, it is never renewed."""
        return transport.load_private_key((self.folder / KEY_FILE).read_bytes())

    @property
    def coordinator(self) -> transport.Coordinator:
        return transport.Coordinator(
            host=self.config.host,
            port=self.config.port,
            authority=(self.folder / certificates.AUTHORITY_FILE).read_text(),
            key=transport.public_pem(self.key).decode(),
        )

    def invite(self, name: str) -> transport.Invitation:
        key = transport.new_key()
        with closing(MemberStore(self.folder)) as membership:
            name = membership.invite(name, transport.public_pem(key))
        return transport.Invitation(
            name=name,
            coordinator=self.coordinator,
            enrolment_key=transport.private_pem(key).decode(),
        )

    def renew(self, tls: InstitutionCertificate | None = None) -> None:
        if tls:
            certificates.install(self.folder, self.config.host, **tls._asdict())
        elif certificates.is_own_authority(self.folder):
            certificates.issue(self.folder, self.config.host)
        else:
            raise InputError(
                "This coordinator uses an institution's certificate; "
                "give the new one with --certificate and --key."
            )
