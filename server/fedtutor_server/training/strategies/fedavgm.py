"""FedAvgM (Hsu et al., 2019): the mean update, with momentum."""

import numpy as np

from fedtutor_common.protocol.arrays import Array
from fedtutor_common.settings.strategies import Strategy, StrategyState


class FedAvgM(Strategy):
    def server_step(self, update: Array, state: StrategyState) -> tuple[Array, StrategyState]:
        rate, decay = self.settings.server_learning_rate, self.settings.server_momentum
        steps, velocity = (int(state["steps"][0]), state["first"]) if state else (0, 0.0)
        if self.settings.nesterov:
            # A site can solve some directions outright in one round, and full momentum would then
            # overshoot them again and again. So the momentum builds up over the first rounds.
            last, now = (min(decay, n / (n + 3)) for n in (max(steps - 1, 0), steps))
            moved = last * velocity + update
            change = update + now * moved
        else:
            change = moved = decay * velocity + update
        return rate * change, {"steps": np.array([steps + 1]), "first": moved}

    @property
    def amplification(self) -> float:
        return self.settings.server_learning_rate / (1 - self.settings.server_momentum)
