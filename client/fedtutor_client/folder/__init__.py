"""A school's folder: the name of every file in it, and the settings and keys that it holds."""

import json
import logging
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Literal, Self, TypeVar

import tomli_w
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import Field

from fedtutor_client.data.exports import partition
from fedtutor_client.data.options import Choice, ReadOptions
from fedtutor_client.data.split import Split
from fedtutor_client.data.table import Attempts
from fedtutor_client.folder.changes import DataWarning, check_against_last_export
from fedtutor_client.folder.copies import StoredAttempts, StoredAttemptsFile
from fedtutor_client.folder.export_files import ExportFiles, no_answers
from fedtutor_common.errors import Fault, InputError
from fedtutor_common.protocol import transport
from fedtutor_common.protocol.transport import Coordinator
from fedtutor_common.runtime.addresses import is_loopback
from fedtutor_common.runtime.files import require_format, write_atomically
from fedtutor_common.schema import Schema, SiteName, read_toml

FORMAT = 1
UNJOINED_NAME = "My school"
"""A school's name until it joins a federation, when it takes the name on its invitation."""

CONFIG_FILE = "site.toml"
POLICY_FILE = "policy.toml"
KEY_FILE = "site.key"
PENDING_KEY_FILE = "joining-{}.key"
AUTHORITY_FILE = "authority.pem"
COORDINATOR_KEY_FILE = "coordinator.pub"

AUDIT_FILE = "audit.sqlite"
SYNC_LOG_FILE = "syncs.sqlite"
JOURNAL_FILE = "journal.sqlite"
TOKENS_FILE = "tokens.sqlite"
SEEN_STUDENTS_FILE = "seen.sqlite"
EDITS_FILE = "edits.sqlite"
CURRICULUM_FILE = "school-curriculum.toml"
PAGE_TOKEN_FILE = "page.token"
ADMIN_TOKEN_FILE = "admin.token"

LAST_EXPORT_FILE = "last-export.arrow"
SNAPSHOT_FILE = "snapshot.arrow"
ACCEPTED_EXPORT_FILE = "accepted"
RUNS_FILE = "runs.json"
CHOICES_FILE = "choices.json"

EVIDENCE_FILE = "evidence.msgpack"
MODEL_FILE = "model.safetensors"
MODELS_FOLDER = "models"
MODELS_FILE = "models.json"
STATE_FOLDER = "state"
CACHE_FOLDER = "cache"
COMPARISON_FOLDER = "comparison"

LOCK_FILE = "site.lock"
STORED_COPIES_LOCK_FILE = "keeping.lock"
OPEN_LOCK_FILE = "open.lock"
OPEN_ADDRESS_FILE = "open-address"
CONTACT_FILE = "contact.json"
NODE_FILE = "node-id"

SchemaT = TypeVar("SchemaT", bound=Schema)

log = logging.getLogger(__name__)


class SiteConfig(Schema):
    """The settings in site.toml. Relative paths are relative to the site's folder."""

    format: int = FORMAT
    name: SiteName
    host: str = ""
    """The coordinator's host. It is blank at a school that has not joined a federation."""
    port: int = Field(default=0, ge=0, le=65535)
    proxy: str | None = Field(default=None, pattern=r"^http://\S+$")
    data: Path | None = None
    """The export's path. It is None if all answers come from a platform or from teachers."""
    split: Path | None = None
    promote: Literal["automatically", "by hand"] = "automatically"
    read: ReadOptions = ReadOptions()

    def export(self, folder: Path) -> ExportFiles:
        """Return the export's files and reading options, given the site's `folder`."""
        files = {name: folder / path for name, path in self.read.side_files().items()}
        options = self.read.model_copy(update=files)
        return ExportFiles(self.data and folder / self.data, options)


class FixedChoices(Schema):
    """The decisions made from the whole export, stored so that no later student changes them."""

    format: int = 1
    options: ReadOptions | None = None
    """The `[read]` table of site.toml at the time when the choices were made."""
    choices: dict[str, Choice] | None = None


class SiteHome:
    """A site's folder, with its settings, its keys and its export."""

    def __init__(self, folder: Path, *, wait_seconds: float = 5, checks: bool = True) -> None:
        """Open an existing site.

        Args:
            folder: The site's folder.
            wait_seconds: How long `read_export` waits for an export that is being written.
            checks: If false, `read_export` returns the current export whatever its `doubt`, and
                reads it with the fixed choices. This is for a privacy budget, under which no
                student may change how another is read.
        """
        self.folder, self._wait_seconds, self._checks = folder, wait_seconds, checks
        self.doubt: DataWarning | None = None
        """What was wrong with the newest export, when `read_export` was last called."""
        if not (folder / CONFIG_FILE).is_file():
            raise InputError(
                f"There is no site in {folder}; run `fedtutor open` or `fedtutor site join`, "
                "or give --dir."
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
        """Write a site's settings and keys into `folder`, and return the site.

        A policy, an audit log and models that are already there are kept.
        """
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(folder / KEY_FILE, transport.private_pem(key))
        write_atomically(folder / AUTHORITY_FILE, coordinator.authority.encode(), mode=0o644)
        write_atomically(folder / COORDINATOR_KEY_FILE, coordinator.key.encode(), mode=0o644)
        _write_config(folder, config)
        return cls(folder)

    @classmethod
    def open_or_create(cls, folder: Path) -> Self:
        """Return the site in `folder`, or else create one there that is in no federation."""
        if not (folder / CONFIG_FILE).exists():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not (folder / KEY_FILE).exists():  # A restore tells schools apart by their keys.
                write_atomically(folder / KEY_FILE, transport.private_pem(transport.new_key()))
            _write_config(folder, SiteConfig(name=UNJOINED_NAME))
        return cls(folder)

    @property
    def has_joined(self) -> bool:
        return bool(self.config.host)

    @property
    def config(self) -> SiteConfig:
        """The settings, read from disk each time so that the next run uses a changed path."""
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
        if not config.host:
            raise InputError(
                f"The school in {self.folder} is in no federation; run `fedtutor site join`."
            )
        stated = {
            "host": config.host,
            "port": config.port,
            "authority": (self.folder / AUTHORITY_FILE).read_text(),
            "key": (self.folder / COORDINATOR_KEY_FILE).read_text(),
        }
        return Coordinator.checked(stated, str(self.folder))

    @property
    def data_paths(self) -> list[Path]:
        """The files whose changes can alter what `read_export` returns."""
        return [*self.config.export(self.folder).paths(), self.folder / ACCEPTED_EXPORT_FILE]

    def read_export(self, is_erased: Callable[[str], bool] | None = None) -> Attempts:
        """Return the newest export that passed the checks. It is empty if there are no answers yet.

        An export that is still being written, cannot be read, is cut off or contradicts the one
        before is set aside. `doubt` then says why, and the last good one is returned.

        Args:
            is_erased: Says whether a student has been erased. A copy of a good export is saved
                only if this is given, since the copy must leave out erased students.

        Example:
            >>> home = SiteHome(Path("fedtutor-site"))  # doctest: +SKIP
            >>> home.read_export(journal.is_erased).ids("student")  # doctest: +SKIP
        """
        export, kept = (
            self.config.export(self.folder),
            StoredAttemptsFile(self.folder / LAST_EXPORT_FILE),
        )
        state = export.state_once_quiet(self._wait_seconds)
        if not self._checks:
            export = self._with_fixed_choices(export)
        try:
            attempts = export.read()
        except InputError as error:
            if not self._checks or kept.label() is None:
                raise
            return self._set_aside(
                DataWarning(Fault.BAD_DATA, str(error)), no_answers(), kept.load()
            )
        if state != export.state():
            unfinished = DataWarning(Fault.EXPORT_CUT_OFF, "It is still being written.")
            return self._set_aside(unfinished, attempts, kept.load())
        label = f"{state} {transport.VERSION} {export.options.model_dump_json()}"
        last_label = kept.label() or ""
        # Files that passed the checks are not checked again if only the options or release differ.
        if not last_label.startswith(state) and state != self._accepted_state():
            last = kept.load()
            if doubt := check_against_last_export(attempts, last.attempts if last else None):
                return self._set_aside(doubt, attempts, last)
        if is_erased and label != last_label:
            erased = attempts.frame["student"].isin(
                list(filter(is_erased, attempts.ids("student")))
            )
            with suppress(OSError):  # A full disk must not keep a good export from being used.
                kept.save(StoredAttempts(label, attempts.where(~erased.to_numpy())))
        self.doubt = None
        return attempts

    def fix_choices(self, attempts: Attempts) -> None:
        """Store the choices with which `attempts` were read. An empty export has none to store."""
        if not attempts.frame.empty:
            kept = FixedChoices(options=self.config.read, choices=attempts.choices.fixed)
            write_atomically(self.folder / CHOICES_FILE, kept.model_dump_json(indent=1).encode())

    def _with_fixed_choices(self, export: ExportFiles) -> ExportFiles:
        """Return the export with the stored choices among its options.

        The choices are made now if none were stored at joining, or if the options have changed
        since.
        """
        if read_json_file(self.folder / CHOICES_FILE, FixedChoices).options != self.config.read:
            self.fix_choices(export.read())
        fixed = read_json_file(self.folder / CHOICES_FILE, FixedChoices).choices
        return replace(export, options=export.options.model_copy(update={"fixed": fixed}))

    def accept_export(self) -> None:
        """Record that a person has confirmed the current export, so that it skips the checks."""
        state = self.config.export(self.folder).state_once_quiet(self._wait_seconds)
        write_atomically(self.folder / ACCEPTED_EXPORT_FILE, state.encode())

    def _accepted_state(self) -> str | None:
        with suppress(FileNotFoundError):
            return (self.folder / ACCEPTED_EXPORT_FILE).read_text()
        return None

    def _set_aside(
        self, doubt: DataWarning, attempts: Attempts, last: StoredAttempts | None
    ) -> Attempts:
        if doubt != self.doubt:
            log.warning("The newest export is not in order. %s", doubt)
        self.doubt = doubt
        return last.attempts if last and self._checks else attempts

    def load_split(self) -> Split:
        config = self.config
        if config.split is None:
            return Split()
        return partition.read_split(self.folder / config.split, config.read)[0]


def _write_config(folder: Path, config: SiteConfig) -> None:
    stated = {"format": FORMAT} | config.model_dump(mode="json", exclude_defaults=True)
    write_atomically(folder / CONFIG_FILE, tomli_w.dumps(stated).encode())


def proxy_for(config: SiteConfig) -> str | None:
    """Return the proxy to use: the site's setting, or else by HTTPS_PROXY and NO_PROXY."""
    if config.proxy or is_loopback(config.host):
        return config.proxy
    if urllib.request.proxy_bypass(config.host):
        return None
    proxy = urllib.request.getproxies().get("https")
    return proxy and (proxy if "://" in proxy else f"http://{proxy}")


def read_json_file(path: Path, kind: type[SchemaT]) -> SchemaT:
    """Read one of the site's own JSON files as a `kind`, or return the defaults if it is absent."""
    if not path.exists():
        return kind()
    try:
        stated = json.loads(path.read_bytes())
        require_format(path, stated["format"], kind.model_fields["format"].default)
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{path} is damaged; restore it, or delete it.") from None
    return kind.checked(stated, str(path))
