"""Every built-in model and strategy passes the suites that a plug-in would."""

import pytest

from fedtutor.testing import ModelSuite, StrategySuite
from fedtutor_common.settings.plugins import MODELS, STRATEGIES
from tests.support.small_course import quick_keywords

for name in MODELS.built_in:
    given = {"model": name, "settings": quick_keywords(name)}
    given["pytestmark"] = [] if name == "tutor" else [pytest.mark.slow]
    globals()[f"TestModel_{name}"] = type(name, (ModelSuite,), given)

for name in STRATEGIES.built_in:
    globals()[f"TestStrategy_{name}"] = type(name, (StrategySuite,), {"strategy": name})
