"""The log of a long-lived process: one dated line for each event, on standard error."""

import logging


def log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    for package in ("fedtutor_client", "fedtutor_server"):
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [handler], False  # Opacus gives the root a handler.
        logger.setLevel(logging.INFO)
