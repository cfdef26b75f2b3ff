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
    """None is the whole school."""
    writes: bool = False
    """It may record answers and, for the whole school, erase students."""
    enrolment: Enrolment | None = None
    """A class of its own. Teachers choose its title, so that opens no class of the same name."""
    edits: bool = False
    """It may add files to its classes, and change their questions, lists and notes."""
    administers: bool = False
    """It opens the school's page."""
    name: str = field(default="", compare=False)
    """Whose it is, for the record of acts."""

    def covers(self, classes: Collection[str]) -> bool:
        return self.classes is None or not self.classes.isdisjoint(classes)

    @property
    def only_sends(self) -> bool:
        return self.writes and self.classes is not None
