import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fedtutor_common.aggregation import fixedpoint, secret_sharing
from fedtutor_common.aggregation.masking import Masker, Secrets, unmask
from fedtutor_common.aggregation.session import PAIRWISE, MaskingSession
from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.protocol.masked_sums import ShareSecrets, SumPlan
from fedtutor_common.protocol.transport import fingerprint, new_key

ZEROS = np.zeros(20_000, np.uint64)


def secrets_of(count):
    return {f"s{n}": Secrets(f"s{n}", new_key()) for n in range(count)}


def share_of(secrets, min_sites=2, fewest_members=2, **replaced):
    """For a sum so small that every site has the same circle."""
    neighbourhood = {site: own.keys for site, own in secrets.items()} | replaced
    plan = SumPlan(
        run="r",
        sums=("train-1",),
        participants={site: fingerprint(keys.identity) for site, keys in neighbourhood.items()},
        min_sites=min_sites,
        fewest_members=fewest_members,
    )
    return ShareSecrets(plan=plan, neighbourhood=neighbourhood)


class Sum:
    def __init__(self, count, **plan):
        self.secrets = secrets_of(count)
        request = share_of(self.secrets, **plan)
        self.session, self.keys = MaskingSession(request.plan), request.neighbourhood
        self.maskers = {site: Masker(own, request) for site, own in self.secrets.items()}
        shares = {site: masker.split() for site, masker in self.maskers.items()}
        self.boxes = {to: {s: shares[s].boxes[to] for s in shares} for to in shares}

    def mask(self, site, part=ZEROS):
        self.maskers[site].receive(self.boxes[site])
        return self.maskers[site].mask(part)

    def unmask(self, total, absent=()):
        members = {site: keys for site, keys in self.keys.items() if site not in absent}
        revealed = {site: self.maskers[site].reveal(absent) for site in members}
        return unmask(self.session, total, members, absent, revealed)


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
    one = Sum(len(values))
    total = sum(map(one.mask, one.maskers, map(fixedpoint.encode, np.array(values))))
    plain = fixedpoint.decode(one.unmask(total))
    np.testing.assert_allclose(plain, np.sum(values, 0), atol=1e-5, rtol=0)


def test_a_part_is_uniform_and_its_masks_are_fresh_in_every_sum():
    assert not looks_uniform(fixedpoint.encode(np.random.default_rng(0).normal(size=20_000)))
    first, second = Sum(2).mask("s0"), Sum(2).mask("s0")
    assert looks_uniform(first) and looks_uniform(first - second)


def test_a_late_part_stays_hidden_once_its_pairwise_masks_are_known():
    one = Sum(3)
    parts = {site: one.mask(site) for site in one.maskers}
    assert not one.unmask(parts["s0"] + parts["s1"], ["s2"]).any()

    pairwise = one.unmask(ZEROS, ["s2"]) - unmask(
        one.session,
        ZEROS,
        {site: one.keys[site] for site in ("s0", "s1")},
        (),
        {site: one.maskers[site].reveal(["s2"]) for site in ("s0", "s1")},
    )
    assert looks_uniform(parts["s2"] - pairwise)
    assert refusal(one.maskers["s0"].reveal, ()) == Fault.OUT_OF_STEP
    assert refusal(one.maskers["s2"].reveal, ["s2"]) == Fault.OUT_OF_STEP


def test_seven_of_nine_sites_cannot_rebuild_the_secret_that_hides_a_members_part():
    one = Sum(9)
    pooled = {}
    for place, site in enumerate(one.session.neighbourhood("s0")):
        if site != "s0":
            one.mask(site)
            pooled[place] = one.maskers[site]._held["s0"][PAIRWISE]
    assert secret_sharing.combine(pooled) == one.secrets["s0"].pairwise
    pooled.popitem()
    assert secret_sharing.combine(pooled) != one.secrets["s0"].pairwise


@pytest.mark.parametrize("plan", [{"min_sites": 11}, {"fewest_members": 11}])
def test_no_site_helps_with_fewer_members_than_it_was_told(plan):
    one = Sum(12, **plan)
    assert {masker.fewest_members for masker in one.maskers.values()} == {11}
    few = {site: box for site, box in one.boxes["s0"].items() if site not in ("s2", "s3")}
    assert refusal(one.maskers["s0"].receive, few) == Fault.TOO_FEW_SITES
    one.mask("s1")
    assert refusal(one.maskers["s1"].reveal, ["s2", "s3"]) == Fault.TOO_FEW_SITES
    assert len(one.maskers["s1"].reveal(["s2", "s2"])) == 12


def test_a_site_that_was_told_a_higher_number_than_the_others_takes_no_part():
    secrets = secrets_of(3)
    misled = Masker(secrets["s0"], share_of(secrets, fewest_members=3))
    others = {site: Masker(secrets[site], share_of(secrets)) for site in ("s1", "s2")}
    boxes = {site: m.split().boxes["s0"] for site, m in (others | {"s0": misled}).items()}
    assert refusal(misled.receive, boxes) == Fault.OUT_OF_STEP


def test_a_neighbour_whose_box_was_withheld_cannot_count_as_a_member():
    one = Sum(4)
    del one.boxes["s0"]["s3"]
    one.mask("s0")
    assert refusal(one.maskers["s0"].reveal, ()) == Fault.OUT_OF_STEP


def test_masks_are_used_once_and_only_with_this_sums_boxes():
    one = Sum(2)
    assert refusal(one.maskers["s0"].mask, ZEROS) == Fault.OUT_OF_STEP
    assert refusal(one.maskers["s0"].receive, Sum(2).boxes["s0"]) == Fault.OUT_OF_STEP
    one.mask("s0")
    assert refusal(one.maskers["s0"].mask, ZEROS + 1) == Fault.OUT_OF_STEP


def test_keys_must_be_signed_by_distinct_sites_under_their_own_names():
    key = new_key()
    secrets = secrets_of(2) | {"s0": Secrets("s0", key)}
    swapped = secrets["s1"].keys.model_copy(update={"mask": secrets["s0"].keys.mask})
    renamed, twin = Secrets("other", new_key()).keys, Secrets("s1", key).keys
    for keys in (swapped, renamed, twin):
        assert refusal(Masker, secrets["s0"], share_of(secrets, s1=keys)) == Fault.UNKNOWN_PEER


def test_a_neighbours_keys_must_be_those_of_the_fingerprint_in_the_plan():
    secrets = secrets_of(2)
    impostor = share_of(secrets, s1=Secrets("s1", new_key()).keys)
    request = ShareSecrets(plan=share_of(secrets).plan, neighbourhood=impostor.neighbourhood)
    assert refusal(Masker, secrets["s0"], request) == Fault.UNKNOWN_PEER
