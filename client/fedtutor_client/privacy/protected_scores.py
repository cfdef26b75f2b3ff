"""Scores under the default protection. Each is over many answers, so it needs little noise.

Each answer counts with a secret random weight, which is fixed for one run. So the rounds and
figures of a run can be compared exactly, but subtracting two runs cannot isolate one answer.
Only a coarse histogram is sent, since a fine one would show each answer's chance.
"""

import math
from dataclasses import replace

import pandas as pd

from fedtutor_client.scoring.predictions import Predictions
from fedtutor_client.scoring.scorer import Scorer
from fedtutor_client.training.local_trainer import Contribution
from fedtutor_common.aggregation import noise
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.messages import (
    Finish,
    ScoreBreakdown,
    ScoringTask,
    Train,
    Validate,
)
from fedtutor_common.scoring.metrics import compact, expanded, loss_only

WEIGHT_NOISE = 0.07
"""The standard deviation of an answer's weight about 1. A score is then off by this share of the
standard error that it would have if answers were independent."""
LEAST_NOISE = 1.5
"""The least standard deviation of a school's weighted number of answers. With few answers, each
weight varies more."""
FEWEST_ANSWERS_TO_SCORE = 10
"""A school with fewer to score adds nothing to a tally."""
_TALLIES = {"all_attempts": ("tally", "earlier_tally"), "first_attempts": ("first_attempts",)}
_SCORES = "tally", "earlier_tally", "first_attempts", "gap", "objecting"


class NoisedScorer(Scorer):
    def __init__(self, frame: pd.DataFrame, answers: int, seed: bytes, *, detailed: bool) -> None:
        """A scorer that gives each answer a random weight.

        Args:
            frame: All of the site's answers.
            answers: How many of them will be scored.
            seed: The secret seed of the weights.
            detailed: Whether a tally has a histogram. If not, it has only the loss and two counts.
        """
        spread = max(WEIGHT_NOISE, LEAST_NOISE / math.sqrt(answers))
        super().__init__(frame, (1 + spread * noise.gaussian(len(frame), seed=seed)).clip(0, 2))
        self._detailed = detailed

    def tally(self, scored: Predictions) -> Array:
        exact = super().tally(scored)
        return expanded(compact(exact)) if self._detailed else loss_only(exact)


def with_protected_scores(
    part: Contribution, task: ScoringTask, frame: pd.DataFrame, seed: bytes
) -> Contribution:
    """`part`, with its scores noised. If the federation has too few held-out students, only the
    validation loss is sent."""
    validates = isinstance(task, Train | Validate)
    arrays, quality = {n: a * (n not in _SCORES) for n, a in part.arrays.items()}, {}
    for kind, names in _TALLIES.items():
        scored = {name: part.scored[name] for name in names if name in part.scored}
        answers = len(scored[names[0]].rows) if scored else 0
        if answers >= FEWEST_ANSWERS_TO_SCORE and (task.detailed or validates):
            # Each set of answers has weights of its own, so that no two can be subtracted.
            own_seed = noise.seed_for(seed, validates or type(task).__name__, kind)
            scorer = NoisedScorer(frame, answers, own_seed, detailed=task.detailed)
            arrays |= scorer.sums(scored)
            if isinstance(task, Finish):
                quality[kind] = scorer.site_score(scored[names[0]])
    withheld = {"quality": ScoreBreakdown(**quality), "assignments": {}}
    return replace(part, arrays=arrays, report=part.report.model_copy(update=withheld))
