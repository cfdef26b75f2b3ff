"""Real processes are killed, frozen, delayed and given bad answers."""

import os
import random
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

from fedtutor.demo.federation import COORDINATOR
from fedtutor_client.connection.agent import live_site
from fedtutor_client.data.exports.writing import write
from fedtutor_client.privacy.gate import Gate
from fedtutor_common.errors import Fault
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.protocol.wire import ReplyEnvelope, SumPart
from fedtutor_server.jobs.history import ENDED
from tests.support.federation import (
    assert_same_models,
    child,
    made_lenient,
    queue,
    small_federation,
    until,
)
from tests.support.gated import answers
from tests.support.network import relay, scripted_site, wait_for

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with small_federation(tmp_path_factory.mktemp("federation")) as federation:
        yield federation


@pytest.fixture
def federation(running):
    """Whatever the last test did, everything is up and no run is under way."""
    for run in running.store.runs():
        running.store.update(run.id, stop_requested=run.phase not in ENDED)
    running.start(*{COORDINATOR, *running.sites} - running.processes.keys())
    running.wait_until_connected()
    running.wait_until(lambda: running.store.next_run() is None)
    return running


def took_part(federation, run):
    """In the latest round."""
    last = federation.store.rounds(run.id, after=run.round - 1)
    return {name for name, part in last[0].sites.items() if part.report} if last else set()


def test_rounds_go_on_without_a_frozen_site_wait_without_a_quorum_and_take_it_back(federation):
    run = queue(federation, rounds=1000, round_timeout_seconds=4)
    until(federation, run, lambda run: took_part(federation, run) == {"a", "b", "c"})
    frozen = psutil.Process(federation.processes["c"].pid)
    frozen.suspend()
    try:
        until(federation, run, lambda run: took_part(federation, run) == {"a", "b"})
        federation.kill("b")
        waiting = until(federation, run, lambda run: run.faults.keys() == {"b", "c"})
        assert waiting.phase == "waiting" and "b did not answer" in waiting.status
    finally:
        frozen.resume()
    until(federation, run, lambda run: took_part(federation, run) == {"a", "c"})
    federation.store.update(run, stop_requested=True)
    assert until(federation, run).delivered == ("a", "c")
    federation.start("b")
    federation.wait_until(lambda: "b" in federation.store.run(run).delivered)
    assert ModelFile.load(federation.sites["b"].folder / "model.safetensors").info.run == run


@contextmanager
def fourth_site(federation, alter=lambda reply: reply, **hello):
    """A real gate on a real connection, whose replies pass through `alter`."""
    home = federation.add(f"d{len(federation.membership.sites())}", answers(30, seed=9))
    made_lenient(federation)
    gate = Gate(live_site(home), folder=home.folder, key=home.key, coordinator="test")

    def handle(request):
        return alter(ReplyEnvelope.from_bytes(gate.handle(request))).to_bytes()

    try:
        with scripted_site(home.coordinator, home.key, home.folder, handle, **hello):
            yield home.name
    finally:
        federation.membership.revoke(home.name)
        del federation.sites[home.name]


def test_a_site_joins_in_the_middle_of_a_run_and_is_revoked_in_the_middle(federation):
    run = queue(federation, rounds=1000)
    until(federation, run, lambda run: run.round > 0)
    with fourth_site(federation) as late:
        until(federation, run, lambda run: late in took_part(federation, run))
        federation.membership.revoke(late)
        revoked_in = federation.store.run(run).round + 1
        until(federation, run, lambda run: run.round > revoked_in + 1)
    later = federation.store.rounds(run, after=revoked_in)
    assert not any(record.sites[late].report for record in later if late in record.sites)


def test_a_vector_of_the_wrong_shape_is_left_out(federation):
    def shortened(reply):
        if not isinstance(reply.body, SumPart):
            return reply
        return ReplyEnvelope(body=reply.body.model_copy(update={"vector": reply.body.vector[1:]}))

    with fourth_site(federation, shortened) as odd:
        run = until(federation, queue(federation, rounds=2))
    assert run.phase == "finished" and run.result.sites.keys() == {"a", "b", "c"}
    assert {r.sites[odd].fault for r in federation.store.rounds(run.id)} == {Fault.WRONG_SHAPE}


def test_a_site_on_another_version_is_left_out_and_named(federation):
    def newer(reply):
        return reply.model_copy(update={"protocol": "fedtutor/9.9"})

    with fourth_site(federation, newer, version="9.9.0") as odd:
        assert until(federation, queue(federation, rounds=1)).phase == "finished"
        needed = until(federation, queue(federation, min_sites=4))
        assert federation.membership.site(odd).version == "9.9.0"
    assert needed.phase == "failed" and f"{odd} runs another version" in needed.status


def test_an_update_that_is_not_finite_is_caught_at_the_sites(federation):
    run = until(federation, queue(federation, learning_rate=1e38, local_epochs=3))
    assert run.phase == "failed" and set(run.faults.values()) == {Fault.NOT_FINITE}
    assert np.isfinite(federation.store.checkpoint(run.id)[1].weights).all()


def test_the_next_run_reads_a_newer_export(federation):
    def skills():
        return federation.store.catalogue(until(federation, queue(federation, rounds=1)).id).skills

    assert "new" not in skills()
    newer = answers(30)
    newer.frame["skills"] = newer.frame["skills"].cat.rename_categories({"k0": "new"})
    write(newer, federation.sites["a"].config.data)
    assert "new" in skills()


@pytest.mark.timeout(1800)
def test_twenty_kills_change_nothing(federation):
    settings = {"rounds": 80, "min_sites": 3, "personalize": "fedala", "strategy": "fedadam"}
    calm = until(federation, queue(federation, **settings))
    round_seconds = min(record.seconds for record in federation.store.rounds(calm.id))

    rng = random.Random(7)
    victims = [
        *"abc" * 3,
        *["flower-superlink", "fedtutor-serverapp", COORDINATOR] * 3,
        "a",
        COORDINATOR,
    ]
    rng.shuffle(victims)
    shaken = queue(federation, **settings)
    for victim in victims:
        time.sleep(rng.uniform(0, 2 * round_seconds))
        if victim in federation.processes:
            federation.kill(victim)
            federation.start(victim)
        else:
            with suppress(psutil.NoSuchProcess):
                child(federation, victim).kill()
        before = federation.store.run(shaken)
        assert before.phase not in ENDED
        if rng.random() < 0.7:  # Otherwise the next kill falls into the recovery.
            until(federation, shaken, lambda run, before=before: run.round > before.round + 1)
        else:
            time.sleep(rng.uniform(0, 3))

    assert until(federation, shaken).result.test == calm.result.test
    assert_same_models(federation, calm.id, shaken)
    histories = [federation.store.validations(run) for run in (calm.id, shaken)]
    assert histories[0] == histories[1] and len(histories[0]) == 81


def test_a_run_finishes_with_200_ms_of_delay_each_way_to_each_site(federation):
    port = federation.server.config.port
    configs = [home.folder / "site.toml" for home in federation.sites.values()]

    def route(old, new):
        for path in configs:
            path.write_text(path.read_text().replace(f"port = {old}", f"port = {new}"))
        child(federation, "flower-superlink").kill()  # The sites dial again.

    with relay(port, delay=0.2) as far:
        route(port, far.port)
        try:
            run = until(federation, queue(federation, rounds=2, min_sites=3))
        finally:
            route(far.port, port)
    assert run.phase == "finished" and run.delivered == ("a", "b", "c")
    assert min(record.seconds for record in federation.store.rounds(run.id)) > 0.4


def test_a_full_disk_holds_the_run_up_and_harms_nothing(tmp_path):
    (tmp_path / "server").mkdir()
    mount = 'mount -t tmpfs -o size=16m none "$0/server" && exec "$@"'
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path]
    if subprocess.run(["env", *private, "true"], capture_output=True).returncode:
        pytest.skip("A small disk cannot be mounted here")
    script = [sys.executable, "-m", "tests.support.full_disk", tmp_path]
    subprocess.run([*private, *script], cwd=ROOT, check=True)


def test_nothing_outlives_a_parent_that_is_killed(tmp_path):
    script = (
        "import pathlib, sys, time; from tests.support.federation import small_federation\n"
        "with small_federation(pathlib.Path(sys.argv[1]), 'a'): print(flush=True); time.sleep(600)"
    )
    command = [sys.executable, "-c", script, tmp_path]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        family = psutil.Process(parent.pid).children(recursive=True)
        os.kill(parent.pid, signal.SIGKILL)
    assert len(family) == 4

    def gone(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    wait_for(lambda: all(map(gone, family)))
