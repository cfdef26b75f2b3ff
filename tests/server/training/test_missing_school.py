"""A model that has never seen one of the schools is likely to be worse, whatever a tie says."""

import numpy as np
import pytest

from fedtutor_common.scoring.metrics import tally
from fedtutor_common.scoring.verdicts import difference_sums
from fedtutor_server.aggregation.backend import SumResult
from fedtutor_server.training.rounds import TrainingState
from fedtutor_server.training.verdict import verdict_on


@pytest.mark.parametrize("carried_over", [False, True])
def test_a_tie_is_adopted_only_if_the_run_went_on_from_an_earlier_model(carried_over):
    tie, weights = difference_sums(np.arange(20), np.zeros(20)), np.zeros(1)
    scores = tally(np.tile([0.2, 0.8], 10), np.tile([0, 1], 10), np.arange(20))
    sums = dict.fromkeys(["tally", "earlier_tally"], scores)
    sums |= {"gap": tie, "objecting": np.zeros(())}
    ended = TrainingState(
        weights=weights, best_weights=weights, best_round=1, carried_over=carried_over
    )
    verdict = verdict_on(ended, SumResult(sums, {}), current="1", cut_short=False, missing=["c"])
    assert (verdict.outcome, verdict.adopted) == ("same", carried_over)
