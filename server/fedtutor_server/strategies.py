"""How the sites' mean update becomes the next weights.

FedProx differs from FedAvg only at the sites. FedAvgM is from Hsu et al. (2019), and FedAdam from
Reddi et al. (2021), with Adam's bias correction.
"""

import numpy as np

from fedtutor_common.arrays import Array, Float32Vector
from fedtutor_common.schema import Schema
from fedtutor_common.settings import RunSettings

SECOND_DECAY = 0.99
ADAPTIVITY = 1e-3


class Moments(Schema):
    """The server optimiser's state."""

    steps: int
    first: Float32Vector
    second: Float32Vector | None = None


def server_step(
    settings: RunSettings, update: Array, moments: Moments | None
) -> tuple[Array, Moments | None]:
    """What to add to the weights, and the optimiser's next state."""
    rate, decay = settings.server_learning_rate, settings.server_momentum
    if settings.strategy in ("fedavg", "fedprox"):
        return rate * update, None
    zeros = np.zeros_like(update)
    before = moments or Moments(steps=0, first=zeros)
    steps = before.steps + 1
    if settings.strategy == "fedavgm" and settings.nesterov:
        # Sites solve some directions outright in a round, and there plain momentum rings.
        last, now = (min(decay, n / (n + 3)) for n in (max(steps - 2, 0), steps - 1))
        velocity = last * before.first + update
        return rate * (update + now * velocity), Moments(steps=steps, first=velocity)
    if settings.strategy == "fedavgm":
        velocity = decay * before.first + update
        return rate * velocity, Moments(steps=steps, first=velocity)
    first = decay * before.first + (1 - decay) * update
    second = zeros if before.second is None else before.second
    second = SECOND_DECAY * second + (1 - SECOND_DECAY) * update**2
    spread = np.sqrt(second / (1 - SECOND_DECAY**steps)) + ADAPTIVITY
    step = rate * first / (1 - decay**steps) / spread
    return step, Moments(steps=steps, first=first, second=second)
