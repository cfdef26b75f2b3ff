"""FedAvg (McMahan et al., 2017): take the sites' mean update."""

from fedtutor_common.protocol.arrays import Array
from fedtutor_common.settings.strategies import Strategy, StrategyState


class FedAvg(Strategy):
    def server_step(self, update: Array, state: StrategyState) -> tuple[Array, StrategyState]:
        return self.settings.server_learning_rate * update, {}
