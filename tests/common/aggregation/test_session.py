"""The sizes of circles and thresholds, and the chances that docs/privacy.md states for them."""

import numpy as np
import pytest
from scipy import stats

from fedtutor_common.aggregation.session import (
    OWN,
    MaskingSession,
    fewest_members,
    neighbourhood_size,
    thresholds,
)
from fedtutor_common.protocol.masked_sums import SumPlan
from fedtutor_common.protocol.transport import MAX_SITES

LARGE = np.arange(62, MAX_SITES + 1)
CIRCLES = np.array([neighbourhood_size(count) for count in LARGE])
NEEDED = np.array([thresholds(count, 2)[OWN] for count in LARGE])


def session_of(count, name="train-1", fewest=2):
    participants = {f"s{number}": f"key {number}" for number in range(count)}
    return MaskingSession(
        SumPlan(
            run="r", sums=(name,), participants=participants, min_sites=2, fewest_members=fewest
        )
    )


@pytest.mark.parametrize(("count", "size"), [(2, 2), (61, 61), (62, 61), (143, 73), (500, 91)])
def test_neighbours_are_mutual_and_few(count, size):
    session = session_of(count)
    neighbourhoods = {site: set(session.neighbourhood(site)) for site in session.plan.participants}
    assert all(
        site in neighbourhood and len(neighbourhood) == size
        for site, neighbourhood in neighbourhoods.items()
    )
    assert all(
        site in neighbourhoods[peer]
        for site, neighbourhood in neighbourhoods.items()
        for peer in neighbourhood
    )


def test_each_sum_has_new_neighbours():
    assert set(session_of(200).neighbourhood("s0")) != set(
        session_of(200, "train-2").neighbourhood("s0")
    )


def test_up_to_61_sites_a_secret_needs_a_majority_of_all_and_the_strictest_minimum():
    for count in range(2, 62):
        for min_sites in range(2, count + 1):
            assert min(thresholds(count, min_sites)) == max(count // 2 + 1, min_sites)


def test_a_members_part_takes_all_the_others_up_to_nine_sites_and_eight_from_there():
    needed = [thresholds(count, 2)[1] for count in range(3, 18)]
    assert needed == [2, 3, 4, 5, 6, 7, 8, 8, 8, 8, 8, 8, 8, 9, 9]


def test_a_sum_is_planned_to_close_with_four_fifths_and_never_with_a_minority():
    assert [fewest_members(count, 3) for count in (3, 4, 5, 9, 10, 143)] == [3, 3, 4, 8, 8, 114]
    assert fewest_members(500, 450) == 450
    assert [session_of(count).fewest_members for count in (2, 9, 500)] == [2, 8, 251]
    assert session_of(500, fewest=400).fewest_members == 400


def test_a_fifth_of_the_sites_in_collusion_learn_nothing_but_once_in_a_billion_sums():
    """Each chance is added up over all the places in the ring, so it is an upper bound."""
    colluders = LARGE // 5
    # They hold enough shares of some honest site's secret.
    rebuilt = LARGE * stats.hypergeom.sf(NEEDED - 1, LARGE - 1, colluders, CIRCLES - 1)
    # With the sites that dropped out, up to half, they fill two stretches of the ring that no
    # mask spans. The honest sites on either side then have a sum of their own.
    gone = colluders + LARGE // 2
    parted = LARGE**2 / 2 * stats.hypergeom.pmf(CIRCLES - 1, LARGE, gone, CIRCLES - 1)
    assert (rebuilt + parted).max() < 1e-9


@pytest.mark.parametrize(("lost", "chance"), [(0.2, 1e-9), (0.25, 1e-5), (1 - 0.9**3, 2e-4)])
def test_a_sum_survives_drop_outs(lost, chance):
    """The last case is a tenth of the sites at each of the three exchanges."""
    stayed = LARGE - (lost * LARGE).astype(int)
    short_of_shares = LARGE * stats.hypergeom.cdf(NEEDED - 1, LARGE, stayed, CIRCLES)
    assert short_of_shares.max() < chance
