"""Single answers as plain tuples: as the table of attempts holds them, and as the journal does."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fedtutor_client.data.records import NONE, codes
from fedtutor_client.data.table import LOCAL_PREFIX, Attempts

Question = tuple[str | None, str | None]
"""An answer's cells in the `problem` and `skills` columns."""


class Row(NamedTuple):
    """One row of the table of attempts. The fields are its columns, with None for a blank."""

    student: str
    correct: bool
    problem: str | None = None
    skills: str | None = None
    answer: str | None = None
    time: float | None = None
    score: float | None = None
    assignment: str | None = None
    class_: str | None = None
    code: str | None = None
    compiled: bool | None = None
    error: str | None = None

    @property
    def questions(self) -> list[str]:
        """What was asked, from the most exact name to the least."""
        problem = self.problem and f"problem {self.problem.removeprefix(LOCAL_PREFIX)}"
        return [name for name in (problem, self.skills and f"skills {self.skills}") if name]


ROW_COLUMNS = [name.rstrip("_") for name in Row._fields]


class Recorded(NamedTuple):
    """An answer as it was sent, and how far the export had got for its student at that moment."""

    row: Row
    exported_until: float
    """The time of the student's last row in the export."""
    exported_then: int
    """Their rows of that time, or all of them in an export without times. A copy comes later."""
    follows: bool
    """It was given just now, so it follows those rows even if the export's clock is ahead."""

    @property
    def time(self) -> float:
        """On the export's clock, as far as that is known."""
        return max(self.row.time or 0, self.exported_until if self.follows else 0)


class Revision(NamedTuple):
    """A new mark for an answer, recorded or exported. Without `correct`, the answer is deleted."""

    student: str
    answer: str
    correct: bool | None = None
    score: float | None = None


class Use(NamedTuple):
    """A student's first use of one of the school's resources."""

    student: str
    resource: str
    after: int
    """The answers that the student had given by then."""


class Label(NamedTuple):
    """A student's name or a problem's wording, as a platform gave it. The other id is blank."""

    student: str
    problem: str
    text: str


class Entries(NamedTuple):
    """Part of a journal, each kind in the order of its arrival.

    An xAPI voiding names no student, so `statements` gives the student of each statement's id, and
    `voided` the ids that were taken back. These two are only written, and never read as news.
    """

    answers: Sequence[Recorded] = ()
    revisions: Sequence[Revision] = ()
    uses: Sequence[Use] = ()
    labels: Sequence[Label] = ()
    statements: Sequence[tuple[str, str]] = ()
    voided: Sequence[str] = ()


class ByStudent:
    """A table of attempts, read one student at a time."""

    def __init__(self, attempts: Attempts) -> None:
        self.attempts, frame = attempts, attempts.frame
        starts = np.flatnonzero(
            np.diff(codes(frame, "student"), prepend=NONE, append=NONE)
        ).tolist()
        students = frame["student"].iloc[starts[:-1]].tolist()
        self.spans = dict(zip(students, map(slice, starts, starts[1:]), strict=True))
        self._readers = [_reader(frame, name) for name in ROW_COLUMNS]

    def rows(self, student: str) -> list[Row]:
        return self.rows_in(self.spans.get(student, slice(0, 0)))

    def rows_in(self, span: slice) -> list[Row]:
        return list(map(Row._make, zip(*(read(span) for read in self._readers), strict=True)))


def _reader(frame: pd.DataFrame, name: str) -> Callable[[slice], list[Any]]:
    """Reads part of a column as plain values, without turning the whole of it into objects."""
    if name not in frame:
        return lambda part: [None] * (part.stop - part.start)
    if isinstance(frame[name].dtype, pd.CategoricalDtype):
        names, index = np.array([*frame[name].cat.categories, None], object), codes(frame, name)
        return lambda part: names[index[part]].tolist()
    cells, blank = frame[name].array, frame[name].isna().to_numpy()
    return lambda part: np.where(blank[part], np.array(None), cells[part].astype(object)).tolist()
