"""Who is working: each student's last activity, and who has not done each piece of work."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from fedtutor_client.tutoring.answer_table import AnswerTable
from fedtutor_client.tutoring.phrases import format_date, prefix_if_number
from fedtutor_client.tutoring.questions.statistics import assignments


@dataclass(frozen=True)
class PieceOfWork:
    """An assignment or, where there are none, the work on a skill.

    `is_set` is true once half of the class has begun it. `missing` has the students who have not.
    """

    name: str
    is_set: bool
    missing: list[str]


@dataclass(frozen=True)
class LastActivity:
    """A student's last activity, and how much set work they have missed.

    `work` is the piece of work that their last answer was on. `day` is None if that answer has no
    time. `missed` counts the set pieces that they have not begun. `missed_since` counts the missed
    pieces that come after every piece that they have begun. `rank` is a sort key, and is lowest for
    the student who has been idle longest.
    """

    student: str
    work: str | None
    day: str | None
    missed: int
    missed_since: int
    rank: tuple[int, float]


@dataclass(frozen=True)
class WorkCompletion:
    """A class's pieces of work, the latest first, and its students, the longest idle first."""

    pieces: list[PieceOfWork]
    students: list[LastActivity]


def summarise_work_completion(
    table: AnswerTable, students: Collection[str], order: dict[str, int]
) -> WorkCompletion:
    """Return each student's last activity, and who has not begun each piece of work.

    Args:
        table: The class's answers.
        students: The ids of the class's students, with or without answers.
        order: Each skill's position in the course.
    """
    course = table.course
    if titles := assignments(table):
        names = [prefix_if_number("Assignment", title) for title in titles]
        numbers = {title: number for number, title in enumerate(titles)}
        of_problem = np.array([numbers.get(each.assignment or "", -1) for each in course.problems])
        row = np.flatnonzero(of_problem[table.question] >= 0)
        piece = of_problem[table.question[row]]
    else:
        row, skill = table.skill_links
        used = sorted(np.unique(skill).tolist(), key=lambda n: order.get(course.skills[n], 0))
        names, of_skill = (
            [course.skill_name(course.skills[n]) for n in used],
            np.zeros_like(course.is_stand_in, int),
        )
        of_skill[used] = range(len(used))
        piece = of_skill[skill]
    place = {student: number for number, student in enumerate(students)}
    who = np.array([place[student] for student in table.students], int)[table.student]
    begun, last_piece = np.zeros((len(place), len(names)), bool), np.full(len(table), -1)
    begun[who[row], piece], last_piece[row] = True, piece
    is_set = 2 * begun.sum(0) >= len(place)
    pieces = [
        PieceOfWork(
            name, bool(is_set[n]), [s for s, has in zip(place, begun[:, n], strict=True) if not has]
        )
        for n, name in enumerate(names)
    ]
    last_rows, found = dict(zip(table.students, (table.starts[1:] - 1).tolist(), strict=True)), []
    for student, own in zip(place, begun, strict=True):
        missed, last = is_set & ~own, last_rows.get(student)
        since = int(missed[np.flatnonzero(own).max(initial=-1) + 1 :].sum())
        time = math.nan if last is None else float(table["time"][last])
        work = names[last_piece[last]] if last is not None and last_piece[last] >= 0 else None
        when = None if math.isnan(time) else format_date(time)
        rank = (last is not None, time) if when or last is None else (2, -since)
        found.append(LastActivity(student, work, when, int(missed.sum()), since, rank))
    return WorkCompletion(pieces[::-1], sorted(found, key=lambda each: each.rank))
