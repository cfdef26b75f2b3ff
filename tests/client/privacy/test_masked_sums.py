import json

from fedtutor_common.aggregation.session import MaskingSession
from fedtutor_common.errors import Fault
from fedtutor_common.protocol.masked_sums import AdvertiseKeys, ShareSecrets, SumPlan, Unmask
from fedtutor_common.protocol.messages import Train
from fedtutor_common.protocol.transport import fingerprint, public_pem
from fedtutor_common.protocol.wire import Contribute, SiteRefusal
from fedtutor_server.training import rounds
from tests.support.gated import MemoryLink, answers, prepared


def schools(folder, policy="min_sites = 2"):
    return MemoryLink(folder, {n: answers(20, seed=ord(n)) for n in "abc"}, policy=policy)


def by_hand(link, sites, strangers=None):
    """The request to share, for the first round of a run."""
    neighbourhood = {site: link.ask(site, AdvertiseKeys()).keys for site in sites}
    prints = {site: fingerprint(keys.identity) for site, keys in neighbourhood.items()} | (
        strangers or {}
    )
    plan = SumPlan(
        run="run-1", sums=("train-1",), participants=prints, min_sites=2, fewest_members=2
    )
    return ShareSecrets(plan=plan, neighbourhood=neighbourhood)


def test_a_site_refuses_a_plan_that_understates_its_minimum(tmp_path):
    link = schools(tmp_path, policy="min_sites = 3")
    assert link.ask("a", by_hand(link, "abc")) == SiteRefusal(fault=Fault.OUT_OF_STEP)


def test_pins_also_hold_for_participants_that_are_not_neighbours(tmp_path):
    link = schools(tmp_path)
    link.set_policy(
        "a",
        f"min_sites = 2\npeers = {[fingerprint(public_pem(key)) for key in link.keys.values()]}",
    )
    share = by_hand(link, "abc", strangers={"far": fingerprint(b"another key")})
    assert link.ask("a", share) == SiteRefusal(fault=Fault.UNKNOWN_PEER)


def test_a_site_masks_only_with_pinned_peers(tmp_path):
    link = schools(tmp_path)
    prints = {site: fingerprint(public_pem(key)) for site, key in link.keys.items()}
    link.set_policy("a", f"min_sites = 2\npeers = {json.dumps([prints['b'], prints['c']])}")
    link.set_policy("b", f"min_sites = 2\npeers = {json.dumps([prints['a']])}")
    share = by_hand(link, "abc")
    assert link.ask("a", share).boxes.keys() == set("abc")
    assert link.ask("b", share) == SiteRefusal(fault=Fault.UNKNOWN_PEER)


def test_a_restarted_site_will_not_unmask_a_round_again_with_other_members(tmp_path):
    link = schools(tmp_path)
    remote, setup, progress = prepared(link)
    rounds.advance(setup, progress, remote)
    for site in "ab":
        link.restart(site)

    # By hand, since `Remote` would not ask.
    task = Train(round=1, weights=progress.weights, validates=False, best_round=0)
    share = by_hand(link, "ab")
    boxes = {site: link.ask(site, share).boxes["a"] for site in "ab"}
    assert link.ask("a", Contribute(setup="digest", task=task, boxes=boxes), setup).vector.any()
    answer = link.ask("a", Unmask(session=MaskingSession(share.plan).id, absent=()))
    assert answer == SiteRefusal(fault=Fault.ROUND_REPLAYED)
