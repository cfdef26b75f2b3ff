"""Named tuples for single rows of the table of attempts, and for the journal's entries."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from fedtutor_client.data.records import NONE, category_codes
from fedtutor_client.data.table import LOCAL_PREFIX, Attempts

Question = tuple[str | None, str | None]
"""An answer's cells in the `problem` and `skills` columns."""


class AttemptRow(NamedTuple):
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
    response: str | None = None
    key: str | None = None

    @property
    def question_keys(self) -> list[str]:
        """Keys that identify the question, most specific first: by problem, then by skills."""
        problem = self.problem and f"problem {self.problem.removeprefix(LOCAL_PREFIX)}"
        return [name for name in (problem, self.skills and f"skills {self.skills}") if name]


ROW_COLUMNS = [name.rstrip("_") for name in AttemptRow._fields]


class RecordedAnswer(NamedTuple):
    """An answer as it was sent, and where its student's exported rows ended at that moment."""

    row: AttemptRow
    exported_until: float
    """The time of the student's last row in the export."""
    exported_then: int
    """How many of the student's rows had that time, or all their rows if the export has no times.
    An exported copy of this answer will come after those rows."""
    follows: bool
    """Whether the answer was given just before it arrived, and so must be put after those rows
    although the export's clock is ahead."""

    @property
    def time(self) -> float:
        """The answer's time on the export's clock, as far as that is known."""
        return max(self.row.time or 0, self.exported_until if self.follows else 0)


class Revision(NamedTuple):
    """A new mark for an answer, recorded or exported. Without `correct`, the answer is deleted."""

    student: str
    answer: str
    correct: bool | None = None
    score: float | None = None
    row: str | None = None
    """For an exported row without an id of its own: a `row_ids.RowDescription` of it, as JSON."""
    key: str | None = None
    """The right answer, where the platform has changed it."""


class FirstResourceUse(NamedTuple):
    """A student's first use of one of the school's resources."""

    student: str
    resource: str
    after: int
    """The number of answers that the student had given by then."""


class Label(NamedTuple):
    """Text from a platform: a student's name, or a problem's wording if `problem` is set.

    While only one student has sent a wording, it is stored under that `student`, because it may
    contain their name.
    """

    student: str
    problem: str
    text: str


class RosterEntry(NamedTuple):
    """A platform or the school's roster says that a student has this id, or is in this class."""

    student: str
    """The student's id in `source`."""
    source: str
    field: Literal["id", "class"]
    value: str


class Statement(NamedTuple):
    """A stored xAPI statement that answers a question.

    It is kept because a voiding identifies an answer only by the statement's id.
    """

    id: str
    student: str
    answer: str | None
    """The id under which its answer is stored, or None if it has no mark."""
    has_own_id: bool = True


SittingState = Literal[
    "due", "read", "unfinished", "unreadable", "deleted", "not enrolled", "left out"
]
"""The state "left out" is for a preview, and for the sitting of an erased student."""


class Sitting(NamedTuple):
    """One student's attempt at a quiz on a followed platform, and whether it has been read."""

    source: str
    id: int
    quiz: int
    state: SittingState = "due"
    student: str = ""
    """Blank until the sitting has been read. A pseudonym while the student is not enrolled."""
    modified: int = 0
    """When the platform last changed the sitting."""
    marks: str = "{}"
    """The marks that the platform last gave, as a JSON object keyed by answer id."""
    unmarked: int = 0


class Entries(NamedTuple):
    """A batch of journal entries, each kind in order of arrival.

    The fields after `labels` are written with the rest, but `Journal.between` does not return them.
    """

    answers: Sequence[RecordedAnswer] = ()
    revisions: Sequence[Revision] = ()
    uses: Sequence[FirstResourceUse] = ()
    labels: Sequence[Label] = ()
    rosters: Sequence[RosterEntry] = ()
    retracted: Sequence[RosterEntry] = ()
    statements: Sequence[Statement] = ()
    voided: Sequence[str] = ()
    """The ids of the xAPI statements that were voided."""
    sittings: Sequence[Sitting] = ()


class RowsByStudent:
    """A table of attempts, read one student at a time."""

    def __init__(self, attempts: Attempts) -> None:
        self.attempts, frame = attempts, attempts.frame
        starts = np.flatnonzero(
            np.diff(category_codes(frame, "student"), prepend=NONE, append=NONE)
        ).tolist()
        students = frame["student"].iloc[starts[:-1]].tolist()
        self.spans = dict(zip(students, map(slice, starts, starts[1:]), strict=True))
        self._readers = [_column_reader(frame, name) for name in ROW_COLUMNS]

    def rows(self, student: str) -> list[AttemptRow]:
        return self.rows_in(self.spans.get(student, slice(0, 0)))

    def rows_in(self, span: slice) -> list[AttemptRow]:
        return list(
            map(AttemptRow._make, zip(*(read(span) for read in self._readers), strict=True))
        )


def _column_reader(frame: pd.DataFrame, name: str) -> Callable[[slice], list[Any]]:
    """Return a function that reads a slice of a column as plain values, converting no others."""
    if name not in frame:
        return lambda part: [None] * (part.stop - part.start)
    if isinstance(frame[name].dtype, pd.CategoricalDtype):
        names, index = (
            np.array([*frame[name].cat.categories, None], object),
            category_codes(frame, name),
        )
        return lambda part: names[index[part]].tolist()
    cells, blank = frame[name].array, frame[name].isna().to_numpy()
    return lambda part: np.where(blank[part], np.array(None), cells[part].astype(object)).tolist()
