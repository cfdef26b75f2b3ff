"""The next lesson: what changed lately, what to go over, and small groups that share a gap."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from statistics import fmean

import numpy as np
import pandas as pd

from fedtutor_client.answers.types import Erased
from fedtutor_client.tutoring.belief import Estimate
from fedtutor_client.tutoring.classroom import Classroom, Member
from fedtutor_client.tutoring.pace import DAY
from fedtutor_client.tutoring.questions import QuestionReport, reports
from fedtutor_client.tutoring.types import Level, day, titled
from fedtutor_common.errors import InputError

WEEK = 7 * DAY
GO_OVER_BELOW = 0.6
"""The share right at first under which a question is worth the class's time."""
SOLVED_ENOUGH = 0.85
MANY_TRIES = 5
FEWEST_WRONG = 3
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
    """

    skill: str
    name: str
    students: int
    before: float | None
    after: float
    newly_mastered: int
    newly_struggling: int
    struggling: int


@dataclass(frozen=True, slots=True)
class Group:
    """Students who struggle with one skill, the weakest first. So do `others`, who did not fit."""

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


def lesson(room: Classroom, assignment: str | None = None) -> Lesson:
    """Of one assignment, or else of the latest week in which a quarter of the class worked.

    Without times, the period is the latest assignment, and without those all the work.
    """
    survey, work = room.survey, room.survey.work
    answers = work.among(work.answers, room.labels)
    answers = answers.assign(place=answers.groupby("student").cumcount())
    now, previous = _latest_week_end(answers), None
    if assignment is None and pd.isna(now) and room.assignments:
        assignment = _latest(room)
    if assignment is not None:
        if assignment not in room.assignments:
            raise InputError("Nobody in this class has answered an assignment of that name.")
        items = [n for n, item in enumerate(work.items) if item.assignment == assignment]
        period, chosen = titled("Assignment", assignment), answers[answers["item"].isin(items)]
    elif pd.isna(now):
        period, chosen = "All the work so far", answers
    else:
        start, time = now + DAY - WEEK, answers["time"]
        period, chosen = f"The week to {day(now)}", answers[(time >= start) & (time < start + WEEK)]
        previous = _activity(answers[(time >= start - WEEK) & (time < start)])
    changes = _changes(room, chosen)
    quorum = max(FEWEST_WRONG, chosen["student"].nunique() / 4)
    common = [each for each in changes if each.students >= quorum]
    whole_class = [each for each in common if 2 * each.struggling > each.students]
    efforts = room.efforts[room.efforts["item"].isin(chosen["item"])]
    # A question that was set earlier is not this period's because one student has come to it late.
    share = chosen.groupby("item")["student"].nunique() / efforts["item"].value_counts()
    efforts = efforts[efforts["item"].isin(share.index[share >= 1 / 3])]
    questions = reports(survey, efforts, room.school.course.problem_name).values()
    fewest = max(FEWEST_WRONG, chosen["student"].nunique() / 10)
    hard = sorted((q for q in questions if _troubled(q) >= fewest), key=lambda q: -_troubled(q))
    skills = {each.skill for each in changes}
    left_out = {each.skill for each in whole_class}
    if assignment is not None:
        left_out |= room.skills.keys() - skills
    groups = _groups(room.members, skills, left_out)
    return Lesson(
        period,
        assignment,
        _activity(chosen),
        previous,
        changes[:MOST_CHANGES],
        whole_class,
        hard[:MOST_QUESTIONS],
        list(islice(groups, MOST_GROUPS)),
    )


def _latest_week_end(answers: pd.DataFrame) -> float:
    """The start of its last day, or NaN. A few who work on after the others do not make a week."""
    days = answers[["student"]].assign(day=answers["time"] // DAY * DAY).dropna().drop_duplicates()
    ends, quorum = np.unique(days["day"])[::-1], days["student"].nunique() / 4
    for end in ends:
        if days["student"][days["day"].between(end - WEEK + DAY, end)].nunique() >= quorum:
            return float(end)
    return float(days["day"].max())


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


def _changes(room: Classroom, chosen: pd.DataFrame) -> list[Change]:
    """The most worked on first. Each student's belief is read just before and after the period."""
    pairs = defaultdict[str, list[tuple[Estimate | None, Estimate]]](list)
    spans = chosen.groupby("student").agg(
        first=("place", "min"), last=("place", "max"), items=("item", "unique")
    )
    for number, first, last, items in spans.itertuples():
        skills = {skill for item in items for skill in room.survey.skills[item]}
        with suppress(Erased), room.school.keeper.reading() as book:
            pupil = book.pupil(room.survey.work.students[number])
            met = {skill for seen in pupil.observations[:first] for skill in seen.skills}
            before = {}
            for place, past in enumerate(islice(book.estimates.replay(pupil), last + 2)):
                if place == first:
                    before = {skill: past.estimate(skill, book.course) for skill in skills & met}
            for skill in skills:
                pairs[skill].append((before.get(skill), past.estimate(skill, book.course)))
    course, excused = room.school.course, room.excused_skills
    changes = [_change(s, course.name(s), own) for s, own in pairs.items() if s not in excused]
    return sorted(changes, key=lambda each: (-each.students, -each.struggling, each.name))


def _change(skill: str, name: str, pairs: list[tuple[Estimate | None, Estimate]]) -> Change:
    def newly(level: Level) -> int:
        return sum(now.level == level and not (was and was.level == level) for was, now in pairs)

    # The same students make both means, so that a newcomer cannot look like a fall.
    both = [(was.chance, now.chance) for was, now in pairs if was]
    before, after = None, fmean(now.chance for _, now in pairs)
    if 2 * len(both) > len(pairs):
        before, after = map(fmean, zip(*both, strict=True))
    struggling = sum(now.level == Level.STRUGGLING for _, now in pairs)
    counts = newly(Level.MASTERED), newly(Level.STRUGGLING), struggling
    return Change(skill, name, len(pairs), before, after, *counts)


def _groups(members: Sequence[Member], current: set[str], left_out: set[str]) -> Iterator[Group]:
    """Nobody is in two. The period's skills come first, and then the most widely shared gaps."""
    gaps, names = defaultdict[str, dict[str, float]](dict), {}
    for member in members:
        for skill, mastery in member.skills.items():
            if mastery.level == Level.STRUGGLING and skill not in left_out:
                gaps[skill][member.student], names[skill] = mastery.chance, mastery.name
    while shared := [skill for skill, own in gaps.items() if len(own) >= SMALLEST_GROUP]:
        skill = min(shared, key=lambda s: (s not in current, -len(gaps[s]), names[s]))
        chances = gaps.pop(skill)
        students = sorted(chances, key=chances.__getitem__)[:LARGEST_GROUP]
        yield Group(skill, names[skill], tuple(students), len(chances) - len(students))
        for own in gaps.values():
            for student in students:
                own.pop(student, None)
