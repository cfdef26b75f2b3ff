"""Elo ratings (Pelánek, 2016), with the questions' ratings shared among the sites.

The log-odds are the sum of a question's ease, the student's rating, and the mean of their ratings
on its skills. The student's ratings move after each answer. Elo's update of an ease is a gradient
step on the log loss, so the eases are trained and federated like any other weights.
"""

from collections.abc import Sequence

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
from fedtutor_common.settings.builtin.baselines import EloOptions
from fedtutor_common.settings.run import RunSettings


class Elo(Model):
    """Elo, in which a student's state is a [skills + 1, 2] array of ratings and counts of updates.

    It has a row for each skill, and a last row for the student's overall rating.
    """

    options: EloOptions
    layers = ("ease",)
    by_skill = ("ease.skills",)
    by_problem = ("ease.problems",)

    def __init__(self, settings: RunSettings, catalogue: Catalogue, students: Sequence[str]):
        super().__init__(settings, catalogue, students)
        self.ease = nn.ParameterDict(
            {
                "overall": 0.5 + 0.01 * torch.randn(1),
                "skills": torch.zeros(catalogue.skill_rows, 1),
                "problems": torch.zeros(catalogue.problem_rows),
            }
        )

    def examples(self, cohort: Cohort) -> Sequences[Records]:
        return Sequences(self, cohort, cohort.records, windows=False)

    def forward(self, batch: SequenceBatch[Records]) -> Tensor:
        records, (rows, is_first) = batch.features, batch.rows_with_first_attempts()
        questions = records.questions.take(rows)
        ease = self._ease(questions)
        ratings = self._update_ratings(
            self._copy_or_new_state(None), questions, ease, records.correct[rows], is_first
        )
        return (ease + self.tensor(ratings))[self.tensor(~is_first)]

    @torch.no_grad()
    def observe(self, state: Array | None, records: Records) -> Array:
        state, ease = self._copy_or_new_state(state), self._ease(records.questions)
        self._update_ratings(
            state, records.questions, ease, records.correct, np.zeros(len(records), bool)
        )
        return state

    @torch.no_grad()
    def chances(
        self, state: Array | None, questions: EncodedQuestions, *, time: float = np.nan
    ) -> Array:
        ratings = self.tensor(self._copy_or_new_state(state)[:, :1]).float()
        on_skills = mean_over_skills(ratings, self.tensor(skills_at(questions)))[:, 0]
        return (self._ease(questions) + ratings[-1] + on_skills).sigmoid().numpy(force=True)

    def _ease(self, questions: EncodedQuestions) -> Tensor:
        of_sets = mean_over_skills(self.ease["skills"], self.tensor(questions.skill_sets))[:, 0]
        ease: Tensor = self.ease["problems"].index_select(0, self.tensor(questions.problem))
        ease = ease + of_sets.index_select(0, self.tensor(questions.skill_set))
        return torch.add(ease, self.ease["overall"])

    def _copy_or_new_state(self, state: Array | None) -> Array:
        return np.zeros((self.catalogue.skill_rows + 1, 2)) if state is None else state.copy()

    def _update_ratings(
        self,
        state: Array,
        questions: EncodedQuestions,
        ease: Tensor,
        correct: Array,
        is_first: Array,
    ) -> Array:
        steps = self.options.student_step, self.options.skill_step, self.options.slowing
        given = skills_at(questions), ease.numpy(force=True), correct.astype(float), is_first
        return _ratings(state, *given, *steps)


@compiled
def _ratings(
    state: Array,
    skills: Array,
    ease: Array,
    correct: Array,
    is_first: Array,
    student_step: float,
    skill_step: float,
    slowing: float,
) -> Array:
    """[N] the student's part of the log-odds before each answer. It updates `state`."""
    before = np.empty(len(ease), np.float32)
    for row in range(len(ease)):
        if is_first[row]:
            state[:] = 0
        total, count = 0.0, 0
        for skill in skills[row]:
            if skill != NONE:
                total, count = total + state[skill, 0], count + 1
        before[row] = state[-1, 0] + total / count
        surprise = correct[row] - 1 / (1 + np.exp(-ease[row] - before[row]))
        state[-1, 0] += student_step / (1 + slowing * state[-1, 1]) * surprise
        state[-1, 1] += 1
        for skill in skills[row, :count]:
            state[skill, 0] += skill_step / (1 + slowing * state[skill, 1]) * surprise
            state[skill, 1] += 1
    return before
