"""Converts a platform's roster, or the school's own, into journal entries."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from fedtutor_client.answers import intake
from fedtutor_client.answers.histories import Histories
from fedtutor_client.answers.links import StudentIdLinks
from fedtutor_client.answers.people import SCHOOL_ROSTER_SOURCE
from fedtutor_client.answers.rows import Entries, RosterEntry


class RosterStudent(NamedTuple):
    """What a roster says about one student."""

    other_ids: Collection[str] = ()
    name: str = ""
    classes: Collection[str] = ()
    preferred_id: str = ""
    """The id that their record takes if none of their ids has answers yet. If it is blank, that is
    the id by which the roster lists them."""


Roster = Mapping[str, RosterStudent]
"""A list of students, keyed by the id that the roster's source uses for each."""


def roster_changes(histories: Histories, source: str, roster: Roster) -> tuple[Entries, set[str]]:
    """Compare `roster` with what its source stated before.

    Returns the journal entries for the differences, and the ids that are not yet erased but that
    the roster links to an erased student.

    The school's own roster replaces everything that it stated before. A platform's roster replaces
    its classes, but a student keeps a former id until another student is given it, because old
    exports have that id.

    Args:
        histories: The school's current answers and students.
        source: `people.SCHOOL_ROSTER_SOURCE` for the school's roster, or else a platform's name.
        roster: The students that the source lists now.
    """
    before, journal = histories.people.rosters, histories.journal
    recorded = journal.students("answers") if roster.keys() - {e.student for e in before} else ()

    def lacks_answers(id: str) -> tuple[bool, bool]:
        """Sort key that puts an id with answers first, so that it remains the id of the record."""
        return id not in histories.export.spans, id not in recorded

    stated = dict.fromkeys(
        entry
        for student, (others, _, classes, preferred) in roster.items()
        for entry in (
            *(
                RosterEntry(student, source, "id", id)
                for id in sorted([preferred or student, student, *others], key=lacks_answers)
            ),
            *(RosterEntry(student, source, "class", name) for name in classes),
        )
    )
    in_use = {each.value for each in stated if each.field == "id"}

    def has_ended(old: RosterEntry) -> bool:
        passed_on = old.student in roster and old.value in in_use
        return old not in stated and (
            source == SCHOOL_ROSTER_SOURCE or old.field == "class" or passed_on
        )

    retracted = dict.fromkeys(old for old in before if old.source == source and has_ended(old))
    links = StudentIdLinks([*(old for old in before if old not in retracted), *stated])
    erased = journal.erased(in_use)
    theirs = {id for each in erased for id in links.ids(each)}
    known = set(before)
    new = [
        each
        for each in stated
        if each not in known
        and each.student not in theirs
        and not (each.field == "id" and each.value in erased)
    ]
    names = {student: each.name for student, each in roster.items() if student not in theirs}
    entries = Entries(
        labels=intake.new_name_labels(histories, names), rosters=new, retracted=[*retracted]
    )
    return entries, theirs - journal.erased(theirs)
