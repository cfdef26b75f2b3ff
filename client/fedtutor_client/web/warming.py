"""Compile the estimator's loops before anybody has to wait for them."""

import pandas as pd

from fedtutor_client.data.table import Attempts, typed
from fedtutor_client.tutoring.classes.classroom import classrooms
from fedtutor_client.tutoring.school import School


def warm_up() -> None:
    """Compute the advice for a tiny made-up class, so that the loops get compiled.

    The first time after an install, that takes some seconds.
    """
    columns = {"student": [*"aabb"], "problem": [*"pqpq"], "correct": [True, False] * 2}
    with School(None, Attempts(typed(pd.DataFrame(columns)))) as school:
        for room in classrooms(school, school.classes(), hide_names=False):
            _ = room.members, room.questions
