"""Keeps a school's newest snapshot up to date with its journal and its files."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from operator import le
from pathlib import Path

from fedtutor_client.answers import erasure, rosters
from fedtutor_client.answers.class_ids import class_scoped_id
from fedtutor_client.answers.edit_log import EditLog
from fedtutor_client.answers.histories import Histories, JournalChanges
from fedtutor_client.answers.journal import Journal, Position
from fedtutor_client.answers.rows import Entries
from fedtutor_client.answers.uploads import combine
from fedtutor_client.data.records import warn_if_all_ids_unknown
from fedtutor_client.data.table import Attempts
from fedtutor_client.estimation.evidence import Evidence
from fedtutor_client.estimation.ledger_evidence import LedgerEvidence
from fedtutor_client.folder import EVIDENCE_FILE
from fedtutor_client.folder.export_files import no_answers
from fedtutor_client.tutoring.classes.class_lists import ClassListEdits
from fedtutor_client.tutoring.course.lists import SchoolLists
from fedtutor_client.tutoring.course.skills import Course, CourseInputs
from fedtutor_client.tutoring.live_model import LiveModel
from fedtutor_client.tutoring.snapshot import Snapshot, SnapshotInputs
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.modelfile import ModelFile

ERASURE_RETRY_SECONDS = 2.0

log = logging.getLogger(__name__)


class _LoadedSchool:
    """One export, model and set of lists, with the snapshot made from them and the journal."""

    def __init__(self, histories: Histories, stored: ModelFile | None, lists: SchoolLists) -> None:
        self.histories, self.lists, self.stored, journal = (
            histories,
            lists,
            stored,
            histories.journal,
        )
        self.position = histories.position
        """The journal position of the last entries that `snapshot` includes."""
        if stored:
            self.stored = erasure.restore_aliased_ids(stored, journal, self.names_in_use())
        self.model = LiveModel(self.stored) if self.stored else None
        self._ledger_state, self._ledger = (
            self._ledger_file_state(),
            LedgerEvidence.load(journal.folder),
        )
        attempts = histories.export.edits.table(histories.export.attempts)
        exported = Snapshot.of(self.setting(), attempts, histories.people.names)
        self.snapshot = reduce(self._snapshot_after, histories.backlog(), exported)

    def follow(self) -> None:
        """Apply the journal's new entries. The caller must hold the writers' lock."""
        histories, snapshot = self.histories, self.snapshot
        export, stated = histories.export, histories.people.rosters
        if not (news := histories.advance()):
            return
        if news.erasures:
            erased = histories.journal.erased({*snapshot.tables, *snapshot.uses})
            news = news._replace(rewritten=news.rewritten | erased, users=news.users | erased)
        snapshot = self._snapshot_after(snapshot, news)
        if histories.export is not export:
            snapshot = snapshot.rebuilt(self.setting())
        elif histories.people.rosters != stated:
            snapshot = replace(snapshot, setting=self.setting())
        try:
            if self.model and self.model.has_read_answers:
                self.model.apply_changed_answers(
                    snapshot, {row.student for row in news.added}, news.rewritten
                )
        finally:
            self.snapshot, self.position = snapshot, news.position

    def follow_ledger(self) -> None:
        """Load the evidence of the last sync. The caller must hold the writers' lock."""
        self._ledger_state = self._ledger_file_state()
        self._ledger = LedgerEvidence.load(self.histories.journal.folder)
        setting = replace(self.snapshot.setting, ledger=self._ledger)
        federation = setting.other_schools_evidence(self.snapshot.course)
        self.snapshot = replace(self.snapshot, setting=setting, federation=federation)
        if self.model:
            self.model.refresh(self.snapshot)

    def has_missed_a_sync(self) -> bool:
        return self._ledger_state != self._ledger_file_state()

    def _ledger_file_state(self) -> tuple[int, int] | None:
        folder = self.histories.journal.folder
        with suppress(FileNotFoundError):
            if folder:
                return (found := (folder / EVIDENCE_FILE).stat()).st_ino, found.st_mtime_ns
        return None

    def _snapshot_after(self, snapshot: Snapshot, news: JournalChanges) -> Snapshot:
        replaced = {student: self.histories.of(student) for student in news.rewritten}
        uses = {student: self.histories.entries(student).uses for student in news.users}
        changed = snapshot.with_changes(news.added, replaced, uses)
        return replace(changed, names=self.histories.people.names)

    def setting(self) -> SnapshotInputs:
        histories, info = self.histories, self.stored.info if self.stored else None
        catalogue, journal = info.catalogue if info else Catalogue(), histories.journal
        hidden = erasure.erased_catalogue_ids(journal, catalogue, histories.orphans)
        hidden = hidden and hidden - self.names_in_use()
        sources = CourseInputs(
            histories.export, histories.site, catalogue, self.lists.curriculum, hidden
        )
        lists = self.lists.without_students(journal.erased(self.lists.students))
        student = histories.people.links.student
        lists = replace(
            lists,
            names={student(id): name for id, name in lists.names.items()},
            classes=tuple((student(id), name) for id, name in lists.classes),
        )
        trained_with = self.model.evidence_for if self.model else _no_evidence
        ledger = self._ledger.with_options_of(self.stored)
        people = histories.people
        class_lists = ClassListEdits(histories.edits, people.links, journal.erased)
        return SnapshotInputs(
            sources, lists, info, trained_with, ledger, people.classes, class_lists
        )

    def names_in_use(self) -> set[str]:
        """Return the ids of the skills and problems in the school's answers or curriculum."""
        plan = self.lists.curriculum
        return self.histories.skill_and_problem_ids().union(
            *((plan.skills, plan.problems) if plan else ())
        )


class Store:
    """Holds a school's journal and its newest snapshot, for use by several threads.

    Writers take turns. Each stores its entries, builds the next snapshot, and replaces the old one
    in a single step. A reader takes the newest snapshot, and waits for no writer of this process.

    Args:
        model, attempts, lists: The inputs of the first snapshot.
        folder: The site's folder. Without one, the journal is kept in memory.
        site: The school's name.
    """

    def __init__(
        self,
        model: ModelFile | None,
        attempts: Attempts | None,
        lists: SchoolLists,
        *,
        folder: Path | None,
        site: str,
    ) -> None:
        self.journal, self._site, self._writing = Journal(folder), site, threading.RLock()
        self._cleaning, self._erasure_failure, self._cleaned_at = threading.Lock(), "", 0.0
        self.edit_log, self._loading = EditLog(folder), threading.RLock()
        self.uploaded = Counter[str]()
        """By the id of each upload, how many of its answers count."""
        self._files, self._edits_version = (model, attempts, lists), 0
        self._unacknowledged_batch: tuple[Position, Position] | None = None
        self._current, self._has_export = self._load(model, attempts, lists), attempts is not None

    def close(self) -> None:
        with self._writing:
            self.journal.close()
            self.edit_log.close()

    @property
    def snapshot(self) -> Snapshot:
        """The newest snapshot. It includes every entry that any process has acknowledged."""
        return self._up_to_date().snapshot

    @property
    def histories(self) -> Histories:
        """The snapshot's answers as whole rows, with their ids."""
        return self._up_to_date().histories

    def snapshot_and_model(self) -> tuple[Snapshot, LiveModel | None]:
        """Return the snapshot and the model. The model first reads the answers, if it has not."""
        current = self._up_to_date()
        if current.model and not current.model.has_read_answers:
            current.model.load()
            with self._writing:
                current.model.read_all_answers(current.snapshot)
        return current.snapshot, current.model

    def write(self, entries: Callable[[Histories], Entries]) -> list[bool]:
        """Write entries to the journal, and update the snapshot. Returns whether each answer is
        new.

        Args:
            entries: A function that builds the entries from the current histories. It is called
                with the writers' lock held.
        """
        with self._writing:
            self._current.follow()
            try:
                new = self.journal.write(
                    entries(self._current.histories), self._note_unacknowledged_batch
                )
                self._current.follow()
            finally:
                self._unacknowledged_batch = None
        return new

    def store_roster(self, source: str, roster: rosters.Roster) -> None:
        """Store what a platform or the school says of its students' ids, names and classes."""
        with self._writing:
            self._current.follow()
            entries, erased = rosters.roster_changes(self._current.histories, source, roster)
            if any(entries):
                self.write(lambda _: entries)
            for id in sorted(erased):
                self._erase(id)
        if erased:
            self._finish_erasures()

    def erase(self, student: str) -> bool:
        """See `School.erase`."""
        with self._writing:
            self._current.follow()
            snapshot, histories = self._current.snapshot, self._current.histories
            student = histories.people.links.student(student)
            known = (
                student in snapshot.uses
                or student in snapshot.setting.lists.students
                or student in snapshot.names
                or student in snapshot.setting.class_lists.added
                or bool(histories.answers(student))
                or self.journal.is_erased(student)
                or (
                    snapshot.setting.model is not None
                    and student in snapshot.setting.model.students
                )
            )
            # Erase the student's suspected duplicate records too, or they would begin to count.
            doubles = [id for id, of in histories.people.held_back.items() if of == student]
            for id in *doubles, *self._names_as_ids(student), student:
                self._erase(id)
        if obstacle := self._finish_erasures():
            raise erasure.ErasureUnfinished(obstacle, known=known)
        return known

    def reload_with(
        self, model: ModelFile | None, attempts: Attempts | None, lists: SchoolLists
    ) -> None:
        """See `School.reload_with`."""
        # The roster decides which students a teacher may see, so apply it before the slow load.
        with self._writing:
            current = self._current
            current.lists = replace(current.lists, names=lists.names, classes=lists.classes)
            current.snapshot = replace(current.snapshot, setting=current.setting())
        with self._loading:
            new = self._load(model, attempts, lists)
            if new.model:
                new.model.read_all_answers(new.snapshot)
            with self._writing:
                new.follow()
                self._current, self._has_export = new, attempts is not None
                self._files = model, attempts, lists
                self._save_erased_names()
        self._finish_erasures()

    def rename(self, site: str) -> None:
        """Change the school's name. The new name applies from the next `reload_with`."""
        self._site = site

    def reload_edits(self) -> None:
        """Load the school anew, with the edit log as it is now."""
        with self._loading:
            self.reload_with(*self._files)

    def do_background_work(self) -> None:
        """Do the work that no request should have to wait for. A server calls it every second."""
        if self.edit_log.version() != self._edits_version:
            self.reload_edits()
        if self._up_to_date().has_missed_a_sync():
            with self._writing:
                self._current.follow_ledger()
        due = time.monotonic() > self._cleaned_at + ERASURE_RETRY_SECONDS
        if self._save_erased_names(only_if_new=True) or (
            due and not (self._cleaned_at and erasure.is_finished(self.journal))
        ):
            self._finish_erasures()

    def _names_as_ids(self, student: str) -> list[str]:
        """Return the ids that a class's mark book would make from the student's name alone.

        They must be erased too, or such a file would bring the student back.
        """
        snapshot = self._current.snapshot
        classes = {each.classroom for each in self.edit_log.edits("upload", "enrolment")}
        name, own = snapshot.name_of(student), snapshot.membership.classes_of(student)
        ids = [class_scoped_id(each, name) for each in own & classes] if name else []
        return [id for id in ids if id not in snapshot.membership.classes]

    def _erase(self, id: str) -> None:
        histories = self._current.histories
        names = histories.ids_used_only_by(histories.people.links.student(id))
        try:
            self.journal.erase(id, names, self._note_unacknowledged_batch)
            self._current.follow()
        finally:
            self._unacknowledged_batch = None

    def _load(
        self, model: ModelFile | None, attempts: Attempts | None, lists: SchoolLists
    ) -> _LoadedSchool:
        self._edits_version, edits = self.edit_log.version(), self.edit_log.in_force()
        whole, self.uploaded = combine(attempts or no_answers(), self.edit_log.uploads())
        histories = Histories(self.journal, whole, self._site, edits)
        follower, export = _LoadedSchool(histories, model, lists), histories.export
        listed = lists.students
        linked = histories.people.links.ids
        lists.warn_if_roster_mismatches(
            [next((id for id in linked(s) if id in listed), s) for s in export.spans]
        )
        follower.snapshot.library.warn_of_unknown_skills(follower.snapshot.course)
        named = {"The model": model and model.info.catalogue, "The curriculum": lists.curriculum}
        for name, catalogue in named.items():
            if isinstance(catalogue, Catalogue) and not follower.snapshot.course.bank_ids:
                warn_if_all_ids_unknown(export.attempts, catalogue, self._site, name)
        return follower

    def _up_to_date(self) -> _LoadedSchool:
        """Return the current state, after applying any new journal entries.

        A reader does not wait for a batch that a writer in this process has yet to acknowledge.
        """
        latest, own, seen = (
            self.journal.position(),
            self._unacknowledged_batch,
            self._current.position,
        )
        is_own = own is not None and own[1] == latest and all(map(le, own[0], seen))
        if not (is_own or all(map(le, latest, seen))):
            with self._writing:
                self._current.follow()
        return self._current

    def _note_unacknowledged_batch(self, before: Position, after: Position) -> None:
        self._unacknowledged_batch = before, after

    def _save_erased_names(self, *, only_if_new: bool = False) -> bool:
        """Record in the journal the skills and problems that only erased students had.

        The process that erased a student may not have had the export, from which these are found.
        Returns whether the journal was updated.
        """
        current = self._current
        if not self.journal.position().erased or (only_if_new and not current.histories.orphans):
            return False
        with self._writing:
            orphans, in_use = current.histories.orphans, current.names_in_use()
            self.journal.update_erased_names(erased=orphans - in_use, in_use=in_use)
            orphans.clear()
        return True

    def _finish_erasures(self) -> str | None:
        """Remove erased students' data from the site's files. Returns why that failed, or None."""
        with self._writing:
            in_use = self._current.names_in_use() if self._has_export else None
        with self._cleaning:
            obstacle, self._cleaned_at = (
                erasure.clean_erased_data(self.journal, in_use),
                time.monotonic(),
            )
            if obstacle and obstacle != self._erasure_failure:
                log.warning("An erasure is not finished: %s It will be tried again.", obstacle)
            elif self._erasure_failure and not obstacle:
                log.info("Every erasure is finished.")
            self._erasure_failure = obstacle or ""
        return obstacle


def _no_evidence(course: Course) -> Evidence:
    return Evidence.empty(len(course.skills), len(course.problems))
