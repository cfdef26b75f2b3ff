"""What every strategy must do. The built-in strategies are tested by this same suite."""

from typing import Any, ClassVar

import numpy as np
import torch

from fedtutor.simulation.training import in_process, steps
from fedtutor.testing.course import QUICK, semesters
from fedtutor_common.protocol.messages import pack, unpack
from fedtutor_common.settings.loading import load_settings
from fedtutor_common.settings.plugins import strategy_for
from fedtutor_common.settings.run import RunSettings
from fedtutor_common.settings.strategies import Strategy, StrategyState
from fedtutor_server.training import rounds
from fedtutor_server.training.ledger import Ledger


class StrategySuite:
    """Subclass it in a test file, and pytest checks your strategy.

    Attributes:
        strategy: An installed strategy's name, or a subclass of `Strategy`.
        settings: Any settings that it needs.

    Example:
        >>> class TestFedAdam(StrategySuite):
        ...     strategy = "fedadam"
    """

    strategy: ClassVar[str | type[Strategy]]
    settings: ClassVar[dict[str, Any]] = {}

    def run_settings(self) -> RunSettings:
        given = QUICK | {"model": "dkt", "rounds": 4} | self.settings
        return load_settings(strategy=self.strategy, **given)

    def test_the_server_step_follows_a_steady_update_and_changes_no_argument(self) -> None:
        strategy, update = strategy_for(self.run_settings()), np.array([0.01, -0.02, 0.0])
        update.flags.writeable = False
        state: StrategyState = {}
        for _ in range(3):
            change, after = strategy.server_step(update, state)
            state = {name: np.ravel(vector).astype(np.float32) for name, vector in after.items()}
            for vector in state.values():
                vector.flags.writeable = False
            assert np.sign(change).tolist() == [1, -1, 0]

    def test_the_site_step_works_element_by_element_on_arrays_and_tensors(self) -> None:
        strategy = strategy_for(self.run_settings())
        gradient, drift = np.random.default_rng(0).normal(size=(2, 6))
        whole = strategy.site_step(gradient.copy(), drift.copy())
        part = strategy.site_step(torch.tensor(gradient[:2]), torch.tensor(drift[:2]))
        np.testing.assert_allclose(part.numpy(), whole[:2])

    def test_a_run_learns_and_resumes_from_a_checkpoint_to_the_same_weights(self) -> None:
        backend = in_process(semesters())
        setup, start = rounds.prepare("suite", self.run_settings(), backend)
        while rounds.needs_counts(setup):
            setup = rounds.count(setup, backend, Ledger())
        taken = list(steps(setup, start, backend))
        assert taken[-1].progress.best_round > 0
        stored = rounds.TrainingState.model_validate(unpack(pack(taken[1].progress)))
        *_, last = steps(setup, stored, backend)
        np.testing.assert_array_equal(last.progress.weights, taken[-1].progress.weights)
