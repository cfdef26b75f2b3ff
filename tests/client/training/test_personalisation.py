import numpy as np
import pytest
import torch
from torch import nn

from fedtutor.simulation.in_process import InProcess
from fedtutor.simulation.training import in_process, train
from fedtutor.testing.course import semesters
from fedtutor_client.data.split import Role
from fedtutor_client.models.building import build
from fedtutor_client.models.contract import Examples, Model
from fedtutor_client.training import personalisation
from fedtutor_client.training.personalisation import adapt
from fedtutor_client.training.site import Site
from fedtutor_client.training.store import SiteStore
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.settings.plugins import MODELS
from tests.support.small_course import quick_settings


class Line(Model):
    """Its loss is (lower * output . x)^2 / 2."""

    layers = ("output", "lower")
    examples = observe = chances = None

    def __init__(self, **changes):
        super().__init__(
            quick_settings("dkt", **{"personalize": "fedala"} | changes), Catalogue(), ()
        )
        self.lower, self.output = nn.Linear(1, 1, bias=False), nn.Linear(3, 1, bias=False)
        self.load_arrays({"lower.weight": np.ones((1, 1)), "output.weight": np.array([[3, 0, 4]])})

    def forward(self, batch):
        return self.lower(self.output(batch))[0]

    def loss(self, batch):
        return self(batch) ** 2 / 2


class OneBatch(Examples):
    size = None

    def __init__(self, students=10):
        self.everyone, self.samples = np.arange(students), []

    def students(self, role):
        return self.everyone

    def batches(self, role, *, rng=None, students=None):
        self.samples.append((role, students))
        yield torch.tensor([1.0, 1.0, -1.0])


OWN = {"output.weight": np.array([[1, 2, -6]], np.float32)}
HALF = {"fedala/output.weight": np.full((1, 3), 0.5, np.float32)}


def test_a_fedala_step_by_hand():
    # L = (1, 2, -6), G = (3, 0, 4) and W = 0.5 give T = (2, 1, -1). With x = (1, 1, -1), T . x = 4,
    # so dLoss/dT = (4, 4, -4). W - 0.02 * dLoss/dT * (G - L) = (0.34, 0.66, 1.3), which is clipped.
    model = Line(fedala_rate=0.02)
    blend = adapt(model, OneBatch(), OWN | HALF, np.random.default_rng(0))
    assert blend["fedala/output.weight"][0] == pytest.approx([0.34, 0.66, 1])
    assert model.output.weight[0].tolist() == pytest.approx([1.68, 0.68, 4])
    assert model.lower.weight.item() == 1
    assert (HALF["fedala/output.weight"] == 0.5).all(), "a round played again needs the old state"


def test_a_large_step_stays_between_the_two_models():
    blend = adapt(Line(fedala_rate=100), OneBatch(), OWN | HALF, np.random.default_rng(0))
    assert blend["fedala/output.weight"].tolist() == [[0, 1, 1]]


@pytest.mark.parametrize(
    ("kept", "rate", "passes"),
    [
        ({}, 0.01, 0),
        (OWN, 0, personalisation.SETTLED_PASSES + 1),
        (OWN, 100, personalisation.MAX_PASSES),  # It jumps from side to side for ever.
        (OWN | HALF, 0.01, 1),
    ],
)
def test_fedala_skips_the_first_round_settles_in_the_second_and_then_makes_one_pass(
    kept, rate, passes
):
    examples = OneBatch()
    adapt(Line(fedala_rate=rate), examples, kept, np.random.default_rng(0))
    assert len(examples.samples) == passes


@pytest.mark.parametrize(("share", "students"), [(0.05, 1), (0.7, 7), (0.8, 8), (1, 10)])
def test_fedala_learns_on_a_share_of_the_training_students(share, students):
    examples = OneBatch()
    adapt(Line(fedala_share=share), examples, OWN | HALF, np.random.default_rng(0))
    [(role, sample)] = examples.samples
    assert (role, len(set(sample))) == (Role.TRAIN, students)


def test_fedper_keeps_the_top_layers_and_takes_the_rest():
    model = Line(personalize="fedper")
    assert personalisation.local_tensor_names(model) == ["output.weight"]
    assert adapt(model, OneBatch(), OWN, np.random.default_rng(0)) == {}
    assert (model.output.weight.tolist(), model.lower.weight.item()) == ([[1, 2, -6]], 1)


@pytest.mark.parametrize(("layers", "modules"), [(1, {"output"}), (2, {"output", "lstm"})])
def test_layers_are_counted_by_name(layers, modules):
    settings = quick_settings("code-dkt", personalize="fedala", personal_layers=layers)
    kept = personalisation.local_tensor_names(build(settings, Catalogue()))
    assert {name.split(".")[0] for name in kept} == modules


@pytest.mark.parametrize("name", ["dkt", "recommender"])
def test_fedala_with_a_zero_step_is_fedavg(name):
    def run(**changes):
        settings = quick_settings(name, rounds=3, strategy="fedavg", personal_layers=2, **changes)
        return train(in_process(semesters()), settings)

    plain, still = run(), run(personalize="fedala", fedala_rate=0)
    np.testing.assert_equal(still.model.weights, plain.model.weights)
    assert still.validations == plain.validations
    assert still.result.test == plain.result.test
    assert run(personalize="fedala", fedala_rate=100).validations != plain.validations


@pytest.mark.slow
@pytest.mark.parametrize("personalize", ["fedala", "fedper"])
def test_a_site_that_restarts_after_every_round_ends_with_the_same_model(personalize, tmp_path):
    settings = quick_settings("dkt", rounds=4, personalize=personalize, fedala_rate=100)

    def run(folder, *, restarts, forgets=False):
        def sites():
            return {
                name: Site(name, lambda data=data: data, store=SiteStore(folder / name))
                for name, data in semesters().items()
            }

        def restart(step):
            for state in folder.glob("*/state/*/*") if forgets else ():
                state.unlink()
            backend.sites = sites()

        backend = InProcess(sites().values())
        train(backend, settings, watch=restart if restarts else None)
        return backend.sites["semester-1"].store.model.weights["output.weight"]

    steady = run(tmp_path / "steady", restarts=False)
    assert np.array_equal(run(tmp_path / "restarted", restarts=True), steady)
    assert not np.array_equal(run(tmp_path / "forgetful", restarts=True, forgets=True), steady)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS.built_in)
@pytest.mark.parametrize("personalize", ["fedala", "fedper", "finetune"])
def test_each_site_keeps_and_is_scored_with_a_model_of_its_own(name, personalize):
    backend = in_process(semesters())
    run = train(backend, quick_settings(name, personalize=personalize, fedala_rate=100))
    top = list(backend.sites["semester-1"].trainer.model.top_parameters(1))
    kept = [site.store.model.weights for site in backend.sites.values()]
    assert any(not np.array_equal(kept[0][tensor], kept[1][tensor]) for tensor in top)
    for site_name, site in backend.sites.items():
        np.testing.assert_equal(site.trainer.model.arrays(), site.store.model.weights)
        assert run.result.sites[site_name].personalised
