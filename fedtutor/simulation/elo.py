"""The simplest good rival in the middle of a term: Elo ratings, after Pelánek (2016).

The log-odds are the sum of ratings for the problem, the student, and the student on the problem's
skills (their mean). After an answer each moves by `step / (1 + 0.06 n) * (outcome - chance)`, where
n is its number of earlier updates.
"""

import math
from collections import defaultdict

import numpy as np

from fedtutor_client.data.records import NONE, encode
from fedtutor_client.data.table import Attempts
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import Catalogue

PROBLEM_STEP, STUDENT_STEP, SKILL_STEP = 1.0, 0.4, 0.3
SLOWING = 0.06


def elo_chances(attempts: Attempts) -> Array:
    """[N] each answer's chance, from the school's earlier answers."""
    records = encode(attempts, Catalogue(), "").as_numbered_at_school()
    questions, order = records.questions, records.time_rank.argsort()
    sets = [[skill for skill in each if skill != NONE] for each in questions.skill_sets.tolist()]
    ratings: dict[tuple[int, int], list[float]] = defaultdict(lambda: [0.0, 0])
    columns = order, *(c[order] for c in (records.student, questions.problem, questions.skill_set))
    chances, correct = np.empty(len(records)), records.correct.tolist()
    for row, student, problem, skill_set in zip(*(c.tolist() for c in columns), strict=True):
        asked, own = ratings[NONE, problem], ratings[student, NONE]
        skills = [ratings[student, skill] for skill in sets[skill_set]]
        odds = asked[0] + own[0] + sum(rating[0] for rating in skills) / len(skills)
        chances[row] = chance = 1 / (1 + math.exp(-odds))
        steps = (asked, PROBLEM_STEP), (own, STUDENT_STEP), *((s, SKILL_STEP) for s in skills)
        for rating, step in steps:
            rating[0] += step / (1 + SLOWING * rating[1]) * (correct[row] - chance)
            rating[1] += 1
    return chances
