"""The backend for a simulation of hundreds or thousands of sites."""

from collections.abc import Mapping, Sequence
from pkgutil import resolve_name
from typing import Protocol

from fedtutor.simulation.in_process import InProcess, sites_of
from fedtutor_client.data.split import Split
from fedtutor_client.data.table import Attempts
from fedtutor_client.scoring.predictions import Predictions
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.messages import (
    Compare,
    Setup,
    Task,
)
from fedtutor_common.settings.plugins import MODELS
from fedtutor_server.aggregation.backend import SumResult


class Stack(Protocol):
    """Trains all sites of one model at once, with a leading axis of sites on each tensor.

    It is constructed from the sites' answers by name, the catalogue, the split and the device.
    """

    def add_up(self, sites: Sequence[str], setup: Setup, task: Task) -> SumResult: ...

    def test_predictions(self) -> dict[str, Predictions]: ...


class Batched(InProcess):
    """Stacks the sites of a model whose specification says how. Any other run goes site by site, as
    does one that personalises or anneals."""

    def __init__(self, data: Mapping[str, Attempts], split: Split, device: str) -> None:
        super().__init__(sites_of(data, split, device))
        self._data, self._split, self._device = {n: data[n] for n in self.sites}, split, device
        self._stack: tuple[Catalogue, Stack] | None = None

    def add_up(self, sites: Sequence[str], setup: Setup, task: Task, *, quorum: int) -> SumResult:
        if not self.stacks(setup, task):
            self._stack = self._stack if isinstance(task, Compare) else None
            return super().add_up(sites, setup, task, quorum=quorum)
        if self._stack is None or self._stack[0] is not setup.catalogue:
            kind = resolve_name(MODELS[setup.settings.model].stack or "")
            self._stack = (
                setup.catalogue,
                kind(self._data, setup.catalogue, self._split, self._device),
            )
        return self._stack[1].add_up(sites, setup, task)

    def stacks(self, setup: Setup, task: Task) -> bool:
        settings = setup.settings
        plain = settings.personalize == "none" and not settings.anneal
        return bool(MODELS[settings.model].stack) and plain and not isinstance(task, Compare)

    def test_predictions(self) -> dict[str, Predictions]:
        return self._stack[1].test_predictions() if self._stack else super().test_predictions()
