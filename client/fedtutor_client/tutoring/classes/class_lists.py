"""What teachers have changed about who is in their classes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from fedtutor_client.answers.class_ids import is_class_scoped_id
from fedtutor_client.answers.edit_log import Edit
from fedtutor_client.answers.links import StudentIdLinks


class ClassListEdits:
    """The students whom teachers have added to classes, removed from them, or named.

    An uploaded file adds its new students to its class, except those who were taken off the list.

    Args:
        edits: The edits in force, the oldest first.
        links: Maps any of a student's ids to the id of their record.
        erased: A function that returns which of the given ids belong to erased students.
    """

    def __init__(
        self,
        edits: Sequence[Edit],
        links: StudentIdLinks,
        erased: Callable[[Iterable[str]], set[str]],
    ) -> None:
        self.added: dict[str, set[str]] = defaultdict(set)
        """By student, the classes that they were added to."""
        self.removed: dict[str, set[str]] = defaultdict(set)
        self.names: dict[str, str] = {}
        gone = erased({student for edit in edits for student in edit.students})
        # A teacher who merges their own spelling with one of the school's students must not keep
        # that student after the school has moved them.
        gone |= {
            id
            for edit in edits
            if edit.kind == "merge" and not edit.by_school
            for id in edit.students
            if is_class_scoped_id(id) and not all(map(is_class_scoped_id, links.ids(id)))
        }
        for edit in edits:
            concerned = edit.students if edit.kind == "removal" else edit.joined
            for id in (id for id in concerned if id not in gone or edit.kind == "removal"):
                student = links.student(id)
                if edit.kind == "removal":
                    self.removed[student].add(edit.classroom)
                    continue
                self.added[student].add(edit.classroom)
                if edit.kind == "enrolment":
                    self.removed[student].discard(edit.classroom)
            if edit.kind in ("enrolment", "merge"):
                named = {id: name for id, name in edit.students.items() if name and id not in gone}
                # The first student of a merge has the spelling to keep.
                self.names |= {links.student(id): named[id] for id in reversed(named)}

    def apply_to_classes(self, student: str, classes: frozenset[str]) -> frozenset[str]:
        """Return the student's `classes`, from the school's other sources, with teachers'
        changes."""
        return classes.union(self.added.get(student, ())).difference(self.removed.get(student, ()))
