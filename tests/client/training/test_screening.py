"""An honest school is not accused on the strength of a few answers."""

import numpy as np

from fedtutor_client.training.screening import LEAST_SLOPE, STANDARD_ERRORS, _slope


def test_a_quiet_week_in_which_each_student_has_one_outcome_proves_nothing():
    student = np.repeat(np.arange(6), 2)
    slope, error = _slope(np.linspace(0.3, 0.9, 12), student % 2 == 0, student)
    assert slope == 0 and STANDARD_ERRORS * error > LEAST_SLOPE
