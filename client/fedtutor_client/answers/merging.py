"""Single answers: as a platform records them, as an export holds them, and the two as one."""

import math
import time
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fedtutor_client.data.parsing import ids
from fedtutor_client.data.records import NONE, codes
from fedtutor_client.data.table import LOCAL_PREFIX, SKILL_SEPARATOR, Attempts, typed

MOST_WORDS_IN_AN_ID = 4
SAME_MOMENT_SECONDS = 1
SAME_DAY_SECONDS = 86_400
"""An export may give a whole quiz one time, or leave out its time zone."""
JUST_NOW_SECONDS = 600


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
    row: Row
    exported_until: float
    """The time of the student's last row in the export when this was recorded."""
    exported_then: int
    """Their rows of that time, or all of them in an export without times. A copy comes later."""
    follows: bool
    """It was given just now, so it follows those rows even if the export's clock is ahead."""

    @property
    def time(self) -> float:
        """On the export's clock, as far as that is known."""
        return max(self.row.time or 0, self.exported_until if self.follows else 0)


class Export:
    """A table of attempts, one student at a time."""

    def __init__(self, attempts: Attempts) -> None:
        self.attempts, frame = attempts, attempts.frame
        starts = np.flatnonzero(
            np.diff(codes(frame, "student"), prepend=NONE, append=NONE)
        ).tolist()
        students = frame["student"].iloc[starts[:-1]].tolist()
        self.spans = dict(zip(students, map(slice, starts, starts[1:]), strict=True))
        self._readers = [_reader(frame, name) for name in ROW_COLUMNS]
        self._times = frame["time"].to_numpy() if "time" in frame else None
        self.timed = "time" in frame or frame.empty
        self.takes_skills = "skills" in frame or frame.empty
        self._skills = set(attempts.skills)
        self._named = {name.casefold(): skill for skill, name in attempts.skill_names.items()}
        self.questions = self.distinct("problem", "skills")
        self.problems = {p.removeprefix(LOCAL_PREFIX): (p, tags) for p, tags in self.questions if p}
        """By the name that users know: the problem's two cells."""

    def distinct(self, first: str, second: str) -> dict[tuple[Any, Any], int]:
        """The number of rows with each pair of cells in two categorical columns."""
        frame = self.attempts.frame
        ones, others = ([None, *self.attempts.ids(name)] for name in (first, second))
        keys = (codes(frame, first) + np.int64(1)) * len(others) + codes(frame, second) + 1
        found = zip(*(part.tolist() for part in np.unique(keys, return_counts=True)), strict=True)
        return {(ones[key // len(others)], others[key % len(others)]): rows for key, rows in found}

    def rows(self, student: str) -> list[Row]:
        span = self.spans.get(student, slice(0, 0))
        return list(map(Row._make, zip(*(read(span) for read in self._readers), strict=True)))

    def placed(self, row: Row) -> Recorded:
        """An answer that arrives now, with how far this export has got for its student."""
        span, now = self.spans.get(row.student, slice(0, 0)), time.time()
        if self._times is None or span.start == span.stop:
            return Recorded(row, -math.inf, span.stop - span.start, follows=False)
        times = np.fmax(self._times[span], -math.inf)  # A blank comes first.
        until, live = float(times.max()), now - (row.time or now) < JUST_NOW_SECONDS
        follows = live and now < until < now + SAME_DAY_SECONDS
        return Recorded(row, until, len(times) - int(times.argmax()), follows)

    def conform(self, row: Row) -> Row:
        """`row` as this export would hold it: a model trained without times or skills gets none."""
        return self._shaped(self._spelt(row))

    def _spelt(self, row: Row) -> Row:
        """With this export's ids for its problem and skills."""
        return row._replace(
            problem=self._problem_for(row.problem), skills=self._skills_for(row.skills)
        )

    def _shaped(self, row: Row) -> Row:
        """A spelt row with this export's columns, and the problem's skills if it has none."""
        _, tags = self.problems.get((row.problem or "").removeprefix(LOCAL_PREFIX), (None, None))
        skills = (row.skills or tags) if self.takes_skills else None
        return row._replace(skills=skills, time=row.time if self.timed else None)

    def _skills_for(self, tags: str | None) -> str | None:
        """A platform may give a skill's name for its id, or several in one as an export does."""
        given = [
            skill
            for tag in (tags.split(SKILL_SEPARATOR) if tags else ())
            for skill in ([tag] if self._skill_id(tag) else ids.skills_in(tag, None))
        ]
        return ids.skill_set([self._skill_id(skill) or skill for skill in given]) or None

    def _skill_id(self, tag: str) -> str | None:
        return tag if tag in self._skills else self._named.get(tag.casefold())

    def _problem_for(self, problem: str | None) -> str | None:
        if problem is None:
            return None
        problem = problem.removeprefix(LOCAL_PREFIX)
        if problem not in self.problems:  # Ids are shared, and a question's text must not be.
            if (digest := ids.digest(problem)) in self.problems:
                problem = digest
            else:
                problem = ids.without_text(problem, words=MOST_WORDS_IN_AN_ID)
        return self.problems[problem][0] if problem in self.problems else problem

    def merge(self, exported: list[Row], recorded: Sequence[Recorded]) -> list[Row]:
        """A student's rows, and among them in time order their recorded answers that those lack."""
        if not recorded:
            return exported
        moments = [*accumulate((row.time or -math.inf for row in exported), max)]
        spelt = [each._replace(row=self._spelt(each.row)) for each in recorded]
        missing = sorted(_not_among(exported, moments, spelt), key=lambda each: each.time)
        extra = [each.row._replace(time=each.time) for each in missing]
        rows = exported + [self._shaped(row) for row in extra]
        if not self.timed:
            return rows
        moments += [row.time or 0 for row in extra]
        return [rows[index] for index in sorted(range(len(rows)), key=moments.__getitem__)]


def replace_students(attempts: Attempts, students: Iterable[str], rows: list[Row]) -> Attempts:
    """`attempts` with the rows of `students` taken out, and `rows` put in."""
    frame = attempts.frame
    kept = attempts.where(~frame["student"].isin(list(students)).to_numpy())
    if not rows:
        return kept
    added = pd.DataFrame(rows, columns=ROW_COLUMNS).dropna(axis="columns", how="all")
    joined = pd.concat([kept.frame, added], ignore_index=True)
    # The students keep their order, so that training draws the batches that it would without this.
    order = pd.Index(frame["student"].unique().tolist() + added["student"].tolist()).unique()
    joined = joined.iloc[np.argsort(order.get_indexer(pd.Index(joined["student"])), kind="stable")]
    return replace(attempts, frame=typed(joined).reset_index(drop=True))


def _reader(frame: pd.DataFrame, name: str) -> Callable[[slice], list[Any]]:
    """Reads part of a column as plain values, without turning the whole of it into objects."""
    if name not in frame:
        return lambda part: [None] * (part.stop - part.start)
    if isinstance(frame[name].dtype, pd.CategoricalDtype):
        names, index = np.array([*frame[name].cat.categories, None], object), codes(frame, name)
        return lambda part: names[index[part]].tolist()
    cells, blank = frame[name].array, frame[name].isna().to_numpy()
    return lambda part: np.where(blank[part], np.array(None), cells[part].astype(object)).tolist()


def _not_among(
    exported: list[Row], moments: list[float], recorded: Sequence[Recorded]
) -> list[Recorded]:
    """The recorded answers of one student that have no copy in the export.

    A copy has the same id. Failing that it has the same question and outcome, and either the same
    time or a place among the rows that the export has gained since. It is a copy of one answer.
    """
    exported_ids = {row.answer for row in exported}
    claimed = {each.row.answer for each in recorded}
    alike: dict[tuple[str, bool], list[int]] = defaultdict(list)
    for place, row in enumerate(exported):
        for question in row.questions if row.answer not in claimed else ():
            alike[question, row.correct].append(place)
    used: set[int] = set()
    missing = []
    for each in recorded:
        row, until = each.row, each.exported_until
        if row.answer in exported_ids:
            continue
        known = min(bisect_left(moments, until) + each.exported_then, bisect_right(moments, until))
        # An export without problems can only be matched by skills.
        places = [p for q in row.questions for p in alike[q, row.correct] if p not in used]
        copy = next((p for p in places if _is_copy(exported[p], row, gained=p >= known)), None)
        if copy is None:
            missing.append(each)
        else:
            used.add(copy)
    return missing


def _is_copy(exported: Row, recorded: Row, *, gained: bool) -> bool:
    if exported.problem and recorded.problem and exported.questions[0] != recorded.questions[0]:
        return False
    if exported.time is None or recorded.time is None:
        return gained
    limit = SAME_DAY_SECONDS if gained else SAME_MOMENT_SECONDS
    return abs(exported.time - recorded.time) < limit
