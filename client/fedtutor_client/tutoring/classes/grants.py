"""What a token or a sign-in allows."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from fedtutor_common.errors import InputError


class NotAllowed(InputError):
    """The caller's token does not allow the change."""


class NotFound(InputError):
    """There is no such thing, or it is another class's. The caller is not told which."""


class Enrolment(NamedTuple):
    """A course on a platform, with the learners that the platform lists for it."""

    title: str
    students: frozenset[str]


@dataclass(frozen=True)
class Grant:
    classes: frozenset[str] | None = None
    """The classes that the holder has access to. None means the whole school."""
    writes: bool = False
    """Whether the holder may record answers and, with access to the whole school, erase
    students."""
    enrolment: Enrolment | None = None
    """A platform's course that the holder sees as a class. Teachers choose a course's title, so the
    title gives no access to a class of the same name."""
    edits: bool = False
    """Whether the holder may add files to their classes, and change questions, lists and notes."""
    administers: bool = False
    """Whether the holder may open the school's page."""
    name: str = field(default="", compare=False)
    """The holder's name, for the audit log."""

    def covers(self, classes: Collection[str]) -> bool:
        """Return whether the holder has access to at least one of `classes`, or the whole
        school."""
        return self.classes is None or not self.classes.isdisjoint(classes)

    @property
    def only_sends(self) -> bool:
        """Whether the holder may only send answers, and may read nothing."""
        return self.writes and self.classes is not None
