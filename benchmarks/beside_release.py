"""This checkout and an earlier release, in turn, through the command line and over HTTP.

    python -m benchmarks.beside_release RELEASE DATA [--only commands server] [--repeats 3]

RELEASE is a checkout, such as one of commit 30cdf03, and runs on this environment's libraries.
Each figure is the median of the repeats. Commands are timed in CPU seconds, from start to exit.

The server has a generated school of 3,000 students in classes of 25, with about 500,000 answers,
and a model that the same release trained. It is ready once its pages use the model.
Then it is sent 10,000 answers that are dated before the term, and a class's page is asked for.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from random import Random
from urllib.parse import urlsplit

import pandas as pd

from benchmarks.serving_latency import Client
from fedtutor_client.data import generate
from fedtutor_client.data.exports.writing import write
from fedtutor_client.data.table import typed
from fedtutor_client.folder import CONFIG_FILE
from fedtutor_client.web.tokens import Tokens

STUDENTS, ANSWERS, BACKDATED = 3000, 500_000, 10_000
READY = {"ready": "/v1/model", "with tutor's chances": "/v1/students/new/problems?problem=area-01"}


def fedtutor(checkout, *arguments):
    paths = (str(checkout / part) for part in (".", "common", "client", "server"))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    return {"args": [sys.executable, "-P", "-m", "fedtutor", *arguments], "env": environment}


def cpu_seconds(checkout, *arguments):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(**fedtutor(checkout, *arguments), check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def commands(checkout, folder, data):
    ten_sites = data / "assist2009/corrected.csv.gz", "--split", data / "assist2009/split.csv"
    yield (
        "simulate, ten sites",
        cpu_seconds(checkout, "simulate", *ten_sites, "--out", folder / "a"),
    )
    course = data / "dbe_kt22/answers.csv.gz"
    yield "report, dbe_kt22", cpu_seconds(checkout, "report", course, "--out", folder / "b")


def large_school():
    school = generate.schools(1, students=STUDENTS).sites["alder"]
    frame = school.frame
    again = frame.sample(max(ANSWERS - len(frame), 0), replace=True, random_state=0)
    frame = pd.concat([frame, again.assign(time=again["time"] + 1)]).sort_values(
        ["student", "time"]
    )
    frame["class"] = "class-" + (frame["student"].cat.codes // 25).astype(str)
    return replace(
        school, frame=typed(frame.drop(columns="answer", errors="ignore").reset_index(drop=True))
    )


def server(checkout, folder, school):
    write(school, folder / "export.csv")
    os.utime(folder / "export.csv", (time.time() - 60,) * 2)  # Or it seems still to be written.
    (folder / CONFIG_FILE).write_text('name = "alder"\nhost = "::1"\nport = 9\ndata = "export.csv"')
    write(generate.schools(1, seed=1).sites["alder"], folder / "other.csv")
    cpu_seconds(
        checkout, "simulate", folder / "other.csv", "--rounds", "2", "--out", folder / "run"
    )
    (folder / "run/model.safetensors").rename(folder / "model.safetensors")
    students, problems, rng = school.ids("student"), school.ids("problem"), Random(0)
    batch = [
        {"id": f"late-{number}", "student": rng.choice(students), "problem": rng.choice(problems)}
        | {"correct": rng.random() < 0.6, "time": school.frame["time"].min() - 1 - number}
        for number in range(BACKDATED)
    ]
    with closing(Tokens(folder)) as tokens:
        token = tokens.issue("benchmark", None)
    serve, started = (
        fedtutor(checkout, "site", "serve", "--dir", folder, "--port", "0"),
        time.time(),
    )
    with subprocess.Popen(**serve, stdout=subprocess.PIPE, text=True) as process:
        try:
            link = urlsplit(process.stdout.readline().split()[-1])
            client = Client(link.netloc, token)
            for what, path in READY.items():
                while client.call("GET", path) != 200:
                    time.sleep(0.1)
                yield f"server, {what}", time.time() - started
            time.sleep(2)
            assert client.call("GET", "/class?class=class-1") == 200
            started = time.time()
            assert client.call("POST", "/v1/answers", batch) == 201
            yield "server, the backdated batch", time.time() - started
            started = time.time()
            assert client.call("GET", "/class?class=class-1") == 200
            yield "server, the first page after it", time.time() - started
        finally:
            process.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", default=["commands", "server"])
    parser.add_argument("--repeats", type=int, default=3)
    given, rows = parser.parse_args(), []
    checkouts = {"release": given.release.resolve(), "now": Path(__file__).parents[1]}
    for part in given.only:
        measure, inputs = (server, large_school()) if part == "server" else (commands, given.data)
        for side, checkout in given.repeats * [*checkouts.items()]:
            with tempfile.TemporaryDirectory() as folder:
                rows += [(side, *each) for each in measure(checkout, Path(folder), inputs)]
    times = pd.DataFrame(rows, columns=["side", "seconds of", "time"])
    table = times.pivot_table("time", "seconds of", "side", "median", sort=False)
    print(table.assign(ratio=table["now"] / table["release"]).round(3))


if __name__ == "__main__":
    main()
