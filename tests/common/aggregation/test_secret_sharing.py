from itertools import combinations

import numpy as np
from scipy import stats

from fedtutor_common.aggregation.secret_sharing import PRIME, combine, new_secret, split


def as_bytes(number):
    return np.full(8, number, "<u2").tobytes()


def test_a_hand_worked_polynomial_gives_its_secret():
    # 1234 + 166 x + 94 x**2, at 2, 4 and 5.
    assert combine({1: as_bytes(1942), 3: as_bytes(3402), 4: as_bytes(4414)}) == as_bytes(1234)


def test_any_three_shares_give_the_secret_and_no_two_do():
    secret = new_secret()
    shares = list(enumerate(split(secret, holders=6, threshold=3)))
    assert {combine(dict(some)) for some in combinations(shares, 3)} == {secret}
    assert secret not in {combine(dict(some)) for some in combinations(shares, 2)}


def test_the_largest_circle_and_the_largest_numbers_do_not_overflow():
    secret = as_bytes(PRIME - 1)
    assert combine(dict(enumerate(split(secret, holders=101, threshold=101)))) == secret


def test_a_share_is_uniform_whatever_the_secret():
    """Fails by chance once in a hundred million times."""
    shares = b"".join(split(as_bytes(0), holders=2, threshold=2)[0] for _ in range(500))
    assert stats.kstest(np.frombuffer(shares, "<u2") / PRIME, "uniform").pvalue > 1e-8
