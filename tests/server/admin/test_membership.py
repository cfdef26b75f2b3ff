import time

import pytest

from fedtutor_common.errors import InputError
from fedtutor_common.protocol.transport import fingerprint, new_key, public_pem
from fedtutor_server.admin.membership import MemberStore


def key():
    return public_pem(new_key())


@pytest.fixture
def members(tmp_path):
    return MemberStore(tmp_path)


def test_a_site_takes_part_only_between_approval_and_revocation(members):
    once, own = key(), key()
    members.invite("St Mary's", once)
    with pytest.raises(InputError, match="has not run `fedtutor site join`"):
        members.approve("St Mary's")
    assert members.enrol(once, own) and members.approved() == []
    assert members.approve("st mary's").fingerprint == fingerprint(own)
    assert members.approved() == ["St Mary's"]
    members.revoke("St Mary's")
    assert members.approved() == []
    with pytest.raises(InputError, match="invite it afresh"):
        members.approve("St Mary's")


def test_an_invitation_works_once_and_a_newer_one_replaces_it(members):
    old, new = key(), key()
    members.invite("north", old)
    members.invite("north", new)
    assert [members.enrol(once, key()) for once in (old, new, new)] == [False, True, False]
    with pytest.raises(InputError, match="already joined"):
        members.invite("North", key())


def test_no_key_is_admitted_twice(members):
    first, second, third, own = key(), key(), key(), key()
    members.invite("north", first)
    members.enrol(first, own)
    members.invite("south", second)
    assert not any(members.enrol(second, used) for used in (own, first, second))
    members.revoke("north")
    members.invite("north", third)
    assert not members.enrol(third, own)


def test_approval_can_insist_on_a_fingerprint(members):
    once, own = key(), key()
    members.invite("north", once)
    members.enrol(once, own)
    with pytest.raises(InputError, match="not the one given"):
        members.approve("north", expected_fingerprint=fingerprint(key()))
    assert (
        members.approve("north", expected_fingerprint=fingerprint(own).upper()).state == "approved"
    )


@pytest.mark.parametrize("name", ["", "../up", "a\nb", "north\n", "\x1b[31m", "x" * 64])
def test_a_name_that_is_not_plain_text_is_refused(members, name):
    with pytest.raises(InputError, match="cannot name a site"):
        members.invite(name, key())


def test_nobody_is_online_once_the_coordinator_has_stopped_looking(members, monkeypatch):
    members.admit("north", key())
    members.record_presence(["north"])
    assert members.site("north").online
    later = time.time() + 60
    monkeypatch.setattr(time, "time", lambda: later)
    assert not members.site("north").online and members.site("north").last_seen
