import gc
import os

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


def pytest_collection_finish():
    """So that no later collection of garbage has to walk through torch and pandas."""
    gc.collect()
    gc.freeze()
