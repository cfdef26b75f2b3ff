"""Test suites for your own model or strategy. They need pytest. See docs/extending.md."""

import pytest

pytest.register_assert_rewrite(f"{__name__}.model_suite", f"{__name__}.strategy_suite")

from fedtutor.testing.model_suite import ModelSuite  # noqa: E402
from fedtutor.testing.strategy_suite import StrategySuite  # noqa: E402

__all__ = ["ModelSuite", "StrategySuite"]
