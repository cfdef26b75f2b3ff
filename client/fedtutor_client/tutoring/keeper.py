"""Shares one gradebook among threads, and keeps it up with the journal and the site's files."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from operator import le
from pathlib import Path

from fedtutor_client.answers import erasure
from fedtutor_client.answers.histories import Histories
from fedtutor_client.answers.journal import Journal, Position
from fedtutor_client.answers.rows import Entries
from fedtutor_client.data.table import Attempts
from fedtutor_client.folder.export_files import no_answers
from fedtutor_client.tutoring.gradebook import Gradebook
from fedtutor_client.tutoring.lists import Lists
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.runtime.priority import giving_way

LOADED_TOGETHER = 100
ERASURE_RETRY_SECONDS = 2.0
REST = 4
"""Work in the background rests this many times as long as it works, so few requests meet it."""

log = logging.getLogger(__name__)


class Keeper:
    """Readers hold one lock, briefly. A writer holds another while it stores a batch, and the
    readers' only to take the result in, so no reader waits for the disk.

    Args:
        model, attempts, lists: What the first gradebook is made from.
        folder: The site's folder. Without one, the journal is kept in memory.
        site: The school's name.
    """

    def __init__(
        self,
        model: ModelFile | None,
        attempts: Attempts | None,
        lists: Lists,
        *,
        folder: Path | None,
        site: str,
    ) -> None:
        self.journal, self._site = Journal(folder), site
        self._reading, self._writing = threading.RLock(), threading.RLock()
        self._cleaning, self._obstacle, self._cleaned_at = threading.Lock(), "", 0.0
        self._own_batch: tuple[Position, Position] | None = None
        self.book = self._new_book(model, attempts, lists)

    def close(self) -> None:
        with self._writing, self._reading:
            self.journal.close()

    @contextmanager
    def reading(self) -> Iterator[Gradebook]:
        """The gradebook, with every entry that any process has had acknowledged.

        Do not call it again inside the block.
        """
        if self._is_behind():
            with self._writing:
                self._follow(self.book)
        with self._reading:
            yield self.book

    def settled(self) -> None:
        """Read again each history that is due, so that the register is right about everyone."""
        with self.reading() as book:
            students = list(book.rewritten)
        for student in students:
            with self._reading:
                self.book.settle(student)

    def write(self, entries: Callable[[Histories], Entries]) -> list[bool]:
        """Store what `entries` makes of the histories as they are now, and take it in."""
        with self._writing:
            self._follow(self.book)
            try:
                new = self.journal.write(entries(self.book.histories), self._announce)
                self._follow(self.book)
            finally:
                self._own_batch = None
        return new

    def erase(self, student: str) -> bool:
        """See `School.erase`."""
        with self._writing:
            self._follow(book := self.book)
            known = (
                student in book.register
                or student in book.names
                or bool(book.histories.answers(student))
                or self.journal.is_erased(student)
                or (book.model is not None and student in book.model.students)
            )
            self.journal.erase(student, book.histories.names_only_of(student))
            self._follow(book)
        if obstacle := self._clean():
            raise erasure.ErasureUnfinished(obstacle, known=known)
        return known

    def take_up(self, model: ModelFile | None, attempts: Attempts | None, lists: Lists) -> None:
        """See `School.take_up`."""
        with self.reading() as book:  # Who may see whom does not wait for the rest.
            book.take_roster(lists)
        book = self._new_book(model, attempts, lists)
        for group in groups(list(book.register)):
            book.prepare(group)
        if book.model:
            book.standing("").steps(1)  # Infers the prerequisites now, so that no request waits.
        with self._writing:
            self._follow(book)
            with self._reading:
                self.book = book
            self._save_erased_names()
        self._clean()

    def keep_up(self, stop: threading.Event, seconds: float) -> None:
        """Spend up to `seconds` on work that no request should have to wait for."""
        deadline = time.monotonic() + seconds
        with self.reading() as book:
            overdue = book.overdue()
        due = time.monotonic() > self._cleaned_at + ERASURE_RETRY_SECONDS
        if self._save_erased_names(only_if_new=True) or (
            due and not erasure.is_finished(self.journal)
        ):
            self._clean()
        for student in giving_way(overdue):
            with self._writing, self.reading() as book:
                started = time.monotonic()
                book.prepare([student])
            if stop.wait(REST * (time.monotonic() - started)) or time.monotonic() > deadline:
                return
        stop.wait(deadline - time.monotonic())

    def _new_book(
        self, model: ModelFile | None, attempts: Attempts | None, lists: Lists
    ) -> Gradebook:
        histories = Histories(self.journal, attempts or no_answers(), self._site)
        return Gradebook(histories, lists, model)

    def _announce(self, before: Position, after: Position) -> None:
        self._own_batch = before, after

    def _is_behind(self) -> bool:
        """A reader need not wait for a batch that a writer here has yet to acknowledge."""
        latest, own, seen = self.journal.position(), self._own_batch, self.book.histories.position
        return seen != latest and not (own and own[1] == latest and all(map(le, own[0], seen)))

    def _follow(self, book: Gradebook) -> None:
        """Only the holder of the writers' lock calls it."""
        while news := book.histories.news():
            with self._reading:
                book.take_in(news)

    def _save_erased_names(self, *, only_if_new: bool = False) -> bool:
        """The process that erased a student may not have had the export, which has their names."""
        with self._writing:
            book = self.book
            if not self.journal.position().erased or (only_if_new and not book.histories.orphans):
                return False
            in_use = book.names_in_use()
            self.journal.update_erased_names(erased=book.histories.orphans - in_use, in_use=in_use)
            book.histories.orphans.clear()
            return True

    def _clean(self) -> str | None:
        with self._cleaning:
            obstacle, self._cleaned_at = erasure.clean(self.journal), time.monotonic()
            if obstacle and obstacle != self._obstacle:
                log.warning("An erasure is not finished: %s It will be tried again.", obstacle)
            elif self._obstacle and not obstacle:
                log.info("Every erasure is finished.")
            self._obstacle = obstacle or ""
        return obstacle


def groups(students: Iterable[str]) -> Iterator[list[str]]:
    rest = iter(students)
    while group := list(islice(rest, LOADED_TOGETHER)):
        yield group
