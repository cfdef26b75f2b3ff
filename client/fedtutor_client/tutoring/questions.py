"""How each question is doing, in one class or in the whole school."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from fedtutor_client.data.parsing.sources import natural_order
from fedtutor_client.data.table import LOCAL_PREFIX
from fedtutor_client.tutoring.survey import Survey
from fedtutor_client.tutoring.syllabus import course_order
from fedtutor_client.tutoring.types import Flag
from fedtutor_common.protocol.arrays import Array

FEWEST_TO_SPLIT = 9
"""Students, for a strongest and a weakest third."""
FEWEST_OTHERS = 5
"""Fewer would say too much about students whom the reader may not see."""
EARLIER_SECONDS = 60 * 86_400


@dataclass(frozen=True, slots=True)
class Comparison:
    """So many other students, and their share right at the first try."""

    students: int
    right: float


@dataclass(frozen=True, slots=True)
class QuestionReport:
    """`right` is the share of the `students` who were right at the first try, and `solved` the
    share who were in the end. `tries` is their mean number of tries up to the first success.

    `strong` and `weak` are the `success` of the whole school's top and bottom thirds, as their
    other answers rank them. `earlier` are the school's students who met it at least 60 days before
    these, and `others` the rest. `federation` is the model's chance for a student with no
    answers. `flags` rest on all the school's answers, and `note` gives the evidence for them.
    """

    problem: str
    name: str
    assignment: str | None
    skills: tuple[str, ...]
    is_program: bool
    students: int
    right: float
    solved: float
    tries: float
    strong: float | None
    weak: float | None
    earlier: Comparison | None
    others: Comparison | None
    federation: float | None
    flags: tuple[Flag, ...]
    note: str | None

    @property
    def success(self) -> float:
        """A program is judged by whether it was solved, and any other by the first answer."""
        return self.solved if self.is_program else self.right


def reports(
    survey: Survey, chosen: pd.DataFrame, name: Callable[[str], str]
) -> dict[int, QuestionReport]:
    """By item, in the order of the course. `chosen` are some rows of the work's efforts."""
    items, asked = survey.work.items, chosen["item"].to_numpy()
    sizes = np.bincount(asked, minlength=len(items))
    sums = [np.bincount(asked, chosen[c], len(items)) for c in ("first", "solved", "tries")]
    own = [item for item in np.flatnonzero(sizes).tolist() if items[item].problem is not None]
    figures = sizes[own], *(each[own] / sizes[own] for each in sums), expit(survey.expected[own])
    earlier, others = _comparisons(survey, chosen)
    strong, weak = survey.thirds
    found = {}
    for item, students, right, solved, tries, expected in zip(
        own, *(each.tolist() for each in figures), strict=True
    ):
        problem, _, assignment, is_program = items[item]
        assert problem
        can_split = survey.students[item] >= FEWEST_TO_SPLIT and item in strong and item in weak
        split = (strong[item], weak[item]) if can_split else (None, None)
        flag = survey.flags.get(item)
        found[item] = QuestionReport(
            problem.removeprefix(LOCAL_PREFIX),
            name(problem),
            assignment,
            tuple(survey.skills[item]),
            is_program,
            students,
            right,
            solved,
            tries,
            split[0],
            split[1],
            earlier.get(item),
            others.get(item),
            None if math.isnan(expected) else expected,
            (flag,) if flag else (),
            flag and _note(survey, item, flag, *split),
        )
    titles = {title: place for place, title in enumerate(assignments(survey, chosen))}

    def place(item: int) -> tuple[object, ...]:
        report = found[item]
        by_skill = min((survey.syllabus.order[skill] for skill in report.skills), default=0)
        return titles.get(report.assignment or "", len(titles) + by_skill), natural_order(
            report.problem
        )

    return {item: found[item] for item in sorted(found, key=place)}


def assignments(survey: Survey, chosen: pd.DataFrame) -> Sequence[str]:
    """Those that the `chosen` efforts are on, in the order of the course."""
    unit, titles = pd.factorize(np.array([item.assignment for item in survey.work.items], object))
    met = chosen[unit[chosen["item"].to_numpy()] >= 0]
    student, item, place = (met[name].to_numpy() for name in ("student", "item", "place"))
    return [titles[number] for number in course_order(student, unit[item], place, list(titles))]


def _comparisons(
    survey: Survey, chosen: pd.DataFrame
) -> tuple[dict[int, Comparison], dict[int, Comparison]]:
    """By item, of the students who are not `chosen`: the earlier ones, and the rest."""
    # Plain arrays, since this goes through the whole school's efforts for each class.
    student, asked, first, time = (
        survey.work.efforts[name].to_numpy() for name in ("student", "item", "first", "time")
    )
    is_outside = np.ones(len(survey.work.students), bool)
    is_outside[chosen["student"].to_numpy()] = False
    met = np.full(len(survey.work.items), np.nan)
    medians = chosen["time"].groupby(chosen["item"].to_numpy()).median()
    met[medians.index] = medians
    is_earlier = time < (met - EARLIER_SECONDS).take(asked)
    earlier, rest = (is_outside.take(student) & part for part in (is_earlier, ~is_earlier))
    return _shares(asked[earlier], first[earlier]), _shares(asked[rest], first[rest])


def _shares(items: Array, right: Array) -> dict[int, Comparison]:
    sizes = enumerate(
        zip(np.bincount(items).tolist(), np.bincount(items, right).tolist(), strict=True)
    )
    return {item: Comparison(n, count / n) for item, (n, count) in sizes if n >= FEWEST_OTHERS}


def _note(survey: Survey, item: int, flag: Flag, strong: float | None, weak: float | None) -> str:
    students, evidence = survey.students[item], survey.evidence
    if flag == Flag.MISKEYED:
        split = (
            "" if strong is None else f": {strong:.0%} of the strongest, {weak:.0%} of the weakest"
        )
        return (
            f"{evidence.first[item]:.0%} of the school's {students} students were marked right"
            f"{split}. Check the answer key."
        )
    solved = round(evidence.solved[item] * students)
    count = f"{f'Only {solved}' if solved else 'None'} of the school's {students} students"
    if survey.is_program[item]:
        advice = "Check the tests." if flag == Flag.BROKEN else "Check the task and its tests."
        return f"{count} who tried it solved it. {advice}"
    advice = "the key and that it can be answered" if flag == Flag.BROKEN else "the key and wording"
    return f"{count} ever got it right. Check {advice}."
