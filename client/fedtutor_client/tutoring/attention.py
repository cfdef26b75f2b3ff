"""Who in a class needs attention: the few to talk to, and the evidence in sentences."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from fedtutor_client.tutoring.pace import Activity, Pace
from fedtutor_client.tutoring.progress import RECENT_ANSWERS
from fedtutor_client.tutoring.risk import risks
from fedtutor_client.tutoring.survey import Survey
from fedtutor_common.protocol.arrays import Array

ONE_IN = 6
FEWEST_QUESTIONS = 5
LEAST_GAP = 0.12
"""Between a student's share right and that of others, before it is worth a word."""
FAILING_ERRORS = 1.65
"""The gap must also be this many standard errors, which one in twenty reaches by luck."""
FAILING_SHARE = 0.25
PASSING_SHARE = 0.6
"""With this share right, a student who is well below the others is behind, and not failing."""
LATEST_QUESTIONS = 15
SLIPPING_ERRORS = 2.6
STUCK_ANSWERS = 8
STUCK_SHARE = 0.25


class Concern(StrEnum):
    FAILING = "failing broadly"
    STOPPED = "stopped working"
    BEHIND = "falling behind"
    STUCK = "stuck"


KEPT_FOR_MISSED_WORK = 1 / 3
"""Of the list's places. Missed work hardly foretells bad results, so by risk alone a good student
who has stopped would never be listed."""


@dataclass(frozen=True, slots=True)
class Attention:
    """One student of one class.

    `risk`, from 0 to 1, is roughly the chance of being in the weakest fifth from here on.
    `reasons` has one sentence for each of `concerns`. `seen` is when a teacher marked
    the student as seen, if that was in the last week.
    """

    student: str
    classroom: str
    risk: float
    listed: bool
    reasons: tuple[str, ...]
    concerns: tuple[Concern, ...]
    seen: datetime | None = None


class Names(NamedTuple):
    """What a teacher calls a skill, and the problem in a cell."""

    skill: Callable[[str], str]
    problem: Callable[[str], str]


_Found = Iterator[tuple[int, str]]
"""A student's number and a reason, their weightiest first."""


def attention(
    survey: Survey, classes: Mapping[str, Sequence[str]], names: Names
) -> list[Attention]:
    """Each student of each class, and within a class the highest risk first."""
    signs = _Signs(survey, [student for own in classes.values() for student in own], names)
    return [each for name, own in classes.items() for each in _ranked(signs, own, name)]


class _Signs:
    """What each student's own answers show, by their number. No class changes that, so it is
    worked out for all classes at once."""

    def __init__(self, survey: Survey, students: Sequence[str], names: Names) -> None:
        work = survey.work
        everything, answers = work.among(work.efforts, students), work.among(work.answers, students)
        efforts = everything[survey.fair[everything["item"].to_numpy()]]
        efforts = efforts.assign(others=_share_of_others(survey, efforts))
        self.activity = Activity(survey, everything, answers, names.skill)
        self.numbers = {work.students[n]: n for n in np.flatnonzero(self.activity.counts).tolist()}
        """Of those who have answered."""
        self.risks = risks(survey, efforts)
        self.failing: dict[int, str] = {}
        self.slipping = dict(_slipping(efforts))
        for number, share, reason in _below_others(survey, efforts):
            (self.failing if share < PASSING_SHARE else self.slipping).setdefault(number, reason)
        self.stuck: dict[int, str] = {}
        # One who fails everywhere is not stuck on one skill.
        for number, reason in (
            *_stuck_on_a_problem(survey, efforts, names),
            *_stuck_on_a_skill(survey, answers[~answers["student"].isin(self.failing)], names),
        ):
            self.stuck.setdefault(number, reason)


def _ranked(signs: _Signs, students: Sequence[str], classroom: str) -> list[Attention]:
    """One class. "Now" is the latest of its answers."""
    numbers = [signs.numbers[student] for student in students if student in signs.numbers]
    pace = Pace(signs.activity, numbers, len(students))
    found = defaultdict[int | None, dict[Concern, str]](dict)
    for concern, reasons in (
        (Concern.FAILING, signs.failing),
        (Concern.STOPPED, pace.stopped),
        (Concern.BEHIND, pace.behind),
        (Concern.BEHIND, signs.slipping),
        (Concern.STUCK, signs.stuck),
    ):
        for number in reasons.keys() & numbers:
            if not (concern == Concern.STUCK and number in pace.away):
                found[number].setdefault(concern, reasons[number])
    if pace.has_begun:
        found[None][Concern.STOPPED] = (
            "Has not answered anything yet, though most of the class has."
        )
    ranked, missed = [], {}
    for student in students:
        own = signs.numbers.get(student)
        if found[own].keys() & {Concern.STOPPED, Concern.BEHIND}:
            missed[student] = 1.0 if own is None else pace.missed.get(own, 0.0)
        ranked.append((float(signs.risks[-1 if own is None else own]), student, found[own]))
    ranked.sort(key=lambda each: (-each[0], each[1]))
    most = max(1, round(len(students) / ONE_IN))
    by_risk = [student for _, student, concerns in ranked if concerns]
    absent = sorted((s for s in by_risk if missed.get(s)), key=lambda student: -missed[student])
    listed = set([*dict.fromkeys(absent[: round(KEPT_FOR_MISSED_WORK * most)] + by_risk)][:most])
    return [
        Attention(student, classroom, risk, student in listed, (*own.values(),), (*own,))
        for risk, student, own in ranked
    ]


def _share_of_others(survey: Survey, efforts: pd.DataFrame) -> Array:
    """How the school's other students did on each. The survey's ease counts as one of them."""
    item = efforts["item"].to_numpy()
    right = survey.right[item] - efforts["credit"].to_numpy()
    usual = expit(survey.ease[item])
    counted = (right + usual) / survey.students[item]
    return np.asarray(np.where(survey.is_problem[item], counted, usual))


def _sums(efforts: pd.DataFrame) -> pd.DataFrame:
    """By student: their `size`, number `right`, and the mean and variance of others' number."""
    others = efforts["others"]
    columns = {"right": efforts["credit"], "others": others, "variance": others * (1 - others)}
    return pd.DataFrame(columns).assign(size=1).groupby(efforts["student"]).sum()


def _below_others(survey: Survey, efforts: pd.DataFrame) -> Iterator[tuple[int, float, str]]:
    """A student's number, their share right, and the reason."""
    sums = _sums(efforts)
    gap, size = sums["others"] - sums["right"], sums["size"]
    below = (gap >= LEAST_GAP * size) & (gap >= FAILING_ERRORS * np.sqrt(sums["variance"]))
    low = (sums["right"] <= FAILING_SHARE * size) & (size >= STUCK_ANSWERS) & (gap >= 0)
    programs = pd.Series(survey.is_program[efforts["item"].to_numpy()], efforts.index)
    programs = programs.groupby(efforts["student"]).all()
    chosen = sums[(size >= FEWEST_QUESTIONS) & (below | low)]
    for student, right, others, _, count in chosen.itertuples():
        own = f" ({max(right / count, 0.01):.0%})" if right else ""
        if programs[student]:
            text = f"Solved {right or 'none'} of {count} exercises{own}; others solve"
        else:
            text = f"Got {right or 'none'} of {count} right at the first try{own}; others get"
        yield student, right / count, f"{text} {others / count:.0%} of the same ones."


def _slipping(efforts: pd.DataFrame) -> _Found:
    is_late = efforts.groupby("student").cumcount(ascending=False) < LATEST_QUESTIONS
    early, late = _sums(efforts[~is_late]).align(_sums(efforts[is_late]), "inner", axis=0)
    before, now = ((part["right"] - part["others"]) / part["size"] for part in (early, late))
    error = np.sqrt(sum(part["variance"] / part["size"] ** 2 for part in (early, late)))
    fell = (before - now >= SLIPPING_ERRORS * error) & (now <= -2 * LEAST_GAP)
    shares = early["right"] / early["size"]
    fell &= (early["size"] >= LATEST_QUESTIONS) & (shares - late["right"] / late["size"] >= 0.2)
    for student, right, others, _, count in late[fell].itertuples():
        yield (
            student,
            f"Got {right} of the last {count} right, down from {shares[student]:.0%} before; "
            f"others get {others / count:.0%} of those.",
        )


def _stuck_on_a_problem(survey: Survey, efforts: pd.DataFrame, names: Names) -> _Found:
    left = efforts[~efforts["solved"] & (efforts["since"] < RECENT_ANSWERS)]
    left = left[left["tries"] >= STUCK_ANSWERS].sort_values("tries", ascending=False, kind="stable")
    if left.empty:
        return
    everyone = survey.work.efforts
    usual = (
        everyone[everyone["solved"] & everyone["item"].isin(left["item"])]
        .groupby("item")["tries"]
        .median()
    )
    for student, item, tries in left[["student", "item", "tries"]].to_numpy().tolist():
        if tries >= 2 * usual.get(item, 0):
            name = names.problem(survey.work.items[item].problem or "")
            others = (
                f"; those who solved it usually took {usual[item]:.0f}" if item in usual else ""
            )
            yield student, f"Has tried {name} {tries} times without success{others}."


def _stuck_on_a_skill(survey: Survey, answers: pd.DataFrame, names: Names) -> _Found:
    answers = answers.assign(since=answers.groupby("student").cumcount(ascending=False))
    counts = (survey.fair & ~survey.is_program)[answers["item"].to_numpy()]
    answers = answers[counts & (answers["since"] < 5 * RECENT_ANSWERS)]
    answers = answers.assign(usual=expit(survey.ease[answers["item"].to_numpy()]))
    latest = answers.merge(survey.links, on="item").sort_values("since", kind="stable")
    latest = latest.groupby(["student", "skill"], observed=True).head(STUCK_ANSWERS)
    sums = latest.groupby(["student", "skill"], observed=True, as_index=False).agg(
        right=("correct", "sum"),
        usual=("usual", "mean"),
        size=("correct", "size"),
        since=("since", "min"),
    )
    share = sums["right"] / sums["size"]
    stuck = (sums["size"] == STUCK_ANSWERS) & (sums["since"] < RECENT_ANSWERS)
    stuck &= (share <= STUCK_SHARE) & (sums["usual"] - share >= 3 * LEAST_GAP)
    worst_first = sums[stuck].sort_values("right", kind="stable")
    for _, student, skill, right, usual, size, _ in worst_first.itertuples():
        yield (
            student,
            f"Got {right or 'none'} of the last {size} on {names.skill(skill)} right; "
            f"a typical student gets {usual:.0%} of those.",
        )
