"""Chooses the few students of a class whom a teacher should talk to, and words the reasons."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

import numpy as np
import pandas as pd

from fedtutor_client.tutoring.answer_table import AnswerTable
from fedtutor_client.tutoring.classes.participation import Participation, StudentActivity
from fedtutor_client.tutoring.phrases import end_sentence_with_date
from fedtutor_client.tutoring.snapshot import Snapshot
from fedtutor_client.tutoring.students.alerts import find_stuck_skills
from fedtutor_client.tutoring.students.risk import other_students_mean_marks, risks
from fedtutor_common.protocol.catalogue import UNSEEN

STUDENTS_PER_LISTED_STUDENT = 6
"""At most one student in this many is listed."""
FEWEST_QUESTIONS = 5
MIN_MARK_GAP = 0.12
"""A student's mean mark must be this far below that of other students to be reported."""
FAILING_STANDARD_ERRORS = 1.65
"""The gap must also be this many standard errors, which one student in twenty reaches by luck."""
FAILING_SHARE, FAILING_QUESTIONS = 0.25, 8
"""A mean mark this low on this many questions is failing, even if others do little better."""
PASSING_SHARE = 0.6
"""With this mean mark, a student who is well below the others is behind, and not failing."""
LATEST_QUESTIONS = 15
"""This many of a student's latest questions are compared with their earlier ones, to find a
fall."""
FALLING_MARKS_STANDARD_ERRORS = 2.6
"""Such a fall is reported if it is at least this many standard errors."""


# The docstring of `_ranked` says how to add a concern.
class Concern(StrEnum):
    """A reason why a student may need attention. It does not change their risk."""

    FAILING = "failing broadly"
    STOPPED = "stopped working"
    BEHIND = "falling behind"
    STUCK = "stuck"
    AWAY = "away"
    """This concern alone does not list a student, since they may have finished the work."""


LIST_SHARE_FOR_MISSED_WORK = 1 / 3
"""The share of the list that is reserved for students who missed work. Missed work hardly predicts
bad results, so by risk alone a good student who has stopped would never be listed."""


@dataclass(frozen=True, slots=True)
class Attention:
    """Whether one student of one class needs attention, and why.

    `risk`, from 0 to 1, is roughly the chance of being in the weakest fifth from here on. `listed`
    is true for the few students whom the teacher should talk to. `reasons` has one sentence for
    each of `concerns`. `seen` is when a teacher marked the student as seen, if that was in the last
    week.
    """

    student: str
    classroom: str
    risk: float
    listed: bool
    reasons: tuple[str, ...]
    concerns: tuple[Concern, ...]
    seen: datetime | None = None


_StudentReasons = Iterator[tuple[int, str]]
"""Pairs of a student's number and a reason. A student's most important reason comes first."""


def rank_for_attention(snapshot: Snapshot, classes: Mapping[str, Sequence[str]]) -> list[Attention]:
    """Return an entry for each student of each class. Within a class, the highest risk is first.

    `classes` gives the students of each class, by its name.
    """
    students = sorted({student for own in classes.values() for student in own})
    signs = _WarningSigns(snapshot, snapshot.answers_of_students(students))
    return [each for name, own in classes.items() for each in _ranked(signs, own, name)]


class _WarningSigns:
    """The warning signs in each student's own answers, by the student's number in `table`.

    They do not depend on the class, so they are computed once for all classes.
    """

    def __init__(self, snapshot: Snapshot, table: AnswerTable) -> None:
        self.numbers = {student: number for number, student in enumerate(table.students)}
        self.activity, self.risks = StudentActivity(table), risks(snapshot, table)
        results = _results(snapshot, table)
        self.failing: dict[int, str] = {}
        self.below: dict[int, str] = {}
        for number, mark, reason in _below_others(results):
            (self.failing if mark < PASSING_SHARE else self.below)[number] = reason
        self.slipping = dict(_falling_marks(results))
        self.stuck: dict[int, str] = {}
        for each in find_stuck_skills(snapshot, table):
            if each.is_recent:
                self.stuck.setdefault(each.student, each.reason)


def _ranked(signs: _WarningSigns, students: Sequence[str], classroom: str) -> list[Attention]:
    """Rank one class's students, and choose whom to list. The class's latest answer is "now".

    To add a `Concern`, write a function that gives its students and sentences, keep the result in
    an attribute of `_WarningSigns`, and add a row to the loop here. Reasons are shown in the order
    of those rows.
    """
    numbers = [signs.numbers[student] for student in students if student in signs.numbers]
    taking_part = Participation(signs.activity, numbers, len(students))
    away, everyone = taking_part.away.keys(), set(numbers)
    found = defaultdict[int | None, dict[Concern, str]](dict)
    for concern, reasons, concerned in (
        (Concern.FAILING, signs.failing, everyone),
        (Concern.STOPPED, taking_part.stopped, everyone),
        (Concern.BEHIND, taking_part.behind, everyone),
        (Concern.BEHIND, signs.slipping, everyone - away),
        (Concern.BEHIND, signs.below, everyone),
        (Concern.STUCK, signs.stuck, everyone - away),
        (Concern.AWAY, taking_part.away, everyone - taking_part.stopped.keys()),
    ):
        for number in reasons.keys() & concerned:
            found[number].setdefault(concern, reasons[number])
    if taking_part.has_begun:
        found[None][Concern.STOPPED] = (
            "Has not answered anything yet, though most of the class has."
        )
    ranked, missed = [], {}
    for student in students:
        own = signs.numbers.get(student)
        if found[own].keys() & {Concern.STOPPED, Concern.BEHIND}:
            missed[student] = 1.0 if own is None else taking_part.missed.get(own, 0.0)
        ranked.append((float(signs.risks[-1 if own is None else own]), student, found[own]))
    ranked.sort(key=lambda each: (-each[0], each[1]))
    most = max(1, round(len(students) / STUDENTS_PER_LISTED_STUDENT))
    by_risk = [student for _, student, concerns in ranked if concerns.keys() - {Concern.AWAY}]
    absent = sorted((s for s in by_risk if missed.get(s)), key=lambda student: -missed[student])
    listed = set(
        [*dict.fromkeys(absent[: round(LIST_SHARE_FOR_MISSED_WORK * most)] + by_risk)][:most]
    )
    return [
        Attention(student, classroom, risk, student in listed, (*own.values(),), (*own,))
        for risk, student, own in ranked
    ]


def _results(snapshot: Snapshot, table: AnswerTable) -> pd.DataFrame:
    """Return a row for each student and unflagged question, indexed by student number.

    It has the student's mark, and the mean and variance of the marks of the school's other
    students. The estimator's usual mark counts as one more of those students.
    """
    efforts = table.student_problem_rows[
        snapshot.suspicions.is_unflagged[table.student_problem_rows["question"].to_numpy()]
    ]
    question, mark = efforts["question"].to_numpy(), efforts["credit"].to_numpy()
    sums, usual = (
        snapshot.totals.outcomes.questions,
        other_students_mean_marks(snapshot, table)[efforts.index],
    )
    takers = sums["first_tries"][question].clip(1)
    others = np.where(question == UNSEEN, usual, (sums["marks"][question] - mark + usual) / takers)
    # Partial marks vary less than answers that are right or wrong.
    spread = (sums["mark_spread"][question] - mark * (1 - mark) * (question != UNSEEN)) / takers
    columns = {
        "marks": mark,
        "others": others,
        "variance": (others * (1 - others) - spread).clip(0),
        "size": 1,
        "programs": table.course.is_program[question],
        "with_marks": snapshot.has_partial_marks[question] | (mark % 1 > 0),
        "time": efforts["time"].to_numpy(),
    }
    return pd.DataFrame(columns, efforts["student"].to_numpy())


def _sums(results: pd.DataFrame) -> pd.DataFrame:
    """Sum the rows of `results` by student. `time` is the latest time, not a sum."""
    by_student = results.groupby(level=0)
    return by_student.sum().assign(time=by_student["time"].max())


def _below_others(results: pd.DataFrame) -> Iterator[tuple[int, float, str]]:
    """Yield the number, mean mark and reason of each student whose marks are low."""
    sums = _sums(results)
    gap, size = sums["others"] - sums["marks"], sums["size"]
    below = (gap >= MIN_MARK_GAP * size) & (
        gap >= FAILING_STANDARD_ERRORS * np.sqrt(sums["variance"])
    )
    low = (sums["marks"] <= FAILING_SHARE * size) & (size >= FAILING_QUESTIONS) & (gap >= 0)
    chosen = sums[(size >= FEWEST_QUESTIONS) & (below | low)]
    for student, marks, others, _, count, programs, with_marks, time in chosen.itertuples():
        right, share = round(marks) or "none", f" ({max(marks / count, 0.01):.0%})" * (marks > 0)
        own = f"Got {right} of {count} right at the first try{share}"
        if programs == count:
            own = f"Solved {right} of {count} exercises{share}"
        elif with_marks:
            own = f"Got {marks / count:.0%} of the marks on {count} questions"
        verb = "solve" if programs == count else "get"
        same = f"{others / count:.0%} {'on' if with_marks else 'of'} the same ones"
        yield student, marks / count, f"{end_sentence_with_date(own, time)} Others {verb} {same}."


def _falling_marks(results: pd.DataFrame) -> _StudentReasons:
    """Yield the students whose latest marks have fallen, compared with other students' marks."""
    is_late = results.groupby(level=0).cumcount(ascending=False).to_numpy() < LATEST_QUESTIONS
    early, late = _sums(results[~is_late]).align(_sums(results[is_late]), "inner", axis=0)
    before, now = ((part["marks"] - part["others"]) / part["size"] for part in (early, late))
    error = np.sqrt(sum(part["variance"] / part["size"] ** 2 for part in (early, late)))
    fell = (before - now >= FALLING_MARKS_STANDARD_ERRORS * error) & (now <= -2 * MIN_MARK_GAP)
    shares = early["marks"] / early["size"]
    fell &= (early["size"] >= LATEST_QUESTIONS) & (shares - late["marks"] / late["size"] >= 0.2)
    for student, marks, others, _, count, _, with_marks, time in late[fell].itertuples():
        own = f"Got {round(marks)} of the last {count} right"
        if with_marks:
            own = f"Got {marks / count:.0%} of the marks on the last {count} questions"
        yield (
            student,
            f"{end_sentence_with_date(own, time)} That is down from {shares[student]:.0%} before, "
            f"and others get {others / count:.0%} on those.",
        )
