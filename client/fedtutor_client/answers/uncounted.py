"""What has reached a school and does not count, so that it can be said."""

from collections.abc import Collection
from typing import NamedTuple

from fedtutor_client.answers.journal import Journal
from fedtutor_client.answers.people import People


class Uncounted(NamedTuple):
    unmarked: int
    """Answers that came without a mark."""
    doubles: dict[str, str]
    """Ids whose answers are held back, each with the student that it seems to be a second id of."""


def uncounted(journal: Journal, people: People, among: Collection[str] | None = None) -> Uncounted:
    """Of the students in `among`, or else of all."""

    def is_meant(id: str) -> bool:
        return among is None or people.links.student(id) in among

    def has_answers(student: str) -> bool:
        return any(journal.latest(id, journal.position()) for id in people.links.ids(student))

    pairs = (pair for pair in people.held_back.items() if any(map(is_meant, pair)))
    return Uncounted(
        sum(count for id, count in journal.unmarked().items() if is_meant(id)),
        {double: student for double, student in pairs if has_answers(double)},
    )
