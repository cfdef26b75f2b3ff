"""Which ids belong to the same student, according to platforms and the school's roster."""

from collections import defaultdict
from collections.abc import Iterable

from fedtutor_client.answers.rows import RosterEntry


class StudentIdLinks:
    """Groups the ids that belong to the same student.

    A student's record uses the first of their ids that any source stated, so the record keeps its
    id when more ids are linked. An id that one source gives to two students is not linked.

    Example:
        >>> stated = [("7@lms", "ann@school"), ("7@lms", "7@lms")]
        >>> links = StudentIdLinks(RosterEntry(who, "lms", "id", other) for who, other in stated)
        >>> links.student("7@lms"), links.ids("ann@school")
        ('ann@school', ('ann@school', '7@lms'))
    """

    def __init__(self, entries: Iterable[RosterEntry] = ()) -> None:
        stated = [each for each in entries if each.field == "id"]
        holders, rank = defaultdict[tuple[str, str], set[str]](set), dict[str, int]()
        for student, source, _, other in stated:
            holders[source, other].add(student)
            rank.setdefault(other, len(rank))
            rank.setdefault(student, len(rank))
        self.shared = {other for (_, other), students in holders.items() if len(students) > 1}
        """The ids that a source gives to more than one student."""
        self.groups: dict[str, tuple[str, ...]] = {}
        """For each id that is linked to another, all of that student's ids."""
        for student, source, _, other in stated:
            if len(holders[source, other]) == 1 and other not in self.ids(student):
                group = tuple(sorted({*self.ids(student), *self.ids(other)}, key=rank.__getitem__))
                self.groups.update(dict.fromkeys(group, group))

    def ids(self, id: str) -> tuple[str, ...]:
        """Return all ids of the student who has this id. The first is the id of their record."""
        return self.groups.get(id, (id,))

    def student(self, id: str) -> str:
        """Return the id of the record of the student who has this id."""
        return self.ids(id)[0]
