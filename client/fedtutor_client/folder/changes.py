"""Compares an export with the previous one, to detect changes that are probably accidents."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedtutor_client.data.table import Attempts
from fedtutor_common.durations import DAY_SECONDS
from fedtutor_common.errors import Fault
from fedtutor_common.protocol.arrays import Array

ENOUGH_ANSWERS = 100
"""The fewest answers on which a check of an export is based."""
MIN_SHARE_OF_LAST_EXPORT = 0.9
"""An export with less than this share of the last one's answers or students has shrunk."""
MAX_SHARE_OF_OUTCOMES_CHANGED = 0.2
"""If more than this share of the outcomes changes, a regraded question does not explain it."""
MIN_SHARE_OF_ANSWERS_REPEATED = 0.2
"""If less than this share of an export's answers were in the last one, it is taken as new data."""
MIN_BREAK_BETWEEN_YEARS_SECONDS = 30 * DAY_SECONDS
"""A longer gap between two exports is taken as the break before a new school year."""


@dataclass(frozen=True)
class DataWarning:
    """Why a school's data is not trusted. Only `fault` may leave the school."""

    fault: Fault
    detail: str
    otherwise: str = "run `fedtutor site accept`"
    """What to do if the export is right after all."""

    def __str__(self) -> str:
        """Return the detail, followed by both remedies if the export might be right after all."""
        if self.fault in (Fault.NO_ANSWERS, Fault.BAD_DATA):
            return self.detail
        return f"{self.detail} Mend the export or, if it is right, {self.otherwise}."


def check_against_last_export(new: Attempts, last: Attempts | None) -> DataWarning | None:
    """Return what looks wrong with the export `new`, or None if nothing does.

    Args:
        new: The export to check.
        last: The last export that passed the checks, if there is one, to compare with.
    """
    outcomes = new.frame["correct"]
    if len(outcomes) >= ENOUGH_ANSWERS and outcomes.nunique() == 1:
        which = "right" if outcomes.iloc[0] else "wrong"
        return DataWarning(Fault.CONSTANT_OUTCOMES, f"All {len(outcomes):,} answers are {which}.")
    if last is None or len(last.frame) < ENOUGH_ANSWERS:
        return None
    place = _matching_rows(new, last)
    repeated = place >= 0
    changed = outcomes.to_numpy()[repeated] != last.frame["correct"].to_numpy()[place[repeated]]
    if len(changed) < len(last.frame) / 2 and _has_the_same_cells(new, last):
        return DataWarning(
            Fault.EXPORT_CHANGED,
            f"It has the same students and questions as the last one, but only {len(changed):,} "
            f"of that one's {len(last.frame):,} answers. One column may have been sorted alone.",
        )
    if len(changed) < len(last.frame) / 2 and _continues_last_export(new, last):
        return DataWarning(
            Fault.EXPORT_CUT_OFF,
            f"It has the same students as the last one, but only {len(changed):,} of that one's "
            f"{len(last.frame):,} answers. To count both, keep both files in one folder.",
        )
    if len(changed) < MIN_SHARE_OF_ANSWERS_REPEATED * len(outcomes):
        return None
    if len(changed) >= ENOUGH_ANSWERS and changed.mean() > MAX_SHARE_OF_OUTCOMES_CHANGED:
        detail = f"{changed.mean():.0%} of the answers in the last one now have the other outcome."
        return DataWarning(Fault.EXPORT_CHANGED, detail)
    now, before = ((len(each.frame), len(each.ids("student"))) for each in (new, last))
    if min(np.divide(now, before)) < MIN_SHARE_OF_LAST_EXPORT:
        sizes = (
            f"{answers:,} answers of {students:,} students" for answers, students in (now, before)
        )
        return DataWarning(
            Fault.EXPORT_CUT_OFF, "It has {}, and the last one had {}.".format(*sizes)
        )
    return None


def is_new(new: Attempts, last: Attempts) -> Array:
    """Return [N] whether each answer of `new` is missing from `last`."""
    return _matching_rows(new, last) < 0


def answers_digest(attempts: Attempts) -> str:
    """Return a hash of the answers, which does not depend on their order."""
    columns = ("student", "problem", "skills", "time", "correct")
    return f"{_hashes(attempts, [name for name in columns if name in attempts.frame]).sum():016x}"


def _matching_rows(new: Attempts, last: Attempts, columns: Sequence[str] = ()) -> Array:
    """Return [N] the row of `last` that has the same cells as each row of `new`, or -1.

    The default `columns` are those that identify an answer. If several rows have the same cells,
    the first matches the first, the second matches the second, and so on.
    """
    if not columns:
        asked = _columns_in_both(new, last, "problem", "skills")[:1]
        columns = ["student", *asked, *_columns_in_both(new, last, "time")]

    def keys(attempts: Attempts) -> "pd.Index[int]":
        hashes = pd.Series(_hashes(attempts, columns))
        return pd.Index(hashes + hashes.groupby(hashes, sort=False).cumcount().astype(np.uint64))

    return keys(last).get_indexer(keys(new))


def _continues_last_export(new: Attempts, last: Attempts) -> bool:
    """Return whether `new` has later answers of the same students, in the same school year."""
    students = pd.Index(new.ids("student"))
    if students.empty or students.isin(last.ids("student")).mean() < 0.5:
        return False
    if not _columns_in_both(new, last, "time"):
        return bool(is_new(new, last).any())
    times, end = new.frame["time"], last.frame["time"].max()
    return bool(times.max() > end >= times.min() - MIN_BREAK_BETWEEN_YEARS_SECONDS)


def _has_the_same_cells(new: Attempts, last: Attempts) -> bool:
    """Return whether nearly all values of each column of `last` are also in that of `new`."""
    asked = _columns_in_both(new, last, "problem", "skills")[:1]
    shares = [pd.Index(last.ids(name)).isin(new.ids(name)).mean() for name in asked]
    for name in _columns_in_both(new, last, "student", "time"):
        shares.append(np.count_nonzero(_matching_rows(new, last, [name]) >= 0) / len(last.frame))
    return bool(min(shares) >= MIN_SHARE_OF_LAST_EXPORT)


def _columns_in_both(new: Attempts, last: Attempts, *columns: str) -> list[str]:
    return [name for name in columns if name in new.frame and name in last.frame]


def _hashes(attempts: Attempts, columns: Sequence[str]) -> Array:
    return pd.util.hash_pandas_object(attempts.frame[list(columns)], index=False).to_numpy()
