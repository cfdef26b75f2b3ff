"""The network's inputs, made from each step's estimates, contexts and history."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fedtutor_client.data.records import NONE
from fedtutor_client.estimation.filter import FilterOutput
from fedtutor_client.models.tutor.contexts import CONTEXT_KINDS, Contexts
from fedtutor_client.models.tutor.correction_weight import is_out_of_order
from fedtutor_client.models.tutor.history import PROBLEM_BLOCK_SIZES, RESIDUALS, History
from fedtutor_common.protocol.arrays import Array, Arrays

PRIOR_ANSWERS = 6
"""A context's success rate is smoothed towards the problem's or skill's mean mark, which has the
weight of this many answers."""


class Inputs(NamedTuple):
    """The network's inputs for N steps."""

    log_odds: Array
    """[N] the estimator's log-odds of full marks."""
    depth: Array
    """[N] the number of the student's earlier answers."""
    in_a_quiz: Array
    """[N] whether the step is a first try, by a student who has submitted no program."""
    out_of_turn: Array
    """[N] the share of the student's tries that were out of order, or 0 if not `in_a_quiz`."""
    features: Array
    """[N, features] in half precision, so that a site can hold millions of answers in memory."""

    @classmethod
    def of(cls, history: History, estimates: FilterOutput, features: Arrays) -> "Inputs":
        steps = history.steps
        is_program = steps.has_program | ~np.isnan(steps.results["compiled"])
        in_a_quiz = (steps.answers.rows["retry"] == NONE) & (
            history.summed(is_program, 1, "student") == 0
        )
        is_jump = is_out_of_order(steps.question, history.last(steps.question, "student"))
        jumps = history.summed(is_jump, 1, "student") + is_jump
        return cls(
            _logit(estimates.predictions["full_marks"]).astype(np.float32),
            history.earlier_answer_count.astype(np.int32),
            in_a_quiz,
            (in_a_quiz * jumps / (history.earlier_answer_count + 1)).astype(np.float16),
            np.array(list(features.values()), np.float32).clip(-6, 6).T.astype(np.float16, "C"),
        )

    def take(self, rows: Array) -> "Inputs":
        return Inputs(*(column.take(rows, 0) for column in self))


def features_by_name(
    history: History,
    estimates: FilterOutput,
    wanted: Contexts,
    counts: Array,
    runs_elsewhere: Mapping[str, Array],
) -> Arrays:
    """Return the features from estimates, contexts and history, by name. Each is [N].

    Args:
        history: The students' N steps.
        estimates: The estimator's output for those steps.
        wanted: The M contexts that were looked up for the steps.
        counts: [M, 2] the answers and right answers of the school's other students in `wanted`.
        runs_elsewhere: For each of `PROBLEM_BLOCK_SIZES`, the same two counts from the other
            schools, by block of neighbouring problems. A last row of zeros is for blocks that only
            this school has.
    """
    known = estimates.predictions
    skill_odds = _logit(known["skill_mark"])
    found = {
        "log odds": _logit(known["full_marks"]) / 2,
        "skill ease": 1.5 * (skill_odds - 0.5),
        "skill level": 2 * (known["level"] - known["ability"]),
        "problem ease": 1.5 * (_logit(known["mean_mark"]) - skill_odds),
        "problem discrimination": 2 * (known["discrimination"] - 1),
        "problem takers": np.log1p(known["takers"]) / 3,
        "problem takers' rest": 20 * known["takers_rest"],
        "student ability": known["ability"],
        "student form": 3 * known["form"],
    }
    for (group, decay), residual in zip(RESIDUALS, estimates.residuals.T, strict=True):
        found[f"{group} residual {decay}"] = 4 * residual
    for kind, name in enumerate(CONTEXT_KINDS):
        row, own = wanted.row[wanted.kind == kind], counts[wanted.kind == kind]
        if name == "phrase":
            found |= _phrase_features(row, own, known["mean_mark"])
            continue
        total, usual = np.zeros((len(known), 2)), known["mean_mark"]
        total[row] = own
        if name in PROBLEM_BLOCK_SIZES:
            total, usual = (
                total + runs_elsewhere[name].take(history.runs[name], 0, mode="clip"),
                known["skill_mark"],
            )
        rate = (total[:, 1] + PRIOR_ANSWERS * usual) / (total[:, 0] + PRIOR_ANSWERS)
        found[f"{name} ease"] = 2 * (_logit(rate) - _logit(usual))
        found[f"{name} answers"] = np.log1p(total[:, 0]) / 3
    return found | history.features()


def _phrase_features(row: Array, counts: Array, usual: Array) -> Arrays:
    """Return the features of the phrases in the student's last program for the problem.

    A program has a high fit if its phrases mostly occur in right programs.
    """
    answers, right = counts.T
    size = np.bincount(row, minlength=len(usual))

    def total(values: Array) -> Array:
        return np.bincount(row, values, len(usual))

    fit = (right - usual[row] * answers) / (answers + 8)
    return {
        "phrase size": (size > 0) * (np.log1p(size) - 4),
        "phrase fit": 12 * total(fit) / size.clip(1),
        "phrase misfit": 12 * np.sqrt(total(np.minimum(fit, 0) ** 2) / size.clip(1)),
        "phrase unproven": np.log1p(total(right == 0)) / 2,
        "phrase common": total(np.log1p(answers)) / size.clip(1) / 2,
    }


def _logit(chance: Array) -> Array:
    chance = chance.clip(0.002, 0.998)
    odds: Array = np.log(chance / (1 - chance))
    return odds
