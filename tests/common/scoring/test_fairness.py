"""The figures for groups, beside fairlearn's, and how often their intervals mislead."""

import numpy as np
import pytest
from fairlearn.metrics import MetricFrame, false_negative_rate
from sklearn.metrics import roc_auc_score

from fedtutor_common.scoring import fairness
from fedtutor_common.scoring.fairness import group_figures, group_row, groups_as_json

NAMES = "a", "b"


class Generated:
    """Students differ in a way that the model partly misses, so that their answers cluster."""

    def __init__(self, seed, students=400, answers=25):
        self.rng = rng = np.random.default_rng(seed)
        self.student = np.repeat(np.arange(students), answers)
        known, unknown = rng.normal(0, [[1], [0.6]], (2, students))[:, self.student]
        self.logit = known + rng.normal(0.5, 0.8, len(known))
        self.correct = rng.random(len(known)) < 1 / (1 + np.exp(-self.logit - unknown))
        self.group = (rng.random(students) < 0.3).astype(int)
        self.badly, self.listed = rng.random(students) < 0.3, rng.random(students) < 0.5
        self.batch = rng.integers(2**60, size=students)

    @property
    def chances(self):
        return 1 / (1 + np.exp(-self.logit))

    def table(self, among=True):
        rows = []
        for members in ((self.group == row) & among for row in range(2)):
            own = members[self.student]
            scored = self.student, self.batch[self.student], self.chances, self.correct
            rows.append(group_row(*(a[own] for a in scored), self.listed[members & self.badly]))
        return np.stack(rows)

    def figures(self, noise=0):
        table = self.table()
        return group_figures(NAMES, table + self.rng.normal(0, noise, table.shape), noise)


@pytest.mark.parametrize("noise", [0, 3])
def test_the_total_of_ten_schools_agrees_with_fairlearn(noise):
    made = Generated(0, students=1000)
    total = sum(made.table(np.arange(1000) % 10 == school) for school in range(10))
    total += made.rng.normal(0, noise, total.shape)
    found = groups_as_json(group_figures(NAMES, total, noise))
    pooled = MetricFrame(
        metrics={"auc": roc_auc_score, "overestimate": lambda y, p: np.mean(p - y)},
        y_true=made.correct,
        y_pred=made.chances,
        sensitive_features=made.group[made.student],
    ).by_group
    pooled["missed"] = MetricFrame(
        metrics=false_negative_rate,
        y_true=made.badly,
        y_pred=made.listed,
        sensitive_features=made.group,
    ).by_group
    for row, name in enumerate(NAMES):
        for measure in fairness.MEASURES:
            allowed = found[name][f"{measure}_noise"] + 1e-9
            assert found[name][measure] == pytest.approx(pooled[measure][row], abs=allowed)


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0, 5])
def test_groups_that_are_alike_seldom_raise_an_alarm_and_intervals_hold_the_truth(noise):
    truth = Generated(0, students=40_000).figures()[0]
    tables = [Generated(seed).figures(noise) for seed in range(1, 301)]
    assert np.mean([any(group.differs for group in table) for table in tables]) <= 0.05
    for measure in fairness.MEASURES:
        figures = [getattr(group, measure) for table in tables for group in table]
        held = [f.low <= getattr(truth, measure).value <= f.high for f in figures if f]
        assert len(held) >= 300 and 0.93 <= np.mean(held) <= 0.995, measure


@pytest.mark.parametrize(
    ("measure", "way"), [("auc", "lower"), ("overestimate", "lower"), ("missed", "higher")]
)
def test_a_planted_bias_is_found_through_the_noise(measure, way):
    made = Generated(1, students=1000)
    wronged = (made.group == 1)[made.student]
    if measure == "auc":
        made.logit += wronged * made.rng.normal(0, 1.5, len(wronged))
    elif measure == "overestimate":
        made.logit -= 0.5 * wronged
    else:
        made.listed &= (made.group == 0) | (made.rng.random(1000) < 0.3)
    assert made.figures(noise=5)[1].differs[measure] == way


def test_a_small_or_empty_group_is_too_few_to_tell():
    made = Generated(2)
    made.group = (np.arange(400) < 12).astype(int)
    large, small = made.figures()
    assert large.auc and large.students == 388 and not large.differs
    assert small == fairness.GroupFigures(name="b")
    for _ in range(200):
        only_noise = made.rng.normal(0, 10, (2, fairness.ROW_SIZE))
        assert not any(g.auc or g.missed or g.differs for g in group_figures(NAMES, only_noise, 10))


def test_one_answer_moves_a_row_by_no_more_than_the_bound():
    one = np.zeros(1, int)
    for chance in 0.0, 0.3, 1.0:
        wrong = group_row(one, one, np.array([chance]), np.array([False]), np.array([True]))
        right = group_row(one, one, np.array([chance]), np.array([True]), np.array([False]))
        assert np.linalg.norm(right - wrong) <= fairness.ANSWER_BOUND
