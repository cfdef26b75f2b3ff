"""The one table that every reader yields. Nothing after the readers knows a file format."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from fedtutor_client.data.options import ReadOptions
from fedtutor_common.protocol.arrays import Array

SKILL_SEPARATOR = "\x1f"
"""Joins the sorted skill ids of one answer in the `skills` column."""

LOCAL_PREFIX = "\x1e"
"""Starts a problem id that means nothing outside its site, such as a quiz's "Q. 1"."""

OPTION_SEPARATOR = "\n• "
"""Comes before each multiple-choice option in a problem's wording."""

COLUMNS = {
    "student": "category",
    "correct": "bool",
    # At least one of these two, in the table and in each row.
    "problem": "category",
    "skills": "category",
    # Present only where the source has them. Any cell may be missing.
    "answer": "str",  # The source's own id for this answer.
    "time": "float64",  # Seconds since 1970, UTC. All answers of one quiz may share a time.
    "score": "float32",  # From 0 to 1.
    "response": "category",  # What the student chose or wrote, as the source has it.
    "key": "category",  # The right answer, as the source has it for this row.
    "assignment": "category",
    "class": "category",
    "group": "category",  # The column that --column group= named, for figures of fairness only.
    "code": "category",  # The text of the program.
    "compiled": "boolean",
    "error": "category",  # The compiler's first message.
    "failed": "category",  # The tests that a program failed, or their verdict. For teachers only.
    "site": "category",  # The column that --site-column named.
}
"""Each column's dtype. Categories are text, and every category is in use."""


@dataclass(frozen=True)
class Attempts:
    """One row per answer, numbered from 0. A student's rows are adjacent and in time order."""

    frame: pd.DataFrame
    format: str = "table"
    ordered_by: str = "file order"
    skill_names: dict[str, str] = field(default_factory=dict)
    language: str | None = None
    """The language of the code: "java", "python" or "c"."""
    dropped: dict[str, int] = field(default_factory=dict)
    """The number of the source's rows that are not in the table, by reason."""
    students_dropped: int = 0
    """The number of the source's students who have no row left."""
    notes: tuple[str, ...] = ()
    """What the reader decided, for `data check` to show. A note may quote the source."""
    generated: bool = False
    wording: dict[str, str] = field(default_factory=dict)
    """The questions' text by problem id, for teachers. It is never sent to the catalogue."""
    student_names: dict[str, str] = field(default_factory=dict)
    """Names by student id, for teachers, if the export has them.

    Only students in `frame` are listed.
    """
    choices: ReadOptions = field(default_factory=ReadOptions)
    """The options that the export was read with, plus the whole-export decisions in `fixed`.

    `read(path, attempts.choices)` gives the same table. With these options, adding or removing a
    student in the export changes no other student's rows, and no column or flag.
    """

    def __post_init__(self) -> None:
        if (names := self.student_names) and [*names] != (students := self.ids("student")):
            here = {student: names[student] for student in students if student in names}
            object.__setattr__(self, "student_names", here)

    def where(self, keep: Array) -> Self:
        """Return only the rows at which `keep` is true."""
        return replace(self, frame=drop_unused_categories(self.frame[keep].reset_index(drop=True)))

    def ids(self, column: str) -> list[str]:
        """Return the distinct values of a categorical column, or an empty list if it is absent."""
        return self.frame[column].cat.categories.tolist() if column in self.frame else []

    @property
    def skills(self) -> list[str]:
        return sorted(set(SKILL_SEPARATOR.join(self.ids("skills")).split(SKILL_SEPARATOR)) - {""})


def typed(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a frame of plain values with the column order and the dtypes of `COLUMNS`."""
    dtypes = {name: dtype for name, dtype in COLUMNS.items() if name in frame}
    return frame[list(dtypes)].astype(dtypes)


def drop_unused_categories(frame: pd.DataFrame) -> pd.DataFrame:
    """Remove unused categories in place, and return the frame.

    The time that this takes depends on the number of rows, not the number of categories.
    """
    for name in frame.select_dtypes("category"):
        codes, categories = frame[name].cat.codes.to_numpy(), frame[name].cat.categories
        used = pd.unique(codes)
        used = np.sort(used[used >= 0])
        if len(used) < len(categories):
            codes = np.where(codes < 0, -1, np.searchsorted(used, codes))
            frame[name] = pd.Categorical.from_codes(codes, categories[used], validate=False)
    return frame


def quiz_of(problem: str) -> str:
    """Return the part of a problem's id that names its quiz, which is all before the last slash."""
    return problem.rpartition("/")[0]
