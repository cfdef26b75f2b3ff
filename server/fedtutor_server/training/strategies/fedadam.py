"""FedAdam (Reddi et al., 2021): Adam on the mean update, with Adam's bias correction."""

import numpy as np

from fedtutor_common.protocol.arrays import Array
from fedtutor_common.settings.strategies import Strategy, StrategyState

SECOND_DECAY = 0.99
ADAPTIVITY = 1e-3


class FedAdam(Strategy):
    default_rate = 0.01

    def server_step(self, update: Array, state: StrategyState) -> tuple[Array, StrategyState]:
        rate, decay = self.settings.server_learning_rate, self.settings.server_momentum
        steps = int(state["steps"][0]) + 1 if state else 1
        first = decay * state.get("first", 0.0) + (1 - decay) * update
        second = SECOND_DECAY * state.get("second", 0.0) + (1 - SECOND_DECAY) * update**2
        spread = np.sqrt(second / (1 - SECOND_DECAY**steps)) + ADAPTIVITY
        change = rate * first / (1 - decay**steps) / spread
        return change, {"steps": np.array([steps]), "first": first, "second": second}
