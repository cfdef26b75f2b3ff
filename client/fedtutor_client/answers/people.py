"""Maps the ids that a school's sources use to students, so that each student has one record."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from fedtutor_client.answers.class_ids import is_class_scoped_id
from fedtutor_client.answers.links import StudentIdLinks
from fedtutor_client.answers.rows import Entries, Label, RosterEntry
from fedtutor_client.data.table import Attempts, typed

SCHOOL_ROSTER_SOURCE = "roster"
"""The `source` of the entries that come from the school's own roster file."""


class StudentDirectory:
    """The school's students, with their linked ids, names and classes.

    Journal entries stay stored under the id that they came with. Ids are linked only on reading.

    Args:
        rosters: What the platforms and the school's roster state.
        labels: The names that platforms have given.
        exported: The export's students, each with their name or a blank.
    """

    def __init__(
        self, rosters: Sequence[RosterEntry], labels: Sequence[Label], exported: Mapping[str, str]
    ) -> None:
        self.rosters, self.links = rosters, StudentIdLinks(rosters)
        student = self.links.student
        self.given_names = {who: text for who, problem, text in labels if who and not problem}
        """The student names that platforms have given, keyed by the id that the platform used."""
        named = {who: name for who, name in exported.items() if name}
        self.names = {student(who): name for who, name in (self.given_names | named).items()}
        self._sources, classes = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
        for who, source, field, value in rosters:
            self._sources[student(who)].add(source)
            if field == "class":
                classes[student(who)].add(value)
        self.classes = {who: frozenset(own) for who, own in classes.items()}
        """For each student, the courses that followed platforms list them in."""
        self.held_back = self._find_likely_duplicates(named, set(map(student, exported)))
        """Maps each likely duplicate, whose answers do not count, to the student it matches."""

    def counted_as(self, id: str) -> str | None:
        """Return the student for whom this id's answers count, or None if they are held back."""
        student = self.links.student(id)
        return None if student in self.held_back else student

    def ids_counted_differently(self, other: "StudentDirectory") -> set[str]:
        """Return the ids for which `counted_as` gives a different result in `other`."""
        ids = {id for each in (self, other) for id in (*each.links.groups, *each.held_back)}
        return {id for id in ids if self.counted_as(id) != other.counted_as(id)}

    def entries(self, entries: Entries) -> Entries:
        """Return the entries that count, each under the id of its student's record."""
        if not (self.links.groups or self.held_back):
            return entries
        counted_as = self.counted_as
        answers = {  # One answer may have been sent under two of its student's ids.
            (row := each.row._replace(student=who)): each._replace(row=row)
            for each in entries.answers
            if (who := counted_as(each.row.student))
        }
        return entries._replace(
            answers=list(answers.values()),
            revisions=[
                each._replace(student=who)
                for each in entries.revisions
                if (who := counted_as(each.student))
            ],
            uses=[u._replace(student=who) for u in entries.uses if (who := counted_as(u.student))],
        )

    def table(self, attempts: Attempts) -> Attempts:
        """Return the export with the ids of students' records, or the same object if none
        changes."""
        new = {id: self.links.student(id) for id in attempts.ids("student")}
        if all(id == student for id, student in new.items()):
            return attempts
        frame = attempts.frame
        frame = typed(frame.assign(student=frame["student"].astype("str").map(new)))
        if len(set(new.values())) < len(new):
            keys = [_place_in_term(attempts.frame).to_numpy()]
            keys += [frame["time"].fillna(-np.inf).to_numpy()] if "time" in frame else []
            frame = frame.iloc[np.lexsort([*keys, frame["student"].cat.codes.to_numpy()])]
        names = {new[id]: name for id, name in attempts.student_names.items()}
        return replace(attempts, frame=frame.reset_index(drop=True), student_names=names)

    def _find_likely_duplicates(
        self, named: Mapping[str, str], exported: Collection[str]
    ) -> dict[str, str]:
        """Map each likely duplicate record to the record that counts instead.

        Two records with the same name and different kinds of id are most likely one person from two
        sources. The record in the export counts, or else the one that a roster lists.
        """
        # A teacher's file must not be able to hold back a student of another class.
        ids = (id for id in (*named, *self.given_names) if not is_class_scoped_id(id))
        first_id = {self.links.student(id): id for id in ids}
        by_name, held_back = defaultdict[tuple[str, ...], list[str]](list), {}

        def kinds(student: str) -> set[tuple[str, bool]]:
            addresses = (id for id in self.links.ids(student) if "@" in id)
            parts = (id.partition("@") for id in (first_id[student], *addresses))
            return {(domain, name.isdecimal()) for name, _, domain in parts}

        def may_be_same_person(one: str, other: str) -> bool:
            listed_apart = self._sources.get(one, set()) & self._sources.get(other, set())
            return not listed_apart and kinds(one).isdisjoint(kinds(other))

        for student in sorted(first_id, key=lambda s: (s not in exported, s not in self._sources)):
            words = self.names[student].casefold().replace(",", " ").split()
            namesakes = by_name[tuple(sorted(words))]
            alike = (
                ()
                if student in exported
                else (s for s in namesakes if may_be_same_person(s, student))
            )
            if other := next(iter(alike), None):
                held_back[student] = other
            else:
                namesakes.append(student)
        return held_back


def student_names_by_id(attempts: Attempts) -> dict[str, str]:
    """Return each student's name by id, with a blank for a missing name."""
    return dict.fromkeys(attempts.ids("student"), "") | attempts.student_names


def _place_in_term(frame: pd.DataFrame) -> "pd.Series[float]":
    """Return a number for each row, by which to interleave the undated answers of two ids.

    It is the usual place of the row's assignment among a student's answers. It never falls from one
    of a student's rows to the next, so each id's answers keep their order.
    """
    if "assignment" not in frame:
        return pd.Series(0.0, frame.index)
    place = frame.groupby("student").cumcount().astype(float)
    usual = place.groupby(frame["assignment"]).transform("median").fillna(0)
    return usual.groupby(frame["student"]).cummax()
