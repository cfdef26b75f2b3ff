"""The next lesson: what changed lately, what to go over, and small groups that share a gap."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from fedtutor_client.data.records import NONE
from fedtutor_client.estimation.evidence import previous_in_group
from fedtutor_client.tutoring.answer_table import AnswerTable
from fedtutor_client.tutoring.classes.classroom import Classroom, Member
from fedtutor_client.tutoring.classes.participation import AWAY_DAYS
from fedtutor_client.tutoring.phrases import format_date, prefix_if_number
from fedtutor_client.tutoring.questions.statistics import QuestionReport
from fedtutor_client.tutoring.students.levels import LEVELS, Levels
from fedtutor_client.tutoring.types import Level
from fedtutor_common.durations import DAY_SECONDS
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.arrays import Array

WEEK_DAYS = 7
GO_OVER_BELOW = 0.6
"""A question is worth going over in class if its mean mark at the first try is below this."""
GO_OVER_BELOW_SOLVED_SHARE = 0.85
"""A programming exercise is worth going over if a smaller share of students solved it."""
MANY_TRIES = 5
"""A programming exercise is also worth going over if it took this many tries on average."""
FEWEST_WRONG = 3
MANY_STUDENTS = 10
"""Trouble for this many students is worth going over however large the class is, since its students
may do different work."""
MOST_QUESTIONS_TO_GO_OVER = 6
MOST_CHANGES = 12
MOST_GROUPS = 4
SMALLEST_GROUP, LARGEST_GROUP = 2, 6


@dataclass(frozen=True, slots=True)
class Activity:
    """The work done in a period.

    `right` counts the answers with full marks. `marks` is the sum of all marks, each from 0 to 1.
    """

    students: int
    answers: int
    right: int
    marks: float


@dataclass(frozen=True, slots=True)
class Change:
    """How a skill changed among the `students` who worked on it in the period.

    `before` and `after` are their mean chance. `before` is None if the skill was new to most of
    them. `undecided` counts the students who have too few answers on it to be given a level.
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
    """A small group of students who struggle with one skill, the weakest first.

    `others` counts the students who also struggle with it, but did not fit in this group or are in
    an earlier one.
    """

    skill: str
    name: str
    students: tuple[str, ...]
    others: int


@dataclass(frozen=True, slots=True)
class Lesson:
    """Suggestions for a class's next lesson, from its work in one period.

    If the period is a week, `previous` is the activity of the week before. `whole_class` has the
    skills that over half of the students who worked on them struggle with, which is too many for a
    small group.
    """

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
    is_in: Array
    """[the class's answers] whether the answer is in the period."""
    previous: Activity | None = None
    away: frozenset[str] = frozenset()
    """The students who had stopped answering long before the period ended."""


def suggest_lesson(room: Classroom, assignment: str | None = None) -> Lesson:
    """Suggest the next lesson from the class's work on `assignment`.

    Without `assignment`, the period is the latest week in which a quarter of the class worked. If
    the answers have no times, it is the latest assignment. If they have no assignments either, it
    is all the work.
    """
    period = _period(room, assignment)
    activity, changes = _activity(room.answers, period.is_in), _changes(room, period.is_in)
    quorum = max(FEWEST_WRONG, min(activity.students / 4, 2 * MANY_STUDENTS))
    whole_class = [each for each in changes if 2 * each.struggling > each.students >= quorum]
    fewest = max(FEWEST_WRONG, min(activity.students / 10, MANY_STUDENTS))
    questions = _questions(room, period.is_in)
    hard = sorted(
        (q for q in questions if _students_in_trouble(q) >= fewest), key=_go_over_sort_key
    )
    skills = {each.skill for each in changes}
    left_out = {each.skill for each in whole_class}
    if period.assignment is not None:
        left_out |= room.skills.keys() - skills
    present = [member for member in room.members if member.student not in period.away]
    return Lesson(
        period.title,
        period.assignment,
        activity,
        period.previous,
        changes[:MOST_CHANGES],
        whole_class,
        hard[:MOST_QUESTIONS_TO_GO_OVER],
        list(islice(_groups(present, skills, left_out), MOST_GROUPS)),
    )


def _period(room: Classroom, assignment: str | None) -> _Period:
    table = room.answers
    if assignment is None:
        days = table["time"] // DAY_SECONDS
        if not np.isnan(today := _latest_week_end(table.student, days)):
            week, title = (
                (days - today - 1) // WEEK_DAYS,
                f"The week to {format_date(today * DAY_SECONDS)}",
            )
            lately = np.unique(table.student[days >= today - AWAY_DAYS]).tolist()
            away = frozenset(table.students) - {table.students[number] for number in lately}
            return _Period(title, None, week == -1, _activity(table, week == -2), away)
        if not room.assignments:
            return _Period("All the work so far", None, np.ones(len(table), bool))
        begun = {
            title: _activity(table, _is_in_assignment(table, title)).students
            for title in room.assignments
        }
        assignment = next(t for t in reversed(begun) if 4 * begun[t] >= max(begun.values()))
    if assignment not in room.assignments:
        raise InputError("Nobody in this class has answered an assignment of that name.")
    return _Period(
        prefix_if_number("Assignment", assignment), assignment, _is_in_assignment(table, assignment)
    )


def _is_in_assignment(table: AnswerTable, assignment: str) -> Array:
    is_of: Array = np.array([each.assignment == assignment for each in table.course.problems])
    return is_of.take(table.question)


def _questions(room: Classroom, is_in: Array) -> Iterator[QuestionReport]:
    """Yield question reports that count only the students whose first try is in the period."""
    is_met = is_in[room.answers.student_problem_rows.index]
    met, count = room.answers.student_problem_rows[is_met], len(room.course.problems)
    sizes = np.bincount(asked := met["question"].to_numpy(), minlength=count)
    sums = np.array(
        [np.bincount(asked, met[name]) for name in ("first", "solved", "tries", "credit")]
    )
    for number, report in room.questions.items():
        # Skip a question that was set earlier, and that only a few students began in this period.
        if (size := int(sizes[number])) >= min(report.students / 3, 2 * MANY_STUDENTS):
            right, solved, tries, mark = (sums[:, number] / size).tolist()
            mark = None if report.mark is None else mark
            groups = room.responses.get(number, ())
            counts = (int(is_met[each.rows].sum()) for each in groups)
            given = [replace(each, students=next(counts, 0)) for each in report.responses]
            yield replace(
                report,
                students=size,
                right=right,
                solved=solved,
                tries=tries,
                mark=mark,
                responses=tuple(sorted(given, key=lambda each: -each.students)),
            )


def _latest_week_end(student: Array, days: Array) -> float:
    """Return the last day of the latest week in which a quarter of the students worked.

    That ignores a few students who work on after the others. It is NaN if no answer has a time.
    """
    student, days = student[~np.isnan(days)], days[~np.isnan(days)]
    ends, quorum = np.unique(days)[::-1], len(np.unique(student)) / 4
    for end in ends:
        if (
            np.count_nonzero(np.bincount(student[(days > end - WEEK_DAYS) & (days <= end)]))
            >= quorum
        ):
            return float(end)
    return float(ends[0]) if len(ends) else np.nan


def _activity(table: AnswerTable, is_in: Array) -> Activity:
    students, right = len(np.unique(table.student[is_in])), table["correct"][is_in]
    return Activity(students, len(right), int(right.sum()), float(table.mark[is_in].sum()))


def _students_in_trouble(question: QuestionReport) -> int:
    """Return how many students had trouble with the question. 0 if it is not worth going over."""
    if question.flags:
        return 0
    if question.is_program and question.tries >= MANY_TRIES:
        return round(question.students * (1 - question.right))
    limit = GO_OVER_BELOW_SOLVED_SHARE if question.is_program else GO_OVER_BELOW
    is_worth = question.success < limit or question.shared_wrong_answer is not None
    return round(question.students * (1 - question.success)) * is_worth


def _go_over_sort_key(question: QuestionReport) -> tuple[int, int]:
    """Return a sort key. Questions with a widely shared wrong answer come first, since a teacher
    can teach from that answer."""
    shared = question.shared_wrong_answer
    return -(shared.students if shared else 0), -_students_in_trouble(question)


def _changes(room: Classroom, is_in: Array) -> list[Change]:
    """Return the change in each skill, starting with the skill that most students worked on.

    Each student's level on a skill is read before their first answer on it in the period, and after
    their last.
    """
    table, course = room.answers, room.course
    row, skill = table.skill_links
    if not len(chosen := np.flatnonzero(is_in[row])):
        return []
    progress = (room.students[student].progress for student in table.students)
    levels = Levels(*map(np.concatenate, zip(*progress, strict=True)))
    pairs = (table.student[row[chosen]] << 32) + skill[chosen]
    first = chosen[np.unique(pairs, return_index=True)[1]]
    last = chosen[::-1][np.unique(pairs[::-1], return_index=True)[1]]
    earlier = previous_in_group(table.student[row], skill, np.ones(len(row), bool))[first]
    changes = []
    for number in np.unique(skill[first]).tolist():
        own, name = skill[first] == number, course.skills[number]
        if name not in room.flagged_problem_skills:
            before, after = levels.take(earlier[own]), levels.take(last[own])
            changes.append(
                _change(name, course.skill_name(name), before, after, earlier[own] != NONE)
            )
    return sorted(changes, key=lambda change: (-change.students, -change.struggling, change.name))


def _change(skill: str, name: str, before: Levels, after: Levels, had_begun: Array) -> Change:
    def count(level: Level, *, newly: bool = False) -> int:
        was_there = newly & had_begun & (before.level == LEVELS.index(level))
        return int(((after.level == LEVELS.index(level)) & ~was_there).sum())

    was, now = None, float(after.chance.mean())
    if had_begun.mean() > 0.5:
        # The same students make both means, so that a newcomer cannot look like a fall.
        was, now = (float(each.chance[had_begun].mean()) for each in (before, after))
    new = count(Level.MASTERED, newly=True), count(Level.STRUGGLING, newly=True)
    counts = map(count, (Level.STRUGGLING, Level.MASTERED, Level.TOO_LITTLE_EVIDENCE))
    return Change(skill, name, len(had_begun), was, now, *new, *counts)


def _groups(members: Sequence[Member], current: set[str], left_out: set[str]) -> Iterator[Group]:
    """Yield small groups of students who struggle with the same skill. Nobody is in two groups.

    The `current` skills come first, and then the skills that the most students struggle with.
    """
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
