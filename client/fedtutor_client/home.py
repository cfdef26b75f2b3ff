"""A school's folder: who it is, where its export lies, and which coordinator it works with."""

import urllib.request
from functools import cached_property
from pathlib import Path
from typing import Self

import tomli_w
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import Field

from fedtutor_client import data, policy
from fedtutor_client.data import ReadOptions
from fedtutor_client.data.table import Attempts
from fedtutor_client.split import Split
from fedtutor_client.tutoring.journal import with_recorded
from fedtutor_common import transport
from fedtutor_common.errors import InputError
from fedtutor_common.files import require_format, write_atomically
from fedtutor_common.schema import Schema, SiteName, read_toml
from fedtutor_common.transport import Coordinator

FORMAT = 1
CONFIG_FILE = "site.toml"
KEY_FILE = "site.key"
AUTHORITY_FILE = "authority.pem"
COORDINATOR_KEY_FILE = "coordinator.pub"


class SiteConfig(Schema):
    """Relative paths count from the site's folder."""

    format: int = FORMAT
    name: SiteName
    host: str = Field(min_length=1)
    port: int = Field(ge=1, le=65535)
    proxy: str | None = Field(default=None, pattern=r"^http://\S+$")
    data: Path
    split: Path | None = None
    read: ReadOptions = ReadOptions()


class SiteHome:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if not (folder / CONFIG_FILE).is_file():
            raise InputError(
                f"There is no site in {folder}; run `fedtutor site join`, or give --dir."
            )
        self.name = self.config.name

    @classmethod
    def create(
        cls,
        folder: Path,
        config: SiteConfig,
        coordinator: Coordinator,
        key: ec.EllipticCurvePrivateKey,
    ) -> Self:
        """The policy, the audit log and the models that are already there stay."""
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(folder / KEY_FILE, transport.private_pem(key))
        write_atomically(folder / AUTHORITY_FILE, coordinator.authority.encode(), mode=0o644)
        write_atomically(folder / COORDINATOR_KEY_FILE, coordinator.key.encode(), mode=0o644)
        policy.write_default(folder)
        stated = {"format": FORMAT} | config.model_dump(mode="json", exclude_defaults=True)
        write_atomically(folder / CONFIG_FILE, tomli_w.dumps(stated).encode())
        return cls(folder)

    @property
    def config(self) -> SiteConfig:
        """As it is now, so the next run also follows a path that has been changed."""
        path = self.folder / CONFIG_FILE
        stated = read_toml(path)
        require_format(path, stated.get("format", FORMAT), FORMAT)
        return SiteConfig.checked(stated, str(path))

    @cached_property
    def key(self) -> ec.EllipticCurvePrivateKey:
        try:
            return transport.load_private_key((self.folder / KEY_FILE).read_bytes())
        except ValueError:
            raise InputError(
                f"{self.folder / KEY_FILE} is damaged; restore it, or ask for a new invitation."
            ) from None

    @property
    def fingerprint(self) -> str:
        return transport.fingerprint(transport.public_pem(self.key))

    @property
    def coordinator(self) -> Coordinator:
        config = self.config
        stated = {
            "host": config.host,
            "port": config.port,
            "authority": (self.folder / AUTHORITY_FILE).read_text(),
            "key": (self.folder / COORDINATOR_KEY_FILE).read_text(),
        }
        return Coordinator.checked(stated, str(self.folder))

    @property
    def data_paths(self) -> list[Path]:
        """The files of the export, and its skills file."""
        config = self.config
        path, skills = self.folder / config.data, config.read.skills_file
        files = sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]
        return [*files, self.folder / skills] if skills else files

    def read_export(self) -> Attempts:
        return read_export(self.folder, self.config)

    def load_attempts(self) -> Attempts:
        """The export as it is now, with recorded answers and without erased students."""
        return with_recorded(self.read_export(), self.folder)

    def load_split(self) -> Split:
        config = self.config
        if config.split is None:
            return Split()
        return data.partition.read_split(self.folder / config.split, config.read)[0]


def read_export(folder: Path, config: SiteConfig) -> Attempts:
    skills = config.read.skills_file
    options = config.read.model_copy(update={"skills_file": skills and folder / skills})
    return data.read(folder / config.data, options)


def proxy_for(config: SiteConfig) -> str | None:
    """The site's own setting, or else the machine's HTTPS_PROXY and NO_PROXY."""
    if config.proxy or transport.is_loopback(config.host):
        return config.proxy
    if urllib.request.proxy_bypass(config.host):
        return None
    proxy = urllib.request.getproxies().get("https")
    return proxy and (proxy if "://" in proxy else f"http://{proxy}")
