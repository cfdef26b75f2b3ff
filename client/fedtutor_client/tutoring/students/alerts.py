"""Where a student is stuck, and the signs of trouble with a program."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fedtutor_client.tutoring.answer_table import AnswerTable
from fedtutor_client.tutoring.phrases import end_sentence_with_date, prefix_if_number
from fedtutor_client.tutoring.programs.messages import error_summary
from fedtutor_client.tutoring.snapshot import Snapshot
from fedtutor_client.tutoring.types import Alert, Signal

STUCK_WINDOW_ANSWERS = 8
"""How many of a student's latest answers on a skill decide whether they are stuck on it."""
STUCK_MARGIN = 4
"""A student is stuck on a skill when wrong answers outnumber right ones by this many among their
latest answers on it. A submission to an exercise that they have not solved counts as half of a
wrong answer."""
RECENT_ALERT_ANSWERS = 10
"""An alert is recent if its last answer is among this many of the student's latest answers."""
SAME_ERRORS = 3
SUBMISSIONS_WITHOUT_PROGRESS = 3


class StuckSkill(NamedTuple):
    """A student who is stuck on one skill. `student` is their number in the answer table."""

    student: int
    skill: str
    is_recent: bool
    reason: str


def find_stuck_skills(snapshot: Snapshot, table: AnswerTable) -> Iterator[StuckSkill]:
    """Yield the skills on which each student of `table` is stuck, the latest answered first.

    Alerts, next steps and the attention list all use this one definition of being stuck.
    """
    row, skill = table.skill_links
    is_counted = snapshot.suspicions.is_unflagged[table.question]
    is_unsolved = table.is_program & (table.solved_at == len(table))
    is_counted &= ~table.is_program | is_unsolved | (table.solved_at == np.arange(len(table)))
    row, skill = row[is_counted[row]], skill[is_counted[row]]
    key = (table.student[row] << 32) + skill
    order = key.argsort(kind="stable")
    key, row = key[order], row[order]
    end = key.searchsorted(key, "right")
    is_latest = end - np.arange(len(key)) <= STUCK_WINDOW_ANSWERS
    margin = np.where(is_unsolved, 0.5, 1 - 2 * table.mark)[row] * is_latest
    ends = np.flatnonzero(np.bincount(end, margin).round(6) >= STUCK_MARGIN)
    for last in sorted(ends.tolist(), key=lambda end: -row[end - 1]):
        rows = row[max(last - STUCK_WINDOW_ANSWERS, key.searchsorted(key[last - 1])) : last]
        student, number = divmod(int(key[last - 1]), 2**32)
        marks, name = table.mark[rows], table.course.skill_name(table.course.skills[number])
        if is_unsolved[rows].all():
            reason = f"None of the last {len(rows)} submissions on {name} passed"
        elif (marks % 1).any():
            reason = (
                f"Got {marks.mean():.0%} of the marks in the last {len(rows)} answers on {name}"
            )
        else:
            reason = f"Got {int(marks.sum()) or 'none'} of the last {len(rows)} on {name} right"
        is_recent = table.starts[student + 1] - rows[-1] <= RECENT_ALERT_ANSWERS
        yield StuckSkill(
            student,
            table.course.skills[number],
            bool(is_recent),
            end_sentence_with_date(reason, table["time"][rows[-1]]),
        )


def program_alerts(snapshot: Snapshot, own: AnswerTable) -> Iterator[Alert]:
    """Yield alerts about one student's unsolved exercises, the latest submitted first.

    Args:
        snapshot: The school's current state.
        own: The answers of that one student.
    """
    if not own.is_program.any():
        return
    is_open = (
        own.is_program
        & (own.solved_at == len(own))
        & snapshot.suspicions.is_unflagged[own.question]
    )
    tries: dict[int, list[int]] = {}
    for row in np.flatnonzero(is_open).tolist():
        tries.setdefault(own.question[row], []).append(row)
    for question, rows in sorted(tries.items(), key=lambda pair: -pair[1][-1]):
        subject, time = own.course.problems[question].id, own["time"][rows[-1]]
        name, is_recent = (
            prefix_if_number("Problem", subject),
            len(own) - rows[-1] <= RECENT_ALERT_ANSWERS,
        )
        errors = (error and error_summary(error) for error in own["error"][rows[::-1]])
        last = next(errors)
        same = 1 + next((n for n, error in enumerate(errors) if error != last), len(rows) - 1)
        scores, compiled = np.nan_to_num(own["score"][rows]).round(6), own["compiled"][rows] != 0
        results = list(zip(scores.tolist(), compiled.tolist(), strict=True))
        score, has_compiled = best = max(results)
        if last and same >= SAME_ERRORS:
            reason = end_sentence_with_date(f"The same error in the last {same} submissions", time)
            yield Alert(Signal.SAME_ERROR, subject, name, reason, is_recent, error=last)
        elif (fruitless := len(rows) - 1 - results.index(best)) >= SUBMISSIONS_WITHOUT_PROGRESS:
            so_far = f"best score {score:.0%}" if score else "none has passed"
            so_far = so_far if has_compiled else "none has compiled"
            reason = end_sentence_with_date(
                f"{fruitless} resubmissions without a better result ({so_far})", time
            )
            yield Alert(Signal.NO_PROGRESS, subject, name, reason, is_recent)
