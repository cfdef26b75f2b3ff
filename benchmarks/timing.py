"""The median time of some work."""

import statistics
import time
from functools import partial


def seconds(work, repeats=1, *, clock=time.perf_counter):
    times = []
    for _ in range(repeats):
        started = clock()
        work()
        times.append(clock() - started)
    return statistics.median(times)


cpu_seconds = partial(seconds, clock=time.process_time)
