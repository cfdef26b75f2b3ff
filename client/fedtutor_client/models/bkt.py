"""Bayesian knowledge tracing (Corbett and Anderson, 1995).

Each skill has a chance of being known at first, and of learning, guessing, slipping and forgetting.
These are fitted by gradient steps on the likelihood, so they federate like any other weights. An
answer updates each of its skills. Its predicted chance is the mean over those skills.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.records import NONE, EncodedQuestions, Records
from fedtutor_client.estimation.compiling import compiled
from fedtutor_client.models.contract import Model
from fedtutor_client.models.sequences import SequenceBatch, Sequences, mean_over_skills, skills_at
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.settings.builtin.baselines import BktOptions
from fedtutor_common.settings.run import RunSettings

PRIOR, LEARN, GUESS, SLIP, FORGET = range(5)
STARTING_RATES = (0.5, 0.1, 0.25, 0.12, 0.03)


class Bkt(Model):
    """BKT, in which a student's state is the chance that they know each skill.

    A skill's log-odds are a part common to all skills plus a part of its own, so a rare or unseen
    skill falls back on the common part.
    """

    options: BktOptions
    layers = ("log_odds",)
    by_skill = ("log_odds.skills",)

    def __init__(self, settings: RunSettings, catalogue: Catalogue, students: Sequence[str]):
        super().__init__(settings, catalogue, students)
        common = torch.tensor(STARTING_RATES).logit() + 0.05 * torch.randn(5)
        own = torch.zeros(catalogue.skill_rows, 5)
        self.log_odds = nn.ParameterDict({"common": common, "skills": own})

    def rates(self) -> Tensor:
        """[skills, 5] the chances of `PRIOR`, `LEARN`, `GUESS`, `SLIP` and `FORGET`."""
        log_odds: Tensor = self.log_odds["common"] + self.log_odds["skills"]
        used = log_odds.new_tensor([1, 1, 1, 1, self.options.forgets])
        return log_odds.clamp(-9, 9).sigmoid() * used

    def examples(self, cohort: Cohort) -> Sequences[Records]:
        return Sequences(self, cohort, cohort.records, windows=False)

    def forward(self, batch: SequenceBatch[Records]) -> Tensor:
        records, (rows, is_first) = batch.features, batch.rows_with_first_attempts()
        answers = skills_at(records.questions, rows), records.correct[rows], is_first
        chances: Tensor = _Chances.apply(self.rates(), *answers)
        return chances.logit()

    def observe(self, state: Array | None, records: Records) -> Array:
        rates = self.rates().numpy(force=True).astype(float)
        known = (rates[:, PRIOR] if state is None else state).copy()
        answers = skills_at(records.questions), np.array(records.correct)
        _trace(rates, known, *answers, np.zeros(len(records), bool))
        return known

    @torch.no_grad()
    def chances(
        self, state: Array | None, questions: EncodedQuestions, *, time: float = np.nan
    ) -> Array:
        rates = self.rates()
        known = rates[:, PRIOR] if state is None else self.tensor(state).float()
        right = (known * (1 - rates[:, SLIP]) + (1 - known) * rates[:, GUESS])[:, None]
        return mean_over_skills(right, self.tensor(skills_at(questions)))[:, 0].numpy(force=True)


class _Chances(torch.autograd.Function):
    """The chance of success on every answer but each student's first, as an autograd function.

    The forward and backward passes are both compiled loops.
    """

    @staticmethod
    def forward(ctx: Any, rates: Tensor, skills: Array, correct: Array, is_first: Array) -> Tensor:
        table = rates.numpy(force=True).astype(float)
        chances, before = _trace(table, table[:, PRIOR].copy(), skills, correct, is_first)
        ctx.given = table, before, skills, correct, is_first
        return rates.new_tensor(chances[~is_first])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        is_first = ctx.given[-1]
        by_answer = np.zeros(len(is_first))
        by_answer[~is_first] = gradient.numpy(force=True)
        return gradient.new_tensor(_gradient(by_answer, *ctx.given)), None, None, None


@compiled
def _trace(
    rates: Array, known: Array, skills: Array, correct: Array, is_first: Array
) -> tuple[Array, Array]:
    """Run the BKT update over the answers, and update `known` in place.

    Returns each answer's chance of success, and the chance that each of its skills was known just
    before it.
    """
    chances, before = np.empty(len(skills)), np.empty(skills.shape)
    for row in range(len(skills)):
        if is_first[row]:
            known[:] = rates[:, PRIOR]
        total, count = 0.0, 0
        while count < skills.shape[1] and skills[row, count] != NONE:
            skill = skills[row, count]
            rate, knows = rates[skill], known[skill]
            right = knows * (1 - rate[SLIP]) + (1 - knows) * rate[GUESS]
            knew = knows * ((1 - rate[SLIP]) / right if correct[row] else rate[SLIP] / (1 - right))
            known[skill] = knew * (1 - rate[FORGET]) + (1 - knew) * rate[LEARN]
            before[row, count], total, count = knows, total + right, count + 1
        chances[row] = total / count
    return chances, before


@compiled
def _gradient(
    by_answer: Array, rates: Array, before: Array, skills: Array, correct: Array, is_first: Array
) -> Array:
    """[skills, 5] the loss's gradient with respect to `rates`, by backpropagation through `_trace`.

    A name `by_x` holds the gradient with respect to x.
    """
    by_rate, by_known = np.zeros(rates.shape), np.zeros(len(rates))
    for row in range(len(skills) - 1, -1, -1):
        count, sign = 0, 1 if correct[row] else -1
        while count < skills.shape[1] and skills[row, count] != NONE:
            count += 1
        for place in range(count):
            skill, knows = skills[row, place], before[row, place]
            rate = rates[skill]
            right = knows * (1 - rate[SLIP]) + (1 - knows) * rate[GUESS]
            seen = right if correct[row] else 1 - right
            seen_if_known = 1 - rate[SLIP] if correct[row] else rate[SLIP]
            knew = knows * seen_if_known / seen
            by_joint = by_known[skill] * (1 - rate[FORGET] - rate[LEARN]) / seen
            by_right = by_answer[row] / count - sign * by_joint * knew
            by_rate[skill, LEARN] += by_known[skill] * (1 - knew)
            by_rate[skill, FORGET] -= by_known[skill] * knew
            by_rate[skill, GUESS] += by_right * (1 - knows)
            by_rate[skill, SLIP] -= (by_right + sign * by_joint) * knows
            by_known[skill] = by_joint * seen_if_known + by_right * (1 - rate[SLIP] - rate[GUESS])
        if is_first[row]:
            by_rate[:, PRIOR] += by_known
            by_known[:] = 0
    return by_rate
