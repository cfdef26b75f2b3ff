"""A run `--from` another has new skills and problems, which move the old ones' rows."""

import numpy as np
import pytest
import torch

from fedtutor_client.data.records import look_up
from fedtutor_client.models.building import build
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.settings.loading import load_settings


def catalogue(skills, problems):
    return Catalogue(skills={s: {} for s in skills}, problems=dict.fromkeys(problems, ()))


def trained(model, known, **options):
    made = build(load_settings(model=model, **options), known).eval()
    for weights in made.parameters():
        weights.data += torch.randn(weights.shape, generator=torch.Generator().manual_seed(0))
    return made


def test_every_known_skill_keeps_its_chance_and_a_new_one_is_untrained():
    earlier, later = trained("dkt", catalogue("bdx", "")), catalogue("abcd", "")
    model = build(earlier.settings, later).eval()
    untrained, carried = model.arrays(), model.carried_over(earlier)
    model.load_arrays(carried)
    asked = [(None, ["b"]), (None, ["d"]), (None, ["unknown"])]
    before, after = (
        m.tracker().chances([""], look_up(asked, m.catalogue), np.zeros(1))
        for m in (earlier, model)
    )
    np.testing.assert_allclose(after, before)
    answers = carried["answers.weight"]  # Two rows for each skill, from 1.
    np.testing.assert_equal(answers[[4, 5, 8, 9]], earlier.arrays()["answers.weight"][2:6])
    np.testing.assert_equal(answers[2:4], untrained["answers.weight"][2:4])


@pytest.mark.parametrize("model", ["tutor", "recommender"])
def test_a_model_is_carried_to_a_larger_catalogue(model):
    old = [f"m{number:03}" for number in range(100)]
    earlier = trained(model, catalogue("b", old))
    later = catalogue("ab", [f"a{number:03}" for number in range(96)] + old)
    before, carried = earlier.arrays(), build(earlier.settings, later).carried_over(earlier)
    np.testing.assert_equal(carried["skills.weight"][2], before["skills.weight"][1])
    if "chapters.weight" in before:
        np.testing.assert_equal(carried["chapters.weight"][3:], before["chapters.weight"][1:])


def test_a_model_of_another_size_is_not_carried():
    earlier = trained("dkt", catalogue("a", ""), tracing={"hidden_size": 4})
    assert build(load_settings(model="dkt"), earlier.catalogue).carried_over(earlier) is None
