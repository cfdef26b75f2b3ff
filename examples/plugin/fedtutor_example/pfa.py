"""Performance factors analysis (Pavlik et al., 2009), on the first skill of each question."""

import numpy as np
import pandas as pd
import torch

from fedtutor import Model, RowExamples


def first_skill(questions):
    return questions.skill_sets[questions.skill_set, 0]


class Pfa(Model):
    layers = ("common", "skills")
    by_skill = ("skills.weight",)

    def __init__(self, settings, catalogue, students):
        super().__init__(settings, catalogue, students)
        self.common = torch.nn.Linear(2, 1)
        self.skills = torch.nn.Embedding(catalogue.skill_rows, 1)
        torch.nn.init.zeros_(self.skills.weight)

    def log_odds(self, skill, counts):
        """`counts` are the student's wrong and right answers on the skill so far."""
        return (self.common(counts.float().log1p()) + self.skills(skill))[:, 0]

    def examples(self, cohort):
        records, skill = cohort.records, first_skill(cohort.records.questions)
        outcomes = pd.DataFrame(np.eye(2)[records.correct.astype(int)])
        before = outcomes.groupby([records.student, skill]).cumsum() - outcomes
        return RowExamples(self, cohort, skill=skill, counts=before.to_numpy())

    def forward(self, batch):
        return self.log_odds(**batch.inputs)

    def observe(self, state, records):
        counts = np.zeros((self.catalogue.skill_rows, 2)) if state is None else state.copy()
        np.add.at(counts, (first_skill(records.questions), records.correct.astype(int)), 1)
        return counts

    @torch.no_grad()
    def chances(self, state, questions, *, time=np.nan):
        skill = first_skill(questions)
        counts = np.zeros((len(skill), 2)) if state is None else state[skill]
        return self.log_odds(self.tensor(skill), self.tensor(counts)).sigmoid().numpy(force=True)
