"""Arrow's streaming CSV reader, made safe to leave early.

Arrow reads ahead on a thread of its own, which goes on after an error. If that thread still needs
Python when the program ends, the process aborts or hangs.
"""

import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.csv

MOST_WAIT_SECONDS = 5


class _Source:
    """A file that only Arrow holds. `read` is no method, or its tracebacks would hold it too."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self.read, self.closed = read, False

    def close(self) -> None:
        self.closed = True


def csv_batches(read: Callable[[int], bytes], *options: Any) -> Iterator[Any]:
    """`options` are those of `open_csv`. However this ends, it waits for Arrow to stop reading."""
    held = weakref.ref(source := _Source(read))
    # The buffered stream copies each block, so that Arrow keeps none of Python's bytes either.
    stream = pa.BufferedInputStream(pa.PythonFile(source, "r"), 1)
    try:
        yield from pyarrow.csv.open_csv(stream, *options)
    finally:
        del source, stream
        deadline = time.monotonic() + MOST_WAIT_SECONDS
        while held() and time.monotonic() < deadline:
            time.sleep(0.0002)
