"""What is particular to `elo`, `bkt` and `simplekt`. The model suite covers the rest."""

import numpy as np
import pandas as pd
import pytest
import torch

from fedtutor.simulation.training import in_process, train
from fedtutor_client.data import generate
from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.records import NONE, encode, site_catalogue
from fedtutor_client.data.split import Role, Split
from fedtutor_client.data.table import Attempts, typed
from fedtutor_client.models.building import build, restore
from fedtutor_client.models.sequences import TRAINING_WINDOW_STEPS, skills_at
from fedtutor_common.settings.loading import load_settings


def prepared(name, columns, **settings):
    """An untrained model, the records, and one batch of them all."""
    attempts = Attempts(typed(pd.DataFrame(columns)))
    model = build(load_settings(model=name, **settings), site_catalogue(attempts, "site")).eval()
    records = encode(attempts, model.catalogue, "site")
    cohort = Cohort(records, Split(fixed=dict.fromkeys(records.students, Role.TEST)))
    (batch,) = model.examples(cohort).batches(Role.TEST)
    return model, records, batch


def random_answers(students, each):
    rng, count = np.random.default_rng(0), students * each
    return {
        "student": np.repeat(np.arange(students), each).astype(str),
        "skills": rng.choice(["x", "y", "x\x1fy", "z"], count),
        "correct": rng.random(count) < 0.6,
    }


def test_elo_on_a_case_worked_by_hand():
    answers = {"student": "a", "skills": ["x", "x", "y"], "correct": [True, False, True]}
    model, _, batch = prepared("elo", answers)
    model.ease["overall"].data.zero_()
    # The first answer is half a surprise. The second had a chance of 0.5866, and moves 1.06 less.
    expected = [0.5 * (0.4 + 0.3), 0.5 * 0.4 - 0.5866 * 0.4 / 1.06]
    assert model(batch).tolist() == pytest.approx(expected, abs=1e-4)


def test_bkt_and_its_gradient_agree_with_a_plain_loop():
    model, records, batch = prepared("bkt", random_answers(3, 12), bkt={"forgets": True})
    own = model.log_odds["skills"]
    own.data.normal_(std=0.5, generator=torch.Generator().manual_seed(0))
    rates, known, chances = model.rates(), {}, []
    for student, skills, correct in zip(
        records.student, skills_at(records.questions), records.correct, strict=True
    ):
        rights = []
        for skill in skills[skills != NONE]:
            prior, learn, guess, slip, forget = rates[skill]
            knows = known.get((student, skill), prior)
            rights.append(right := knows * (1 - slip) + (1 - knows) * guess)
            knew = knows * (1 - slip) / right if correct else knows * slip / (1 - right)
            known[student, skill] = knew * (1 - forget) + (1 - knew) * learn
        chances.append(sum(rights) / len(rights))
    expected = torch.nn.functional.binary_cross_entropy(
        torch.stack(chances)[batch.rows], batch.labels
    )
    found = model.loss(batch)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, own)[0] for each in (found, expected)))


def test_simplekt_slides_its_window_along_a_long_history():
    model, records, batch = prepared("simplekt", random_answers(1, 2 * TRAINING_WINDOW_STEPS + 30))
    together = model(batch).sigmoid().tolist()
    for row in TRAINING_WINDOW_STEPS, TRAINING_WINDOW_STEPS + 1, 2 * TRAINING_WINDOW_STEPS + 20:
        state = model.observe(None, records.take(np.arange(row)))
        chance = model.chances(state, records.questions.take(slice(row, row + 1)))
        assert state.shape[1] == TRAINING_WINDOW_STEPS
        assert chance == pytest.approx([together[row - 1]], abs=1e-5)


@pytest.mark.slow
def test_federated_bkt_recovers_the_rates_that_made_the_answers():
    rng, (prior, learn, guess, slip), sites = np.random.default_rng(0), (0.3, 0.2, 0.15, 0.08), {}
    for site in "abc":
        learned = rng.random((600, 12)) < [prior, *[learn] * 11]
        right = rng.random(learned.shape) < np.where(learned.cumsum(1) > 0, 1 - slip, guess)
        columns = {"student": np.arange(600).repeat(12).astype(str), "correct": right.ravel()}
        sites[site] = Attempts(typed(pd.DataFrame(columns).assign(skills="x")))
    model = restore(train(in_process(sites), load_settings(model="bkt")).model)
    assert model.rates()[1].tolist() == pytest.approx([prior, learn, guess, slip, 0], abs=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["elo", "bkt", "simplekt"])
def test_a_federation_of_each_learns(name):
    sites = generate.schools(3, students=120).sites
    assert train(in_process(sites), load_settings(model=name, rounds=8)).result.test.auc > 0.62
