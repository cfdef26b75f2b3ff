"""What every model in the registry must do."""

import re
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch

from fedtutor.simulation import in_process, train
from fedtutor_client import models
from fedtutor_client.models.contract import Cohort
from fedtutor_client.records import declare, encode
from fedtutor_client.split import Role, Split
from fedtutor_client.training import predict
from fedtutor_common.modelfile import ModelFile
from fedtutor_common.settings import MODEL_DEFAULTS
from tests.support.small_course import edited, quick_settings, semesters

SITE = "semester-1"
ROUNDING = 2e-6

every_model = pytest.mark.parametrize("name", models.REGISTRY)
# `recommender` predicts held-out (student, skill) pairs, which have no order.
every_tracer = pytest.mark.parametrize("name", [n for n in models.REGISTRY if n != "recommender"])


@cache
def trained(name):
    """The site's learner, with noise on its weights so that no input can hide behind a zero."""
    backend = in_process(semesters())
    train(backend, quick_settings(name))
    learner = backend.sites[SITE].learner
    noise = torch.Generator().manual_seed(0)
    for weights in learner.model.parameters():
        weights.data += 0.1 * torch.randn(weights.shape, generator=noise).to(weights.device)
    return learner


def attempts():
    return semesters()[SITE]


def places():
    """Each attempt's place in its student's history."""
    return attempts().frame.groupby("student").cumcount().to_numpy()


def examples_of(model, data):
    """Every student is new to the statistics, and held out."""
    records = encode(data, model.catalogue, SITE)
    split = Split(folds=2, fixed=dict.fromkeys(records.students, Role.TEST))
    return model.examples(Cohort(records, split, (False,) * len(model.count_layouts())))


def scored(model, data):
    """Chances, indexed by answer id."""
    made = predict(model, examples_of(model, data), Role.TEST)
    assert len(made.rows)
    return pd.Series(made.chances, data.frame["answer"].to_numpy()[made.rows]).sort_index(
        kind="stable"
    )


def assert_same(found, expected):
    assert len(expected)
    np.testing.assert_allclose(found[expected.index.unique()], expected, atol=ROUNDING)


def with_other_results(data, rows):
    return edited(
        data,
        rows,
        correct=lambda correct: ~correct,
        score=lambda score: 1 - score,
        compiled=lambda compiled: ~compiled,
        code="int f() { while (true) { x = x * 7; } }",
    )


def test_every_model_has_defaults():
    assert models.REGISTRY.keys() == MODEL_DEFAULTS.keys()


@every_tracer
def test_every_answer_but_a_students_first_is_predicted(name):
    answers = attempts().frame["answer"][places() > 0]
    assert sorted(scored(trained(name).model, attempts()).index) == sorted(answers)


@every_tracer
@pytest.mark.parametrize("place", [1, 9])
def test_an_attempts_own_result_and_later_attempts_never_move_its_prediction(name, place):
    model, frame = trained(name).model, attempts().frame
    changed = with_other_results(attempts(), places() >= place)
    changed = edited(
        changed,
        places() > place,
        problem=frame["problem"][0],
        skills=frame["skills"][0],
        time=lambda time: time + 1e6,
    )
    before, after = scored(model, attempts()), scored(model, changed)
    earlier = before.index.isin(frame["answer"][places() <= place])
    assert_same(after, before[earlier])
    assert np.abs(after - before)[~earlier].mean() > 100 * ROUNDING


@every_tracer
def test_appending_attempts_never_moves_an_earlier_prediction(name):
    model = trained(name).model
    uneven = places() <= attempts().frame["student"].cat.codes.to_numpy() % 15
    assert_same(scored(model, attempts()), scored(model, attempts().where(uneven)))


@every_tracer
def test_test_students_shape_neither_statistics_nor_weights(name):
    changed = {
        site: with_other_results(data, Split().by_hash(data.frame["student"]) == Role.TEST)
        for site, data in semesters().items()
    }
    first, second = (train(in_process(d), quick_settings(name)) for d in (semesters(), changed))
    assert first.result.test != second.result.test
    np.testing.assert_equal(second.model.statistics, first.model.statistics)
    for tensor, weights in first.model.weights.items():
        np.testing.assert_allclose(second.model.weights[tensor], weights, atol=1e-5)


def test_the_answers_in_recommenders_test_pairs_move_no_prediction():
    data = replace(attempts(), frame=attempts().frame.drop(columns="skills"))
    pairs = data.frame["student"].astype(str) + "\n" + data.frame["problem"].astype(str)
    made = []
    for site in data, with_other_results(data, Split().by_hash(pairs) == Role.TEST):
        backend = in_process({SITE: site})
        train(backend, quick_settings("recommender"))
        made.append(backend.sites[SITE].learner.predict(Role.TEST))
    assert (made[0].labels != made[1].labels).any()
    np.testing.assert_allclose(made[1].chances, made[0].chances, atol=ROUNDING)


@every_model
def test_batching_and_padding_change_nothing(name):
    model, student = trained(name).model, attempts().frame["student"].cat.codes.to_numpy()
    uneven = places() <= 4 + student % 15
    together = scored(model, attempts().where(uneven))
    for alone in 3, 8, 14:
        assert_same(together, scored(model, attempts().where(uneven & (student == alone))))


@every_model
def test_an_epoch_holds_each_example_once(name):
    examples = trained(name).examples
    shuffled, in_order = (
        np.concatenate([batch.rows for batch in examples.batches(Role.TRAIN, rng=rng)])
        for rng in (np.random.default_rng(0), None)
    )
    assert len(in_order) == examples.size(Role.TRAIN) > 0
    # A model may also train on the first answers, on which none is scored.
    assert sorted(shuffled[places()[shuffled] > 0]) == sorted(in_order[places()[in_order] > 0])


@every_model
def test_renaming_variables_and_adding_comments_change_nothing(name):
    def renamed(program):
        variables = r"\b(result|total|answer|out|res|i|j|k|index|x|value|item|v)\b(?!\()"
        return "// by a student\n" + re.sub(variables, r"my_own_\1", program)

    model = trained(name).model
    changed = edited(attempts(), places() >= 0, code=lambda code: code.astype(str).map(renamed))
    assert changed.frame["code"].str.contains("my_own_").any()
    assert_same(scored(model, changed), scored(model, attempts()))


@every_tracer
@pytest.mark.parametrize("step", [1, 5])
def test_one_answer_at_a_time_equals_a_batch(name, step):
    model = trained(name).model.eval()
    history = attempts().where((attempts().frame["student"].cat.codes == 2).to_numpy())
    expected, rows = scored(model, history), np.arange(len(history.frame))

    def part(start, end):
        return encode(history.where((start <= rows) & (rows < end)), model.catalogue, SITE)

    state = None
    for row in rows[step:12:step]:
        model.observe(state, part(0, 3))  # It must leave `state` as it was.
        state, asked = model.observe(state, part(row - step, row)), part(row, row + 1)
        chance = model.chances(state, asked.questions, time=asked.time[0])
        assert chance == pytest.approx([expected[history.frame["answer"][row]]], abs=1e-5)


@every_model
def test_answers_may_be_observed_in_any_portions(name):
    model = trained(name).model.eval()
    own = (attempts().frame["student"].cat.codes == 2).to_numpy()
    whole, head, tail = (
        encode(attempts().where(own & keep), model.catalogue, SITE)
        for keep in (True, places() < 7, places() >= 7)
    )
    states = None, model.observe(None, whole), model.observe(model.observe(None, head), tail)
    new, at_once, in_two = (model.chances(state, whole.questions) for state in states)
    np.testing.assert_allclose(in_two, at_once, atol=1e-5)
    assert ((new > 0) & (new < 1)).all()
    assert not np.allclose(new, at_once)


@every_model
def test_many_students_at_once_get_what_each_gets_alone(name):
    model = trained(name).model.eval()
    records = encode(attempts(), model.catalogue, SITE).of_students(2, 7)
    asked, times = records.questions.take(slice(30)), records.time[-6:] + 86_400 * np.arange(6)
    together = model.chances_each([*model.observe_each(records), None], asked, times)
    states = [model.observe(None, records.of_students(n, n + 1)) for n in range(5)]
    for chances, state, time in zip(together, [*states, None], times, strict=True):
        np.testing.assert_allclose(chances, model.chances(state, asked, time=time), atol=1e-5)


@every_model
def test_first_weights_follow_from_the_seed_and_the_catalogue_not_the_roster(name):
    def shared(seed, students):
        model = models.build(quick_settings(name, seed=seed), declare(attempts(), SITE), students)
        assert model.top_parameters(1)
        return {tensor: model.arrays()[tensor] for tensor in model.shared_layout()}

    first = shared(1, ())
    torch.rand(3)
    np.testing.assert_equal(shared(1, ["a", "b", "c"]), first)
    assert any((first[tensor] != weights).any() for tensor, weights in shared(2, ()).items())


@every_model
def test_a_saved_model_predicts_as_the_trained_one(name, tmp_path):
    backend = in_process(semesters())
    train(backend, quick_settings(name))
    site = backend.sites[SITE]
    site.store.model.save(tmp_path / "model.safetensors")
    restored = models.restore(ModelFile.load(tmp_path / "model.safetensors"))
    assert_same(scored(restored, attempts()), scored(site.learner.model, attempts()))


@every_model
def test_unseen_ids_and_missing_cells_get_a_chance(name):
    data = edited(attempts(), places() % 4 == 1, problem="new problem", skills="new skill")
    data = edited(data, places() % 4 == 2, code=None, time=None, score=None, compiled=None)
    chances = scored(trained(name).model, data)
    assert ((chances > 0) & (chances < 1)).all()


@every_model
def test_sites_of_one_student_or_one_attempt_take_part(name):
    student = attempts().frame["student"].cat.codes.to_numpy()
    sites = {
        "whole": attempts(),
        "one student": attempts().where(student == 1),
        "one attempt": attempts().where((student == 0) & (places() == 0)),
    }
    result = train(in_process(sites), quick_settings(name, personalize="fedala")).result
    assert result.sites.keys() == sites.keys()
    assert result.test.predictions > 0


@every_tracer
def test_without_validation_or_test_students_the_last_round_is_kept(name):
    split = Split(fixed=dict.fromkeys(attempts().ids("student"), Role.TRAIN))
    settings = quick_settings(name)
    result = train(in_process({SITE: attempts()}, split), settings).result
    assert (result.best_round, result.test) == (settings.last_round, None)
