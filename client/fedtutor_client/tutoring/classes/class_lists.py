"""What teachers have changed about who is in their classes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from fedtutor_client.answers.class_ids import is_class_id
from fedtutor_client.answers.edit_log import Edit
from fedtutor_client.answers.links import Links


class ClassLists:
    """A file adds its new students to its class, but never one who was taken off the list.

    Args:
        edits: Those in force, the oldest first.
        links: Gives the id of each student's record.
        erased: Picks the erased students from some ids.
    """

    def __init__(
        self, edits: Sequence[Edit], links: Links, erased: Callable[[Iterable[str]], set[str]]
    ) -> None:
        self.added: dict[str, set[str]] = defaultdict(set)
        """By student, their classes."""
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
            if is_class_id(id) and not all(map(is_class_id, links.ids(id)))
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

    def applied(self, student: str, classes: frozenset[str]) -> frozenset[str]:
        """The student's classes, where the school's other sources give them `classes`."""
        return classes.union(self.added.get(student, ())).difference(self.removed.get(student, ()))
