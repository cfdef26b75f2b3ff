import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtutor_common.aggregation import fixedpoint
from fedtutor_common.errors import Fault, SiteError


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=50))
def test_encoded_values_add_up(values):
    total = fixedpoint.encode(np.array(values)).sum(keepdims=True)
    assert fixedpoint.decode(total)[0] == pytest.approx(sum(values), abs=1e-5)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_most_sites_at_the_limit_do_not_wrap_around(sign):
    value = sign * (fixedpoint.LIMIT - 1)
    total = fixedpoint.encode(np.full(fixedpoint.MAX_SITES, value)).sum(keepdims=True)
    assert fixedpoint.decode(total)[0] == value * fixedpoint.MAX_SITES


@pytest.mark.parametrize(
    ("value", "fault"),
    [(np.nan, Fault.NOT_FINITE), (np.inf, Fault.NOT_FINITE), (-1e9, Fault.OUT_OF_RANGE)],
)
def test_a_value_that_cannot_be_encoded_is_an_error(value, fault):
    with pytest.raises(SiteError) as caught:
        fixedpoint.encode(np.array([0.0, value]))
    assert caught.value.fault == fault
