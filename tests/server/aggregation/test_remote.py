import tempfile
from pathlib import Path

import msgpack
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fedtutor.simulation.training import in_process, train
from fedtutor_client.data.split import Role, Split
from fedtutor_common.errors import Fault
from fedtutor_common.protocol.masked_sums import Revealed, SecretShares
from fedtutor_common.protocol.messages import Validate, unpack
from fedtutor_common.protocol.transport import fingerprint, public_pem
from fedtutor_common.scoring.metrics import TALLY_SIZE
from fedtutor_common.settings.loading import load_settings
from fedtutor_server.aggregation.backend import NoQuorum, SumLost
from fedtutor_server.aggregation.remote import Remote
from fedtutor_server.training import rounds
from fedtutor_server.training.ledger import Ledger
from tests.support.gated import MemoryLink, NumberSite, answers, lose, numbers, prepared

pytestmark = pytest.mark.slow

STEPS = ("advertise", "share", "contribute", "recover", "unmask")


def number_link(folder, count):
    data = dict.fromkeys((f"s{n:02}" for n in range(count)), answers(2))
    return MemoryLink(Path(folder), data, site_type=NumberSite, policy="min_sites = 2")


def add_up(link, remote, setup, progress, *, quorum=2, round=0):
    task = Validate(round=round, weights=progress.weights)
    total = remote.add_up(link.online(), setup, task, quorum=quorum)
    plain = sum(numbers(site, TALLY_SIZE) for site in total.reports)
    np.testing.assert_allclose(total.arrays["tally"], plain, atol=1e-5, rtol=0)
    return total


@pytest.fixture
def schools(tmp_path):
    return MemoryLink(tmp_path, {name: answers(40, seed=n) for n, name in enumerate("abc")})


def leave_for_good(link, fate):
    """Each site goes offline when it has got its step, before its reply arrives."""

    def tamper(site, kind, reply):
        if fate.get(site) == kind:
            link.offline.add(site)
        return None if site in link.offline else reply

    link.tamper = tamper


@given(st.lists(st.sampled_from([None, None, None, *STEPS]), min_size=2, max_size=7))
@example([None, None, None, None, "share", "contribute", "unmask"])
@example([None, None, None, None, "contribute", "recover", "unmask"])
@example([None, None, "advertise"])
def test_a_sum_is_exact_if_a_majority_stays_whoever_else_drops_at_any_step(drops):
    with tempfile.TemporaryDirectory() as folder:
        link = number_link(folder, len(drops))
        run = prepared(link)
        fate = dict(zip(link.members(), drops, strict=True))
        leave_for_good(link, fate)
        try:
            total = add_up(link, *run)
        except NoQuorum:
            majority = (len(drops) - drops.count("advertise")) // 2 + 1
            assert len(link.online()) < max(2, majority)
        else:
            inside = {site for site in fate if site not in link.offline or fate[site] == "unmask"}
            assert inside <= total.reports.keys()
            assert total.faults == dict.fromkeys(fate.keys() - total.reports, Fault.NO_REPLY)


def test_a_hundred_sites_lose_a_tenth_at_every_step_and_still_need_one_try(tmp_path):
    link = number_link(tmp_path, 100)
    run = prepared(link)
    steps = ["advertise"] * 10 + ["share"] * 9 + ["contribute"] * 8 + ["unmask"] * 7
    leave_for_good(link, dict(zip(link.members(), steps, strict=False)))
    link.kinds.clear()
    assert len(add_up(link, *run).reports) == 73
    assert link.kinds == ["advertise", "share", "contribute", "unmask"]
    assert len(link.sent("s99", SecretShares)[0].boxes) == 67


@pytest.mark.parametrize(
    ("fate", "kinds", "members"),
    [
        ({"s00": "contribute"}, "share contribute recover unmask", 6),
        ({"s00": "unmask", "s01": "unmask", "s02": "unmask"}, "share contribute unmask", 7),
        ({"s00": "share", "s01": "share"}, "share advertise share contribute unmask", 5),
        (
            {"s00": "contribute", "s01": "contribute", "s02": "contribute"},
            "share contribute advertise share contribute unmask",
            4,
        ),
        (
            {"s00": "contribute", "s01": "recover"},
            "share contribute recover advertise share contribute unmask",
            5,
        ),
    ],
)
def test_a_small_sum_begins_again_only_if_too_many_leave(tmp_path, fate, kinds, members):
    link = number_link(tmp_path, 7)
    run = prepared(link)
    add_up(link, *run)
    leave_for_good(link, fate)
    link.kinds.clear()
    assert len(add_up(link, *run, round=1).reports) == members
    assert link.kinds == kinds.split()


@pytest.mark.parametrize("masked", [True, False])
def test_a_federation_and_a_simulation_agree_to_the_bit(tmp_path, masked):
    data = {name: answers(150, seed=n, each=4) for n, name in enumerate("ab")}
    settings = load_settings(rounds=2, secure_aggregation=masked, exact=True, tutor={"steps": 2})
    link = MemoryLink(tmp_path, data, policy="allow_unmasked = true\nmin_group = 3")
    real, simulated = train(Remote(link), settings), train(in_process(data), settings)
    assert real.result.test == simulated.result.test
    np.testing.assert_equal(real.model.weights, simulated.model.weights)
    np.testing.assert_equal(real.model.statistics, simulated.model.statistics)


def test_a_sum_takes_three_exchanges_and_a_restarted_site_is_in_the_next(tmp_path):
    link = number_link(tmp_path, 3)
    run = prepared(link)
    add_up(link, *run)
    link.kinds.clear()
    add_up(link, *run, round=1)
    assert link.kinds == ["share", "contribute", "unmask"]
    link.restart("s01")
    assert len(add_up(link, *run, round=2).reports) == 3


def test_nothing_is_unmasked_below_the_quorum(tmp_path):
    link = number_link(tmp_path, 5)
    run = prepared(link)
    link.tamper = lose(("s00", "contribute"))
    with pytest.raises(NoQuorum) as caught:
        add_up(link, *run, quorum=5)
    assert caught.value.faults == {"s00": Fault.NO_REPLY}
    assert "unmask" not in link.kinds


def changed(**changes):
    def change(reply):
        values = unpack(reply)
        values["body"] |= {name: edit(values["body"][name]) for name, edit in changes.items()}
        return msgpack.packb(values)

    return change


@pytest.mark.parametrize(
    ("step", "spoil", "fault"),
    [
        ("advertise", changed(keys=lambda keys: keys | {"mask": bytes(32)}), Fault.BAD_MESSAGE),
        ("share", changed(boxes=lambda boxes: {}), Fault.BAD_MESSAGE),
        ("contribute", changed(vector=lambda vector: vector[8:]), Fault.WRONG_SHAPE),
        ("contribute", changed(vector=lambda vector: vector[1:]), Fault.BAD_MESSAGE),
        ("contribute", changed(report=lambda report: {"names": 1}), Fault.BAD_MESSAGE),
        ("contribute", lambda reply: reply[:-5], Fault.BAD_MESSAGE),
        ("contribute", lambda reply: msgpack.packb({"protocol": "other"}), Fault.OTHER_VERSION),
        ("unmask", changed(shares=lambda shares: dict.fromkeys(shares, bytes(16))), None),
    ],
)
def test_a_bad_reply_is_that_sites_fault_and_spoils_nothing(tmp_path, step, spoil, fault):
    link = number_link(tmp_path, 3)
    run = prepared(link)
    link.tamper = lambda site, kind, reply: spoil(reply) if (site, kind) == ("s00", step) else reply
    assert add_up(link, *run).faults == ({"s00": fault} if fault else {})


def test_one_site_cannot_mask(tmp_path):
    link = number_link(tmp_path, 1)
    with pytest.raises(NoQuorum, match="s00 requires more sites"):
        add_up(link, *prepared(link), quorum=1)


def test_a_site_that_wants_more_company_sits_out_or_is_waited_for(tmp_path):
    link = number_link(tmp_path, 3)
    link.set_policy("s00", "min_sites = 4")
    run = prepared(link)
    assert add_up(link, *run).faults == {"s00": Fault.TOO_FEW_SITES}
    link.set_policy("s00", "min_sites = 3")
    link.offline = {"s02"}
    with pytest.raises(NoQuorum) as caught:
        add_up(link, *run, round=1)
    assert (caught.value.needed, caught.value.faults) == (3, {"s02": Fault.NO_REPLY})


def test_a_sample_that_is_too_small_for_one_of_its_sites_is_made_up_by_the_rest(schools):
    schools.set_policy("a", "min_sites = 3")
    done = train(Remote(schools), load_settings(model="dkt", rounds=4, fraction=0.5, min_sites=2))
    assert {"".join(record.sites) for record in done.rounds} == {"abc", "bc"}


def test_a_site_reads_its_split_again_for_each_run_and_points_out_unseen_ids(schools, caplog):
    settings = load_settings(model="dkt", rounds=1)
    first = train(Remote(schools), settings).model
    assert "neither a skill" not in caplog.text
    schools.split = Split(fixed=dict.fromkeys(schools.data["a"].ids("student"), Role.TEST))
    for column in "skills", "problem":
        frame = schools.data["a"].frame
        frame[column] = frame[column].cat.rename_categories("new-{}".format)
    setup, _ = rounds.prepare("next", settings, Remote(schools), curriculum=first.info.catalogue)
    assert set(schools.sites["a"].trainer_for(setup).cohort.roles) == {Role.TEST}
    assert "100% of the answers of a have neither a skill" in caplog.text


def pin(link, pins):
    for site, peers in pins.items():
        prints = [fingerprint(public_pem(link.keys[f"s0{peer}"])) for peer in peers]
        link.set_policy(f"s0{site}", f"peers = {prints}")


@pytest.mark.parametrize(
    ("pins", "faults"),
    [
        ({0: "12", 1: "02", 2: "01"}, {"s03": Fault.NOT_PINNED}),
        ({0: "12"}, {"s03": Fault.NOT_PINNED}),
        ({0: "1"}, {"s00": Fault.UNKNOWN_PEER}),
        ({3: ""}, {"s03": Fault.UNKNOWN_PEER}),
    ],
)
def test_pins_leave_out_as_few_sites_as_they_can_from_the_first_sum(tmp_path, pins, faults):
    link = number_link(tmp_path, 4)
    pin(link, pins)
    assert add_up(link, *prepared(link), quorum=3).faults == faults


@pytest.mark.parametrize("rule", ["min_sites = 4", 'models = ["tutor"]'])
def test_the_pins_of_a_site_that_sits_out_keep_nobody_else_out(tmp_path, rule):
    link = number_link(tmp_path, 4)
    run = prepared(link)
    pin(link, {0: "12"})
    link.set_policy("s00", f"{(tmp_path / 's00/policy.toml').read_text()}\n{rule}")
    assert add_up(link, *run, quorum=3).reports.keys() == {"s01", "s02", "s03"}


def test_a_sample_that_loses_a_reply_is_asked_again_and_not_widened(tmp_path):
    link = number_link(tmp_path, 5)
    remote, setup, progress = prepared(link, fraction=0.4)

    def second_unmasking_is_lost(site, kind, reply):
        return None if (kind, link.kinds.count("unmask")) == ("unmask", 2) else reply

    link.tamper = second_unmasking_is_lost
    with pytest.raises(NoQuorum):
        rounds.advance(setup, progress, remote)
    assert link.kinds.count("contribute") == 2


def test_pins_that_were_widened_since_the_last_sum_count_at_once(tmp_path):
    link = number_link(tmp_path, 4)
    pin(link, {0: "1", 1: "0"})
    run = prepared(link)
    assert add_up(link, *run).reports.keys() == {"s00", "s01"}
    pin(link, {0: "123", 1: "023"})
    assert len(add_up(link, *run, quorum=3, round=1).reports) == 4


def test_a_replay_has_the_same_members_and_gives_the_same_bits(schools):
    remote, setup, progress = prepared(schools)
    schools.offline = {"c"}
    first = rounds.advance(setup, progress, remote)
    schools.offline = set()
    schools.restart("a")
    again = rounds.advance(setup, progress, Remote(schools))
    np.testing.assert_array_equal(again.progress.weights, first.progress.weights)
    assert again.round.sites["c"].fault == Fault.ROUND_REPLAYED


def test_a_run_goes_on_without_a_sum_that_cannot_be_replayed(schools):
    remote, setup, start = prepared(schools)
    rounds.advance(setup, start, remote)
    rounds.finish(setup, start, remote)
    schools.offline, revealed = {"c"}, len(schools.sent("a", Revealed))

    skipped = rounds.advance(setup, start, remote)
    assert (skipped.progress.round, skipped.validation) == (1, None)
    np.testing.assert_array_equal(skipped.progress.weights, start.weights)
    assert rounds.advance(setup, start, remote, last=True).progress.closed
    assert rounds.finish(setup, start, remote).test is None
    assert len(schools.sent("a", Revealed)) == revealed

    after = rounds.advance(setup, skipped.progress, remote)
    assert after.validation is None  # The same scores, less c's, would have given c's away.
    assert (after.progress.weights != start.weights).any()
    assert rounds.advance(setup, after.progress, remote).validation.round == 2


def test_a_count_waits_for_its_members(schools):
    remote = Remote(schools)
    setup, _ = rounds.prepare("run-1", load_settings(model="recommender"), remote)
    first = rounds.count(setup, remote, Ledger())
    schools.offline = {"c"}
    with pytest.raises(SumLost, match="bring back c or start a new run"):
        rounds.count(setup, remote, Ledger())
    schools.offline = set()
    assert rounds.count(setup, remote, Ledger()).counts[0].tolist() == first.counts[0].tolist()


def test_counts_of_fewer_than_three_students_are_left_out(tmp_path):
    def school(seed, **students_by_skill):
        attempts = answers(20, seed=seed, each=1)
        skills = [skill for skill, count in students_by_skill.items() for _ in range(count)]
        attempts.frame["skills"] = (skills + ["common"] * 20)[:20]
        attempts.frame["skills"] = attempts.frame["skills"].astype("category")
        return attempts

    link = MemoryLink(tmp_path, {"a": school(0, two=1, three=1), "b": school(1, two=1, three=2)})
    _, setup, progress = prepared(link, model="recommender")
    table = rounds.selected_model(setup, progress).statistics["skill_answers"]
    found = {skill: table[row].tolist() for skill, row in setup.catalogue.skill_index.items()}
    assert found == {"common": [35, 35], "three": [3, 3], "two": [0, 0]}
