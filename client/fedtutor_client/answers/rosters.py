"""From a list of students, a platform's or the school's own, to entries for the journal."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from fedtutor_client.answers import intake
from fedtutor_client.answers.histories import Histories
from fedtutor_client.answers.links import Links
from fedtutor_client.answers.people import ROSTER
from fedtutor_client.answers.rows import Entries, RosterEntry


class Listed(NamedTuple):
    """What a list says of one student."""

    other_ids: Collection[str] = ()
    name: str = ""
    classes: Collection[str] = ()


Roster = Mapping[str, Listed]
"""By the id that its source knows each student by."""


def changes(histories: Histories, source: str, roster: Roster) -> tuple[Entries, set[str]]:
    """What is new in `roster`, and the ids that it shows to be those of erased students.

    The school's own roster replaces all that it said before. A platform's replaces its classes,
    but a student keeps a former id, which old exports have, until another student is given it.
    """
    before, journal = histories.people.rosters, histories.journal
    recorded = journal.students("answers") if roster.keys() - {e.student for e in before} else ()

    def lacks_answers(id: str) -> tuple[bool, bool]:
        """The id that has answers is stated first, and so remains that of the record."""
        return id not in histories.export.spans, id not in recorded

    stated = dict.fromkeys(
        entry
        for student, (others, _, classes) in roster.items()
        for entry in (
            *(
                RosterEntry(student, source, "id", id)
                for id in sorted([student, *others], key=lacks_answers)
            ),
            *(RosterEntry(student, source, "class", name) for name in classes),
        )
    )
    in_use = {each.value for each in stated if each.field == "id"}

    def has_ended(old: RosterEntry) -> bool:
        passed_on = old.student in roster and old.value in in_use
        return old not in stated and (source == ROSTER or old.field == "class" or passed_on)

    retracted = dict.fromkeys(old for old in before if old.source == source and has_ended(old))
    links = Links([*(old for old in before if old not in retracted), *stated])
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
    entries = Entries(labels=intake.names(histories, names), rosters=new, retracted=[*retracted])
    return entries, theirs - journal.erased(theirs)
