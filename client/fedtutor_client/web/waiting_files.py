"""Files that were uploaded to the page but not yet added. They are held only in memory."""

import threading
import time

from fedtutor_client.tutoring.classes.grants import Grant, NotFound
from fedtutor_client.tutoring.classes.previews import Preview
from fedtutor_client.tutoring.school import School
from fedtutor_common.errors import InputError

WAITING_SECONDS = 2 * 3600
MOST_WAITING = 60
MOST_WAITING_BYTES = 100 * 2**20
"""This limit and `MOST_WAITING` apply to each token separately."""


class WaitingFiles:
    """The previews of the files that wait to be added. Each token sees only its own files.

    An erasure drops all the files, since any of them may name the student.
    """

    def __init__(self, school: School) -> None:
        self._journal, self._lock = school.store.journal, threading.Lock()
        self._erasures = self._journal.position().erased
        self._previews: dict[str, tuple[str, Preview]] = {}

    def of(self, grant: Grant) -> list[Preview]:
        """Return the caller's waiting files, in the order in which they were sent."""
        erasures, earliest = self._journal.position().erased, time.time() - WAITING_SECONDS
        with self._lock:
            kept = self._previews if erasures == self._erasures else {}
            self._previews = {id: pair for id, pair in kept.items() if pair[1].file.time > earliest}
            self._erasures = erasures
            return [
                shown
                for author, shown in self._previews.values()
                if author == grant.name and grant.edits and grant.covers([shown.file.classroom])
            ]

    def find(self, grant: Grant, id: str) -> Preview:
        for shown in self.of(grant):
            if shown.file.id == id:
                return shown
        raise NotFound("That file is no longer waiting; send it again.")

    def require_room(self, grant: Grant, size: int) -> None:
        """Raise `InputError` if one more file of `size` bytes would exceed the caller's limits."""
        sizes = [len(shown.file.content) for shown in self.of(grant)]
        if len(sizes) >= MOST_WAITING or sum(sizes) + size > MOST_WAITING_BYTES:
            raise InputError(
                f"Up to {MOST_WAITING} files, of {MOST_WAITING_BYTES >> 20} MB in all, may wait; "
                "add or drop some first."
            )

    def keep(self, grant: Grant, shown: Preview) -> None:
        with self._lock:
            self._previews[shown.file.id] = grant.name, shown

    def drop(self, id: str) -> None:
        with self._lock:
            self._previews.pop(id, None)
