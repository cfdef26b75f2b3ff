"""How a site's time and memory grow with its number of distinct programs.

    python -m benchmarks.programs_scale [MOST_PROGRAMS [MODEL]]

The programs are generated, and each has statements of its own, so new paths keep coming. Each size
runs in a fresh process. Times are CPU seconds, the parser's child process included, and memory is
the growth of the peak over that of the data as read.
"""

import multiprocessing
import resource
import sys
import tempfile
from pathlib import Path
from random import Random

import numpy as np
import pandas as pd
import psutil
import torch

from fedtutor_client.data import generate
from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.records import encode, site_catalogue
from fedtutor_client.data.split import Split
from fedtutor_client.data.table import Attempts, typed
from fedtutor_client.models.building import build
from fedtutor_client.statistics.contract import count_stage
from fedtutor_client.training.loop import fit
from fedtutor_common.settings.loading import load_settings


def attempts_with(programs):
    course, rng = generate.course(1, students=30).sites["semester-1"].frame, Random(0)
    rows = np.arange(programs)
    frame = course.iloc[rows % len(course)][["student", "problem", "correct", "code"]]
    frame = frame.reset_index(drop=True).astype({"student": str, "code": str})
    frame["student"] += "-" + pd.Series(rows // len(course)).astype(str)

    def own(code, number):
        a, b, c = (rng.randrange(100) for _ in range(3))
        return code.replace("{", f"{{ int v{number} = {a} {rng.choice('+-*/%')} {b} - {c};", 1)

    frame["code"] = list(map(own, frame["code"], rows))
    return Attempts(typed(frame), language="java")


def cpu_seconds():
    here = psutil.Process()
    return sum(sum(process.cpu_times()[:2]) for process in (here, *here.children()))


def measure(programs, name):
    torch.set_num_threads(1)
    attempts = attempts_with(programs)
    model = build(load_settings(model=name), site_catalogue(attempts, "site"))
    records = encode(attempts, model.catalogue, "site")
    resting, marks = psutil.Process().memory_info().rss, [cpu_seconds()]
    with tempfile.TemporaryDirectory() as cache:
        cohort = Cohort(records, Split(), cache=Path(cache))
        for _ in range(2):
            model.statistics = count_stage(model.needed_statistics(), 0, cohort, {})
            examples = None  # As between a site's runs.
            examples = model.examples(cohort)
            marks.append(cpu_seconds())
    fit(model, examples, np.random.default_rng(0), epochs=1)
    marks.append(cpu_seconds())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return np.r_[np.diff(marks), (peak - resting) / 2**20]


def main(most=100_000, name="code-dkt"):
    sizes, found = [int(most) // 10, int(most) * 3 // 10, int(most)], []
    for programs in sizes:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            found.append(pool.apply(measure, (programs, name)))
        print(
            "{:>7} programs: first read {:.1f} s, from the cache {:.1f} s, an epoch {:.1f} s, "
            "{:.0f} MB".format(programs, *found[-1])
        )
    print(
        "Ten times the programs: {:.1f}, {:.1f} and {:.1f} times the time, "
        "{:.1f} times the memory".format(*found[-1] / found[0])
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
