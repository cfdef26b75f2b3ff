"""What every strategy offers: a step at the sites, and a step at the coordinator."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from numpy.typing import NDArray

from fedtutor_common.settings.models import Options
from fedtutor_common.settings.run import RunSettings

StrategyState = Mapping[str, NDArray[Any]]
"""Flat vectors by name. They are stored as float32 after each round, so that a run can resume."""


class Strategy(ABC):
    """How the sites' work becomes the next weights. Its module must not import torch.

    A package offers a subclass under the entry point `fedtutor.strategies`.

    Args:
        settings: The run's settings. The strategy's own options become `self.options`.

    Example:
        >>> class Halfway(Strategy):
        ...     def server_step(self, update, state):
        ...         return update / 2, {}
    """

    Options: ClassVar[type[Options]] = Options
    """The options that a settings file gives in a table with the strategy's name."""
    default_rate: ClassVar[float] = 1.0
    """The default of `server_learning_rate`."""

    def __init__(self, settings: RunSettings) -> None:
        self.settings = settings
        self.options: Any = self.Options.checked(settings.strategy_options, settings.strategy)

    def site_step(self, gradient: Any, drift: Any) -> Any:
        """The gradient that a site follows in one step. By default, it is left as it is.

        Both arguments are NumPy arrays or both are torch tensors, so use plain arithmetic, element
        by element.

        Args:
            gradient: The gradient of the site's loss for some of the shared weights.
            drift: How far those weights have moved since the round began.
        """
        return gradient

    @abstractmethod
    def server_step(
        self, update: NDArray[Any], state: StrategyState
    ) -> tuple[NDArray[Any], StrategyState]:
        """What to add to the weights, and the state for the next round.

        Args:
            update: The sites' mean change in the weights, as one vector, weighted by examples.
                No single site's change is known.
            state: What this method returned in the round before. It is empty at first.
        """

    @property
    def amplification(self) -> float:
        """The server's step divided by the mean update, once that update has been constant for
        long.

        Sites with a privacy budget take smaller steps to make up for it.
        """
        return 1.0

    @property
    def has_site_step(self) -> bool:
        return type(self).site_step is not Strategy.site_step
