"""Made-up classes, with the faults of students and questions planted in them."""

import numpy as np
import pandas as pd

from fedtutor.simulation.training import in_process, train
from fedtutor_client.data.table import Attempts, typed
from fedtutor_client.tutoring.classes.classroom import Classroom, student_labels
from fedtutor_client.tutoring.school import School
from fedtutor_common.settings.loading import load_settings

WEEK = 7 * 86_400
MONDAY = 1_725_271_200  # 2 September 2024, at 10:00 UTC.


def quizzes(students=60, weeks=8, *, spread=0.8, seed=0):
    """A frame of weekly quizzes of ten questions. The ability of `s00` is the lowest."""
    rng = np.random.default_rng(seed)
    ability, ease = np.sort(rng.normal(0, spread, students)), rng.normal(0.9, 0.5, 10 * weeks)
    who, question = np.divmod(np.arange(students * len(ease)), len(ease))
    return pd.DataFrame(
        {
            "student": [f"s{number:02}" for number in who],
            "problem": [f"q{number}" for number in question],
            "assignment": [f"Quiz {number // 10 + 1}" for number in question],
            "time": MONDAY + WEEK * (question // 10),
            "correct": rng.logistic(size=len(who)) < ability[who] + ease[question],
        }
    )


def with_options(frame, seed=0):
    """The key is B. Of the wrong options, most students choose C."""
    wrong = np.random.default_rng(seed).choice([*"ACD"], len(frame), p=[0.2, 0.6, 0.2])
    return frame.assign(response=np.where(frame["correct"], "B", wrong), key="B")


def attempts_of(frame):
    frame = frame.sort_values("student", kind="stable").reset_index(drop=True)
    return Attempts(typed(frame), language="java")


def school_of(frame, model=None, **options):
    return School(model, attempts_of(frame), **options)


def model_of(frame):
    """What another school with these answers would share."""
    return train(in_process({"other": attempts_of(frame)}), load_settings(rounds=1)).model


def room_of(school, name="", *, hide_names=False):
    return Classroom(
        school, name, student_labels(school, school.classes()[name], hide_names=hide_names)
    )


def submissions(**histories):
    """A frame of one exercise. A submission is its code, with a score or a compiler's message."""
    return pd.DataFrame(
        {
            "student": student,
            "problem": "sum",
            "code": code,
            "correct": result == 1,
            "score": 0 if isinstance(result, str) else result,
            "compiled": not isinstance(result, str),
            "error": result if isinstance(result, str) and result else None,
        }
        for student, own in histories.items()
        for code, result in own
    )
