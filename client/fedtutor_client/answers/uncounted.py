"""Finds the answers that have reached a school but do not count, so that they can be reported."""

from collections.abc import Collection
from typing import NamedTuple

from fedtutor_client.answers.journal import Journal
from fedtutor_client.answers.people import StudentDirectory


class Uncounted(NamedTuple):
    unmarked: int
    """The number of answers that came without a mark."""
    doubles: dict[str, str]
    """Maps each id whose answers are held back to the student that it seems to duplicate."""


def uncounted(
    journal: Journal, people: StudentDirectory, among: Collection[str] | None = None
) -> Uncounted:
    """Return what does not count, for the students in `among`, or for all students if it is
    None."""

    def is_selected(id: str) -> bool:
        return among is None or people.links.student(id) in among

    def has_answers(student: str) -> bool:
        return any(
            journal.latest_answer_time(id, journal.position()) for id in people.links.ids(student)
        )

    pairs = (pair for pair in people.held_back.items() if any(map(is_selected, pair)))
    return Uncounted(
        sum(count for id, count in journal.unmarked().items() if is_selected(id)),
        {double: student for double, student in pairs if has_answers(double)},
    )
