"""Which kept model is in use, with a judge that says what the test tells it to."""

import numpy as np
import pytest

from fedtutor_client.training.school_models import SchoolModels
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.modelfile import ModelFile, ModelInfo
from fedtutor_common.protocol.run_names import new_run_id
from fedtutor_common.settings.loading import load_settings


def run_id(number):
    return new_run_id(number, 1_800_000_000 + number)


def model_of(run):
    info = ModelInfo(run=run, round=1, settings=load_settings(), catalogue=Catalogue(), site="a")
    return ModelFile(info, {"w": np.zeros(1)})


def offer(folder, number, *, good=True, **options):
    models = SchoolModels(folder)
    models.receive(model_of(run_id(number)))
    return models.judge(run_id(number), lambda *_: (good, "As told."), **options).state


def in_use(folder):
    path = folder / "model.safetensors"
    return ModelFile.load(path).info.name if path.exists() else None


def test_only_a_good_candidate_replaces_the_model_in_use(tmp_path):
    SchoolModels(tmp_path).receive(model_of(run_id(1)))
    assert in_use(tmp_path) is None
    assert (offer(tmp_path, 1), offer(tmp_path, 2, good=False)) == ("in use", "held back")
    assert offer(tmp_path, 3, by_hand=True) == "awaiting promotion"
    assert (offer(tmp_path, 2), in_use(tmp_path)) == ("held back", "1")
    assert SchoolModels(tmp_path).promote().name == in_use(tmp_path) == "3"
    assert SchoolModels(tmp_path).promote("2").name == in_use(tmp_path) == "2"
    with pytest.raises(InputError, match="no model of run 9"):
        SchoolModels(tmp_path).promote("9")


def test_rolling_back_retraces_the_promotions_and_lasts(tmp_path):
    for number in 1, 2, 3, 4:
        offer(tmp_path, number, good=number != 3)
    assert [SchoolModels(tmp_path).roll_back().name for _ in range(2)] == ["2", "1"]
    assert (offer(tmp_path, 4), in_use(tmp_path)) == ("rolled back", "1")
    with pytest.raises(InputError, match="no earlier model"):
        SchoolModels(tmp_path).roll_back()


def test_a_withdrawal_goes_back_past_every_withdrawn_model_once(tmp_path):
    models = SchoolModels(tmp_path)
    for number in 1, 2, 3:
        offer(tmp_path, number)
    models.withdraw([run_id(2), run_id(3)])
    assert in_use(tmp_path) == "1"
    models.promote("3")
    models.withdraw([run_id(2), run_id(3)])
    assert in_use(tmp_path) == "3"
    models.roll_back()
    models.withdraw([run_id(1)])
    assert in_use(tmp_path) is None


def test_few_models_are_kept_but_those_of_an_earlier_release_all_stay(tmp_path):
    earlier = [f"2026010{day}-000000-aaaa" for day in range(1, 6)]
    for run in earlier:
        model_of(run).save(tmp_path / "models" / f"{run}.safetensors")
    model_of(earlier[-1]).save(tmp_path / "model.safetensors")
    assert SchoolModels(tmp_path).roll_back().name == earlier[-2]
    for number in range(1, 21):
        offer(tmp_path, number, good=number <= 10)
    names = [each.name for each in SchoolModels(tmp_path).kept()]
    assert names == [*earlier, "7", "8", "9", "10", "18", "19", "20"]
    assert len(list(tmp_path.glob("models/*"))) == len(names)
