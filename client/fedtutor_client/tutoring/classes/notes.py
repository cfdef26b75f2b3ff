"""A teacher's notes on a student, each with how the student has done since."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from fedtutor_client.answers.edit_log import Edit
from fedtutor_client.tutoring.answer_table import AnswerTable
from fedtutor_client.tutoring.school import School
from fedtutor_client.tutoring.snapshot import Snapshot
from fedtutor_common.protocol.arrays import Array


class MarksWithClassmates(NamedTuple):
    """A student's mean mark on some answers, and their classmates' mean on the same questions."""

    answers: int
    mark: float
    classmates: float | None


class Note(NamedTuple):
    edit: Edit
    before: MarksWithClassmates | None
    since: MarksWithClassmates | None


def tries_so_far(snapshot: Snapshot, student: str) -> dict[str, int]:
    """Count the student's tries at each question.

    A note stores these counts to tell later answers from earlier ones, as mark books have no times.
    """
    return dict(Counter(_questions(snapshot.answers_of_students([student]))))


def notes_with_results(
    school: School, notes: Sequence[Edit], student: str, classroom: AnswerTable
) -> list[Note]:
    """Return each of the `notes` on `student`, with the student's results before and since.

    `classroom` has the answers of the student and of their classmates.
    """
    ids = school.store.histories.people.links.ids(student)
    uploaded = [
        (upload.time, Counter(table.frame.loc[table.frame["student"].isin(ids), "problem"]))
        for upload, table in school.store.edit_log.uploads()
        if "problem" in table.frame and not upload.students.keys().isdisjoint(ids)
    ]
    is_own = np.array([each == student for each in classroom.students], bool)[classroom.student]
    asked, marks = pd.Series(_questions(classroom)), pd.Series(classroom.mark)
    own, own_marks = asked[is_own], marks[is_own]
    usual = own.map(marks[~is_own].groupby(asked[~is_own]).mean())
    earlier_tries = own.groupby(own).cumcount()

    def results(rows: Array) -> MarksWithClassmates | None:
        if not rows.any():
            return None
        classmates = None if usual[rows].isna().all() else float(usual[rows].mean())
        return MarksWithClassmates(int(rows.sum()), float(own_marks[rows].mean()), classmates)

    found = []
    for note in notes:
        # The note does not count the answers of a spelling that was merged after it was written.
        tries = Counter(note.tries)
        for time, counts in uploaded:
            if time < note.time:
                tries |= counts
        is_before = np.asarray(earlier_tries < np.array([tries[each] for each in own], int))
        found.append(Note(note, results(is_before), results(~is_before)))
    return found


def _questions(table: AnswerTable) -> list[str]:
    names = [kind.problem or kind.tags or "" for kind in table.course.kinds]
    return [names[kind] for kind in table.kind.tolist()]
