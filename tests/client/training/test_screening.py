"""A school with sound answers is not accused of a faulty export."""

import numpy as np

from fedtutor_client.data import generate
from fedtutor_client.data.records import encode, site_catalogue
from fedtutor_client.estimation.evidence import Evidence, answers_in
from fedtutor_client.training.screening import (
    LEAST_SLOPE,
    STANDARD_ERRORS,
    SWAPPED_LOG_ODDS,
    _slope,
    swapped_log_odds,
)


def test_a_quiet_week_in_which_each_student_has_one_outcome_proves_nothing():
    student = np.repeat(np.arange(6), 2)
    slope, error = _slope(np.linspace(0.3, 0.9, 12), student % 2 == 0, student)
    assert slope == 0 and STANDARD_ERRORS * error > LEAST_SLOPE


def test_answers_look_swapped_only_beside_others():
    school = generate.schools(1, students=60).sites["alder"]
    answers = answers_in(encode(school, site_catalogue(school, ""), ""))
    nothing, times = Evidence.empty().with_room_for(answers), answers.rows["time"]
    is_recent, every = times > np.quantile(times, 0.8), np.ones(len(times), bool)
    assert swapped_log_odds(answers, is_recent, nothing)[0] < -SWAPPED_LOG_ODDS
    assert swapped_log_odds(answers, every, nothing)[0] == 0  # A school's first export.
    assert swapped_log_odds(answers, ~every, nothing)[0] == 0
    answers.rows["mark"][is_recent] = 1 - answers.rows["mark"][is_recent]
    assert swapped_log_odds(answers, is_recent, nothing)[0] > SWAPPED_LOG_ODDS
    one_student = is_recent & (np.arange(len(times)) < answers.starts[1])
    assert swapped_log_odds(answers, one_student, nothing)[1] == np.inf
