"""FedProx (Li et al., 2020): FedAvg, with each site held near the weights that it was sent."""

from typing import Any

from fedtutor_server.training.strategies.fedavg import FedAvg


class FedProx(FedAvg):
    def site_step(self, gradient: Any, drift: Any) -> Any:
        """Adds the gradient of the penalty (mu / 2) * ||drift||^2."""
        return gradient + self.settings.proximal_mu * drift
