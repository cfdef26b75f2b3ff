from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from fedtutor.simulation.training import in_process, train
from fedtutor.testing.course import semesters, with_other_results
from fedtutor.testing.model_suite import SITE
from fedtutor_client.data.records import look_up
from fedtutor_client.data.split import Role, Split
from fedtutor_client.data.table import COLUMNS, Attempts
from fedtutor_client.models.building import build
from fedtutor_client.statistics.success_rates import (
    StudentSkillPairs,
    moments_of,
    pair_features,
    standardised,
)
from fedtutor_common.protocol.catalogue import Catalogue, Skill
from fedtutor_common.settings.loading import load_settings
from tests.support.small_course import quick_settings

NO_FILTERS = {"min_student_answers": 1, "min_skill_answers": 1}


def table(rows):
    frame = pd.DataFrame(rows, columns=["student", "skills", "correct"])
    return Attempts(frame.astype({name: COLUMNS[name] for name in frame}))


def answers(students=30, skills=6):
    rng = np.random.default_rng(0)
    return [
        (f"s{student}", f"k{skill}", rng.random() < 0.7)
        for student in range(students)
        for skill in range(skills)
        for _ in range(rng.integers(2, 6))
    ]


def trained(rows, **limits):
    backend = in_process({"school": table(rows)})
    settings = load_settings(model="recommender", rounds=2, recommender=NO_FILTERS | limits)
    return train(backend, settings), backend.sites["school"].trainer


def role_of(student, skill):
    return Split().by_hash([f"{student}\n{skill}"])[0]


def flipped(rows, chosen):
    return [(student, skill, right != chosen(student, skill)) for student, skill, right in rows]


def test_the_layers_are_those_of_table_3():
    catalogue = Catalogue(skills={name: Skill() for name in "abcd"})
    model = build(load_settings(model="recommender"), catalogue, ["ann", "bo"])
    assert {n: tuple(p.shape) for n, p in model.named_parameters() if n.endswith("weight")} == {
        "students.weight": (1 + 2, 10),
        "skills.weight": (1 + 4, 10),
        "hidden1.weight": (32, 23),
        "hidden2.weight": (16, 32),
        "output.weight": (1, 16),
    }


def test_features_match_a_case_worked_by_hand():
    # Student 0 has skills 1 to 3, of which 3 is held out. Student 1 has skills 1 and 2.
    pairs = StudentSkillPairs(
        student=np.array([0, 0, 0, 1, 1]),
        skill=np.array([1, 2, 3, 1, 2]),
        answers=np.array([4, 2, 5, 2, 1]),
        right=np.array([3, 0, 5, 2, 1]),
        first_row=np.arange(5),
    )
    trains = np.array([True, True, False, True, True])
    rates = pairs.where(trains).by_skill(pairs.rate[trains], 4)
    assert rates.tolist() == [[0, 0], [2, 1.75], [2, 1], [0, 0]]

    prior = 2.75 / 4
    features = pair_features(pairs, trains, rates, counted=True)
    assert features[0] == pytest.approx([(0 + prior) / 2, np.log(1 + 2), (1 + prior) / 2])
    assert features[2] == pytest.approx([(0.75 + prior) / 3, np.log(1 + 6), prior])
    assert features[4] == pytest.approx([(1 + prior) / 2, np.log(1 + 2), (0 + prior) / 2])

    # A site that missed the sum has nothing of its own to take out of it.
    late = pair_features(pairs, trains, rates, counted=False)
    assert late[0, 2] == pytest.approx((1.75 + prior) / 3)


def test_scaling_comes_from_sums_that_add_up():
    features = np.random.default_rng(0).normal([0.6, 5, 0.7], [0.1, 1, 0.2], (50, 3))
    scaled = standardised(features, moments_of(features[:20]) + moments_of(features[20:]))
    assert scaled == pytest.approx((features - features.mean(0)) / features.std(0))


def test_a_pairs_own_answers_reach_its_features_only_through_the_federations_rate():
    rng = np.random.default_rng(0)
    student, skill = np.divmod(np.arange(60), 6)
    trains, right = np.ones(60, bool), rng.integers(0, 6, 60)

    def features(right):
        pairs = StudentSkillPairs(student, skill, np.full(60, 5), right, np.arange(60))
        return pair_features(pairs, trains, pairs.by_skill(pairs.rate, 6), counted=True)

    # Pairs 0 and 7 share neither student nor skill, so a swap leaves the overall rate as it was.
    before = features(np.r_[0, right[1:7], 5, right[8:]])
    after = features(np.r_[5, right[1:7], 0, right[8:]])
    assert after[[0, 7]] == pytest.approx(before[[0, 7]])
    assert after[1] != pytest.approx(before[1])


def test_held_out_outcomes_change_no_sum_and_no_feature():
    rows = answers()
    _, before = trained(rows)
    _, after = trained(flipped(rows, lambda *pair: role_of(*pair) != Role.TRAIN))
    assert not torch.equal(before.examples.every.labels, after.examples.every.labels)
    assert torch.equal(before.examples.every.features, after.examples.every.features)
    for name, statistic in before.model.statistics.items():
        assert np.array_equal(statistic, after.model.statistics[name])


def test_test_outcomes_change_no_weight():
    rows = answers()
    before, _ = trained(rows)
    after, _ = trained(flipped(rows, lambda *pair: role_of(*pair) == Role.TEST))
    assert before.result.test != after.result.test
    for name, weights in before.model.weights.items():
        assert np.array_equal(weights, after.model.weights[name])


def test_the_student_embedding_is_trained_and_stays_at_the_site():
    training, trainer = trained(flipped(answers(), lambda student, skill: skill < "k3"))
    assert "students.weight" not in trainer.setup.blueprint.weights
    assert "students.weight" not in training.model.weights
    assert training.model.info.students == ()
    embedding = trainer.model.students.weight
    assert embedding[1:].any(1).all()
    assert not embedding[0].any()


def test_the_filters_and_the_label_are_the_papers():
    def rows(student, skill, right, wrong):
        return [(student, skill, True)] * right + [(student, skill, False)] * wrong

    data = [
        *rows("a", "common", 7, 3),
        *rows("b", "common", 6, 3),
        *rows("b", "rare", 1, 0),  # Counts towards b's ten answers, though the skill goes.
        *rows("c", "common", 9, 0),  # Counts towards the skill's 28, though the student goes.
    ]
    _, trainer = trained(data, min_student_answers=10, min_skill_answers=28)
    assert trainer.examples.student.tolist() == [0, 1]
    assert trainer.examples.every.labels.tolist() == [1, 0]


def test_a_question_on_two_skills_gets_the_mean_of_their_chances():
    _, trainer = trained(answers())
    asked = look_up([(None, ["k0"]), (None, ["k1"]), (None, ["k0", "k1"])], trainer.model.catalogue)
    first, second, both = trainer.model.chances(None, asked)
    assert first != second
    assert both == pytest.approx((first + second) / 2)


def test_the_answers_in_recommenders_test_pairs_move_no_prediction():
    data = replace(semesters()[SITE], frame=semesters()[SITE].frame.drop(columns="skills"))
    pairs = data.frame["student"].astype(str) + "\n" + data.frame["problem"].astype(str)
    made = []
    for site in data, with_other_results(data, Split().by_hash(pairs) == Role.TEST):
        backend = in_process({SITE: site})
        train(backend, quick_settings("recommender"))
        made.append(backend.sites[SITE].trainer.predict(Role.TEST))
    assert (made[0].labels != made[1].labels).any()
    np.testing.assert_allclose(made[1].chances, made[0].chances, atol=2e-6)
