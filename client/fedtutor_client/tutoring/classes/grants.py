"""What a token or a sign-in allows."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple


class Enrolment(NamedTuple):
    """A course on a platform, with the learners that the platform lists for it."""

    title: str
    students: frozenset[str]


@dataclass(frozen=True)
class Grant:
    classes: frozenset[str] | None = None
    """None is the whole school."""
    writes: bool = False
    enrolment: Enrolment | None = None
    """A class of its own. Teachers choose its title, so that opens no class of the same name."""

    def covers(self, classes: Collection[str]) -> bool:
        return self.classes is None or not self.classes.isdisjoint(classes)

    @property
    def only_sends(self) -> bool:
        return self.writes and self.classes is not None
