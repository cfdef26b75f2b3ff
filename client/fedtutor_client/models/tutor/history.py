"""Features of a student's own earlier answers, overall and within groups of answers."""

from functools import cached_property
from typing import TypeVar

import numpy as np

from fedtutor_client.data.records import NONE
from fedtutor_client.estimation.compiling import compiled
from fedtutor_client.estimation.filter import BREAK_DAYS, ResidualGroups
from fedtutor_client.models.tutor.steps import Steps
from fedtutor_common.durations import DAY_SECONDS
from fedtutor_common.protocol.arrays import Array, Arrays
from fedtutor_common.protocol.catalogue import UNSEEN

PROBLEM_BLOCK_SIZES = {"neighbours": 8, "far neighbours": 48}
"""The sizes of the blocks of neighbouring problems. Each block forms a group, because problems with
neighbouring ids are often written together."""
RESIDUALS = (
    *(("student", decay) for decay in (1, 0.95, 0.8, 0.5, 0)),
    *(("skill", decay) for decay in (1, 0.7, 0)),
    *((group, 0.9) for group in PROBLEM_BLOCK_SIZES),
    ("moment", 0.97),
    ("misses", 0.97),
    ("misses", 0.7),
)
"""The group and the decay of each moving average of residuals that the filter computes."""
LAGS = 4
"""This many of a student's latest outcomes are each a feature."""
MOST_MISSES_IN_GROUP = 6
"""Steps after this many wrong tries in a row, or more, are all in one "misses" group."""

Index = TypeVar("Index", int, Array)


class History:
    """Links each step of some students to the student's earlier answers."""

    def __init__(self, steps: Steps) -> None:
        self.steps, self._correct = steps, np.nan_to_num(steps.results["correct"])
        self.runs = {
            name: problem_block_of(self.steps.question, name) for name in PROBLEM_BLOCK_SIZES
        }
        self._previous: Arrays = {}

    def previous(self, group: str) -> Array:
        """[N] the row of the student's latest earlier answer in the same group, or `NONE`."""
        if group not in self._previous:
            members = self._group_numbers(group).astype(np.int64)
            self._previous[group] = np.where(members == NONE, NONE, self.steps.previous(members))
        return self._previous[group]

    def _group_numbers(self, group: str) -> Array:
        """[N] a number that the steps of one group share, or `NONE` for a step in no group."""
        match group:
            case "student":
                return np.zeros(len(self.steps))
            case "skill":
                return np.asarray(self.steps.answers.rows["skill_set"])
            case "misses":
                return self.misses.clip(max=MOST_MISSES_IN_GROUP)
            case "moment":  # The start of a skill, or the answer after a wrong or a right one.
                is_start = self.previous("skill") == NONE
                return np.where(is_start, 2, self.last(self._correct, "student"))
        problems = self.steps.question if group == "problem" else self.runs[group]
        return np.where(problems == UNSEEN, NONE, problems)

    @property
    def groups(self) -> ResidualGroups:
        previous = np.column_stack([self.previous(group) for group, _ in RESIDUALS])
        return ResidualGroups(previous, np.array([decay for _, decay in RESIDUALS], np.float64))

    def last(self, values: Array, group: str) -> Array:
        """[N] the value at the student's latest earlier answer in the group, or zero."""
        found: Array = np.append(values, 0)[self.previous(group)]
        return found

    def summed(self, values: Array, keep: Array | float, group: str) -> Array:
        """[N] a running total over the student's earlier answers in the group.

        Args:
            values: [N] what each answer adds, as in `total = keep * total + value`.
            keep: The decay, as one number or as one for each step.
            group: "student", "skill", "problem", "misses", "moment", or a key of
                `PROBLEM_BLOCK_SIZES`.
        """
        keeps = np.full(len(values), keep, np.float64)
        return _summed(self.previous(group), keeps, values.astype(np.float64))

    @cached_property
    def earlier_answer_count(self) -> Array:
        """[N] the number of the student's earlier answers."""
        return self.summed(np.ones(len(self.steps)), 1, "student")

    @cached_property
    def is_repeat(self) -> Array:
        """[N] whether the student's last answer was to the same problem."""
        last = self.previous("problem")
        is_repeat: Array = (last != NONE) & (last == self.previous("student"))
        return is_repeat

    @cached_property
    def misses(self) -> Array:
        """[N] the wrong tries in a row that the student has just made at the problem."""
        wrong = 1 - self._correct
        misses: Array = self.summed(wrong, wrong * self.is_repeat, "student") * self.is_repeat
        return misses

    def value_before_current_tries(self, values: Array) -> Array:
        """[N] the value at the student's last answer before their current tries at the problem."""
        earlier = self.last(values, "student")
        is_first = self.misses == 0
        return np.where(is_first, earlier, self.summed(is_first * earlier, ~is_first, "student"))

    def mean(self, values: Array, among: Array, decay: float) -> Array:
        """[N] a moving average of `values`, over the student's earlier answers where `among` is
        true.

        Each later answer multiplies an answer's weight by `decay`.
        """
        total, count = (self.summed(each, decay, "student") for each in (values * among, among))
        mean: Array = total / (count + 1.5)
        return mean

    def features(self) -> Arrays:
        right, time = self._correct, self.steps.answers.rows["time"]
        wrong, outcome, ones = 1 - right, 2 * right - 1, np.ones(len(right))
        place = self.earlier_answer_count
        found = {"problem misses": np.log1p(self.misses), "problem repeat": self.is_repeat}
        for group in "student", "skill", "problem", *PROBLEM_BLOCK_SIZES:
            found[f"{group} right"] = np.log1p(self.summed(right, 1, group)) / 2
            found[f"{group} wrong"] = np.log1p(self.summed(wrong, 1, group)) / 2
            if group != "student":
                since = place - self.last(place, group)
                found[f"{group} recency"] = 2 * self.last(ones, group) / np.sqrt(since.clip(1))
        for group in "student", "skill":
            found[f"{group} streak right"] = np.log1p(self.summed(right, right, group))
            found[f"{group} streak wrong"] = np.log1p(self.summed(wrong, wrong, group))
            found[f"{group} recent outcomes"] = 0.3 * self.summed(outcome, 0.8, group)
            days = np.nan_to_num(time - self.last(time, group)) / DAY_SECONDS
            away = self.last(ones, group) * (days - BREAK_DAYS).clip(min=0)
            found[f"{group} break"] = np.log1p(away / BREAK_DAYS) / 3
        for misses, decay in (0, 0.9), (1, 0.95), (2, 0.95), (3, 0.95):
            found[f"student after {misses} misses"] = self.mean(
                outcome, self.misses.clip(max=3) == misses, decay
            )
        goes_on = self.previous("skill") == self.previous("student")
        sitting = self.summed(ones, goes_on, "student") * goes_on
        found["skill sitting"] = np.log1p(sitting)
        found["skill sitting outcomes"] = (
            self.summed(outcome, goes_on, "student") * goes_on / (sitting + 2)
        )
        found["student last misses"] = np.log1p(
            self.value_before_current_tries(self.misses + wrong)
        )
        found["problem last outcome"] = self.last(outcome, "problem")
        lagged, question = outcome, self.steps.question
        for lag in range(1, LAGS + 1):
            lagged, question = self.last(lagged, "student"), self.last(question, "student")
            is_same = (question == self.steps.question) & (question != UNSEEN)
            found[f"student outcome {lag}"], found[f"problem outcome {lag}"] = (
                lagged,
                lagged * is_same,
            )
        before = self.last(self.steps.question, "student")
        step, both = self.steps.question - before, (self.steps.question * before != UNSEEN)
        found["neighbours distance"] = both * (np.log1p(np.abs(step)) / 3 - 1.5)
        found["neighbours follows"] = both * (step > 0) * 2 / step.clip(1)
        found["student jumps"] = self.mean(found["neighbours distance"], both, 0.8)
        found["student follows"] = self.mean(step == 1, ones, 0.7)
        found["student switches"] = 2 * self.mean(~goes_on, ones, 0.8)
        seconds = (time - self.last(time, "student")).clip(min=0)
        pace = self.last(ones, "student") * np.nan_to_num(np.log1p(seconds).clip(max=9) / 2 - 2)
        for name, values in (
            ("pace", pace),
            ("score", np.nan_to_num(2 * self.steps.results["score"] - 1)),
            ("compiled", np.nan_to_num(2 * self.steps.results["compiled"] - 1)),
        ):
            found[f"problem last {name}"] = self.last(values, "problem")
            found[f"problem recent {name}"] = 0.4 * self.summed(values, 0.7, "problem")
            found[f"student mean {name}"] = self.mean(values, ones, 0.95)
        return found


def problem_block_of(problem: Index, name: str) -> Index:
    """Return the number of the block of neighbouring problems that each problem is in.

    Args:
        problem: One problem's number, or an array of them. `UNSEEN` gives `UNSEEN`.
        name: The key of `PROBLEM_BLOCK_SIZES` that gives the size of a block.
    """
    return -(-problem // PROBLEM_BLOCK_SIZES[name])


@compiled
def _summed(previous: Array, keep: Array, values: Array) -> Array:
    before = np.zeros(len(previous))
    for row in range(len(previous)):
        last = previous[row]
        if last != NONE:
            before[row] = keep[last] * before[last] + values[last]
    return before
