"""Which ids belong to one student, by what platforms and the school's roster have stated."""

from collections import defaultdict
from collections.abc import Iterable

from fedtutor_client.answers.rows import RosterEntry


class Links:
    """A student's record goes by the first of their ids to have been stated, so it keeps its id
    when more are linked to it. An id that one source gives to two students links nobody.

    Example:
        >>> stated = [("7@lms", "ann@school"), ("7@lms", "7@lms")]
        >>> links = Links(RosterEntry(who, "lms", "id", other) for who, other in stated)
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
        """For each id that is linked to another, all of the student's."""
        for student, source, _, other in stated:
            if len(holders[source, other]) == 1 and other not in self.ids(student):
                group = tuple(sorted({*self.ids(student), *self.ids(other)}, key=rank.__getitem__))
                self.groups.update(dict.fromkeys(group, group))

    def ids(self, id: str) -> tuple[str, ...]:
        return self.groups.get(id, (id,))

    def student(self, id: str) -> str:
        """The id of their record."""
        return self.ids(id)[0]
