"""The next lesson: what changed lately, what to go over, and small groups that share a gap."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas as pd

from fedtutor_client.answers.types import Erased
from fedtutor_client.tutoring.belief import Estimate
from fedtutor_client.tutoring.classroom import Classroom, Member
from fedtutor_client.tutoring.pace import AWAY_DAYS, DAY
from fedtutor_client.tutoring.questions import QuestionReport
from fedtutor_client.tutoring.types import Level, day, titled
from fedtutor_common.errors import InputError

WEEK = 7 * DAY
GO_OVER_BELOW = 0.6
"""The share right at first under which a question is worth the class's time."""
SOLVED_ENOUGH = 0.85
MANY_TRIES = 5
FEWEST_WRONG = 3
MANY_STUDENTS = 10
"""So many are worth the time however large the class, since its students may do different work."""
MOST_QUESTIONS = 6
MOST_CHANGES = 12
MOST_GROUPS = 4
SMALLEST_GROUP, LARGEST_GROUP = 2, 6


@dataclass(frozen=True, slots=True)
class Activity:
    students: int
    answers: int
    right: int


@dataclass(frozen=True, slots=True)
class Change:
    """A skill among the `students` who worked on it in the period.

    `before` and `after` are their mean chance. `before` is None if it was new to most of them.
    Those who are `undecided` have too few answers on it for a level.
    """

    skill: str
    name: str
    students: int
    before: float | None
    after: float
    newly_mastered: int
    newly_struggling: int
    struggling: int
    mastered: int
    undecided: int


@dataclass(frozen=True, slots=True)
class Group:
    """Students who struggle with one skill, the weakest first. So do `others`, who did not fit
    or are in an earlier group."""

    skill: str
    name: str
    students: tuple[str, ...]
    others: int


@dataclass(frozen=True, slots=True)
class Lesson:
    """`previous` is the week before, where the period is a week. `whole_class` are the skills that
    over half of those who worked on them struggle with, which no small group would mend."""

    period: str
    assignment: str | None
    activity: Activity
    previous: Activity | None
    changes: list[Change]
    whole_class: list[Change]
    go_over: list[QuestionReport]
    groups: list[Group]


class _Period(NamedTuple):
    title: str
    assignment: str | None
    answers: pd.DataFrame
    previous: Activity | None = None
    gone: frozenset[int] = frozenset()
    """The students who had stopped answering long before."""


def lesson(room: Classroom, assignment: str | None = None) -> Lesson:
    """Of one assignment, or else of the latest week in which a quarter of the class worked.

    Without times, the period is the latest assignment, and without those all the work.
    """
    return lessons(room, [assignment])[assignment]


def lessons(room: Classroom, assignments: Sequence[str | None]) -> dict[str | None, Lesson]:
    """The `lesson` of each, for the cost of going through each student's answers once."""
    work = room.survey.work
    answers = work.among(work.answers, room.labels)
    answers = answers.assign(place=answers.groupby("student").cumcount())
    periods = [_period(room, answers, assignment) for assignment in assignments]
    found = zip(assignments, periods, _changes(room, periods), strict=True)
    return {asked: _lesson(room, period, changes) for asked, period, changes in found}


def _period(room: Classroom, answers: pd.DataFrame, assignment: str | None) -> _Period:
    if assignment is None:
        if not np.isnan(now := _latest_week_end(answers)):
            week = (answers["time"].to_numpy() - now - DAY) // WEEK
            previous = _activity(answers[week == -2])
            lately = answers["student"][answers["time"] >= now - AWAY_DAYS * DAY]
            gone = frozenset(answers["student"].unique()) - {*lately.unique()}
            return _Period(f"The week to {day(now)}", None, answers[week == -1], previous, gone)
        if not room.assignments:
            return _Period("All the work so far", None, answers)
        assignment = _latest(room)
    if assignment not in room.assignments:
        raise InputError("Nobody in this class has answered an assignment of that name.")
    items = [n for n, item in enumerate(room.survey.work.items) if item.assignment == assignment]
    chosen = answers[answers["item"].isin(items)]
    return _Period(titled("Assignment", assignment), assignment, chosen)


def _lesson(room: Classroom, period: _Period, changes: list[Change]) -> Lesson:
    activity = _activity(period.answers)
    quorum = max(FEWEST_WRONG, min(activity.students / 4, 2 * MANY_STUDENTS))
    whole_class = [each for each in changes if 2 * each.struggling > each.students >= quorum]
    fewest = max(FEWEST_WRONG, min(activity.students / 10, MANY_STUDENTS))
    questions = _questions(room, period.answers)
    hard = sorted((q for q in questions if _troubled(q) >= fewest), key=lambda q: -_troubled(q))
    skills = {each.skill for each in changes}
    left_out = {each.skill for each in whole_class}
    if period.assignment is not None:
        left_out |= room.skills.keys() - skills
    gone = {room.survey.work.students[number] for number in period.gone}
    present = [member for member in room.members if member.student not in gone]
    return Lesson(
        period.title,
        period.assignment,
        activity,
        period.previous,
        changes[:MOST_CHANGES],
        whole_class,
        hard[:MOST_QUESTIONS],
        list(islice(_groups(present, skills, left_out), MOST_GROUPS)),
    )


def _questions(room: Classroom, answers: pd.DataFrame) -> Iterator[QuestionReport]:
    """Each with the figures of the students who first met it in these answers."""
    met = room.efforts[room.efforts.index.isin(answers.index)]
    sizes = np.bincount(item := met["item"].to_numpy(), minlength=len(room.survey.work.items))
    sums = np.array([np.bincount(item, met[name]) for name in ("first", "solved", "tries")])
    for number, report in room.questions.items():
        # One that was set earlier is not this period's because a few have come to it late.
        if (size := int(sizes[number])) >= min(report.students / 3, 2 * MANY_STUDENTS):
            right, solved, tries = (sums[:, number] / size).tolist()
            yield replace(report, students=size, right=right, solved=solved, tries=tries)


def _latest_week_end(answers: pd.DataFrame) -> float:
    """The start of its last day, or NaN. A few who work on after the others do not make a week."""
    time = answers["time"].to_numpy()
    student, days = answers["student"].to_numpy()[~np.isnan(time)], time[~np.isnan(time)] // DAY
    ends, quorum = np.unique(days)[::-1], len(np.unique(student)) / 4
    for end in ends:
        if len(np.unique(student[(days > end - WEEK / DAY) & (days <= end)])) >= quorum:
            return float(end * DAY)
    return float(ends[0] * DAY) if len(ends) else np.nan


def _latest(room: Classroom) -> str:
    """The last assignment that a fair part of the class has begun."""
    titles = np.array([item.assignment for item in room.survey.work.items], object)
    begun = room.efforts["student"].groupby(titles[room.efforts["item"].to_numpy()]).nunique()
    return next(title for title in room.assignments[::-1] if 4 * begun[title] >= begun.max())


def _activity(answers: pd.DataFrame) -> Activity:
    return Activity(answers["student"].nunique(), len(answers), int(answers["correct"].sum()))


def _troubled(question: QuestionReport) -> int:
    """The students who had trouble with it, or none if it is not worth the class's time."""
    if question.flags:
        return 0
    if question.is_program and question.tries >= MANY_TRIES:
        return round(question.students * (1 - question.right))
    limit = SOLVED_ENOUGH if question.is_program else GO_OVER_BELOW
    return round(question.students * (1 - question.success)) * (question.success < limit)


def _changes(room: Classroom, periods: Sequence[_Period]) -> list[list[Change]]:
    """Of each period, the most worked on first.

    Each student's belief is read just before their first answer in it, and just after their last.
    """
    pairs = [defaultdict[str, list[tuple[Estimate | None, Estimate]]](list) for _ in periods]
    places = defaultdict[int, dict[int, list[int]]](lambda: defaultdict(list))
    skills = defaultdict[tuple[int, int], set[str]](set)
    for at, period in enumerate(periods):
        columns = (period.answers[name].tolist() for name in ("student", "item", "place"))
        for number, item, place in zip(*columns, strict=True):
            places[number][at].append(place)
            skills[number, at].update(room.survey.skills[item])
    for number, own in places.items():
        stops = {place for each in own.values() for place in (each[0], each[-1] + 1)}
        before: dict[int, dict[str, Estimate]] = defaultdict(dict)
        with suppress(Erased), room.school.keeper.reading() as book:
            pupil = book.pupil(room.survey.work.students[number])
            for place, past in enumerate(islice(book.estimates.replay(pupil), max(stops) + 1)):
                for at in own if place in stops else ():
                    if place == own[at][0]:
                        met = {s for seen in pupil.observations[:place] for s in seen.skills}
                        met &= skills[number, at]
                        before[at] = {skill: past.estimate(skill, book.course) for skill in met}
                    for skill in skills[number, at] if place == own[at][-1] + 1 else ():
                        after = past.estimate(skill, book.course)
                        pairs[at][skill].append((before[at].get(skill), after))
    name, excused = room.school.course.name, room.excused_skills
    return [
        sorted(
            (
                _change(skill, name(skill), own)
                for skill, own in each.items()
                if skill not in excused
            ),
            key=lambda change: (-change.students, -change.struggling, change.name),
        )
        for each in pairs
    ]


def _change(skill: str, name: str, pairs: list[tuple[Estimate | None, Estimate]]) -> Change:
    def newly(level: Level) -> int:
        return sum(now.level == level and not (was and was.level == level) for was, now in pairs)

    # The same students make both means, so that a newcomer cannot look like a fall.
    both = [(was.chance, now.chance) for was, now in pairs if was]
    before, after = None, fmean(now.chance for _, now in pairs)
    if 2 * len(both) > len(pairs):
        before, after = map(fmean, zip(*both, strict=True))
    new = newly(Level.MASTERED), newly(Level.STRUGGLING)
    levels = [now.level for _, now in pairs]
    counts = map(levels.count, (Level.STRUGGLING, Level.MASTERED, Level.TOO_LITTLE_EVIDENCE))
    return Change(skill, name, len(pairs), before, after, *new, *counts)


def _groups(members: Sequence[Member], current: set[str], left_out: set[str]) -> Iterator[Group]:
    """Nobody is in two. The period's skills come first, and then the most widely shared gaps."""
    gaps, names = defaultdict[str, dict[str, float]](dict), {}
    for member in members:
        for skill, mastery in member.skills.items():
            if mastery.level == Level.STRUGGLING and skill not in left_out:
                gaps[skill][member.student], names[skill] = mastery.chance, mastery.name
    sizes = {skill: len(own) for skill, own in gaps.items()}
    while shared := [skill for skill, own in gaps.items() if len(own) >= SMALLEST_GROUP]:
        skill = min(shared, key=lambda s: (s not in current, -len(gaps[s]), names[s]))
        chances = gaps.pop(skill)
        students = sorted(chances, key=chances.__getitem__)[:LARGEST_GROUP]
        yield Group(skill, names[skill], tuple(students), sizes[skill] - len(students))
        for own in gaps.values():
            for student in students:
                own.pop(student, None)
