"""The estimate of mastery: its arithmetic, its direction and its interval."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedtutor_client.tutoring import belief
from fedtutor_client.tutoring.belief import Belief, Observation
from fedtutor_client.tutoring.types import Level, percent


def after(outcomes, ease=0.5):
    made = Belief()
    for item, outcome in enumerate(outcomes):
        made.add(Observation(item, ("a",), outcome == "1", True, False), ease)
    return made.estimate("a", ease)


def test_one_wrong_answer_by_hand():
    # The variance is 0.6 + 0.4 and the chance a half, so the log-odds fall by 0.5 / 1.25.
    variance = 0.6 - 0.2 * 0.6**2 + 0.002 + 0.4 - 0.2 * 0.4**2 + 0.02
    odds = [-0.4 + side * 1.2816 * math.sqrt(variance) for side in (0, -1, 1)]
    assert after("0", ease=0)[:3] == pytest.approx([1 / (1 + math.exp(-each)) for each in odds])


@settings(derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 11), st.booleans(), st.floats(-5, 5)), max_size=60))
def test_no_chance_ever_moves_against_an_answer_and_the_level_agrees_with_it(answers):
    made = Belief()
    for item, right, ease in answers:
        before = [made.estimate(skill, 0.3).chance for skill in "abc"]
        made.add(Observation(item, ("a", "b", "ab")[item % 3], right, True, item > 5), ease)
        for skill, was in zip("abc", before, strict=True):
            chance, low, high, level = made.estimate(skill, 0.3)
            assert (chance >= was if right else chance <= was) and low < chance < high
            shown = percent(chance)
            agrees = {Level.MASTERED: shown >= 80, Level.STRUGGLING: shown < 50}
            assert (agrees | {Level.PRACTISING: 50 <= shown < 80}).get(level, True)


@pytest.mark.parametrize(
    ("outcomes", "levels"),
    [
        ("1", {Level.TOO_LITTLE_EVIDENCE}),
        ("000", {Level.STRUGGLING}),
        ("1110000000", {Level.STRUGGLING}),
        ("0000000111", {Level.STRUGGLING, Level.PRACTISING}),
        ("1111111100", {Level.PRACTISING, Level.MASTERED}),
        ("111111", {Level.MASTERED}),
        ("0000" + "1" * 10, {Level.MASTERED}),
    ],
)
def test_levels_are_ones_that_a_teacher_would_give(outcomes, levels):
    assert after(outcomes).level in levels


def test_a_hard_question_says_more_when_right_and_a_faulty_one_nothing():
    def chance(ease):
        (made := Belief()).add(Observation(0, ("a",), True, True, False), ease)
        return made.estimate("a", 0).chance

    assert chance(-2) > chance(2) > chance(None) == 0.5


def test_a_solved_exercise_is_solved_however_many_tries_came_before_or_after():
    def estimate(outcomes, **more):
        made = Belief()
        for outcome in outcomes:
            made.add(Observation(0, ("a",), outcome == "1", True, True), 0.0)
        return made.estimate("a", 0.0, **more)

    assert estimate("0" * 20 + "100").chance == pytest.approx(estimate("1").chance)
    assert estimate("0010", is_problem=True) == (1, 1, 1, Level.MASTERED)


def test_the_interval_holds_the_true_chance_at_least_as_often_as_it_says():
    rng, held = np.random.default_rng(0), []
    for odds in rng.normal(0, math.sqrt(belief.ABILITY + belief.SKILL), 500):
        truth = 1 / (1 + math.exp(-odds))
        found = after(["01"[int(draw < truth)] for draw in rng.random(8)], ease=0)
        held.append(found.low <= truth <= found.high)
    assert 0.8 <= np.mean(held) < 0.98


def test_a_skill_with_much_evidence_is_not_undone_by_failures_elsewhere():
    made = Belief()
    for item in range(20):
        made.add(Observation(item, ("ab"[item // 10],), item < 9, True, True), 3.0)
    assert [made.estimate(skill, 3.0).level for skill in "ab"] == [Level.MASTERED, Level.STRUGGLING]


def test_exercises_solved_at_the_second_try_do_not_make_a_later_failure_count_for_more():
    def chance(outcomes):
        made = Belief()
        for item, own in enumerate(outcomes):
            for outcome in own:
                made.add(Observation(item, ("a",), outcome == "1", True, True), 3.0)
        return made.estimate("a", 3.0).chance

    assert chance(["01"] * 8 + ["0"] * 2) == pytest.approx(chance(["1"] * 8 + ["0"] * 2), abs=0.02)
