"""A school's part of the table of fairness, on a case that is worked by hand."""

import numpy as np
import pandas as pd

from fedtutor_client.data.table import Attempts, typed
from fedtutor_client.scoring.groups import early_answers, group_table, groups_in
from fedtutor_client.scoring.predictions import Predictions

GROUPS = ["Girl", " girl", "girl", "girl", "girl", "boy", "boy", "boy", "other", None]


def school(**columns):
    """Ten students answer ten questions. Students 0 and 5 get the last six wrong."""
    rows = [
        (f"s{student}", f"q{question}", student % 5 > 0 or question < 4, GROUPS[student])
        for student in range(10)
        for question in range(10)
    ]
    frame = pd.DataFrame(rows, columns=["student", "problem", "correct", "group"])
    return Attempts(typed(frame.assign(**columns)))


def test_each_group_counts_its_own_students_and_the_list_sees_only_the_past():
    attempts, seen = school(), []

    def lister(model, early):
        seen.append(early)
        return {"s0", "s1"}

    rows = np.r_[10:30, 50:60, 80:100]
    scored = Predictions(rows, np.full(50, 0.75), attempts.frame["correct"].to_numpy()[rows])
    girl, boy, absent = group_table(["GIRL", "boy", "absent"], attempts, scored, None, lister)
    assert seen[0].ids("problem") == ["q0", "q1", "q2", "q3"]
    # The sum of chances less outcomes, the students, and those who did badly: found and missed.
    assert girl[-4:].tolist() == [20 * 0.75 - 20, 2, 1, 0]
    assert boy[-4:].tolist() == [10 * 0.75 - 4, 1, 0, 1]
    assert not absent.any()


def test_a_school_without_groups_adds_nothing():
    attempts = Attempts(school().frame.drop(columns="group"))
    scored = Predictions(np.arange(5), np.full(5, 0.5), np.ones(5))
    assert not group_table(["girl"], attempts, scored, None, None).any()
    assert groups_in([attempts]) == ()
    assert [name.strip().lower() for name in groups_in([attempts, school()])] == [
        "boy",
        "girl",
        "other",
    ]


def test_each_class_is_cut_at_its_own_time_and_one_sitting_by_position():
    later_term = np.tile(np.arange(10.0), 10) + 1000 * (np.arange(100) >= 50)
    two_terms = school(time=later_term, **{"class": ["a"] * 50 + ["b"] * 50})
    for attempts in two_terms, school(time=7.0), school():
        assert early_answers(attempts).tolist() == ([True] * 4 + [False] * 6) * 10
