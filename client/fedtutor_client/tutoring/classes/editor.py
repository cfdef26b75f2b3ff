"""Checks, stores and applies the changes that one token may make to its classes."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from fedtutor_client.answers.class_ids import is_class_scoped_id
from fedtutor_client.answers.edit_log import Edit, EditKind
from fedtutor_client.answers.rows import Entries, RosterEntry
from fedtutor_client.answers.types import MOST_SKILLS
from fedtutor_client.data.parsing import ids
from fedtutor_client.data.table import Attempts
from fedtutor_client.tutoring.classes.grants import Grant, NotAllowed, NotFound
from fedtutor_client.tutoring.classes.notes import tries_so_far
from fedtutor_client.tutoring.school import School
from fedtutor_common.errors import InputError

MOST_EDITS_PER_CLASS = 5000
"""The most edits that one class may have, counting files, notes and undone edits."""
MOST_UPLOADS = 500
MOST_NOTE_CHARACTERS = 2000
"""The most characters in a note or a question's wording."""
MOST_SHORT_TEXT_CHARACTERS = 100
"""The most characters in a skill, a key, a class or a student's name."""

_AUDIT_WORDING: dict[EditKind, tuple[str, str]] = {
    "upload": ("Added a file", "a file"),
    "tags": ("Tagged questions with skills", "the tagging of questions"),
    "wording": ("Worded a question", "a wording"),
    "key": ("Corrected a key", "a corrected key"),
    "dismissal": ("Dismissed a flag", "the dismissal of a flag"),
    "omission": ("Left out questions", "the omission of questions"),
    "merge": ("Merged two students", "the merging of two students"),
    "enrolment": ("Added to the class list", "an addition to the class list"),
    "removal": ("Took students off the class list", "a removal from the class list"),
    "note": ("Wrote a note", "a note"),
}
"""The audit log's words for each kind of edit: a sentence for when it is made, and a noun phrase
for when it is undone, restored or deleted."""
_SCHOOL_WIDE = ("tags", "wording", "dismissal")
"""These kinds of edit change a question for every class that has it."""


def checked_text(text: str, what: str, most: int = MOST_SHORT_TEXT_CHARACTERS) -> str:
    """Return `text` with control characters and odd spaces cleaned up, or raise `InputError`.

    Args:
        text: What a person typed. It must not be blank.
        what: The subject of the error message, such as "A skill".
        most: The most characters allowed. Line breaks are kept only if this is over
            `MOST_SHORT_TEXT_CHARACTERS`.
    """
    text = re.sub(r"[\x00-\x09\x0b-\x1f\x7f\ud800-\udfff]", " ", text.replace("\r\n", "\n"))
    text = ids.normalise_id(text if most > MOST_SHORT_TEXT_CHARACTERS else " ".join(text.split()))
    if not 0 < len(text) <= most:
        raise InputError(f"{what} needs from 1 to {most:,} characters.")
    return text


class ClassEditor:
    """Makes one caller's changes to one class. Only one editor at a time may change a school.

    Args:
        school: The school to change.
        grant: The caller's permissions. If they do not allow edits, `NotAllowed` is raised.
        classroom: The class in which the changes are made. It may be blank if the grant is for the
            whole school.
    """

    def __init__(self, school: School, grant: Grant, classroom: str) -> None:
        if not grant.edits:
            raise NotAllowed("This token only reads.")
        if not grant.covers([classroom]):
            raise NotFound("There is no such class, or your link is not for it.")
        self.school, self.grant, self.classroom = school, grant, classroom
        self.log, self.by_school = school.store.edit_log, grant.classes is None

    @property
    def members(self) -> list[str]:
        return self.school.classes().get(self.classroom, [])

    def problems_of(self, students: Collection[str]) -> set[str]:
        """Return the problems that any of `students` answered, spelt as in the attempts table."""
        snapshot = self.school.snapshot
        numbers = np.unique(snapshot.answers_of_students(students).question).tolist()
        return {snapshot.course.problems[number].cell for number in numbers} - {""}

    def problems_of_others(self) -> set[str]:
        """Return the problems answered by any current student outside the caller's classes."""
        students = self.school.students().items()
        # A student who was taken off this class's list does not count as another teacher's.
        removed = self.school.snapshot.setting.class_lists.removed
        return self.problems_of(
            [s for s, own in students if not self.grant.covers(own or removed.get(s, ()))]
        )

    def tag(self, problems: Sequence[str], skills: str) -> Edit:
        """Replace the skills of `problems` with `skills`, a list separated by semicolons."""
        course = self.school.course
        known = {
            course.skill_name(id).casefold(): id
            for id in course.skill_numbers.keys() - course.topics
        }
        names = [checked_text(name, "A skill") for name in skills.split(";") if name.strip()]
        if not 0 < len(names) <= MOST_SKILLS:
            raise InputError(f"Name from 1 to {MOST_SKILLS} skills, with semicolons between them.")
        if re.search(ids.EMAIL, skills):
            raise InputError(
                "A skill may be shared with other schools, so it cannot be an address."
            )
        chosen = tuple(dict.fromkeys(known.get(name.casefold(), name) for name in names))
        return self._edit_questions("tags", problems, skills=chosen)

    def set_wording(self, problem: str, wording: str) -> Edit:
        """Set the wording of `problem`."""
        text = checked_text(wording, "A question's wording", MOST_NOTE_CHARACTERS)
        return self._edit_questions("wording", [problem], text=text)

    def correct_key(self, problem: str, key: str) -> Edit:
        """Mark the responses to `problem` again with a new key. The key `A|B` accepts A or B."""
        number = self.school.course.number_of(self._checked_problem_ids([problem])[0])
        answers = self.school.snapshot.answers_of_students(self.members)
        if not any(answers["response"][answers.question == number]):
            raise InputError(
                "The file had marks for this question, and not what each student put, so it cannot "
                "be marked again. Add a corrected copy of the file, or leave the question out."
            )
        return self._edit_questions("key", [problem], text=checked_text(key, "A key"))

    def dismiss_flag(self, problem: str) -> Edit:
        return self._edit_questions("dismissal", [problem])

    def leave_out(self, problems: Sequence[str]) -> Edit:
        return self._edit_questions("omission", problems)

    def note(self, student: str, text: str) -> Edit:
        self._require_members([student])
        text = checked_text(text, "A note", MOST_NOTE_CHARACTERS)
        tries = tries_so_far(self.school.snapshot, student)
        return self.save("note", students={student: ""}, text=text, tries=tries)

    def merge(self, kept: str, other: str) -> Edit:
        """Merge two students' records into one, which has the name of `kept`."""
        if kept == other:
            raise InputError("Choose two different students.")
        self._require_mergeable([kept, other])
        return self.save("merge", students=self._names_by_id([kept, other]))

    def enrol(self, students: Mapping[str, str], joined: Sequence[str], file: str = "") -> Edit:
        """Store students' names, and add students to the class list.

        Args:
            students: Names by id. The ids come from `StudentIdMatches`.
            joined: The ids of the students to add to the class list.
            file: The name of the file that listed the students, if there was one.
        """
        if not students:
            raise InputError("There is nobody to add to the class list.")
        return self.save("enrolment", students=students, joined=joined, text=file)

    def remove(self, students: Sequence[str]) -> Edit:
        """Take `students` off the class list. The school keeps their answers."""
        if not self.classroom:
            raise InputError(
                "These students are in no class, so there is no list to take them off."
            )
        self._require_members(students)
        return self.save("removal", students=self._names_by_id(students))

    def undoable_edit(self, id: str) -> Edit:
        """Return the class's edit with this id. Raises an error unless the caller may undo it."""
        edit = next((each for each in self.log.edits() if each.id == id), None)
        if edit is None or edit.classroom != self.classroom:
            raise NotFound("This class has no such file or change.")
        if edit.by_school and not self.by_school:
            raise NotAllowed("This was done with the school's link, and only that can change it.")
        return edit

    def set_undone(self, id: str, is_undone: bool) -> Edit:
        """Undo an edit or remove a file, or restore it if `is_undone` is false. Safe to repeat."""
        edit = self.undoable_edit(id)
        if edit.is_undone == is_undone:
            return edit
        if edit.kind in _SCHOOL_WIDE:
            self._require_unshared(edit.problems)
        if edit.kind == "merge":
            self._require_mergeable([*map(self.school.record_id, edit.students)])
            self._link(edit, retract=is_undone)
        verb = "Put back" if not is_undone else "Removed" if edit.kind == "upload" else "Undid"
        self.log.set_undone(
            edit, is_undone, self.grant.name, f"{verb} {_AUDIT_WORDING[edit.kind][1]}"
        )
        self._reload_school(edit)
        return edit

    def delete(self, id: str) -> None:
        """Permanently delete an undone edit, or a file that later files have replaced."""
        edit = self.undoable_edit(id)
        is_replaced = edit.kind == "upload" and not self.school.store.uploaded[edit.id]
        if not (edit.is_undone or is_replaced):
            raise InputError("Remove or undo it first.")
        self.log.delete(edit, self.grant.name, f"Deleted {_AUDIT_WORDING[edit.kind][1]} for good")
        self._reload_school(edit)

    def draft(self, kind: EditKind, **fields: Any) -> Edit:
        """Return an unsaved edit by this caller in this class. `fields` are those of `Edit`."""
        author, room = self.grant.name, self.classroom
        return Edit(kind=kind, author=author, classroom=room, by_school=self.by_school, **fields)

    def save(self, kind: EditKind, **fields: Any) -> Edit:
        return self.store(self.draft(kind, **fields))

    def store(self, edit: Edit, answers: Attempts | None = None) -> Edit:
        """Store and apply an edit from `draft`, with its `answers` if it is an upload."""
        own = [each.kind for each in self.log.edits() if each.classroom == self.classroom]
        if len(own) >= MOST_EDITS_PER_CLASS or (answers and own.count("upload") >= MOST_UPLOADS):
            raise InputError(
                f"A class may have {MOST_UPLOADS:,} files and {MOST_EDITS_PER_CLASS:,} changes "
                "in all; remove some, and delete them for good."
            )
        self.log.save(edit, _AUDIT_WORDING[edit.kind][0], answers)
        if edit.kind == "merge":
            self._link(edit, retract=False)
        self._reload_school(edit)
        return edit

    def _reload_school(self, edit: Edit) -> None:
        if edit.kind != "note":
            self.school.store.reload_edits()

    def _edit_questions(self, kind: EditKind, problems: Sequence[str], **fields: Any) -> Edit:
        cells = self._checked_problem_ids(problems)
        if kind in _SCHOOL_WIDE:
            self._require_unshared(cells)
        elif not self.by_school:
            fields["students"] = dict.fromkeys(self.members, "")
        return self.save(kind, problems=cells, **fields)

    def _checked_problem_ids(self, problems: Sequence[str]) -> list[str]:
        course, own = self.school.course, self.problems_of(self.members)
        cells = [course.problems[course.number_of(each)].cell for each in dict.fromkeys(problems)]
        if not cells:
            raise InputError("Tick at least one question.")
        if not own.issuperset(cells):
            raise NotFound("Nobody in this class has answered that question.")
        return cells

    def _require_unshared(self, cells: Sequence[str]) -> None:
        if not self.by_school and not self.problems_of_others().isdisjoint(cells):
            raise NotAllowed(
                "Another teacher's class has this question too, and the change would reach them. "
                "Ask whoever has the school's link to make it."
            )

    def _require_members(self, students: Collection[str]) -> None:
        if not students:
            raise InputError("Tick at least one student.")
        if not set(self.members).issuperset(students):
            raise NotFound("That student is not in this class.")

    def _require_mergeable(self, students: Collection[str]) -> None:
        if self.by_school:
            if not self.school.students().keys() >= {*students}:
                raise NotFound("The school has no such student.")
            return
        self._require_members(students)
        classes = {name for student in students for name in self.school.classes_of(student)}
        if not all(self.grant.covers([name]) for name in classes):
            raise NotAllowed(
                "One of these students is in another teacher's class too. "
                "Ask whoever has the school's link to merge them."
            )

    def _names_by_id(self, students: Sequence[str]) -> dict[str, str]:
        return {each: self.school.snapshot.name_of(each) or each for each in students}

    def _link(self, merge: Edit, *, retract: bool) -> None:
        """Link the two students' ids in the journal, or with `retract` remove that link.

        The link makes a platform's answers and an erasure apply to the merged record. The record is
        kept under the first id, which is the school's own id if either of the two is.
        """
        both = sorted(merge.students, key=is_class_scoped_id)
        stated = [RosterEntry(both[0], f"merge {merge.id}", "id", id) for id in both]
        entries = Entries(retracted=stated) if retract else Entries(rosters=stated)
        self.school.store.write(lambda _: entries)
