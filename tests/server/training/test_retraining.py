"""How large a step a run takes when it goes on from a trained model."""

import numpy as np
import pytest

from fedtutor_common.protocol.messages import SiteReport
from fedtutor_server.aggregation.backend import Total
from fedtutor_server.training.retraining import SMALLEST_SHARE, Learned


@pytest.mark.parametrize(
    ("learned", "epsilon", "share"),
    [
        (Learned(800), None, 0.2),
        (Learned(999), None, SMALLEST_SHARE),
        (Learned(5000), None, SMALLEST_SHARE),
        (Learned(5000, new_skills=0.5), None, 0.5),
        (Learned(1000, trains_on_at=1000), None, 1),
        (Learned(999), 8, 1),
    ],
    ids=["more", "hardly more", "new term", "new course", "asked for more", "under budgets"],
)
def test_the_step_is_the_share_that_is_new(learned, epsilon, share):
    total = Total({"examples": np.array(1000)}, {"a": SiteReport(epsilon_limit=epsilon)})
    assert learned.step_share(total) == pytest.approx(share)
