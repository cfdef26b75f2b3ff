"""The summary of an export that `data check` prints."""

import numpy as np
import pandas as pd

from fedtutor_client.data.parsing.cells import MISSING_VALUE_TEXTS
from fedtutor_client.data.table import LOCAL_PREFIX, Attempts
from fedtutor_common.durations import DAY_SECONDS
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.schema import Schema


class ExportSummary(Schema):
    format: str
    generated: bool
    rows: int
    """The rows in the source: `attempts` plus all that are `dropped`.

    In a quiz export, each mark counts as a row.
    """
    students: int
    students_dropped: int
    attempts: int
    skills: int
    problems: int
    correct_share: float
    """The share of attempts that got full marks."""
    mean_mark: float
    """The mean mark from 0 to 1, which includes partial credit."""
    ordered_by: str
    period: tuple[str, str] | None
    programs: int
    language: str | None
    not_compiling: int
    dropped: dict[str, int]
    notes: list[str]

    def __str__(self) -> str:
        gone = f" ({self.students_dropped:,} more have no usable row)" * bool(self.students_dropped)
        facts = {
            "Format": self.format + " (generated data)" * self.generated,
            "Rows": f"{self.rows:,}",
            "Students": f"{self.students:,}{gone}",
            "Attempts": f"{self.attempts:,}, {self.correct_share:.0%} right",
            "Mean mark": abs(self.mean_mark - self.correct_share) > 0.005
            and f"{self.mean_mark:.0%}",
            "Skills": f"{self.skills:,}",
            "Problems": f"{self.problems:,}",
            "Order": self.ordered_by,
            "Period": self.period and " to ".join(self.period),
            "Programs": self.programs
            and f"{self.programs:,} in {self.language or 'some language'}",
            "Not compiling": self.not_compiling and f"{self.not_compiling:,}",
        }
        lines = [(label, fact) for label, fact in facts.items() if fact]
        lines += [("Left out", f"{rows:,}: {reason}") for reason, rows in self.dropped.items()]
        lines += [("Note", note) for note in self.notes]
        return "\n".join(f"{label:<15}{fact}" for label, fact in lines)


def summarise(attempts: Attempts) -> ExportSummary:
    frame = attempts.frame
    first = frame["time"].min() if "time" in frame else np.nan
    return ExportSummary(
        format=attempts.format,
        generated=attempts.generated,
        rows=len(frame) + sum(attempts.dropped.values()),
        students=len(frame["student"].cat.categories),
        students_dropped=attempts.students_dropped,
        attempts=len(frame),
        skills=len(attempts.skills),
        problems=len(attempts.ids("problem")),
        correct_share=float(frame["correct"].mean()),
        mean_mark=float(_marks(frame).mean(dtype=float)),
        ordered_by=attempts.ordered_by,
        period=None if np.isnan(first) else (_day(first), _day(frame["time"].max())),
        programs=len(attempts.ids("code")),
        language=attempts.language,
        not_compiling=int((~frame["compiled"]).sum()) if "compiled" in frame else 0,
        dropped=attempts.dropped,
        notes=[*attempts.notes, *_observations(attempts)],
    )


def _marks(frame: pd.DataFrame) -> Array:
    correct = frame["correct"].to_numpy()
    return np.where(frame["score"].isna(), correct, frame["score"]) if "score" in frame else correct


def _day(seconds: float) -> str:
    return str(np.datetime64(int(seconds // DAY_SECONDS), "D"))


def _observations(attempts: Attempts) -> list[str]:
    frame, notes = attempts.frame, []
    if attempts.ordered_by == "file order":
        notes.append("File order is taken as time order; --column time=NAME names a better one.")
    if "time" in frame and (untimed := frame["time"].isna().sum()):
        notes.append(f"{untimed:,} attempts have no time; each stays behind the one before it.")
    if "skills" not in frame:
        notes.append("There are no skills; `fedtutor data skills` writes a file to add some in.")
    elif untagged := frame["skills"].isna().sum():
        notes.append(f"{untagged:,} attempts have a problem but no skill; they are kept.")
    if local := [name[1:] for name in attempts.ids("problem") if name.startswith(LOCAL_PREFIX)]:
        some = f"{len(local):,} problems, such as {local[0]!r}, belong"
        notes.append(f"{some if local[1:] else f'{local[0]!r} belongs'} to this site alone.")
    if "code" in frame and not attempts.language:
        notes.append("The data does not name its language; give --language java, python or c.")
    for what, names in (("student", frame["student"].cat.categories), ("skill", attempts.skills)):
        listed = pd.Series(names, dtype="str")
        for odd in listed[listed.str.lower().isin(MISSING_VALUE_TEXTS)][:1]:
            notes.append(f"{odd!r} is read as a {what}; empty those cells if it means unknown.")
    return notes
