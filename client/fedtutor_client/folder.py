"""A school's folder: the name of every file in it, and the settings and keys that it holds."""

import urllib.request
from functools import cached_property
from pathlib import Path
from typing import Self

import tomli_w
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import Field

from fedtutor_client.data.exports import partition
from fedtutor_client.data.exports.reading import read
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.split import Split
from fedtutor_client.data.table import Attempts
from fedtutor_common.errors import InputError
from fedtutor_common.protocol import transport
from fedtutor_common.protocol.transport import Coordinator
from fedtutor_common.runtime.addresses import is_loopback
from fedtutor_common.runtime.files import require_format, write_atomically
from fedtutor_common.schema import Schema, SiteName, read_toml

FORMAT = 1

CONFIG_FILE = "site.toml"
POLICY_FILE = "policy.toml"
KEY_FILE = "site.key"
DRAFT_KEY_FILE = "joining-{}.key"
AUTHORITY_FILE = "authority.pem"
COORDINATOR_KEY_FILE = "coordinator.pub"

AUDIT_FILE = "audit.sqlite"
JOURNAL_FILE = "journal.sqlite"
TOKENS_FILE = "tokens.sqlite"
PAGE_TOKEN_FILE = "page.token"

MODEL_FILE = "model.safetensors"
MODELS_FOLDER = "models"
STATE_FOLDER = "state"
CACHE_FOLDER = "cache"
COMPARISON_FOLDER = "comparison"

LOCK_FILE = "site.lock"
CONTACT_FILE = "contact.json"
NODE_FILE = "node-id"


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

    def load_split(self) -> Split:
        config = self.config
        if config.split is None:
            return Split()
        return partition.read_split(self.folder / config.split, config.read)[0]


def read_export(folder: Path, config: SiteConfig) -> Attempts:
    skills = config.read.skills_file
    options = config.read.model_copy(update={"skills_file": skills and folder / skills})
    return read(folder / config.data, options)


def proxy_for(config: SiteConfig) -> str | None:
    """The site's own setting, or else the machine's HTTPS_PROXY and NO_PROXY."""
    if config.proxy or is_loopback(config.host):
        return config.proxy
    if urllib.request.proxy_bypass(config.host):
        return None
    proxy = urllib.request.getproxies().get("https")
    return proxy and (proxy if "://" in proxy else f"http://{proxy}")
