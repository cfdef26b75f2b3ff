"""All that a person can do to a federation. The commands and the dashboard both come here."""

import getpass
import logging
import os
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from fedtutor_common.errors import InputError
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.run_names import SYNC_PREFIX
from fedtutor_server.admin import invitations
from fedtutor_server.admin.act_log import ActLog
from fedtutor_server.admin.folder import ServerHome
from fedtutor_server.admin.membership import MemberStore
from fedtutor_server.jobs import control
from fedtutor_server.jobs.history import Run
from fedtutor_server.jobs.store import RunStore
from fedtutor_server.jobs.sync_queue import SyncJob, SyncSchedule
from fedtutor_server.training.ledger import WITHDRAWABLE

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Acts:
    """Each act is recorded. Most return the sentence that says what was done.

    Bad input raises `InputError` and changes nothing.

    Args:
        folder: The coordinator's.
        by: Who acts, for the record.
    """

    folder: Path
    by: str

    @classmethod
    def by_command(cls, folder: Path) -> Self:
        try:
            account = os.environ.get("SUDO_USER") or getpass.getuser()
        except (KeyError, OSError):  # A container's user may have no name.
            account = "an unnamed account"
        return cls(ServerHome(folder).folder, f"command, as {account}")

    def invite(self, name: str, path: Path | None = None, *, force: bool = False) -> str:
        """Returns the invitation, which is also written to `path` if one is given."""
        home = ServerHome(self.folder)
        made = invitations.write(home, name, path, force=force) if path else home.invite(name)
        self._record("invite", f"Invited {made.name}.")
        return made.model_dump_json(indent=2)

    def approve(self, name: str, fingerprint: str | None) -> str:
        with closing(MemberStore(self.folder)) as members:
            site = members.approve(name, expected_fingerprint=fingerprint)
        checked = "" if fingerprint else " Its fingerprint was not checked."
        done = f"Approved {site.name}, with the key {site.fingerprint}.{checked}"
        return self._record("approve", done)

    def revoke(self, name: str) -> str:
        with closing(MemberStore(self.folder)) as members:
            return self._record("revoke", f"Revoked {members.revoke(name).name}.")

    def start(
        self, settings: control.Settings, curriculum: Catalogue | None, start_from: str | None
    ) -> Run:
        with closing(RunStore(self.folder)) as store:
            run = control.start(store, settings, curriculum=curriculum, start_from=start_from)
            origin = f", going on from run {store.find(start_from).name}" if start_from else ""
        self._record("start", f"Queued run {run.name} of `{run.settings.model}`{origin}.")
        return run

    def stop(self, run: str | None) -> str:
        with closing(RunStore(self.folder)) as store:
            return self._record("stop", f"Run {control.stop(store, run).name} will stop.")

    def schedule(
        self, every: str, at: str | None, settings: control.Settings, curriculum: Catalogue | None
    ) -> str:
        with closing(RunStore(self.folder)) as store:
            made = control.schedule(store, every, at, settings, curriculum=curriculum)
        return self._record("schedule", f"Scheduled `{made.settings.model}` {made.timetable}.")

    def cancel_schedule(self) -> str:
        with closing(RunStore(self.folder)) as store:
            control.cancel_schedule(store)
        return self._record("schedule", "Ended the timetable.")

    def withdraw(self, run: str | None, *, evidence: bool = False) -> str:
        with closing(RunStore(self.folder)) as store:
            withdrawn, now = control.withdraw(store, run)
            if evidence:
                store.ledger().withdraw(f"{withdrawn.id}/*")
        also = ", with what it added to the ledger" * evidence
        left = f"Run {now.name} is the current model." if now else "There is no current model."
        return self._record("withdraw", f"Run {withdrawn.name} is withdrawn{also}. {left}")

    def sync(self) -> SyncJob:
        with closing(RunStore(self.folder)) as store:
            job = store.sync_queue.ask()
        self._record("sync", f"Asked for sync {job.number}.")
        return job

    def schedule_syncs(self, schedule: SyncSchedule) -> str:
        with closing(RunStore(self.folder)) as store:
            store.sync_queue.set_schedule(schedule)
        return self._record("sync", f"Schools sync {schedule.timetable or 'only when asked'}.")

    def withdraw_sync(self, number: int) -> str:
        with closing(RunStore(self.folder)) as store:
            job = store.sync_queue.find(number)
            if not store.ledger().withdraw(f"{SYNC_PREFIX}*-{job.number}/*"):
                raise InputError(
                    f"Sync {number} cannot be withdrawn: it added nothing, has been withdrawn, "
                    f"or is not among the ledger's last {WITHDRAWABLE} entries."
                )
            store.sync_queue.update(number, withdrawn=True)
        return self._record("withdraw", f"Sync {number} is withdrawn.")

    def _record(self, act: str, what: str) -> str:
        try:
            with closing(ActLog(self.folder)) as acts:
                acts.add(self.by, act, what)
        except (OSError, sqlite3.Error) as error:  # The act was done, so the command must not fail.
            log.error("This is missing from the record of acts (%s): %s", error, what)
        return what
