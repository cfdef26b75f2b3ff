import json

from fedtutor_common.aggregation.masking import Session
from fedtutor_common.errors import Fault
from fedtutor_common.protocol.masked_sums import Advertise, Share, Unmask
from fedtutor_common.protocol.messages import Train
from fedtutor_common.protocol.transport import fingerprint, public_pem
from fedtutor_common.protocol.wire import Contribute, Refusal
from fedtutor_server.training import rounds
from tests.support.gated import MemoryLink, answers, prepared


def schools(folder, students=20, names="abc", **options):
    return MemoryLink(folder, {n: answers(students, seed=ord(n)) for n in names}, **options)


def test_a_site_masks_only_with_pinned_peers(tmp_path):
    link = schools(tmp_path)
    prints = {site: fingerprint(public_pem(key)) for site, key in link.keys.items()}
    link.set_policy("a", f"peers = {json.dumps([prints['b'], prints['c']])}")
    link.set_policy("b", f"peers = {json.dumps([prints['a']])}")
    participants = {site: link.ask(site, Advertise()) for site in "abc"}
    share = Share(run="run-1", sums=("train-1",), participants=participants)
    assert link.ask("a", share).boxes.keys() == participants.keys()
    assert link.ask("b", share) == Refusal(fault=Fault.UNKNOWN_PEER)


def test_a_restarted_site_will_not_unmask_a_round_again_with_other_members(tmp_path):
    link = schools(tmp_path)
    remote, setup, progress = prepared(link)
    rounds.advance(setup, progress, remote)
    for site in "ab":
        link.restart(site)

    # By hand, since `Remote` would not ask.
    task = Train(round=1, weights=progress.weights, validates=False, best_round=0)
    participants = {site: link.ask(site, Advertise()) for site in "ab"}
    share = Share(run=setup.run, sums=task.names(setup), participants=participants)
    boxes = {site: link.ask(site, share).boxes["a"] for site in "ab"}
    assert link.ask("a", Contribute(setup="digest", task=task, boxes=boxes), setup).vector.any()
    answer = link.ask("a", Unmask(session=Session.of(share).id, members=("a", "b")))
    assert answer == Refusal(fault=Fault.ROUND_REPLAYED)
