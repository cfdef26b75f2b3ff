"""Python runs one thread at a time. This lets a short request go ahead of a long loop."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

WORK_SECONDS = 0.004
LONGEST_WAIT_SECONDS = 0.007
"""However many requests come, a loop works for `WORK_SECONDS` between two such waits."""

Item = TypeVar("Item")

_changed = threading.Condition()
_under_way, _resumed_at = 0, 0.0
_is_urgent = ContextVar("is_urgent", default=False)


@contextmanager
def urgent() -> Iterator[None]:
    """While the block runs, loops over `giving_way` in other threads pause."""
    global _under_way
    with _changed:
        _under_way += 1
    token = _is_urgent.set(True)
    try:
        yield
    finally:
        _is_urgent.reset(token)
        with _changed:
            _under_way -= 1
            _changed.notify_all()


def giving_way(items: Iterable[Item]) -> Iterator[Item]:
    """The same items, with a pause before the next while something `urgent` is under way.

    Example:
        >>> sum(giving_way(range(1000)))
        499500
    """
    global _resumed_at
    for item in items:
        if _under_way and time.monotonic() > _resumed_at + WORK_SECONDS and not _is_urgent.get():
            with _changed:
                _changed.wait_for(lambda: not _under_way, LONGEST_WAIT_SECONDS)
            _resumed_at = time.monotonic()
        yield item
