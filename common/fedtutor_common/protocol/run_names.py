"""A run's id, which no other run anywhere has, and its name, which is what people see and type."""

import re
import time
from datetime import UTC, datetime
from typing import Annotated

from pydantic import StringConstraints

RunId = Annotated[str, StringConstraints(pattern=r"^[0-9A-Za-z][0-9A-Za-z-]{0,63}$")]

SYNC_PREFIX = "sync-"
"""Begins the id of a sync between runs, which is otherwise like that of a run."""

_STAMP = "%Y%m%d-%H%M%S"
_ID = re.compile(r"(?P<stamp>\d{8}-\d{6})-[0-9a-f]{4}(-(?P<number>\d+))?")


def new_run_id(number: int, now: float) -> str:
    """Ids sort by time. A coordinator that is restored from a backup repeats numbers, not ids."""
    return f"{time.strftime(_STAMP, time.gmtime(now))}-{int(now % 1 * 2**16):04x}-{number}"


def run_name(run_id: str) -> str:
    """The run's number. An id that has none, as in release 0.1.0, is its own name.

    Example:
        >>> run_name("20270104-020000-5f3a-12")
        '12'
    """
    parts = _ID.fullmatch(run_id)
    return (parts and parts["number"]) or run_id


def queued_at(run_id: str) -> float | None:
    """None for a simulation."""
    parts = _ID.fullmatch(run_id)
    return parts and datetime.strptime(parts["stamp"], _STAMP).replace(tzinfo=UTC).timestamp()
