import gc
import os

import pytest
from hypothesis import HealthCheck, settings

os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1", OMP_NUM_THREADS="1")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share fixtures, and those of containers share images, so each set stays in
    one process. Those of containers take longest, so they begin first."""
    items.sort(key=lambda item: not item.get_closest_marker("containers"))
    for item in items:
        group = "containers" if item.get_closest_marker("containers") else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


def pytest_collection_finish():
    """So that no later collection of garbage has to walk through torch and pandas."""
    gc.collect()
    gc.freeze()
