"""Acting over HTTP and by command: who may, what is refused, and what is recorded."""

import json
from contextlib import closing

import httpx
import pytest
from typer.testing import CliRunner

from fedtutor import cli
from fedtutor_common.errors import InputError
from fedtutor_server import monitoring
from fedtutor_server.admin.act_log import ActLog
from fedtutor_server.admin.folder import ServerHome
from tests.support.recorded import Recorded


@pytest.fixture
def recorded(tmp_path):
    """Run 1 is the current model, run 2 is in training, and `new` awaits approval."""
    ServerHome.create(tmp_path / "server", "localhost", 9092)
    recorded = Recorded(tmp_path / "server")
    recorded.join("new")
    recorded.finish(recorded.start())
    recorded.start()
    return recorded


@pytest.fixture
def post(recorded):
    acting = monitoring.tokens(recorded.folder).acting
    with monitoring.serving(recorded.folder, port=0) as link, httpx.Client(trust_env=False) as web:

        def post(act, form, token=acting, **headers):
            headers["Authorization"] = f"Bearer {token}"
            return web.post(f"{link.partition('?')[0]}api/acts/{act}", json=form, headers=headers)

        yield post


def every_act(recorded):
    return {
        "invite": {"name": "St Mary's"},
        "approve": {"name": "new", "fingerprint": recorded.membership.site("new").fingerprint},
        "revoke": {"name": "west"},
        "stop": {"run": "2"},
        "start": {"start_from": "1", "rounds": "3", "curriculum": "[skills.add]"},
        "schedule": {"every": "sunday", "at": "02:00"},
        "unschedule": {},
        "withdraw": {"run": "1"},
        "sync": {},
    }


def state(recorded):
    with closing(ActLog(recorded.folder)) as acts:
        store = recorded.store
        return recorded.membership.sites(), store.runs(), store.schedule(), acts.latest()


def command(recorded, *words):
    arguments = [*map(str, words), "--dir", str(recorded.folder)]
    return CliRunner().invoke(cli.build(), arguments, catch_exceptions=False).output


def test_each_act_is_done_and_recorded(recorded, post):
    replies = {act: post(act, form).json() for act, form in every_act(recorded).items()}
    assert replies["invite"]["file"] == "St-Mary-s.invitation"
    assert json.loads(replies["invite"]["content"])["name"] == "St Mary's"
    assert recorded.membership.approved() == ["new", "north", "south"]
    first, second, third = recorded.store.runs()
    assert first.withdrawn and second.stop_requested
    assert (third.start_from, third.settings.rounds) == (first.id, 3)
    assert list(third.curriculum.skills) == ["add"]

    command(recorded, "server", "revoke", "south")
    *by_page, by_command = json.loads(command(recorded, "server", "acts", "--json"))["acts"]
    assert [act["act"] for act in by_page] == [a.removeprefix("un") for a in replies]
    assert {act["by"] for act in by_page} == {"dashboard, from 127.0.0.1"}
    assert by_page[5]["what"] == "Scheduled `tutor` every week on Sunday at 02:00."
    assert by_command["by"].startswith("command, as ") and by_command["what"] == "Revoked south."


def test_no_other_token_and_no_other_sites_page_can_act(recorded, post):
    tokens, before = monitoring.tokens(recorded.folder), state(recorded)
    for act, form in every_act(recorded).items():
        refusals = [
            post(act, form, tokens.dashboard),
            post(act, form, tokens.metrics),
            post(act, form, "guess"),
            post(act, form, Origin="http://127.0.0.1:1"),
            post(act, form, **{"Sec-Fetch-Site": "same-site"}),
        ]
        assert [reply.status_code for reply in refusals] == [403, 401, 401, 403, 403]
    assert state(recorded) == before


def test_bad_input_is_explained_and_changes_nothing(recorded, post):
    before = state(recorded)
    for act, form, cause in [
        ("approve", {"name": "new", "fingerprint": "0123"}, "not the one given"),
        ("approve", {"name": "new", "fingerprint": " "}, "fingerprint"),
        ("approve", {"name": "new"}, "fingerprint"),
        ("invite", {"name": "<b>"}, "cannot name a site"),
        ("invite", {"name": "north"}, "already joined"),
        ("revoke", {"name": "nobody"}, "no site 'nobody'"),
        ("start", {"model": "oracle"}, "oracle"),
        ("start", {"rounds": 0}, "rounds"),
        ("start", {"curriculum": "[skills"}, "not TOML"),
        ("stop", {"run": "1"}, "already ended"),
        ("schedule", {"every": "blue moon"}, "give a weekday"),
        ("withdraw", {"run": "2"}, "has not ended"),
        ("withdraw", {}, "run"),
    ]:
        reply = post(act, form)
        assert reply.status_code in (400, 422) and cause in reply.json()["detail"]
    assert state(recorded) == before


def test_a_restore_keeps_the_acts_since_the_backup(recorded, tmp_path):
    command(recorded, "server", "approve", "new")
    command(recorded, "server", "backup", tmp_path / "backup.zip")
    command(recorded, "server", "revoke", "new")
    recorded.store.close()
    recorded.membership.close()
    command(recorded, "server", "restore", tmp_path / "backup.zip")
    approval, revocation = command(recorded, "server", "acts").splitlines()
    assert "fingerprint was not checked" in approval and "Revoked new." in revocation


def test_the_sync_command_lists_sets_the_clock_and_withdraws(recorded):
    def sync(*words):
        return command(recorded, "run", "sync", *words)

    recorded.add_sync(0)
    assert "less error with the federation" in sync("--list")
    assert sync("--at", "03:30") == "Schools sync every day at 03:30.\n"
    assert json.loads(sync("--every", "2h", "--json"))["timetable"] == "every 2 hours"
    assert sync("--off") == "Schools sync only when asked.\n"
    assert json.loads(sync("--withdraw", "1", "--json"))["gain"] is None
    for words, cause in ("--withdraw 9", "no sync 9"), ("--off --list", "only one of"):
        with pytest.raises(InputError, match=cause):
            sync(*words.split())
