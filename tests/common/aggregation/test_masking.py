import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fedtutor_common.aggregation import fixedpoint
from fedtutor_common.aggregation.masking import Masker, Secrets, Session
from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.protocol.masked_sums import Share
from fedtutor_common.protocol.transport import new_key


def secrets_of(count, min_sites=2):
    return {f"s{n}": Secrets(f"s{n}", new_key(), min_sites=min_sites) for n in range(count)}


def session_of(secrets, **replaced):
    participants = {site: own.keys for site, own in secrets.items()} | replaced
    return Session.of(Share(run="r", sums=("train-1",), participants=participants))


def started(count, min_sites=2):
    secrets = secrets_of(count, min_sites)
    session = session_of(secrets)
    maskers = {site: Masker(own, session) for site, own in secrets.items()}
    shares = {site: masker.split() for site, masker in maskers.items()}
    return session, maskers, {to: {s: shares[s].boxes[to] for s in shares} for to in shares}


def masked(masker, part, boxes):
    masker.receive(boxes)
    return masker.mask(part)


def refusal(action, *arguments):
    with pytest.raises(SiteError) as caught:
        action(*arguments)
    return caught.value.fault


def looks_uniform(vector):
    """Fails by chance once in a hundred million times."""
    counts = [np.bincount(byte, minlength=256) for byte in vector.view(np.uint8).reshape(-1, 8).T]
    return stats.chisquare(np.concatenate(counts), ddof=7).pvalue > 1e-8


@given(st.lists(st.lists(st.floats(-5e8, 5e8), min_size=3, max_size=3), min_size=2, max_size=5))
def test_the_masked_sum_is_the_plain_sum(values):
    session, maskers, boxes = started(len(values))
    parts = zip(maskers, map(fixedpoint.encode, np.array(values)), strict=True)
    total = sum(masked(maskers[site], part, boxes[site]) for site, part in parts)
    revealed = {site: masker.reveal(maskers) for site, masker in maskers.items()}
    plain = fixedpoint.decode(session.unmask(total, maskers, revealed))
    np.testing.assert_allclose(plain, np.sum(values, 0), atol=1e-5, rtol=0)


def test_a_part_is_uniform_and_its_masks_are_fresh_in_every_sum():
    zeros, seen = np.zeros(20_000, np.uint64), []
    assert not looks_uniform(fixedpoint.encode(np.random.default_rng(0).normal(size=20_000)))
    for _ in range(2):
        _, maskers, boxes = started(2)
        seen.append(masked(maskers["s0"], zeros, boxes["s0"]))
    assert looks_uniform(seen[0]) and looks_uniform(seen[0] - seen[1])


def test_a_late_part_stays_hidden_once_its_pairwise_masks_are_known():
    session, maskers, boxes = started(3)
    zeros = np.zeros(20_000, np.uint64)
    parts = {site: masked(masker, zeros, boxes[site]) for site, masker in maskers.items()}
    on_time = ("s0", "s1")
    revealed = {site: maskers[site].reveal(on_time) for site in on_time}
    assert not session.unmask(parts["s0"] + parts["s1"], on_time, revealed).any()

    pairwise = session.unmask(zeros, on_time, {s: {"s2": revealed[s]["s2"]} for s in on_time})
    assert looks_uniform(parts["s2"] - pairwise)
    assert refusal(maskers["s0"].reveal, ("s0", "s1", "s2")) == Fault.OUT_OF_STEP
    assert refusal(maskers["s2"].reveal, on_time) == Fault.OUT_OF_STEP


def test_the_threshold_is_a_majority_and_the_strictest_minimum():
    assert [session_of(secrets_of(n)).threshold for n in (2, 3, 4, 5, 6)] == [2, 2, 3, 3, 4]
    _, maskers, boxes = started(5, min_sites=4)
    zeros, three = np.zeros(1, np.uint64), ("s0", "s1", "s2")
    few = {site: boxes["s0"][site] for site in three}
    assert refusal(masked, maskers["s0"], zeros, few) == Fault.TOO_FEW_SITES
    masked(maskers["s1"], zeros, boxes["s1"])
    assert refusal(maskers["s1"].reveal, (*three, "s0")) == Fault.TOO_FEW_SITES


def test_masks_are_used_once_and_only_with_this_sums_boxes():
    _, maskers, boxes = started(2)
    zeros = np.zeros(1, np.uint64)
    assert refusal(masked, maskers["s0"], zeros, started(2)[2]["s0"]) == Fault.OUT_OF_STEP
    masked(maskers["s0"], zeros, boxes["s0"])
    assert refusal(masked, maskers["s0"], zeros + 1, boxes["s0"]) == Fault.OUT_OF_STEP


def test_keys_must_be_signed_by_distinct_sites_under_their_own_names():
    key = new_key()
    secrets = secrets_of(2) | {"s0": Secrets("s0", key, min_sites=2)}
    swapped = secrets["s1"].keys.model_copy(update={"mask": secrets["s0"].keys.mask})
    renamed = Secrets("other", new_key(), min_sites=2).keys
    twin = Secrets("s1", key, min_sites=2).keys
    for keys in (swapped, renamed, twin):
        assert refusal(Masker, secrets["s0"], session_of(secrets, s1=keys)) == Fault.UNKNOWN_PEER
