"""Who is in which class now. A teacher's access follows this."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedtutor_client.answers.rows import Row
from fedtutor_client.data.records import NONE, codes
from fedtutor_client.data.table import Attempts

ABSENT_SECONDS = 30 * 86_400
FEWEST_NEWCOMERS = 5


@dataclass(slots=True)
class _Seat:
    """The class that a student's answers named last. A time of zero is unknown."""

    name: str
    since: float
    """Their first answer since they moved to it."""
    last: float
    """Their latest answer."""


class Register:
    """A roster that has classes decides alone. Without one, a student is in their latest class.

    They have left that class once its name has passed to other students: of those who answered in
    it over 30 days after the student last did, at least five, and most, are new since then.

    Args:
        attempts: All of the school's answers so far.
    """

    def __init__(self, attempts: Attempts) -> None:
        self._roster: dict[str, set[str]] | None = None
        self._active = dict.fromkeys(attempts.frame["student"].unique())
        """Those who have answered, or used a resource."""
        self._seats: dict[str, _Seat] = {}
        self._seated: dict[str, dict[str, _Seat]] = defaultdict(dict)
        for student, seat in _seats_in(attempts).items():
            self._move(student, seat)

    def __contains__(self, student: str) -> bool:
        return student in self._active or student in (self._roster or ())

    def __iter__(self) -> Iterator[str]:
        return iter(self._active | dict.fromkeys(self._roster or ()))

    def take_roster(self, roster: Iterable[tuple[str, str]]) -> None:
        """`roster` has (student, class) for each class that it gives, or is empty."""
        listed = defaultdict(set)
        for student, name in roster:
            listed[student].add(name)
        self._roster = dict(listed) or None

    def add(self, row: Row) -> None:
        """Take in a student's next answer."""
        self._active.setdefault(row.student)
        seat, moment = self._seats.get(row.student), row.time or 0
        if row.class_ and not (seat and seat.name == row.class_):
            self._move(row.student, _Seat(row.class_, moment, moment))
        elif seat:
            seat.last = moment

    def replace(self, student: str, history: Sequence[Row], *, has_used: bool) -> None:
        """Redo one student from all their answers. `has_used` a resource keeps them listed."""
        self._move(student, None)
        if has_used:
            self._active.setdefault(student)
        elif not history:
            self._active.pop(student, None)
        for row in history:
            self.add(row)

    def forget(self, student: str) -> None:
        if self._roster:
            self._roster.pop(student, None)
        self.replace(student, (), has_used=False)

    def classes_of(self, student: str) -> frozenset[str]:
        if self._roster is not None:
            return frozenset(self._roster.get(student, ()))
        seat = self._seats.get(student)
        return frozenset([seat.name] if seat and student in self._present(seat.name) else [])

    def classes(self) -> dict[str, frozenset[str]]:
        """Of every student."""
        if self._roster is not None:
            return {student: self.classes_of(student) for student in self}
        own = {who: frozenset([name]) for name in self._seated for who in self._present(name)}
        return {student: own.get(student, frozenset()) for student in self}

    def _present(self, name: str) -> set[str]:
        seats = self._seated[name]
        began = sorted(seat.since for seat in seats.values())
        ended = sorted(seat.last for seat in seats.values())

        def has_left(seat: _Seat) -> bool:
            then = seat.last + ABSENT_SECONDS
            newcomers, active = (len(seats) - bisect_right(each, then) for each in (began, ended))
            return bool(seat.last) and newcomers >= FEWEST_NEWCOMERS and 2 * newcomers > active

        return {student for student, seat in seats.items() if not has_left(seat)}

    def _move(self, student: str, seat: _Seat | None) -> None:
        if before := self._seats.pop(student, None):
            del self._seated[before.name][student]
        if seat:
            self._seats[student] = self._seated[seat.name][student] = seat


def _seats_in(attempts: Attempts) -> dict[str, _Seat]:
    """What `Register.add` would leave after every row."""
    frame, students, names = attempts.frame, attempts.ids("student"), attempts.ids("class")
    time = np.nan_to_num(frame["time"].to_numpy()) if "time" in frame else 0.0
    rows = pd.DataFrame({"who": codes(frame, "student"), "name": codes(frame, "class"), "at": time})
    last = rows.groupby("who")["at"].last().to_dict()
    named = rows[rows["name"] != NONE]
    moves = named[named[["who", "name"]].diff().ne(0).any(axis="columns")]
    latest = moves.drop_duplicates("who", keep="last").itertuples(index=False)
    return {students[who]: _Seat(names[name], at, last[who]) for who, name, at in latest}
