"""The process that runs Flower's own `flower-superlink` command."""

import gc
import threading
import time

import flwr.superlink.main  # noqa: F401  (Before the freeze. The command imports it anyway.)
from flwr.superlink.cli import flower_superlink

COLLECT_SECONDS = 1


def main() -> None:
    gc.freeze()  # So that a collection passes over the modules.
    threading.Thread(target=_collect, daemon=True).start()
    flower_superlink()


def _collect() -> None:
    """Its HTTP layer leaves requests in reference cycles. Python collects by their number, not by
    their size, so hundreds of copies of a model could lie about."""
    while True:
        time.sleep(COLLECT_SECONDS)
        gc.collect()
