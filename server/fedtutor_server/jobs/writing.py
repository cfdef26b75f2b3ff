"""Writing to the coordinator's folder, on a disk that may be full."""

import logging
import secrets
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from fedtutor_common.runtime.files import is_full_disk
from fedtutor_server.jobs.history import Run
from fedtutor_server.jobs.store import RunStore

RESERVE_BYTES = 2**20

log = logging.getLogger(__name__)


class RetryingWriter:
    """Writes to the run store. On a full disk, it reports that and retries until there is space.

    Any other error is raised.
    """

    def __init__(self, store: RunStore) -> None:
        self._store, self._reserve = store, store.folder / "reserve"
        self._keep_a_reserve()

    def update(self, run: Run, **changes: Any) -> Run:
        self.write(lambda: self._store.update(run.id, **changes))
        return run.model_copy(update=changes)

    def write(self, write: Callable[[], object]) -> None:
        shown = False
        while True:
            try:
                write()
                break
            except (OSError, sqlite3.OperationalError) as error:
                if not is_full_disk(error, self._store.folder):
                    raise
                cause = error.strerror if isinstance(error, OSError) else error
                status = f"The coordinator cannot write to its folder ({cause}); free some space."
                if not shown:
                    log.error("%s", status)
                    with suppress(OSError, sqlite3.OperationalError):
                        self._reserve.unlink(missing_ok=True)
                        if run := self._store.next_run():
                            self._store.update(run.id, phase="waiting", status=status)
                    shown = True
                time.sleep(1)
        if shown:
            self._keep_a_reserve()

    def _keep_a_reserve(self) -> None:
        """Keep a spare file. Deleting it on a full disk makes room to store the run's status."""
        with suppress(OSError):
            self._reserve.write_bytes(secrets.token_bytes(RESERVE_BYTES))
