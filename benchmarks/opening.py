"""How soon `fedtutor open` shows its first page and a class's advice, against importing torch.

    python -m benchmarks.opening [PYTHON]

PYTHON is that of a `teacher` install, and by default this one.

A class of 25 has ten weeks of generated mark books, and then sends the eleventh. The first start
after an install has nothing compiled yet. Each figure is a median of interleaved runs, in seconds
on the clock and of the processor.
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager

import httpx
import numpy as np
import psutil

PYTHON = sys.argv[1] if __name__ == "__main__" and sys.argv[1:] else sys.executable
REPEATS = 3
STUDENTS, QUESTIONS, WEEKS = 25, 10, 11
CHOOSING_SECONDS = 10
"""What a teacher takes to name their class and find their first file."""


def mark_book(week):
    marks = np.random.default_rng(week).random((STUDENTS, QUESTIONS)) < 0.7
    header = ",".join(["Name", *(f"Q{number + 1}" for number in range(QUESTIONS))])
    rows = (f"Pupil {n}x," + ",".join(f"{each:d}" for each in row) for n, row in enumerate(marks))
    return "\n".join([header, *rows])


def used(process):
    return sum(psutil.Process(process.pid).cpu_times()[:2])


@contextmanager
def opened(folder, cache):
    """Yield the process, a client, and the seconds to the first page."""
    command = [PYTHON, "-m", "fedtutor", "open", "--no-browser", "--port", "0"]
    environment = os.environ | {"NUMBA_CACHE_DIR": cache}
    with httpx.Client(follow_redirects=True, trust_env=False, timeout=300) as client:
        started = time.perf_counter()
        with subprocess.Popen(
            command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True
        ) as process:
            try:
                link = process.stdout.readline().split()[-1]
                client.get(link).raise_for_status()
                client.base_url = link.partition("?")[0]
                yield process, client, (time.perf_counter() - started, used(process))
            finally:
                process.terminate()


def upload_to_advice(process, client, week):
    """As the page does it: the file, its preview, and the class's page after "Add"."""
    started, before = time.perf_counter(), used(process)
    query = {"class": "7A", "file": f"week {week}.csv"}
    client.post("upload", params=query, content=mark_book(week)).raise_for_status()
    id = re.search(r'id="file-(\w+)"', client.get("files").text)[1]
    page = client.post("files", data={"id": id, "action": "add", "class": "7A"})
    assert "Who needs attention" in page.text
    return time.perf_counter() - started, used(process) - before


def importing_torch():
    started = time.perf_counter()
    program = "import torch, os, time; print(time.process_time(), flush=True); os._exit(0)"
    said = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout
    return time.perf_counter() - started, float(said)


def main():
    found = defaultdict(list)
    for _ in range(REPEATS):
        found["Importing torch"].append(importing_torch())
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache:
            with opened(folder, cache) as (process, client, first):
                found["The first page, after an install"].append(first)
                time.sleep(CHOOSING_SECONDS)
                times = [upload_to_advice(process, client, week) for week in range(WEEKS)]
            found["The first upload to its advice, after an install"].append(times[0])
            found["The eleventh upload to its advice"].append(times[-1])
            with opened(folder, cache) as (_, _, later):
                found["The class's page, at a later start"].append(later)
    medians = {
        name: [*map(statistics.median, zip(*own, strict=True))] for name, own in found.items()
    }
    for name, (clock, processor) in medians.items():
        ratios = np.divide([clock, processor], medians["Importing torch"])
        print(
            f"{name}: {clock:.2f} s ({ratios[0]:.2f}), "
            f"processor {processor:.2f} s ({ratios[1]:.2f})"
        )


if __name__ == "__main__":
    main()
