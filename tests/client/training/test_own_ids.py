import numpy as np
import pytest

from fedtutor.simulation.protected import Protected, arrivals_of
from fedtutor.simulation.training import train
from fedtutor_client.data.split import Split
from fedtutor_client.models.building import build, restore
from fedtutor_common.settings.loading import load_settings
from tests.support.coordinated import own_ids
from tests.support.gated import answers


@pytest.mark.parametrize(
    ("model", "table"), [("dkt", "output.skills"), ("recommender", "skills.weight")]
)
def test_a_school_trains_and_keeps_rows_for_its_own_skills(model, table):
    data = {name: answers(40, seed=ord(name)) for name in "abc"}
    data["c"] = own_ids(data["c"])
    limits = {"min_student_answers": 1, "min_skill_answers": 1}
    settings = load_settings(model=model, rounds=2, recommender=limits)
    backend = Protected(data, Split(), arrivals_of(data, seed=0))
    shared, own = train(backend, settings).model, backend.sites["c"].store.model
    assert list(shared.info.catalogue.skills) == ["k0", "k1", "k2", "k3"]
    assert list(own.info.catalogue.skills)[4:] == ["own-k0", "own-k1", "own-k2", "own-k3"]

    rows, untrained = restore(own).arrays()[table], build(settings, own.info.catalogue).arrays()
    np.testing.assert_equal(rows[:5], shared.weights[table])
    assert (rows[5:] != untrained[table][5:]).any(1).all()
    if model == "recommender":
        exact = data["c"].frame["skills"].value_counts().sort_index()
        np.testing.assert_equal(own.statistics["skill_answers"][5:, 1], exact.to_numpy())
