"""Matches the students in a teacher's file to those whom the school already has."""

from collections import Counter
from collections.abc import Mapping

from fedtutor_client.answers.class_ids import (
    class_scoped_id,
    id_without_class,
    is_class_scoped_id,
    is_unique_across_classes,
    names_may_match,
)
from fedtutor_client.tutoring.classes.editor import ClassEditor
from fedtutor_common.documents.phrases import count_of
from fedtutor_common.errors import InputError

MOST_STUDENTS_PER_UPLOAD = 2000
"""The most students in a teacher's file or list. It does not apply to a whole-school token."""


class StudentIdMatches:
    """Chooses the id under which each student of a file or a list is stored.

    A student who is already in the class keeps their record. A teacher's file cannot affect any
    other record. It is treated alike whether or not the school has an id, so a teacher cannot use a
    file to find out which students exist.

    Args:
        editor: The caller, and the class.
        written: The students' names, which may be blank, by their ids in the file.
        same_students: See `MatchingChoices`. It is used only with a whole-school token.
        is_list: Whether the file is a class list, which brings back students who were taken off.
    """

    def __init__(
        self,
        editor: ClassEditor,
        written: Mapping[str, str],
        *,
        same_students: bool | None = None,
        is_list: bool = False,
    ) -> None:
        if not editor.by_school and len(written) > MOST_STUDENTS_PER_UPLOAD:
            raise InputError(
                f"A class's file may have up to {MOST_STUDENTS_PER_UPLOAD:,} students."
            )
        school, room, snapshot = editor.school, editor.classroom, editor.school.snapshot
        journal, members = school.store.journal, set(editor.members)
        known = self._spellings(editor, members)
        erased = journal.erased(
            id for each in written for id in (each, class_scoped_id(room, each))
        )
        # An erased student's name must not be taken for that of a classmate.
        found = {
            id: None
            if class_scoped_id(room, id) in erased
            else known.get(id) or known.get(id.lower())
            for id in written
        }
        everyone = school.students() if editor.by_school and room else {}
        self.in_other_classes = [
            id for id in written if not found[id] and everyone.get(school.record_id(id))
        ]
        self.same_students = same_students
        if same_students is None:
            self.same_students = all(
                names_may_match(written[id], snapshot.name_of(school.record_id(id)))
                and (is_unique_across_classes(id) or " " in id or bool(written[id]))
                for id in self.in_other_classes
            )
        apart = set(() if self.same_students else self.in_other_classes)
        own = {id: class_scoped_id(room, id) for id in written}
        self.ids = {
            id: found[id] or (id if editor.by_school and id not in apart else own[id])
            for id in written
        }
        """The stored id for each id in the file. Erased and removed students are left out."""
        removed = set() if is_list else self._taken_off(editor)
        gone = {id for id in written if not found[id] and erased & {id, own[id]}}
        off = {id for id in written if not found[id] and id.lower() in removed} - gone
        self.ids = {id: kept for id, kept in self.ids.items() if id not in gone | off}
        edits = editor.log.in_force("upload", "enrolment")
        earlier = {id: name for each in edits for id, name in each.students.items()}

        def name(id: str, kept: str) -> str:
            if is_class_scoped_id(kept):
                return written[id] or earlier.get(kept) or id
            is_own = all(editor.grant.covers([each]) for each in school.classes_of(kept))
            return written[id] if editor.by_school or (is_list and is_own) else ""

        self.names = {kept: name(id, kept) for id, kept in self.ids.items()}
        """The students' names, by stored id."""
        self.newcomers = [written[id] or id for id in self.ids if not found[id]] if members else []
        in_class = snapshot.membership.stated_classes_of
        self.joined = [
            kept
            for id, kept in self.ids.items()
            if room
            and (editor.by_school or is_class_scoped_id(kept))
            and (room not in in_class(school.record_id(kept)) or (is_list and not found[id]))
        ]
        """The stored ids of the students whom this file adds to the class."""
        reasons = ("whom the school has erased", gone), ("taken off the class list", off)
        self.notes = [f"Left out: {count_of(len(s), 'student')} {why}." for why, s in reasons if s]

    @staticmethod
    def _spellings(editor: ClassEditor, members: set[str]) -> dict[str, str]:
        """Map each way in which a file may write a class member to an id of that member.

        The keys are all their ids, and each lower-case name or id that only one member has.
        """
        links, name_of = editor.school.store.histories.people.links, editor.school.snapshot.name_of
        exact = {id: id for student in members for id in links.ids(student)}
        loose = [(id_without_class(id), id) for id in exact]
        named = [(name.lower(), each) for each in members if (name := name_of(each))]
        found: dict[str, str] = {}
        for pairs in named, loose:
            holders = Counter(text for text, _ in {(t, links.student(id)) for t, id in pairs})
            found |= {text: id for text, id in pairs if holders[text] == 1}
        return found | exact

    @staticmethod
    def _taken_off(editor: ClassEditor) -> set[str]:
        """Return the lower-case ids and names of the students who were taken off the class list."""
        school = editor.school
        links, removed = school.store.histories.people.links, school.snapshot.setting.class_lists
        students = [each for each, own in removed.removed.items() if editor.classroom in own]
        names = {(school.snapshot.name_of(each) or "").lower() for each in students}
        return names | {id_without_class(id) for each in students for id in links.ids(each)}
