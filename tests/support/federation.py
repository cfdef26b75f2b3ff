"""Runs on a real federation, small enough that the processes are nearly all of the cost."""

import numpy as np
import psutil

from fedtutor.demo.federation import COORDINATOR, LocalFederation
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.settings.loading import load_settings
from fedtutor_server.jobs.history import ENDED
from tests.support.gated import answers, lenient


def small_federation(folder, names="abc", **settings):
    data = {name: answers(30, seed=number) for number, name in enumerate(names)}
    return made_lenient(LocalFederation(folder, data, **settings))


def made_lenient(federation):
    for site in federation.sites.values():
        (site.folder / "policy.toml").write_text(lenient())
    return federation


def queue(federation, **changes):
    small = {"model": "dkt", "patience": 0, "personalize": "none", "tracing": {"hidden_size": 8}}
    return federation.store.queue(load_settings(**small | {"exact": True} | changes)).id


def until(federation, run_id, condition=lambda run: run.phase in ENDED, seconds=300):
    def reached():
        run = federation.store.run(run_id)
        assert condition(run) or run.phase not in ENDED, f"{run.phase}: {run.status}"
        return condition(run)

    federation.wait_until(reached, seconds)
    return federation.store.run(run_id)


def child(federation, name):
    """The coordinator's `flower-superlink` or `fedtutor-serverapp`, once there is one."""
    found = []

    def look():
        for process in psutil.Process(federation.processes[COORDINATOR].pid).children():
            try:
                found.extend([process] if name in process.cmdline() else [])
            except psutil.NoSuchProcess:
                continue
        return found

    federation.wait_until(look)
    return found[0]


def assert_same_models(federation, first, second):
    """At the coordinator, and with its own tensors at each site."""
    for folder in federation.server.folder, *(home.folder for home in federation.sites.values()):
        one, other = (
            ModelFile.load(folder / "models" / f"{r}.safetensors") for r in (first, second)
        )
        assert one.info.round == other.info.round
        np.testing.assert_equal(one.weights, other.weights)
