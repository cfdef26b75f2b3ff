"""What every model must do. The built-in models are tested by this same suite."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pytest
import torch

from fedtutor.simulation.protected import Protected, arrivals_of
from fedtutor.simulation.training import in_process, train
from fedtutor.testing.course import QUICK, edited, places, semesters, with_other_results
from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.records import encode, site_catalogue
from fedtutor_client.data.split import Role, Split
from fedtutor_client.data.table import Attempts
from fedtutor_client.models.building import build, restore
from fedtutor_client.models.contract import Model
from fedtutor_client.scoring.predictions import predict
from fedtutor_client.training.local_trainer import LocalTrainer
from fedtutor_common.durations import DAY_SECONDS
from fedtutor_common.protocol.arrays import Arrays
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.settings.loading import load_settings
from fedtutor_common.settings.models import ModelSpec
from fedtutor_common.settings.plugins import MODELS
from fedtutor_common.settings.run import RunSettings

SITE = "semester-1"
ROUNDING = 2e-6
LIVE = 1e-4
"""The tolerance for a tracker's chances, whose sums are taken in another order than a batch's."""


def attempts() -> Attempts:
    return semesters()[SITE]


def scored(model: Model, data: Attempts) -> "pd.Series[float]":
    """Chances, indexed by answer id. Every student is new to the statistics, and held out."""
    records = encode(data, model.catalogue, SITE)
    split = Split(folds=2, fixed=dict.fromkeys(records.students, Role.TEST))
    cohort = Cohort(records, split, (False,) * len(model.blueprint().counts))
    made = predict(model, model.examples(cohort), Role.TEST)
    assert len(made.rows)
    answers = data.frame["answer"].to_numpy()[made.rows]
    return pd.Series(made.chances, answers).sort_index(kind="stable")


def assert_same(found: "pd.Series[float]", expected: "pd.Series[float]") -> None:
    assert len(expected)
    np.testing.assert_allclose(found[expected.index.unique()], expected, atol=ROUNDING)


class ModelSuite:
    """Subclass it in a test file, and pytest checks your model for leaks and for the contract.

    Attributes:
        model: An installed model's name, a `ModelSpec`, or a subclass of `Model`.
        settings: Any settings that make the model small enough to train in a moment.

    Example:
        >>> class TestDkt(ModelSuite):
        ...     model = "dkt"
        ...     settings = {"tracing": {"hidden_size": 8}}
    """

    model: ClassVar[str | ModelSpec | type[Model]]
    settings: ClassVar[dict[str, Any]] = {}

    @classmethod
    def run_settings(cls, **changes: Any) -> RunSettings:
        """Settings for a quick run of the model, with `changes` applied last."""
        return load_settings(model=cls.model, **QUICK | cls.settings | changes)

    @pytest.fixture(scope="class")
    @classmethod
    def trained(cls) -> LocalTrainer:
        """The site's trainer, with noise added to its weights so that no input has a weight of
        zero."""
        backend = in_process(semesters())
        train(backend, cls.run_settings())
        trainer, noise = backend.sites[SITE].trainer, torch.Generator().manual_seed(0)
        assert trainer
        for weights in trainer.model.parameters():
            weights.data += 0.1 * torch.randn(weights.shape, generator=noise).to(weights.device)
        return trainer

    @pytest.fixture
    def predicts_answers(self) -> None:
        if MODELS[self.run_settings().model].predicts_mastery:
            pytest.skip("This model predicts (student, skill) pairs, which have no order.")

    @pytest.mark.usefixtures("predicts_answers")
    def test_every_answer_but_a_students_first_is_predicted(self, trained: LocalTrainer) -> None:
        answers = attempts().frame["answer"][places(attempts()) > 0]
        assert sorted(scored(trained.model, attempts()).index) == sorted(answers)

    @pytest.mark.usefixtures("predicts_answers")
    @pytest.mark.parametrize("place", [1, 9])
    def test_an_attempts_own_result_and_later_attempts_never_move_its_prediction(
        self, trained: LocalTrainer, place: int
    ) -> None:
        model, frame = trained.model, attempts().frame
        changed = with_other_results(attempts(), places(attempts()) >= place)
        changed = edited(
            changed,
            places(attempts()) > place,
            problem=frame["problem"][0],
            skills=frame["skills"][0],
            time=lambda time: time + 1e6,
        )
        before, after = scored(model, attempts()), scored(model, changed)
        earlier = before.index.isin(frame["answer"][places(attempts()) <= place])
        assert_same(after, before[earlier])
        assert np.abs(after - before)[~earlier].mean() > 100 * ROUNDING

    @pytest.mark.usefixtures("predicts_answers")
    def test_appending_attempts_never_moves_an_earlier_prediction(
        self, trained: LocalTrainer
    ) -> None:
        model = trained.model
        uneven = places(attempts()) <= attempts().frame["student"].cat.codes.to_numpy() % 15
        assert_same(scored(model, attempts()), scored(model, attempts().where(uneven)))

    @pytest.mark.usefixtures("predicts_answers")
    def test_test_students_shape_neither_statistics_nor_weights(self) -> None:
        changed = {
            site: with_other_results(data, Split().by_hash(data.frame["student"]) == Role.TEST)
            for site, data in semesters().items()
        }
        first, second = (train(in_process(d), self.run_settings()) for d in (semesters(), changed))
        assert first.result.test != second.result.test
        np.testing.assert_equal(second.model.statistics, first.model.statistics)
        for tensor, weights in first.model.weights.items():
            np.testing.assert_allclose(second.model.weights[tensor], weights, atol=1e-5)

    def test_batching_and_padding_change_nothing(self, trained: LocalTrainer) -> None:
        model, student = trained.model, attempts().frame["student"].cat.codes.to_numpy()
        uneven = places(attempts()) <= 4 + student % 15
        together = scored(model, attempts().where(uneven))
        for alone in 3, 8, 14:
            assert_same(together, scored(model, attempts().where(uneven & (student == alone))))

    def test_an_epoch_holds_each_example_once(self, trained: LocalTrainer) -> None:
        examples = trained.examples
        shuffled, in_order = (
            np.concatenate([batch.rows for batch in examples.batches(Role.TRAIN, rng=rng)])
            for rng in (np.random.default_rng(0), None)
        )
        assert len(in_order) == examples.size(Role.TRAIN) > 0
        # A model may also train on the first answers, on which none is scored.
        assert sorted(shuffled[places(attempts())[shuffled] > 0]) == sorted(
            in_order[places(attempts())[in_order] > 0]
        )

    def test_renaming_variables_and_adding_comments_change_nothing(
        self, trained: LocalTrainer
    ) -> None:
        def renamed(program: str) -> str:
            variables = r"\b(result|total|answer|out|res|i|j|k|index|x|value|item|v)\b(?!\()"
            return "// by a student\n" + re.sub(variables, r"my_own_\1", program)

        model = trained.model
        changed = edited(
            attempts(), places(attempts()) >= 0, code=lambda code: code.astype(str).map(renamed)
        )
        assert changed.frame["code"].str.contains("my_own_").any()
        assert_same(scored(model, changed), scored(model, attempts()))

    @pytest.mark.usefixtures("predicts_answers")
    @pytest.mark.parametrize("step", [1, 5])
    def test_one_answer_at_a_time_equals_a_batch(self, trained: LocalTrainer, step: int) -> None:
        model = trained.model.eval()
        history = attempts().where((attempts().frame["student"].cat.codes == 2).to_numpy())
        expected, records = scored(model, history), encode(history, model.catalogue, SITE)
        tracker = model.tracker()
        for row in range(step, 12, step):
            tracker.add(records.take(np.arange(row - step, row)))
            asked = records.take(np.array([row]))
            chance = tracker.chances(asked.students, asked.questions, asked.time)[0]
            assert chance == pytest.approx([expected[history.frame["answer"][row]]], abs=LIVE)

    def test_a_replay_equals_asking_before_each_answer_of_the_school(
        self, trained: LocalTrainer
    ) -> None:
        model = trained.model.eval()
        records = encode(attempts().where(places(attempts()) < 6), model.catalogue, SITE)
        records, tracker = records.of_students(0, 5), model.tracker()
        expected = np.empty(len(records))
        for row in records.time_rank.argsort():
            one = records.take(np.array([row]))
            expected[row] = tracker.chances(one.students, one.questions, one.time)[0, 0]
            tracker.add(one)
        found = model.tracker().replay(records, np.ones(len(records), bool))
        np.testing.assert_allclose(found, expected, atol=LIVE)

    def test_a_forgotten_student_is_a_new_one(self, trained: LocalTrainer) -> None:
        model = trained.model.eval()
        records, tracker = (
            encode(attempts(), model.catalogue, SITE).of_students(2, 3),
            model.tracker(),
        )
        asked = records.students, records.questions, np.full(1, np.nan)
        new = tracker.chances(*asked)
        assert ((new > 0) & (new < 1)).all()
        tracker.add(records)
        assert not np.allclose(tracker.chances(*asked), new)
        tracker.forget(records.students[0])
        np.testing.assert_allclose(tracker.chances(*asked), new, atol=LIVE)

    def test_many_students_at_once_get_what_each_gets_alone(self, trained: LocalTrainer) -> None:
        model = trained.model.eval()
        records, tracker = (
            encode(attempts(), model.catalogue, SITE).of_students(2, 7),
            model.tracker(),
        )
        tracker.add(records)
        asked, times = (
            records.questions.take(slice(30)),
            records.time[-6:] + DAY_SECONDS * np.arange(6),
        )
        students = [*records.students, "new"]
        for place, chances in enumerate(tracker.chances(students, asked, times)):
            alone = tracker.chances([students[place]], asked, times[[place]])[0]
            np.testing.assert_allclose(chances, alone, atol=1e-5)

    def test_first_weights_follow_from_the_seed_and_the_catalogue_not_the_students(self) -> None:
        def shared(seed: int, students: Sequence[str]) -> Arrays:
            model = build(self.run_settings(seed=seed), site_catalogue(attempts(), SITE), students)
            assert model.top_parameters(1)
            return {tensor: model.arrays()[tensor] for tensor in model.shared_layout()}

        first = shared(1, ())
        torch.rand(3)
        np.testing.assert_equal(shared(1, ["a", "b", "c"]), first)
        assert any((first[tensor] != weights).any() for tensor, weights in shared(2, ()).items())

    def test_a_saved_model_predicts_as_the_trained_one(self, tmp_path: Path) -> None:
        backend = in_process(semesters())
        train(backend, self.run_settings())
        site = backend.sites[SITE]
        assert site.store.model and site.trainer
        site.store.model.save(tmp_path / "model.safetensors")
        restored = restore(ModelFile.load(tmp_path / "model.safetensors"))
        cohort = replace(site.trainer.cohort, counted=(False,) * len(site.trainer.cohort.counted))
        if not restored.spec.predicts_mastery:
            found = predict(restored, restored.examples(cohort), Role.TEST).chances
            np.testing.assert_allclose(
                found, site.trainer.predict(Role.TEST).chances, atol=ROUNDING
            )
        else:
            assert_same(scored(restored, attempts()), scored(site.trainer.model, attempts()))

    def test_unseen_ids_and_missing_cells_get_a_chance(self, trained: LocalTrainer) -> None:
        data = edited(
            attempts(), places(attempts()) % 4 == 1, problem="new problem", skills="new skill"
        )
        data = edited(
            data, places(attempts()) % 4 == 2, code=None, time=None, score=None, compiled=None
        )
        chances = scored(trained.model, data)
        assert ((chances > 0) & (chances < 1)).all()

    def test_what_only_three_students_tried_changes_no_shared_weight(self) -> None:
        student = attempts().frame["student"].cat.codes.to_numpy()
        rare = (student < 3) & (places(attempts()) % 5 == 2)
        sites = {name: edited(attempts(), rare, problem="rare", skills="rare") for name in "abc"}
        split = Split(fixed=dict.fromkeys(attempts().ids("student"), Role.TRAIN))
        backend = Protected(sites, split, arrivals_of(sites, seed=0))
        shared = train(backend, self.run_settings()).model
        catalogue = shared.info.catalogue
        start = build(shared.info.settings, catalogue).arrays()
        changed = {name: weights != start[name] for name, weights in shared.weights.items()}
        assert any(each.any() for each in changed.values())
        model = build(shared.info.settings, catalogue)
        rows = {"skill": (model.by_skill, catalogue.skill_rows, catalogue.skill_index["rare"])}
        rows["problem"] = model.by_problem, catalogue.problem_rows, catalogue.problem_index["rare"]
        for names, count, row in rows.values():
            for name in names:
                assert not changed[name].reshape(count, -1)[row].any(), name

    def test_sites_of_one_student_or_one_attempt_take_part(self) -> None:
        student = attempts().frame["student"].cat.codes.to_numpy()
        sites = {
            "whole": attempts(),
            "one student": attempts().where(student == 1),
            "one attempt": attempts().where((student == 0) & (places(attempts()) == 0)),
        }
        result = train(in_process(sites), self.run_settings(personalize="fedala")).result
        assert result.sites.keys() == sites.keys()
        assert result.test and result.test.predictions > 0

    @pytest.mark.usefixtures("predicts_answers")
    def test_without_validation_or_test_students_the_last_round_is_kept(self) -> None:
        split = Split(fixed=dict.fromkeys(attempts().ids("student"), Role.TRAIN))
        settings = self.run_settings()
        result = train(in_process({SITE: attempts()}, split), settings).result
        assert (result.best_round, result.test) == (settings.last_round, None)
