"""A model's version rises while the coordinator holds runs and models of the version before."""

from dataclasses import replace

import numpy as np
import pytest

from fedtutor_client.models.dkt import Dkt
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.settings.builtin.tracing import DKT
from fedtutor_common.settings.plugins import MODELS
from fedtutor_server.jobs import control, runner
from tests.support.coordinated import Coordinator
from tests.support.gated import MemoryLink, answers

pytestmark = pytest.mark.slow


class Second(Dkt):
    """Its output is negated, so weights that are not upgraded predict the opposite."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.output.register_forward_hook(lambda _, __, logits: -logits)

    @classmethod
    def upgraded(cls, stored):
        settings = stored.info.settings.changed(model_version=2)
        weights = {n: -w if n.startswith("output.") else w for n, w in stored.weights.items()}
        return replace(
            stored, info=stored.info.model_copy(update={"settings": settings}), weights=weights
        )


@pytest.fixture
def hub(tmp_path, monkeypatch):
    def install(version, implementation):
        defaults = DKT.defaults | {
            "rounds": 3,
            "learning_rate": 0.03,
            "tracing": {"hidden_size": 4},
        }
        spec = replace(
            DKT, name="mine", version=version, implementation=implementation, defaults=defaults
        )
        monkeypatch.setitem(MODELS._loaded, "mine", spec)

    def upgrade(implementation=Second):
        install(2, implementation)
        for site in hub.link.members():
            hub.link.restart(site)
        hub.restart()

    monkeypatch.setattr(runner, "WAIT_FOR_ABSENT_SECONDS", 0)
    install(1, Dkt)
    data = {name: answers(40, seed=seed) for seed, name in enumerate("abc")}
    hub = Coordinator(MemoryLink(tmp_path, data, policy='models = ["mine"]'), model="mine")
    hub.upgrade = upgrade
    return hub


def test_an_interrupted_run_hands_its_best_model_to_a_successor_and_a_queued_run_goes_on(hub):
    interrupted, queued = hub.queue(rounds=9, min_sites=3), hub.queue(seed=7)
    best = hub.until(interrupted, lambda run: run.best_round == 2).best_round
    hub.upgrade()
    ended = hub.until(interrupted)
    assert ended.phase == "stopped" and "Run 3 takes over" in ended.status
    assert (hub.until(queued).phase, hub.store.run(queued).settings.seed) == ("finished", 7)
    successor = hub.until(hub.store.find("3").id)
    assert (successor.phase, successor.settings.min_sites) == ("finished", 3)
    assert (successor.settings.model_version, successor.carried.weights) == (2, True)
    start, then = hub.store.validations(successor.id)[0], hub.store.validations(interrupted)[best]
    assert start.metrics.log_loss == pytest.approx(then.metrics.log_loss)


def test_an_older_model_is_delivered_compared_with_and_withdrawn_to(hub):
    hub.link.offline = {"c"}
    first = hub.train()
    hub.link.offline = set()
    hub.upgrade()
    hub.runner.work()
    assert hub.in_use() == dict.fromkeys("abc", "1")
    kept = ModelFile.load(hub.link.folder / "c" / "model.safetensors")
    np.testing.assert_equal(kept.weights["output.bias"], -hub.weights(first.id)["output.bias"])
    second = hub.train("1")
    assert second.verdict.new.log_loss < second.verdict.earlier.log_loss < np.log(2)
    assert second.taken_by == ("a", "b", "c")
    control.withdraw(hub.store)
    hub.runner.work()
    assert hub.in_use() == dict.fromkeys("abc", "1")


def test_a_version_that_cannot_read_the_one_before_trains_afresh_on_its_timetable(hub):
    hub.train()
    control.schedule(hub.store, "week")
    hub.link.data["a"] = answers(41)
    hub.upgrade(Dkt)
    hub.runner.work()
    run = hub.until(hub.store.next_run().id)
    assert (run.carried.weights, run.verdict.outcome) == (False, "untested")
    assert hub.in_use() == dict.fromkeys("abc", "2")
